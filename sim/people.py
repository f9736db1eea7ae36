"""Someone who walks through the room: a screen that shades the paths, and a scatterer that moves."""

from collections.abc import Mapping

import numpy as np

from firmware_interface.errors import InputError
from sim.antennas import Antenna, Points
from sim.coupling import Gains
from sim.motion import Trajectory
from sim.settings import SimPerson, SimRoom

FLOOR_WITHOUT_WALLS_M = -1.2
"""The height of the floor above the panel's centre, in a room whose walls are not stated."""


def walk_of(person: SimPerson, room: SimRoom, antennas: Mapping[str, Antenna]) -> Trajectory:
    """The trajectory of the body's centre. It is level, and by default at a right angle to the path it crosses."""
    if person.crosses != "direct" and person.crosses not in antennas:
        raise InputError(
            f"sim.room.people: crosses = {person.crosses!r} names no antenna: use one of {', '.join(antennas)} for "
            'its path to the panel, or "direct" for that from tx to rx'
        )
    if person.crosses == "direct":
        start_m, end_m = np.array([antennas["tx"].position_m, antennas["rx"].position_m], float)
    else:
        start_m, end_m = np.array([(0, 0, 0), antennas[person.crosses].position_m], float)
    middle_m = (start_m + end_m) / 2 if person.through_m is None else np.array(person.through_m, float)
    middle_m[1] = (room.walls_m[1][0] if room.walls_m else FLOOR_WITHOUT_WALLS_M) + person.height_m / 2
    right_m, _, out_m = end_m - start_m
    heading = np.arctan2(right_m, out_m) + np.pi / 2 if person.heading_deg is None else np.radians(person.heading_deg)
    along_m = np.array([-0.5, 0.5]) * person.walk_m
    places_m = middle_m + np.outer(along_m, [np.sin(heading), 0, np.cos(heading)])
    return Trajectory(person.at_s + along_m / person.speed_m_per_s, places_m)


def shading(person: SimPerson, centre_m: Points, from_m: Points, to_m: Points, wavelength_m: float) -> Gains:
    """What is left of each ray from one point to `to_m`, (rays, 3).

    The body is an upright rectangle that faces the ray and absorbs. By Babinet's principle, it takes away what an
    opening of its shape would let through, which is a product of two Fresnel integrals.
    """
    from scipy.special import fresnel  # slow to import, and seldom needed

    rays_m, towards_m = to_m - from_m, centre_m - from_m
    level_m = np.maximum(np.hypot(rays_m[:, 0], rays_m[:, 2]), 1e-9)
    share = (rays_m[:, 0] * towards_m[0] + rays_m[:, 2] * towards_m[2]) / level_m**2
    left = np.ones(len(rays_m), complex)
    is_between = (share > 0) & (share < 1)
    rays_m, level_m, share = rays_m[is_between], level_m[is_between], share[is_between]
    aside_m = (rays_m[:, 0] * towards_m[2] - rays_m[:, 2] * towards_m[0]) / level_m
    above_m = towards_m[1] - share * rays_m[:, 1]
    lengths_m = np.hypot(level_m, rays_m[:, 1])
    zone_m = np.sqrt(wavelength_m * lengths_m * share * (1 - share) / 2)
    sides = np.array([[-0.5], [0.5]])
    # A ray that climbs sees the body shortened.
    edges_m = [aside_m + sides * person.width_m, (above_m + sides * person.height_m) * level_m / lengths_m]
    sine, cosine = fresnel(np.array(edges_m) / zone_m)
    integrals = cosine - 1j * sine
    across, upwards = integrals[:, 1] - integrals[:, 0]
    left[is_between] = 1 - 0.5j * across * upwards
    return left
