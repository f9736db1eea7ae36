"""How far a fitted place may be off.

What one path does not explain is taken as random: power from all directions, which also stands for elements that
differ or are dead, and power from near the path, which is what pulls a fit aside. Neither power is known, so the
posterior is a mixture over both, each pair weighted by how well it explains what the fit has left.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

from calibration.estimates import Real
from testbed.surface.direction.readings import Readings, as_real, whitener
from testbed.surface.direction.strongest_path import Peak, path_columns
from testbed.surface.direction.wavefronts import Wavefronts, unit_vectors

# Relative to the path's own power, and each as likely as the others beforehand.
SCATTERED_POWERS = np.geomspace(1e-3, 30, 19)
NEARBY_POWERS = np.geomspace(1e-3, 3, 8)
NEARBY_SPREAD = 0.2
"""The standard deviation of nearby echoes' direction cosines."""
DRAWS = 8000


@dataclass(frozen=True, eq=False)
class Posterior:
    place: Real
    draws: Real
    """(count, 3): places as likely as the readings make them, if the transmitter is where it is said to be."""
    share: float
    """The path's share of the power that the panel passes on at its delay."""


def posterior_of(peak: Peak, readings: Readings, waves: Wavefronts, rng: np.random.Generator) -> Posterior:
    wavefront, columns = waves.at(peak.place)[0], path_columns(readings, waves, peak.place)
    left = readings.gains / peak.amplitude - columns[:, 3]
    faults, lit = readings.panel_faults(waves, wavefront), readings.factors * wavefront
    known = faults @ faults.conj().T + np.diag(readings.errors) / abs(peak.amplitude) ** 2
    apart = cdist(waves.elements_m, waves.elements_m, "sqeuclidean") * (waves.wavenumber * NEARBY_SPREAD) ** 2
    nearby = lit @ np.exp(-apart / 2) @ lit.conj().T
    powers = np.array(list(product(SCATTERED_POWERS, NEARBY_POWERS)))
    evidences, moves, roots = np.empty(len(powers)), np.empty((len(powers), 7)), np.empty((len(powers), 3, 3))
    both = np.column_stack([columns, left])
    for number, (scattered_power, nearby_power) in enumerate(powers):
        root = np.linalg.cholesky(known + scattered_power * readings.scattered + nearby_power * nearby)
        white = np.sqrt(2) * as_real(linalg.solve_triangular(root, both, lower=True, check_finite=False))
        triangle = np.linalg.qr(white, mode="r")
        inverse = np.linalg.inv(triangle[:-1, :-1])
        moves[number], roots[number] = inverse @ triangle[:-1, -1], np.linalg.cholesky(inverse[:3] @ inverse[:3].T)
        volume = 2 * np.log(root.diagonal().real).sum() + np.log(np.abs(triangle.diagonal()[:-1])).sum()
        evidences[number] = -(triangle[-1, -1] ** 2) / 2 - volume
    weights = np.exp(evidences - evidences.max())
    weights /= weights.sum()
    chosen = rng.choice(len(powers), DRAWS, p=weights)
    draws = peak.place + moves[chosen, :3] + np.einsum("dij,dj->di", roots[chosen], rng.standard_normal((DRAWS, 3)))
    others = np.exp(weights @ np.log(powers.sum(axis=1)))
    return Posterior(peak.place + weights @ moves[:, :3], draws, float(1 / (1 + others)))


def cramer_rao_deg(peak: Peak, readings: Readings, waves: Wavefronts) -> float:
    """The least rms error of direction that these patterns allow with one path, a perfect panel and an exact `tx_m`.

    The meter's errors count as circular Gaussian noise, and the range and both complex gains as unknown.
    """
    noise = np.maximum(readings.errors / abs(peak.amplitude) ** 2, 1e-12)
    white = as_real(whitener(np.diag(noise)) @ path_columns(readings, waves, peak.place))
    covariance = np.linalg.inv(2 * white.T @ white)[:2, :2]
    right, up, out = unit_vectors(peak.place)
    turning = np.vstack([np.eye(2), -np.array([right, up]) / max(out, 1e-3)])
    return float(np.degrees(np.sqrt(np.trace(turning @ covariance @ turning.T))))
