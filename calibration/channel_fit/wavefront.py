"""The main path's wavefront: as the tape measure gives it, and as it is followed outward on a wide panel."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from calibration.channel_fit.aperture import Aperture
from calibration.channel_fit.channel import ChannelFit
from calibration.channel_fit.main_path import BEAM_POWER, MAIN_OVER_REST, Candidates
from calibration.channel_fit.posterior import OUTLIER_SIGMAS
from calibration.channel_fit.states import Factors, state_factors
from calibration.estimates import Complex, Real
from firmware_interface.layout import BenchGeometry, PanelLayout, wavelength_m

LEAST_COSINE = 0.1
"""No element is taken to be wholly outside an antenna's beam."""

# Powers of (right, up), by rising degree. The phase needs them all, and the level those up to the second degree.
_POWERS = np.array([(degree - up, up) for degree in range(5) for up in range(degree + 1)])
_DEGREES = _POWERS.sum(axis=1)
_LEVEL_TERMS = int(np.sum(_DEGREES <= 2))
PART_ERRORS_RAD = (1.0, 1.0, 0.8)
"""The errors of the phase found on the first part: its constant, and its tilt and focus at that part's edge."""
PATH_TERMS = (0.15, 0.1)
"""The usual third and fourth terms in the series of a path's length, in units of the antennas' distance."""
LEVEL_ERRORS = (0.5, 1.0, 2.0)
"""The errors of the level's logarithm: its constant, its slope and its taper, in the same units."""
GAIN_ERROR = 0.02
"""An amplitude's relative error from jitter, drift and coupling, none of which this fit has terms for."""
NOISE_SHARE = 0.5
"""This share of what the first part's path left unexplained is taken for noise."""
STEPS, LARGEST_STEP_RAD = 4, 0.5
"""The Gauss-Newton steps in each refinement. One that changes the front by more than this, rms, is shortened."""


def bench_channel(layout: PanelLayout, frequency_hz: float, bench: BenchGeometry) -> ChannelFit:
    """The direct path between antennas that stand where `bench` says, and are aimed at the panel's centre."""
    elements_m, phase, envelope = layout.element_positions_m(), np.zeros(layout.size), np.ones(layout.size)
    for antenna_m in np.array([bench.tx_m, bench.rx_m]):
        rays_m = antenna_m - elements_m
        lengths_m = np.linalg.norm(rays_m, axis=1)
        cosines = rays_m @ antenna_m / lengths_m / np.linalg.norm(antenna_m)
        phase -= 2 * np.pi / wavelength_m(frequency_hz) * (lengths_m - lengths_m.mean())
        envelope *= np.maximum(cosines, LEAST_COSINE) ** BEAM_POWER / lengths_m
    return _one_path(layout, envelope, phase)


def _one_path(layout: PanelLayout, envelope: Real, phase: Real) -> ChannelFit:
    weights = (envelope * np.exp(1j * phase)).reshape(layout.shape)
    return ChannelFit(0.0, weights, np.zeros(layout.shape), phase.reshape(layout.shape), state_factors(layout))


class Wavefront:
    """One path whose phase and log level are polynomials over the panel, with a Gaussian doubt about each term.

    It starts from `found`, the path on the elements `part` while all others were held. Readings are given by their
    `changes`, (readings, elements): each element's factor less the one at which it is held. So an element that has
    never changed does not enter the fit, however wrong the front is there.
    """

    def __init__(self, aperture: Aperture, part: NDArray[np.intp], found: Candidates, held: Factors) -> None:
        self._layout = aperture.layout
        places_m = np.column_stack([aperture.right_m, aperture.up_m])
        # The antennas are taken to be about a panel's width away, which is as near as they are likely to come.
        places = (places_m - places_m[part].mean(axis=0)) / aperture.width_m
        monomials = np.prod(places[:, None] ** _POWERS, axis=2)
        self._shapes: Complex = np.hstack([1j * monomials, monomials[:, :_LEVEL_TERMS]])
        """What each term adds to the logarithm of each weight, (elements, terms)."""

        part_edge, width_rad = np.abs(places[part]).max(), 2 * np.pi * aperture.width_m / aperture.wavelength_m
        by_degree = np.append(PART_ERRORS_RAD / part_edge ** np.arange(3), width_rad * np.array(PATH_TERMS))
        errors = np.append(by_degree[_DEGREES], np.array(LEVEL_ERRORS)[_DEGREES[:_LEVEL_TERMS]])
        amplitude = found.amplitude[0]
        phase = found.phase[0] + np.angle(amplitude)
        level = np.log(np.abs(amplitude * found.envelope[0]) + 1e-30)
        phase_terms = _least_terms(monomials[part], phase, errors[: len(_POWERS)])
        level_terms = _least_terms(monomials[part, :_LEVEL_TERMS], level, errors[len(_POWERS) :])

        # The last two unknowns are the parts of the field of the held pattern.
        held_field = found.static[0] + held[part] @ np.exp(level + 1j * phase)
        held_error = abs(amplitude) * np.sqrt(len(part)) + np.sqrt(found.misfit[0])
        self._guess = self._unknowns = np.concatenate([phase_terms, level_terms, [held_field.real, held_field.imag]])
        self._errors = np.append(errors, [held_error, held_error])
        self._covariance = np.diag(self._errors**2)
        self._noise = NOISE_SHARE * found.misfit[0]
        self._echo_power = abs(amplitude) ** 2 / MAIN_OVER_REST
        """The power of the echoes through each element."""

    @property
    def weights(self) -> Complex:
        return np.exp(self._shapes @ self._unknowns[:-2])

    def channel(self) -> ChannelFit:
        return _one_path(self._layout, np.abs(self.weights), self._shapes.imag @ self._unknowns[:-2])

    def phase_errors(self, lit: NDArray[np.bool_]) -> Real:
        """The rms error of each element's phase, against the mean phase of the elements that are `lit`."""
        shapes = self._phase_shapes(lit)
        return np.sqrt(np.sum((shapes @ self._covariance[:-2, :-2]) * shapes, axis=1))

    def draw_deformation(self, lit: NDArray[np.bool_], rng: np.random.Generator) -> Real:
        """The shape of a plausible error of the phase, (elements,), at an rms of 1 over the elements that are `lit`."""
        terms = np.linalg.cholesky(self._covariance)[:-2] @ rng.standard_normal(len(self._unknowns))
        phase = self._phase_shapes(lit) @ terms
        return phase / np.sqrt(np.average(phase**2, weights=lit * np.abs(self.weights)) + 1e-30)

    def refine(self, changes: Factors, amplitudes: Real) -> None:
        """Fit all readings so far, whose `amplitudes` are on the scale of those that gave the first part's path."""
        used = changes.any(axis=0)
        changes, shapes = changes[:, used].astype(complex), self._shapes[used]
        echoes = self._echo_power / 2 * (changes @ changes.conj().T)
        noise, excess = self._noise + (GAIN_ERROR * amplitudes) ** 2, np.zeros(len(amplitudes))
        for _ in range(STEPS):
            weights = np.exp(shapes @ self._unknowns[:-2])
            fields = complex(*self._unknowns[-2:]) + changes @ weights
            turns = np.exp(-1j * np.angle(fields))[:, None]
            # With each unknown in units of its first error, the guess adds the identity to the precision.
            slopes = np.hstack([changes @ (weights[:, None] * shapes), np.tile([1, 1j], (len(fields), 1))])
            slopes = (turns * slopes).real * self._errors
            observed = amplitudes - np.abs(fields) + slopes @ ((self._unknowns - self._guess) / self._errors)
            spread = (turns * echoes * turns.conj().T).real + np.diag(noise)
            excess = _excess_of_outliers(observed, spread + slopes @ slopes.T, excess)
            weighted = linalg.solve(spread + np.diag(excess), slopes, assume_a="pos")
            covariance = np.linalg.inv(slopes.T @ weighted + np.eye(len(self._errors)))
            step = self._guess + self._errors * (covariance @ (observed @ weighted)) - self._unknowns
            step_rad = np.sqrt(np.mean(np.abs(shapes @ step[:-2]) ** 2))
            self._unknowns = self._unknowns + step * LARGEST_STEP_RAD / max(step_rad, LARGEST_STEP_RAD)
        self._covariance = np.outer(self._errors, self._errors) * (covariance + covariance.T) / 2

    def _phase_shapes(self, lit: NDArray[np.bool_]) -> Real:
        shapes = self._shapes.imag
        return shapes - np.average(shapes, axis=0, weights=lit * np.abs(self.weights))


def _least_terms(monomials: Real, values: Real, errors: Real) -> Real:
    """The terms that give `values`. One that the elements cannot show, as on a single row, is left at zero."""
    return errors * np.linalg.lstsq(monomials * errors, values, rcond=1e-9)[0]


def _excess_of_outliers(observed: Real, covariance: Real, excess: Real) -> Real:
    """The variance to add to each observation that lies far from what the others predict. `excess` is the last one."""
    precision = np.linalg.inv(covariance + np.diag(excess))
    left_out_variances = 1 / precision.diagonal()
    left_out_errors = left_out_variances * (precision @ observed)
    return np.maximum((left_out_errors / OUTLIER_SIGMAS) ** 2 - (left_out_variances - excess), 0)
