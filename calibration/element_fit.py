"""Each element's weight by least squares alone.

`channel_fit` draws every element towards its neighbours. That finds a beam in few readings and gives the start here,
but would hide a dead cell.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy import linalg

from calibration.estimates import Complex, Real

DRIFT_TERMS = 3
MAX_STEPS = 25
OUTLIER_SIGMAS = 4.0
PRIOR_WIDTH = 3.0
"""In rms weights of the start."""


@dataclass(frozen=True)
class ElementFit:
    terms: Complex
    """The static path, which is real, then each element's weight."""
    errors: Real
    """(2, terms): the standard errors of the real parts and of the imaginary ones."""
    unseen_residuals: Real
    """What each reading differs by from a fit to the others, (readings,)."""


def fit_elements(signs: Real, amplitudes: Real, start: Complex) -> ElementFit:
    """Fit `amplitudes = abs(terms[0] + signs @ terms[1:])` under a slowly drifting gain, by Gauss-Newton.

    `signs` is (readings, elements) of ±1 in the order read, with well over two readings an element.
    """
    unit = np.sqrt(np.mean(amplitudes**2))
    amplitudes, terms, drift = amplitudes / unit, start / unit, np.zeros(DRIFT_TERMS)
    design = np.column_stack([np.ones(len(signs)), signs])
    shapes = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(signs)), DRIFT_TERMS)[:, 1:]
    count, freedom = len(terms), len(signs) - 2 * len(terms) - DRIFT_TERMS + 1
    # So wide a prior moves no weight that the readings fix, and keeps one that they do not from running away.
    prior = np.tile(np.append(0, np.full(count - 1, 1 / (PRIOR_WIDTH**2 * np.mean(np.abs(terms[1:]) ** 2)))), 2)
    prior = np.append(prior, np.zeros(DRIFT_TERMS))
    for step in range(MAX_STEPS):
        field = design @ terms.real + 1j * (design @ terms.imag)
        length, direction, gain = np.abs(field), np.exp(1j * np.angle(field)), 1 + shapes @ drift
        residuals = amplitudes - gain * length
        scales = _reading_scales(residuals, length)
        rows = np.hstack([direction.real[:, None] * design, direction.imag[:, None] * design, length[:, None] * shapes])
        rows *= scales[:, None]
        normal = rows.T @ rows
        # Turning every term by one angle changes no reading, so that direction is pinned.
        turn = np.concatenate([-terms.imag, terms.real, np.zeros(DRIFT_TERMS)]) / np.linalg.norm(terms)
        normal += np.mean(np.diag(normal)) * (np.outer(turn, turn) + 1e-12 * np.eye(len(turn))) + np.diag(prior)
        factor = linalg.cholesky(normal, lower=True, check_finite=False)
        pull = rows.T @ (scales * residuals) - prior * np.concatenate([terms.real, terms.imag, drift])
        change = linalg.cho_solve((factor, True), pull, check_finite=False)
        terms, drift = terms + change[:count] + 1j * change[count : 2 * count], drift + change[2 * count :]
        terms *= np.exp(-1j * np.angle(terms[0]))
        variance = float(np.sum((scales * residuals) ** 2)) / freedom
        if step and change @ pull < 0.02 * count * variance:
            break
    whitener = linalg.solve_triangular(factor, np.eye(len(factor)), lower=True, check_finite=False)
    variances = variance * (whitener**2).sum(axis=0)
    leverage = np.minimum(((rows @ whitener.T) ** 2).sum(axis=1), 0.99)
    errors = np.sqrt(variances[: 2 * count]).reshape(2, count)
    return ElementFit(unit * terms, unit * errors, unit * residuals / (1 - leverage))


def _reading_scales(residuals: Real, length: Real) -> Real:
    """One over each reading's error: noise, a jitter that grows with the level, and more for an outlier."""
    kinds = np.column_stack([np.ones(len(length)), length**2])
    squares = residuals**2 + 1e-14
    variances = np.full(len(length), 2.2 * np.median(squares))
    for _ in range(3):
        limited = np.minimum(squares, OUTLIER_SIGMAS**2 * variances)
        variances = kinds @ scipy.optimize.nnls(kinds / variances[:, None], limited / variances)[0] + 0.05 * np.median(
            squares
        )
    return 1 / np.sqrt(np.maximum(variances, squares / OUTLIER_SIGMAS**2))
