"""Reads the numpy and MATLAB files that users bring. Nothing is unpickled, and nothing expands without a limit."""

import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from firmware_interface.errors import InputError

ARRAY_SUFFIXES = (".npy", ".npz", ".mat")
DAMAGED_FILE_ERRORS = (
    ValueError,
    TypeError,
    IndexError,
    EOFError,
    OSError,
    RuntimeError,  # from zipfile, for a password or a kind of compression that Python lacks
    SyntaxError,  # this and the next are from numpy, for a damaged header
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)
"""What the libraries raise on a file that is cut, or is not what its name says."""

# After its header, a .mat file of version 5 is a series of elements, each led by a tag with its type and its size.
_MATLAB_HEADER_BYTES = 128
_MATLAB_TAG_BYTES = 8
_MATLAB_COMPRESSED_TYPE = 15


def read_variables(path: Path, max_bytes: int) -> dict[str, Any]:
    """The variables by name. A `.npy` file has one, which is mapped and so may be of any size.

    MATLAB's structures become dicts, and its arrays of cells or structures become arrays of objects.
    """
    try:
        match path.suffix.lower():
            case ".npy":
                return {path.stem: np.lib.format.open_memmap(path, mode="r")}
            case ".npz":
                return _read_numpy_archive(path, max_bytes)
            case _:
                return _read_matlab(path, max_bytes)
    except InputError:
        raise
    except DAMAGED_FILE_ERRORS as error:
        raise InputError(
            f"{path} cannot be read ({error}): save it again as plain arrays of numbers or text, not of Python objects"
        ) from None


def check_expanded_size(path: Path, size_bytes: int, max_bytes: int) -> None:
    if size_bytes > max_bytes:
        raise InputError(
            f"{path} expands to over {max_bytes >> 20:,} MiB, the limit for such a file: "
            "split it, or store it in a form that is not compressed"
        )


def _read_numpy_archive(path: Path, max_bytes: int) -> dict[str, Any]:
    with zipfile.ZipFile(path) as members:
        check_expanded_size(path, sum(member.file_size for member in members.infolist()), max_bytes)
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        return dict(archive)


def _read_matlab(path: Path, max_bytes: int) -> dict[str, Any]:
    from scipy.io import matlab  # slow to load

    check_expanded_size(path, path.stat().st_size, max_bytes)
    try:
        major_version, _ = matlab.matfile_version(path)
    except matlab.MatReadError as error:
        raise ValueError(error) from None
    if major_version == 2:
        raise InputError(f"{path} is in MATLAB's format 7.3: save it again with save(..., '-v7')")
    if major_version == 1:  # the formats 5 to 7, which may be compressed
        check_expanded_size(path, _matlab_expanded_bytes(path, max_bytes), max_bytes)
    variables = matlab.loadmat(path, squeeze_me=True, struct_as_record=False)
    return {name: _with_dicts(value) for name, value in variables.items() if not name.startswith("__")}


def _with_dicts(value: Any) -> Any:
    """scipy's own `simplify_cells` leaves a table of structures unread, and loses a cell array's shape."""
    from scipy.io.matlab import mat_struct

    if isinstance(value, mat_struct):
        return {name: _with_dicts(getattr(value, name)) for name in value._fieldnames}
    if isinstance(value, np.ndarray) and value.dtype == object:
        for index in np.ndindex(value.shape):
            value[index] = _with_dicts(value[index])
    return value


def _matlab_expanded_bytes(path: Path, max_bytes: int) -> int:
    """scipy has no limit of its own, and the sizes that a file states need not be true. Counting stops at the limit."""
    total_bytes = 0
    with path.open("rb") as file:
        order = "<" if file.read(_MATLAB_HEADER_BYTES).endswith(b"IM") else ">"
        while total_bytes <= max_bytes and (tag := file.read(_MATLAB_TAG_BYTES)):
            kind, size_bytes = np.frombuffer(tag, f"{order}u4").tolist()
            content = file.read(min(size_bytes, max_bytes))
            if kind == _MATLAB_COMPRESSED_TYPE:
                content = zlib.decompressobj().decompress(content, max_bytes - total_bytes + 1)
            total_bytes += len(content)
    return total_bytes
