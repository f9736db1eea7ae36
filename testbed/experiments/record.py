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

# Where a device or a profile is found may change. Which one it is, by serial number or hash, may not.
_ADDRESS_KEYS = ("uri", "port", "node", "keys", "timeout_s", "profile")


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


class RunRecord(msgspec.Struct, kw_only=True):
    experiment: dict[str, Any]
    axes: dict[str, list[Any]]
    points: int
    input_digests: dict[str, str]
    input_sources: dict[str, str]
    rig: dict[str, Any]
    """`Rig.describe`."""
    starts: list[Start] = []

    @classmethod
    def read(cls, folder: Path) -> "RunRecord":
        path = folder / RECORD_FILE
        if not path.is_file():
            raise InputError(f"{folder} is not a run folder: it has no {RECORD_FILE}")
        return RUN_FORMAT.read(path)

    def differences(self, other: "RunRecord") -> list[str]:
        """What would make `other`'s rows not belong with this run's. Parts that `other` lacks are not compared."""
        mine, theirs = (dict(flattened(record._identity())) for record in (self, other))
        parts = {key.partition(".")[0] for key in theirs} | {"input_digests"}
        return [
            f"{key} was {str(mine.get(key, 'not set'))[:60]} and is now {str(theirs.get(key, 'not set'))[:60]}"
            for key in mine | theirs
            if key.partition(".")[0] in parts
            and mine.get(key) != theirs.get(key)
            and not _is_address(key)
            and ".content." not in key
        ]

    def _identity(self) -> Any:
        experiment = {key: value for key, value in self.experiment.items() if key not in ("title", "rig", "retries")}
        identity = {"experiment": experiment, "input_digests": self.input_digests, **self.rig}
        return msgspec.json.decode(msgspec.json.encode(identity))


RUN_FORMAT = JsonFormat("run", 1, RunRecord, max_bytes=256 << 20)
CHOICE_FORMAT = JsonFormat("pattern choice", 1, Choice)


def _is_address(key: str) -> bool:
    return key.startswith("settings.") and key.rpartition(".")[2] in _ADDRESS_KEYS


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
