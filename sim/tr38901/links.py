"""Draws independent links from a mast to an outdoor user, with one omnidirectional antenna at each end."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import ArrayLike, NDArray

from firmware_interface.errors import InputError
from firmware_interface.layout import SPEED_OF_LIGHT_M_S
from firmware_interface.settings import Range
from sim.tr38901.parameters import (
    LARGE_SCALE,
    RAY_OFFSETS,
    SCENARIOS,
    SUBCLUSTER_SPACING_S,
    SUBCLUSTER_STARTS,
    USER_HEIGHT_M,
    ScenarioParameters,
)
from sim.tr38901.path_loss import mean_path_loss_db

FREQUENCY_HZ = Range(0.5e9, 6e9)
DISTANCE_M = Range(35.0, 500.0)

Floats = NDArray[np.float64]

_RAYS = RAY_OFFSETS.size
_WEAKEST_CLUSTER = 10 ** (-25 / 10)
# The standard limits the angular spreads, here in degrees, but not the delay spread.
_WIDEST_SPREADS = {"DS": np.inf, "ASD": 104, "ASA": 104, "ZSD": 52, "ZSA": 52}
# A direct ray narrows every spread. These polynomials in K (dB) widen the clusters to make up for it.
_DELAY_CORRECTION = (0.7705, -0.0433, 0.0002, 0.000017)
_AZIMUTH_CORRECTION = (1.1035, -0.028, -0.002, 0.0001)
_ZENITH_CORRECTION = (1.3086, 0.0339, -0.0077, 0.0002)


@dataclass(frozen=True)
class Links:
    """A batch of links. Every array has one row per link."""

    distance_m: Floats
    """Along the ground."""
    path_loss_db: Floats
    """With shadowing, without fast fading."""
    delays_s: Floats
    """(links, taps), in no order. Tap 0 is at delay 0 and includes the direct ray."""
    gains: NDArray[np.complex128]
    """(links, taps) faded amplitudes without path loss: their powers sum to about 1 on average."""
    ray_powers: NDArray[np.float32]
    """(links, rays) mean powers. The last ray is the direct one, and has none without line of sight."""
    ray_angles_deg: dict[str, NDArray[np.float32]]
    """(links, rays) for "AOD", "AOA", "ZOD" and "ZOA": azimuth and zenith of departure (mast) and arrival (user)."""
    ray_phases: NDArray[np.float32]
    """(links, rays) in radians, at the user's antenna."""
    split_clusters: NDArray[np.intp]
    """(links, 2): the two clusters whose rays give three taps each."""

    def ray_taps(self) -> NDArray[np.intp]:
        """(links, rays): the tap whose gain each ray is a part of."""
        links, clusters = len(self.gains), self.ray_powers.shape[1] // _RAYS
        taps = np.tile(np.arange(clusters)[:, None], (links, 1, _RAYS))
        for step, first_ray in enumerate(SUBCLUSTER_STARTS[1:]):
            taps[np.arange(links)[:, None], self.split_clusters, first_ray:] = (
                clusters + 2 * step + np.array([[0], [1]])
            )
        return np.pad(taps.reshape(links, -1), ((0, 0), (0, 1)))


def draw_links(
    scenario: str, frequency_hz: float, count: int, rng: np.random.Generator, distance_m: ArrayLike | None = None
) -> Links:
    """Draw `count` links, by default at distances uniform over `DISTANCE_M`. Each takes about 10 kB."""
    if scenario not in SCENARIOS:
        raise InputError(f"there is no TR 38.901 scenario {scenario!r}: choose from {', '.join(SCENARIOS)}")
    FREQUENCY_HZ.check(frequency_hz, "frequency_hz", "The TR 38.901 constants used here hold only in that range.")
    if distance_m is None:
        distance_m = rng.uniform(DISTANCE_M.low, DISTANCE_M.high, count)
    distances_m = np.broadcast_to(np.asarray(distance_m, float), count)
    for extreme_m in (distances_m.min(), distances_m.max()):
        DISTANCE_M.check(extreme_m, "distance_m", "The TR 38.901 generator covers only that range.")

    model = SCENARIOS[scenario]
    large_scale = _draw_large_scale(model, distances_m, rng)
    rician_k = 10 ** (large_scale["K"] / 10) if model.line_of_sight else np.zeros_like(large_scale["K"])
    direct_power = rician_k / (rician_k + 1)
    delays_s, powers = _draw_clusters(model, large_scale, rng)
    powers *= 1 - direct_power
    phases = np.float32(2 * np.pi) * rng.random((*powers.shape, _RAYS), np.float32)
    split_clusters = np.argsort(powers, axis=1)[:, -2:]
    tap_delays_s, gains = _sum_into_taps(delays_s, powers, phases, split_clusters)
    direct_m = np.hypot(distances_m, model.mast_height_m - USER_HEIGHT_M)
    direct_phasor = np.exp(-2j * np.pi * direct_m * frequency_hz / SPEED_OF_LIGHT_M_S)
    gains[:, 0] += np.sqrt(direct_power[:, 0]) * direct_phasor
    return Links(
        distance_m=distances_m,
        path_loss_db=mean_path_loss_db(model, frequency_hz, distances_m) - large_scale["SF"][:, 0],
        delays_s=tap_delays_s,
        gains=gains,
        ray_powers=np.hstack([np.repeat(powers / _RAYS, _RAYS, axis=1), direct_power], dtype=np.float32),
        ray_angles_deg=_draw_angles(model, distances_m, large_scale, powers, direct_power, rng),
        ray_phases=np.hstack([phases.reshape(count, -1), np.angle(direct_phasor)[:, None]], dtype=np.float32),
        split_clusters=split_clusters,
    )


def draw_taps(
    scenario: str, frequency_hz: float, distance_m: float | None, rng: np.random.Generator
) -> tuple[Floats, NDArray[np.complex128]]:
    """One link as (delays_s rising from 0, complex amplitude gains with path loss). None draws the distance too."""
    link = draw_links(scenario, frequency_hz, 1, rng, distance_m)
    delays_s, gains = link.delays_s[0], link.gains[0] * 10 ** (-link.path_loss_db[0] / 20)
    order = np.argsort(delays_s)
    order = order[gains[order] != 0]
    return delays_s[order] - delays_s[order[0]], gains[order]


def _zsd_mean(model: ScenarioParameters, distances_m: Floats) -> Floats:
    floor, slope, intercept = model.zsd_mean
    return np.maximum(floor, slope * distances_m[:, None] / 1000 + intercept)


def _draw_large_scale(model: ScenarioParameters, distances_m: Floats, rng: np.random.Generator) -> dict[str, Floats]:
    """(links, 1) each: SF and K in dB, DS in seconds, the angular spreads in degrees."""
    normals = rng.standard_normal((distances_m.size, len(LARGE_SCALE)))
    normals = normals @ np.linalg.cholesky(model.correlation_matrix()).T
    means: dict[str, float | Floats] = {**model.means, "ZSD": _zsd_mean(model, distances_m)}
    drawn = {
        name: means.get(name, 0) + model.deviations.get(name, 0) * normals[:, [column]]
        for column, name in enumerate(LARGE_SCALE)
    }
    for name, ceiling in _WIDEST_SPREADS.items():
        drawn[name] = np.minimum(10 ** drawn[name], ceiling)
    return drawn


def _draw_clusters(
    model: ScenarioParameters, large_scale: dict[str, Floats], rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Delays from 0 and powers that sum to about 1, (links, clusters) each."""
    shape = (len(large_scale["DS"]), model.clusters)
    arrivals = np.sort(rng.standard_exponential(shape), axis=1)
    arrivals -= arrivals[:, :1]
    powers = np.exp(-arrivals * (model.delay_scaling - 1)) * 10 ** (
        rng.normal(0, model.cluster_shadowing_db, shape) / 10
    )
    powers /= powers.sum(axis=1, keepdims=True)
    powers[powers < _WEAKEST_CLUSTER * powers.max(axis=1, keepdims=True)] = 0
    delays_s = arrivals * model.delay_scaling * large_scale["DS"]
    if model.line_of_sight:
        delays_s /= polyval(large_scale["K"], _DELAY_CORRECTION)
    return delays_s, powers


def _sum_into_taps(
    delays_s: Floats, powers: Floats, phases: NDArray[np.float32], strongest: NDArray[np.intp]
) -> tuple[Floats, NDArray[np.complex128]]:
    """Sum each cluster's rays into a tap. The two `strongest` clusters give three taps each."""
    real, imaginary = (np.add.reduceat(part(phases), SUBCLUSTER_STARTS, axis=2) for part in (np.cos, np.sin))
    subclusters = (real + 1j * imaginary) * np.sqrt(powers / _RAYS)[..., None]
    link = np.arange(len(powers))[:, None]
    gains = subclusters.sum(axis=2)
    gains[link, strongest] = subclusters[link, strongest, 0]
    later_delays_s = [delays_s[link, strongest] + step * SUBCLUSTER_SPACING_S for step in (1, 2)]
    later_gains = [subclusters[link, strongest, step] for step in (1, 2)]
    return np.hstack([delays_s, *later_delays_s]), np.hstack([gains, *later_gains])


def _draw_angles(
    model: ScenarioParameters,
    distances_m: Floats,
    large_scale: dict[str, Floats],
    powers: Floats,
    direct_power: Floats,
    rng: np.random.Generator,
) -> dict[str, NDArray[np.float32]]:
    """The weaker a cluster, the further it lies from the direct ray. The user is at azimuth 0 from the mast."""
    with_direct = np.hstack([powers[:, :1] + direct_power, powers[:, 1:]])
    weakness = -np.log(np.maximum(with_direct / with_direct.max(axis=1, keepdims=True), 1e-6))
    azimuth_offsets = 2 / 1.4 * np.sqrt(weakness) / model.azimuth_scaling
    zenith_offsets = weakness / model.zenith_scaling
    if model.line_of_sight:
        azimuth_offsets /= polyval(large_scale["K"], _AZIMUTH_CORRECTION)
        zenith_offsets /= polyval(large_scale["K"], _ZENITH_CORRECTION)
    tilt_deg = np.degrees(np.arctan2(model.mast_height_m - USER_HEIGHT_M, distances_m))[:, None]
    cluster_spreads_deg = {**model.cluster_spreads_deg, "ZSD": 0.375 * 10 ** _zsd_mean(model, distances_m)[..., None]}

    angles_deg = {}
    for name, spread, offsets, direct_deg in (
        ("AOD", "ASD", azimuth_offsets, np.zeros_like(tilt_deg)),
        ("AOA", "ASA", azimuth_offsets, np.full_like(tilt_deg, 180)),
        ("ZOD", "ZSD", zenith_offsets, 90 + tilt_deg),
        ("ZOA", "ZSA", zenith_offsets, 90 - tilt_deg),
    ):
        signs = rng.choice([-1, 1], powers.shape)
        clusters_deg = large_scale[spread] * (signs * offsets + rng.normal(0, 1 / 7, powers.shape))
        if model.line_of_sight:
            clusters_deg -= clusters_deg[:, :1]
        rays_deg = np.add(
            (clusters_deg + direct_deg)[..., None], cluster_spreads_deg[spread] * RAY_OFFSETS, dtype=np.float32
        )
        rays_deg = np.hstack([rays_deg.reshape(len(powers), -1), direct_deg], dtype=np.float32)
        rays_deg -= 360 * np.rint(rays_deg / 360)
        angles_deg[name] = np.abs(rays_deg) if name.startswith("Z") else rays_deg
    return angles_deg
