"""How far a pattern lies below the best one, as far as the readings can tell."""

from collections.abc import Sequence

import numpy as np

from calibration.channel_fit import ChannelFit
from calibration.channel_fit.posterior import Posterior
from calibration.estimates import decibels
from firmware_interface.layout import Pattern
from testbed.surface.search.blocks import Blocks
from testbed.surface.search.readings import SearchReading

DRAWS = 8
"""This many plausible channels are drawn, and the best pattern is found for each."""
OPTIMISM, OPTIMISM_READINGS = 1.25, 8
"""A fit learns its variances from the readings that it fits, and so is too sure. In simulated rooms the field that a
pattern lacks is the first number, plus the second over the readings, times what the fit's own doubt says."""
LITTLE_DB_BY_READINGS = ((96, 192), (0.55, 0.7))
"""A search without a budget ends when no more is left. That rises with the readings, since the last tenths of a dB on a
large panel lie in thousands of weak terms."""
CLEAR_PATH_SHARE, LITTLE_DB_WITHOUT_A_PATH = 0.5, 0.25
"""A fit whose main path has a smaller share of the power is trusted less, and must say that less is left."""
BROKEN_PROMISE_DB = 1.0
"""If the pattern reads lower than the fit said by more than this, which drift does not explain, the fit is wrong."""


def estimate_left_db(posterior: Posterior, pattern: Pattern, blocks: Blocks, rng: np.random.Generator) -> float:
    """How far `pattern` lies below the best pattern, on average over channels that the readings allow."""
    best = reached = 0.0
    for draw in posterior.draw(DRAWS, rng):
        channel = posterior.grid(draw)
        rival = blocks.pattern(channel.in_blocks(blocks.shape).strongest_states(thorough=False))
        fields = np.abs(channel.fields(np.array([pattern, rival])))
        best, reached = best + fields.max(), reached + fields[0]
    return float(20 * np.log10(1 + optimism(len(posterior.surprises)) * (best / reached - 1)))


def optimism(readings: int) -> float:
    return OPTIMISM + OPTIMISM_READINGS / readings


def little_db(readings: int) -> float:
    return float(np.interp(readings, *LITTLE_DB_BY_READINGS))


def is_little(left_db: float, posterior: Posterior) -> bool:
    power = np.sum(np.abs(posterior.weights) ** 2 + posterior.weight_variances())
    if posterior.prior.main < CLEAR_PATH_SHARE * power:
        return left_db <= LITTLE_DB_WITHOUT_A_PATH
    return left_db <= little_db(len(posterior.surprises))


def verified_left_db(
    shortfall: tuple[Pattern, float] | None, channel: ChannelFit | None, readings: Sequence[SearchReading]
) -> float | None:
    """The method's estimate, put to the test by the readings that verified its pattern."""
    found = [reading for reading in readings if reading.stage == "found" and not reading.fault]
    # A method of the user's may have changed the pattern of ours, which the estimate is about.
    if shortfall is None or not np.array_equal(shortfall[0], found[0].pattern):
        return None
    pattern, left_db = shortfall
    measured = float(np.mean([reading.power for reading in found]))
    if channel is None or measured == 0:
        return left_db
    unkept_db = float(decibels(channel.power(pattern) / measured))
    return left_db + unkept_db if unkept_db > BROKEN_PROMISE_DB else left_db
