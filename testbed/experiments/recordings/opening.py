"""Opens a recording in any form that users bring: SigMF and its archives, raw samples, or a saved array."""

import json
import lzma
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
import sigmf
from sigmf.error import SigMFError
from sigmf.sigmffile import get_dataset_filename_from_metadata, get_sigmf_filenames

from firmware_interface.errors import InputError
from firmware_interface.samples import IQ
from testbed.store.array_files import ARRAY_SUFFIXES, DAMAGED_FILE_ERRORS, check_expanded_size, read_variables

MAX_ARCHIVE_BYTES = 8 << 30
"""What a compressed archive may expand to. The recording is unpacked into a temporary file."""
MAX_ARRAY_BYTES = 2 << 30
"""What a `.npz` or `.mat` file may expand to. It is read into memory."""
MAX_METADATA_BYTES = 256 << 20

RAW_DATATYPES = {
    **dict.fromkeys((".cf32", ".fc32", ".cfile", ".iq"), "cf32_le"),
    **dict.fromkeys((".ci16", ".cs16", ".sc16"), "ci16_le"),
    **dict.fromkeys((".ci8", ".cs8", ".sc8"), "ci8"),
    ".cf64": "cf64_le",
    ".cu8": "cu8",
}
NUMPY_DATATYPES = {"complex64": "cf32_le", "complex128": "cf64_le", "int16": "ci16_le", "int8": "ci8", "uint8": "cu8"}
_ARCHIVE_ENDINGS = (".sigmf", ".sigmf.gz", ".sigmf.xz", ".sigmf.zip")
_RATE_NAMES = ("fs", "samp_rate", "sample_rate", "samplerate", "sample_rate_hz")
_META, _DATA = ".sigmf-meta", ".sigmf-data"
DAMAGED_RECORDING_ERRORS = (
    *DAMAGED_FILE_ERRORS,
    SigMFError,
    tarfile.TarError,
    lzma.LZMAError,
    KeyError,
    AttributeError,
)
"""The last two come from metadata that lacks a field, or has one of another type."""


@dataclass(frozen=True)
class Recording:
    """One channel of complex samples, described in SigMF's terms."""

    samples: int
    read: Callable[[int, int], IQ]
    """Takes the first sample and the count."""
    described: dict[str, Any]
    """SigMF's `global`."""
    captures: list[dict[str, Any]] = field(default_factory=list)
    annotations: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class _Member:
    size_bytes: int
    open: Callable[[], Any]
    offset_bytes: int | None = None
    """Where it starts in the archive's file. None if it is compressed, and so has to be unpacked."""


@contextmanager
def open_recording(path: Path, datatype: str | None = None) -> Iterator[Recording]:
    """`FILE/NAME` is one recording of an archive, or one variable. With a `datatype`, the file is raw samples."""
    file, name = (path.parent, path.name) if path.parent.is_file() else (path, None)
    suffix = file.suffix.lower()
    is_archive = file.name.lower().endswith(_ARCHIVE_ENDINGS)
    if datatype is not None and (is_archive or suffix in (*ARRAY_SUFFIXES, _META)):
        raise ValueError("it states its own type of sample, so leave out --datatype")
    if is_archive:
        with ExitStack() as stack:
            yield _in_archive(file, name, stack)
    elif suffix in ARRAY_SUFFIXES:
        yield _saved_array(read_variables(file, MAX_ARRAY_BYTES), file, name)
    elif datatype is not None or (suffix in RAW_DATATYPES and not get_sigmf_filenames(path)["meta_fn"].is_file()):
        yield _raw(path, datatype or RAW_DATATYPES[suffix])
    else:
        yield _beside_metadata(path)


def _raw(path: Path, datatype: str) -> Recording:
    known = {*RAW_DATATYPES.values(), "ci16_be", "cf32_be", "ci32_le"}
    if (sigmf_name := NUMPY_DATATYPES.get(datatype.lower(), datatype.lower())) not in known:
        raise ValueError(f"{datatype!r} is not one of the types {', '.join([*NUMPY_DATATYPES, *sorted(known)])}")
    return _sigmf({"global": {"core:datatype": sigmf_name}}, path, 0, path.stat().st_size)


def _beside_metadata(path: Path) -> Recording:
    if not (metadata_file := get_sigmf_filenames(path)["meta_fn"]).is_file():
        raise ValueError(
            f"give a SigMF recording with its {_META} file, a {', '.join(ARRAY_SUFFIXES)} file, or raw samples, either "
            f"named {', '.join(RAW_DATATYPES)} or with their type stated, as in --datatype complex64"
        )
    with metadata_file.open("rb") as file:
        metadata = _read_metadata(file)
    if (data_file := get_dataset_filename_from_metadata(metadata_file, metadata)) is None:
        raise ValueError(f"it needs its {_DATA} file beside it")
    return _sigmf(metadata, data_file, 0, data_file.stat().st_size)


def _read_metadata(file: IO[bytes]) -> dict[str, Any]:
    if len(content := file.read(MAX_METADATA_BYTES + 1)) > MAX_METADATA_BYTES:
        raise ValueError(f"its metadata is over the limit of {MAX_METADATA_BYTES >> 20} MiB")
    return json.loads(content)


def _sigmf(metadata: dict[str, Any], data_file: Path, offset_bytes: int, size_bytes: int) -> Recording:
    """The library skips a header only in a file that is not named .sigmf-data, so the bounds are worked out here."""
    described, captures = metadata["global"], metadata.get("captures", [])
    if any(capture.get("core:header_bytes") for capture in captures[1:]):
        raise ValueError("it has headers between its segments; convert it to a conforming dataset")
    header_bytes = captures[0].get("core:header_bytes", 0) if captures else 0
    if not (described["core:datatype"].startswith("c") and described.get("core:num_channels", 1) == 1):
        raise ValueError("it needs complex samples on one channel")
    file = sigmf.SigMFFile(global_info={"core:datatype": described["core:datatype"]})
    sample_bytes = file.get_sample_size()
    samples = (size_bytes - header_bytes - described.get("core:trailing_bytes", 0)) // sample_bytes
    if samples < 1:
        raise ValueError("it holds no samples")
    # Hashing would read a large file twice; a cut file is noticed by its length.
    file.set_data_file(
        data_file, skip_checksum=True, offset=offset_bytes + header_bytes, size_bytes=samples * sample_bytes
    )
    return Recording(samples, file.read_samples, described, captures, metadata.get("annotations", []))


def _in_archive(path: Path, name: str | None, stack: ExitStack) -> Recording:
    """The library's own reader pairs an archive's last metadata with its first samples, and expands without limit."""
    members = _zip_members(path, stack) if zipfile.is_zipfile(path) else _tar_members(path, stack)
    # macOS adds a twin of each file to an archive, with ._ before its name.
    metadata_files = [each for each in members if each.suffix == _META and not each.name.startswith("._")]
    names = [each.stem for each in metadata_files]
    if len(set(names)) < len(names):
        names = ["-".join(each.with_suffix("").parts) for each in metadata_files]
    metadata_file = metadata_files[names.index(_chosen(names, name, path, "recordings"))]
    with members[metadata_file].open() as file:
        metadata = _read_metadata(file)
    data_file = metadata_file.with_suffix(_DATA)
    if data_file not in members:
        data_file = metadata_file.with_name(metadata["global"].get("core:dataset", data_file.name))
    if (data := members.get(data_file)) is None:
        raise ValueError(f"it lacks {data_file}")
    if data.offset_bytes is not None:
        return _sigmf(metadata, path, data.offset_bytes, data.size_bytes)
    unpacked = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))) / f"unpacked{_DATA}"
    with data.open() as source, unpacked.open("wb") as target:
        shutil.copyfileobj(source, target)
    return _sigmf(metadata, unpacked, 0, data.size_bytes)


def _zip_members(path: Path, stack: ExitStack) -> dict[PurePosixPath, _Member]:
    archive = stack.enter_context(zipfile.ZipFile(path))
    check_expanded_size(path, sum(info.file_size for info in archive.infolist()), MAX_ARCHIVE_BYTES)
    return {
        PurePosixPath(info.filename): _Member(info.file_size, partial(archive.open, info))
        for info in archive.infolist()
    }


def _tar_members(path: Path, stack: ExitStack) -> dict[PurePosixPath, _Member]:
    is_plain = path.suffix.lower() == ".sigmf"
    archive = stack.enter_context(tarfile.open(path, "r:" if is_plain else "r:*"))  # noqa: SIM115
    members = {}
    for info in archive:  # it expands a member to reach the next, so each is checked first
        if not is_plain or info.issparse():
            check_expanded_size(path, info.offset_data + info.size, MAX_ARCHIVE_BYTES)
        if info.isfile():
            offset_bytes = info.offset_data if is_plain and not info.issparse() else None
            members[PurePosixPath(info.name)] = _Member(info.size, partial(archive.extractfile, info), offset_bytes)
    return members


def _saved_array(variables: dict[str, Any], path: Path, name: str | None) -> Recording:
    arrays = {key: np.squeeze(value) for key, value in variables.items() if isinstance(value, np.ndarray)}
    signals = {key: values for key, values in arrays.items() if _holds_samples(values)}
    if not signals:
        held = ", ".join(f"{key} is {values.dtype} of shape {values.shape}" for key, values in arrays.items())
        raise ValueError(f"it needs a complex vector, or two columns of I and Q, and {held or 'it has no array'}")
    values = signals[_chosen(list(signals), name, path, "signals")]
    rates = {
        float(value)
        for key, value in (variables | arrays).items()
        if key.lower() in _RATE_NAMES and np.ndim(value) == 0 and np.asarray(value).dtype.kind in "iuf"
    }

    def read(start: int, count: int) -> IQ:
        block = values[start : start + count]
        if block.ndim == 1:
            return np.array(block, np.complex64)
        full_scale = -np.iinfo(block.dtype).min if block.dtype.kind == "i" else 1
        return np.array(block / float(full_scale), np.float32, order="C").view(np.complex64)[:, 0]

    return Recording(len(values), read, {"core:sample_rate": rates.pop()} if len(rates) == 1 else {})


def _holds_samples(values: np.ndarray) -> bool:
    if values.dtype.kind == "c":
        return values.ndim == 1 and values.size > 0
    return values.dtype.kind in "if" and values.shape[1:] == (2,) and values.size > 0


def _chosen(names: list[str], name: str | None, path: Path, what: str) -> str:
    if not names:
        raise ValueError(f"it holds no {what}")
    if name in names or (name is None and len(names) == 1):
        return name or names[0]
    raise InputError(f"{path} holds the {what} {', '.join(names[:20])}: name one, as in {path / names[0]}")
