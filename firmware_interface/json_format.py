"""The one way a record is stored: a JSON object that starts with its kind and format version."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from firmware_interface.errors import InputError

Record = TypeVar("Record", bound=msgspec.Struct)


@dataclass(frozen=True)
class JsonFormat(Generic[Record]):
    """Such as `JsonFormat("run", 1, RunRecord)`. The record's own fields stand beside `kind` and `version`.

    A field may be a numpy array, which is read back as float64.
    """

    kind: str
    version: int
    record_type: type[Record]
    max_bytes: int = 64 << 20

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
        try:
            table = msgspec.json.decode(content.decode("utf-8-sig"), type=dict[str, Any])
            self._check_header(table.pop("kind", None), table.pop("version", None), source)
            return msgspec.convert(table, self.record_type, str_keys=True, dec_hook=_as_array)
        except UnicodeDecodeError:
            raise InputError(f"{source} is not UTF-8 text: save it as UTF-8, or restore it from a copy") from None
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{source} is damaged ({error}): restore it from a copy") from None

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


def as_builtin(value: Any) -> Any:
    """msgspec's hook for paths and for numpy's arrays and numbers."""
    return str(value) if isinstance(value, Path) else value.tolist()


def _as_array(kind: type, value: Any) -> Any:
    """msgspec asks about a field of type `object` too."""
    return np.array(value, float) if kind is np.ndarray else value
