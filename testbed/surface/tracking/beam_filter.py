"""Where the receiver is and how it moves, from one amplitude after another: a particle filter of Kalman filters.

The field is the panel's, times a gain, plus two that no pattern changes. One of those keeps its phase against the
panel's. The other, such as the direct path, spins as the receiver moves. Each particle is a history of sudden events
(a change of pace, of spin or of gain), and holds an extended Kalman filter for everything that changes smoothly.
"""

import numpy as np

from calibration.estimates import Complex, Real
from firmware_interface.layout import Pattern
from testbed.surface.tracking.beam import Beam

PARTICLES = 128
PACES = np.array([0.0, 0.25, 0.8, 2.4])
"""How far the receiver's velocity wanders in a second, in m/s: standing, strolling, walking, and turning sharply."""
USUAL_SPEED_M_PER_S = 1.2
STOPPING_S = 0.025
"""A particle that stands loses its speed in this time."""

PACE_EVENTS_PER_S, SPIN_EVENTS_PER_S, GAIN_EVENTS_PER_S = 3.0, 3.0, 0.01
"""How often the receiver changes its pace, the other paths their spin, and a passer-by the gain."""
MOST_EVENT_CHANCE = 0.5
"""However long a pause between two readings, some particles go on without an event."""
TRIED_SHARE = 0.06
"""This share of the particles tries each kind of event at each reading. Their weights make up for the excess."""
SPIN_PER_MOVE = 0.8
"""How far two paths' lengths usually change against each other, over the receiver's move."""
NEW_SPIN_SPREAD = 0.15
"""How well a spin is taken as known after an event, as a share of the usual one."""
GAIN_JUMP = 0.4
"""The standard deviation of a sudden change of the gain, as a share of it."""

# These fields are shares of the beam's own.
GAIN_DRIFT, STEADY_DRIFT, SPINNING_DRIFT = 0.04, 0.04, 0.12
"""How far the gain, the steady field and the spinning one wander in a second, while the receiver moves."""
SHIFT_DRIFT_RAD = 0.15
"""How far each shift wanders beyond its rate in a second, as echoes come and go and the first fit has errors."""
STANDING_DRIFT_SHARE = 0.1
"""While the receiver stands, all of these wander by this share as much."""
USUAL_OTHERS = 0.1
"""The size of a spinning or steady field of which nothing is known."""
LEAST_NOISE = 0.025
"""The echoes and the panel's faults leave this much of a reading unexplained. More is learned."""
NOISE_READINGS = 30
"""The noise is learned over about this many readings."""
NOISE_FREEDOM = 5
"""The degrees of freedom of the noise's Student's t, whose tails forgive a burst of interference."""

# How well the start is known, where the receiver has stood for the opening and where a sweep has hit on it.
STANDING_SHIFT_RAD, FOUND_SHIFT_RAD = 0.08, 0.4
STANDING_GAIN, FOUND_GAIN = 0.05, 0.25

PROBE_SPREADS = 1.3
"""A pattern aims beside the estimate by this many of its standard deviations."""
LEAST_PROBE_RAD, MOST_PROBE_RAD = 0.22, 0.45
"""The limits of that offset. An offset of x radians costs 4.3 x² dB."""
PROBE_PREFERENCE = 0.5
"""Probes favour a shape by this power of how fast it changes."""
PHASE_PROBE_COST = 0.015
"""The share of the field that is given up to learn the phase of the other paths."""
MOST_PHASE_PROBE_RAD = 1.0
"""The beam is never turned further against the other paths, however weak they are."""

# The places in a particle's state. A field is (real, imaginary), and the shifts and their rates follow.
_GAIN, _SPIN, _STEADY, _SPINNING = 0, 1, slice(2, 4), slice(4, 6)


class BeamFilter:
    """The estimate of where the beam must aim. Make one with `standing` or `found`.

    Shifts are those of `Moves`, and the fields in the state are multiples of the amplitude `unit`.
    """

    def __init__(self, beam: Beam, rng: np.random.Generator, unit: float) -> None:
        self._beam, self._rng, self._unit = beam, rng, unit
        count = len(beam.moves.shapes)
        self._shift = slice(_SPINNING.stop, _SPINNING.stop + count)
        self._rate = slice(self._shift.stop, self._shift.stop + count)
        self._usual_spin_rad_per_s = SPIN_PER_MOVE * beam.moves.wavenumber * USUAL_SPEED_M_PER_S
        self._means = np.zeros((PARTICLES, self._rate.stop))
        self._covariances = np.zeros((PARTICLES, self._rate.stop, self._rate.stop))
        self._paces = np.zeros(PARTICLES)
        self._noises = np.zeros(PARTICLES)
        self._weights = np.full(PARTICLES, 1 / PARTICLES)
        self._mirrored_probe: Real | None = None

    @classmethod
    def standing(cls, beam: Beam, rng: np.random.Generator, others: float) -> "BeamFilter":
        """The receiver is where `beam` was fitted, and gets the field `others` whatever the pattern."""
        made = cls(beam, rng, beam.amplitude)
        others /= beam.amplitude
        made._means[:, _GAIN], made._means[:, _SPINNING.start] = 1.0, others
        spreads, split = np.zeros(made._rate.stop), np.zeros((2, made._rate.stop))
        spreads[_GAIN], spreads[_STEADY], spreads[made._shift] = STANDING_GAIN, LEAST_NOISE, STANDING_SHIFT_RAD
        split[:, _STEADY], split[:, _SPINNING] = np.eye(2), -np.eye(2)  # it is not known how much of `others` will spin
        made._covariances += np.diag(spreads**2) + max(USUAL_OTHERS, others / 2) ** 2 * split.T @ split
        made._noises += LEAST_NOISE**2
        return made

    @classmethod
    def found(cls, beam: Beam, rng: np.random.Generator, shift: Real, field: float, others: float) -> "BeamFilter":
        """The receiver is near `shift`, and may be under way. The beam adds about `field`, to `others` of any phase."""
        made = cls(beam, rng, field)
        others /= field
        made._paces = rng.choice(PACES[1:], PARTICLES)
        made._means[:, _GAIN], made._means[:, made._shift] = 1.0, shift
        made._means[:, _SPIN] = rng.normal(0, made._usual_spin_rad_per_s, PARTICLES)
        made._means[:, _SPINNING.start] = others
        spreads = np.zeros(made._rate.stop)
        spreads[_GAIN], spreads[_SPIN] = FOUND_GAIN, NEW_SPIN_SPREAD * made._usual_spin_rad_per_s
        spreads[_STEADY], spreads[_SPINNING] = USUAL_OTHERS, others
        spreads[made._shift], spreads[made._rate] = FOUND_SHIFT_RAD, USUAL_SPEED_M_PER_S * beam.moves.rad_per_m
        made._covariances += np.diag(spreads**2)
        made._noises += (2 * LEAST_NOISE) ** 2
        return made

    @property
    def field(self) -> float:
        """The amplitude that a beam on the receiver adds."""
        return self._unit * self.gain

    @property
    def gain(self) -> float:
        return float(self._weights @ abs(self._means[:, _GAIN]))

    @property
    def shift(self) -> Real:
        return self._weights @ self._means[:, self._shift]

    @property
    def rate(self) -> Real:
        """The rate of change of the shift, in radians a second."""
        return self._weights @ self._means[:, self._rate]

    @property
    def shift_covariance(self) -> Real:
        apart = self._means[:, self._shift] - self.shift
        own = np.tensordot(self._weights, self._covariances[:, self._shift, self._shift], 1)
        return own + (self._weights * apart.T) @ apart

    def next_pattern(self, ahead_s: float) -> Pattern:
        """The pattern for a reading `ahead_s` after the last. Its phase and aim are a little off, to show errors."""
        spun = _complex(self._means[:, _SPINNING]) * np.exp(1j * self._means[:, _SPIN] * ahead_s)
        others = self._weights @ (_complex(self._means[:, _STEADY]) + spun) / (self.gain + 1e-9)
        # Turning the beam by t against the other paths costs t**2 / 2 of the weaker of the two.
        turn_rad = min(np.sqrt(2 * PHASE_PROBE_COST * (1 + abs(others)) / (abs(others) + 1e-9)), MOST_PHASE_PROBE_RAD)
        turned = others * np.exp(1j * turn_rad * self._rng.choice([-1, 1]))
        return self._beam.pattern(self.shift + self.rate * ahead_s + self._next_probe(), turned)

    def _next_probe(self) -> Real:
        """The next offset of the aim. They come in opposite pairs, mostly along uncertain shapes that change fast."""
        if (probe := self._mirrored_probe) is not None:
            self._mirrored_probe = None
            return probe
        covariance = self.shift_covariance
        draw = np.linalg.cholesky(covariance) @ self._rng.standard_normal(len(covariance))
        draw *= self._beam.moves.rad_per_m**PROBE_PREFERENCE
        size_rad = np.clip(PROBE_SPREADS * np.sqrt(covariance.trace()), LEAST_PROBE_RAD, MOST_PROBE_RAD)
        probe = size_rad * draw / np.linalg.norm(draw)
        self._mirrored_probe = -probe
        return probe

    def advance(self, elapsed_s: float) -> None:
        """Predict the state `elapsed_s` later."""
        self._resample()
        self._draw_events(elapsed_s)
        means, is_moving = self._means, self._paces > 0
        every = np.arange(means.shape[1])
        shift, rate = every[self._shift], every[self._rate]
        change = np.tile(np.eye(len(every)), (PARTICLES, 1, 1))
        change[:, shift, rate] = elapsed_s
        kept = np.where(is_moving, 1.0, np.exp(-elapsed_s / STOPPING_S))
        change[:, rate, rate], change[:, _SPIN, _SPIN] = kept[:, None], kept
        cosine, sine = np.cos(means[:, _SPIN] * elapsed_s), np.sin(means[:, _SPIN] * elapsed_s)
        change[:, _SPINNING, _SPINNING] = np.array([[cosine, -sine], [sine, cosine]]).transpose(2, 0, 1)
        self._means = (change @ means[:, :, None])[:, :, 0]
        # An error of the spin turns the field, which moves it at a right angle to itself.
        change[:, _SPINNING, _SPIN] = elapsed_s * self._means[:, _SPINNING][:, ::-1] * [-1, 1]
        self._covariances = change @ self._covariances @ change.transpose(0, 2, 1)
        self._covariances[:, every, every] += elapsed_s * self._drifts() ** 2

    def _drifts(self) -> Real:
        """How far each part of each particle's state wanders in a second."""
        moves, drifts = self._beam.moves, np.zeros_like(self._means)
        drifts[:, _GAIN], drifts[:, _STEADY], drifts[:, _SPINNING] = GAIN_DRIFT, STEADY_DRIFT, SPINNING_DRIFT
        drifts *= self.gain
        drifts[:, self._shift] = SHIFT_DRIFT_RAD
        drifts *= np.where(self._paces > 0, 1.0, STANDING_DRIFT_SHARE)[:, None]
        drifts[:, _SPIN] = SPIN_PER_MOVE * moves.wavenumber * self._paces
        drifts[:, self._rate] = np.outer(self._paces, moves.rad_per_m)
        return drifts

    def update(self, pattern: Pattern, amplitude: float) -> None:
        """Weigh the particles by a reading, and correct each one's Kalman filter."""
        expected, slopes, blur_variances = self._expect(pattern)
        cross_covariances = (self._covariances @ slopes[:, :, None])[:, :, 0]
        noises = self._noises + blur_variances
        variances = (slopes * cross_covariances).sum(axis=1) + noises
        errors = amplitude / self._unit - expected
        surprises = errors**2 / variances
        log_likelihoods = -(NOISE_FREEDOM + 1) / 2 * np.log1p(surprises / NOISE_FREEDOM) - np.log(variances) / 2
        self._reweigh(np.exp(log_likelihoods - log_likelihoods.max()))
        # Under Student's t, a surprising reading is one with more noise.
        trust = (NOISE_FREEDOM + 1) / (NOISE_FREEDOM + surprises)
        kalman_gains = cross_covariances / (variances + noises * np.maximum(1 / trust - 1, 0))[:, None]
        self._means += kalman_gains * errors[:, None]
        self._covariances -= kalman_gains[:, :, None] * cross_covariances[:, None, :]
        self._noises *= 1 + (trust * surprises - 1) / NOISE_READINGS
        self._noises = np.maximum(self._noises, (LEAST_NOISE * self.gain) ** 2)

    def _expect(self, pattern: Pattern) -> tuple[Real, Real, Real]:
        """Each particle's amplitude, its slopes by the state, and the variance that the slopes miss."""
        means, gains = self._means, self._means[:, _GAIN]
        panel, by_shift = self._beam.fields_and_slopes(pattern, means[:, self._shift])
        # An error of aim weakens the beam whichever way it lies.
        kept = np.exp(-np.einsum("pii->p", self._covariances[:, self._shift, self._shift]) / 2)
        fields = gains * kept * panel + _complex(means[:, _STEADY]) + _complex(means[:, _SPINNING])
        back = np.exp(-1j * np.angle(fields))
        slopes = np.zeros_like(means)
        slopes[:, _GAIN] = (back * kept * panel).real
        slopes[:, _STEADY] = slopes[:, _SPINNING] = np.column_stack([back.real, -back.imag])
        slopes[:, self._shift] = ((gains * back)[:, None] * by_shift).real
        return abs(fields), slopes, (gains * abs(panel) * kept * (1 - kept)) ** 2

    def _reweigh(self, factors: Real) -> None:
        weights = self._weights * factors + np.finfo(float).tiny
        self._weights = weights / weights.sum()

    def _resample(self) -> None:
        if 1 / (self._weights**2).sum() < PARTICLES / 2:
            points = (self._rng.random() + np.arange(PARTICLES)) / PARTICLES
            kept = np.searchsorted(self._weights.cumsum()[:-1], points)
            self._means, self._covariances = self._means[kept], self._covariances[kept]
            self._paces, self._noises = self._paces[kept], self._noises[kept]
            self._weights = np.full(PARTICLES, 1 / PARTICLES)

    def _draw_events(self, elapsed_s: float) -> None:
        """Give some particles a new pace, a new spin, or a doubt about their gain."""
        rng, rates = self._rng, np.array([[PACE_EVENTS_PER_S], [SPIN_EVENTS_PER_S], [GAIN_EVENTS_PER_S]])
        chances = np.minimum(rates * elapsed_s, MOST_EVENT_CHANCE)
        tried = np.maximum(chances, TRIED_SHARE)
        happens = rng.random((len(rates), PARTICLES)) < tried
        paced, spun, shaded = happens
        self._reweigh(np.where(happens, chances / tried, (1 - chances) / (1 - tried)).prod(axis=0))
        self._paces[paced] = rng.choice(PACES, paced.sum())
        spun &= self._paces > 0
        self._means[spun, _SPIN] += rng.normal(0, self._usual_spin_rad_per_s, spun.sum())
        self._covariances[spun, _SPIN, _SPIN] += (NEW_SPIN_SPREAD * self._usual_spin_rad_per_s) ** 2
        self._covariances[spun, _SPINNING, _SPINNING] += (USUAL_OTHERS * self.gain) ** 2 * np.eye(2)
        self._covariances[shaded, _GAIN, _GAIN] += (GAIN_JUMP * self.gain) ** 2


def _complex(parts: Real) -> Complex:
    return parts[:, 0] + 1j * parts[:, 1]
