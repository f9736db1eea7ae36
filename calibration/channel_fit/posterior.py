"""The channel given power readings, as a Gaussian that is refined by linearising each reading around it.

A reading fixes the field's length and not its angle. Along the field's predicted angle it is a linear observation,
with extra noise where that angle is in doubt.
"""

import numpy as np
from scipy import linalg, special

from calibration.channel_fit.aperture import Aperture
from calibration.channel_fit.channel import ChannelFit
from calibration.channel_fit.main_path import Candidates
from calibration.channel_fit.optimum import Complex, Real
from calibration.channel_fit.prior import DRIFT, DRIFT_TERMS, WEIGHTS, ChannelPrior, relearn

OUTLIER_SIGMAS = 3.5


class Posterior:
    """Starts from one candidate path. Call `refine` with all readings so far, as often as time allows."""

    def __init__(self, aperture: Aperture, candidates: Candidates, choice: int = 0) -> None:
        phase, envelope = candidates.phase[choice], candidates.envelope
        weights = candidates.amplitude[choice] * envelope * np.exp(1j * phase)
        static = candidates.static[choice]
        unexplained = 2 * candidates.misfit[choice] + 1e-7 * static**2
        main = float(np.vdot(weights, weights).real) + 0.1 * unexplained
        self.prior = ChannelPrior(aperture, phase, envelope, static**2 + 4 * (main + unexplained), main, unexplained)
        self.mean: Complex = np.concatenate([[static], np.zeros(DRIFT_TERMS), weights])
        self.noise = self._noise_guess = 0.2 * unexplained
        """Variance of an amplitude reading: this, plus `jitter` times its power."""
        self.jitter = self._jitter_guess = 0.007**2
        self.log_evidence = -np.inf
        self._first_doubt = unexplained / 2
        self._doubt = np.empty(0)  # of each reading: variance of the fitted field across its own direction
        self._foreseen = np.empty(0)  # of each reading: its amplitude as the others predict it
        self._excess = np.empty(0)  # of each reading: variance added because it is an outlier

    @property
    def static(self) -> complex:
        return complex(self.mean[0])

    @property
    def weights(self) -> Complex:
        return self.mean[WEIGHTS]

    def refine(self, signs: Real, amplitudes: Real, steps: int) -> None:
        """`signs` is (readings, elements) of ±1 in the order read, and begins with the rows of the previous call."""
        fresh = len(signs) - len(self._doubt)
        self._doubt = np.append(self._doubt, np.full(fresh, self._first_doubt))
        self._excess = np.append(self._excess, np.zeros(fresh))
        design = np.hstack([np.ones((len(signs), 1)), np.zeros((len(signs), DRIFT_TERMS)), signs])
        self._foreseen = np.append(self._foreseen, np.abs(design[len(signs) - fresh :] @ self.mean))
        drift_shapes = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(signs)), DRIFT_TERMS)[:, 1:]
        for _ in range(steps):
            if np.isfinite(self.log_evidence):
                self.prior.learn(self._white_rows, self._innovations, self.weights)
            self._step(design, drift_shapes, amplitudes)

    def deviations(self, count: int, rng: np.random.Generator) -> Complex:
        """Draws of the unknowns minus their mean, (count, unknowns)."""
        draws = self.prior.draw(count, rng)
        noise = rng.standard_normal((count, self._whitener.shape[1])) @ self._whitener.T
        return draws - _mix((draws @ self._white_rows.T).real + noise, self._gains).conj()

    def weight_variances(self) -> Real:
        """Expected squared error of each element's weight."""
        return np.maximum(self.prior.weight_variances() - (np.abs(self._gains[:, WEIGHTS]) ** 2).sum(axis=0), 0)

    def channel(self, unit_power: float) -> ChannelFit:
        """The fit, given the power that an amplitude of 1 stands for."""
        aperture, unit = self.prior.aperture, np.sqrt(unit_power)
        weights = unit * self.weights * np.exp(-1j * np.angle(self.static))
        phase, focus = self.prior.phase, aperture.focus_phase(np.ones(1))[0]
        if phase @ (focus - focus.mean()) < 0:
            weights, phase = weights.conj(), -phase
        arrays = (weights, unit * np.sqrt(self.weight_variances()), phase)
        return ChannelFit(float(unit * abs(self.static)), *(array.reshape(aperture.layout.shape) for array in arrays))

    def _step(self, design: Real, drift_shapes: Real, amplitudes: Real) -> None:
        field = design @ self.mean.real + 1j * (design @ self.mean.imag)
        along, spread = _project_on_uncertain_angle(amplitudes, np.abs(field), self._doubt)
        usual = self.noise + self.jitter * np.abs(field) ** 2 + spread
        variances = usual + self._excess
        rows = np.exp(-1j * np.angle(field))[:, None] * design
        # Turning every unknown by one angle changes no reading, so one more row pins that angle.
        anchor = -1j * (amplitudes @ rows) / np.sqrt(np.sum(amplitudes**2) * variances.mean() + 1e-300)
        scale = 1 / np.sqrt(variances)
        # Drift must not stand in for the channel's own size, nor scale with a reading's own noise.
        influence = (scale * self._foreseen) ** 2 + 1e-300
        rows[:, DRIFT] = self._foreseen[:, None] * (drift_shapes - influence @ drift_shapes / influence.sum())
        rows = np.vstack([scale[:, None] * rows, anchor])
        observed = np.append(scale * along, 0)

        spread_rows = self.prior.times(rows) / 2
        self._whitener, log_determinant = _whitener(rows, spread_rows, observed)
        self._white_rows, self._gains = _mix(self._whitener, rows), _mix(self._whitener, spread_rows)
        self._innovations = self._whitener @ observed
        self.mean = (self._innovations @ self._gains).conj()
        self.log_evidence = np.log(scale).sum() - (log_determinant + self._innovations @ self._innovations) / 2

        before = np.einsum("ij,ij->i", spread_rows.view(float), rows.view(float))[:-1]
        explained = rows[:-1] @ self._gains.conj().T
        self._doubt = np.maximum(before - (explained.imag**2).sum(axis=1), 1e-6) * variances
        free = np.clip(1 - before + (explained.real**2).sum(axis=1), 1e-9, 1)
        residual = (observed - (rows @ self.mean).real)[:-1]
        self._learn_noise(residual**2 / variances, free / variances, np.abs(field) ** 2)
        self._foreseen = np.clip(along - residual / free / scale, 0, 2 * amplitudes)
        # A reading's error against the fit of all the others, beyond what their doubt and its noise account for.
        self._excess = np.maximum(
            (residual / free) ** 2 * variances / OUTLIER_SIGMAS**2 - (variances / free - self._excess), 0
        )

    def _learn_noise(self, seen: Real, expected: Real, powers: Real) -> None:
        self.noise = max(
            float(relearn(self.noise, seen.sum(), expected.sum(), self._noise_guess, 0.5)),
            1e-9 * (self.prior.static + self.prior.main),
        )
        self.jitter = float(relearn(self.jitter, seen @ powers, expected @ powers, self._jitter_guess, 0.5))


def _project_on_uncertain_angle(amplitudes: Real, predicted: Real, doubt: Real) -> tuple[Real, Real]:
    """Mean and variance of a field's part along its predicted direction, when the angle between is von Mises."""
    concentration = np.clip(amplitudes * predicted / doubt, 1e-6, 1e5)
    cosine = special.i1e(concentration) / special.i0e(concentration)
    return amplitudes * cosine, amplitudes**2 * np.maximum(1 - cosine / concentration - cosine**2, 0)


def _whitener(rows: Complex, spread_rows: Complex, observed: Real) -> tuple[Real, float]:
    """A matrix that makes the observations independent with unit variance, and their covariance's log determinant."""
    basis = None
    if len(rows) > 2.5 * rows.shape[1]:
        # With more readings than unknowns, a few combinations of them say everything: time stays linear in readings.
        basis = linalg.qr(np.column_stack([rows.view(float), observed]), mode="economic", check_finite=False)[0].T
        rows, spread_rows = _mix(basis, rows), _mix(basis, spread_rows)
    factor = linalg.cholesky(_inner(spread_rows, rows) + np.eye(len(rows)), lower=True, check_finite=False)
    inverse = linalg.lapack.dtrtri(factor, lower=True)[0]
    return inverse if basis is None else inverse @ basis, 2 * float(np.log(np.diag(factor)).sum())


def _mix(real: Real, rows: Complex) -> Complex:
    """`real @ rows` at half the cost of a complex product."""
    return (real @ np.ascontiguousarray(rows).view(float)).view(complex)


def _inner(left: Complex, right: Complex) -> Real:
    """`Re(left @ right.conj().T)`"""
    return np.ascontiguousarray(left).view(float) @ np.ascontiguousarray(right).view(float).T
