"""Output folders and files that never replace, or half-replace, a user's results."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import BinaryIO

from firmware_interface.errors import InputError


def check_unused(folder: str | Path) -> Path:
    """Refuse a path that already holds anything. Call it before long work, so that the refusal comes first."""
    folder = Path(folder).expanduser()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists and is never overwritten: choose another --out, or move it away")
    return folder


def new_folder(folder: str | Path | None, kind: str, parent: str = "runs") -> Path:
    """Create `folder`, which must be new or empty; by default `<parent>/<kind>-<date>-<time>`."""
    try:
        if folder is None:
            return _new_dated_folder(Path(parent), kind)
        (made := check_unused(folder)).mkdir(parents=True, exist_ok=True)
        return made
    except OSError as error:
        raise InputError(f"cannot create {folder or parent}: {error.strerror}. Choose another --out") from None


def _new_dated_folder(parent: Path, kind: str) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    stem = f"{kind}-{datetime.now():%Y%m%d-%H%M%S}"
    candidates = (parent / (stem if number == 1 else f"{stem}-{number}") for number in count(1))
    while True:
        with suppress(FileExistsError):  # asking first would let two commands take one folder
            (candidate := next(candidates)).mkdir()
            return candidate


@contextmanager
def output_folder(folder: str | Path | None, kind: str, parent: str = "runs") -> Iterator[Path]:
    """`new_folder` around a job: a bad path is refused before the work, and a job that saved nothing leaves nothing."""
    place = Path(parent, kind) if folder is None else Path(folder).expanduser()
    missing_parents = [path for path in place.parents if not os.path.lexists(path)]
    existed = folder is not None and os.path.lexists(place)
    made = new_folder(folder, kind, parent)
    try:
        yield made
    finally:
        with suppress(OSError):  # it holds something
            for path in [] if existed else [made, *missing_parents]:
                path.rmdir()


def write_atomically(path: Path, content: bytes) -> None:
    with open_atomically(path) as file:
        file.write(content)


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """After a crash or a full disk, `path` holds either its old content or all of the new."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
