"""What kind of quantity an axis is, and where its values go in a figure."""

import re
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from testbed.experiments.columns import as_vectors, is_number, split_unit
from testbed.experiments.figures.labels import amount, as_text, in_sentence, short_name, with_unit, words
from testbed.experiments.settings import MODEM_PARTS
from testbed.store.run_record import as_cell

MAX_NAMED_TICKS = 24

_SAMPLE = re.compile(r"(.*[._])?(seed|room|repeat|repetition|trial|draw|reali[sz]ation)s?", re.IGNORECASE)
_SIZE_OF_AN_ERROR = re.compile("noise|scatter|error|spread|iq_")
"""Such an axis may be in degrees, and is no direction."""
_DIRECTIONS = ("to the right", "up", "out from the panel")
_LENGTH_UNITS = ("m", "cm", "mm")
_LONGEST_PART_NAME = 60
_LEAST_LOG_RATIO = 30
_POSITION_TOLERANCE = 0.01
"""How far a position may lie off a line or an arc, as a share of their extent, since users round them."""


class Kind(Enum):
    NUMBER = auto()
    ANGLE = auto()
    LENGTH = auto()
    PLANE = auto()
    """Positions that no one line holds."""
    SAMPLE = auto()
    """Seeds, rooms and repeats, whose values are draws of one distribution."""
    TEXT = auto()


@dataclass(frozen=True)
class FigureAxis:
    key: str
    values: list[Any]
    kind: Kind
    title: str
    unit: str
    positions: NDArray[np.float64]
    """Where each value goes, in `unit`. Values without an order are numbered from 1."""
    is_numbered: bool = False
    components: tuple["FigureAxis", ...] = ()
    """A plane's own axes: the horizontal one, the vertical one, and any third that changes."""

    @property
    def label(self) -> str:
        if self.is_numbered and len(self.values) > MAX_NAMED_TICKS:
            return f"{self.title}, by its number in the grid"
        return with_unit(self.title, self.unit)

    @property
    def is_ordered(self) -> bool:
        """Whether a line between neighbours means anything."""
        return self.kind in (Kind.NUMBER, Kind.ANGLE, Kind.LENGTH)

    @property
    def is_logarithmic(self) -> bool:
        """Whether the values grow by factors rather than by steps."""
        ordered = np.unique(self.positions)
        if not self.is_ordered or len(ordered) < 3 or ordered[0] <= 0 or ordered[-1] < _LEAST_LOG_RATIO * ordered[0]:
            return False
        steps, factors = np.diff(ordered), np.diff(np.log(ordered))
        return not self.unit.startswith("dB") and bool(factors.std() / factors.mean() < steps.std() / steps.mean())

    def name(self, place: int) -> str:
        """One value, for a legend or a title."""
        value = self.values[place]
        if isinstance(value, list) and value and all(map(is_number, value)):
            return amount(f"({', '.join(f'{number:.4g}' for number in value)})", split_unit(self.key)[1])
        if self.key in MODEM_PARTS and isinstance(value, str):  # its settings are what tells it from the others
            return "no code" if (self.key, value) == ("code", "none") else short_name(value, place, _LONGEST_PART_NAME)
        if not is_number(value):
            name = short_name(as_cell(value), place)
            return name if isinstance(value, str) else f"{self.title} = {name}"
        number = f"{value if self.is_numbered else self.positions[place]:.10g}".replace("-", "−")
        return f"{self.title} = {amount(number, self.unit)}"

    @property
    def subject(self) -> str:
        """For the text of a page: what changes, without the component of a position that is drawn."""
        whole, _, component = as_text(self.title).partition(": ")
        return component if component in ("azimuth", "elevation") else in_sentence(whole)

    def setting(self, place: int) -> str:
        """One value, for the text of a page."""
        if self.kind is Kind.ANGLE:
            return f"{self.positions[place]:.4g}°".replace("-", "−")
        value = self.values[place]
        return value if isinstance(value, str) and len(value) <= _LONGEST_PART_NAME else as_text(self.tick(place))

    def tick(self, place: int) -> str:
        return self.name(place).removeprefix(f"{self.title} = ")


def describe_axis(key: str, values: list[Any], stated_unit: str = "") -> FigureAxis:
    unit, is_sample = stated_unit or split_unit(key)[1], _SAMPLE.fullmatch(key)
    if (vectors := as_vectors(values)) is not None and len(values) > 1:
        return _vector_axis(key, values, vectors, unit)
    if not all(map(is_number, values)):
        return replace(named_axis(key, values), kind=Kind.SAMPLE if is_sample else Kind.TEXT)
    axis = _number_axis(key, values, words(key), unit, values)
    return replace(axis, kind=Kind.SAMPLE) if is_sample else axis


def named_axis(key: str, values: list[Any]) -> FigureAxis:
    return FigureAxis(key, values, Kind.TEXT, words(key), "", np.arange(1.0, len(values) + 1), is_numbered=True)


def _number_axis(key: str, values: list[Any], title: str, unit: str, numbers: ArrayLike) -> FigureAxis:
    positions, kind = np.asarray(numbers, float), Kind.NUMBER
    if unit in ("degree", "degrees", "deg", "rad") and not _SIZE_OF_AN_ERROR.search(key):
        kind, unit, positions = Kind.ANGLE, "degree", np.degrees(positions) if unit == "rad" else positions
    elif unit in _LENGTH_UNITS:
        kind = Kind.LENGTH
    prefixes = {"Hz": ((1e9, "G"), (1e6, "M"), (1e3, "k")), "s": ((1, ""), (1e-3, "m"), (1e-6, "µ"), (1e-9, "n"))}
    for factor, prefix in prefixes.get(unit, ()):
        if np.abs(positions).max() >= factor:
            return FigureAxis(key, values, kind, title, prefix + unit, positions / factor)
    return FigureAxis(key, values, kind, title, unit, positions)


def _vector_axis(key: str, values: list[Any], vectors: NDArray[np.float64], unit: str) -> FigureAxis:
    is_position = unit in _LENGTH_UNITS and vectors.shape[1] == 3
    names = _DIRECTIONS if is_position else [f"component {number + 1}" for number in range(vectors.shape[1])]
    title = words(key)

    def view(name: str, view_unit: str, numbers: ArrayLike) -> FigureAxis:
        return _number_axis(key, values, f"{title}: {name}", view_unit, np.asarray(numbers).round(9))

    components = [view(name, unit, numbers) for name, numbers in zip(names, vectors.T, strict=True)]
    changing = [each for each in components if np.ptp(each.positions) > 0]
    extents = np.linalg.svd(vectors - vectors.mean(axis=0), compute_uv=False)
    if extents[1] <= _POSITION_TOLERANCE * extents[0] and (len(changing) <= 1 or not _is_arc(vectors, is_position)):
        directions = np.linalg.svd(vectors, compute_uv=False)
        if is_position and len(changing) > 1 and directions[1] <= _POSITION_TOLERANCE * directions[0]:
            return view("distance", unit, np.linalg.norm(vectors, axis=1))
        return max(components, key=lambda each: np.ptp(each.positions))
    if _is_arc(vectors, is_position) and np.ptp(vectors[:, 2]) > 0:
        right, up, out = vectors.T
        azimuth = view("azimuth", "degree", np.degrees(np.arctan2(right, out)))
        elevation = view("elevation", "degree", np.degrees(np.arctan2(up, np.hypot(right, out))))
        if not np.ptp(up) or not np.ptp(right):
            return elevation if np.ptp(up) else azimuth
        changing = [azimuth, elevation]
    if len(changing) == 3:  # the one with the fewest values makes the layers
        layers = min(reversed(changing), key=lambda each: len(np.unique(each.positions)))
        changing = [*(each for each in changing if each is not layers), layers]
    return replace(named_axis(key, values), kind=Kind.PLANE, components=tuple(changing))


def _is_arc(vectors: NDArray[np.float64], is_position: bool) -> bool:
    """Whether the positions keep their distance from the panel, and change only their direction."""
    distances = np.linalg.norm(vectors, axis=1)
    return is_position and len(vectors) > 2 and np.ptp(distances) <= _POSITION_TOLERANCE * np.ptp(vectors, axis=0).max()
