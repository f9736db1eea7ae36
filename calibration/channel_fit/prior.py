"""What a channel is expected to look like, with sizes that are learned from the readings.

The unknowns are one complex vector: the static path, the terms of the gain drift, the coupling in a column and in a
row, the errors of the states' reflections, then a weight per element. The weights are the main path, smoothly
deformed, plus scattered plane waves, plus a term of each element's own.
"""

import numpy as np

from calibration.channel_fit.aperture import Aperture, cached_parts
from calibration.estimates import Complex, Real

DRIFT_TERMS = 4
DRIFT = slice(1, 1 + DRIFT_TERMS)
COUPLING = slice(DRIFT.stop, DRIFT.stop + 2)
MOST_STATE_ERRORS = 6
"""A panel with 8 states needs this many. Fewer states use the first few, and the rest have no variance."""
STATE_ERRORS = slice(COUPLING.stop, COUPLING.stop + MOST_STATE_ERRORS)
WEIGHTS = slice(STATE_ERRORS.stop, None)
OVERSAMPLING = 2
FREE_ROUNDS, SLACK_RAD = 2, 0.25
"""The main path's front follows the fit freely at first, to leave the grid on which it was found. After that it follows
only what exceeds this phase, rms. A front that always followed would be held by no prior, and would fit the noise."""

# The variance of the main path's deformations over its power: its own size, then tilt, focus and coma.
_SHAPE_SHARE_BY_DEGREE = np.array([1.0, 0.04, 0.012, 0.0003])
STATE_ERROR = 0.2  # rms, of a reflection against the one that the layout states: about 10° and 1 dB
_OWN_SHARE, _SCATTERED_SHARE = 0.15, 0.8  # first guesses, as shares of what the main path leaves unexplained
_ECHO_TILT_UP, _STEEP_ECHO_ODDS = 0.4, 0.03  # echoes mostly come from about the main path's height
_DRIFT_GUESS = 0.003**2
_DRIFT_SHARES = 1.0 / np.arange(1, DRIFT_TERMS + 1) ** 2
# A wave's power over the average in its direction: most waves are absent, and a few are strong.
_WAVE_SIZES = np.array([0.15, 5.0, 60.0, 400.0])[:, None]
_WAVE_ODDS = np.array([1.0, 0.08, 0.006, 0.0004])[:, None]
# Coupling is slight or strong. It is strongest along the electric field, so more often in a column than in a row.
_COUPLING_SIZES = np.array([0.03, 0.3])[:, None]
_COUPLING_ODDS = np.array([[1.0, 1.0], [0.3, 0.03]])


def relearn(
    variance: Real | float, seen: Real | float, expected: Real | float, guess: Real | float, trust: float
) -> Real:
    """One fixed-point step of evidence maximisation for a variance, which `trust` readings' worth pull to `guess`.

    `seen` and `expected` are the fit's energy in this term, and its mean under the model, per unit variance.
    """
    pull = trust * np.sqrt(guess / variance)
    return variance * np.clip((variance * seen + pull) / (variance * expected + trust), 0.3, 3.0)


class ChannelPrior:
    """A zero-mean circular Gaussian. Variances are in units of the power that a random pattern reflects."""

    def __init__(
        self, aperture: Aperture, phase: Real, envelope: Complex, static: float, main: float, unexplained: float
    ) -> None:
        self.aperture = aperture
        self.phase, self.envelope = phase, envelope
        self.static, self.main = static, main
        self.drift = self._drift_guess = _DRIFT_GUESS
        self.coupling = np.average(_COUPLING_SIZES**2 * np.ones(2), axis=0, weights=_COUPLING_ODDS)
        """The variances of the coefficients in a column and in a row. Zeros leave coupling out of the model."""
        states = len(aperture.factors)
        self._state_errors = np.where(np.arange(MOST_STATE_ERRORS) < states - 2, STATE_ERROR**2 / states, 0)
        self.own = self._own_guess = _OWN_SHARE * unexplained
        self.scattered = self._scattered_guess = _SCATTERED_SHARE * unexplained
        _, up = aperture.tilts(OVERSAMPLING)
        self._grid = aperture.grid_shape(OVERSAMPLING)
        heights = _STEEP_ECHO_ODDS + np.exp(-0.5 * (up[:: self._grid[1]] / _ECHO_TILT_UP) ** 2)
        self._heights = self._heights_guess = heights / heights.sum() / self._grid[1]
        self._sizes = np.ones(up.size)
        self._rounds = 0
        self._refresh()

    def times(self, rows: Complex) -> Complex:
        """`rows @ covariance`, for rows of shape (n, unknowns)."""
        weights = rows[:, WEIGHTS]
        product = np.empty_like(rows)
        product[:, 0] = self.static * rows[:, 0]
        product[:, DRIFT] = self.drift * _DRIFT_SHARES * rows[:, DRIFT]
        product[:, COUPLING] = self.coupling * rows[:, COUPLING]
        product[:, STATE_ERRORS] = self._state_errors * rows[:, STATE_ERRORS]
        smooth = weights @ self._main_shapes.T
        for part in cached_parts(len(rows), self._spectrum.size):
            waves = self.aperture.respond(weights[part] * self._front, OVERSAMPLING)
            waves *= self._spectrum
            product[part, WEIGHTS] = (
                self.aperture.superpose(waves, OVERSAMPLING) * self._front.conj()
                + smooth[part] @ self._main_shapes.conj()
                + self.own / weights.shape[1] * weights[part]
            )
        return product

    def weight_variances(self) -> Real:
        return self._spectrum.sum() + _energy(self._main_shapes).sum(axis=0) + self.own / self.phase.size

    def draw(self, count: int, rng: np.random.Generator) -> Complex:
        """(count, unknowns)"""

        def normal(size: int) -> Complex:
            return rng.standard_normal((count, 2 * size)).view(complex) / np.sqrt(2)

        size = self.phase.size
        waves = self.aperture.superpose(normal(self._spectrum.size) * np.sqrt(self._spectrum), OVERSAMPLING)
        weights = (
            waves.conj() * self._front
            + normal(len(self._main_shapes)) @ self._main_shapes
            + np.sqrt(self.own / size) * normal(size)
        )
        spreads = np.sqrt([self.static, *self.drift * _DRIFT_SHARES, *self.coupling, *self._state_errors])
        return np.hstack([spreads * normal(len(spreads)), weights])

    def learn(self, rows: Complex, innovations: Real, weights: Complex) -> None:
        """Move towards higher evidence, given whitened observations and the fitted element `weights`."""
        scores = innovations @ rows
        seen, expected = _energy(scores) / 2, _energy(rows).sum(axis=0) / 2
        self.drift = float(
            relearn(self.drift, seen[DRIFT] @ _DRIFT_SHARES, expected[DRIFT] @ _DRIFT_SHARES, self._drift_guess, 3)
        )
        if self.coupling.any():
            self.coupling = _likely_variances(
                self.coupling, seen[COUPLING], expected[COUPLING], _COUPLING_SIZES**2, _COUPLING_ODDS
            )
        self.own = float(relearn(self.own, seen[WEIGHTS].mean(), expected[WEIGHTS].mean(), self._own_guess, 2))
        self._learn_spectrum(self._wave_energies(scores[None]) / 2, self._wave_energies(rows) / 2)
        self._follow_main_path(weights)
        self._refresh()

    def _wave_energies(self, rows: Complex) -> Real:
        """Each scattered wave's energy, summed over `rows`. They only steer the variances, so single precision does."""
        energies = np.zeros(self._spectrum.size)
        for part in cached_parts(len(rows), energies.size):
            shown = (rows[part, WEIGHTS] * self._front).astype(np.complex64)
            energies += _energy(self.aperture.respond(shown, OVERSAMPLING)).sum(axis=0)
        return energies

    def _learn_spectrum(self, seen: Real, expected: Real) -> None:
        averages = self._spectrum / self._sizes
        sizes = _likely_variances(self._spectrum, seen, expected, _WAVE_SIZES * averages, _WAVE_ODDS) / averages

        shares = self._spectrum / self.scattered
        by_height = [(shares * energy).reshape(self._grid).sum(axis=1) for energy in (seen, expected)]
        scattered = float(relearn(self.scattered, by_height[0].sum(), by_height[1].sum(), self._scattered_guess, 2))
        seen_here, expected_here = (self.scattered * _smooth(energy) / self._heights for energy in by_height)
        heights = relearn(self._heights, seen_here, expected_here, self._heights_guess, 1)
        self._heights = heights / heights.sum() / self._grid[1]
        self.scattered = scattered
        self._sizes = np.sqrt(self._sizes * sizes)  # neighbouring waves overlap, so a full step would oscillate

    def _follow_main_path(self, weights: Complex) -> None:
        """Take the smooth part of the fitted phase error into the main path's front."""
        amounts = self.aperture.shapes @ (weights * (self.envelope * self._front).conj())
        turns = (amounts[1:] * amounts[0].conj()).imag / (np.sum(_energy(amounts)) + 1e-300)
        self._rounds += 1
        if self._rounds > FREE_ROUNDS:
            turns *= max(0.0, 1 - SLACK_RAD / (float(np.linalg.norm(turns)) + 1e-300))
        self.phase = self.phase + turns @ self.aperture.shapes[1:] / self.aperture.shapes[0, 0]
        self.main = max(float(np.sum(_energy(amounts))), 0.5 * self.main)

    def _refresh(self) -> None:
        self._front = np.exp(1j * self.phase)
        spread = np.sqrt(self.main * _SHAPE_SHARE_BY_DEGREE[self.aperture.shape_degrees])
        self._main_shapes = spread[:, None] * self.aperture.shapes * (self.envelope * self._front)
        self._spectrum = self.scattered / self.phase.size * np.repeat(self._heights, self._grid[1]) * self._sizes


def _likely_variances(variances: Real, seen: Real, expected: Real, trials: Real, odds: Real) -> Real:
    """For each term, the mean of its `trials`, (trials, terms), by their `odds` times their evidence."""
    # What the readings say of each term with its own variance taken out of the model. It has two real parts.
    left_out = 1 / np.maximum(1 - variances * expected / 2, 0.02)
    precision, evidence = expected / 2 * left_out, seen / 2 * left_out**2
    log_odds = evidence * trials / (1 + precision * trials) - np.log1p(precision * trials)
    odds = odds * np.exp(log_odds - log_odds.max(axis=0))
    return (odds * trials).sum(axis=0) / odds.sum(axis=0)


def _energy(values: Complex) -> Real:
    return values.real**2 + values.imag**2


def _smooth(values: Real) -> Real:
    return values + (np.roll(values, 1) + np.roll(values, -1)) / 2
