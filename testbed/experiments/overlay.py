"""Several runs on the same axes, in a folder that remembers which they are."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from firmware_interface.errors import InputError
from firmware_interface.json_format import JsonFormat
from testbed.experiments.report import write_report_of
from testbed.experiments.run import Run, load_run
from testbed.store.folders import output_folder, write_atomically

RECORD_FILE = "overlay.json"
MAX_RUNS = 8


class _Record(msgspec.Struct):
    runs: list[str]
    """Relative to the overlay's folder, so that they can move together."""


_FORMAT = JsonFormat("overlay", 1, _Record)


def overlay_runs(folders: Sequence[str | Path], out: str | Path | None = None) -> Path:
    """Write one report, into a new folder, with several runs on the same axes. Returns the page's path."""
    runs = _load_runs(folders)
    with output_folder(out, "report") as folder:
        record = _Record([_seen_from(folder.resolve(), run.folder.resolve()) for run in runs])
        write_atomically(folder / RECORD_FILE, _FORMAT.encode(record))
    return write_overlay_report(folder)


def write_overlay_report(folder: Path) -> Path:
    """From the runs as they are now. Returns the page's path."""
    places = [(folder / run).resolve() for run in _FORMAT.read(folder / RECORD_FILE).runs]
    return write_report_of(_load_runs(places), folder)


def _load_runs(folders: Sequence[str | Path]) -> list[Run]:
    if not 1 <= len(folders) <= MAX_RUNS:
        raise InputError(f"a report holds 1 to {MAX_RUNS} runs, not {len(folders)}")
    runs = [load_run(folder) for folder in folders]
    if len({run.measure for run in runs}) > 1:
        kinds = ", ".join(f"{run.folder} measures {run.measure}" for run in runs)
        raise InputError(f"these runs cannot share axes: {kinds}")
    return runs


def _seen_from(folder: Path, path: Path) -> str:
    """Between two Windows drives there is no relative path."""
    return Path(os.path.relpath(path, folder) if path.drive == folder.drive else path).as_posix()
