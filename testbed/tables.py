"""Reads tables as people and spreadsheets save them, and writes CSV that a spreadsheet cannot mistake for formulas."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_interface.errors import InputError

MAX_TABLE_BYTES = 1 << 30
MAX_TABLE_CELLS = 100_000_000

_SEPARATORS = ";\t,| "
_SAMPLE_ROWS = 200
_BLOCK_CELLS = 50_000
_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,]*([eE][-+−]?\d+)?")
_COULD_BE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}([.,]\d{3})+")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def column_name(heading: str) -> str:
    """The name a heading is known by: "DS (ns)" is `ds_ns`."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", heading).casefold()).strip("_")


@dataclass(frozen=True)
class Table:
    """A table's cells as text. `numbers` and `texts` convert columns, and name any cell they cannot."""

    path: Path
    names: list[str]
    """Each column's `column_name`; empty where it has no heading."""
    blocks: list[NDArray[Any]]
    """Strings, (some rows, columns) each. Joining them would double the memory."""
    row_numbers: NDArray[np.int64]
    """Where each data row is in the file, as a spreadsheet counts from 1."""
    header_row: int
    decimal_mark: str

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def blank_rows(self) -> int:
        """How many empty rows were passed over between the header and the last data row."""
        return int(self.row_numbers[-1]) - self.header_row - len(self)

    def holds_numbers(self, name: str) -> bool:
        """Whether most filled cells at the top of the column are numbers."""
        filled = [cell for cell in self._column(name)[:_SAMPLE_ROWS].tolist() if cell]
        return 2 * _count_numbers(filled) > len(filled)

    def numbers(self, names: Sequence[str]) -> NDArray[np.float64]:
        """(rows, len(names)), all finite."""
        values = np.empty((len(self), len(names)))
        for index, name in enumerate(names):
            cells = self._column(name)
            if self.decimal_mark == ",":  # a point is then no decimal mark, so it must not convert as one
                cells = np.strings.replace(np.strings.replace(cells, ".", "?"), ",", ".")
            try:
                values[:, index] = cells
            except ValueError:
                values[:, index] = [_parse_number(cell, self.decimal_mark) for cell in self._column(name)]
            style = "comma" if self.decimal_mark == "," else "point"
            self._refuse_any(~np.isfinite(values[:, index]), name, f"is not a finite number with a decimal {style}")
        return values

    def texts(self, name: str, allow_empty: bool = False) -> list[str]:
        cells = self._column(name)
        self._refuse_any(np.strings.find(cells, "\ufffd") >= 0, name, "is not UTF-8 text (save the file as CSV UTF-8)")
        if not allow_empty:
            self._refuse_any(cells == "", name, "is empty")
        texts = cells.tolist()
        clean = {text: _without_guard(unicodedata.normalize("NFC", text)) for text in set(texts)}
        return [clean[text] for text in texts]

    def _column(self, name: str) -> NDArray[Any]:
        name = column_name(name)
        if self.names.count(name) > 1:
            raise InputError(f"{self.path}: row {self.header_row} names column {name} twice: rename or remove one")
        if name not in self.names:
            found = ", ".join(self.names[:20]) + ", ..." * (len(self.names) > 20)
            raise InputError(f"{self.path} has no column {name}: its header, row {self.header_row}, has {found}")
        index = self.names.index(name)
        return np.concatenate([block[:, index] for block in self.blocks])

    def _refuse_any(self, bad: NDArray[np.bool_], name: str, fault: str) -> None:
        if bad.any():
            cell, others = self._column(name)[bad.argmax()], bad.sum() - 1
            raise InputError(
                f"{self.path}, row {self.row_numbers[bad.argmax()]}, column {name}: "
                f"{f'{cell[:40]!r} {fault}' if cell else 'the cell is empty'}. Correct the cell or remove the row."
                + f" The column has {others} more such cells."
                * bool(others)
            )


def read_table(path: str | Path) -> Table:
    """Read a text table with a header. The separator, the decimal mark and any title lines are recognised."""
    path = Path(path)
    if not path.exists() or path.is_dir():
        raise InputError(f"{path} is not a file: give the path of a CSV table")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is over {MAX_TABLE_BYTES >> 20} MiB, the limit for a table: split it")
    with path.open("rb") as file:
        start = file.peek(4)[:4]
        if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            raise InputError(f"{path} is a workbook or an archive, not text: save the sheet as CSV UTF-8")
        # Bytes that are not text matter only in a cell that is used, and are refused there.
        with io.TextIOWrapper(file, json.detect_encoding(start), errors="replace", newline="") as lines:
            try:
                return _parse(path, lines)
            except csv.Error as error:
                raise InputError(f"{path} is not a CSV table ({error}): look for an unclosed quote") from error


def safe_cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe, which `Table.texts` removes."""
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Rows as CSV lines, every cell through `safe_cell`."""
    return _lines(map(safe_cell, row) for row in rows)


def csv_blocks(columns: Mapping[str, ArrayLike]) -> Iterator[bytes]:
    """A whole table of equally long columns as UTF-8, a piece at a time. Round numbers first."""
    yield csv_text([columns]).encode()
    arrays = [np.asarray(column, None if isinstance(column, np.ndarray) else object) for column in columns.values()]
    for start in range(0, len(arrays[0]), _BLOCK_CELLS):
        blocks = (array[start : start + _BLOCK_CELLS] for array in arrays)
        cells = (block.tolist() if block.dtype.kind in "fiu" else map(safe_cell, block.tolist()) for block in blocks)
        yield _lines(zip(*cells, strict=True)).encode()


def _lines(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def _without_guard(text: str) -> str:
    return text[1:] if text.startswith("'") and text[1:].startswith(_FORMULA_STARTS) else text


def _parse(path: Path, lines: Iterator[str]) -> Table:
    first_lines = list(islice(lines, _SAMPLE_ROWS))
    samples = {
        separator: [[cell.strip() for cell in row if cell.strip()] for row in _rows(first_lines, separator)]
        for separator in _SEPARATORS
    }
    separator = max(samples, key=lambda separator: _table_likeness(samples[separator]))
    header_row = _find_header(path, samples[separator]) + 1
    rows = _rows(chain(first_lines, lines), separator)
    names = [column_name(heading) for heading in next(islice(rows, header_row - 1, None))]
    while len(names) > 1 and not names[-1]:
        names.pop()

    blocks, row_numbers, next_row = [], [], header_row + 1
    while block := list(islice(rows, _BLOCK_CELLS // len(names) + 1)):
        if rows.line_num >= next_row + len(block):  # some cell spans lines
            _check_quotes(path, block, next_row, separator, len(names))
        if set(map(len, block)) != {len(names)}:
            block = [_fit_row(path, row, len(names), number) for number, row in enumerate(block, next_row)]
        cells = np.strings.strip(np.array(block, np.dtypes.StringDType()))
        filled = cells.astype(bool).any(axis=1)
        blocks.append(cells if filled.all() else cells[filled])
        row_numbers.append(next_row + np.flatnonzero(filled))
        next_row += len(block)
        if (next_row - header_row - 1) * len(names) > MAX_TABLE_CELLS:
            raise InputError(f"{path} has over {MAX_TABLE_CELLS} cells, the limit for a table: split it")
    if not any(map(len, blocks)):
        raise InputError(f"{path} has a header in row {header_row} but no data rows under it")
    decimal_mark = _find_decimal_mark(chain.from_iterable(samples[separator][header_row:]), separator)
    return Table(path, names, blocks, np.concatenate(row_numbers), header_row, decimal_mark)


def _rows(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _count_numbers(cells: Iterable[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) and cell.count(",") * cell.count(".") < 4 for cell in cells)


def _table_likeness(rows: list[list[str]]) -> tuple[bool, int]:
    """The right separator splits most rows, and leaves the most cells that are numbers."""
    return 2 * sum(len(row) > 1 for row in rows) > sum(map(bool, rows)), sum(map(_count_numbers, rows))


def _find_header(path: Path, rows: list[list[str]]) -> int:
    """Of the rows above the first full one with a number, the one with the most headings. `rows` has no empty cells."""
    if not any(rows):
        raise InputError(f"{path} is empty: give a table with a header row and data rows")
    width = mode(len(row) for row in reversed(rows) if row)
    full = [index for index, row in enumerate(rows) if len(row) >= width]
    first_data = next((index for index in full if _count_numbers(rows[index])), full[0] + 1)
    headings = {index: len(set(rows[index])) for index in range(first_data) if not _count_numbers(rows[index])}
    if not any(headings.values()):
        raise InputError(f"{path} has no header: put a row of column names above row {first_data + 1}")
    return max(reversed(headings), key=lambda index: min(headings[index], width))


def _check_quotes(path: Path, rows: list[list[str]], first_number: int, separator: str, width: int) -> None:
    """A stray quote would swallow the rows after it into one cell."""
    for number, row in enumerate(rows, first_number):
        later_lines = (line.split(separator) for cell in row for line in cell.splitlines()[1:])
        if any(len(cells) >= width and _count_numbers(map(str.strip, cells)) for cells in later_lines):
            raise InputError(f"{path}, row {number} has an unclosed quote, which takes in the next rows: remove it")


def _fit_row(path: Path, row: list[str], width: int, number: int) -> list[str]:
    if not "".join(row).strip():
        return [""] * width
    if len(row) < width or "".join(row[width:]).strip():
        raise InputError(
            f"{path}, row {number} has {len(row)} cells, but the header has {width}: "
            "look for a missing or stray separator, or a note among the data"
        )
    return row[:width]


def _find_decimal_mark(cells: Iterable[str], separator: str) -> str:
    """Numbers like 1,234 could be either, so the others decide. Failing those, semicolons imply a decimal comma."""
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell) and ("," in cell or "." in cell)]
    marks = [max(".,", key=cell.rfind) for cell in numbers if not _COULD_BE_THOUSANDS.fullmatch(cell)]
    if marks:
        return mode(marks)
    return "," if separator == ";" and any("," in cell for cell in numbers) else "."


def _parse_number(cell: str, decimal_mark: str) -> float:
    """The slow way, for typographic minus signs and grouped thousands. NaN if the cell is no number, or ambiguous."""
    text = unicodedata.normalize("NFKC", cell).replace("−", "-")
    if decimal_mark == ",":
        text = text.translate(str.maketrans(",.", ".,"))
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}(([, ']\d{3})+\.\d*|([ ']\d{3})+)", text):
        text = re.sub("[, ']", "", text)
    try:
        return float(text)
    except ValueError:
        return np.nan
