"""Refuses readings that a channel predicts far better in another unit than in the one that was named.

A score here is the mean logarithm of a reading's likelihood, less a constant, so scores compare across units.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from calibration.channel_fit.aperture import MAX_ELEMENTS, Aperture
from calibration.channel_fit.channel import ChannelFit
from calibration.channel_fit.main_path import WIDE_ELEMENTS, PathFinder
from calibration.channel_fit.posterior import Posterior
from calibration.channel_fit.states import Factors, pattern_factors, state_factors
from calibration.estimates import Real
from calibration.reading_units import AMPLITUDE, POWER, UNITS, Unit
from firmware_interface.errors import MeasurementError
from firmware_interface.layout import PanelLayout, Pattern

FEWEST_READINGS, MOST_READINGS = 14, 96
HIGHEST_DB = 200.0
SPAN_DB = (1.0, 100.0)
"""Readings may be decibels if the span from their lowest to their highest lies in this range."""
NARROWEST_DB = 0.01
"""Over this span or any smaller one, the logarithm is as good as straight."""

LEAST_LINEAR_RATIO = 3.0
"""With a smaller ratio of the highest reading to the lowest, a power and an amplitude are too alike to tell apart."""

# One path is quick to fit, and a unit that trails by this much with it is not worth a full fit.
HOPELESS_LAG, HOPELESS_LAG_OF_DECIBELS = 0.1, 1.0

LEAST_LEAD = 0.25
LEAST_LEAD_WITH_DECIBELS = 0.45
"""Higher, because coupled elements under a strong direct path bend linear powers a little as decibels would."""
LEAST_TOTAL_LEAD = 12.0
"""The least lead of another unit, summed over all the readings."""
MOST_UNEXPLAINED = 0.3
"""The share of the variance that the other unit may miss. Beyond it, a lead says only how readings are distributed."""
BURST_SHARE = 0.15
"""The share of the readings that interference may have raised."""
LEAST_LEAD_WITHOUT_BURSTS = 0.15
"""Lower, because the readings that are left out are those that the named unit predicts worst."""
COMPRESSION_DB = 3.0
"""How far a meter whose unit is right may compress its highest reading."""
JITTER_SHARES = (0.0, 1.0, 10.0)
"""The variance of noise that grows with the signal over that of noise that does not, at the mean power."""

SCORE_CURVATURES = (0.01, 1.5, 4.0)
"""Trial links from a score to a power: the nepers that its exponential spans. The first is as good as straight."""
SCORE_FLOORS = (0.01, 0.1)
"""The lowest power of each trial, over the span of its powers."""
LEAST_ONE_PATH_LEAD, LEAST_LEAD_OF_A_SCORE = 0.05, 0.5
"""With one path, for a trial to be worth a full fit; and in that fit. True powers have trailed by up to 0.4."""
SCORE_REMEDY = (
    "let `measure` return the power of each receiver or tone, and give the function of them as `objective`, or name "
    'one such as objective="capacity" or "secrecy-rate"'
)


class UnitError(MeasurementError):
    """The readings are in another unit than the one that was named."""


@dataclass(frozen=True)
class _Interpretation:
    """Readings as powers, with how fast the logarithm of each power changes with its reading."""

    powers: Real
    log_slopes: Real

    @property
    def amplitudes(self) -> Real:
        relative = self.powers / self.powers.max()
        return np.sqrt(relative / relative.mean())

    def score(self, log_error: float) -> float:
        """Given the logarithm of the typical error with which the amplitudes are predicted."""
        return float(np.mean(np.log(self.amplitudes * self.log_slopes)) - log_error)

    def through_imperfect_meters(self) -> Iterator["_Interpretation"]:
        """The true powers if the meter compresses, or adds a floor of its own."""
        headroom = 1 - (1 - 10 ** (-COMPRESSION_DB / 10)) * self.powers / self.powers.max()
        yield _Interpretation(self.powers / headroom, self.log_slopes / headroom)
        for lowest in (self.powers.min() / 10, np.ptp(self.powers) / 2):
            powers = self.powers - self.powers.min() + lowest
            yield _Interpretation(powers, self.log_slopes * self.powers / powers)


@dataclass(frozen=True)
class _Fit:
    score: float
    surprises: Real
    """Each amplitude, less what the others predict of it."""
    unexplained: float
    """The share of the amplitudes' variance that is left in the surprises."""


class _Fitter:
    """Fits a whole channel to one set of patterns, for each interpretation of their readings."""

    def __init__(self, aperture: Aperture, shown: Factors, main_phase: Real | None) -> None:
        self.aperture, self.shown, self.main_phase = aperture, shown, main_phase
        # A wide panel's path cannot be found afresh, and a fit without it would favour any unit that flattens beams.
        if main_phase is not None and aperture.layout.size > WIDE_ELEMENTS:
            self._finder = PathFinder(aperture, ChannelFit.of_one_path(main_phase))
        else:
            self._finder = PathFinder(aperture)

    def fit(self, readings: _Interpretation) -> _Fit:
        amplitudes = readings.amplitudes
        posterior = Posterior(self.aperture, self._finder.rank(self.shown, amplitudes), self.shown, amplitudes)
        posterior.prior.coupling = np.zeros(2)  # it bends the readings as another unit does, so it would hide one
        posterior.refine(self.shown, amplitudes, steps=10)
        # The errors are taken as Laplace's, with whichever share of jitter suits them best.
        errors, predicted = np.abs(posterior.surprises) + 1e-30, amplitudes - posterior.surprises
        spreads = np.sqrt(1 + np.outer(JITTER_SHARES, predicted**2))
        log_error = np.min(np.log(np.mean(errors / spreads, axis=1)) + np.log(spreads).mean(axis=1))
        return _Fit(readings.score(log_error), posterior.surprises, posterior.misfit / float(amplitudes.var()))


def check_readings_unit(
    patterns: Pattern,
    values: Real,
    unit: Unit,
    layout: PanelLayout,
    frequency_hz: float,
    main_phase: Real | None = None,
) -> None:
    """Raise UnitError if `values` (readings,), of `patterns` (readings, rows, columns), are clearly not in `unit`.

    `main_phase` is that of the strongest path across the panel, if it is roughly known. It saves time.
    """
    distinct = _distinct(patterns, values, unit)
    values = values[distinct]
    if len(values) < FEWEST_READINGS or np.ptp(values) == 0 or layout.size > MAX_ELEMENTS:
        return
    if not (rivals := [other for other in UNITS if _is_rival(other, unit, values)]):
        return
    aperture, shown = Aperture(layout, frequency_hz), pattern_factors(patterns[distinct], state_factors(layout))
    with threadpool_limits(1):
        finder = PathFinder(aperture, None if main_phase is None else ChannelFit.of_one_path(main_phase))
        rivals = _worth_fitting(rivals, unit, values, finder, shown)
        if not rivals or (best := _far_better(rivals, unit, values, _Fitter(aperture, shown, main_phase))) is None:
            return
    convert = f", or convert them with {best.formula}" if unit == POWER else ""
    raise UnitError(
        f"the readings, from {values.min():.3g} to {values.max():.3g}, follow the patterns as {best.readings} do, and "
        f'not as {unit.readings} do: pass unit="{best.name}"{convert}. If they are {unit.readings} after all, check '
        "that the meter does not compress, and pass check_unit=False. If they are a rate or another score, "
        f"{SCORE_REMEDY}"
    )


def looks_like_a_score(
    patterns: Pattern, values: Real, layout: PanelLayout, frequency_hz: float, main_phase: Real | None = None
) -> bool:
    """Whether `values`, taken for linear powers, follow a channel far better once a logarithm or a floor is undone.

    A capacity does, and so does a sum over tones or receivers, and a meter that compresses hard or has a high floor.
    The arguments are those of `check_readings_unit`.
    """
    distinct = _distinct(patterns, values, POWER)
    values = values[distinct]
    if len(values) < FEWEST_READINGS or np.ptp(values) == 0 or layout.size > MAX_ELEMENTS:
        return False
    aperture, shown = Aperture(layout, frequency_hz), pattern_factors(patterns[distinct], state_factors(layout))
    named, trials = _interpret(values, POWER), list(_as_scores(values))
    with threadpool_limits(1):
        finder = PathFinder(aperture, None if main_phase is None else ChannelFit.of_one_path(main_phase))
        quick = np.array([_one_path_score(trial, finder, shown) for trial in trials])
        if quick.max() - _one_path_score(named, finder, shown) < LEAST_ONE_PATH_LEAD:
            return False
        fitter = _Fitter(aperture, shown, main_phase)
        best = max((fitter.fit(trials[index]) for index in np.argsort(-quick)[:2]), key=lambda fit: fit.score)
        lead = best.score - fitter.fit(named).score
    return best.unexplained <= MOST_UNEXPLAINED and lead > max(LEAST_LEAD_OF_A_SCORE, LEAST_TOTAL_LEAD / len(values))


def _as_scores(values: Real) -> Iterator[_Interpretation]:
    for nepers, floor in product(SCORE_CURVATURES, SCORE_FLOORS):
        slope = nepers / np.ptp(values)
        grown = np.exp(slope * (values - values.min()))
        powers = grown - 1 + floor * np.ptp(grown)
        yield _Interpretation(powers, slope * grown / powers)


def _one_path_score(readings: _Interpretation, finder: PathFinder, shown: Factors) -> float:
    return readings.score(np.log(finder.rank(shown, readings.amplitudes).misfit[0]) / 2)


def _distinct(patterns: Pattern, values: Real, unit: Unit) -> NDArray[np.intp]:
    """The indices of the readings to fit, with each pattern once: a repeat is predicted by its twin in any unit."""
    # A power of zero has no logarithm.
    usable = np.flatnonzero(unit.to_power(values) > 0)
    first_reads = {patterns[index].tobytes(): index for index in usable[::-1]}
    distinct = np.array(sorted(first_reads.values()), int)
    return distinct[:: len(distinct) // (MOST_READINGS + 1) + 1]


def _is_rival(other: Unit, unit: Unit, values: Real) -> bool:
    """Whether `values` may be in the `other` unit, and could show it."""
    if other == unit:
        return False
    if other.in_decibels:
        return bool(np.abs(values).max() <= HIGHEST_DB and SPAN_DB[0] <= np.ptp(values) <= SPAN_DB[1])
    return bool(values.min() > 0 and (unit.in_decibels or values.max() >= LEAST_LINEAR_RATIO * values.min()))


def _interpret(values: Real, unit: Unit) -> _Interpretation:
    if not unit.in_decibels:
        return _Interpretation(unit.to_power(values / values.max()), unit.log_slope(values))
    # Watts that are taken for decibels span so few that their powers would all round to the same number.
    stretch = max(1.0, NARROWEST_DB / np.ptp(values))
    return _Interpretation(unit.to_power(stretch * (values - values.min())), stretch * unit.log_slope(values))


def _worth_fitting(rivals: list[Unit], unit: Unit, values: Real, finder: PathFinder, shown: Factors) -> list[Unit]:
    def one_path_score(each: Unit) -> float:
        return _one_path_score(_interpret(values, each), finder, shown)

    named_score = one_path_score(unit)
    return [
        rival
        for rival in rivals
        if named_score - one_path_score(rival) < (HOPELESS_LAG_OF_DECIBELS if rival.in_decibels else HOPELESS_LAG)
    ]


def _far_better(rivals: list[Unit], unit: Unit, values: Real, fitter: _Fitter) -> Unit | None:
    """The best of `rivals`, if it predicts the readings well, and no fault of a meter in `unit` accounts for that."""
    fits = {rival: fitter.fit(_interpret(values, rival)) for rival in rivals}
    best = max(fits, key=lambda rival: fits[rival].score)
    if fits[best].unexplained > MOST_UNEXPLAINED:
        return None
    least_lead = LEAST_LEAD_WITH_DECIBELS if unit.in_decibels or best.in_decibels else LEAST_LEAD
    enough = fits[best].score - max(least_lead, LEAST_TOTAL_LEAD / len(values))
    named = _interpret(values, unit)
    if (named_fit := fitter.fit(named)).score >= enough:
        return None
    if any(fitter.fit(excuse).score >= enough for excuse in named.through_imperfect_meters()):
        return None
    if (unit, best) == (POWER, AMPLITUDE):  # squaring stretches the highest readings, so bursts count against it
        return best
    # Any unit that shrinks the highest readings gains from bursts of interference, so it must also lead without them.
    calm = np.sort(np.argsort(named_fit.surprises)[: round((1 - BURST_SHARE) * len(values))])
    if np.ptp(values[calm]) == 0:
        return None
    calm_fitter = _Fitter(fitter.aperture, fitter.shown[calm], fitter.main_phase)
    best_score, named_score = (calm_fitter.fit(_interpret(values[calm], each)).score for each in (best, unit))
    return best if best_score - named_score > LEAST_LEAD_WITHOUT_BURSTS else None
