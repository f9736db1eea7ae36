"""The adaptive search of one flat surface, from its first readings on."""

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from calibration.channel_fit import ChannelFit
from calibration.channel_fit.aperture import Aperture
from calibration.channel_fit.main_path import PathFinder
from calibration.channel_fit.states import pattern_factors
from firmware_interface.layout import Pattern
from testbed.surface.search.adaptive import FIRST_PROBES, FIRST_PROBES_AFTER_A_MOVE, AdaptiveSearch, blend
from testbed.surface.search.complex_search import OPENING_PROBES, ComplexSearch
from testbed.surface.search.readings import SearchReading
from testbed.surface.search.search_meter import SearchMeter
from testbed.surface.search.widening import needs_widening, widen


def search_adaptively(
    meter: SearchMeter,
    aperture: Aperture,
    rng: np.random.Generator,
    earlier: ChannelFit | None,
    expected: ChannelFit | None = None,
) -> tuple[Pattern, ChannelFit | None]:
    """Run the search for powers or the one for complex channels, whichever the first readings turn out to be.

    `earlier` is the channel of a search to start from, and `expected` the one that stated positions give.
    """
    opening: list[SearchReading] = []
    if earlier is None and needs_widening(meter, aperture):
        with threadpool_limits(1):
            if widened := widen(meter, aperture, rng, expected):
                opening, earlier = widened.readings, _unmirrored(widened.path, widened.readings)
    finder = PathFinder(aperture, earlier, expected)
    first_probes = FIRST_PROBES if earlier is None else FIRST_PROBES_AFTER_A_MOVE
    paths = first_probes.paths
    while meter.left and all(reading.fault for reading in opening):
        waves = (finder.draw_waves(paths, rng) for _ in range(min(OPENING_PROBES, meter.left)))
        probes = [blend(each, np.ones(paths), meter.blocks, aperture.factors, rng) for each in waves]
        opening += meter.read(probes, or_earlier=True)
    is_complex = any(reading.channel is not None for reading in opening)
    return (ComplexSearch if is_complex else AdaptiveSearch)(meter, aperture, rng, finder, first_probes).run(opening)


def _unmirrored(path: ChannelFit, readings: list[SearchReading]) -> ChannelFit:
    """With two states, the powers that gave `path` fit its conjugate as well. Complex readings tell which is true."""
    usable = [reading for reading in readings if reading.channel is not None and not reading.fault]
    if not usable or len(path.factors) > 2:
        return path
    fields = pattern_factors([reading.pattern for reading in usable], path.factors) @ path.weights.ravel()
    fields, channels = fields - fields.mean(), np.array([reading.channel for reading in usable])
    if np.linalg.norm(fields.conj() @ channels) >= np.linalg.norm(fields @ channels):
        return path
    return replace(path, weights=path.weights.conj(), main_phase=-path.main_phase)
