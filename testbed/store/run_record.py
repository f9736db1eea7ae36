"""What a sweep records in its folder: the proof of which settings, models and devices made it."""

from pathlib import Path
from typing import Any

import msgspec

from firmware_interface.json_format import JsonFormat
from testbed.store.marker import Start
from testbed.store.own_code import CodeRecord
from testbed.store.run_folder import RunFolder

FAULTS_FILE = "faults.csv"
INPUTS_FOLDER = "inputs"
CHOICES_FOLDER = "patterns"
SETS_FOLDER = "sets"
RECORDINGS_FOLDER = "recordings"
NO_PANEL = "no-panel"
"""The value of the axis `pattern` at which the panel is out of the room."""


class StoredGain(msgspec.Struct):
    db: float
    margin_db: float
    """Half the 95% interval."""


class PatternChoice(msgspec.Struct):
    """Made once per scene and carrier and kept in the run folder, so a resumed run goes on with the same pattern."""

    key: str
    label: str
    conditions: dict[str, object]
    pattern_hex: str
    readings: int
    """How many were spent on choosing. The gains come from fresh ones."""
    over_plain: StoredGain
    over_random: StoredGain


class SetRecord(msgspec.Struct):
    """What a measurement keeps of a set of points, so that any worker and any later start continue that set."""

    measurement: str
    number: int
    point: int
    """The one with which the set began."""
    kept: Any


class RunRecord(msgspec.Struct, kw_only=True):
    experiment: dict[str, Any]
    axes: dict[str, list[Any]]
    points: int
    input_digests: dict[str, str]
    input_sources: dict[str, str]
    rig: dict[str, Any]
    """`Rig.describe`."""
    code: dict[str, CodeRecord] = {}
    """The user's functions by their labels, as of the latest start."""
    owners: dict[str, str] = {}
    """Where there are several measurements, the label of the one that gave each column and array."""
    starts: list[Start] = []
    columns: dict[str, dict[str, str]] = {}
    """As in `Marker`."""

    @classmethod
    def read(cls, folder: Path) -> "RunRecord":
        return RunFolder.read(folder, "run").record(cls)


CHOICE_FORMAT = JsonFormat("pattern choice", 1, PatternChoice)
SET_FORMAT = JsonFormat("set of points", 1, SetRecord)


def as_cell(value: Any) -> Any:
    """An axis value as `results.csv` holds it."""
    return msgspec.json.encode(value).decode() if isinstance(value, list | dict) else value
