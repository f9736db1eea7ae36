"""What the rooms of a family have in common, and the families that have names."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout, wavelength_m
from firmware_interface.plain_numbers import plain_values

RoomWiring = Literal["right", "transposed", "serpentine", "shuffled"]
RoomReadings = Literal["power", "complex"]

_MOST_DB = 300
_RANGES = {
    "distance_m": (0.01, 1e4),
    "static_db": (-_MOST_DB, _MOST_DB),
    "echo_db": (-_MOST_DB, _MOST_DB),
    "snr_db": (-_MOST_DB, _MOST_DB),
    "jitter_db": (0, 20),
    "phase_jitter_deg": (0, 180),
    "drift_db": (-20, 20),
    "glitch_chance": (0, 1),
    "dead_share": (0, 1),
    "coupling": (0, 10),
    "state_error_deg": (0, 180),
    "state_error_db": (0, 40),
    "tile_error_m": (0, 1),
    "compression_db": (0, 40),
    "floor_db": (-_MOST_DB, _MOST_DB),
    "bench_error_m": (0, 1),
}
_PAIRS = ("distance_m", "static_db")
_OPTIONAL = ("floor_db", "bench_error_m")


@dataclass(frozen=True, kw_only=True)
class RoomFamily:
    """The conditions from which rooms are drawn. The defaults are the "ordinary" family.

    Levels in dB are over the power that a random pattern reflects, unless a field says otherwise. A pair is the range
    from which each room draws.
    """

    layout: PanelLayout = field(default_factory=PanelLayout)
    frequency_hz: float = 5.53e9
    distance_m: tuple[float, float] = (1.0, 5.0)
    """The distance of each antenna from the panel."""
    echo_db: float = -10.0
    """The power of all echoes over that of the direct ray, on each hop."""
    static_db: tuple[float, float] = (-10.0, 15.0)
    """The level of the path that bypasses the panel."""
    snr_db: float = 25.0
    """The power that a random pattern reflects, over the noise."""
    jitter_db: float = 0.05
    """The scatter of the gain from reading to reading."""
    readings: RoomReadings = "power"
    """Whether a reading is a power, or the complex channel."""
    phase_jitter_deg: float = 1.5
    """The rms phase error of a complex reading."""
    drift_db: float = 0.0
    """The drift of the gain over every 64 readings."""
    glitch_chance: float = 0.0
    """The chance of a burst of interference in a reading."""
    dead_share: float = 0.03
    """The share of the elements that are stuck in state 0."""
    coupling: float = 0.0
    """What two unlike neighbours in a column add, over one element's swing."""
    state_error_deg: float = 10.0
    """With 3 states or more, the rms error of each state's phase against the layout's."""
    state_error_db: float = 1.0
    """With 3 states or more, the rms error of each state's level."""
    tile_error_m: float = 0.001
    """The rms error of each tile's stated place, on each axis."""
    compression_db: float = 0.0
    """What the meter loses at the best pattern's power."""
    floor_db: float | None = None
    """What the meter adds to every reading."""
    wiring: RoomWiring = "right"
    """How the places of a pattern reach the elements: "right", "transposed", "serpentine" or "shuffled"."""
    bench_error_m: float | None = None
    """If given, methods are told the antennas' positions, with this rms error on each axis."""
    channel: Callable[[PanelLayout, float, np.random.Generator], ArrayLike] | None = None
    """Your own propagation, in place of ours: the complex gain through each element, (rows, columns), at any scale."""

    def __post_init__(self) -> None:
        if not isinstance(self.layout, PanelLayout):
            raise InputError(f"layout must be a PanelLayout, such as rig.panel.layout, not {self.layout!r:.60}")
        object.__setattr__(self, "frequency_hz", float(self.frequency_hz))
        wavelength_m(self.frequency_hz)
        for name, (low, high) in _RANGES.items():
            if not (name in _OPTIONAL and getattr(self, name) is None):
                object.__setattr__(self, name, _checked(name, plain_values(getattr(self, name)), low, high))
        if self.wiring not in get_args(RoomWiring):
            raise InputError(f"wiring = {self.wiring!r} is not one of {', '.join(get_args(RoomWiring))}")
        if self.readings not in get_args(RoomReadings):
            raise InputError(f"readings = {self.readings!r} is not one of {', '.join(get_args(RoomReadings))}")
        if not (self.channel is None or callable(self.channel)):
            raise InputError(f"channel must be a function (layout, frequency_hz, rng), not {self.channel!r:.60}")
        if self.channel and self.bench_error_m is not None:
            raise InputError("a room with your own channel has no antenna positions to tell: leave bench_error_m out")


def _checked(name: str, value: Any, low: float, high: float) -> float | tuple[float, ...]:
    """`value` as a float, or as (lowest, highest) for a field that is a range."""
    is_pair = name in _PAIRS
    numbers = value if is_pair and isinstance(value, list) else [value, value]
    is_valid = all(isinstance(number, Real) and low <= float(number) <= high for number in numbers)
    if not is_valid or len(numbers) != 2 or numbers[0] > numbers[1]:
        needed = "a number, or the lowest and the highest," if is_pair else "a number"
        raise InputError(f"{name} = {value!r} is not valid: give {needed} from {low:g} to {high:g}")
    return tuple(map(float, numbers)) if is_pair else float(value)


FAMILIES = {
    "ordinary": RoomFamily(),
    "near": RoomFamily(distance_m=(0.4, 0.8)),
    "no-static": RoomFamily(static_db=(-40, -40)),
    "echoes": RoomFamily(echo_db=0),
    "weak": RoomFamily(snr_db=5),
    "drift": RoomFamily(drift_db=1),
    "interference": RoomFamily(glitch_chance=0.03),
    "coupled": RoomFamily(coupling=0.3),
    "miswired": RoomFamily(wiring="shuffled"),
    "surveyed": RoomFamily(bench_error_m=0.02),
    "complex": RoomFamily(readings="complex"),
}


def room_family(family: "str | RoomFamily" = "ordinary", **changes: Any) -> RoomFamily:
    """A named family of simulated rooms, with any of `RoomFamily`'s fields changed.

    The names are ordinary, near, no-static, echoes, weak, drift, interference, coupled, miswired, surveyed and
    complex.
    """
    found = FAMILIES.get(family) if isinstance(family, str) else family
    if not isinstance(found, RoomFamily):
        raise InputError(f"the room family {family!r:.60} is not a RoomFamily, nor one of {', '.join(FAMILIES)}")
    known = [one.name for one in fields(RoomFamily)]
    if unknown := [name for name in changes if name not in known]:
        raise InputError(f"a room family has no setting {unknown[0]}: use {', '.join(known)}")
    return replace(found, **changes)
