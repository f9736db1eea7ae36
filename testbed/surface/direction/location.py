"""The answer with its intervals, or the reason why the readings give none."""

import math
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from calibration.estimates import Real
from firmware_interface.errors import MeasurementError
from testbed.surface.direction.readings import ChannelSet
from testbed.surface.direction.strongest_path import FITTED_READINGS, Peak, chance_of, find_peaks
from testbed.surface.direction.uncertainty import PlacePosterior, cramer_rao_deg, posterior_of
from testbed.surface.direction.wavefronts import Wavefronts, angles_deg, direction_at, separation_deg, unit_vectors

CONFIDENCE = 0.95
LEAST_SHARE = 1 / 3
"""A path with less of the power may be one echo among several."""
STRONGEST_ECHO = 0.8
"""An echo with more of the path's power might itself be the straight path."""
CLEAR_SHARE = 0.6
"""With less of the power, a path may have an equal that the estimate of the strongest echo has missed."""
FALSE_PATH_CHANCE = 1e-4
"""A path is refused if elements without a common wavefront would fit one as well more often than this."""
LEAST_ODDS = 1000.0
"""The best direction must be this many times as likely as the next."""
SAME_WAVEFRONT = 0.97
"""Wavefronts that correlate this well differ by less than an antenna's own pattern may, whatever their misfits."""
IMPOSSIBLE_SIGMAS = 5.0
"""A place is refused if it lies this many standard deviations past infinity, or outside the directions searched."""

Interval = tuple[float, float]


class Location(msgspec.Struct, frozen=True, kw_only=True):
    """Where the receiver is, seen from the panel's centre. Each interval holds the truth with a chance of 95%.

    Azimuth is to the right of the panel's normal, and elevation above it. The intervals take for granted that the
    strongest path is the straight one, and that the panel is wired as its layout says.
    """

    azimuth_deg: float
    azimuth_interval_deg: Interval
    elevation_deg: float
    elevation_interval_deg: Interval
    cone_deg: float
    """The true direction is within this angle of `direction`."""
    readings_cone_deg: float
    """What `cone_deg` would be if the transmitter's position were exact."""
    range_m: float | None
    """The distance from the panel's centre, or None where the panel is too small to tell it from infinity."""
    range_interval_m: tuple[float, float | None]
    """The upper end is None where only "beyond" can be said."""
    cramer_rao_deg: float
    """The least rms error that the patterns shown allow with the meter's errors alone."""
    path_share: float
    """The path's share of the power that the panel passes on at this path's delay."""
    patterns: int
    sweep_deg: tuple[float, float] | None = None
    """The azimuth and elevation of a beam sweep's strongest beam, if one was asked for."""
    wiring_checked: bool = False
    """Whether the rig's profile has decided the panel's wiring. The readings cannot show a panel to be mirrored."""
    folder: str | None = None

    @property
    def direction(self) -> Real:
        """The unit vector (right, up, out)."""
        return direction_at(self.azimuth_deg, self.elevation_deg)

    @property
    def position_m(self) -> Real | None:
        return None if self.range_m is None else self.range_m * self.direction

    @property
    def report(self) -> Path | None:
        return None if self.folder is None else Path(self.folder) / "report.html"

    def place(self) -> Real:
        """The two direction cosines and 1 / range. An unresolved range counts as twice its lower bound."""
        return np.array([*self.direction[:2], 1 / (self.range_m or 2 * self.range_interval_m[0])])

    def record(self) -> dict[str, Any]:
        """Every field, with `direction` and `position_m`, as plain data."""
        position_m = None if self.position_m is None else self.position_m.tolist()
        return {"direction": self.direction.tolist(), "position_m": position_m, **msgspec.to_builtins(self)}

    def range_text(self) -> str:
        low_m, high_m = self.range_interval_m
        if self.range_m is None:
            return f"beyond {low_m:.1f} m, which is as far as this panel resolves here"
        return f"{self.range_m:.2f} m ({low_m:.2f} to {high_m:.2f})"

    def summary(self) -> str:
        angle = "{:.2f}° ({:.2f} to {:.2f})".format
        text = (
            f"The receiver appears at azimuth {angle(self.azimuth_deg, *self.azimuth_interval_deg)} and elevation "
            f"{angle(self.elevation_deg, *self.elevation_interval_deg)}. Its range is {self.range_text()}.\n"
            f"Intervals are 95%, from {self.patterns} patterns. The direction is right within {self.cone_deg:.2f}°, or "
            f"{self.readings_cone_deg:.2f}° if the transmitter's position is exact. The Cramér-Rao bound is "
            f"{self.cramer_rao_deg:.2f}° rms."
        )
        if self.sweep_deg:
            apart_deg = separation_deg(direction_at(*self.sweep_deg), self.direction)
            text += f"\nThe strongest beam of a sweep with as many patterns is {apart_deg:.1f}° from there."
        return f"{text}\n{self._assumptions()}"

    def _assumptions(self) -> str:
        text = (
            "This is the strongest path, which leads to the receiver only if both antennas have a clear line of sight "
            "to the panel."
        )
        if self.path_share < CLEAR_SHARE:
            text += (
                f" It has only {self.path_share:.0%} of the power that the panel passes on, so another path may be "
                "about as strong."
            )
        if not self.wiring_checked:
            text += (
                " No profile confirms the panel's wiring, and a panel that is wired mirrored gives a wrong direction "
                "that fits as well: `ris-testbed calibrate` checks it."
            )
        return text


def location_from(readings: ChannelSet, waves: Wavefronts, tx_error_m: float) -> Location:
    """Raises MeasurementError unless one direction explains the readings. The same readings give the same answer."""
    rng = np.random.default_rng(0)
    best, *rivals = find_peaks(readings, waves)
    posterior = posterior_of(best, readings, waves, rng)
    _check_stands_out(best, posterior, readings, waves)
    _check_alone(best, rivals, readings, waves)
    place = posterior.place
    draws = posterior.draws + rng.normal(0, tx_error_m, posterior.draws.shape) @ waves.shift_by_tx_error(place)
    _check_possible(place, draws, waves)
    tails = (1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2
    azimuths_deg, elevations_deg = np.quantile(angles_deg(draws), tails, axis=0).T.tolist()
    least_nearness, most_nearness = np.quantile(draws[:, 2], tails).tolist()
    is_resolved = least_nearness > 0
    if not is_resolved:
        # Chance may put much of the interval past infinity, which must not make the bound any bolder.
        most_nearness -= min(float(place[2]), 0)
    azimuth_deg, elevation_deg = angles_deg(place).tolist()
    return Location(
        azimuth_deg=azimuth_deg,
        azimuth_interval_deg=tuple(azimuths_deg),
        elevation_deg=elevation_deg,
        elevation_interval_deg=tuple(elevations_deg),
        cone_deg=float(np.quantile(separation_deg(draws, place), CONFIDENCE)),
        readings_cone_deg=float(np.quantile(separation_deg(posterior.draws, place), CONFIDENCE)),
        range_m=float(1 / place[2]) if is_resolved else None,
        range_interval_m=(1 / most_nearness, 1 / least_nearness if is_resolved else None),
        cramer_rao_deg=cramer_rao_deg(best, readings, waves),
        path_share=posterior.share,
        patterns=len(readings),
    )


def _check_stands_out(best: Peak, posterior: PlacePosterior, readings: ChannelSet, waves: Wavefronts) -> None:
    is_chance = chance_of(best, readings, waves) > FALSE_PATH_CHANCE
    if is_chance or posterior.share < LEAST_SHARE:
        weakness = f"has only {posterior.share:.0%} of the power that the panel passes on"
        if is_chance:
            weakness = f"could be a chance fit to {len(readings)} patterns"
        raise MeasurementError(
            f"no single path explains the readings: the best {weakness}. Clear the line of sight from the panel to "
            "both antennas and aim them at it, check bench.tx_m and the panel's wiring (`ris-testbed calibrate`), or "
            "raise the budget."
        )
    if posterior.strongest_echo > STRONGEST_ECHO:
        raise MeasurementError(
            "two paths by the panel are about as strong, so either may be the straight one. Clear the line of sight "
            "from the panel to both antennas and aim them at it, or move them away from walls, the floor and metal."
        )


def _check_alone(best: Peak, rivals: list[Peak], readings: ChannelSet, waves: Wavefronts) -> None:
    most_misfit = best.misfit * LEAST_ODDS ** (1 / (len(readings) - FITTED_READINGS))
    own = waves.at(best.place)[0] / waves.layout.size
    alike = [
        rival
        for rival in rivals
        if rival.misfit < most_misfit or abs(np.vdot(waves.at(rival.place)[0], own)) > SAME_WAVEFRONT
    ]
    if alike:
        directions = " and ".join("({:.0f}°, {:.0f}°)".format(*angles_deg(peak.place)) for peak in [best, *alike[:3]])
        pitch = max(waves.layout.pitch_x_m, waves.layout.pitch_y_m) * waves.wavenumber / (2 * math.pi)
        cause = "Two paths may be about as strong, or the budget too small"
        if pitch > 0.5:
            cause = f"A pitch of {pitch:.2f} wavelengths has grating lobes"
        elif waves.layout.tiles:
            cause = "Gaps between tiles make grating lobes"
        raise MeasurementError(
            f"the readings fit more than one direction, at (azimuth, elevation) {directions}. {cause}: if you know "
            "that the receiver is near the panel's normal, say how near with within_deg (--within-deg), or else raise "
            "the budget."
        )


def _check_possible(place: Real, draws: Real, waves: Wavefronts) -> None:
    margins = IMPOSSIBLE_SIGMAS * draws.std(axis=0)
    if place[2] < -margins[2]:
        fault = "its wavefront is flatter than the transmitter's distance allows"
    elif np.hypot(*place[:2]) > waves.reach + np.abs(unit_vectors(place)[:2]) @ margins[:2]:
        fault = "it leaves the panel outside the directions searched"
    else:
        return
    raise MeasurementError(
        f"the strongest path cannot be one from a transmitter at {waves.tx_m.tolist()}: {fault}. Check bench.tx_m, "
        "which is [right, up, out] in metres, within_deg, and the panel's pitch and wiring."
    )
