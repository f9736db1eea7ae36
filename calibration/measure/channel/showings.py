"""Each pattern of a switched capture beside the reference before and after it, with the phase carried across."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from calibration.measure.channel.blocks import CombBlocks
from calibration.measure.channel.clocks import Wander, measure_wander, remove_clock_offset
from calibration.measure.channel.departures import (
    SHORTEST_STAY_S,
    SMOOTHING_S,
    Departure,
    find_departures,
    match_departures,
)
from calibration.measure.channel.stretches import FEWEST_BLOCKS, Stretch
from firmware_interface.switching import Windows

REFERENCE_S = 3e-3
"""How much of the reference is read on each side of a pattern."""
UNSTEADY_SHARE = 2 / 3
"""With more than this share of a pattern's least stay left out, the rest could be a half-switched panel."""
BURSTY_SHARE = 0.2

Miss = Literal[
    "cut short", "started late", "lost samples", "clipped", "bursts", "untimed", "unseen", "unsteady", "erratic"
]
"""Why a showing gave nothing. One that is "unseen" could not be told from the reference by its level."""


@dataclass(frozen=True)
class Pace:
    """What the host knows of the panel's switches."""

    stay_s: float
    """No pattern is on show for less."""
    switch_s: float
    """How long its switches have usually taken. One that looks shorter may have begun or ended unnoticed."""
    same_level_share: float
    """Amplitudes within this share of the reference's count as the reference's."""


@dataclass(frozen=True)
class Showing:
    response: np.ndarray
    noise: float
    """The power of its error at each tone."""
    references: np.ndarray
    """(2, tones): before and after, as they would have been read at the phase and time of `response`."""
    reference_noise: float
    phase_variances: np.ndarray
    """(2,): the variance of the phase that is carried across each switch."""
    switches_s: np.ndarray
    """(2,): how long each was seen to take."""


@dataclass(frozen=True)
class Showings:
    outcomes: list[Showing | Miss] = field(default_factory=list)
    """For each pattern after which the reference was asked for again."""
    carrier_offset_hz: float = 0.0
    walk_per_s: float = 0.0
    lead_s: float = 0.0
    """For how long the capture surely held the reference at first."""
    lead_amplitude: float | None = None


def read_showings(blocks: CombBlocks, windows_s: Windows, pace: Pace) -> Showings:
    """The capture began with the reference. `windows_s` are those of a pattern, the reference, a pattern, and so on."""
    count, lead_s = len(windows_s) // 2, float(windows_s[0, 0])
    lead_blocks = int(lead_s / blocks.block_s)
    if blocks.clips:
        return Showings(["clipped"] * count, lead_s=lead_s)
    if lead_s < 2 * SHORTEST_STAY_S:
        return Showings(["started late"] * count, lead_s=lead_s)
    if len(blocks.clean_between(0, lead_blocks)) < FEWEST_BLOCKS:
        return Showings(["bursts"] * count, lead_s=lead_s)
    levels = find_departures(blocks, lead_blocks, pace.same_level_share, pace.stay_s / 2)
    carrier_offset_hz = remove_clock_offset(blocks, levels.is_reference)
    wander = measure_wander(blocks, levels.is_reference)
    outcomes: list[Showing | Miss] = ["erratic"] * count
    if (matched := match_departures(levels.departures, windows_s, blocks.block_s)) is not None:
        otherwise: Miss = "unseen" if len(matched) == len(levels.departures) else "untimed"
        outcomes = [
            _read_showing(blocks, wander, matched[number], pace)
            if number in matched
            else _why_hidden(blocks, windows_s[2 * number, 0], windows_s[2 * number + 1, 1]) or otherwise
            for number in range(count)
        ]
    return Showings(outcomes, carrier_offset_hz, wander.walk_per_s, lead_s, levels.reference_amplitude)


def _why_hidden(blocks: CombBlocks, start_s: float, end_s: float) -> Miss | None:
    if end_s + 2 * SHORTEST_STAY_S > blocks.block_s * len(blocks.is_clean):
        return "cut short"
    is_clean = blocks.is_clean[int(start_s / blocks.block_s) : int(end_s / blocks.block_s) + 1]
    return "bursts" if 1 - is_clean.mean() > BURSTY_SHARE else None


def _read_showing(blocks: CombBlocks, wander: Wander, departure: Departure, pace: Pace) -> Showing | Miss:
    # The level was smoothed, so the reference may go on a little into the departure.
    reach, overlap = blocks.count_in(REFERENCE_S), blocks.count_in(SMOOTHING_S)
    regions = (
        blocks.clean_between(max(departure.left - reach, departure.reference_from), departure.left + overlap),
        blocks.clean_between(departure.first, departure.stop),
        blocks.clean_between(departure.returned - overlap, min(departure.returned + reach, departure.reference_until)),
    )
    if min(map(len, regions)) < FEWEST_BLOCKS + 2 * overlap:
        return "bursts"
    before, shown, after = (Stretch.over(blocks, wander, region).steady_part() for region in regions)
    left_out_s = blocks.block_s * (len(regions[1]) - len(shown.indices))
    if left_out_s > UNSTEADY_SHARE * pace.stay_s or _any_short(before, shown, after):
        return "unsteady"

    switches_s = np.array([shown.times_s[0] - before.times_s[-1], after.times_s[0] - shown.times_s[-1]])
    first_margin_s, second_margin_s = np.maximum(pace.switch_s - switches_s, 0) + blocks.block_s / 2
    before = before.between(-np.inf, before.times_s[-1] - first_margin_s)
    shown = shown.between(shown.times_s[0] + first_margin_s, shown.times_s[-1] - second_margin_s)
    after = after.between(after.times_s[0] + second_margin_s, np.inf)
    if _any_short(before, shown, after):
        return "unsteady"

    references, reference_noises, variances = [], [], []
    sides = (
        (before, before.phase_at_end(), shown.phase_at_start()),
        (after, after.phase_at_start(), shown.phase_at_end()),
    )
    for reference, its_phase, own_phase in sides:
        response, noise = reference.response()
        references.append(response * np.exp(1j * (its_phase.radians - own_phase.radians)))
        reference_noises.append(noise)
        walk = wander.walk_per_s * abs(own_phase.time_s - its_phase.time_s)
        variances.append(its_phase.variance + walk + own_phase.variance)
    response, noise = shown.response()
    return Showing(response, noise, np.array(references), max(reference_noises), np.array(variances), switches_s)


def _any_short(*stretches: Stretch) -> bool:
    return any(len(stretch.indices) < FEWEST_BLOCKS for stretch in stretches)
