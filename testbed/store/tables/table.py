"""A table that has been read, and the conversion of its columns."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firmware_interface.errors import InputError
from testbed.store.tables.cells import column_name, count_numbers, parse_number, reads_as_grouped_thousands, unguarded

_SAMPLE_ROWS = 200
_MOST_NAMES_LISTED = 20


@dataclass(frozen=True)
class TextTable:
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
    decimal_mark_is_certain: bool

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def blank_rows(self) -> int:
        """How many empty rows were passed over between the header and the last data row."""
        return int(self.row_numbers[-1]) - self.header_row - len(self)

    def holds_numbers(self, name: str) -> bool:
        """Whether most filled cells, of a sample from the whole column, are numbers."""
        cells = self._column(name)
        filled = cells[cells != ""]
        sample = filled[:: len(filled) // _SAMPLE_ROWS + 1].tolist()
        return 2 * count_numbers(sample) > len(sample)

    def first_text(self, name: str) -> tuple[int, str] | None:
        """The row and content of the column's first filled cell that is no number, for a message."""
        cells = zip(self.row_numbers, self._column(name), strict=True)
        return next(((int(row), cell) for row, cell in cells if cell and not count_numbers([cell])), None)

    def numbers(self, names: Sequence[str], allow_empty: bool = False) -> NDArray[np.float64]:
        """(rows, len(names)), all finite but for the NaN of an allowed empty cell."""
        values = np.empty((len(self), len(names)))
        for index, name in enumerate(names):
            cells = self._column(name)
            if not self.decimal_mark_is_certain and reads_as_grouped_thousands(cells.tolist()):
                marked = np.strings.find(cells, self.decimal_mark) >= 0
                self.refuse_any(marked, name, "may have grouped thousands or decimals (save numbers without grouping)")
            if self.decimal_mark == ",":  # a point is then no decimal mark, so it must not convert as one
                cells = np.strings.replace(np.strings.replace(cells, ".", "?"), ",", ".")
            try:
                values[:, index] = cells
            except ValueError:
                values[:, index] = [parse_number(cell, self.decimal_mark) for cell in self._column(name)]
            bad = ~np.isfinite(values[:, index])
            if allow_empty:
                bad &= cells != ""
            style = "comma" if self.decimal_mark == "," else "point"
            self.refuse_any(bad, name, f"is not a finite number with a decimal {style}")
        return values

    def texts(self, name: str, allow_empty: bool = False) -> list[str]:
        cells = self._column(name)
        self.refuse_any(np.strings.find(cells, "\ufffd") >= 0, name, "is not UTF-8 text (save the file as CSV UTF-8)")
        if not allow_empty:
            self.refuse_any(cells == "", name, "is empty")
        texts = cells.tolist()
        clean = {text: unguarded(unicodedata.normalize("NFC", text)) for text in set(texts)}
        return [clean[text] for text in texts]

    def _column(self, name: str) -> NDArray[Any]:
        name = column_name(name)
        if self.names.count(name) > 1:
            raise InputError(f"{self.path}: row {self.header_row} names column {name} twice: rename or remove one")
        if name not in self.names:
            found = ", ".join(self.names[:_MOST_NAMES_LISTED]) + (
                ", ..." if len(self.names) > _MOST_NAMES_LISTED else ""
            )
            raise InputError(f"{self.path} has no column {name}: its header, row {self.header_row}, has {found}")
        index = self.names.index(name)
        return np.concatenate([block[:, index] for block in self.blocks])

    def refuse_any(self, bad: NDArray[np.bool_], name: str, fault: str) -> None:
        """Raise an InputError that names the column's first `bad` cell, and says that it has this `fault`."""
        if bad.any():
            cell, others = self._column(name)[bad.argmax()], bad.sum() - 1
            problem = f"{cell[:40]!r} {fault}" if cell else "the cell is empty"
            more = f" The column has {others} more such cells." if others else ""
            raise InputError(
                f"{self.path}, row {self.row_numbers[bad.argmax()]}, column {name}: {problem}. "
                f"Correct the cell or remove the row.{more}"
            )
