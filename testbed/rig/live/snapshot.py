"""What there is to show."""

import math
import time
from typing import Any, Self

import msgspec
import numpy as np


class Reading(msgspec.Struct, frozen=True):
    """One look at the link. What it did not measure stays at its default."""

    time_s: float
    """`time.monotonic`, which the processes of one host share."""
    iq: np.ndarray | None = None
    symbols: np.ndarray | None = None
    ideal_symbols: np.ndarray | None = None
    esn0_db: float | None = None
    """NaN if no frame was found."""
    ser: float | None = None
    """The symbol error rate before any error correction."""
    per: float | None = None
    goodput_bps: float | None = None
    coded: bool = False
    subcarrier_offsets_hz: np.ndarray | None = None
    subcarrier_snr_db: np.ndarray | None = None
    symbols_sent: int = 0
    frames_sent: int = 0
    frames_lost: int = 0
    clipped: bool = False
    power_dbfs: float | None = None
    """The level, where it is not simply that of `iq`."""
    level_gain_db: float | None = None
    """The receiver's gain that the level is referred to, so that a change of gain does not move it."""
    rx_gain_db: float | None = None
    """The gain at which `iq` was taken, if that may be another."""
    scenario: dict[str, float] = {}
    """Probability by class."""
    scenario_label: str = ""
    """The answer, which may be "unknown"."""


class Snapshot(msgspec.Struct, frozen=True):
    """The latest of everything."""

    title: str = ""
    rig: dict[str, Any] = {}
    """What `Rig.describe` gives."""
    sample_rate_hz: float = 0.0
    point: dict[str, str] = {}
    points_done: int = 0
    points: int = 0
    points_failed: int = 0
    """Failed points have no row, and are not among those done."""
    last_failure: str = ""
    task: str = ""
    """What `points` counts the steps of, if they are not a sweep's."""
    task_time_s: float = -math.inf
    """`time.monotonic` when `task` was last shown."""
    fault: str = ""
    """The device fault being retried."""
    failed_device: str | None = None
    """The `DeviceError.device` of that fault."""
    scenario_note: str = ""
    pattern: np.ndarray | None = None
    reading: Reading | None = None
    values: dict[str, float] = {}
    """Any other numbers by name, such as those of a measurement of the user's."""
    values_time_s: float = -math.inf
    """`time.monotonic` when `values` were last shown."""
    values_point: dict[str, str] = {}
    """The finished point that `values` are of, since `point` has moved on."""
    warnings: list[str] = []
    """A warning for each transmitter that could not be silenced."""
    prompt: str = ""
    """What a person has been asked to do, while the run waits for that."""
    level_source: str = "rx"
    """The receiver or analyser that the level comes from."""
    level_name: str = ""
    """For a level that is no power at a receiver or an analyser. Its unit is then dB."""

    def updated(self, **fields: Any) -> Self:
        """Fields of `Reading` make a new one together, so that old and new values never mix."""
        measured = {name: fields.pop(name) for name in Reading.__struct_fields__ if name in fields}
        if measured:
            fields["reading"] = Reading(time.monotonic(), **measured)
        if "values" in fields:
            fields["values"] = {str(name): float(value) for name, value in fields["values"].items()}
            fields["values_time_s"] = time.monotonic()
        if "task" in fields:
            fields["task_time_s"] = time.monotonic()
        for name in fields.keys() & {"point", "values_point"}:
            fields[name] = {str(key): str(value) for key, value in fields[name].items()}
        return msgspec.structs.replace(self, **fields)


def is_rig_description(record: object) -> bool:
    """Whether `Rig.describe` made it. A user's own record of the equipment may hold anything."""
    return isinstance(record, dict) and {"backend", "devices", "layout", "settings"} <= record.keys()
