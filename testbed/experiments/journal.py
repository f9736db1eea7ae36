"""CSV files that grow a row at a time, and stay whole through a kill, a power cut or a full disk."""

import csv
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TextIO

from firmware_interface.errors import InputError
from testbed.store.tables import append_rows, write_rows

Row = dict[str, Any]

_LONGEST_ROW_BYTES = 1 << 20
_TIMESTAMP_END = b"+00:00"


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def append_row(path: Path, row: Row) -> None:
    """Add one line, under the file's own header, and see it onto the disk. A write that fails is taken back."""
    cells = {name: _cell(value) for name, value in row.items()}
    if not path.exists():
        write_rows(path, [cells])
        return
    with _open_text(path) as text:
        header = next(csv.reader(text), [])
    if missing := row.keys() - set(header):
        raise InputError(f"{path} has lost its column {min(missing)}, so the run cannot go on there: restore the file")
    append_rows(path, header, [[cells.get(name) for name in header]], sync=True)


def whole_rows(path: Path) -> Iterator[dict[str, str]]:
    """Each row as text by column, without a torn last one."""
    with _open_text(path) as file:
        yield from csv.DictReader(line for line in file if not _torn_bytes(line.encode()))


def whole_lines(path: Path) -> bytes:
    """The file without a torn last line, which a run may be writing just now."""
    content = path.read_bytes()
    return content[: len(content) - _torn_bytes(content)]


def mend_last_line(path: Path) -> None:
    """Make the file fit for `append_row`. A torn line's point was never finished, so it goes."""
    with path.open("r+b") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _LONGEST_ROW_BYTES))
        if (tail := file.read()).endswith(_TIMESTAMP_END):
            file.write(b"\r\n")
        elif torn_bytes := _torn_bytes(tail):
            file.truncate(size - torn_bytes)


def _torn_bytes(content: bytes) -> int:
    """A result ends with its timestamp, so that one is whole even if an editor has dropped the line break."""
    if content.endswith(_TIMESTAMP_END):
        return 0
    return len(content) - 1 - max(content.rfind(b"\n"), content.rfind(b"\r"))


def _cell(value: Any) -> Any:
    """NaN is an empty cell, and a row is one line."""
    if isinstance(value, str):
        return " ".join(value.split())
    return None if value != value else value


def _open_text(path: Path) -> TextIO:
    return path.open(newline="", encoding="utf-8-sig", errors="replace")
