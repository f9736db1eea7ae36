"""What the readings support: the gain with its interval, or the reason why there is none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from calibration.estimates import Real
from calibration.measure.panel_effect import FALSE_EFFECT_CHANCE, PanelEffect, Variance
from firmware_interface.errors import MeasurementError
from firmware_interface.layout import Pattern
from testbed.measure.pattern_gain import DB_PER_LOG_POWER, Gain, estimate_gain, reading_order
from testbed.surface.search.readings import SearchReading, Stage, rejection_error
from testbed.surface.search.recording_meter import RecordingMeter

# Verifying the gain
FEWEST_PAIRS, USUAL_PAIRS, MOST_PAIRS = 2, 3, 8
"""A pair is one reading of the pattern found and one of the plain reflector."""
SMALL_BUDGET, READINGS_PER_PAIR = 20, 32
"""A smaller budget affords the fewest pairs. A large one has a pair for every so many readings."""
COARSEST_STEP = 1.01 / DB_PER_LOG_POWER
"""An instrument may round to 1 dB. Readings that lie further apart are just few."""
LOWEST_RATIO = 1e-30
"""The least ratio of a power to the highest. It keeps logarithms and quotients finite."""

# A meter that saturates, or loses its phase
PATTERNS_AT_A_CEILING = 3
"""So many different patterns do not read exactly the highest power by chance."""
DISTINCT_SHARE = 0.9
"""If a smaller share of the other readings are distinct, the instrument rounds, and that explains the ties."""
MOST_PHASE_SPREAD_RAD = 0.2
PHASE_OVER_LEVEL_CHANGE = 50.0
"""The variance of repeats, over that of their magnitudes, from which the phase is to blame. Noise gives about 2."""

# A panel without effect
LEAST_SHARE_SWITCHED = 0.1
"""A method that switched a smaller share of the elements has not put the panel to the test."""
BURST_QUANTILE = 0.94
"""A thorough search's readings are capped here: a working panel gives many high ones, and interference only a few."""
LENIENCY = 10
"""How many times more readily an effect is granted to a search that was not thorough."""
FREEDOM_PER_STEP = 2 / 3
"""Successive differences share their readings, so each is worth this much of a degree of freedom."""
FIRST_READINGS, MOST_DRIFT = 8, 0.4
"""A pattern whose amplitude differs from the first readings' by this share, about 3 dB, has not just drifted."""
STEADY_SPREAD = 0.1
"""A power that changes from reading to reading by less than this share, about 0.4 dB, is steady."""
JUMP_OVER_USUAL, JUMP_OVER_ROUNDING = 8, 4
"""It is not steady if one change exceeds these multiples of the median change and of the rounding error together."""


class NoEffectError(MeasurementError):
    """No pattern changed the received power by more than noise."""


def verification_pairs(budget: int) -> int:
    if budget < SMALL_BUDGET:
        return FEWEST_PAIRS
    return int(np.clip(budget // READINGS_PER_PAIR, USUAL_PAIRS, MOST_PAIRS))


def verify(meter: RecordingMeter, found: Pattern) -> None:
    """Spend the reserved readings on the pattern found and the plain reflector."""
    patterns: dict[Stage, Pattern] = {"found": found, "plain": np.zeros_like(found)}
    count, meter.reserved = meter.reserved, 0
    stages = list(reading_order(count))
    meter.read_all([patterns[stage] for stage in stages], stages=stages)
    if min(len(_powers(meter.readings, stage)) for stage in patterns) < FEWEST_PAIRS:
        raise rejection_error(meter.readings, next(reading for reading in reversed(meter.readings) if reading.fault))


def measure_gain(readings: Sequence[SearchReading]) -> Gain:
    return estimate_gain(_powers(readings, "found"), _powers(readings, "plain"), _resolution(readings))


def check_not_saturated(readings: Sequence[SearchReading]) -> None:
    """Refuse readings that pile up at exactly one ceiling, from an instrument that is otherwise noisy and fine."""
    usable, powers = [reading for reading in readings if not reading.fault], _powers(readings)
    at_top = {reading.pattern.tobytes() for reading, power in zip(usable, powers, strict=True) if power == powers.max()}
    below = powers[powers < powers.max()]
    noisy = any(np.ptp(_powers(readings, stage)) > 0 for stage in ("found", "plain"))
    if len(at_top) >= PATTERNS_AT_A_CEILING and noisy and len(np.unique(below)) > DISTINCT_SHARE * len(below):
        raise MeasurementError(
            f"the readings are clipped: {len(at_top)} different patterns gave exactly the highest power, "
            f"{max(reading.power for reading in usable):g}. Lower the transmit power or the receiver's gain."
        )


def check_phase_holds(readings: Sequence[SearchReading]) -> None:
    """Refuse complex readings whose repeats agree in magnitude and not in phase."""
    change = level_change = power = 0.0
    for stage in ("found", "plain"):
        channels = np.array([each.channel for each in readings if each.stage == stage and not each.fault])
        change += channels.var(axis=0, ddof=1).sum()
        level_change += np.abs(channels).var(axis=0, ddof=1).sum()
        power += np.mean(np.abs(channels) ** 2, axis=0).sum()
    if change > MOST_PHASE_SPREAD_RAD**2 * power and change > PHASE_OVER_LEVEL_CHANGE * level_change:
        raise MeasurementError(
            "the readings' phase does not hold: repeats of one pattern agree in magnitude, but not in phase. Lock the "
            "transmitter and the receiver to one clock, use a ChannelMeter, or return the power, abs(x) ** 2"
        )


def check_panel_has_effect(readings: Sequence[SearchReading], thorough: bool) -> None:
    """Refuse a search in which no pattern stood out of the noise.

    A search that is not `thorough` can miss a working panel, so it is refused only if the power was plainly steady.
    """
    patterns = np.array([reading.pattern for reading in readings])
    if np.mean((patterns != patterns[0]).any(axis=0)) < LEAST_SHARE_SWITCHED:
        return
    amplitudes = _Amplitudes.of(readings, cap_bursts=thorough)
    if amplitudes.show_an_effect(FALSE_EFFECT_CHANCE if thorough else LENIENCY * FALSE_EFFECT_CHANCE):
        return
    if thorough or amplitudes.are_steady():
        raise NoEffectError(
            f"the panel has no effect on this link that stands out of the noise: {len(amplitudes.every)} readings "
            f"differ by about {DB_PER_LOG_POWER * amplitudes.power_spread:.2g} dB, no more than repeats of one pattern "
            "explain. Check that the panel is powered, that both antennas face it, and that the carrier is in its "
            "band. For a weak effect, raise the transmit power or the budget"
            f"{'' if thorough else ', and search for the maximum with the default method'}."
        )


@dataclass(frozen=True)
class _Amplitudes:
    """The amplitudes of a search's usable readings, in order: all of them, and those of each stage."""

    every: Real
    searched: Real
    found: Real
    plain: Real
    rounding: float
    """The variance that the instrument's rounding may add."""

    @classmethod
    def of(cls, readings: Sequence[SearchReading], cap_bursts: bool) -> Self:
        every = np.sqrt(_powers(readings))
        searched, found, plain = (np.sqrt(_powers(readings, stage)) for stage in ("search", "found", "plain"))
        cap = np.quantile(every, BURST_QUANTILE, method="lower") if cap_bursts else np.inf
        rounding = (_resolution(readings) / 2) ** 2 + 1e-20
        return cls(np.minimum(every, cap), np.minimum(searched, cap), found, plain, rounding)

    @property
    def between_neighbours(self) -> Variance:
        """The variance by successive differences, which ignore drift. If the panel has no effect, it is the noise's."""
        return Variance(np.mean(np.diff(self.every) ** 2) / 2, len(self.every) / 2)

    @property
    def between_repeats(self) -> Variance:
        freedom = len(self.found) + len(self.plain) - 2
        return Variance((len(self.found) * self.found.var() + len(self.plain) * self.plain.var()) / freedom, freedom)

    @property
    def power_spread(self) -> float:
        """The relative change of the power from one reading to the next, which is twice the amplitude's."""
        return 2 * np.sqrt(self.between_neighbours.value) / max(self.every.mean(), LOWEST_RATIO)

    def show_an_effect(self, chance: float) -> bool:
        """`chance` is that with which each of the three signs may appear by accident."""
        patterns_differ = PanelEffect(self.between_neighbours, self.between_repeats, self.rounding).is_clear(chance)
        # Where the plain reflector is itself the best pattern, the effect shows against the first readings instead.
        first = self.every[:FIRST_READINGS]
        is_beyond_drift = abs(self.found.mean() - first.mean()) > MOST_DRIFT * first.mean()
        has_progressed = is_beyond_drift and self._found_differs_from(first, chance)
        return patterns_differ or self._found_differs_from(self.plain, chance) or has_progressed

    def are_steady(self) -> bool:
        changes = np.abs(np.diff(self.every))
        jump = JUMP_OVER_USUAL * np.median(changes) + JUMP_OVER_ROUNDING * np.sqrt(self.rounding)
        return bool(self.power_spread < STEADY_SPREAD and changes.max() <= jump)

    def _found_differs_from(self, other: Real, chance: float) -> bool:
        """A difference counts in either direction, so each has the whole of `chance`."""
        # If the panel has no effect, the search's own readings are repeats too.
        repeats, changes = self.between_repeats, np.diff(self.searched)
        pooled = (np.sum(changes**2) / 2 + repeats.freedom * repeats.value) / (len(changes) + repeats.freedom)
        noise = Variance(pooled, FREEDOM_PER_STEP * len(self.searched) + repeats.freedom)
        difference = Variance((self.found.mean() - other.mean()) ** 2 / (1 / len(self.found) + 1 / len(other)), 1)
        return PanelEffect(difference, noise, 2 * self.rounding).is_clear(2 * chance)


def _resolution(readings: Sequence[SearchReading]) -> float:
    """The step in log power of an instrument that rounds, and next to nothing for one that does not."""
    step = np.diff(np.log(np.unique(np.maximum(_powers(readings), LOWEST_RATIO)))).min(initial=np.inf)
    return float(step) if step <= COARSEST_STEP else 0.0


def _powers(readings: Sequence[SearchReading], stage: Stage | None = None) -> Real:
    """Usable powers, relative to the highest of any stage."""
    usable = [reading for reading in readings if not reading.fault]
    highest = max(reading.power for reading in usable) or 1.0
    return np.array([reading.power / highest for reading in usable if stage in (None, reading.stage)])
