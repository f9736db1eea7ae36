"""Propagation on a bench: spherical waves between two antennas, the panel's elements and a few point scatterers."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from firmware_interface.layout import SPEED_OF_LIGHT_M_S
from firmware_interface.tiles import rotation_matrix
from sim.antennas import Antenna, Points
from sim.placement import Placement
from sim.routes import Gains, Routes, sum_by_tile
from sim.settings import SimSettings
from sim.streams import random_stream
from sim.surface import Surface

ROOM_HEIGHT_M = 2.5
NEAREST_SCATTERER_M = 0.5


class Room:
    """What every pair of antennas shares."""

    def __init__(self, settings: SimSettings, surface: Surface | None, antennas: Mapping[str, Antenna]) -> None:
        self.settings = settings
        self.surface = surface
        self.antennas = antennas
        room = settings.room
        rng = random_stream("scatterers", settings.seed)
        corner_m = np.array([room.size_m / 2, ROOM_HEIGHT_M / 2, room.size_m])
        drawn_m = rng.uniform([*-corner_m[:2], NEAREST_SCATTERER_M], corner_m, (room.scatterers, 3))
        self.scatterers_m = np.array(room.scatterer_positions_m or drawn_m, float)
        turns = random_stream("scatterer phases", settings.seed).random(len(self.scatterers_m))
        self.scattering_m = np.sqrt(room.scatterer_cross_section_m2) * np.exp(2j * np.pi * turns)

    def sources_m(self, pair: tuple[str, str], placement: Placement) -> Points:
        """Both antennas and then the scatterers, in the panel's own frame: a turned panel is a room turned back."""
        places_m = [placement.moved_m.get(name, self.antennas[name].position_m) for name in pair]
        points_m = np.array([*places_m, *self.scatterers_m], float)
        if any(placement.rotation_deg):
            points_m = np.einsum("pi,ij->pj", points_m, rotation_matrix(placement.rotation_deg))
        if any(self.settings.panel.rotation_deg):
            from scipy.spatial.transform import Rotation  # slow to import, and seldom needed

            points_m = Rotation.from_euler("YXZ", self.settings.panel.rotation_deg, degrees=True).inv().apply(points_m)
        return points_m


class Rays:
    """The lengths and angles between one pair of antennas, which hold at every carrier.

    By the radar equation, a path's gain is the product of its legs' spreading, its antennas' amplitudes,
    the root of each cross section on the way, and the root of an isotropic antenna's aperture.
    """

    def __init__(self, room: Room, pair: tuple[str, str], placement: Placement) -> None:
        self._room = room
        self._surface = room.surface if placement.panel_present else None
        self._sources_m = room.sources_m(pair, placement)
        tx_m, rx_m, scatterers_m = self._sources_m[0], self._sources_m[1], self._sources_m[2:]
        ends = [(room.antennas[pair[0]], tx_m), (room.antennas[pair[1]], rx_m)]
        self._legs_m = np.array([np.linalg.norm(scatterers_m - own_m, axis=1) for _, own_m in ends])
        self._towards_scatterers = np.array([antenna.amplitude_towards(own_m, scatterers_m) for antenna, own_m in ends])
        self._direct_m = np.linalg.norm(tx_m[None] - rx_m[None], axis=1)
        self._direct_amplitude = ends[0][0].amplitude_towards(tx_m, rx_m[None]) * ends[1][0].amplitude_towards(
            rx_m, tx_m[None]
        )
        lengths_m = [self._direct_m, self._legs_m[0] + self._legs_m[1]]
        if self._surface is not None:
            self._light = _Illumination(self._surface, self._sources_m)
            aimed_at_m = np.zeros((1, 3)) if room.settings.panel.far_field else self._surface.positions_m
            self._towards_panel = [antenna.amplitude_towards(own_m, aimed_at_m) for antenna, own_m in ends]
            lengths_m.insert(0, self._lengths_by_panel_m(self._surface.tile_centres_m))
        self._delays_s = np.concatenate(lengths_m) / SPEED_OF_LIGHT_M_S

    def routes(self, frequency_hz: float) -> Routes:
        """By the panel (straight, or with one scatterer before or after it), direct, and by each scatterer alone."""
        room, surface = self._room, self._surface
        wavelength_m = SPEED_OF_LIGHT_M_S / frequency_hz
        aperture_m = wavelength_m / np.sqrt(4 * np.pi)
        tx_legs, rx_legs = self._towards_scatterers * _spreading(self._legs_m, wavelength_m, NEAREST_SCATTERER_M)
        obstruction = 10 ** (-room.settings.room.obstruction_db / 20)
        direct = _spreading(self._direct_m, wavelength_m, wavelength_m) * obstruction * self._direct_amplitude
        past_panel = [aperture_m * direct, aperture_m * tx_legs * room.scattering_m * rx_legs]
        if surface is None:
            elements = 0 if room.surface is None else room.surface.layout.size
            return Routes.without_panel(self._delays_s, np.concatenate(past_panel), elements)

        fields = self._light.fields(wavelength_m)
        from_tx, to_rx = fields[0] * self._towards_panel[0], fields[1] * self._towards_panel[1]
        scattered = fields[2:] * room.scattering_m[:, None]
        # With the factor j, the elements of a large plate add up to the source's mirror image.
        element_m = 1j * surface.layout.pitch_x_m * surface.layout.pitch_y_m / aperture_m
        ways = (aperture_m * element_m) * np.vstack(
            [from_tx * to_rx, tx_legs[:, None] * scattered * to_rx, from_tx * scattered * rx_legs[:, None]]
        )
        reflections = surface.reflections(frequency_hz)
        tiles = surface.tiles if len(surface.tiles) > 1 else None
        all_off = np.concatenate([sum_by_tile(ways * reflections[0], tiles), *past_panel])
        routes = Routes.by_panel(self._delays_s, all_off, ways, reflections)
        return routes if tiles is None else replace(routes, tiles=tiles)

    def _lengths_by_panel_m(self, centres_m: Points) -> NDArray[np.float64]:
        """Of each way by each tile's centre."""
        ranges_m = np.linalg.norm(self._sources_m[:, None] - centres_m, axis=2)
        tx_range_m, rx_range_m, scatterer_ranges_m = ranges_m[0], ranges_m[1], ranges_m[2:]
        tx_legs_m, rx_legs_m = self._legs_m[:, :, None]
        ways_m = [
            tx_range_m + rx_range_m,
            tx_legs_m + scatterer_ranges_m + rx_range_m,
            tx_range_m + scatterer_ranges_m + rx_legs_m,
        ]
        return np.vstack(ways_m).ravel()


class _Illumination:
    """Isotropic sources as the elements see them."""

    def __init__(self, surface: Surface, sources_m: Points) -> None:
        self._far_field = surface.settings.far_field
        # Axis by axis, since numpy is slow to sum over an axis of three.
        sources = sources_m.T[:, :, None]
        elements, normals = (np.ascontiguousarray(each.T)[:, None] for each in (surface.positions_m, surface.normals))
        if self._far_field:
            self._along_m2 = (elements * sources).sum(axis=0)
        rays_m = sources if self._far_field else sources - elements
        self._lengths_m = np.sqrt(sum(along_m * along_m for along_m in rays_m))
        self._heights_m = np.maximum(sum(along_m * normal for along_m, normal in zip(rays_m, normals, strict=True)), 0)

    def fields(self, wavelength_m: float) -> Gains:
        """(sources, elements), reduced by each element's slant. Zero from behind."""
        lengths_m = np.maximum(self._lengths_m, wavelength_m) if self._far_field else self._lengths_m
        slant = np.sqrt(self._heights_m / np.maximum(lengths_m, 1e-12))
        fields = _spreading(lengths_m, wavelength_m, wavelength_m) * slant
        return fields * np.exp(2j * np.pi * self._along_m2 / (lengths_m * wavelength_m)) if self._far_field else fields


def _spreading(lengths_m: Points, wavelength_m: float, nearest_m: float) -> Gains:
    """A spherical wave. It stops growing inside `nearest_m`, where its source is no longer a point."""
    return np.exp(-2j * np.pi * lengths_m / wavelength_m) / (np.sqrt(4 * np.pi) * np.maximum(lengths_m, nearest_m))
