"""A table that grows a row at a time, and loses none to a kill, a full disk or a spreadsheet that locks it."""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from firmware_interface.errors import InputError
from testbed.store import own_csv
from testbed.store.folders import write_atomically
from testbed.store.own_csv import ROW_END, Value

RESULTS_FILE = "results.csv"
WAITING_FOLDER = ".waiting"
MAX_COLUMNS = 2000
TIME_COLUMN = "finished_at"
"""Every row of a table with this column fills it, so a row that lacks it was torn before a spreadsheet saved it."""

Row = dict[str, Any]


class Rows:
    """Made by `RunFolder.rows`. Rows are numbered from 0, and go into the file in that order however they arrive.

    A row that is ready before its turn, or while the file is locked, waits just as safely in `.waiting/`.
    """

    def __init__(
        self,
        path: Path,
        key: str | None,
        sync: bool,
        kinds: dict[str, str],
        before_writing: Callable[[], None],
        save_kinds: Callable[[], None],
    ) -> None:
        self.path, self._sync, self._kinds = path, sync, kinds
        self._before_writing, self._save_kinds = before_writing, save_kinds
        self._header: list[str] = []
        self._size_bytes: int | None = None
        """The file's size as we left it. Any other size means that someone has edited it."""
        self._turn = 0
        self._settled = _written_numbers(path, key)
        """The numbers that are written or skipped. Those below `_turn` are forgotten, so that memory does not grow."""
        self._waiting: dict[int, dict[str, Value]] = {}
        self._waiting_files: dict[int, Path] = {}
        for file in waiting_files(path):
            if (number := int(file.stem)) in self._settled:
                file.unlink()
            else:
                self._waiting[number], self._waiting_files[number] = _read_waiting(file), file
        with suppress(PermissionError):
            self.flush()

    def __len__(self) -> int:
        """How many numbers are done: those with a row, and those skipped since the folder was opened."""
        return self._turn + len(self._settled) + len(self._waiting)

    def __contains__(self, number: int) -> bool:
        return number < self._turn or number in self._settled or number in self._waiting

    def append(self, row: Mapping[str, Any]) -> None:
        """Add the next row of a table whose rows come in order."""
        self.add(len(self), row)

    def add(self, number: int, row: Mapping[str, Any]) -> None:
        """The row is safe once this returns. Its values are numbers, complex ones too, text, or None."""
        if number in self:
            raise ValueError(f"{self.path} has row {number} already")
        if new_names := row.keys() - self._kinds.keys():
            _check_names(new_names, len(self._kinds))
        values = own_csv.plain_row(row)
        self._before_writing()
        self._waiting[number] = values
        try:
            with suppress(PermissionError):  # on Windows, a spreadsheet locks the file that it shows
                self.flush()
        except InputError:
            self._keep_if_waiting(number)
            raise
        self._keep_if_waiting(number)

    def skip(self, number: int) -> None:
        """Let later rows pass one that could not be measured. It is missing again when the folder is next opened."""
        if number not in self:
            self._settled.add(number)
        with suppress(PermissionError):
            self.flush()

    def flush(self) -> None:
        """Write the rows whose turn has come, or raise PermissionError."""
        while self._turn in self._settled or self._turn in self._waiting:
            if self._turn in self._waiting:
                self._write(self._waiting[self._turn])
                del self._waiting[self._turn]
            self._settled.discard(self._turn)
            self._turn += 1
            if file := self._waiting_files.pop(self._turn - 1, None):
                file.unlink(missing_ok=True)

    def _keep_if_waiting(self, number: int) -> None:
        if number in self._waiting:
            file = self._waiting_files[number] = _waiting_folder(self.path) / f"{number}.json"
            file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(file, json.dumps(self._waiting[number], default=lambda z: [z.real, z.imag]).encode())

    def _write(self, row: dict[str, Value]) -> None:
        """The file gains a column before the record does, so a recorded column that the file lacks has been lost."""
        if not (size_bytes := _size_of(self.path)):
            self._kinds.clear()
            self._replace(list(row), own_csv.header_line(row))
        elif size_bytes != self._size_bytes:
            self._take_over_file()
        if row.keys() - self._header:
            wider = _with_new_names(self._header, list(row))
            self._replace(wider, own_csv.with_columns(self.path, self._header, wider))
        if own_csv.note_kinds(self._kinds, row):
            self._save_kinds()
        self._append(own_csv.row_lines([row], self._header))

    def _take_over_file(self) -> None:
        """Cut off a torn row, which was never finished, and end the last whole one as we end rows."""
        header = own_csv.read_header(self.path)
        if lost := self._kinds.keys() - header:
            raise InputError(f"{self.path} has lost its column {min(lost)}, so the run cannot go on there: restore it")
        content = self.path.read_bytes()
        mended = content[: own_csv.whole_bytes(content)].rstrip(b"\r\n") + ROW_END
        if mended != content:
            write_atomically(self.path, mended)
        self._header, self._size_bytes = header, len(mended)

    def _replace(self, header: list[str], content: bytes) -> None:
        write_atomically(self.path, content)
        self._header, self._size_bytes = header, len(content)

    def _append(self, line: bytes) -> None:
        """A write that fails is taken back. The file is not held open, so that other programs can open it."""
        with self.path.open("ab", buffering=0) as file:
            size_bytes = file.tell()
            try:
                written = 0
                while written < len(line):
                    written += file.write(line[written:])
                if self._sync:
                    os.fsync(file.fileno())
            except BaseException:
                file.truncate(size_bytes)
                raise
        self._size_bytes = size_bytes + len(line)


def waiting_files(table: Path) -> list[Path]:
    return list(_waiting_folder(table).glob("[0-9]*.json"))


def _waiting_folder(table: Path) -> Path:
    waiting = table.parent / WAITING_FOLDER
    return waiting if table.name == RESULTS_FILE else waiting / table.stem


def _read_waiting(file: Path) -> dict[str, Value]:
    row = json.loads(file.read_bytes())
    return {name: complex(*value) if isinstance(value, list) else value for name, value in row.items()}


def _check_names(new_names: set[str], known_columns: int) -> None:
    if known_columns + len(new_names) > MAX_COLUMNS:
        raise InputError(f"a table holds at most {MAX_COLUMNS:,} columns: give so many values as an array")
    for name in new_names:
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise InputError(f"{name!r} cannot name a column: use text on one line")


def _size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def _written_numbers(path: Path, key: str | None) -> set[int]:
    if not _size_of(path):
        return set()
    if key is None:
        return set(range(own_csv.count_rows(path)))
    table = own_csv.read_csv(path, {key: "number"}, only={key} | {TIME_COLUMN}.intersection(own_csv.read_header(path)))
    if TIME_COLUMN in table and (untimed := table[TIME_COLUMN].isna()).any():
        raise own_csv.altered(path, f"row {untimed.argmax() + 2} has no {TIME_COLUMN}: delete that row")
    numbers = table[key]
    if len(numbers) and (numbers.dtype.kind != "i" or numbers.min() < 0):
        raise own_csv.altered(path, f"its column {key} does not number every row")
    return set(numbers.tolist())


def _with_new_names(header: list[str], names: list[str]) -> list[str]:
    """A new column goes before the one that follows it in its row, so a row's last cell stays the file's last."""
    wider, place = list(header), len(header)
    for name in reversed(names):
        if name in wider:
            place = wider.index(name)
        else:
            wider.insert(place, name)
    return wider
