"""An experiment's grid as an ordered list of points, each with its own seed."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from firmware_interface import pluto_ranges
from firmware_interface.errors import InputError
from firmware_interface.settings import TransmitLimits
from testbed.experiments.settings import MAX_POINTS, Experiment, Span
from testbed.rig import RigSettings
from testbed.store.seeds import derived_seed
from testbed.store.settings_files import convert


@dataclass(frozen=True)
class Point:
    number: int
    """Its place in the order of measurement, from 0."""
    values: dict[str, Any]
    """One value per axis."""
    is_reference: bool
    seed: int

    @property
    def rig_keys(self) -> dict[str, Any]:
        """The axes that change the rig file, such as `sim.rx.position_m`."""
        return {key: value for key, value in self.values.items() if "." in key}


def as_list(values: Any) -> list[Any]:
    if isinstance(values, Span):
        return values.values()
    return list(values) if isinstance(values, list | tuple) else [values]


class Plan:
    """Points are made on demand, so a long plan costs one integer each."""

    def __init__(self, experiment: Experiment, rig: RigSettings, source: str) -> None:
        grid, self._seed, self._every = experiment.grid, experiment.seed, experiment.reference_every
        axes = {
            # By name, since the order of a table's keys is not part of its meaning, and writing it may change that.
            **dict(sorted(_rig_axes({"sim": grid.sim, "bench": grid.bench}, source))),
            "frequency_hz": rig.frequency_hz if grid.frequency_hz is None else grid.frequency_hz,
            "pattern": grid.pattern,
            "scheme": (grid.scheme or "qpsk") if experiment.measure == "errors" else None,
            "rx_gain_db": grid.rx_gain_db,
            "tx_gain_db": rig.tx_gain_db if grid.tx_gain_db is None and grid.esn0_db is None else grid.tx_gain_db,
            "target_esn0_db": grid.esn0_db,
            "repeat": list(range(grid.repeats)) if grid.repeats > 1 else None,
        }
        self.axes = {key: as_list(values) for key, values in axes.items() if values is not None}
        """Slowest first: what costs most to change, changes least."""
        self._shape = [len(values) for values in self.axes.values()]
        cells = math.prod(self._shape)
        if cells > MAX_POINTS:
            raise InputError(f"{source}: the grid has {cells} points, and the limit is {MAX_POINTS}: split it")
        shuffler = np.random.default_rng(derived_seed(self._seed, "order"))
        self._cells = shuffler.permutation(cells) if experiment.order == "random" else np.arange(cells)

    def __len__(self) -> int:
        cells = len(self._cells)
        return cells + (math.ceil(cells / self._every) + 1 if self._every else 0)

    def __getitem__(self, number: int) -> Point:
        """References repeat the grid's first point: at the start, after every `reference_every`, and at the end."""
        if not 0 <= number < len(self):
            raise IndexError(number)
        references_before, place = divmod(number, self._every + 1) if self._every else (-1, 1)
        if self._every and (place == 0 or number == len(self) - 1):
            return Point(number, self._values(0), True, derived_seed(self._seed, "reference", number))
        cell = int(self._cells[number - references_before - 1])
        return Point(number, self._values(cell), False, derived_seed(self._seed, "point", cell))

    def check_limits(self, limits: TransmitLimits, sample_rate_hz: float) -> None:
        for frequency_hz in self.axes["frequency_hz"]:
            limits.check_band(frequency_hz, sample_rate_hz)
        allowed_db = msgspec.structs.replace(pluto_ranges.TX_GAIN_DB, high=limits.max_gain_db)
        remedy = "The upper end is max_tx_gain_db, of this rig file or of the tx node's own."
        for gain_db in self.axes.get("tx_gain_db", ()):
            allowed_db.check(gain_db, "grid.tx_gain_db", remedy)

    def _values(self, cell: int) -> dict[str, Any]:
        indices = np.unravel_index(cell, self._shape)
        return {key: values[index] for (key, values), index in zip(self.axes.items(), indices, strict=True)}


def _rig_axes(table: Mapping[str, Any], source: str, prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    for name, values in table.items():
        key = prefix + name.lower()
        if isinstance(values, dict) and "step" in values:
            steps = convert(values, Span, f"{source}: grid.{key}").values()
            yield key, [int(step) if step.is_integer() else step for step in steps]
        elif isinstance(values, dict):
            yield from _rig_axes(values, source, f"{key}.")
        elif not as_list(values):
            raise InputError(f"{source}: grid.{key} is empty: list its values, or remove it")
        else:
            yield key, msgspec.json.decode(msgspec.json.encode(as_list(values)))
