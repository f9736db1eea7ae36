"""A link's rays as they reach an upright panel in the user's place."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firmware_interface.layout import wavelength_m
from firmware_interface.samples import phasors
from sim.antennas import Antenna
from sim.settings import MAST_AZIMUTH_DEG
from sim.tr38901.links import Floats, draw_links
from sim.tr38901.parameters import RAY_OFFSETS, SUBCLUSTER_STARTS


@dataclass(frozen=True)
class Arrivals:
    """Plane waves. Those of one tap share its delay."""

    delays_s: Floats
    """(taps,), at the panel's centre."""
    tap_of: NDArray[np.intp]
    """(rays,)"""
    gains: NDArray[np.complex128]
    """(rays,): amplitudes between isotropic antennas, one of them at the panel's centre. They include the path loss."""
    directions: Floats
    """(rays, 3): unit vectors (right, up, out) towards where each ray comes from."""

    def by_tap(self, by_ray: NDArray[Any]) -> NDArray[Any]:
        """Sums (rays, ...) into (taps, ...)."""
        return (self.tap_of == np.arange(len(self.delays_s))[:, None]).astype(by_ray.dtype) @ by_ray

    def at_antenna(self, antenna: Antenna, place_m: Floats, frequency_hz: float) -> NDArray[Any]:
        """(taps,), for an antenna that is aimed at the panel's centre."""
        amplitudes = antenna.amplitude_towards(place_m, place_m + self.directions)
        turns = self.directions @ place_m / wavelength_m(frequency_hz)
        return self.by_tap(self.gains * amplitudes * np.exp(2j * np.pi * turns))

    def on_elements(self, places_m: Floats, normals: Floats, frequency_hz: float) -> NDArray[Any]:
        """(taps, elements), reduced by each element's slant. Nothing arrives from behind."""
        directions = self.directions.astype(np.float32)
        slants = np.sqrt(np.maximum(directions @ normals.T.astype(np.float32), 0))
        radians = directions @ (2 * np.pi / wavelength_m(frequency_hz) * places_m.T).astype(np.float32)
        return self.by_tap(self.gains.astype(np.complex64)[:, None] * slants * phasors(radians))


def draw_arrivals(
    scenario: str,
    frequency_hz: float,
    count: int,
    rng: np.random.Generator,
    distance_m: float | None = None,
    mast_azimuth_deg: tuple[float, float] = MAST_AZIMUTH_DEG,
) -> list[Arrivals]:
    """The links of `draw_links`. Each mast lies to the right of the panel's normal by an angle in the given range."""
    links = draw_links(scenario, frequency_hz, count, rng, distance_m)
    azimuths = np.radians(links.ray_angles_deg["AOA"] - 180 + rng.uniform(*mast_azimuth_deg, (count, 1)))
    zeniths = np.radians(_shuffled_in_subclusters(links.ray_angles_deg["ZOA"], rng), dtype=float)
    directions = np.stack([np.sin(zeniths) * np.sin(azimuths), np.cos(zeniths), np.sin(zeniths) * np.cos(azimuths)], -1)
    gains = np.sqrt(links.ray_powers) * phasors(links.ray_phases) * 10 ** (-links.path_loss_db[:, None] / 20)
    arrivals = []
    for link, (taps, is_there) in enumerate(zip(links.ray_taps(), links.ray_powers > 0, strict=True)):
        used, tap_of = np.unique(taps[is_there], return_inverse=True)
        arrivals.append(Arrivals(links.delays_s[link, used], tap_of, gains[link, is_there], directions[link, is_there]))
    return arrivals


def _shuffled_in_subclusters(angles_deg: NDArray[np.float32], rng: np.random.Generator) -> NDArray[np.float32]:
    """The standard pairs azimuths and zeniths at random. In their own order, a cluster's rays would lie on a line."""
    clusters = angles_deg[:, :-1].reshape(len(angles_deg), -1, RAY_OFFSETS.size)
    parts = [rng.permuted(part, axis=2) for part in np.split(clusters, SUBCLUSTER_STARTS[1:], axis=2)]
    return np.hstack([np.concatenate(parts, axis=2).reshape(len(angles_deg), -1), angles_deg[:, -1:]])
