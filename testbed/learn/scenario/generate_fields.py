"""What a given panel would measure of TR 38.901 links, on benches that are as imperfect as real ones."""

from collections.abc import Iterator

import numpy as np

from calibration.measure.channel.comb import RATE_PER_BANDWIDTH, Comb
from firmware_interface.samples import phasors
from sim.antennas import Antenna
from sim.tr38901 import FREQUENCY_HZ, SCENARIOS
from sim.tr38901.arrivals import Arrivals, draw_arrivals
from testbed.measure.sounding.aperture import FedAperture
from testbed.measure.sounding.field import Field

# Each link gets a bench of its own from these, so that a model relies on nothing that the rig file leaves open.
_FEED_GAINS_DBI = (6.0, 14.0)
_FEED_ERROR_M = 0.01
_LEVEL_ERROR_DB = 1.0
_ELEMENT_ERRORS_DB = (-24.0, -16.0)
_PHASE_ERRORS_DEG = (0.8, 2.0)
_NOISE_DB = (-50.0, -18.0)
"""The range of the noise at a tone, relative to a random pattern's power."""
_BATCH_LINKS = 250


def generate_fields(aperture: FedAperture, links: int, seed: int) -> Iterator[tuple[str, Field]]:
    """Yield each link's scenario and field, with the links shared equally among the scenarios.

    At a carrier that the generator lacks, the rays are those of its nearest.
    """
    rng = np.random.default_rng(seed)
    drawn_hz = FREQUENCY_HZ.nearest(aperture.frequency_hz)
    for scenario in SCENARIOS:
        for left in range(links // len(SCENARIOS), 0, -_BATCH_LINKS):
            for arrivals in draw_arrivals(scenario, drawn_hz, min(left, _BATCH_LINKS), rng):
                yield scenario, as_measured(aperture, arrivals, rng)


def as_measured(aperture: FedAperture, arrivals: Arrivals, rng: np.random.Generator) -> Field:
    """Return one link's field, as a bench that is drawn at random would measure it."""
    frequency_hz, positions_m = aperture.frequency_hz, aperture.positions_m
    feed_m = aperture.feed_m + _FEED_ERROR_M * rng.standard_normal(3)
    feed = Antenna(None, rng.uniform(*_FEED_GAINS_DBI))
    unevenness = 1 + _complex_noise(rng, positions_m.shape[:1], 10 ** (rng.uniform(*_ELEMENT_ERRORS_DB) / 10))
    to_feed = aperture.feed_gains(feed_m) * feed.amplitude_towards(feed_m, positions_m) * unevenness
    by_panel = (aperture.signs * to_feed) @ arrivals.on_elements(positions_m, aperture.normals, frequency_hz).T
    by_tap = np.stack([by_panel, -by_panel], axis=1).reshape(-1, by_panel.shape[1])
    by_tap += arrivals.at_antenna(feed, feed_m, frequency_hz)

    offsets_hz = Comb(aperture.tones).frequencies * RATE_PER_BANDWIDTH * aperture.bandwidth_hz
    channels = by_tap @ phasors(-2 * np.pi * np.outer(arrivals.delays_s, offsets_hz))
    channels *= 10 ** ((rng.normal(0, _LEVEL_ERROR_DB) - feed.gain_dbi) / 20)
    powers, phase_error = np.mean(np.abs(channels) ** 2, axis=1), np.radians(rng.uniform(*_PHASE_ERRORS_DEG))
    noise = powers.mean() * 10 ** (rng.uniform(*_NOISE_DB) / 10)
    channels *= phasors(rng.normal(0, phase_error, (len(channels), 1)))
    channels += _complex_noise(rng, channels.shape, noise)
    return Field.from_channels(aperture, channels, noise + phase_error**2 * powers)


def _complex_noise(rng: np.random.Generator, shape: tuple[int, ...], power: float) -> np.ndarray:
    return np.sqrt(power / 2) * rng.standard_normal((*shape, 2)).view(complex)[..., 0]
