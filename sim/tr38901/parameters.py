"""The constants of 3GPP TR 38.901 V19.2 for outdoor users at carriers up to 6 GHz, as Sionna 2.2.0 uses them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

USER_HEIGHT_M = 1.5
SUBCLUSTER_SPACING_S = 1.28 * 3.91e-9
RAY_OFFSETS = np.outer(
    [0.0447, 0.1413, 0.2492, 0.3715, 2.1551, 0.5129, 0.6797, 1.5195, 0.8844, 1.1481], [1, -1]
).ravel()
"""Where a cluster's twenty rays lie, in units of the cluster's own angular spread, one subcluster after another."""
SUBCLUSTER_STARTS = [0, 10, 16]

LARGE_SCALE = ("SF", "K", "DS", "ASD", "ASA", "ZSD", "ZSA")
"""Shadowing, Rician K, delay spread, and the azimuth and zenith spreads of departure and arrival."""


@dataclass(frozen=True)
class ScenarioParameters:
    urban: bool
    line_of_sight: bool
    means: dict[str, float]
    """SF and K in dB; DS as log10 of seconds, and the angular spreads as log10 of degrees."""
    deviations: dict[str, float]
    correlations: dict[str, float]
    """Keyed by two names of `LARGE_SCALE`. Pairs left out are uncorrelated."""
    zsd_mean: tuple[float, float, float]
    """The mean of ZSD falls with distance: its floor, its slope per km and its value at the mast."""
    clusters: int
    delay_scaling: float
    cluster_spreads_deg: dict[str, float]
    azimuth_scaling: float
    zenith_scaling: float
    cluster_shadowing_db: float = 3.0

    @property
    def mast_height_m(self) -> float:
        return 25.0 if self.urban else 35.0

    def correlation_matrix(self) -> NDArray[np.float64]:
        """(7, 7), in the order of `LARGE_SCALE`."""
        matrix = np.eye(len(LARGE_SCALE))
        for pair, correlation in self.correlations.items():
            first, second = map(LARGE_SCALE.index, pair.split())
            matrix[first, second] = matrix[second, first] = correlation
        return matrix


# fmt: off
SCENARIOS = {
    "rma_los": ScenarioParameters(
        urban=False, line_of_sight=True,
        means={"K": 7.0, "DS": -7.49, "ASD": 0.9, "ASA": 1.52, "ZSA": 0.47},
        deviations={"SF": 4.0, "K": 4.0, "DS": 0.55, "ASD": 0.38, "ASA": 0.24, "ZSD": 0.34, "ZSA": 0.4},
        correlations={
            "SF DS": -0.5, "SF ZSD": 0.01, "SF ZSA": -0.17, "K ZSA": -0.02, "DS ZSD": -0.05, "DS ZSA": 0.27,
            "ASD ZSD": 0.73, "ASD ZSA": -0.14, "ASA ZSD": -0.2, "ASA ZSA": 0.24, "ZSD ZSA": -0.07,
        },
        zsd_mean=(-1.0, -0.17, 0.22), clusters=11, delay_scaling=3.8,
        cluster_spreads_deg={"ASD": 2.0, "ASA": 3.0, "ZSA": 3.0}, azimuth_scaling=1.123, zenith_scaling=1.031,
    ),
    "rma_nlos": ScenarioParameters(
        urban=False, line_of_sight=False,
        means={"DS": -7.43, "ASD": 0.95, "ASA": 1.52, "ZSA": 0.58},
        deviations={"SF": 8.0, "DS": 0.48, "ASD": 0.45, "ASA": 0.13, "ZSD": 0.3, "ZSA": 0.37},
        correlations={
            "SF DS": -0.5, "SF ASD": 0.6, "SF ZSD": -0.04, "SF ZSA": -0.25, "DS ASD": -0.4, "DS ZSD": -0.1,
            "DS ZSA": -0.4, "ASD ZSD": 0.42, "ASD ZSA": -0.27, "ASA ZSD": -0.18, "ASA ZSA": 0.26, "ZSD ZSA": -0.27,
        },
        zsd_mean=(-1.0, -0.19, 0.28), clusters=10, delay_scaling=1.7,
        cluster_spreads_deg={"ASD": 2.0, "ASA": 3.0, "ZSA": 3.0}, azimuth_scaling=1.09, zenith_scaling=0.957,
    ),
    "uma_los": ScenarioParameters(
        urban=True, line_of_sight=True,
        means={"K": 9.0, "DS": -7.1288, "ASD": 0.92, "ASA": 1.76, "ZSA": 0.96},
        deviations={"SF": 4.0, "K": 3.5, "DS": 0.5902, "ASD": 0.31, "ASA": 0.19, "ZSD": 0.4, "ZSA": 0.15},
        correlations={
            "SF DS": -0.4, "SF ASD": -0.5, "SF ASA": -0.5, "SF ZSA": -0.8, "K DS": -0.4, "K ASA": -0.2, "DS ASD": 0.4,
            "DS ASA": 0.8, "DS ZSD": -0.2, "ASD ZSD": 0.5, "ASA ZSD": -0.3, "ASA ZSA": 0.4,
        },
        zsd_mean=(-0.5, -2.1, 0.75), clusters=12, delay_scaling=2.5,
        cluster_spreads_deg={"ASD": 3.58, "ASA": 11.0, "ZSA": 7.0}, azimuth_scaling=1.146, zenith_scaling=1.104,
    ),
    "uma_nlos": ScenarioParameters(
        urban=True, line_of_sight=False,
        means={"DS": -6.5743, "ASD": 1.09, "ASA": 1.8455, "ZSA": 1.2228},
        deviations={"SF": 6.0, "DS": 0.39, "ASD": 0.44, "ASA": 0.1467, "ZSD": 0.49, "ZSA": 0.17},
        correlations={
            "SF DS": -0.4, "SF ASD": -0.6, "SF ZSA": -0.4, "DS ASD": 0.4, "DS ASA": 0.6, "DS ZSD": -0.5,
            "ASD ASA": 0.4, "ASD ZSD": 0.5, "ASD ZSA": -0.1,
        },
        zsd_mean=(-0.5, -2.1, 0.9), clusters=20, delay_scaling=2.3,
        cluster_spreads_deg={"ASD": 1.8, "ASA": 15.0, "ZSA": 7.0}, azimuth_scaling=1.289, zenith_scaling=1.178,
    ),
}
# fmt: on
