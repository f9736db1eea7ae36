"""The CSV files that we write: what goes in a cell, where a torn last line starts, and reading them with pandas.

A row ends with CR LF, and a line break within a text is LF alone. So all before a file's last CR LF is whole.
"""

import csv
import io
import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from firmware_interface.errors import InputError
from testbed.store.tables.cells import guarded, unguarded
from testbed.store.tables.writing import csv_lines

if TYPE_CHECKING:
    import pandas as pd

ROW_END = b"\r\n"
COLUMN_KINDS = ("number", "complex", "text")
"""A column that holds several kinds is read as the last of them."""

Value = int | float | complex | str | None

_KIND_RANKS = {complex: 1, str: 2}
_PLAIN_NUMBERS = (float, int, bool, complex, type(None))
_FLAGS = {"True": "1", "False": "0"}
_NOT_NUMBERS = ("", "nan", "NaN")
_TIMESTAMP = re.compile(rb"\d{4}-\d\d-\d\dT[\d:.]+\+00:00")


def plain_row(row: Mapping[str, Any]) -> dict[str, Value]:
    """Python's own numbers for numpy's, and text that a file can hold. Anything else is refused by name."""
    return {name: value if type(value) in _PLAIN_NUMBERS else _plain(name, value) for name, value in row.items()}


def _plain(name: str, value: Any) -> Value:
    if isinstance(value, str):
        if not value.isprintable():  # pandas would end the text at a NUL, and UTF-8 holds no lone surrogate
            value = re.sub("[\0\ud800-\udfff]", "\ufffd", re.sub("\r\n?", "\n", value))
        return str(value)
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, numbers.Complex):
        return complex(value)
    raise InputError(f"{name} is of type {type(value).__name__}, and a row holds only numbers and text")


def note_kinds(kinds: dict[str, str], row: Mapping[str, Value]) -> bool:
    """Bring each column's kind up to date with a `plain_row`, and say whether any has changed."""
    changed = False
    for name, value in row.items():
        rank = _KIND_RANKS.get(type(value), 0)
        if name not in kinds or (rank and rank > COLUMN_KINDS.index(kinds[name])):
            kinds[name], changed = COLUMN_KINDS[rank], True
    return changed


def header_line(names: Iterable[str]) -> bytes:
    return csv_lines([map(guarded, names)]).encode()


def row_lines(rows: Iterable[Mapping[str, Value]], header: Sequence[str]) -> bytes:
    return csv_lines([_cell(row.get(name)) for name in header] for row in rows).encode()


def _cell(value: Value) -> object:
    """NaN is an empty cell. A complex number keeps its brackets, or a spreadsheet would take it for a formula."""
    if isinstance(value, str):
        return guarded(value)
    if isinstance(value, complex):
        return f"({value.real}{value.imag:+}j)"
    return None if value != value else value


def whole_bytes(content: bytes, is_finished: bool = False) -> int:
    """How much of a file holds whole rows. The rest is a row that a kill, a power cut or a running writer has cut.

    A last row without a line break may also be whole, since editors drop that. It is kept if it has every cell, and
    either its writer had finished or its last cell cannot have been longer.
    """
    start = _start_of_unended_row(content)
    if start in (0, len(content)):
        return len(content)
    row = content[start:]
    if row.count(b'"') % 2 or _count_cells(row) < _count_cells(re.split(rb"[\r\n]", content, maxsplit=1)[0]):
        return start
    last_cell, cell_above = row.rpartition(b",")[2], content[:start].rstrip().rpartition(b",")[2]
    is_whole_pattern = (
        cell_above.startswith(b"0x") and last_cell.startswith(b"0x") and len(last_cell) == len(cell_above)
    )
    return len(content) if is_finished or is_whole_pattern or _TIMESTAMP.fullmatch(last_cell) else start


def _start_of_unended_row(content: bytes) -> int:
    if ROW_END not in content:  # an editor has changed every line end
        return max(content.rfind(b"\n"), content.rfind(b"\r")) + 1
    start = end = content.rfind(ROW_END) + len(ROW_END)
    quotes = 0
    for line in content[start:].splitlines(keepends=True):
        end, quotes = end + len(line), quotes + line.count(b'"')
        if quotes % 2 == 0 and line.endswith((b"\n", b"\r")):
            start = end
    return start


def _count_cells(row: bytes) -> int:
    return sum(unquoted.count(b",") for unquoted in row.split(b'"')[::2]) + 1


def read_header(path: Path) -> list[str]:
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        try:
            return [unguarded(name) for name in next(csv.reader(file), [])]
        except csv.Error as error:
            raise altered(path, error) from None


def read_csv(
    path: Path, kinds: Mapping[str, str], is_finished: bool = False, only: Iterable[str] | None = None
) -> "pd.DataFrame":
    """The whole rows, with exact floats. Text stays text, also "NA" and "007", and an empty cell is NaN.

    `kinds` gives columns one of `COLUMN_KINDS`, and pandas decides on the others. `only` names the columns to read.
    """
    import pandas as pd

    content = path.read_bytes()
    content = content[: whole_bytes(content, is_finished)]
    as_text = {str(guarded(name)) for name, kind in kinds.items() if kind != "number"}
    headings = [str(guarded(name)) for name in read_header(path)]
    try:
        pd.read_csv(io.BytesIO(content), header=None, nrows=2)  # below, a first row with too many cells would pass
        table = pd.read_csv(
            io.BytesIO(content),
            usecols=None if only is None else [str(guarded(name)) for name in only],
            index_col=False,
            dtype=dict.fromkeys(as_text, str),
            keep_default_na=False,
            na_values={heading: [""] if heading in as_text else _NOT_NUMBERS for heading in headings},
            low_memory=False,
        ).rename(columns=unguarded)
        for name, column in table.items():
            if kinds.get(str(name)) == "complex":
                table[name] = np.array([complex(cell) for cell in column.replace(_FLAGS)], complex)
            elif pd.api.types.is_string_dtype(column):
                if kinds.get(str(name)) == "number":
                    table[name] = _numbers(column.replace(_FLAGS))
                else:
                    table[name] = column.replace({text: unguarded(text) for text in _guarded_texts(column)})
    except ValueError as error:
        raise altered(path, error) from None
    return table


def _numbers(column: "pd.Series") -> "pd.Series":
    """Raises a ValueError that names the first cell that is no number."""
    for row, cell in enumerate(column, 2):
        try:
            float(cell)
        except ValueError:
            raise ValueError(f"row {row}, column {column.name}: {cell[:20]!r} is no number") from None
    return column.astype(float)


def count_rows(path: Path) -> int:
    return len(read_csv(path, {}, only=read_header(path)[:1]))


def _guarded_texts(column: "pd.Series") -> list[str]:
    return [text for text in column.dropna().unique() if text.startswith("'")]


def with_columns(path: Path, header: list[str], wider: list[str]) -> bytes:
    """The file's content under a header with more columns. Every cell stays as it is written."""
    import pandas as pd

    try:
        cells = pd.read_csv(path, header=None, dtype=object, na_filter=False).to_numpy().tolist()
    except ValueError as error:
        raise altered(path, error) from None
    old_places = iter(range(len(header)))
    places = [next(old_places) if name in header else None for name in wider]
    rows = ([None if place is None else row[place] for place in places] for row in cells[1:])
    return header_line(wider) + csv_lines(rows).encode()


def altered(path: Path, cause: object) -> InputError:
    return InputError(
        f"{path} is not as the run wrote it ({str(cause).strip()[:80]}). A spreadsheet may have saved it with other "
        "separators: restore it, or save it as comma-separated UTF-8 with decimal points."
    )
