"""Tiles that are turned against each other, or far apart, share no wave. Each is searched with the others held."""

from dataclasses import replace

import numpy as np

from calibration.channel_fit import ChannelFit
from calibration.channel_fit.aperture import Aperture
from calibration.channel_fit.channel import FittedCoupling
from calibration.channel_fit.states import state_factors
from firmware_interface.layout import Pattern
from testbed.surface.search.one_surface import search_adaptively
from testbed.surface.search.parts import Part, channel_of_part, meter_of_part
from testbed.surface.search.search_meter import SearchMeter

LEAST_READINGS_A_TILE = 20
"""Fewer seldom find a tile's main path, so a smaller budget is spent on some of the tiles."""
LEAST_READINGS_AFTER_A_MOVE = 10
"""A tile needs fewer if an earlier search says roughly where its path is."""


def can_go_tile_by_tile(meter: SearchMeter) -> bool:
    """A null needs all tiles at once, and so does a block of elements that lies on two of them."""
    sides = zip(meter.blocks.layout.tile_shape, meter.blocks.shape, strict=True)
    return not meter.minimise and all(tile_side % block_side == 0 for tile_side, block_side in sides)


def search_tile_by_tile(
    meter: SearchMeter,
    frequency_hz: float,
    rng: np.random.Generator,
    earlier: ChannelFit | None,
    expected: ChannelFit | None,
) -> tuple[Pattern, ChannelFit | None]:
    """Each tile adds its beam to the field so far. There is a channel only if every tile gave one."""
    layout = meter.blocks.layout
    tiles, aperture = layout.tile_blocks(), Aperture(layout.tile_layout, frequency_hz)
    least = LEAST_READINGS_A_TILE if earlier is None else LEAST_READINGS_AFTER_A_MOVE
    searched = tiles[: max(meter.left // least, 1)]
    if len(searched) < len(tiles):
        meter.findings.warn(
            f"only {len(searched)} of the {len(tiles)} tiles were searched, since each needs {least} readings or "
            "more: raise the budget"
        )
    # A random pattern scatters, so a tile that waits its turn adds little to the field that the others join.
    pattern = meter.blocks.random_pattern(rng)
    if meter.start is not None:
        for tile in tiles[len(searched) :]:
            pattern[tile] = meter.blocks.allowed(np.array(meter.start.pattern))[tile]
    held, fits, missing_fields = pattern.copy(), [], []
    for done, tile in enumerate(searched):
        tile_meter = meter_of_part(meter, pattern, tile, meter.left // (len(searched) - done))
        tile_meter = replace(tile_meter, least=meter.least and meter.least // len(searched))
        pattern[tile], fit = search_adaptively(
            tile_meter, aperture, rng, earlier=channel_of_part(earlier, tile), expected=channel_of_part(expected, tile)
        )
        if fit and (shortfall := tile_meter.findings.shortfall):
            fits.append(fit)
            _, left_db = shortfall
            missing_fields.append(float(fit.power(pattern[tile])) ** 0.5 * (10 ** (left_db / 20) - 1))
    if len(fits) == len(searched):
        meter.findings.shortfall = pattern.copy(), _left_db(fits, missing_fields, pattern, searched, len(tiles))
    return pattern, _joined(fits, meter, held, pattern) if len(fits) == len(tiles) else None


def _left_db(
    fits: list[ChannelFit], missing_fields: list[float], pattern: Pattern, searched: list[Part], tiles: int
) -> float:
    """What is left to gain, if each searched tile lacks its missing field, and each other tile a whole beam."""
    beams = [
        abs(np.sum(fit.weights * fit.factors[pattern[tile].astype(np.intp)]))
        for fit, tile in zip(fits, searched, strict=True)
    ]
    missing = sum(missing_fields) + (tiles - len(searched)) * np.mean(beams)
    return float(20 * np.log10(1 + missing / np.sqrt(fits[-1].power(pattern[searched[-1]]))))


def _joined(fits: list[ChannelFit], meter: SearchMeter, held: Pattern, found: Pattern) -> ChannelFit:
    """One channel from the tiles' fits. Each counts phase from the other tiles' field, which earlier fits give."""
    layout = meter.blocks.layout
    factors = state_factors(layout)
    before, after = factors[held.astype(np.intp)], factors[found.astype(np.intp)]
    weights, errors, phase = np.zeros(layout.shape, complex), np.zeros(layout.shape), np.zeros(layout.shape)
    field, static = 1.0 + 0j, 0j
    for index, (tile, fit) in enumerate(zip(layout.tile_blocks(), fits, strict=True)):
        turn = np.exp(1j * np.angle(field / (fit.static + np.sum(fit.weights * before[tile]))))
        weights[tile], errors[tile], phase[tile] = turn * fit.weights, fit.weight_errors, fit.main_phase
        field = turn * (fit.static + np.sum(fit.weights * after[tile]))
        # The first fit reads the static path before any beam covers it, with the waiting tiles as a part of it.
        static = turn * fit.static if index == 0 else static - np.sum(weights[tile] * before[tile])
    in_column, in_row = np.mean([(fit.coupling.in_column, fit.coupling.in_row) for fit in fits if fit.coupling], axis=0)
    coupling = FittedCoupling(in_column, in_row, layout.tile_shape, np.arange(layout.size).reshape(layout.shape))
    return ChannelFit(float(abs(static)), weights * np.exp(-1j * np.angle(static)), errors, phase, factors, coupling)
