"""The random set-ups a selector is trained and scored on. They come from the rig file's public facts alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import msgspec
import numpy as np
from numpy.typing import NDArray

from firmware_interface.errors import InputError
from firmware_interface.layout import BenchGeometry, PanelLayout, wavelength_m
from firmware_interface.samples import phasors
from testbed.surface import codebooks
from testbed.surface.codebooks import Channels, Codebook, Factors, Floats, plane_waves, spherical_waves, tile_gains

TAPE_ERROR_M = 0.03
"""The standard deviation of each coordinate of the transmitter's stated position."""
DISTANCE_SPREAD = 0.3
"""The receiver's distance is the stated one times exp(x), with x up to this far from zero."""
ECHO_DB = (-35.0, -12.0)
"""The range of an echo's level, against the straight path through the panel."""
OPEN_REACH = (1.4, 0.3)
OPEN_NEAREST_M, OPEN_FARTHEST_M = 1.0, 8.0
MAX_OPEN_DIRECTIONS = 100


@dataclass(frozen=True)
class Scenes:
    """A family of set-ups, and the codebook to serve them. The receiver gets `static + channel @ factors + noise`.

    The factors are those of `element_factors`, and ±1 for two states. The mean of real states joins the static path,
    as do the direct path and the panel's fixed reflection, and their spread scales all elements alike. Levels are
    drawn evenly in dB, and are relative to what the panel gives with the scene's best beam.
    """

    codebook: Codebook
    draw_channels: Callable[[np.random.Generator, int], Channels]
    """Gives (count, elements), at any scale."""
    static_db: tuple[float, float] | None = (-30.0, 10.0)
    """The static path, whose phase is random. None leaves it out."""
    snr_db: tuple[float, float] = (18.0, 45.0)
    """The SNR of one power reading. It also stands for drift and for scatter between elements."""

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Channels, NDArray[np.complex64]]:
        """Channels (count, elements) and each beam's gain (count, beams), scaled so that the best gain is 1."""
        factors = codebooks.element_factors(self.codebook.patterns, self.codebook.layout)
        chunk = max(1, 2**19 // self.codebook.layout.size)
        channels = np.concatenate(
            [self.draw_channels(rng, min(chunk, count - start)) for start in range(0, count, chunk)],
            dtype=np.complex64,
        )
        gains = responses(channels, factors)
        best = abs(gains).max(axis=1, keepdims=True)
        channels /= best
        return channels, gains / best

    def draw_static(self, rng: np.random.Generator, count: int) -> NDArray[np.complex64]:
        if self.static_db is None:
            return np.zeros(count, np.complex64)
        return _random_paths(rng, count, self.static_db)

    def draw_noise(self, rng: np.random.Generator, count: int, readings: int) -> NDArray[np.complex64]:
        rms = (10 ** (-rng.uniform(*self.snr_db, (count, 1)) / 20) / 2**0.5).astype(np.float32)
        return (rng.standard_normal((count, 2 * readings), np.float32) * rms).view(np.complex64)


def responses(channels: Channels, factors: Factors) -> NDArray[np.complex64]:
    """Gain of each pattern's `factors` (patterns, elements) in each scene: (scenes, patterns)."""
    if np.iscomplexobj(factors):
        return channels @ factors.T
    real, imaginary = (np.ascontiguousarray(part) @ factors.T for part in (channels.real, channels.imag))
    return real + np.complex64(1j) * imaginary


def rig_scenes(
    layout: PanelLayout, frequency_hz: float, bench: BenchGeometry | None, codebook: Codebook | None = None
) -> Scenes:
    """What a rig file allows us to expect. `codebook` replaces the one made for the rig."""
    scenes = _open_scenes(layout, frequency_hz) if bench is None else _bench_scenes(layout, frequency_hz, bench)
    if codebook is None:
        return scenes
    codebook.check_fits(layout, frequency_hz, "the codebook")
    return replace(scenes, codebook=codebook)


def paper_scenes(frequency_hz: float = 5.53e9, snr_db: tuple[float, float] = (17.0, 23.0)) -> Scenes:
    """The autoencoder paper's panel and codebook, with the receiver anywhere from 100° to 160° and no other path."""

    def draw_channels(rng: np.random.Generator, count: int) -> Channels:
        return codebooks.paper_channels(rng.uniform(*codebooks.PAPER_ANGLES_DEG, count))

    return Scenes(codebooks.paper_codebook(frequency_hz), draw_channels, static_db=None, snr_db=snr_db)


def draw_receivers(
    rng: np.random.Generator, count: int, layout: PanelLayout, frequency_hz: float, bench: BenchGeometry
) -> Floats:
    """Positions (count, 3) in metres, spread evenly over the region that the bench's codebook serves."""
    distance_m = np.linalg.norm(bench.rx_m)
    centre, reach = np.array(bench.rx_m[:2]) / distance_m, codebooks.bench_reach(layout, frequency_hz)
    directions = rng.uniform(np.maximum(centre - reach, -1), np.minimum(centre + reach, 1), (count, 2))
    directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True) / 0.99, 1)
    out = np.sqrt(1 - (directions**2).sum(axis=1, keepdims=True))
    # A large panel has a shallow focus: stay within a quarter turn of phase error at its edge.
    aperture_m = max(layout.aperture_m())
    spread = min(DISTANCE_SPREAD, 2 * wavelength_m(frequency_hz) * distance_m / aperture_m**2)
    return np.hstack([directions, out]) * distance_m * np.exp(rng.uniform(-spread, spread, (count, 1)))


def _bench_scenes(layout: PanelLayout, frequency_hz: float, bench: BenchGeometry) -> Scenes:
    elements_m = layout.element_positions_m()

    def draw_channels(rng: np.random.Generator, count: int) -> Channels:
        tx_m = bench.tx_m + rng.normal(0, TAPE_ERROR_M, (count, 3))
        rx_m = draw_receivers(rng, count, layout, frequency_hz, bench)
        outgoing = spherical_waves(elements_m, frequency_hz, rx_m) + _echoes(rng, count, elements_m, frequency_hz)
        channels = spherical_waves(elements_m, frequency_hz, tx_m) * outgoing
        channels *= tile_gains(layout, tx_m, rx_m)
        return channels

    return Scenes(codebooks.near_field_codebook(layout, frequency_hz, bench), draw_channels)


def _open_scenes(layout: PanelLayout, frequency_hz: float) -> Scenes:
    """Both antennas anywhere in front of the panel, at about its height."""
    if layout.tiles:
        raise InputError(
            "a selector for a surface of tiles needs the antennas' positions, since a few probes cannot search all of "
            "its beams: give tx_m and rx_m in the rig file's [bench], or use `ris-testbed search`"
        )
    elements_m = layout.element_positions_m()

    def draw_channels(rng: np.random.Generator, count: int) -> Channels:
        directions = rng.uniform(-0.5, 0.5, (2, count, 2)) * OPEN_REACH
        out = np.sqrt(1 - (directions**2).sum(axis=2, keepdims=True))
        distances_m = np.exp(rng.uniform(np.log(OPEN_NEAREST_M), np.log(OPEN_FARTHEST_M), (2, count, 1)))
        antennas_m = np.concatenate([directions, out], axis=2) * distances_m
        return spherical_waves(elements_m, frequency_hz, *antennas_m) + _echoes(rng, count, elements_m, frequency_hz)

    return Scenes(_open_codebook(layout, frequency_hz), draw_channels)


def _open_codebook(layout: PanelLayout, frequency_hz: float) -> Codebook:
    """Far-field beams. A panel that resolves more directions than a few probes can search steers only its middle."""
    rows, columns = layout.shape
    while True:
        middle = msgspec.structs.replace(layout, rows=rows, columns=columns)
        widths = codebooks.beamwidths(middle, frequency_hz)
        across, up = np.minimum(4 * np.array(OPEN_REACH) / widths + 1, (2 * columns - 1, 2 * rows - 1))
        if across * up / 2 <= MAX_OPEN_DIRECTIONS:
            break
        if widths[0] < widths[1] or rows == 1:
            columns -= 1
        else:
            rows -= 1
    beams = codebooks.far_field_codebook(middle, frequency_hz, reach=OPEN_REACH, phases=4).patterns
    # The rest holds a fixed random pattern, which scatters and so adds little to the static path.
    patterns = np.tile(layout.random_pattern(np.random.default_rng(0)), (len(beams), 1, 1))
    top, left = (layout.rows - rows) // 2, (layout.columns - columns) // 2
    patterns[:, top : top + rows, left : left + columns] = beams
    return Codebook(layout, frequency_hz, patterns)


def _echoes(rng: np.random.Generator, count: int, elements_m: Floats, frequency_hz: float) -> Channels:
    """A weaker path through the panel, by way of a wall or a table."""
    slopes = rng.uniform(-1, 1, (count, 2)) * (1, 0.6)
    return plane_waves(elements_m, frequency_hz, slopes) * _random_paths(rng, count, ECHO_DB)[:, None]


def _random_paths(rng: np.random.Generator, count: int, level_db: tuple[float, float]) -> NDArray[np.complex64]:
    return (10 ** (rng.uniform(*level_db, count) / 20)).astype(np.float32) * phasors(2 * np.pi * rng.random(count))
