"""CSV in UTF-8, with every text guarded against running as a formula."""

import csv
import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_interface.errors import InputError
from testbed.store.folders import open_atomically, write_atomically
from testbed.store.tables.cells import guarded

_BLOCK_ROWS = 10_000


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Rows as CSV lines, with each text guarded."""
    return csv_lines(map(guarded, row) for row in rows)


def write_rows(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """Write or replace a whole file, atomically. The first row's keys are the header, and there must be one."""
    write_atomically(path, csv_text([rows[0], *([row[name] for name in rows[0]] for row in rows)]).encode())


def append_rows(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Add rows to a user's table, under `header` if the file is new or empty.

    A write that fails or is interrupted is taken back, so that a full disk leaves no half row.
    """
    size = path.stat().st_size if path.exists() else 0
    content = csv_text(rows if size else [header, *rows]).encode()
    file = path.open("ab")
    try:
        with file:
            file.write(content)
    except BaseException:
        os.truncate(path, size)
        raise


def csv_blocks(columns: Mapping[str, ArrayLike], decimals: int | None = None) -> Iterator[bytes]:
    """A whole table of equally long columns, a piece at a time. `decimals` rounds the arrays of floats."""
    yield csv_text([columns]).encode()
    arrays = [np.asarray(column, None if isinstance(column, np.ndarray) else object) for column in columns.values()]
    for start in range(0, len(arrays[0]), _BLOCK_ROWS):
        cells = (_cells(array[start : start + _BLOCK_ROWS], decimals) for array in arrays)
        yield csv_lines(zip(*cells, strict=True)).encode()


def write_table(path: str | Path, columns: Mapping[str, ArrayLike], decimals: int | None = 6) -> None:
    """Write `csv_blocks` to a file. One that already holds anything else is never replaced."""
    path, blocks = Path(path).expanduser(), csv_blocks(columns, decimals)
    if path.exists() and path.stat().st_size:
        if path.is_dir() or not _holds(path, blocks):
            raise InputError(f"{path} already exists and is never overwritten: choose another --out, or move it away")
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_atomically(path) as file:
        file.writelines(blocks)


def _holds(path: Path, blocks: Iterable[bytes]) -> bool:
    with path.open("rb") as file:
        return all(file.read(len(block)) == block for block in blocks) and not file.read(1)


def _cells(values: NDArray[Any], decimals: int | None) -> Iterable[object]:
    if values.dtype.kind != "f":
        return values.tolist() if values.dtype.kind in "iu" else map(guarded, values.tolist())
    if decimals is not None:
        values = values.round(decimals)
    cells = msgspec.json.encode(values.tolist())[1:-1].decode().split(",")  # five times as fast as `repr`
    for index in np.flatnonzero(~np.isfinite(values)):  # JSON has only null for these
        cells[index] = str(values[index])
    return cells


def csv_lines(rows: Iterable[Iterable[object]]) -> str:
    """Rows whose texts are guarded already."""
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()
