"""The file that is sent, and its copy, which gets its name only once it is whole."""

import errno
import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from firmware_interface.errors import InputError, MeasurementError
from testbed.rig.shutdown import uninterrupted

MAX_FILE_BYTES = 4 << 30


def checked_size(file: Path) -> int:
    if not file.is_file():
        cause = "is not a regular file: pack a folder, or save a stream, first" if file.exists() else "does not exist"
        raise InputError(f"{file} {cause}")
    if not os.access(file, os.R_OK):
        raise InputError(f"{file} may not be read: check its permissions")
    if (size := file.stat().st_size) > MAX_FILE_BYTES:
        raise InputError(f"{file} has {size:,} bytes, and the limit is {MAX_FILE_BYTES >> 30} GiB: split it")
    return size


def check_place(copy: Path, size: int) -> None:
    if os.path.lexists(copy):
        raise InputError(f"{copy} already exists and is never overwritten: give --out the name of a new file")
    if not copy.parent.is_dir():
        raise InputError(f"{copy.parent} is not a folder: create it, or choose another --out")
    if (free := shutil.disk_usage(copy.parent).free) < size:
        raise InputError(f"the copy needs {size:,} bytes, and {copy.parent} has {free:,} free: choose another --out")


def sha256_of(file: BinaryIO) -> str:
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def read_span(file: BinaryIO, span: range) -> bytes:
    file.seek(span.start)
    if len(content := file.read(len(span))) < len(span):
        raise changed_error(file)
    return content


def changed_error(file: BinaryIO) -> MeasurementError:
    return MeasurementError(f"{file.name} changed while it was sent: send it again once nothing writes to it.")


class PartialCopy:
    """A copy that is being written under a hidden name. `partial_copy` makes one."""

    def __init__(self, file: BinaryIO, copy: Path) -> None:
        self._file, self._copy = file, copy
        self.is_named = False

    def write(self, start: int, content: bytes) -> None:
        self._file.seek(start)
        self._file.write(content)

    def complete(self, source: BinaryIO, sha256: str) -> None:
        """Read it back, and give it its name if it has the digest that `source` had at the start, and has now."""
        self._file.flush()
        os.fsync(self._file.fileno())
        if sha256_of(source) != sha256:
            raise changed_error(source)
        if sha256_of(self._file) != sha256:
            raise MeasurementError(
                "every packet arrived with a good CRC, but the copy's SHA-256 is not the file's: see that no other "
                "transfer is on this carrier, check the disk, and send it again."
            )
        self._file.close()
        try:
            with uninterrupted():
                _name_anew(Path(self._file.name), self._copy)
                self.is_named = True
        except FileExistsError:
            cause = "it appeared during the transfer, and is never overwritten"
            raise FileExistsError(errno.EEXIST, cause, str(self._copy)) from None


def _name_anew(partial: Path, name: Path) -> None:
    """Give `partial` a name that must be new. A plain rename would replace a file that has it."""
    try:
        os.link(partial, name)
    except OSError:  # FAT has no links
        name.touch(exist_ok=False)
        try:
            partial.replace(name)
        except OSError:
            name.unlink()
            raise


@contextmanager
def partial_copy(copy: Path) -> Iterator[PartialCopy]:
    """Open a hidden file beside `copy`, which is gone when the block ends."""
    partial = copy.with_name(f".send-{secrets.token_hex(4)}.partial")
    try:
        file = partial.open("x+b")
    except OSError as error:
        raise InputError(f"cannot write in {copy.parent}: {error.strerror}. Choose another --out") from None
    try:
        yield PartialCopy(file, copy)
    finally:
        with uninterrupted():
            with suppress(OSError):  # a full disk refuses what was still to be written
                file.close()
            partial.unlink(missing_ok=True)
