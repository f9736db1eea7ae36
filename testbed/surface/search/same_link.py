"""Whether the link still reads as it did before a search was stopped, so that old and new readings belong together."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from calibration.estimates import Complex, Real
from testbed.surface.search.readings import SearchReading, Stage, count_tones, each_power, rejection_error
from testbed.surface.search.recording_meter import RecordingMeter

CHECKED_PATTERNS = 6
CHECK_READINGS = 2 * CHECKED_PATTERNS
"""The most readings that a check takes. Each pattern is read twice, which shows the noise."""
NOISE_SIGMAS = 3.0
"""With so few repeats, an unchanged link goes beyond this about once in a hundred times."""
BURST_OVER_USUAL = 10.0
"""If a pattern's two readings differ by this many times the median difference, only the lower one counts."""
HARMLESS_SHARE = 0.1
"""A change below this share of the spread between the checked patterns is like the drift within a search."""
HARMLESS_CHANGE_DB = 0.5
"""In a search with an objective, each receiver's level may have changed by this much."""
MOST_PARTS_CHECKED = 6
"""More receivers or tones are checked in groups, since each check may raise a false alarm."""
NOISE_PER_DIFFERENCE = 0.75
"""The variance of an earlier reading less the mean of two new ones, over that of the difference of those two."""


def scale_since(earlier: Sequence[SearchReading], meter: RecordingMeter) -> float | None:
    """Read some of the `earlier` patterns again. Returns the factor by which all powers have changed since.

    That is exactly 1 if no change shows, and None if one factor does not explain the new readings.
    """
    checked = _spread_over_powers(earlier)
    stages: list[Stage] = ["check"] * (2 * len(checked))
    repeats = meter.read_all([reading.pattern for reading in checked] * 2, stages=stages)
    again = np.sqrt([reading.usable_power for reading in repeats]).reshape(2, -1)
    usable = np.isfinite(again).all(axis=0)
    if 2 * usable.sum() <= len(checked):
        raise rejection_error(meter.readings, next(reading for reading in meter.readings if reading.fault))
    if checked[0].powers is not None:
        triples = zip(checked, repeats[: len(checked)], repeats[len(checked) :], strict=True)
        return 1.0 if _each_is_as_it_was(list(compress(triples, np.ravel(usable)))) else None
    factor = _common_factor(np.sqrt([reading.power for reading in checked])[usable], again[:, usable])
    return None if factor is None else factor**2


def turns_since(earlier: Sequence[SearchReading], checks: Sequence[SearchReading]) -> Complex | float | None:
    """What gives new complex readings the phase of the `earlier` ones, at each tone, from `scale_since`'s `checks`.

    An instrument's phase and delay change when it restarts. Returns 1 for powers, and None if the readings are of
    another kind than before, or no phase explains them.
    """
    pairs = zip(_spread_over_powers(earlier), checks[: len(checks) // 2], checks[len(checks) // 2 :], strict=True)
    channels = [[each.channel for each in three] for three in pairs if not any(each.fault for each in three)]
    if len({count_tones(channel) for three in channels for channel in three}) > 1:
        return None
    if channels[0][0] is None:
        return 1.0
    before, first, second = np.swapaxes(np.array(channels), 0, 1)
    now = (first + second) / 2
    turns = np.exp(1j * np.angle(np.sum(before * now.conj(), axis=0)))
    factor = np.linalg.norm(now) / np.linalg.norm(before)
    unexplained = np.mean(np.abs(now * turns - factor * before) ** 2)
    noise = NOISE_PER_DIFFERENCE * np.mean(np.abs(second - first) ** 2)
    spread = factor**2 * before.var(axis=0).mean()
    return turns if unexplained <= max(NOISE_SIGMAS**2 * noise, HARMLESS_SHARE**2 * spread) else None


def _each_is_as_it_was(triples: list[tuple[SearchReading, SearchReading, SearchReading]]) -> bool:
    """Whether every receiver's level is unchanged, as a score needs. A triple is a reading and its two repeats."""
    if len({len(each_power(reading)) for three in triples for reading in three}) > 1:
        return False
    powers = np.array([[each_power(reading) for reading in three] for three in triples])
    for part in np.array_split(powers, min(powers.shape[-1], MOST_PARTS_CHECKED), axis=-1):
        before, *again = np.sqrt(part.mean(axis=-1)).T
        factor = _common_factor(before, np.array(again)) if part.any() else 1.0
        if factor is None or abs(20 * np.log10(factor)) > HARMLESS_CHANGE_DB:
            return False
    return True


def _spread_over_powers(readings: Sequence[SearchReading]) -> list[SearchReading]:
    """Different patterns, from the weakest to the strongest."""
    distinct = {reading.pattern.tobytes(): reading for reading in readings if not reading.fault}
    ranked = sorted(distinct.values(), key=lambda reading: reading.power)
    if len(ranked) > CHECK_READINGS:
        ranked.pop()  # the highest of many readings is the likeliest to be a burst of interference
    # A beam changes the most when something has moved, so the places crowd towards the top.
    places = np.linspace(0, 1, CHECKED_PATTERNS) ** 0.5 * (len(ranked) - 1)
    return ranked if len(ranked) <= CHECKED_PATTERNS else [ranked[index] for index in np.unique(places.astype(int))]


def _common_factor(before: Real, again: Real) -> float | None:
    """The factor from the amplitudes `before`, (patterns,), to `again`, (2, patterns). None if no one factor fits."""
    differences = np.abs(again[1] - again[0])
    # A burst of interference would pass for noise, under which any change could hide.
    is_calm = differences <= BURST_OVER_USUAL * np.quantile(differences, 0.5, method="lower")
    now, length = np.where(is_calm, again.mean(axis=0), again.min(axis=0)), float(np.linalg.norm(before))
    if not (length and now.any()):
        return None
    factor = float(before @ now) / length**2
    noise = np.sqrt(NOISE_PER_DIFFERENCE * np.mean(differences[is_calm] ** 2))
    rounding = 1e-9 * now.max()  # all that differs if the readings have no noise
    doubt, spread = NOISE_SIGMAS * noise + rounding, factor * before.std()
    unexplained = np.linalg.norm(now - factor * before) / np.sqrt(max(len(before) - 1, 1))
    if unexplained > max(doubt, HARMLESS_SHARE * spread):
        return None
    if abs(factor - 1) * length <= doubt:
        return 1.0
    # Noise alone fits some factor too, so the patterns must differ by more than any two readings of one do.
    return factor if spread > max(doubt, NOISE_SIGMAS * unexplained, differences.max()) else None
