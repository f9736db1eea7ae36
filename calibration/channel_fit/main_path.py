"""Finds the strongest path from few readings, by trying every direction and focus against them."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from calibration.channel_fit.aperture import Aperture, cached_parts
from calibration.channel_fit.channel import ChannelFit
from calibration.channel_fit.states import Factors
from calibration.estimates import Complex, Real
from firmware_interface.samples import phasors

SHORTLIST = 192
"""How many of the best paths become candidates."""
MAX_PATHS = 1 << 17
MAX_READINGS = 384
MAX_RESPONSES = 1 << 24
"""The limit on paths times readings, which bounds the memory."""
SAME_BEAM_OVERLAP = 0.5
"""Two paths whose waves overlap by more than this are within a beam width of each other."""

# The paths that are tried. A curvature is the sum over both antennas of the panel's width over their distance.
OVERSAMPLING, OVERSAMPLING_AFTER_MOVE, OVERSAMPLING_OF_LARGE = 3, 4, 2
"""The trial tilts in a beam width: usually, around an earlier fit, and on a panel of over `LARGE_ELEMENTS`."""
LARGE_ELEMENTS = 512
WIDE_ELEMENTS = 640
"""On a larger panel, the foci that can be afforded lie too far apart for antennas nearby."""
USUAL_CURVATURE, HIGHEST_CURVATURE = 1.2, 2.2
FOCUS_STEP_RAD = 1.6
"""The phase at the panel's corner between neighbouring trial curvatures."""
FIRST_FOCUS_STEPS = 0.35
"""The lowest trial curvature, in those steps."""
FLATTENING = (0.5, 1.1)
"""The range of the horizontal curvature over the vertical one. Antennas stand further aside than above."""
FLATTENING_STEP_RAD = 2.4
"""The phase at the panel's side between neighbouring trial flattenings."""
BEAM_POWER = 3
"""An antenna's field falls as this power of the cosine, as does that of one with about 11 dBi."""

# How probable each path is before any reading.
USUAL_UP_TILT, STEEP_ODDS = 0.45, 0.03
"""Antennas tend to stand at about the panel's height: the spread of the upward tilt, and the odds left to any other."""
NEAR_FOCUS_LOG_ODDS = -4
"""The log odds of the usual curvature, or of any higher one, against a plane wave."""
MOVE_TILTS = (0.15, 0.1)
"""How far a receiver usually moves between two searches, to the right and upward."""
BENCH_TILTS = (0.12, 0.12)
"""The same for the error of stated positions, with a panel that is turned a little."""
BENCH_TRUST = 0.6
"""The probability that stated positions are about right."""
TILT_TAIL_POWER = -2.5
"""It makes those errors a Student distribution in two dimensions with three degrees of freedom."""

# How the readings are weighed.
MAIN_OVER_REST = 4.0
"""The main path's usual power over all else that changes with the pattern."""
BEAM_OVER_USUAL, USUAL_QUANTILE = 30.0, 0.4
"""A trial path's error is as large as that rest at this multiple of this quantile of the readings' powers."""
LEAST_RESPONSE = 0.05
"""A variance, which keeps a path that no probe has lit from winning for that alone."""
LEAST_POWER_MISFIT, LEAST_FIELD_MISFIT = 1e-3, 1e-4
"""No trial path is taken to leave less than this share of the readings' variance unexplained."""
LEAST_STATIC_SHARE = 0.02
"""The static path's lowest power at the start of a fit, as a share of the mean power."""
REGRESSION_RIDGE, STEP_RIDGE = 1e-3, 0.02
"""They keep the regression and each Gauss-Newton step solvable for a path that the probes have hardly lit."""
GAUSS_NEWTON_STEPS = 5

_PAIRS = list(combinations_with_replacement(range(3), 2))


@dataclass(frozen=True)
class Candidates:
    """Single-path explanations of the readings, the most probable first."""

    phase: Real
    """The phase of each path across the panel, (candidates, elements)."""
    envelope: Complex
    """What multiplies each path, at an rms of 1, (candidates, elements)."""
    static: Real | Complex
    amplitude: Complex
    misfit: Real
    """Variance of the readings that each leaves unexplained."""
    probability: Real

    def waves(self) -> Complex:
        return self.envelope * phasors(self.phase)

    def agreement(self) -> float:
        """Probability that the path is the first candidate's, or its mirror image, to within a beam width."""
        waves = phasors(self.phase)
        overlap = np.maximum(np.abs(waves @ waves[0].conj()), np.abs(waves @ waves[0])) / waves.shape[1]
        return float(self.probability[overlap > SAME_BEAM_OVERLAP].sum())


class PathFinder:
    """Ranks paths against readings.

    With an `earlier` fit it looks only for that channel, moved a little. An `expected` channel, such as stated
    positions give, may be wrong: it is favoured, and every other path is tried too.
    """

    def __init__(
        self, aperture: Aperture, earlier: ChannelFit | None = None, expected: ChannelFit | None = None
    ) -> None:
        self._aperture = aperture
        if aperture.layout.size > LARGE_ELEMENTS:
            self._oversampling = OVERSAMPLING_OF_LARGE
        else:
            self._oversampling = OVERSAMPLING if earlier is None else OVERSAMPLING_AFTER_MOVE
        self._tilts = right, up = aperture.tilts(self._oversampling)
        if earlier is not None:
            self._focus, envelopes = _front_of(earlier)
            prior = _near_zero(right, up, MOVE_TILTS)
        else:
            self._focus, envelopes, focus_odds = _trial_fronts(aperture, MAX_PATHS // up.size)
            prior = np.outer(focus_odds, STEEP_ODDS + np.exp(-0.5 * (up / USUAL_UP_TILT) ** 2))
            if expected is not None:
                phase, envelope = _front_of(expected)
                self._focus, envelopes = np.vstack([self._focus, phase]), np.vstack([envelopes, envelope])
                near_bench = _near_zero(right, up, BENCH_TILTS)
                prior = np.vstack([(1 - BENCH_TRUST) * prior / prior.sum(), BENCH_TRUST * near_bench])
        self._prior = prior.ravel() / prior.sum()
        self._envelopes = envelopes / np.sqrt(np.mean(np.abs(envelopes) ** 2, axis=1, keepdims=True))
        self._fronts = (self._envelopes * np.exp(1j * self._focus)).astype(np.complex64)
        self.capacity = min(MAX_READINGS, MAX_RESPONSES // self._prior.size)
        """The most readings that `rank` uses."""
        self._responses = np.empty((self.capacity, self._prior.size), np.complex64)
        self._known = 0

    def draw_waves(self, count: int, rng: np.random.Generator) -> Complex:
        """Paths that are plausible before any reading, (count, elements)."""
        phase, envelope = self._paths(rng.choice(self._prior.size, count, p=self._prior))
        return envelope * phasors(phase)

    def rank(self, shown: Factors, amplitudes: Real) -> Candidates:
        """`shown` is (readings, elements), and must begin with the rows of the previous call."""
        shown, amplitudes = shown[: self.capacity], amplitudes[: self.capacity]
        responses, freedom = self._respond(shown), max(len(amplitudes) - 3, 1) / 2
        terms, unexplained = _regress_powers(responses, amplitudes**2)
        cost = freedom * np.log(unexplained) - np.log(self._prior)
        kept = np.argpartition(cost, min(SHORTLIST, cost.size) - 1)[:SHORTLIST]
        static, amplitude, misfit = _fit_amplitudes(responses[:, kept].astype(complex), amplitudes, terms[:, kept])
        score = np.log(self._prior[kept]) - freedom * np.log(misfit)
        # A path that the probes have lit strongly fits as well with a tiny amplitude, which is unlikely to be its own.
        score -= np.log(responses[:, kept].var(axis=0) + LEAST_RESPONSE)
        order = np.argsort(-score)
        probability = np.exp(score[order] - score.max())
        return Candidates(
            *self._paths(kept[order]),
            static[order],
            amplitude[order] / shown.shape[1] ** 0.5,
            misfit[order],
            probability / probability.sum(),
        )

    def rank_by_fields(self, shown: Factors, fields: Complex) -> Candidates:
        """As `rank`, for complex readings. Each path's evidence is then exact, with the noise's size left open."""
        shown, fields = shown[: self.capacity], fields[: self.capacity]
        responses = self._respond(shown)
        # The error of a trial path grows with its beam, so readings far from the usual ones count for less.
        distances = np.abs(fields - complex(np.median(fields.real), np.median(fields.imag))) ** 2
        far = BEAM_OVER_USUAL * np.quantile(distances, USUAL_QUANTILE) + LEAST_POWER_MISFIT * distances.mean()
        trust = 1 / (1 + distances / (far + 1e-30))
        mean_field = trust @ fields / trust.sum()
        centred, weights = fields - mean_field, trust.astype(np.float32)
        means = (weights / weights.sum()).astype(np.complex64) @ responses
        energies = weights @ np.abs(responses) ** 2 - weights.sum() * np.abs(means) ** 2 + 1 / MAIN_OVER_REST
        matches = ((trust * centred.conj()).astype(np.complex64) @ responses).conj()
        total = trust @ np.abs(centred) ** 2 + 1e-30
        unexplained = np.maximum(total - np.abs(matches) ** 2 / energies, LEAST_FIELD_MISFIT * total)
        score = np.log(self._prior / energies) - (len(fields) - 1) * np.log(unexplained)
        kept = np.argpartition(-score, min(SHORTLIST, score.size) - 1)[:SHORTLIST]
        kept = kept[np.argsort(-score[kept])]
        amplitude, probability = (matches[kept] / energies[kept]).astype(complex), np.exp(score[kept] - score.max())
        return Candidates(
            *self._paths(kept),
            mean_field - amplitude * means[kept],
            amplitude / shown.shape[1] ** 0.5,
            unexplained[kept] / max(len(fields) - 2, 1),
            probability / probability.sum(),
        )

    def _respond(self, shown: Factors) -> np.ndarray:
        """Each path's response to each pattern, (readings, paths), at an rms of 1 for random patterns."""
        for index in range(self._known, len(shown)):
            lit = (shown[index] / shown.shape[1] ** 0.5).astype(np.complex64) * self._fronts
            self._responses[index] = self._aperture.respond(lit, self._oversampling).ravel()
        self._known = len(shown)
        return self._responses[: len(shown)]

    def _paths(self, indices: np.ndarray) -> tuple[Real, Complex]:
        """Phases and envelopes."""
        front, wave = np.divmod(indices, self._tilts[0].size)
        tilt_phase = self._aperture.plane_phase(self._tilts[0][wave], self._tilts[1][wave])
        return self._focus[front] + tilt_phase, self._envelopes[front]


def _front_of(channel: ChannelFit) -> tuple[Real, Complex]:
    """Its main path's phase, and all else as the envelope: (1, elements) each."""
    return channel.main_phase.reshape(1, -1), (channel.weights * np.exp(-1j * channel.main_phase)).reshape(1, -1)


def _near_zero(right: Real, up: Real, usual_tilts: tuple[float, float]) -> Real:
    """The probability of each tilt, (1, waves): a Student distribution, whose tails allow for a far larger one."""
    odds = (1 + (right / usual_tilts[0]) ** 2 + (up / usual_tilts[1]) ** 2) ** TILT_TAIL_POWER
    return odds[None] / odds.sum()


def _trial_fronts(aperture: Aperture, most: int) -> tuple[Real, Complex, Real]:
    """At most `most` untilted wavefronts: their phases and envelopes, (fronts, elements), and the odds of each."""
    per_width = np.ones(1) / aperture.width_m
    corner_rad = np.abs(aperture.focus_phase(per_width)).max() + 1e-9
    side_rad = corner_rad - np.abs(aperture.focus_phase(per_width, 0.0)).max()
    # A large panel cannot afford the nearest foci, and is seldom that close to its antennas.
    highest = np.clip(most * FOCUS_STEP_RAD / corner_rad, USUAL_CURVATURE, HIGHEST_CURVATURE)
    count = int(np.clip(np.ceil(highest * corner_rad / FOCUS_STEP_RAD), 1, most))
    trials = []
    for curvature in (np.arange(count) + FIRST_FOCUS_STEPS) / count * highest:
        shapes = int(
            np.clip(np.ceil(curvature * side_rad * np.ptp(FLATTENING) / FLATTENING_STEP_RAD), 1, most // count)
        )
        odds = np.exp(NEAR_FOCUS_LOG_ODDS * min(curvature / USUAL_CURVATURE, 1)) / shapes
        trials += [(curvature, flattening, odds) for flattening in np.linspace(*FLATTENING, 2 * shapes + 1)[1::2]]
    curvatures, flattenings, odds = np.transpose(trials)
    phases = aperture.focus_phase(curvatures * per_width, flattenings)
    # The squared angle from each antenna's axis to each element, with both antennas equally far away.
    off_axis = -phases * aperture.wavelength_m / np.pi * (curvatures * per_width)[:, None] / 4
    return phases + aperture.depth_phase, np.exp(-(BEAM_POWER + 1) * off_axis).astype(complex), odds


def _regress_powers(responses: np.ndarray, powers: Real) -> tuple[Real, Real]:
    """Power is linear in (1, Re f, Im f, |f|²) of a path's response f. Returns those 4 terms and the residual."""
    weights = 1 / (powers + powers.mean())
    weights = (weights / weights.sum()).astype(np.float32)
    centred = (powers - weights @ powers).astype(np.float32)
    parts = (responses[:, part] for part in cached_parts(responses.shape[1], len(powers)))
    means, moments, *products = np.split(np.hstack([_sums(part, weights, centred) for part in parts]).astype(float), 4)
    gram = dict(zip(_PAIRS, np.vstack(products), strict=True))
    slopes = _solve_3x3(gram, moments, ridge=REGRESSION_RIDGE)
    total = weights @ centred**2 + 1e-12
    unexplained = np.maximum(total - (slopes * moments).sum(axis=0), LEAST_POWER_MISFIT * total)
    return np.vstack([weights @ powers - (slopes * means).sum(axis=0), slopes]), unexplained


def _sums(responses: np.ndarray, weights: np.ndarray, centred: np.ndarray) -> np.ndarray:
    """Weighted over the readings: the 3 columns' means, their 3 products with `centred`, and their 6 covariances."""
    columns = np.array([responses.real, responses.imag, responses.real])
    columns[2] = columns[0] ** 2 + columns[1] ** 2
    means = weights @ columns
    columns -= means[:, None]
    return np.vstack([means, (weights * centred) @ columns, *(weights @ (columns[i] * columns[j]) for i, j in _PAIRS)])


def _fit_amplitudes(responses: Complex, amplitudes: Real, terms: Real) -> tuple[Real, Complex, Real]:
    """Gauss-Newton on `abs(static + amplitude * f)` for every path at once, from the power regression."""
    mean_power = np.mean(amplitudes**2)
    static = np.sqrt(np.maximum(terms[0], LEAST_STATIC_SHARE * mean_power))
    cross = (terms[1] - 1j * terms[2]) / (2 * static)
    size = np.where(terms[0] > terms[3].clip(0) + np.abs(cross) ** 2, np.abs(cross), np.sqrt(np.abs(terms[3])))
    amplitude = size * np.exp(1j * np.angle(cross))
    for _ in range(GAUSS_NEWTON_STEPS):
        field = static + amplitude * responses
        turn = field.conj() / (np.abs(field) + 1e-12)
        turned = turn * responses
        slopes = turn.real, turned.real, -turned.imag
        gram = {(i, j): (slopes[i] * slopes[j]).mean(axis=0) for i, j in _PAIRS}
        residual = amplitudes[:, None] - np.abs(field)
        step = _solve_3x3(gram, np.array([(slope * residual).mean(axis=0) for slope in slopes]), ridge=STEP_RIDGE)
        static, amplitude = static + step[0], amplitude + step[1] + 1j * step[2]
    residual = amplitudes[:, None] - np.abs(static + amplitude * responses)
    misfit = (residual**2).sum(axis=0) / max(len(amplitudes) - 3, 1)
    return static, amplitude, misfit + LEAST_POWER_MISFIT * amplitudes.var() + 1e-12


def _solve_3x3(gram: dict[tuple[int, int], Real], right: Real, ridge: float) -> Real:
    """Many symmetric systems by elimination, which is far quicker than one LAPACK call for each."""
    a, d, f = (gram[i, i].astype(float) + ridge for i in range(3))
    b, c, e = gram[0, 1], gram[0, 2], gram[1, 2]
    d, e, f = d - b * b / a, e - b * c / a, f - c * c / a
    second, third = right[1] - b / a * right[0], right[2] - c / a * right[0]
    z = (third - e / d * second) / np.maximum(f - e * e / d, ridge)
    y = (second - e * z) / d
    return np.array([(right[0] - b * y - c * z) / a, y, z])
