"""The one way a record is stored: a JSON object that starts with its kind and format version."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from firmware_interface.errors import InputError
from firmware_interface.saved_text import decode_text

Record = TypeVar("Record", bound=msgspec.Struct)
Migration = Callable[[dict[str, Any]], dict[str, Any]]


@dataclass(frozen=True)
class JsonFormat(Generic[Record]):
    """Such as `JsonFormat("run", 1, RunRecord)`. The record's own fields stand beside `kind` and `version`.

    A field may be a numpy array, which is read back as float64.

    A format past version 1 has a migration from each earlier version, as in
    `JsonFormat("run", 2, RunRecord, migrations={1: function})`. The function takes the plain table of that version,
    without `kind` and `version`, and returns the table of the next. Reading never changes the file.
    """

    kind: str
    version: int
    record_type: type[Record]
    max_bytes: int = 64 << 20
    migrations: Mapping[int, Migration] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        check_migrations(self.kind, self.version, self.migrations)

    def encode(self, record: Record) -> bytes:
        table = {"kind": self.kind, "version": self.version, **msgspec.to_builtins(record, enc_hook=as_builtin)}
        return msgspec.json.format(msgspec.json.encode(table), indent=1) + b"\n"

    def read(self, path: Path) -> Record:
        if not path.is_file():
            raise InputError(f"there is no file {path}: give the {self.kind} that ris-testbed saved")
        if path.stat().st_size > self.max_bytes:
            raise InputError(f"{path} is over {self.max_bytes >> 20} MB, so it is no {self.kind} file")
        return self.decode(path.read_bytes(), str(path))

    def decode(self, content: bytes, source: str) -> Record:
        """`source` names the content in errors."""
        version, table = self.parse(content, source)
        return self.convert(version, table, source)

    def parse(self, content: bytes, source: str) -> tuple[int, dict[str, Any]]:
        """The version that the content states, and its other fields as they were stored."""
        try:
            table = msgspec.json.decode(decode_text(content, source), type=dict[str, Any])
        except (msgspec.DecodeError, RecursionError) as error:
            raise _damaged(source, error) from None
        version = table.pop("version", None)
        self._check_header(table.pop("kind", None), version, source)
        return version, table

    def convert(self, version: int, table: dict[str, Any], source: str) -> Record:
        """Today's record from the plain table of `version`."""
        for step in range(version, self.version):
            try:
                table = self.migrations[step](table)
            except InputError as error:
                raise InputError(f"{source}: {error}") from None
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                # A migration sees the table before anything has checked its fields.
                raise _damaged(source, f"it is no {self.kind} of version {step}: {error!r}") from error
        try:
            return msgspec.convert(table, self.record_type, str_keys=True, dec_hook=_as_array)
        except (msgspec.ValidationError, RecursionError) as error:
            raise _damaged(source, error) from None

    def _check_header(self, kind: object, version: object, source: str) -> None:
        if kind != self.kind:
            found = f"is of kind {kind[:60]!r}" if isinstance(kind, str) else "states no kind of record"
            raise InputError(f"{source} {found}, and a {self.kind} is needed here")
        if not isinstance(version, int) or version < 1:
            raise InputError(f"{source} is damaged (it has no format version): restore it from a copy")
        if version > self.version:
            raise InputError(
                f"{source} has format version {version}, and this release reads a {self.kind} up to version "
                f"{self.version}: upgrade ris-testbed"
            )


def check_migrations(kind: str, version: int, migrations: Mapping[int, Migration]) -> None:
    """Runs when a format is defined, so a forgotten step fails at import and not on a user's old file."""
    needed = list(range(1, version))
    if sorted(migrations) != needed:
        raise ValueError(
            f"version {version} of the {kind} format needs migrations from versions {needed}, "
            f"and has them from {sorted(migrations)}"
        )


def as_builtin(value: Any) -> Any:
    """msgspec's hook for paths and for numpy's arrays and numbers."""
    return str(value) if isinstance(value, Path) else value.tolist()


def _as_array(kind: type, value: Any) -> Any:
    """msgspec asks about a field of type `object` too."""
    return np.array(value, float) if kind is np.ndarray else value


def _damaged(source: str, cause: object) -> InputError:
    return InputError(f"{source} is damaged ({cause}): restore it from a copy")
