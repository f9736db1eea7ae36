"""Where the main path is among its echoes, and how far that may be off.

Beside the path there are a few echoes of unknown place and power, and scattered power from all directions, which also
stands for elements that differ or are dead. A Gibbs sampler draws these in turn. Given them, the errors are Gaussian
and the model is linear in a small move of the path, so each round gives a Gaussian, and the posterior is their mixture.
"""

from dataclasses import dataclass

import numpy as np

from calibration.estimates import Complex, Real
from testbed.surface.direction.echo_prior import likely_echoes
from testbed.surface.direction.readings import ChannelSet, as_real, whitener
from testbed.surface.direction.strongest_path import BY_GAIN, BY_PHASE, USUAL_ECHO_POWER, Peak, path_columns
from testbed.surface.direction.wavefronts import Wavefronts, unit_vectors

ECHOES = 6
ECHO_POWERS = np.geomspace(1e-4, 0.5, 5)
"""The mean powers that an echo may have, over the path's own. Each is as likely as the others beforehand."""
LEAST_SCATTERED, MOST_SCATTERED = 1e-3, 100.0
"""The limits of the scattered power over the path's own. Between them, each decade is as likely beforehand."""
SCATTERED_MOVES, SCATTERED_STEP = 3, 0.6
"""Each round tries so many Metropolis moves of this standard deviation in the logarithm of the scattered power."""
CHAINS, SETTLING_ROUNDS, KEPT_ROUNDS = 4, 6, 12
"""There are several short chains, since one seldom leaves an arrangement of echoes that fits."""
DRAWS_A_ROUND = 200


@dataclass(frozen=True, eq=False)
class PlacePosterior:
    place: Real
    draws: Real
    """Places, (count, 3), as likely as the readings make them if the transmitter is where it is said to be."""
    share: float
    """The path's share of the power that the panel passes on at its delay."""
    strongest_echo: float
    """The power of the strongest echo over the path's."""


class _LinearFit:
    """A fit of real amounts of `columns` to `left`, under complex Gaussian errors with this covariance."""

    def __init__(self, columns: Complex, left: Complex, covariance: Complex) -> None:
        self.whiten = whitener(covariance)
        basis, self._triangle = np.linalg.qr(as_real(self.whiten @ columns))
        self.basis = basis[: len(left)] + 1j * basis[len(left) :]
        white = self.whiten @ left
        self._along = (self.basis.conj().T @ white).real
        self.residual = white - self.basis @ self._along
        volume = 2 * np.log(self.whiten.diagonal().real).sum() - np.log(np.abs(self._triangle.diagonal())).sum()
        self.log_evidence = volume - np.vdot(self.residual, self.residual).real

    def amounts(self, rng: np.random.Generator, count: int) -> Real:
        """Draws, (count, columns), in opposite pairs about the best fit."""
        noise = rng.normal(0, np.sqrt(0.5), (count // 2, len(self._along)))
        return np.linalg.solve(self._triangle, (self._along + np.vstack([noise, -noise])).T).T


class _MarkovChain:
    def __init__(self, peak: Peak, readings: ChannelSet, waves: Wavefronts, rng: np.random.Generator) -> None:
        self._readings, self._waves, self._rng = readings, waves, rng
        self._candidates = readings.signatures(waves, likely_echoes(peak.place, waves, rng))
        faults = readings.panel_faults(waves, waves.at(peak.place)[0])
        self._known = faults @ faults.conj().T + np.diag(readings.errors) / abs(peak.amplitude) ** 2
        self._echoes = np.zeros((len(readings), ECHOES), complex)
        self.echo_powers, self.scattered_power = np.zeros(ECHOES), USUAL_ECHO_POWER
        self._linearise(peak.place, peak.amplitude)

    def advance(self) -> Real:
        """Draw each echo and the scattered power anew, and return places that are drawn under those."""
        for echo in range(ECHOES):
            self._draw_echo(echo)
        amounts = self._draw_scattered_power().amounts(self._rng, DRAWS_A_ROUND)
        draws, mean = self._place + amounts[:, :3], amounts.mean(axis=0)
        # The next round is linear about this one's fit, unless that is too far for this one's line to be trusted.
        mean /= max(np.abs(mean[:3] / self._waves.steps).max(), 2 * np.hypot(mean[BY_GAIN], mean[BY_PHASE]), 1)
        self._linearise(self._place + mean[:3], self._amplitude * (1 + complex(mean[BY_GAIN], mean[BY_PHASE])))
        return draws

    def _linearise(self, place: Real, amplitude: complex) -> None:
        self._place, self._amplitude = place, amplitude
        self._columns = path_columns(self._readings, self._waves, place)
        self._left = self._readings.gains / amplitude - self._columns[:, BY_GAIN]

    def _fit(self, scattered_power: float) -> _LinearFit:
        covariance = self._known + scattered_power * self._readings.scattered + self._echoes @ self._echoes.conj().T
        return _LinearFit(self._columns, self._left, covariance)

    def _draw_scattered_power(self) -> _LinearFit:
        fit = self._fit(self.scattered_power)
        for factor in np.exp(self._rng.normal(0, SCATTERED_STEP, SCATTERED_MOVES)):
            if LEAST_SCATTERED <= factor * self.scattered_power <= MOST_SCATTERED:
                other = self._fit(factor * self.scattered_power)
                if fit.log_evidence - other.log_evidence < self._rng.exponential():
                    fit, self.scattered_power = other, factor * self.scattered_power
        return fit

    def _draw_echo(self, echo: int) -> None:
        """Weighs every place and power of one echo, with its gain integrated out."""
        self._echoes[:, echo] = 0
        fit = self._fit(self.scattered_power)
        white = fit.whiten.astype(np.complex64) @ self._candidates
        shared, matches = fit.basis.conj().T @ white, fit.residual.conj() @ white
        # The path's real unknowns can mimic one phase of an echo's gain better than the other, so it has two axes.
        skew = (shared**2).sum(axis=0)
        unshared = (np.abs(white) ** 2).sum(axis=0, dtype=float) - (np.abs(shared) ** 2).sum(axis=0) / 2
        sizes = np.maximum([unshared - np.abs(skew) / 2, unshared + np.abs(skew) / 2], 0)
        turned = matches * np.exp(-0.5j * np.angle(skew))
        squares = np.array([turned.real, turned.imag]) ** 2
        spreads = sizes + 1 / ECHO_POWERS[:, None, None]
        log_odds = (squares / spreads).sum(axis=1) - np.log(ECHO_POWERS[:, None] ** 2 * spreads.prod(axis=1)) / 2
        odds = np.exp(log_odds - log_odds.max()).cumsum()
        power, candidate = divmod(int(odds.searchsorted(self._rng.random() * odds[-1])), len(matches))
        self._echoes[:, echo] = np.sqrt(ECHO_POWERS[power]) * self._candidates[:, candidate]
        self.echo_powers[echo] = (squares[:, candidate] / spreads[power, :, candidate] ** 2).sum()


def posterior_of(peak: Peak, readings: ChannelSet, waves: Wavefronts, rng: np.random.Generator) -> PlacePosterior:
    draws, others, strongest = [], [], []
    for _ in range(CHAINS):
        chain = _MarkovChain(peak, readings, waves, rng)
        for _ in range(SETTLING_ROUNDS):
            chain.advance()
        for _ in range(KEPT_ROUNDS):
            draws.append(chain.advance())
            others.append(chain.scattered_power + chain.echo_powers.sum())
            strongest.append(chain.echo_powers.max())
    places = np.vstack(draws)
    return PlacePosterior(
        np.median(places, axis=0), places, float(1 / (1 + np.median(others))), float(np.median(strongest))
    )


def cramer_rao_deg(peak: Peak, readings: ChannelSet, waves: Wavefronts) -> float:
    """The least rms error of direction that these patterns allow with one path, a perfect panel and an exact `tx_m`.

    The meter's errors count as circular Gaussian noise, and the range and both complex gains as unknown.
    """
    noise = np.maximum(readings.errors / abs(peak.amplitude) ** 2, 1e-12)
    white = as_real(path_columns(readings, waves, peak.place) / np.sqrt(noise)[:, None])
    covariance = np.linalg.inv(2 * white.T @ white)[:2, :2]
    right, up, out = unit_vectors(peak.place)
    turning = np.vstack([np.eye(2), -np.array([right, up]) / max(out, 1e-3)])
    return float(np.degrees(np.sqrt(np.trace(turning @ covariance @ turning.T))))
