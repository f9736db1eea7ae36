"""What the names and values of a run's columns mean, whoever's measurement returned them."""

from collections.abc import Container, Sequence
from itertools import chain, count
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from testbed.experiments.order import PointOrder
from testbed.experiments.results import RunResults

if TYPE_CHECKING:
    import pandas as pd

UNITS = {
    "db": "dB",
    "dbfs": "dBFS",
    "dbm": "dBm",
    "dbi": "dBi",
    "dbc": "dBc",
    "hz": "Hz",
    "khz": "kHz",
    "mhz": "MHz",
    "ghz": "GHz",
    "bps": "bit/s",
    "mbps": "Mbit/s",
    "m": "m",
    "cm": "cm",
    "mm": "mm",
    "deg": "degree",
    "rad": "rad",
    "s": "s",
    "ms": "ms",
    "us": "us",
    "ns": "ns",
    "v": "V",
    "w": "W",
    "mw": "mW",
    "ppm": "ppm",
    "percent": "%",
}
"""By the ending of a name."""
DIRECTIONS = ("right", "up", "out")
CONDITIONS = ("point", "tx_gain_db", "rx_gain_db", "pattern_hex", "reference", "finished_at")
"""The columns that a sweep adds beside its axes."""
PACKET_COLUMNS = ("per", "per_low", "per_high", "goodput_mbps", "goodput_low_mbps", "goodput_high_mbps")
"""Those of `Tally.as_row` that a run lacks if it began on the first release."""


def split_unit(name: str) -> tuple[str, str]:
    """("power", "dBFS") for "power_dbfs". The unit is empty if the name ends in none."""
    stem, _, ending = name.rpartition("_")
    return (stem, UNITS[ending.lower()]) if stem and ending.lower() in UNITS else (name, "")


def qualified(name: str, word: str) -> str:
    """The name with a word before its unit, as in "power_low_dbfs"."""
    stem = split_unit(name)[0]
    return f"{stem}_{word}{name.removeprefix(stem)}"


def free_name(name: str, taken: Container[str]) -> str:
    """The name itself, or else with the first number that sets it apart."""
    return next(each for each in chain([name], (f"{name}_{number}" for number in count(2))) if each not in taken)


def interval_columns(name: str, columns: Container[str]) -> tuple[str, str] | None:
    """The columns that hold the ends of this one's 95% interval, if there are any."""
    low, high = qualified(name, "low"), qualified(name, "high")
    return (low, high) if low in columns and high in columns else None


def measured_columns(run: RunResults) -> list[str]:
    return [name for name in run.results.columns if name not in run.record.axes and name not in CONDITIONS]


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def as_vectors(values: Sequence[Any]) -> NDArray[np.float64] | None:
    """(n, 2) or (n, 3), if each of an axis's values is that many numbers, as a position is."""
    if all(isinstance(value, list) and all(map(is_number, value)) for value in values):
        return np.array(values, float) if {len(value) for value in values} in ({2}, {3}) else None
    return None


def grid_places(run: RunResults, rows: "pd.DataFrame") -> dict[str, NDArray[np.int64]]:
    """For each axis, the index of each row's value. The cells cannot tell it, since a gain's cell is as read back."""
    axes = run.record.axes
    cells = PointOrder.of(run.record).cells(rows["point"])
    return dict(zip(axes, np.unravel_index(cells, [len(values) for values in axes.values()]), strict=True))
