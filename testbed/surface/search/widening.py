"""Finds the main path on a wide panel, whose near field has more shapes than can be tried.

The path is found on a central part, which is too small to tell those shapes apart, while the other elements are held.
The part then widens as far as the readings have made the wavefront sure.
"""

from dataclasses import dataclass

import numpy as np

from calibration.channel_fit import ChannelFit
from calibration.channel_fit.aperture import Aperture
from calibration.channel_fit.main_path import WIDE_ELEMENTS, Candidates, PathFinder
from calibration.channel_fit.states import aligned_states, pattern_factors
from calibration.channel_fit.wavefront import Wavefront
from firmware_interface.layout import PanelLayout, Pattern
from testbed.surface.search.adaptive import FIRST_PROBES, PATH_SHARE, PATH_SHARE_FOR_A_NULL, SURE, AdaptiveSearch
from testbed.surface.search.parts import Part, channel_of_part, meter_of_part
from testbed.surface.search.readings import SearchReading, usable_readings
from testbed.surface.search.search_meter import SearchMeter

PART_ELEMENTS = (256, 640)
"""The sizes tried for the first part, which lies on one tile. The larger one stands further above the noise."""
LEAST_PART_ELEMENTS = 64
"""A smaller tile changes the power too little to begin with."""
LEAST_READINGS_LEFT = 32
"""With fewer readings left, no part is begun."""
PART_READINGS, PART_SHARE = 96, 0.7
"""The most readings that the first part takes, and the most of those that the main path may have."""
WIDENING_READINGS, BATCH = 72, 3
"""The most readings that widening takes, and how many lie between two fits."""
SURE_PHASE_RAD = 0.7
"""An element joins the beam once the rms error of its phase is below this."""
DEFORMATION_RAD = 0.7
"""Each probe is the beam, deformed by this much rms. At its very peak, a beam's power says nothing of its errors."""
WHOLE_SHARE, FOLLOWED_SHARE = 0.97, 0.5
"""Widening ends when the beam has the first share of the path's field, and has failed if it never has the second."""


@dataclass(frozen=True)
class Widened:
    readings: list[SearchReading]
    path: ChannelFit


def needs_widening(meter: SearchMeter, aperture: Aperture) -> bool:
    layout = aperture.layout
    is_wide = layout.size > WIDE_ELEMENTS and layout.tile_layout.size >= LEAST_PART_ELEMENTS
    return is_wide and aperture.has_directions and meter.blocks.shape == (1, 1)


def widen(
    meter: SearchMeter, aperture: Aperture, rng: np.random.Generator, expected: ChannelFit | None
) -> Widened | None:
    """The main path over the whole panel, or None if no path stood out or it was lost on the way.

    `expected` is the path that stated positions give.
    """
    for elements in PART_ELEMENTS:
        part = _central_part(aperture.layout, elements)
        if meter.left >= LEAST_READINGS_LEFT and (widened := _widen_from(part, meter, aperture, rng, expected)):
            return widened
    return None


def _widen_from(
    part: Part, meter: SearchMeter, aperture: Aperture, rng: np.random.Generator, expected: ChannelFit | None
) -> Widened | None:
    held = aperture.layout.random_pattern(rng)
    readings: list[SearchReading] = []
    allowed = int((PATH_SHARE_FOR_A_NULL if meter.minimise else PATH_SHARE) * meter.left)
    part_meter = meter_of_part(meter, held, part, min(PART_READINGS, int(PART_SHARE * allowed)), readings)
    part_aperture = Aperture(part_meter.blocks.layout, aperture.frequency_hz)
    finder = PathFinder(part_aperture, expected=channel_of_part(expected, part))
    search = AdaptiveSearch(part_meter, part_aperture, rng, finder, FIRST_PROBES)
    found = search.find_main_path(part_meter.budget)
    # With no readings left for another try, a doubtful path is the best there is.
    if found is None or (found.agreement() < SURE and meter.left >= LEAST_READINGS_LEFT):
        return None
    outward = _Outward(aperture, held, part, found, search.unit_power)
    most_readings = min(len(readings) + WIDENING_READINGS, allowed)
    outward.fit(readings)
    while len(readings) < most_readings and outward.lit_share < WHOLE_SHARE:
        outward.widen()
        readings += meter.read(outward.probe(rng) for _ in range(min(BATCH, most_readings - len(readings))))
        outward.fit(readings)
    is_followed = outward.lit_share > FOLLOWED_SHARE or len(readings) == allowed
    return Widened(readings, outward.front.channel()) if is_followed else None


class _Outward:
    """The elements that are lit, which means that probes set them, and the wavefront as far as it is known."""

    def __init__(self, aperture: Aperture, held: Pattern, part: Part, found: Candidates, unit_power: float) -> None:
        self._layout, self._factors, self._held, self._unit_power = aperture.layout, aperture.factors, held, unit_power
        self._held_factors = pattern_factors([held], self._factors)[0]
        elements = np.arange(held.size).reshape(held.shape)[part].ravel()
        self._lit = np.isin(np.arange(held.size), elements)
        self.front = Wavefront(aperture, elements, found, self._held_factors)

    @property
    def lit_share(self) -> float:
        return float(np.average(self._lit, weights=np.abs(self.front.weights)))

    def fit(self, readings: list[SearchReading]) -> None:
        patterns, powers = usable_readings(readings)
        changes = pattern_factors(patterns, self._factors) - self._held_factors
        self.front.refine(changes, np.sqrt(powers / self._unit_power))

    def widen(self) -> None:
        self._lit |= self.front.phase_errors(self._lit) < SURE_PHASE_RAD

    def probe(self, rng: np.random.Generator) -> Pattern:
        turns = DEFORMATION_RAD * self.front.draw_deformation(self._lit, rng) + rng.uniform(0, 2 * np.pi)
        beam = aligned_states(self.front.weights * np.exp(1j * turns), self._factors)
        return np.where(self._lit, beam, self._held.ravel()).reshape(self._layout.shape).astype(self._layout.dtype)


def _central_part(layout: PanelLayout, elements: int) -> Part:
    """As square a part as fits on the tile that is nearest the centre."""
    positions_m = layout.element_positions_m()
    offsets_m = (positions_m - positions_m.mean(axis=0)).reshape(*layout.shape, 3)
    tile = min(layout.tile_blocks(), key=lambda block: float(np.linalg.norm(offsets_m[block].mean(axis=(0, 1)))))
    tile_rows, tile_columns = layout.tile_shape
    rows = min(tile_rows, max(round(elements**0.5), elements // tile_columns))
    columns = min(tile_columns, elements // rows)
    top, left = tile[0].start + (tile_rows - rows) // 2, tile[1].start + (tile_columns - columns) // 2
    return slice(top, top + rows), slice(left, left + columns)
