"""Propagation on a bench: spherical waves between two antennas, the panel's elements and a few point scatterers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from firmware_interface.errors import InputError
from firmware_interface.layout import SPEED_OF_LIGHT_M_S, BenchGeometry
from sim.routes import Routes
from sim.settings import SimSettings
from sim.streams import random_stream
from sim.surface import Surface

Points = NDArray[np.float64]

FALLBACK_BENCH = BenchGeometry(tx_m=(-1.0, 0.0, 1.7), rx_m=(0.2, 0.0, 2.0))
BACK_LOBE = 0.01  # of the peak power gain
ROOM_HEIGHT_M = 2.5
NEAREST_SCATTERER_M = 0.5


@dataclass(frozen=True)
class Antenna:
    """Aimed at the panel's centre. Up to 3 dBi it is isotropic; above, its power pattern is a power of the cosine."""

    position_m: Points
    gain_dbi: float

    def amplitude_towards(self, points_m: Points) -> NDArray[np.float64]:
        gain = 10 ** (self.gain_dbi / 10)
        if gain <= 2:
            return np.full(len(points_m), np.sqrt(gain))
        rays_m = points_m - self.position_m
        lengths_m2 = np.linalg.norm(rays_m, axis=1) * np.linalg.norm(self.position_m)
        cosine = -(rays_m * self.position_m).sum(axis=1) / np.maximum(lengths_m2, 1e-12)
        # The pattern cos**q over one hemisphere has directivity 2(q + 1).
        return np.sqrt(gain * np.maximum(np.clip(cosine, 0, 1) ** (gain / 2 - 1), BACK_LOBE))


class Room:
    """Holds every position in the panel's own frame, so a turned panel is a room turned the other way."""

    def __init__(self, settings: SimSettings, surface: Surface, bench: BenchGeometry | None) -> None:
        self._settings = settings
        self._surface = surface
        bench = bench or FALLBACK_BENCH
        tx_m, rx_m = settings.tx.position_m or bench.tx_m, settings.rx.position_m or bench.rx_m
        for key, position_m in (("tx", tx_m), ("rx", rx_m)):
            if np.linalg.norm(position_m) < 0.01:
                raise InputError(
                    f"the {key} antenna at {list(position_m)} touches the panel's centre: "
                    "give [right, up, out] in metres from there"
                )
        room = settings.room
        rng = random_stream("scatterers", settings.seed)
        corner_m = np.array([room.size_m / 2, ROOM_HEIGHT_M / 2, room.size_m])
        drawn_m = rng.uniform([*-corner_m[:2], NEAREST_SCATTERER_M], corner_m, (room.scatterers, 3))
        points_m = np.array([tx_m, rx_m, *(room.scatterer_positions_m or drawn_m)], float)
        if any(settings.panel.rotation_deg):
            from scipy.spatial.transform import Rotation  # slow to import, and seldom needed

            points_m = Rotation.from_euler("YXZ", settings.panel.rotation_deg, degrees=True).inv().apply(points_m)
        self.tx = Antenna(points_m[0], settings.tx.antenna_gain_dbi)
        self.rx = Antenna(points_m[1], settings.rx.antenna_gain_dbi)
        self.scatterers_m = points_m[2:]
        turns = random_stream("scatterer phases", settings.seed).random(len(self.scatterers_m))
        self._scattering_m = np.sqrt(room.scatterer_cross_section_m2) * np.exp(2j * np.pi * turns)

    def routes(self, frequency_hz: float) -> Routes:
        """Through the panel (straight, or by one scatterer before or after it), direct, and by each scatterer alone.

        By the radar equation, a path's gain is the product of its legs' spreading, its antennas' amplitudes,
        the root of each cross section on the way, and the root of an isotropic antenna's aperture.
        """
        wavelength_m = SPEED_OF_LIGHT_M_S / frequency_hz
        aperture_m = wavelength_m / np.sqrt(4 * np.pi)
        tx_legs, tx_legs_m = self._to_scatterers(self.tx, wavelength_m)
        rx_legs, rx_legs_m = self._to_scatterers(self.rx, wavelength_m)

        elements_m = self._surface.layout.element_positions_m()
        sources_m = np.vstack([self.tx.position_m, self.rx.position_m, self.scatterers_m])
        fields = np.array([self._on_elements(source_m, elements_m, wavelength_m) for source_m in sources_m])
        aimed_at_m = np.zeros((1, 3)) if self._settings.panel.far_field else elements_m
        from_tx = fields[0] * self.tx.amplitude_towards(aimed_at_m)
        to_rx = fields[1] * self.rx.amplitude_towards(aimed_at_m)
        scattered = fields[2:] * self._scattering_m[:, None]
        # With the factor j, the elements of a large plate add up to the source's mirror image.
        element_m = 1j * self._surface.layout.pitch_x_m * self._surface.layout.pitch_y_m / aperture_m
        via_panel = (aperture_m * element_m) * np.vstack(
            [from_tx * to_rx, tx_legs[:, None] * scattered * to_rx, from_tx * scattered * rx_legs[:, None]]
        )
        ranges_m = np.linalg.norm(sources_m, axis=1)
        tx_range_m, rx_range_m, scatterer_ranges_m = ranges_m[0], ranges_m[1], ranges_m[2:]

        direct_m = np.linalg.norm(sources_m[:1] - sources_m[1:2], axis=1)
        direct = _spreading(direct_m, wavelength_m, wavelength_m) * 10 ** (-self._settings.room.obstruction_db / 20)
        direct *= self.tx.amplitude_towards(sources_m[1:2]) * self.rx.amplitude_towards(sources_m[:1])

        off, on = self._surface.reflections(frequency_hz)
        lengths_m = [
            [tx_range_m + rx_range_m],
            tx_legs_m + scatterer_ranges_m + rx_range_m,
            tx_range_m + scatterer_ranges_m + rx_legs_m,
            direct_m,
            tx_legs_m + rx_legs_m,
        ]
        all_off = [
            (via_panel * off).sum(axis=1),
            aperture_m * direct,
            aperture_m * tx_legs * self._scattering_m * rx_legs,
        ]
        return Routes(np.concatenate(lengths_m) / SPEED_OF_LIGHT_M_S, np.concatenate(all_off), via_panel * (on - off))

    def _to_scatterers(self, antenna: Antenna, wavelength_m: float) -> tuple[NDArray[np.complex128], Points]:
        lengths_m = np.linalg.norm(self.scatterers_m - antenna.position_m, axis=1)
        legs = antenna.amplitude_towards(self.scatterers_m) * _spreading(lengths_m, wavelength_m, NEAREST_SCATTERER_M)
        return legs, lengths_m

    def _on_elements(self, source_m: Points, elements_m: Points, wavelength_m: float) -> NDArray[np.complex128]:
        """An isotropic source's field on each element, reduced by the element's slant. Zero from behind."""
        if self._settings.panel.far_field:
            lengths_m = np.maximum(np.linalg.norm(source_m[None], axis=1), wavelength_m)
            tilt = np.exp(2j * np.pi * (elements_m * source_m).sum(axis=1) / (lengths_m * wavelength_m))
        else:
            lengths_m, tilt = np.linalg.norm(elements_m - source_m, axis=1), np.ones(1)
        slant = np.sqrt(max(source_m[2], 0) / np.maximum(lengths_m, 1e-12))
        return _spreading(lengths_m, wavelength_m, wavelength_m) * slant * tilt


def _spreading(lengths_m: Points, wavelength_m: float, nearest_m: float) -> NDArray[np.complex128]:
    """A spherical wave. It stops growing inside `nearest_m`, where its source is no longer a point."""
    return np.exp(-2j * np.pi * lengths_m / wavelength_m) / (np.sqrt(4 * np.pi) * np.maximum(lengths_m, nearest_m))
