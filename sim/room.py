"""Propagation in a room: spherical waves between two antennas, the panel's elements, scatterers, walls and people."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_interface.layout import SPEED_OF_LIGHT_M_S
from firmware_interface.tiles import rotation_matrix
from sim.antennas import Antenna, Points
from sim.coupling import Gains
from sim.people import shading, walk_of
from sim.placement import Placement
from sim.routes import PanelWays, Routes, Seconds
from sim.settings import SimSettings
from sim.streams import random_stream
from sim.surface import Surface
from sim.walls import Images

ROOM_HEIGHT_M = 2.5
NEAREST_SCATTERER_M = 0.5
BOUNCES_BY_PANEL = 2
"""The most walls that a way by the panel meets, before and after it together."""
_PANEL_CENTRE_M = np.zeros((1, 3))


class SimulatedRoom:
    """What every pair of antennas shares."""

    def __init__(self, settings: SimSettings, surface: Surface | None, antennas: Mapping[str, Antenna]) -> None:
        self.settings = settings
        self.surface = surface
        self.antennas = antennas
        room = settings.room
        rng = random_stream("scatterers", settings.seed)
        high_m = np.array([room.size_m / 2, ROOM_HEIGHT_M / 2, room.size_m])
        corners_m = np.array([[*-high_m[:2], NEAREST_SCATTERER_M], high_m])
        if room.walls_m:
            corners_m = np.clip(corners_m, *np.transpose(room.walls_m))
        drawn_m = rng.uniform(corners_m[0], corners_m[1], (room.scatterers, 3))
        self.scatterers_m = np.array(room.scatterer_positions_m or drawn_m, float)
        turns = random_stream("scatterer phases", settings.seed).random(len(self.scatterers_m))
        self.scattering_m = np.sqrt(room.scatterer_cross_section_m2) * np.exp(2j * np.pi * turns)
        self.images = Images(room)
        people = room.people if settings.channel.is_room else ()
        self.walks = [(person, walk_of(person, room, antennas)) for person in people]

    def in_panel_frame(self, points_m: Points, placement: Placement) -> Points:
        """A turned panel is a room turned back."""
        if any(placement.rotation_deg):
            points_m = np.einsum("pi,ij->pj", points_m, rotation_matrix(placement.rotation_deg))
        if any(self.settings.panel.rotation_deg):
            from scipy.spatial.transform import Rotation  # slow to import, and seldom needed

            points_m = Rotation.from_euler("YXZ", self.settings.panel.rotation_deg, degrees=True).inv().apply(points_m)
        return points_m


class _End(NamedTuple):
    """An antenna at its present place, in the room's frame."""

    antenna: Antenna
    place_m: Points

    def amplitude_towards(self, points_m: Points) -> NDArray[np.float64]:
        return self.antenna.amplitude_towards(self.place_m, points_m)

    def distances_m(self, points_m: Points) -> NDArray[np.float64]:
        return np.linalg.norm(points_m - self.place_m, axis=1)

    def legs(self, scatterers_m: Points, wavelength_m: float) -> Gains:
        spreading = _spreading(self.distances_m(scatterers_m), wavelength_m, NEAREST_SCATTERER_M)
        return self.amplitude_towards(scatterers_m) * spreading


class Rays:
    """The lengths and angles between one pair of antennas, which hold at every carrier.

    By the radar equation, a path's gain is the product of its legs' spreading, its antennas' amplitudes,
    the root of each cross section on the way, and the root of an isotropic antenna's aperture.
    """

    def __init__(self, room: SimulatedRoom, pair: tuple[str, str], placement: Placement) -> None:
        self._room = room
        places_m = np.array([placement.moved_m.get(name, room.antennas[name].position_m) for name in pair], float)
        self._ends = tx, rx = _End(room.antennas[pair[0]], places_m[0]), _End(room.antennas[pair[1]], places_m[1])
        # The direct path, and then those by the walls.
        leaves_for_m = np.vstack([rx.place_m, room.images.seen_from_source(rx.place_m)])
        arrives_from_m = np.vstack([tx.place_m, room.images.of(tx.place_m)])
        self._unfolded_m = rx.distances_m(arrives_from_m)
        losses = np.array([10 ** (-room.settings.room.obstruction_db / 20), *room.images.amplitudes])
        self._amplitudes = losses * tx.amplitude_towards(leaves_for_m) * rx.amplitude_towards(arrives_from_m)
        scattered_m = tx.distances_m(room.scatterers_m) + rx.distances_m(room.scatterers_m)
        self._delays_s = np.concatenate([self._unfolded_m, scattered_m]) / SPEED_OF_LIGHT_M_S
        # The direct path has one leg, which must be shaded once.
        arrives_from_m[0] = rx.place_m
        aims_m = [[leaves_for_m, room.scatterers_m], [arrives_from_m, room.scatterers_m]]
        self._panel = None
        if room.surface is not None and placement.panel_present:
            self._panel = _PanelRays(room, room.surface, self._ends, placement)
            for aims, by_panel_m in zip(aims_m, self._panel.aims_m, strict=True):
                aims.append(by_panel_m)
        self._aims_m = [np.vstack(aims) for aims in aims_m]
        """For each end, where the nearest leg of each path points: those past the panel, and then the ways by it."""
        self._in_empty_room = lru_cache(maxsize=1)(self._build_routes)

    def routes(self, frequency_hz: float, moment_s: float) -> Routes:
        """The paths past the panel are the direct one, and those by the walls, by each scatterer and by each person."""
        routes = self._in_empty_room(frequency_hz)
        return self._among_people(routes, SPEED_OF_LIGHT_M_S / frequency_hz, moment_s) if self._room.walks else routes

    def _build_routes(self, frequency_hz: float) -> Routes:
        room, wavelength_m = self._room, SPEED_OF_LIGHT_M_S / frequency_hz
        tx_legs, rx_legs = (end.legs(room.scatterers_m, wavelength_m) for end in self._ends)
        unfolded = self._amplitudes * _spreading(self._unfolded_m, wavelength_m, wavelength_m)
        gains = _aperture_m(wavelength_m) * np.concatenate([unfolded, tx_legs * room.scattering_m * rx_legs])
        return Routes(
            self._delays_s, gains, self._panel.ways(frequency_hz, (tx_legs, rx_legs)) if self._panel else None
        )

    def _among_people(self, routes: Routes, wavelength_m: float, moment_s: float) -> Routes:
        (tx, rx), walks = self._ends, self._room.walks
        centres_m = np.array([walk.at(moment_s) for _, walk in walks])
        left = np.ones(len(self._aims_m[0]), complex)
        for (person, _), centre_m in zip(walks, centres_m, strict=True):
            for end, aims_m in zip(self._ends, self._aims_m, strict=True):
                left *= shading(person, centre_m, end.place_m, aims_m, wavelength_m)
        scattering_m = np.sqrt([person.cross_section_m2 for person, _ in walks])
        echoes = tx.legs(centres_m, wavelength_m) * scattering_m * rx.legs(centres_m, wavelength_m)
        echo_delays_s = (tx.distances_m(centres_m) + rx.distances_m(centres_m)) / SPEED_OF_LIGHT_M_S
        past = routes.past_gains.size
        return replace(
            routes,
            past_delays_s=np.concatenate([routes.past_delays_s, echo_delays_s]),
            past_gains=np.concatenate([routes.past_gains * left[:past], _aperture_m(wavelength_m) * echoes]),
            shading=left[past:],
        )


class _Side:
    """How one antenna reaches the panel: straight, by each scatterer, and by the walls. Each is a source."""

    def __init__(self, room: SimulatedRoom, surface: Surface, end: _End, placement: Placement) -> None:
        images, scatterers = room.images, len(room.scatterers_m)
        images_m = room.in_panel_frame(images.of(end.place_m), placement) if images.bounces.size else np.zeros((0, 3))
        is_kept = images.bounces <= BOUNCES_BY_PANEL
        is_kept[is_kept] = _is_in_front(surface, images_m[is_kept])
        real_m = room.in_panel_frame(np.vstack([end.place_m, room.scatterers_m]), placement)
        self._sources_m = np.vstack([real_m, images_m[is_kept]])
        self.light = Illumination(surface, self._sources_m)
        self.bounces = np.concatenate([np.zeros(1 + scatterers, int), images.bounces[is_kept]])
        walls_m = images.seen_from_source(_PANEL_CENTRE_M)[is_kept]
        self.aims_m = np.vstack([_PANEL_CENTRE_M, room.scatterers_m, walls_m])
        self._by_walls = images.amplitudes[is_kept] * end.amplitude_towards(walls_m)
        elements_m = _PANEL_CENTRE_M if surface.settings.far_field else surface.positions_m
        self._straight = end.antenna.amplitude_towards(real_m[0], elements_m)
        self._before_m = np.concatenate([[0], end.distances_m(room.scatterers_m), np.zeros(len(walls_m))])[:, None]

    def fields(self, wavelength_m: float, scattered: Gains) -> Gains:
        """(sources, elements). `scattered` is what each scatterer sends on."""
        fields = self.light.fields(wavelength_m)
        fields[0] *= self._straight
        fields[1:] *= np.concatenate([scattered, self._by_walls])[:, None]
        return fields

    def lengths_m(self, points_m: Points) -> NDArray[np.float64]:
        """The length of the path from the antenna by each source to each point, (sources, points)."""
        return self._before_m + np.linalg.norm(self._sources_m[:, None] - points_m, axis=2)

    def element_lengths_m(self) -> NDArray[np.float64]:
        return self._before_m + self.light.path_lengths_m()


class _PanelRays:
    """The ways by the panel: straight, with one scatterer before or after it, and with walls on either side."""

    def __init__(self, room: SimulatedRoom, surface: Surface, ends: tuple[_End, _End], placement: Placement) -> None:
        self._room, self._surface = room, surface
        self._sides = tx, rx = [_Side(room, surface, end, placement) for end in ends]
        scatterers = range(1, 1 + len(room.scatterers_m))
        tx_walls, rx_walls = (np.flatnonzero(side.bounces).tolist() for side in self._sides)
        most = min(BOUNCES_BY_PANEL, room.settings.room.bounces)
        sources = [
            (0, 0),
            *((before, 0) for before in (*scatterers, *tx_walls)),
            *((0, after) for after in (*scatterers, *rx_walls)),
            *((one, other) for one in tx_walls for other in rx_walls if tx.bounces[one] + rx.bounces[other] <= most),
        ]
        self._before, self._after = np.transpose(sources)
        self.aims_m = tx.aims_m[self._before], rx.aims_m[self._after]
        self._delays_s = self._joined_s(*(side.lengths_m(surface.tile_centres_m) for side in self._sides))

    def ways(self, frequency_hz: float, legs: tuple[Gains, Gains]) -> PanelWays:
        """`legs` are those from each antenna to the scatterers."""
        surface, wavelength_m = self._surface, SPEED_OF_LIGHT_M_S / frequency_hz
        from_tx, to_rx = (
            side.fields(wavelength_m, own_legs * self._room.scattering_m)
            for side, own_legs in zip(self._sides, legs, strict=True)
        )
        # With the factor j, the elements of a large plate add up to the source's mirror image.
        element_m2 = 1j * surface.layout.pitch_x_m * surface.layout.pitch_y_m
        at_carrier = surface.reflections(frequency_hz)
        return PanelWays(
            element_m2 * from_tx[self._before] * to_rx[self._after],
            self._delays_s,
            surface.tile_of,
            lambda offset_hz: surface.reflections(frequency_hz + offset_hz) if offset_hz else at_carrier,
            surface.coupling,
            (lambda: self._element_delays_s) if surface.settings.wideband else None,
        )

    @cached_property
    def _element_delays_s(self) -> Seconds:
        return self._joined_s(*(side.element_lengths_m() for side in self._sides))

    def _joined_s(self, from_tx_m: NDArray[np.float64], to_rx_m: NDArray[np.float64]) -> Seconds:
        return (from_tx_m[self._before] + to_rx_m[self._after]) / SPEED_OF_LIGHT_M_S


def _is_in_front(surface: Surface, points_m: Points) -> NDArray[np.bool_]:
    """Whether each point is in front of at least one tile."""
    normals = surface.normals[surface.tiles[:, 0]]
    return (((points_m[:, None] - surface.tile_centres_m) * normals).sum(axis=2) > 0).any(axis=1)


def _aperture_m(wavelength_m: float) -> float:
    """The square root of an isotropic antenna's effective aperture."""
    return wavelength_m / np.sqrt(4 * np.pi)


class Illumination:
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

    def path_lengths_m(self) -> NDArray[np.float64]:
        """The distance from each source to each element, (sources, elements)."""
        return (
            self._lengths_m - self._along_m2 / np.maximum(self._lengths_m, 1e-12)
            if self._far_field
            else self._lengths_m
        )

    def fields(self, wavelength_m: float) -> Gains:
        """(sources, elements), reduced by each element's slant. Zero from behind."""
        lengths_m = np.maximum(self._lengths_m, wavelength_m) if self._far_field else self._lengths_m
        slant = np.sqrt(self._heights_m / np.maximum(lengths_m, 1e-12))
        fields = _spreading(lengths_m, wavelength_m, wavelength_m) * slant
        return fields * np.exp(2j * np.pi * self._along_m2 / (lengths_m * wavelength_m)) if self._far_field else fields


def _spreading(lengths_m: Points, wavelength_m: float, nearest_m: float) -> Gains:
    """A spherical wave. It stops growing inside `nearest_m`, where its source is no longer a point."""
    return np.exp(-2j * np.pi * lengths_m / wavelength_m) / (np.sqrt(4 * np.pi) * np.maximum(lengths_m, nearest_m))
