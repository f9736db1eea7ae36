"""What the readings support: the gain with its interval, or the reason why there is none."""

from collections.abc import Sequence

import numpy as np

from calibration.estimates import Real
from calibration.measure.panel_effect import FALSE_EFFECT_CHANCE, PanelEffect, Variance
from firmware_interface.errors import MeasurementError
from firmware_interface.layout import Pattern
from testbed.measure.pattern_gain import DB_PER_NEPER, Gain, estimate_gain, reading_order
from testbed.surface.search.readings import Meter, Reading, Stage, rejection_error

STEADY_SPREAD = 0.1  # about 0.4 dB
MOST_DRIFT = 0.4  # of an amplitude: about 3 dB
COARSEST_STEP = 1.01 / DB_PER_NEPER
LOWEST_RATIO = 1e-30
MOST_PHASE_SPREAD_RAD = 0.2
PHASE_OVER_LEVEL_CHANGE = 50.0
"""Of the variance of repeats, over that of their magnitudes. Noise alone gives about 2."""
LEAST_SHARE_SWITCHED = 0.1
"""Of the elements. A method that switched fewer has not put the panel to the test."""


class NoEffectError(MeasurementError):
    """No pattern changed the received power by more than noise."""


def verification_pairs(budget: int) -> int:
    return 2 if budget < 20 else int(np.clip(budget // 32, 3, 8))


def verify(meter: Meter, found: Pattern) -> None:
    """Spend the reserved readings on the pattern found and the plain reflector."""
    patterns: dict[Stage, Pattern] = {"found": found, "plain": np.zeros_like(found)}
    count, meter.reserved = meter.reserved, 0
    stages = list(reading_order(count))
    meter.read_all([patterns[stage] for stage in stages], stages=stages)
    if min(len(_powers(meter.readings, stage)) for stage in patterns) < 2:
        raise rejection_error(meter.readings, next(reading for reading in reversed(meter.readings) if reading.fault))


def measure_gain(readings: Sequence[Reading]) -> Gain:
    return estimate_gain(_powers(readings, "found"), _powers(readings, "plain"), _resolution(readings))


def check_not_saturated(readings: Sequence[Reading]) -> None:
    """Refuse readings that pile up at exactly one ceiling, from an instrument that is otherwise noisy and fine."""
    usable, powers = [reading for reading in readings if not reading.fault], _powers(readings)
    at_top = {reading.pattern.tobytes() for reading, power in zip(usable, powers, strict=True) if power == powers.max()}
    below = powers[powers < powers.max()]
    noisy = any(np.ptp(_powers(readings, stage)) > 0 for stage in ("found", "plain"))
    if len(at_top) >= 3 and noisy and len(np.unique(below)) > 0.9 * len(below):
        raise MeasurementError(
            f"the readings are clipped: {len(at_top)} different patterns gave exactly the highest power, "
            f"{max(reading.power for reading in usable):g}. Lower the transmit power or the receiver's gain."
        )


def check_phase_holds(readings: Sequence[Reading]) -> None:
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


def check_panel_has_effect(readings: Sequence[Reading], thorough: bool) -> None:
    """Refuse a search in which no pattern stood out of the noise.

    A search that is not `thorough` can miss a working panel, so it is refused only if the power was plainly steady.
    """
    patterns = np.array([reading.pattern for reading in readings])
    if np.mean((patterns != patterns[0]).any(axis=0)) < LEAST_SHARE_SWITCHED:
        return
    searched, found, plain = (np.sqrt(_powers(readings, stage)) for stage in ("search", "found", "plain"))
    amplitudes = np.sqrt(_powers(readings))
    if thorough:  # a working panel gives many high readings, and interference only a few
        ceiling = np.quantile(amplitudes, 0.94, method="lower")
        searched, amplitudes = np.minimum(searched, ceiling), np.minimum(amplitudes, ceiling)
    chance = FALSE_EFFECT_CHANCE * (1 if thorough else 10)
    # Differences between neighbours ignore drift. With no effect they are noise alone, as those between repeats are.
    between = Variance(np.mean(np.diff(amplitudes) ** 2) / 2, len(amplitudes) / 2)
    rounding = (_resolution(readings) / 2) ** 2 + 1e-20
    freedom = len(found) + len(plain) - 2
    repeat = Variance((len(found) * found.var() + len(plain) * plain.var()) / freedom, freedom)
    varies = PanelEffect(between, repeat, rounding).is_clear(chance)

    pooled = (np.sum(np.diff(searched) ** 2) / 2 + freedom * repeat.value) / (len(searched[1:]) + freedom)
    noise = Variance(pooled, len(searched) * 2 / 3 + freedom)

    def differs(other: Real) -> bool:
        """A difference counts in either direction, so each has the whole of `chance`."""
        difference = Variance((found.mean() - other.mean()) ** 2 / (1 / len(found) + 1 / len(other)), 1)
        return PanelEffect(difference, noise, 2 * rounding).is_clear(2 * chance)

    # Where the plain reflector is itself the best pattern, the effect shows against the first readings instead.
    first = amplitudes[:8]
    progressed = differs(first) and abs(found.mean() - first.mean()) > MOST_DRIFT * first.mean()
    spread = 2 * np.sqrt(between.value) / max(amplitudes.mean(), LOWEST_RATIO)
    steps = np.abs(np.diff(amplitudes))
    steady = spread < STEADY_SPREAD and steps.max() <= 8 * np.median(steps) + 4 * np.sqrt(rounding)
    if not (varies or differs(plain) or progressed) and (thorough or steady):
        raise NoEffectError(
            f"the panel has no effect on this link that stands out of the noise: {len(amplitudes)} readings differ by "
            f"about {DB_PER_NEPER * spread:.2g} dB, no more than repeats of one pattern explain. Check that the panel "
            "is powered, that both antennas face it, and that the carrier is in its band. For a weak effect, raise the "
            f"transmit power or the budget{'' if thorough else ', and search for the maximum with the default method'}."
        )


def _resolution(readings: Sequence[Reading]) -> float:
    """The step in log power of an instrument that rounds, and next to nothing for one that does not."""
    step = np.diff(np.log(np.unique(np.maximum(_powers(readings), LOWEST_RATIO)))).min(initial=np.inf)
    return float(step) if step <= COARSEST_STEP else 0.0


def _powers(readings: Sequence[Reading], stage: Stage | None = None) -> Real:
    """Usable powers, relative to the highest of any stage."""
    usable = [reading for reading in readings if not reading.fault]
    highest = max(reading.power for reading in usable) or 1.0
    return np.array([reading.power / highest for reading in usable if stage in (None, reading.stage)])
