"""The one kind of folder that every command writes: its record, its lock, its rows and files, and resuming."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import filelock
import msgspec

from firmware_interface.errors import DeviceError, InputError
from firmware_interface.json_format import as_builtin
from testbed.store import own_csv
from testbed.store.folders import output_folder, write_atomically
from testbed.store.marker import (
    MARKER_FILE,
    MARKER_FORMAT,
    Marker,
    Start,
    Table,
    as_record,
    find_marker,
    read_marker,
    timestamp,
)
from testbed.store.rows import RESULTS_FILE, WAITING_FOLDER, Rows
from testbed.store.versions import versions

if TYPE_CHECKING:
    import pandas as pd

LOCK_FILE = ".lock"
STOPS_WORTH_RESUMING = (OSError, DeviceError, KeyboardInterrupt)
"""An open folder adds to these exceptions a note on how to resume."""

Record = TypeVar("Record", bound=msgspec.Struct)

_MOST_CHANGES_NAMED = 5


class RunFolder:
    """`RunFolder.open` gives the one writer of a folder, and `RunFolder.read` a reader that changes nothing.

    The folder holds nothing until the first write, which puts `run.json` there before anything else.
    """

    def __init__(self, path: Path, table: Table, source: Path) -> None:
        self.path, self._source = path, source
        self._marker: Marker = as_record(table, Marker, source)
        self._record = {key: value for key, value in table.items() if key not in Marker.__struct_fields__}
        self.is_resumed = False
        """Whether an earlier start wrote here."""
        self._is_writer = self._has_begun = False
        self._open_rows: dict[str, Rows] = {}

    @classmethod
    def read(cls, path: str | Path, *commands: str) -> Self:
        """Open a folder of any release, finished or not. If `commands` are given, one of them must have made it."""
        path = Path(path).expanduser()
        if (marker := find_marker(path)) is None:
            cause = f"it has no {MARKER_FILE}" if path.is_dir() else "it is not a folder"
            raise InputError(f"{path} is not a run folder: {cause}")
        folder = cls(path, read_marker(marker), marker)
        if commands and folder.command not in commands:
            needed = " or ".join(f"`{command}`" for command in commands)
            raise InputError(f"{path} was made by `{folder.command}`, and a folder of {needed} is needed here")
        return folder

    @staticmethod
    def is_one(path: Path) -> bool:
        return find_marker(path) is not None

    @classmethod
    @contextmanager
    def open(
        cls,
        out: str | Path | None,
        command: str,
        settings: Any,
        *,
        name: str | None = None,
        parent: str = "runs",
        comparable: Callable[[Table], Table] | None = None,
        accept_finished: bool = False,
    ) -> Iterator[Self]:
        """Take `out` for a command: a new or empty folder, or an unfinished one of that command and those settings.

        Args:
            out: by default a new `<parent>/<name>-<date>-<time>`, where `name` defaults to the command.
            settings: a struct or a table of what must be the same to resume. Where it is a struct, a key that the
                folder lacks counts as its default.
            comparable: makes what is compared from the stored table of settings, and from today's. It may drop keys
                that are free to change.
            accept_finished: open a finished folder too, for a command that then only reads it or fills its gaps.
        """
        given = None if out is None else Path(out).expanduser()
        if given is not None and given.exists():
            _refuse_strangers(given)
            place: Any = nullcontext(given)
        else:
            place = output_folder(given, name or command.replace(" ", "-"), parent)
        with place as path, _locked(path):
            if find_marker(path):
                folder = cls.read(path)
                folder._resume(command, settings, comparable, accept_finished)
            else:
                shutil.rmtree(path / WAITING_FOLDER, ignore_errors=True)  # `rm *` leaves the last run's rows there
                folder = cls(path, {"command": command, "settings": _as_table(settings)}, path / MARKER_FILE)
            folder._is_writer = True
            try:
                yield folder
            except STOPS_WORTH_RESUMING as error:
                if find_marker(path) and not folder.finished:
                    error.add_note(f"What was finished is safe, and the same command with `--out {path}` resumes it.")
                raise
            finally:
                folder._is_writer = False

    @property
    def command(self) -> str:
        return self._marker.command

    @property
    def settings(self) -> Table:
        return self._marker.settings

    @property
    def finished(self) -> bool:
        return self._marker.finished

    @property
    def starts(self) -> list[Start]:
        """A change to the last one is stored by the next `save`."""
        return self._marker.starts

    def get(self, key: str) -> Any:
        """One key of the command's record as plain values, or None if it has not been saved."""
        return self._record.get(key)

    def record(self, record_type: type[Record]) -> Record:
        """The command's record. Its type may also have the fields `settings`, `starts` and `finished`."""
        table = self._table()
        lacking = [field for field in msgspec.structs.fields(record_type) if field.required and field.name not in table]
        if lacking and not self.finished:
            raise InputError(
                f"{self.path} holds an unfinished `{self.command}`, which has no {lacking[0].name} yet: "
                f"run the same command with `--out {self.path}` to finish it"
            )
        return as_record(table, record_type, self._source)

    def table(
        self,
        name: str = RESULTS_FILE,
        text: Iterable[str] = (),
        numbers: Iterable[str] = (),
        needed: Iterable[str] = (),
    ) -> "pd.DataFrame":
        """The whole rows of one of the folder's CSV files, in the file's order. It is empty if there is no file yet.

        Args:
            text: columns that hold text, which a folder of the first release does not record.
            numbers: columns that must be there, and hold numbers.
            needed: other columns that must be there.
        """
        import pandas as pd

        path, stated = self.path / name, dict.fromkeys(numbers, "number")
        needed = list(dict.fromkeys([*needed, *stated]))
        if not (path.exists() and path.stat().st_size):
            return pd.DataFrame(columns=needed)
        kinds = self._marker.columns.get(name, {}) | dict.fromkeys(text, "text") | stated
        table = own_csv.read_csv(path, kinds, self.finished)
        if lost := [column for column in needed if column not in table]:
            raise own_csv.altered(path, f"it has no column {lost[0]}")
        return table

    def begin(self, record: Any = None, **start: Any) -> None:
        """Record this start, with the other fields of `Start`. The first write does so by itself."""
        self.starts.append(Start(timestamp(), versions(), **start))
        self._has_begun, self._marker.finished = True, False
        self.save(record)

    def save(self, record: Any = None) -> None:
        """Add the keys of a struct or a table to the command's record in `run.json`."""
        self._check_writer()
        if not (self._has_begun or self.is_resumed):
            self.begin(record)
            return
        added = {} if record is None else _as_table(record)
        self._record |= {key: value for key, value in added.items() if key not in Marker.__struct_fields__}
        self._source = self.path / MARKER_FILE
        write_atomically(self._source, MARKER_FORMAT.encode(self._table()))

    def finish(self, record: Any = None) -> None:
        """Write the rows that a locked file has kept waiting, and mark the folder as finished."""
        self.flush()
        if not self.is_resumed:
            self._ensure_begun()
        self._marker.finished = True
        self.save(record)

    def flush(self) -> None:
        """Write the rows that a locked file has kept waiting, or raise PermissionError."""
        try:
            for rows in self._open_rows.values():
                rows.flush()
        except PermissionError as error:
            error.add_note("Close the program that has the file open.")
            raise
        with suppress(OSError):  # it is not there, or rows wait for an earlier one
            for waiting in [*self.path.glob(f"{WAITING_FOLDER}/*/"), self.path / WAITING_FOLDER]:
                waiting.rmdir()

    def rows(self, name: str = RESULTS_FILE, key: str | None = None, sync: bool = True) -> Rows:
        """A CSV file to add rows to, after those of earlier starts.

        Args:
            key: the column that numbers the rows from 0, if they may come in any order or be skipped.
            sync: see each row onto the disk. Without it a row survives a kill, but perhaps not a power cut.
        """
        self._check_writer()
        if name not in self._open_rows:
            kinds = self._marker.columns.setdefault(name, {})
            self._open_rows[name] = Rows(self.path / name, key, sync, kinds, self._ensure_begun, self.save)
        return self._open_rows[name]

    def write(self, name: str, content: bytes) -> Path:
        """Write or replace a whole file, atomically. `name` may have folders in it."""
        self._ensure_begun()
        (path := self.path / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
        return path

    def write_table(self, name: str, rows: Sequence[Mapping[str, Any]]) -> Path:
        """Write or replace a whole CSV file, atomically. It has every column that any row has."""
        plain = [own_csv.plain_row(row) for row in rows]
        kinds: dict[str, str] = {}
        for row in plain:
            own_csv.note_kinds(kinds, row)
        self._ensure_begun()
        if kinds != self._marker.columns.get(name):
            self._marker.columns[name] = kinds
            self.save()
        return self.write(name, own_csv.header_line(kinds) + own_csv.row_lines(plain, list(kinds)))

    def keep(self, save: Callable[[Path], object], under: str = "") -> None:
        """Take in the files that `save` writes to a new folder, such as a model's. Each arrives whole or not at all."""
        self._ensure_begun()
        staging = self.path / ".partial"
        shutil.rmtree(staging, ignore_errors=True)
        try:
            staging.mkdir()
            save(staging)
            for file in [path for path in staging.rglob("*") if path.is_file()]:
                (place := self.path / under / file.relative_to(staging)).parent.mkdir(parents=True, exist_ok=True)
                file.replace(place)
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def refuse_changes(self, earlier: Table, now: Table) -> None:
        """Raise InputError with the keys that differ. It serves for what is known only later, such as the devices."""
        before, after = (dict(flattened(_as_table(table))) for table in (earlier, now))
        changed = [
            f"{key} was {str(before.get(key, 'not set'))[:60]} and is now {str(after.get(key, 'not set'))[:60]}"
            for key in before | after
            if before.get(key) != after.get(key)
        ]
        if changed:
            more = len(changed) - _MOST_CHANGES_NAMED
            named = "; ".join(changed[:_MOST_CHANGES_NAMED]) + (f"; and {more} more" if more > 0 else "")
            raise InputError(
                f"{self.path} holds a run with other settings, and is never overwritten: {named}. "
                "Undo the change to resume it, or choose another --out."
            )

    def _resume(
        self, command: str, settings: Any, comparable: Callable[[Table], Table] | None, accept_finished: bool
    ) -> None:
        if self.command != command or (self.finished and not accept_finished):
            state = "a finished" if self.finished else "an unfinished"
            raise InputError(
                f"{self.path} already exists and is never overwritten: it holds {state} `{self.command}`. "
                "Choose another --out, or move it away"
            )
        earlier, now = self.settings, _as_table(settings)
        if comparable:
            self.refuse_changes(comparable(earlier), comparable(now))
        else:
            if isinstance(settings, msgspec.Struct):
                with suppress(msgspec.ValidationError):  # the keys that it lacks are named as changes
                    earlier = _as_table(msgspec.convert(earlier, type(settings)))
            self.refuse_changes(earlier, now)
        self._marker.settings, self.is_resumed = now, True

    def _ensure_begun(self) -> None:
        self._check_writer()
        if not self._has_begun:
            self.begin()

    def _check_writer(self) -> None:
        if not self._is_writer:
            raise RuntimeError(f"{self.path} is written only inside `with RunFolder.open(...)`")

    def _table(self) -> Table:
        marker = msgspec.to_builtins(self._marker)
        return {"command": self.command, "finished": self.finished} | self._record | marker


def flattened(table: Table, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested tables as (dotted key, value)."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _as_table(value: Any) -> Table:
    """As it will be read back, so that a tuple equals the list that was stored for it."""
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=as_builtin))


def _refuse_strangers(path: Path) -> None:
    """Hidden files do not count: a file manager, or a command that was killed at its start, leaves them."""
    if not path.is_dir() or not (find_marker(path) or all(file.name.startswith(".") for file in path.iterdir())):
        raise InputError(
            f"{path} already exists and is never overwritten: it is not a run folder. "
            "Choose another --out, or move it away"
        )


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The system frees the lock of a process that dies, so a kill leaves none to clear."""
    lock = filelock.FileLock(path / LOCK_FILE, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"another process is writing {path}: wait for it, or choose another --out") from None
    except OSError as error:
        raise InputError(f"cannot write in {path}: {error.strerror}. Choose another --out") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes the file on release, and refuses before
            (path / LOCK_FILE).unlink()
        lock.release()
