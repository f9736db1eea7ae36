"""Finds a text table's separator and header, and splits it into cells."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np

from firmware_interface.errors import InputError
from firmware_interface.saved_text import encoding_of
from testbed.store.tables.cells import column_name, count_numbers, find_decimal_mark
from testbed.store.tables.table import TextTable

MAX_TABLE_BYTES = 1 << 30
MAX_TABLE_CELLS = 100_000_000

_SEPARATORS = ";\t,| "
_SAMPLE_ROWS = 200
_BLOCK_CELLS = 50_000


def read_table(path: str | Path) -> TextTable:
    """Read a user's table with a header. The separator, the decimal mark and any title lines are recognised."""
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
        with io.TextIOWrapper(file, encoding_of(start), errors="replace", newline="") as lines:
            try:
                return _parse(path, lines)
            except csv.Error as error:
                raise InputError(f"{path} is not a CSV table ({error}): look for an unclosed quote") from error


def _parse(path: Path, lines: Iterator[str]) -> TextTable:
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
    decimal_mark, is_certain = find_decimal_mark(chain.from_iterable(samples[separator][header_row:]), separator)
    return TextTable(path, names, blocks, np.concatenate(row_numbers), header_row, decimal_mark, is_certain)


def _rows(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _table_likeness(rows: list[list[str]]) -> tuple[bool, int]:
    """The right separator splits most rows, and leaves the most cells that are numbers."""
    # "2 110" may be two cells' halves, and "2," a cell with its separator.
    whole_cells = (cell for row in rows for cell in row if " " not in cell and not cell.endswith(","))
    return 2 * sum(len(row) > 1 for row in rows) > sum(map(bool, rows)), count_numbers(whole_cells)


def _find_header(path: Path, rows: list[list[str]]) -> int:
    """Of the rows above the first full one with a number, the one with the most headings. `rows` has no empty cells."""
    if not any(rows):
        raise InputError(f"{path} is empty: give a table with a header row and data rows")
    width = mode(len(row) for row in reversed(rows) if row)
    full = [index for index, row in enumerate(rows) if len(row) >= width]
    first_data = next((index for index in full if count_numbers(rows[index])), full[0] + 1)
    headings = {index: len(set(rows[index])) for index in range(first_data) if not count_numbers(rows[index])}
    if not any(headings.values()):
        raise InputError(f"{path} has no header: put a row of column names above row {first_data + 1}")
    return max(reversed(headings), key=lambda index: min(headings[index], width))


def _check_quotes(path: Path, rows: list[list[str]], first_number: int, separator: str, width: int) -> None:
    """A stray quote would swallow the rows after it into one cell."""
    for number, row in enumerate(rows, first_number):
        later_lines = (line.split(separator) for cell in row for line in cell.splitlines()[1:])
        if any(len(cells) >= width and count_numbers(map(str.strip, cells)) for cells in later_lines):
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
