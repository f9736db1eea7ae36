"""From an antenna to the elements: directly, by its images in the floor, ceiling and walls, and by furniture."""

import numpy as np

from calibration.estimates import Complex, Real
from firmware_interface.errors import InputError
from firmware_interface.layout import wavelength_m
from testbed.surface.direction.wavefronts import direction_at
from testbed.surface.rooms.families import RoomFamily

MOST_AZIMUTH_DEG, MOST_ELEVATION_DEG = 55, 25
"""An antenna stands within these angles of the panel's normal."""
BEAM_POWER = 6
"""An antenna is aimed at the panel's centre, and its field falls as this power of the cosine."""
WALLS = ((0, 1.0), (0, -1.0), (1, 0.5), (1, -0.45))
"""The axis of each wall, the ceiling and the floor, and its place as a share of the furthest antenna's distance."""
WALL_STRETCH, WALL_REFLECTION = (1, 1.3), (0.3, 1)
"""The ranges from which each wall draws a factor on its distance, and the share of the field that it reflects."""
FURNITURE = 6
"""This many objects scatter, each in one point."""
FURNITURE_DISTANCE, FURNITURE_ANGLES_DEG = (0.4, 1.5), np.array([80, 35])
"""They stand at these shares of the furthest antenna's distance, and within this azimuth and elevation."""
FURNITURE_REFLECTION = 0.25
"""The scale of the Rayleigh distribution from which each object draws the share of the field that it scatters."""


def draw_hop(family: RoomFamily, elements_m: Real, rng: np.random.Generator, turn_deg: float) -> tuple[Real, Complex]:
    """An antenna's position, and its gain to each element. `turn_deg` moves it round the panel."""
    azimuth_deg = rng.uniform(-MOST_AZIMUTH_DEG, MOST_AZIMUTH_DEG) + turn_deg
    if not abs(azimuth_deg) < 90:
        raise InputError(
            f"turn_deg = {turn_deg:g} does not leave this room's receiver in front of the panel: a turn of less than "
            f"{90 - MOST_AZIMUTH_DEG}° either way fits every room"
        )
    elevation_deg = rng.uniform(-MOST_ELEVATION_DEG, MOST_ELEVATION_DEG)
    antenna_m = rng.uniform(*family.distance_m) * direction_at(azimuth_deg, elevation_deg)
    normals = family.layout.element_normals()

    def ray(source_m: Real, before_m: float = 0.0) -> Complex:
        to_source_m = source_m - elements_m
        lengths_m = np.linalg.norm(to_source_m, axis=1)
        waves = np.exp(-2j * np.pi * (lengths_m + before_m) / wavelength_m(family.frequency_hz))
        if not family.layout.tiles:
            return waves / lengths_m
        # A tile that is turned towards the source catches more than one that faces out.
        caught = np.maximum((to_source_m * normals).sum(axis=1), 0) / max(source_m[2], 1e-9)
        return np.sqrt(caught) * waves / lengths_m

    aim_m = elements_m - antenna_m
    cosines = aim_m @ -antenna_m / np.linalg.norm(aim_m, axis=1) / np.linalg.norm(antenna_m)
    direct = ray(antenna_m) * np.maximum(cosines, 0) ** BEAM_POWER
    reach_m, echoes = family.distance_m[1], np.zeros_like(direct)
    for axis, place in WALLS:
        image_m = antenna_m.copy()
        image_m[axis] = 2 * place * reach_m * rng.uniform(*WALL_STRETCH) - image_m[axis]
        echoes += rng.uniform(*WALL_REFLECTION) * ray(image_m)
    for _ in range(FURNITURE):
        distance_m = reach_m * rng.uniform(*FURNITURE_DISTANCE)
        thing_m = distance_m * direction_at(*rng.uniform(-FURNITURE_ANGLES_DEG, FURNITURE_ANGLES_DEG))
        echoes += rng.rayleigh(FURNITURE_REFLECTION) * ray(thing_m, float(np.linalg.norm(thing_m - antenna_m)))
    return antenna_m, _at_unit_norm(direct) + 10 ** (family.echo_db / 20) * _at_unit_norm(echoes)


def _at_unit_norm(gains: Complex) -> Complex:
    return gains / (np.linalg.norm(gains) or 1.0)
