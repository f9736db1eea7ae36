"""A TR 38.901 link that arrives at the panel, with an antenna in front of the panel as its feed."""

from dataclasses import replace

import numpy as np

from firmware_interface.layout import SPEED_OF_LIGHT_M_S, wavelength_m
from sim.antennas import Antenna, Points
from sim.placement import Placement
from sim.room import Illumination, SimulatedRoom
from sim.routes import PanelWays, Routes, Seconds
from sim.surface import Surface
from sim.tr38901.arrivals import Arrivals


def outdoor_routes(
    arrivals: Arrivals, room: SimulatedRoom, feed: str, placement: Placement, frequency_hz: float
) -> Routes:
    """Each ray reaches the antenna `feed` by every element that it lights, and also leaks straight into it.

    The panel casts no shadow, so a ray from behind it meets the antenna's main lobe.
    """
    antenna = room.antennas[feed]
    place_m = np.array(placement.moved_m.get(feed, antenna.position_m), float)
    leaks = arrivals.at_antenna(antenna, place_m, frequency_hz)
    leak_delays_s = arrivals.delays_s - _mean_directions(arrivals) @ place_m / SPEED_OF_LIGHT_M_S
    if room.surface is None or not placement.panel_present:
        return Routes.without_panel(leak_delays_s, leaks)
    turned = replace(arrivals, directions=room.in_panel_frame(arrivals.directions, placement))
    feed_m = room.in_panel_frame(place_m[None], placement)
    return Routes(leak_delays_s, leaks, _ways(turned, room.surface, antenna, feed_m, frequency_hz))


def _ways(arrivals: Arrivals, surface: Surface, antenna: Antenna, feed_m: Points, frequency_hz: float) -> PanelWays:
    """A way by the panel for each tap. Everything is in the panel's frame, and `feed_m` is (1, 3)."""
    carrier_m, light = wavelength_m(frequency_hz), Illumination(surface, feed_m)
    # A ray's gain includes the aperture of an isotropic antenna, and the radar equation wants the field itself.
    fields = arrivals.on_elements(surface.positions_m, surface.normals, frequency_hz) * np.sqrt(4 * np.pi) / carrier_m
    aims_m = np.zeros((1, 3)) if surface.settings.far_field else surface.positions_m
    to_feed = antenna.amplitude_towards(feed_m[0], aims_m) * light.fields(carrier_m)
    directions = _mean_directions(arrivals)

    def delays_s(places_m: Points, to_feed_m: Points) -> Seconds:
        return arrivals.delays_s[:, None] + (to_feed_m - directions @ places_m.T) / SPEED_OF_LIGHT_M_S

    centres_m, at_carrier = surface.tile_centres_m, surface.reflections(frequency_hz)
    return PanelWays(
        1j * surface.layout.pitch_x_m * surface.layout.pitch_y_m * fields * to_feed,
        delays_s(centres_m, np.linalg.norm(centres_m - feed_m, axis=1)),
        surface.tile_of,
        lambda offset_hz: surface.reflections(frequency_hz + offset_hz) if offset_hz else at_carrier,
        surface.coupling,
        (lambda: delays_s(surface.positions_m, light.path_lengths_m())) if surface.settings.wideband else None,
    )


def _mean_directions(arrivals: Arrivals) -> Points:
    """(taps, 3). Every ray has its own phase at the carrier, and across the band it is delayed like its tap's mean."""
    powers = np.abs(arrivals.gains[:, None]) ** 2
    return arrivals.by_tap(powers * arrivals.directions) / arrivals.by_tap(powers)
