"""How every learned model is stored: arrays as safetensors, beside a versioned JSON description.

Neither file can hold code. One hash covers both, so damage to either is noticed.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from firmware_interface.errors import InputError
from testbed.folders import new_folder, write_atomically

DESCRIPTION_FILE = "model.json"
ARRAYS_FILE = "model.safetensors"
MAX_FILE_BYTES = 2**30

Arrays = dict[str, NDArray[Any]]
Description = TypeVar("Description", bound=msgspec.Struct)


class _Header(msgspec.Struct):
    kind: str
    version: int
    sha256: str = ""
    description: Any = None


def digest_of(arrays: Mapping[str, NDArray[Any]]) -> str:
    """SHA-256, in hex, of the arrays' names, types, shapes and values."""
    return hashlib.sha256(_serialise(arrays)).hexdigest()


def with_prefix(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> Arrays:
    """Name arrays `prefix.name`, so that several parts of a model share one file."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under_prefix(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> Arrays:
    """The inverse of `with_prefix`, leaving out the other parts."""
    return {name[len(prefix) + 1 :]: array for name, array in arrays.items() if name.startswith(f"{prefix}.")}


@dataclass(frozen=True)
class ModelFormat(Generic[Description]):
    """One kind of stored model, such as `ModelFormat("link model", 1, LinkDescription)`."""

    kind: str
    version: int
    description_type: type[Description]

    def save(self, folder: str | Path, description: Description, arrays: Arrays) -> Path:
        """Write into a new or empty folder."""
        header, blob = self._encode(description, arrays)
        folder = new_folder(folder, self.kind)
        write_atomically(folder / ARRAYS_FILE, blob)
        write_atomically(folder / DESCRIPTION_FILE, msgspec.json.format(header) + b"\n")
        return folder

    def load(self, folder: str | Path) -> tuple[Description, Arrays]:
        folder = Path(folder)
        if folder.is_file() and folder.name in (DESCRIPTION_FILE, ARRAYS_FILE):
            folder = folder.parent
        return self._decode(self._read(folder / DESCRIPTION_FILE), self._read(folder / ARRAYS_FILE), str(folder))

    def pack(self, description: Description, arrays: Arrays) -> bytes:
        """Both files as one message, for a node."""
        return b"\n".join(self._encode(description, arrays))

    def unpack(self, content: bytes) -> tuple[Description, Arrays]:
        header, _, blob = bytes(content).partition(b"\n")
        return self._decode(header, blob, f"the received {self.kind}")

    def _read(self, path: Path) -> bytes:
        if not path.is_file():
            raise InputError(f"{path.parent} is not a {self.kind}: it has no {path.name}. Give a saved model's folder")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than any {self.kind} may be ({MAX_FILE_BYTES >> 20} MiB)")
        return path.read_bytes()

    def _encode(self, description: Description, arrays: Arrays) -> tuple[bytes, bytes]:
        plain, blob = msgspec.json.decode(msgspec.json.encode(description)), _serialise(arrays)
        return msgspec.json.encode(_Header(self.kind, self.version, _seal(plain, blob), plain)), blob

    def _decode(self, text: bytes, blob: bytes, source: str) -> tuple[Description, Arrays]:
        def damaged(cause: object) -> InputError:
            return InputError(f"{source} is damaged: {cause}. Copy it again, or train it again")

        try:
            header = msgspec.json.decode(text.decode("utf-8-sig"), type=_Header)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise damaged(f"{DESCRIPTION_FILE} cannot be read ({error})") from None
        if header.kind != self.kind:
            raise InputError(f"{source} holds a {header.kind}, and a {self.kind} is needed here")
        if header.version > self.version:
            raise InputError(
                f"{source} is a {self.kind} of format version {header.version}, and this ris-testbed reads up to "
                f"version {self.version}: upgrade ris-testbed"
            )
        if header.sha256 != _seal(header.description, blob):
            raise damaged(f"{ARRAYS_FILE} or {DESCRIPTION_FILE} has changed since it was saved")
        try:
            return msgspec.convert(header.description, self.description_type), safetensors.numpy.load(blob)
        except (msgspec.ValidationError, safetensors.SafetensorError) as error:
            raise damaged(error) from None


def _serialise(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    # safetensors copies raw memory, so a transposed view would be stored scrambled.
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def _seal(plain_description: Any, blob: bytes) -> str:
    """Key order, spacing and line ends do not count, so the JSON survives editors and version control."""
    return hashlib.sha256(msgspec.json.encode(plain_description, order="sorted") + blob).hexdigest()
