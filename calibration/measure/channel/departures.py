"""Where a capture's level leaves the reference pattern's, and which pattern was on show there."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from calibration.measure.channel.blocks import CombBlocks, mean_power
from firmware_interface.switching import Windows

SMOOTHING_S = 160e-6
SAME_LEVEL_SIGMAS = 4.0
CLEAR_CONTRAST = 2.0
"""A level must be this many tolerances from the reference's. One that is nearer flickers in and out of it."""
SHORTEST_STAY_S = 1e-3
"""No pattern is shown more briefly, so a shorter run of blocks is noise, or a part of a switch."""


@dataclass(frozen=True)
class Departure:
    """Blocks of another level than the reference's, between two runs of the reference."""

    reference_from: int
    left: int
    """The block after the reference's last."""
    first: int
    stop: int
    returned: int
    """The reference's first block afterwards. Bursts may lie between `left` and `first`, and after `stop`."""
    reference_until: int


@dataclass(frozen=True)
class DepartureLevels:
    departures: list[Departure]
    is_reference: NDArray[np.bool_]
    """For each block."""
    reference_amplitude: float


def level_noise(blocks: CombBlocks, amplitude: float, noise: float) -> float:
    """By how much `noise` in each gain can make the smoothed amplitude of a pattern stray."""
    averaged = blocks.count_in(SMOOTHING_S) * blocks.gains.shape[1]
    power_variance = (2 * amplitude**2 * noise + 2 * noise**2) / averaged
    return SAME_LEVEL_SIGMAS * math.sqrt(power_variance) / (2 * amplitude + 1e-30)


def find_departures(
    blocks: CombBlocks, lead_blocks: int, same_level_share: float, longest_burst_s: float
) -> DepartureLevels:
    """The first `lead_blocks` are known to hold the reference.

    A departure is left out if it is faint, or if a burst in it is so long that it could hide a return.
    """
    clean, width = np.flatnonzero(blocks.is_clean), blocks.count_in(SMOOTHING_S)
    powers = np.pad((mean_power(blocks.gains) - blocks.noise)[clean], (width // 2, (width - 1) // 2), "reflect")
    amplitudes = np.sqrt(np.maximum(np.convolve(powers, np.full(width, 1 / width), "valid"), 0))
    in_lead = clean < lead_blocks
    level = float(np.median(amplitudes[in_lead]))
    tolerance = max(same_level_share * level, level_noise(blocks, level, blocks.noise[clean[in_lead]].mean()))
    contrasts = np.abs(amplitudes - level) / tolerance
    shortest = blocks.count_in(SHORTEST_STAY_S)
    is_away = ~_without_short_runs(~_without_short_runs(contrasts > 1, width), shortest)
    is_away = _without_short_runs(is_away, shortest) & ~in_lead
    runs = _runs(is_away)
    departures = []
    for number, (first, stop) in enumerate(runs):
        is_clear = np.median(contrasts[first:stop]) > CLEAR_CONTRAST
        longest_gap_s = blocks.block_s * np.diff(clean[first:stop]).max(initial=0)
        if stop < len(clean) and is_clear and longest_gap_s < longest_burst_s:
            since = runs[number - 1][1] if number else 0
            until = runs[number + 1][0] if number + 1 < len(runs) else len(clean)
            departures.append(
                Departure(
                    reference_from=int(clean[since]),
                    left=int(clean[first - 1]) + 1,
                    first=int(clean[first]),
                    stop=int(clean[stop - 1]) + 1,
                    returned=int(clean[stop]),
                    reference_until=int(clean[until - 1]) + 1,
                )
            )
    is_reference = np.zeros(len(blocks.is_clean), bool)
    is_reference[clean[(~is_away & (contrasts <= 1)) | in_lead]] = True
    return DepartureLevels(departures, is_reference, level)


def match_departures(departures: list[Departure], windows_s: Windows, block_s: float) -> dict[int, Departure] | None:
    """By the pattern's number, where only one order fits the host's times. None if no order does.

    `windows_s` has two rows for each pattern: the change to it, and the change back to the reference.
    """
    slack_s = SMOOTHING_S + 2 * block_s
    earliest_s, latest_s = (windows_s[: len(windows_s) // 2 * 2, side].reshape(-1, 2) for side in (0, 1))
    candidates = []
    for departure in departures:
        from_s = block_s * np.array([departure.left, departure.stop])
        to_s = block_s * np.array([departure.first, departure.returned])
        candidates.append(np.flatnonzero(((to_s + slack_s >= earliest_s) & (from_s - slack_s <= latest_s)).all(axis=1)))
    lowest = _lowest_rising(candidates)
    negated_highest = _lowest_rising([-numbers for numbers in reversed(candidates)])
    if lowest is None or negated_highest is None:
        return None
    choices = zip(departures, lowest, reversed(negated_highest), strict=True)
    return {low: departure for departure, low, negated in choices if low == -negated}


def _lowest_rising(candidates: list[NDArray[np.int_]]) -> list[int] | None:
    """One number of each set, each above the one before and as low as it can be."""
    chosen: list[int] = []
    for numbers in candidates:
        allowed = numbers[numbers > chosen[-1]] if chosen else numbers
        if not len(allowed):
            return None
        chosen.append(int(allowed.min()))
    return chosen


def _runs(flags: NDArray[np.bool_]) -> list[list[int]]:
    """The first index and the stop of each run of True."""
    return list(np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist())


def _without_short_runs(flags: NDArray[np.bool_], shortest: int) -> NDArray[np.bool_]:
    kept = flags.copy()
    for first, stop in _runs(flags):
        kept[first:stop] = stop - first >= shortest
    return kept
