"""`arrays/` of a run folder: arrays by point number and name, as safe against a kill as rows are.

Each name has a flat `.npy` file that only grows. `arrays.json` lists these files, and each line of `index.jsonl` says
where the arrays of one point lie in them. A point's last whole line counts, so a point is stored whole or not at all.
"""

import io
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
from numpy.typing import NDArray

from firmware_interface.errors import InputError
from firmware_interface.json_format import JsonFormat
from testbed.store.folders import write_atomically

ARRAYS_FOLDER = "arrays"
MAX_FILES = 1000
MAX_DIMENSIONS = 16

_RECORD_FILE = "arrays.json"
_INDEX_FILE = "index.jsonl"
_HEADER_BYTES = 128
"""numpy pads the header of a flat array to this, whatever its length, so it can be rewritten in place."""
_LONGEST_LINE_BYTES = 1 << 20


class LabelledArray(msgspec.Struct, frozen=True):
    """What is kept of an array or an `xarray.DataArray`."""

    values: np.ndarray
    dimensions: tuple[str, ...] = ()
    """Empty if they have no names."""
    units: str = ""
    coordinates: dict[str, "LabelledArray"] = {}


class Variable(msgspec.Struct, frozen=True):
    """What one file holds. A name whose type or dimensions change between points has a file for each."""

    name: str
    dtype: str
    rank: int
    dimensions: tuple[str, ...]
    units: str
    coordinate_of: str | None


class _ArraysRecord(msgspec.Struct):
    files: dict[str, Variable]


class _Place(msgspec.Struct, gc=False):
    start: int
    """In values, not bytes."""
    shape: tuple[int, ...]


class _IndexLine(msgspec.Struct, gc=False):
    point: int
    files: dict[str, _Place]


_FORMAT = JsonFormat("arrays", 1, _ArraysRecord)


def labelled_array(name: str, value: Any) -> LabelledArray:
    """A copy of a numpy array, nested list or `xarray.DataArray`. Raises InputError if it cannot be stored."""
    if isinstance(value, LabelledArray):
        return value
    if not hasattr(value, "coords"):  # asking for the class would import xarray
        return LabelledArray(_plain_values(name, value))
    coordinates = {str(key): _with_labels(f"{name}.{key}", coordinate, {}) for key, coordinate in value.coords.items()}
    return _with_labels(name, value, coordinates)


def _with_labels(name: str, array: Any, coordinates: dict[str, LabelledArray]) -> LabelledArray:
    values, units = _plain_values(name, array.values), str(array.attrs.get("units", ""))
    return LabelledArray(values, tuple(map(str, array.dims)), units, coordinates)


def _plain_values(name: str, value: Any) -> np.ndarray:
    if np.ma.is_masked(value):
        value = np.where(value.mask, np.nan, value.data)
    try:
        values = np.asarray(value)
        if values.dtype.kind in "OT":  # how pandas and xarray hold text
            values = np.array(values.tolist())
    except ValueError:
        raise InputError(
            f"the rows of '{name}' differ in length, so it is no array: pad them, or return each under its own name"
        ) from None
    if values.dtype.kind not in "biufcU":
        raise InputError(f"'{name}' holds {values.dtype.name} values, and an array must hold numbers or text")
    if values.ndim > MAX_DIMENSIONS:
        raise InputError(f"'{name}' has {values.ndim} dimensions, and the limit is {MAX_DIMENSIONS}: reshape it")
    portable = {"g": np.dtype(float), "G": np.dtype(complex)}.get(values.dtype.char, values.dtype)
    return values.astype(portable.newbyteorder("<"), order="C")


class ArrayWriter:
    """Adds to the arrays of a run folder, whose lock the caller holds. It keeps no file open between points.

    Write a point's arrays first and its row second, and call `write` for a point without arrays too. Arrays count only
    once their row exists, and a point that is measured again replaces all that it left before.
    """

    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder / ARRAYS_FOLDER
        self._files = {variable: file for file, variable in _read_files(self._folder).items()}
        self._index_bytes = _whole_bytes(self._folder / _INDEX_FILE)
        self._last_coordinates: dict[str, tuple[bytes, int]] = {}

    def write(self, point: int, arrays: Mapping[str, Any]) -> None:
        """Returns once they are on the disk. A value is anything that `labelled_array` takes."""
        labelled = {name: labelled_array(name, value) for name, value in arrays.items()}
        if not labelled and not self._files:
            return
        places = {}
        for name, array in labelled.items():
            file = self._file_for(name, array, coordinate_of=None)
            places[file] = _Place(_append_values(self._folder / file, array.values), array.values.shape)
            for key, coordinate in array.coordinates.items():
                file = self._file_for(key, coordinate, coordinate_of=name)
                places[file] = _Place(self._keep_coordinate(file, coordinate.values), coordinate.values.shape)
        self._append_line(msgspec.json.encode(_IndexLine(int(point), places)) + b"\n")

    def _file_for(self, name: str, array: LabelledArray, coordinate_of: str | None) -> str:
        values = array.values
        variable = Variable(name, values.dtype.str, values.ndim, tuple(array.dimensions), array.units, coordinate_of)
        if variable in self._files:
            return self._files[variable]
        if len(self._files) >= MAX_FILES:
            raise InputError(
                f"'{name}' would be one more than the {MAX_FILES} differently named arrays that a run can hold: "
                "return the same names at every point"
            )
        # The number keeps apart names that differ only in case, or in characters that a file's name cannot have.
        file = f"{len(self._files)}-{re.sub(r'[^A-Za-z0-9_]+', '_', name)[:40]}.npy"
        files = self._files | {variable: file}
        self._folder.mkdir(exist_ok=True)
        write_atomically(self._folder / file, _header(values.dtype, 0))
        write_atomically(self._folder / _RECORD_FILE, _FORMAT.encode(_ArraysRecord({files[key]: key for key in files})))
        self._files = files
        return file

    def _keep_coordinate(self, file: str, values: np.ndarray) -> int:
        """Most coordinates never change, and are then stored once."""
        content = values.tobytes()
        if file not in self._last_coordinates or self._last_coordinates[file][0] != content:
            self._last_coordinates[file] = content, _append_values(self._folder / file, values)
        return self._last_coordinates[file][1]

    def _append_line(self, line: bytes) -> None:
        with (self._folder / _INDEX_FILE).open("ab") as index:
            if index.tell() > self._index_bytes:  # a kill or a full disk tore the last line
                index.truncate(self._index_bytes)
            index.write(line)
            _sync(index)
        self._index_bytes += len(line)


def _append_values(path: Path, values: np.ndarray) -> int:
    """Returns their start. What a kill left at the file's end stays there, and no line of the index points to it."""
    with path.open("r+b") as file:
        start = (file.seek(0, os.SEEK_END) - _HEADER_BYTES) // values.itemsize
        file.seek(_HEADER_BYTES + start * values.itemsize)
        file.write(values.tobytes())
        file.seek(0)
        file.write(_header(values.dtype, start + values.size))
        _sync(file)
    return start


def _header(dtype: np.dtype, length: int) -> bytes:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype.str, "fortran_order": False, "shape": (length,)})
    return header.getvalue()


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _whole_bytes(index: Path) -> int:
    """The length of the index without a torn last line."""
    if not index.exists():
        return 0
    with index.open("rb") as file:
        tail_start = file.seek(max(0, index.stat().st_size - _LONGEST_LINE_BYTES))
        return tail_start + file.read().rfind(b"\n") + 1


def _read_files(folder: Path) -> dict[str, Variable]:
    if not (folder / _RECORD_FILE).exists() and not (folder / _INDEX_FILE).exists():
        return {}
    return _FORMAT.read(folder / _RECORD_FILE).files


@dataclass(frozen=True)
class StoredArrays:
    """The arrays in one file. Their values stay on the disk until `read` asks for them."""

    path: Path
    variable: Variable
    points: NDArray[np.int64]
    """(n,)"""
    starts: NDArray[np.int64]
    """(n,)"""
    shapes: NDArray[np.int64]
    """(n, rank)"""

    def read(self, file: BinaryIO, entry: int) -> np.ndarray:
        """The array of `points[entry]`, from `path` opened for reading."""
        dtype, shape = np.dtype(self.variable.dtype), self.shapes[entry].tolist()
        file.seek(_HEADER_BYTES + int(self.starts[entry]) * dtype.itemsize)
        wanted_bytes = math.prod(shape) * dtype.itemsize
        if len(content := file.read(wanted_bytes)) < wanted_bytes:
            raise InputError(f"{self.path} ends before the array of point {self.points[entry]}: restore it from a copy")
        return np.frombuffer(content, dtype).reshape(shape)


def read_point_arrays(run_folder: Path, points: Any) -> list[StoredArrays]:
    """Where the arrays of these points lie. Read the rows first: a point that has its row is never written again."""
    folder = (run_folder / ARRAYS_FOLDER).absolute()
    lines = _read_index(folder / _INDEX_FILE)  # before the record, which a run in progress extends first
    files = _read_files(folder)
    latest = {line.point: line.files for line in lines}
    entries: dict[str, tuple[list[int], list[_Place]]] = {file: ([], []) for file in files}
    try:
        for point in np.asarray(points, int).tolist():
            for file, place in latest.get(point, {}).items():
                entries[file][0].append(point)
                entries[file][1].append(place)
        return [_stored(folder, file, files[file], *entries[file]) for file in files if entries[file][0]]
    except (KeyError, ValueError, TypeError) as error:
        raise InputError(
            f"{folder / _INDEX_FILE} does not agree with {_RECORD_FILE} ({error!r}): restore both from a copy"
        ) from None


def _stored(folder: Path, file: str, variable: Variable, points: list[int], places: list[_Place]) -> StoredArrays:
    if Path(file).name != file or np.dtype(variable.dtype).kind not in "biufcU":
        raise ValueError(file)
    if not (folder / file).is_file():
        raise InputError(f"{folder / file} is missing, and held the array '{variable.name}': restore it from a copy")
    starts = np.array([place.start for place in places], np.int64)
    shapes = np.array([place.shape for place in places], np.int64).reshape(len(places), variable.rank)
    return StoredArrays(folder / file, variable, np.array(points, np.int64), starts, shapes)


def _read_index(path: Path) -> list[_IndexLine]:
    content = path.read_bytes() if path.exists() else b""
    try:
        return msgspec.json.Decoder(_IndexLine).decode_lines(content[: content.rfind(b"\n") + 1])
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is damaged ({error}): restore it from a copy") from None
