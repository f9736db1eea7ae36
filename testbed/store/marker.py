"""`run.json`, the one file that marks a run folder, and the twelve that the first release used in its place."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from firmware_interface.json_format import JsonFormat
from testbed.store.own_code import CodeRecord

MARKER_FILE = "run.json"

Table = dict[str, Any]


class Start(msgspec.Struct):
    """A command's first start, or a resumption."""

    at: str
    """Empty where the first release did not record it."""
    versions: dict[str, str]
    nodes: dict[str, dict[str, str]] = {}
    """The versions of each device's node, if that is another process."""
    workers: dict[str, dict[str, str]] = {}
    """The versions on each of a cluster's workers, by its address."""
    other_signals: str = ""
    """What the receiver heard with the transmitter off, in words."""
    code: dict[str, CodeRecord] = {}
    """The user's own functions, by their labels."""
    finished_points: int = 0
    """How much of the work earlier starts had done."""

    @property
    def is_of_first_release(self) -> bool:
        """That release recorded no digest of its own code among its versions."""
        return "code" not in self.versions


class Marker(msgspec.Struct):
    """The keys that every `run.json` has. Those of the command's own record stand beside them."""

    command: str
    settings: Table
    """What must be the same for the command to go on in this folder."""
    finished: bool = False
    starts: list[Start] = []
    columns: dict[str, dict[str, str]] = {}
    """For each table, whether each column holds a "number", a "complex" one or "text", which CSV cannot say."""


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _from_released_run(table: Table) -> Table:
    """That release did not say whether a run had finished. Resuming it finds out."""
    settings = {key: table[key] for key in ("experiment", "input_digests")}
    return table | {"command": "run", "settings": settings}


MARKER_FORMAT = JsonFormat[Any]("run", 2, dict, max_bytes=256 << 20, migrations={1: _from_released_run})


@dataclass(frozen=True)
class ReleasedMarker:
    """How one of the first release's records becomes the table of a `run.json`."""

    kind: str
    command: str
    setting_keys: tuple[str, ...] = ()
    """The record's keys that are settings, where it has no table of them."""
    is_finished: Callable[[Table, Path], bool] = lambda table, folder: True

    def read(self, path: Path) -> Table:
        def migrated(table: Table) -> Table:
            return table | {
                "command": self.command,
                "settings": {key: table[key] for key in self.setting_keys} | table.get("settings", {}),
                "finished": self.is_finished(table, path.parent),
                "starts": [{"at": "", "versions": table.get("versions", {})}],
            }

        # A search's own file is at version 2 now, and marks its folder alike.
        return replace(MARKER_FORMAT, kind=self.kind, version=3, migrations={1: dict, 2: migrated}).read(path)


RELEASED_MARKERS = {
    "overlay.json": ReleasedMarker("overlay", "report", ("runs",)),
    "search.json": ReleasedMarker("search", "search", is_finished=lambda table, folder: not table["stopped"]),
    "comparison.json": ReleasedMarker("search comparison", "search --compare"),
    "calibration.json": ReleasedMarker("calibration", "calibrate", ("routines", "seed")),
    "twin.json": ReleasedMarker("twin", "twin", ("profile_sha256", "seed")),
    "training.json": ReleasedMarker("training record", "train"),
    "finetune.json": ReleasedMarker("fine-tuning record", "finetune"),
    "scenario-training.json": ReleasedMarker("scenario training", "scenario train", ("table", "seed")),
    "sounding.json": ReleasedMarker(
        "sounding",
        "scenario sound",
        ("snapshots", "interval_s", "window", "bandwidth_hz", "seed", "model_sha256"),
        is_finished=lambda table, folder: (folder / "report.html").exists(),
    ),
    "autoencoder.json": ReleasedMarker("autoencoder reproduction", "reproduce autoencoder", ("seed",)),
    "scenario-paper.json": ReleasedMarker("scenario reproduction", "reproduce scenario", ("seed", "train", "test")),
}


def find_marker(folder: Path) -> Path | None:
    return next((folder / name for name in (MARKER_FILE, *RELEASED_MARKERS) if (folder / name).is_file()), None)


def read_marker(path: Path) -> Table:
    """Today's table, from a file that `find_marker` found. The file is left as it is."""
    return RELEASED_MARKERS.get(path.name, MARKER_FORMAT).read(path)


def as_record(table: Table, record_type: type[Any], source: Path) -> Any:
    return replace(MARKER_FORMAT, record_type=record_type).convert(MARKER_FORMAT.version, table, str(source))
