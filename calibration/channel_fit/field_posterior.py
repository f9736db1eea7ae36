"""The channel given complex readings. Each is two linear observations, so only the coupling needs linearising."""

import numpy as np

from calibration.channel_fit.main_path import Candidates
from calibration.channel_fit.posterior import LEAST_FREEDOM, OUTLIER_SIGMAS, Posterior, drift_columns
from calibration.channel_fit.prior import DRIFT
from calibration.channel_fit.states import Factors
from calibration.estimates import Complex, Real


class FieldPosterior(Posterior):
    """A `Posterior` whose `amplitudes` are complex fields, of the order of 1. Variances are those of each part."""

    jitter_guess = 0.015**2  # 0.13 dB, or 0.9°

    def _first_guess(self, candidates: Candidates, shown: Factors, amplitudes: Real) -> tuple[complex, Complex, float]:
        weights = candidates.amplitude[0] * candidates.waves()[0]
        return candidates.static[0], weights, float(candidates.misfit[0]) + 1e-7

    def _is_mirrored(self) -> bool:
        return False

    def _step(self, design: Complex, offsets: Complex, drift_shapes: Real, amplitudes: Real) -> None:
        fields, powers = amplitudes, np.abs(amplitudes) ** 2
        variances = self.noise + self.jitter * powers + self._excess
        scale = 1 / np.sqrt(variances)
        design[:, DRIFT] = drift_columns(fields, drift_shapes, influence=powers / variances)  # of the phase too
        rows, observed = scale[:, None] * design, scale * (fields + offsets)
        before = self._condition(np.vstack([rows, -1j * rows]), np.append(observed.real, observed.imag))[: len(rows)]

        explained = (rows @ self._gains.conj().T).real
        free = np.clip(1 - before + (explained**2).sum(axis=1), LEAST_FREEDOM, 1)  # one minus the leverage
        residual = observed - rows @ self.mean
        self.surprises = np.abs(residual) / free / scale
        self._excess = np.maximum((self.surprises / OUTLIER_SIGMAS) ** 2 / 2 - (variances / free - self._excess), 0)
        self._learn_noise(np.abs(residual) ** 2 / variances, 2 * free / variances, powers)
