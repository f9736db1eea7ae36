"""A power reading puts the field on a ring. These turn that into something a linear fit can use."""

import numpy as np
from scipy import special

from calibration.estimates import Complex, Real

MAX_BOOST = 5.0


def observe_along(amplitudes: Real, predicted: Real, doubt: Real) -> tuple[Real, Real]:
    """The Gaussian observation (value, variance) along each predicted field that has the same effect as its ring.

    `predicted` is the field's length according to all other readings, and `doubt` its variance on each axis. This is
    expectation propagation: a reading whose angle is unknown counts for little until the others have settled it.
    """
    mean, variance = _project(amplitudes, predicted, doubt)
    boost = 1 / np.maximum(1 - variance / doubt, 1 / MAX_BOOST)
    return predicted + boost * (mean - predicted), boost * variance


def split_power(
    amplitudes: Real, responses: Complex, static: float, unexplained: float
) -> tuple[float, complex, float]:
    """Rician maximum likelihood for `abs(static + factor * responses + scatter)`: (static, factor, scatter's power).

    Least squares on amplitudes, which gives the starting values, mistakes strong scatter for a static path.
    """
    columns = np.column_stack([np.ones(len(responses)), responses])
    solver, terms = np.linalg.pinv(columns), np.array([static, 1], complex)
    least = 0.3 * unexplained
    for _ in range(60):
        field = columns @ terms
        terms = solver @ (_project(amplitudes, np.abs(field), unexplained / 2)[0] * np.exp(1j * np.angle(field)))
        unexplained = max(np.mean(amplitudes**2 - np.abs(columns @ terms) ** 2), least)
    return abs(terms[0]), terms[1] * np.exp(-1j * np.angle(terms[0])), unexplained


def _project(amplitudes: Real, predicted: Real, doubt: Real | float) -> tuple[Real, Real]:
    """Mean and variance of a field's part along its predicted direction. The angle between them is von Mises."""
    concentration = np.maximum(amplitudes * predicted / doubt, 1e-6)
    cosine = special.i1e(concentration) / special.i0e(concentration)
    exact = 1 - cosine / concentration - cosine**2
    return amplitudes * cosine, amplitudes**2 * np.where(concentration < 1e3, exact, 0.5 / concentration**2)
