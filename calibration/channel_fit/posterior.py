"""The channel given power readings, as a Gaussian that is refined by linearising each reading around it.

A reading fixes the field's length and not its angle. Along the angle that the other readings predict it is a linear
observation, with extra noise where that angle is in doubt. Every variance is learned from the same readings.
"""

import numpy as np
from scipy import linalg

from calibration.channel_fit.aperture import Aperture
from calibration.channel_fit.channel import ChannelFit, FittedCoupling
from calibration.channel_fit.coupling import CoupledGrid, neighbour_terms
from calibration.channel_fit.main_path import Candidates
from calibration.channel_fit.prior import COUPLING, DRIFT, DRIFT_TERMS, STATE_ERRORS, WEIGHTS, ChannelPrior, relearn
from calibration.channel_fit.ring import observe_along, split_power
from calibration.channel_fit.states import Factors, error_shapes
from calibration.estimates import Complex, Real

OUTLIER_SIGMAS = 3.5
"""A reading that lies further from what the others predict is given as much more variance as brings it back to here."""
MAIN_FLOOR = 0.1
"""The share of the unexplained power that the main path is allowed even if the first guess gives it nothing."""
STATIC_HEADROOM = 4.0
"""The static path's prior variance exceeds the first guess by this times the power that the panel reflects."""
FIRST_NOISE_SHARE = 0.05
"""This share of what the main path leaves unexplained is first taken for noise, and the rest for echoes."""
NOISE_TRUST = 0.5
"""How many readings the first guesses of noise and jitter are worth."""
NOISE_FLOOR = 1e-9
"""The least noise, as a share of the channel's power. It keeps noiseless readings within double precision."""
LEAST_FREEDOM, LEAST_DOUBT = 1e-9, 1e-6
"""Floors for two differences of variances, which rounding could take below zero."""
READINGS_PER_UNKNOWN_TO_COMPRESS = 2.5
"""With more, a few combinations of the readings say everything, and using those keeps the time linear in readings."""


class Posterior:
    """Starts from the most probable path. Call `refine` with all readings so far, as often as time allows.

    `shown` is the factor of each element's state, (readings, elements), in the order read. `amplitudes` is the root of
    each power, of the order of 1. `most_noise` bounds the variance of an amplitude, where repeats have shown it.
    """

    jitter_guess = 0.007**2  # 0.06 dB

    def __init__(
        self, aperture: Aperture, candidates: Candidates, shown: Factors, amplitudes: Real, most_noise: float = np.inf
    ) -> None:
        phase, envelope = candidates.phase[0], candidates.envelope[0]
        static, weights, unexplained = self._first_guess(candidates, shown, amplitudes)
        main = float(np.vdot(weights, weights).real) + MAIN_FLOOR * unexplained
        static_power = abs(static) ** 2 + STATIC_HEADROOM * (main + unexplained)
        self.prior = ChannelPrior(aperture, phase, envelope, static_power, main, unexplained)
        self.mean: Complex = np.concatenate([[static], np.zeros(WEIGHTS.start - 1), weights])
        self.noise = self._noise_guess = min(FIRST_NOISE_SHARE * unexplained, most_noise + 1e-8)
        """Variance of an amplitude reading: this, plus `jitter` times its power."""
        self.jitter = self.jitter_guess
        self._most_noise = most_noise
        self.surprises = np.empty(0)
        """Each amplitude, less what the other readings predict of it."""
        self._first_doubt = unexplained / 2
        self._fitted = False
        self._error_shapes = error_shapes(aperture.factors)
        self._state_errors = slice(STATE_ERRORS.start, STATE_ERRORS.start + self._error_shapes.shape[1])
        # One value for each reading:
        self._doubt = np.empty(0)  # variance of its fitted field, across that field's direction
        self._pull = np.empty(0, complex)  # how far it moved its own fitted field
        self._excess = np.empty(0)  # variance added because it is an outlier
        self._states = np.empty((0, len(weights)), np.intp)  # of its elements, if there are more than two

    @property
    def weights(self) -> Complex:
        return self.mean[WEIGHTS]

    @property
    def misfit(self) -> float:
        return float(np.mean(self.surprises**2))

    @property
    def main_share(self) -> float:
        """Of the weights' power, the part in the main path."""
        return self.prior.main / float(np.vdot(self.weights, self.weights).real + 1e-300)

    def refine(self, shown: Factors, amplitudes: Real, steps: int) -> None:
        """`shown` must begin with the rows of the previous call."""
        fresh = len(shown) - len(self._doubt)
        self._doubt = np.append(self._doubt, np.full(fresh, self._first_doubt))
        self._pull = np.append(self._pull, np.zeros(fresh))
        self._excess = np.append(self._excess, np.zeros(fresh))
        layout = self.prior.aperture.layout
        if layout.states > 2:
            distances = np.abs(shown[len(self._states) :, :, None] - self.prior.aperture.factors)
            self._states = np.vstack([self._states, distances.argmin(axis=2)])
        neighbours = neighbour_terms(shown, layout.shape, layout.tile_shape, self.prior.aperture.factors)
        times = np.linspace(-1, 1, len(shown))
        drift_shapes = np.polynomial.legendre.legvander(times, DRIFT_TERMS)[:, 1:].astype(float)
        for _ in range(steps):
            if self._fitted:
                self.prior.learn(self._white_rows, self._innovations, self.weights)
            self._step(*self._linearised(shown, neighbours), drift_shapes, amplitudes)
            self._fitted = True

    def draw(self, count: int, rng: np.random.Generator) -> Complex:
        """Channels that the readings allow, (count, unknowns)."""
        draws = self.prior.draw(count, rng)
        noise = rng.standard_normal((count, self._whitener.shape[1])) @ self._whitener.T
        return self.mean + draws - _mix((draws @ self._white_rows.T).real + noise, self._gains).conj()

    def grid(self, unknowns: Complex) -> CoupledGrid:
        """The channel of `mean`, or of one draw."""
        aperture = self.prior.aperture
        weights, tile_shape = unknowns[WEIGHTS].reshape(aperture.layout.shape), aperture.layout.tile_shape
        return CoupledGrid.of(unknowns[0], weights, self._factors(unknowns), unknowns[COUPLING], tile_shape)

    def weight_variances(self) -> Real:
        """Expected squared error of each element's weight."""
        return np.maximum(self.prior.weight_variances() - (np.abs(self._gains[:, WEIGHTS]) ** 2).sum(axis=0), 0)

    def channel(self, unit_power: float) -> ChannelFit:
        """The fit, given the power that an amplitude of 1 stands for."""
        aperture, unit = self.prior.aperture, np.sqrt(unit_power)
        weights = unit * self.weights * np.exp(-1j * np.angle(self.mean[0]))
        phase, coefficients = self.prior.phase, self.mean[COUPLING]
        if self._is_mirrored():
            weights, phase, coefficients = weights.conj(), -phase, coefficients.conj()
        errors, shape = unit * np.sqrt(self.weight_variances()), aperture.layout.shape
        static = float(unit * abs(self.mean[0]))
        places = np.arange(weights.size).reshape(shape)
        coupling = FittedCoupling(
            complex(coefficients[0]), complex(coefficients[1]), aperture.layout.tile_shape, places
        )
        weights, errors, phase = weights.reshape(shape), errors.reshape(shape), phase.reshape(shape)
        return ChannelFit(static, weights, errors, phase, self._factors(self.mean), coupling)

    def _factors(self, unknowns: Complex) -> Factors:
        """The factor of each state. Those of a panel with two states cannot be wrong."""
        stated = self.prior.aperture.factors
        return stated if len(stated) == 2 else stated + self._error_shapes @ unknowns[self._state_errors]

    def _first_guess(self, candidates: Candidates, shown: Factors, amplitudes: Real) -> tuple[complex, Complex, float]:
        """The static path, the weights of the main path, and the power that they leave unexplained."""
        weights = candidates.amplitude[0] * candidates.envelope[0] * np.exp(1j * candidates.phase[0])
        static, factor, unexplained = split_power(
            amplitudes, shown @ weights, candidates.static[0], 2 * candidates.misfit[0] + 1e-7
        )
        return static, factor * weights, unexplained

    def _is_mirrored(self) -> bool:
        """Whether the conjugate channel fits as well, and its main path curves as a real antenna's does."""
        aperture = self.prior.aperture
        focus = aperture.focus_phase(np.ones(1))[0]
        return bool(aperture.layout.states == 2 and self.prior.phase @ (focus - focus.mean()) < 0)

    def _linearised(self, shown: Factors, neighbours: Factors) -> tuple[Complex, Complex]:
        """Near `mean`, the fields are `design @ unknowns - offsets`.

        Coupling and the states' errors each multiply the weights, so the design counts their terms twice.
        """
        coefficients = self.mean[COUPLING]
        design = np.zeros((len(shown), len(self.mean)), complex)
        design[:, 0] = 1
        design[:, COUPLING] = (neighbours @ self.weights.real + 1j * (neighbours @ self.weights.imag)).T
        design[:, WEIGHTS] = shown + coefficients[0] * neighbours[0] + coefficients[1] * neighbours[1]
        if len(self._states):
            design[:, WEIGHTS] += (self._error_shapes @ self.mean[self._state_errors])[self._states]
            sums = [(self._states == state) @ self.weights for state in range(len(self._error_shapes))]
            design[:, self._state_errors] = np.transpose(sums) @ self._error_shapes
        products = slice(COUPLING.start, STATE_ERRORS.stop)
        return design, design[:, products] @ self.mean[products]

    def _step(self, design: Complex, offsets: Complex, drift_shapes: Real, amplitudes: Real) -> None:
        """One round of expectation propagation: make each reading linear, fit them all, and review each."""
        # Each reading is linearised about the fit without it, or it would confirm its own angle and noise.
        field = design @ self.mean - offsets - self._pull
        length, direction = np.abs(field), np.exp(1j * np.angle(field))
        self.surprises = amplitudes - length
        along, spread = observe_along(amplitudes, length, self._doubt)
        variances = self.noise + self.jitter * length**2 + spread + self._excess
        scale = 1 / np.sqrt(variances)

        # Turned back by its field's direction, a reading observes the real part. Scaled, its noise has unit variance.
        turn = scale * direction.conj()
        rows, offsets = np.empty((len(design) + 1, design.shape[1]), complex), turn * offsets
        reading_rows = np.multiply(turn[:, None], design, out=rows[:-1])
        observed = scale * along + offsets.real
        # Turning every field by one angle changes no reading, so a last row holds their mean imaginary part at zero.
        pin = amplitudes / scale / np.sqrt(np.sum(amplitudes**2) * variances.mean())
        rows[-1] = -1j * (pin @ reading_rows)
        reading_rows[:, DRIFT] = drift_columns(scale * length, drift_shapes, influence=(scale * length) ** 2)
        prior_variances = self._condition(rows, np.append(observed, pin @ offsets.imag))[:-1]

        residuals = observed - (reading_rows @ self.mean).real
        freedom = self._leave_each_out(reading_rows, residuals, prior_variances, variances, direction)
        self._learn_noise(residuals**2 / variances, freedom / variances, length**2)

    def _leave_each_out(
        self, rows: Complex, residuals: Real, prior_variances: Real, variances: Real, direction: Complex
    ) -> Real:
        """Note what the next step needs to know of each reading, and return its freedom: one minus its leverage.

        `rows`, `residuals` and `prior_variances` are scaled to unit noise, and `variances` is the noise before that.
        """
        # How each field covaries with each whitened observation: along its direction, and across it.
        covariances = rows @ self._gains.conj().T
        along, across = covariances.real, covariances.imag
        leverage = prior_variances - (along**2).sum(axis=1)
        freedom = np.clip(1 - leverage, LEAST_FREEDOM, 1)
        left_out_errors = residuals / freedom * np.sqrt(variances)
        self._doubt = np.maximum(prior_variances - (across**2).sum(axis=1), LEAST_DOUBT) * variances
        self._pull = (1 - freedom - 1j * (along * across).sum(axis=1)) * left_out_errors * direction
        usual_variances = variances / freedom - self._excess
        self._excess = np.maximum((left_out_errors / OUTLIER_SIGMAS) ** 2 - usual_variances, 0)
        return freedom

    def _condition(self, rows: Complex, observed: Real) -> Real:
        """Fit `observed = Re(rows @ unknowns) + unit noise`. Returns each observation's variance under the prior."""
        spread_rows = self.prior.times(rows) / 2
        self._whitener = _whitener(rows, spread_rows, observed)
        self._white_rows, self._gains = _mix(self._whitener, rows), _mix(self._whitener, spread_rows)
        self._innovations = self._whitener @ observed
        self.mean = (self._innovations @ self._gains).conj()
        return np.einsum("ij,ij->i", spread_rows.view(float), rows.view(float))

    def _learn_noise(self, seen: Real, expected: Real, powers: Real) -> None:
        floor = NOISE_FLOOR * (self.prior.static + self.prior.main)
        noise = float(relearn(self.noise, seen.sum(), expected.sum(), self._noise_guess, NOISE_TRUST))
        self.noise = max(min(noise, self._most_noise), floor)
        self.jitter = float(relearn(self.jitter, seen @ powers, expected @ powers, self.jitter_guess, NOISE_TRUST))


def drift_columns(fields: Real | Complex, drift_shapes: Real, influence: Real) -> Real | Complex:
    """How each field changes with each term of the drift, (readings, terms).

    Each term has a mean of zero over the readings, weighted by their `influence` on the channel's size, so that drift
    cannot stand in for that size.
    """
    influence = influence + 1e-300
    return fields[:, None] * (drift_shapes - influence @ drift_shapes / influence.sum())


def _whitener(rows: Complex, spread_rows: Complex, observed: Real) -> Real:
    """A matrix that makes the observations independent, with unit variance."""
    basis = None
    if len(rows) > READINGS_PER_UNKNOWN_TO_COMPRESS * rows.shape[1]:
        basis = linalg.qr(np.column_stack([rows.view(float), observed]), mode="economic", check_finite=False)[0].T
        rows, spread_rows = _mix(basis, rows), _mix(basis, spread_rows)
    covariance = spread_rows.view(float) @ rows.view(float).T + np.eye(len(rows))
    inverse = linalg.lapack.dtrtri(linalg.cholesky(covariance, lower=True, check_finite=False), lower=True)[0]
    return inverse if basis is None else inverse @ basis


def _mix(real: Real, rows: Complex) -> Complex:
    """`real @ rows` at half the cost of a complex product."""
    return (real @ rows.view(float)).view(complex)
