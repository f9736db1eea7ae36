"""What is left beside the main path, by direction and delay.

A panel sees only the sum of the direction cosines of a path's two legs. Each echo is placed as if it had come straight
from the transmitter, so one that bounced before the panel appears beside the receiver, shifted as it is from the
transmitter.
"""

from dataclasses import dataclass

import numpy as np

from calibration.estimates import Complex, Real
from testbed.surface.direction.readings import ChannelSet, whitener, without
from testbed.surface.direction.strongest_path import BY_GAIN, BY_NEARNESS, BY_RIGHT, BY_STATIC, BY_UP, path_columns
from testbed.surface.direction.wavefronts import Wavefronts, angles_deg, direction_at

DELAYS = np.arange(-12, 41) / 4
"""The delays that are mapped, after the main path's and in units of 1 / bandwidth."""
AZIMUTHS_DEG, ELEVATIONS_DEG = np.linspace(-80, 80, 81), np.linspace(-70, 70, 57)
MOST_ECHOES, WEAKEST_DB = 5, -40.0
"""At most this many echoes are listed, and none that lies further below the main path."""
FALSE_ECHO_CHANCE = 0.01
"""The chance that noise and scattered power pass for an echo somewhere in the map."""
LEAST_VISIBLE = 0.25
"""A direction of which less is left, once the paths found are taken out, cannot be told from them."""


@dataclass(frozen=True)
class FoundPath:
    azimuth_deg: float
    elevation_deg: float
    delay_s: float
    """How much later it arrives than the main path."""
    level_db: float
    """Its power relative to the main path's."""


@dataclass(frozen=True, eq=False)
class PathMap:
    paths: list[FoundPath]
    """The paths that were found, with the main one first."""
    delays_s: Real
    powers: Real
    """The power relative to the main path, as (elevations, azimuths, delays). It holds each path as the panel and the
    band would show it without sidelobes, added to what no path explains."""


def map_paths(readings: ChannelSet, waves: Wavefronts, place: Real) -> PathMap:
    """Map the paths beside the main one at `place`. Echoes are taken out one by one, while they stand out."""
    offsets_hz = readings.offsets_hz
    delays_s = DELAYS / (len(offsets_hz) * (offsets_hz[1] - offsets_hz[0]))
    delays_s = delays_s[np.abs(DELAYS) < len(offsets_hz) / 2]  # the tones' spacing folds longer ones
    window = np.hanning(len(offsets_hz) + 2)[1:-1]
    by_delay = window[:, None] / window.sum() * np.exp(2j * np.pi * np.outer(offsets_hz, delays_s))
    taps = readings.channels * np.exp(2j * np.pi * offsets_hz * readings.delay_s) @ by_delay
    azimuths_deg, elevations_deg = np.reshape(np.meshgrid(AZIMUTHS_DEG, ELEVATIONS_DEG), (2, -1))
    right, up, _ = direction_at(azimuths_deg, elevations_deg)
    places = np.column_stack([right, up, np.full_like(right, place[2])])
    signatures, whiten = readings.signatures(waves, places), whitener(readings.scattered)
    whole = (np.abs(whiten @ signatures) ** 2).sum(axis=0)

    columns = path_columns(readings, waves, place)[:, [BY_GAIN, BY_RIGHT, BY_UP, BY_NEARNESS, BY_STATIC]]
    known = np.column_stack([columns, readings.panel_faults(waves, waves.at(place)[0])])
    level = abs(np.linalg.lstsq(whiten @ known, whiten @ readings.gains)[0][0])
    found = [(place, 0.0, 1.0)]
    while True:
        clean = without(known, whiten)
        seen, left = clean @ signatures, clean @ taps / level
        visible = np.maximum((np.abs(seen) ** 2).sum(axis=0), LEAST_VISIBLE * whole)[:, None]
        explained = np.abs(seen.conj().T @ left) ** 2 / visible
        free = min(len(readings), readings.layout.size) - known.shape[1]
        best = _standing_out(explained, left, free, len(waves.grid) * np.ptp(DELAYS))
        if best is None or len(found) > MOST_ECHOES or (power := (explained / visible)[best]) < 10 ** (WEAKEST_DB / 10):
            break
        found.append((places[best[0]], delays_s[best[1]], power))
        # With its slopes, or an echo between two of the map's directions would leave a part that passes for another.
        known = np.column_stack([known, path_columns(readings, waves, places[best[0]])[:, [BY_GAIN, BY_RIGHT, BY_UP]]])

    powers, paths = explained / visible, []
    for own_place, delay_s, power in found:
        beam = np.exp(-np.pi * (((places - own_place)[:, :2] / waves.beamwidths) ** 2).sum(axis=1))
        powers += power * np.outer(beam, np.abs(np.exp(-2j * np.pi * offsets_hz * delay_s) @ by_delay) ** 2)
        azimuth_deg, elevation_deg = angles_deg(own_place).tolist()
        paths.append(FoundPath(azimuth_deg, elevation_deg, float(delay_s), float(10 * np.log10(power))))
    return PathMap(paths, delays_s, powers.reshape(len(ELEVATIONS_DEG), len(AZIMUTHS_DEG), -1))


def _standing_out(explained: Real, left: Complex, free: int, tries: float) -> tuple[int, int] | None:
    """The strongest (direction, delay) that explains more of what is left at its delay than chance would."""
    if free < 2:
        return None
    needed = (1 - (FALSE_ECHO_CHANCE / tries) ** (1 / (free - 1))) * (np.abs(left) ** 2).sum(axis=0)
    delays, peaks = explained.argmax(axis=1), explained.max(axis=1)
    direction = int(np.where(peaks > needed[delays], peaks, 0).argmax())
    return (direction, int(delays[direction])) if peaks[direction] > needed[delays[direction]] else None
