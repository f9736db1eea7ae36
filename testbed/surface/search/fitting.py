"""The default method: one adaptive search of the whole surface, or one of each tile if they stand apart."""

import numpy as np

from calibration.channel_fit import ChannelFit, fit_channel
from calibration.channel_fit.aperture import Aperture
from calibration.channel_fit.fit import MIN_READINGS, check_size
from calibration.channel_fit.wavefront import bench_channel
from firmware_interface.layout import PanelLayout, Pattern
from testbed.surface.search.budgets import THOROUGH_BUDGET, count_parts
from testbed.surface.search.objective_search import ObjectiveSearch
from testbed.surface.search.one_surface import search_adaptively
from testbed.surface.search.readings import Measure, usable_readings
from testbed.surface.search.search_meter import SearchMeter
from testbed.surface.search.tile_by_tile import can_go_tile_by_tile, search_tile_by_tile

START_READINGS = 512
"""If the search to start from fitted no channel, one is fitted to this many of its last readings."""


def channel_fit(
    measure: Measure, layout: PanelLayout, frequency_hz: float, budget: int, rng: np.random.Generator
) -> Pattern:
    """The method "channel-fit", which fits the channel through every element while it reads."""
    meter = SearchMeter.within(measure, layout, budget)
    check_size(meter.budget + meter.reserved, layout)
    if meter.objective:
        return ObjectiveSearch(meter, meter.objective, Aperture(layout, frequency_hz), rng).run()
    earlier, aperture = _earlier_channel(meter), Aperture(layout, frequency_hz)
    expected = bench_channel(layout, frequency_hz, meter.bench) if meter.bench else None
    if not aperture.has_directions and can_go_tile_by_tile(meter):
        pattern, channel = search_tile_by_tile(meter, frequency_hz, rng, earlier, expected)
    else:
        pattern, channel = search_adaptively(meter, aperture, rng, earlier, expected)
    # Only a full search for the maximum is sure to raise a working panel well above the noise.
    is_unrestricted = meter.blocks.shape == (1, 1) and not meter.minimise
    thorough_budget = THOROUGH_BUDGET * count_parts(layout, frequency_hz)
    is_thorough = is_unrestricted and meter.budget + meter.reserved >= thorough_budget
    # Where the plain reflector is itself the best pattern, the few repeats may not show an effect that the fit does.
    meter.keep(channel=channel, thorough=is_thorough and not meter.findings.predicts_readings)
    return pattern


def _earlier_channel(meter: SearchMeter) -> ChannelFit | None:
    if (start := meter.start) is None:
        return None
    if start.channel is not None:
        return start.channel
    patterns, powers = (values[-START_READINGS:] for values in usable_readings(start.readings))
    if len(set(powers)) < MIN_READINGS:
        return None
    return fit_channel(patterns, powers, start.settings.layout, start.settings.frequency_hz, check_unit=False)
