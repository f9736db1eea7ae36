"""How every learned model is stored: arrays as safetensors, beside a versioned JSON description.

Neither file can hold code. One hash covers both, so damage to either is noticed.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from firmware_interface.errors import InputError
from firmware_interface.json_format import JsonFormat, Migration, Record, as_builtin, check_migrations
from testbed.store.folders import new_folder, write_atomically

DESCRIPTION_FILE = "model.json"
ARRAYS_FILE = "model.safetensors"
MAX_FILE_BYTES = 2**30

Arrays = dict[str, NDArray[Any]]
Description = TypeVar("Description", bound=msgspec.Struct)


class _Header(msgspec.Struct):
    sha256: str
    description: Any


def digest_of(arrays: Mapping[str, NDArray[Any]]) -> str:
    """SHA-256, in hex, of the arrays' names, types, shapes and values."""
    return hashlib.sha256(array_bytes(arrays)).hexdigest()


def read_arrays(path: Path) -> Arrays:
    try:
        return safetensors.numpy.load_file(path)
    except (FileNotFoundError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is missing or damaged ({error}): restore it from a copy") from None


def with_prefix(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> Arrays:
    """Name arrays `prefix.name`, so that several parts of a model share one file."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under_prefix(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> Arrays:
    """The inverse of `with_prefix`, leaving out the other parts."""
    return {name[len(prefix) + 1 :]: array for name, array in arrays.items() if name.startswith(f"{prefix}.")}


@dataclass(frozen=True)
class ModelFormat(Generic[Description]):
    """One kind of stored model, such as `ModelFormat("link model", 1, LinkDescription)`.

    `migrations` are those of `JsonFormat`, and take the plain table of the description.
    """

    kind: str
    version: int
    description_type: type[Description]
    migrations: Mapping[int, Migration] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        check_migrations(self.kind, self.version, self.migrations)

    def save(self, folder: str | Path, description: Description, arrays: Arrays) -> Path:
        """Write into a new or empty folder."""
        header, blob = self._encode(description, arrays)
        folder = new_folder(folder, self.kind)
        write_atomically(folder / ARRAYS_FILE, blob)
        write_atomically(folder / DESCRIPTION_FILE, header)
        return folder

    def load(self, folder: str | Path) -> tuple[Description, Arrays]:
        folder = Path(folder).expanduser()
        if folder.is_file() and folder.name in (DESCRIPTION_FILE, ARRAYS_FILE):
            folder = folder.parent
        for path in (folder / DESCRIPTION_FILE, folder / ARRAYS_FILE):
            if not path.is_file():
                raise InputError(f"{folder} is not a {self.kind}: it has no {path.name}. Give a saved model's folder")
            if path.stat().st_size > MAX_FILE_BYTES:
                raise InputError(f"{path} is larger than any {self.kind} may be ({MAX_FILE_BYTES >> 20} MiB)")
        return self._decode((folder / DESCRIPTION_FILE).read_bytes(), (folder / ARRAYS_FILE).read_bytes(), str(folder))

    def pack(self, description: Description, arrays: Arrays) -> bytes:
        """Both files as one message, for a node."""
        return b"\0".join(self._encode(description, arrays))  # JSON never holds that byte

    def unpack(self, content: bytes) -> tuple[Description, Arrays]:
        header, _, blob = bytes(content).partition(b"\0")
        return self._decode(header, blob, f"the received {self.kind}")

    def _json_format(self, record_type: type[Record]) -> JsonFormat[Record]:
        return JsonFormat(self.kind, self.version, record_type, migrations=self.migrations)

    def _encode(self, description: Description, arrays: Arrays) -> tuple[bytes, bytes]:
        plain, blob = msgspec.json.decode(msgspec.json.encode(description, enc_hook=as_builtin)), array_bytes(arrays)
        return self._json_format(_Header).encode(_Header(_seal(plain, blob), plain)), blob

    def _decode(self, content: bytes, blob: bytes, source: str) -> tuple[Description, Arrays]:
        def damaged(cause: object) -> InputError:
            return InputError(f"{source} is damaged: {cause}. Copy it again, or train it again")

        described = self._json_format(self.description_type)
        version, table = described.parse(content, f"{DESCRIPTION_FILE} of {source}")
        try:
            header = msgspec.convert(table, _Header)
            # The hash is of the description as it was saved, so it is checked before any migration.
            if header.sha256 != _seal(header.description, blob):
                raise damaged(f"{ARRAYS_FILE} or {DESCRIPTION_FILE} has changed since it was saved")
            arrays = safetensors.numpy.load(blob)
        except (msgspec.ValidationError, safetensors.SafetensorError) as error:
            raise damaged(error) from None
        return described.convert(version, header.description, source), arrays


def array_bytes(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """The content of a safetensors file, for `read_arrays`."""
    # safetensors copies raw memory, so a transposed view would be stored scrambled.
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def _seal(plain_description: Any, blob: bytes) -> str:
    """Key order, spacing and line ends do not count, so the JSON survives editors and version control."""
    return hashlib.sha256(msgspec.json.encode(plain_description, order="sorted") + blob).hexdigest()
