"""`run.json`: the proof of which settings, models, devices and versions made a run."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from firmware_interface.errors import InputError
from firmware_interface.json_format import JsonFormat

RECORD_FILE = "run.json"
RESULTS_FILE = "results.csv"
FAULTS_FILE = "faults.csv"
INPUTS_FOLDER = "inputs"
CHOICES_FOLDER = "patterns"
RECORDINGS_FOLDER = "recordings"
WAITING_FOLDER = ".waiting"


class Gain(msgspec.Struct):
    db: float
    margin_db: float
    """Half the 95% interval."""


class Choice(msgspec.Struct):
    """Made once per scene and carrier and kept in the run folder, so a resumed run goes on with the same pattern."""

    key: str
    label: str
    conditions: dict[str, object]
    pattern_hex: str
    readings: int
    """Spent on choosing; the gains come from fresh ones."""
    over_plain: Gain
    over_random: Gain


class Start(msgspec.Struct):
    """The run's first start, or a resumption."""

    at: str
    versions: dict[str, str]
    nodes: dict[str, dict[str, str]] = {}
    """The versions of each device's node, if that is another process."""
    workers: dict[str, dict[str, str]] = {}
    """The versions on each of a cluster's workers, by its address."""
    other_signals: str = ""
    """What the receiver heard with the transmitter off, in words."""


class RunRecord(msgspec.Struct, kw_only=True):
    experiment: dict[str, Any]
    axes: dict[str, list[Any]]
    points: int
    input_digests: dict[str, str]
    input_sources: dict[str, str]
    rig: dict[str, Any]
    """`Rig.describe`."""
    serials_cover_faults: bool = True
    """As in `calibration.profile.Identity`."""
    starts: list[Start] = []

    @classmethod
    def read(cls, folder: Path) -> "RunRecord":
        path = folder / RECORD_FILE
        if not path.is_file():
            raise InputError(f"{folder} is not a run folder: it has no {RECORD_FILE}")
        return RUN_FORMAT.read(path)


def _from_version_1(table: dict[str, Any]) -> dict[str, Any]:
    return table | {"serials_cover_faults": False}


RUN_FORMAT = JsonFormat("run", 2, RunRecord, max_bytes=256 << 20, migrations={1: _from_version_1})
CHOICE_FORMAT = JsonFormat("pattern choice", 1, Choice)


def flattened(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested tables as (dotted key, value)."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def as_cell(value: Any) -> Any:
    """An axis value as `results.csv` holds it."""
    return msgspec.json.encode(value).decode() if isinstance(value, list | dict) else value
