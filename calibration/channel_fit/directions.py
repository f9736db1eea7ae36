"""Where a fitted channel's power comes from.

A panel sees only a path's tilt: the sum of the direction cosines of where it arrives from and where it leaves to.
"""

from dataclasses import dataclass

import numpy as np

from calibration.channel_fit.aperture import Aperture
from calibration.channel_fit.channel import ChannelFit
from calibration.estimates import Complex, Real
from firmware_interface.layout import BenchGeometry, PanelLayout

OVERSAMPLING = 16
SPECTRUM_OVERSAMPLING = 8


@dataclass(frozen=True)
class Direction:
    tilt_right: float
    tilt_up: float
    share: float
    """Its share of the power in the fitted weights."""


def tilt_spectrum(channel: ChannelFit, layout: PanelLayout, frequency_hz: float) -> tuple[Real, Real, Real]:
    """Tilts to the right, tilts upward, and the share of the power in a beam at each, (up, right)."""
    aperture = Aperture(layout, frequency_hz)
    right, up = (
        tilts.reshape(aperture.grid_shape(SPECTRUM_OVERSAMPLING)) for tilts in aperture.tilts(SPECTRUM_OVERSAMPLING)
    )
    shares = np.abs(_match(aperture, _in_focus(channel, aperture), SPECTRUM_OVERSAMPLING)).reshape(right.shape) ** 2
    across, down = np.argsort(right[0]), np.argsort(up[:, 0])
    return right[0, across], up[down, 0], shares[np.ix_(down, across)]


def strongest_directions(
    channel: ChannelFit, layout: PanelLayout, frequency_hz: float, most: int = 5, least_share: float = 0.02
) -> list[Direction]:
    """Take plane waves out of the weights, the strongest first."""
    aperture = Aperture(layout, frequency_hz)
    right, up = aperture.tilts(OVERSAMPLING)
    left = _in_focus(channel, aperture)
    found: list[Direction] = []
    for _ in range(most):
        matches = _match(aperture, left, OVERSAMPLING)
        peak = [np.abs(matches).argmax()]
        if (share := abs(matches[peak].item()) ** 2) < least_share and found:
            break
        found.append(Direction(right[peak].item(), up[peak].item(), share))
        left = left - matches[peak] * np.exp(1j * aperture.plane_phase(right[peak], up[peak])[0]) / layout.size**0.5
    return found


def receiver_angles_deg(
    direction: Direction, bench: BenchGeometry, layout: PanelLayout, frequency_hz: float
) -> tuple[float, float] | None:
    """(azimuth, elevation) at which a path from the bench's transmitter leaves, or None if it cannot have.

    Readings allow the opposite tilt and the grid's aliases too. The one nearest the bench's receiver is taken.
    """
    tx, rx = (np.array(position[:2]) / np.linalg.norm(position) for position in (bench.tx_m, bench.rx_m))
    period = Aperture(layout, frequency_hz).wavelength_m / np.array([layout.pitch_x_m, layout.pitch_y_m])
    offsets = np.outer((1, -1), (direction.tilt_right, direction.tilt_up)) - tx - rx
    offsets = np.where(np.array([layout.columns, layout.rows]) > 1, offsets - period * np.rint(offsets / period), 0)
    right, up = rx + min(offsets, key=lambda offset: float(offset @ offset))
    if right**2 + up**2 >= 1:
        return None
    return float(np.degrees(np.arctan2(right, np.sqrt(1 - right**2 - up**2)))), float(np.degrees(np.arcsin(up)))


def _in_focus(channel: ChannelFit, aperture: Aperture) -> Complex:
    """Weights of unit norm, with the main path's curvature taken out."""
    curved = aperture.shapes[aperture.shape_degrees > 1]
    weights = channel.weights.ravel() * np.exp(-1j * (curved @ channel.main_phase.ravel()) @ curved)
    return weights / np.linalg.norm(weights)


def _match(aperture: Aperture, weights: Complex, oversampling: int) -> Complex:
    """The amount of each of the grid's plane waves, at unit norm, in `weights`."""
    return aperture.respond(weights.conj()[None], oversampling)[0].conj() / weights.size**0.5
