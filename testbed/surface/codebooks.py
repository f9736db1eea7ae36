"""Beam codebooks for any surface and carrier.

A beam is named by its slope (u, v): the sum of the direction cosines of the two antennas, to the right and upward.
Slope zero is the mirror direction. A panel resolves slopes one wavelength over its aperture apart: a beamwidth.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calibration.channel_fit.optimum import strongest_pattern
from calibration.channel_fit.states import aligned_states, state_factors
from firmware_interface.errors import InputError
from firmware_interface.layout import FIT_TOLERANCE, BenchGeometry, PanelLayout, Pattern, check_same_panel, wavelength_m
from firmware_interface.samples import phasors
from firmware_interface.tiles import rotation_matrix

Floats = NDArray[np.float64]
Channels = NDArray[np.complex64]
"""Gain from the transmitter through each element to the receiver, (scenes, elements), in `pattern.ravel()` order."""
Factors = NDArray[np.float32 | np.complex64]
"""Real for a panel of two states, and complex for one with more."""

MAX_CODEBOOK_STATES = 1 << 26
LEAST_SERVED_GAIN = 1 / np.pi
"""Per element: 6 dB below a well-aimed one-bit beam."""
FACTOR_TOLERANCE = 0.1
"""How far a state's reflection may be from the one that a beam was made for: about 6°, or 0.8 dB."""
FLAT_WAVELENGTHS = 0.02
"""A surface whose elements differ in depth by less than this is flat: it costs at most 14° of phase."""
_BEHIND = 0.03
"""The amplitude that a tile gives to an antenna behind it."""
BENCH_REACH = (0.45, 0.15)
"""How far beams fan out from the receiver by default, as slopes (u, v)."""
BENCH_REACH_BEAMWIDTHS = (2.5, 1.0)
"""The limit of that reach in beamwidths, which keeps a large panel's codebook small."""
PAPER_ELEMENTS = 32
PAPER_ANGLES_DEG = (100.0, 160.0)


@dataclass(frozen=True, eq=False)
class Codebook:
    """The patterns a selector chooses from, (beams, rows, columns), with the panel and carrier they are for."""

    layout: PanelLayout
    frequency_hz: float
    patterns: Pattern
    bench: BenchGeometry | None = None
    """The positions that the beams are aimed around, if any."""

    def __post_init__(self) -> None:
        wavelength_m(self.frequency_hz)
        object.__setattr__(self, "patterns", check_patterns(self.patterns, self.layout, "a codebook"))

    def __len__(self) -> int:
        return len(self.patterns)

    def __getitem__(self, index: int) -> Pattern:
        return self.patterns[index].copy()

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the patterns, in order."""
        states = np.packbits(self.patterns) if self.layout.states == 2 else self.patterns
        return hashlib.sha256(f"{self.patterns.shape}".encode() + states.tobytes()).hexdigest()

    def check_fits(self, layout: PanelLayout, frequency_hz: float, what: str) -> None:
        """Refuse another panel or carrier. `what` names the codebook, or the thing that holds it."""
        check_same_panel(self.layout, layout, what)
        if abs(state_factors(layout) - state_factors(self.layout)).max() > FACTOR_TOLERANCE:
            raise InputError(
                f"{what} was made for other reflections, {_reflections_text(self.layout)}, not "
                f"{_reflections_text(layout)}: make one for these"
            )
        if not abs(frequency_hz / self.frequency_hz - 1) <= FIT_TOLERANCE:
            raise InputError(
                f"{what} was made for another carrier, {self.frequency_hz / 1e6:g} MHz, "
                f"not {frequency_hz / 1e6:g} MHz: make one for this carrier"
            )

    def check_serves(self, bench: BenchGeometry | None, what: str) -> None:
        """Refuse antennas that have moved so far from those it was aimed at that no beam joins them."""
        if self.bench is None or bench is None:
            return
        channel = line_of_sight(self.layout, self.frequency_hz, bench)
        if abs(element_factors(self.patterns, self.layout) @ channel).max() < LEAST_SERVED_GAIN * abs(channel).sum():
            raise InputError(
                f"{what} was made for another bench, {self.bench}, and its codebook has no beam for {bench}: "
                "make one for this [bench], or name the radios that it was made for (--tx and --rx)"
            )


def _reflections_text(layout: PanelLayout) -> str:
    return str([list(pair) for pair in layout.reflections]) if layout.reflections else "the nominal ones"


def check_patterns(patterns: ArrayLike, layout: PanelLayout, what: str) -> Pattern:
    """Return a read-only copy of a stack of patterns, (count, rows, columns)."""
    stack = np.asarray(patterns)
    if stack.ndim != 3 or not len(stack):
        raise InputError(f"{what} needs one or more patterns, (count, rows, columns), not the shape {stack.shape}")
    checked = np.stack([layout.check_pattern(pattern) for pattern in stack])
    checked.flags.writeable = False
    return checked


def signs(patterns: Pattern) -> NDArray[np.float32]:
    """Ideal reflection of each element of a 1-bit panel, +1 for ON and -1 for OFF: (count, elements)."""
    if patterns.max() > 1:
        raise InputError("these patterns have more than two states: use element_factors(patterns, layout)")
    return 2 * patterns.reshape(len(patterns), -1).astype(np.float32) - 1


def element_factors(patterns: Pattern, layout: PanelLayout) -> Factors:
    """What each element multiplies its channel by, (count, elements), in the sense of a channel fit's `factors`."""
    if layout.states == 2:
        return signs(patterns)
    return state_factors(layout).astype(np.complex64)[patterns.reshape(len(patterns), -1)]


def beamwidths(layout: PanelLayout, frequency_hz: float) -> Floats:
    """The change of slope (u, v) from a beam's peak to its first null."""
    return wavelength_m(frequency_hz) / np.array(layout.aperture_m())


def plane_waves(elements_m: Floats, frequency_hz: float, slopes: ArrayLike) -> Channels:
    """Unit-gain far-field channels for `slopes` (scenes, 2), with phase zero at the panel's centre."""
    return phasors(2 * np.pi * np.atleast_2d(slopes) @ elements_m[:, :2].T / wavelength_m(frequency_hz))


def spherical_waves(elements_m: Floats, frequency_hz: float, *antennas_m: ArrayLike) -> Channels:
    """Unit-gain channels to each of `antennas_m` (scenes, 3) in turn, with phase zero at the panel's centre."""
    extra_m = np.zeros((1, len(elements_m)))
    for antenna_m in map(np.atleast_2d, antennas_m):
        squared_m2 = (antenna_m**2).sum(axis=1, keepdims=True)
        distances_m = np.sqrt(squared_m2 - 2 * antenna_m @ elements_m.T + (elements_m**2).sum(axis=1))
        extra_m = extra_m + distances_m - np.sqrt(squared_m2)
    return phasors(-2 * np.pi / wavelength_m(frequency_hz) * extra_m)


def tile_gains(layout: PanelLayout, *antennas_m: ArrayLike) -> NDArray[np.float32]:
    """The amplitude of each element's paths to `antennas_m` (scenes, 3), relative to the others': (scenes, elements).

    A tile that is far from an antenna or turned away from it is weaker, and one that has it behind gives little.
    A single panel is taken to be evenly lit, and gets (1, 1).
    """
    if not layout.tiles:
        return np.ones((1, 1), np.float32)
    centres_m = np.array([tile.position_m for tile in layout.tiles])
    normals = np.array([rotation_matrix(tile.rotation_deg)[:, 2] for tile in layout.tiles])
    gains = np.ones((1, len(centres_m)))
    for antenna_m in map(np.atleast_2d, antennas_m):
        rays_m = antenna_m[:, None] - centres_m
        distances_m = np.maximum(np.linalg.norm(rays_m, axis=2), layout.pitch_x_m)
        gains = gains * np.sqrt(np.maximum((rays_m * normals).sum(axis=2) / distances_m, _BEHIND**2)) / distances_m
    tile_of_element = np.empty(layout.shape, int)
    for index, block in enumerate(layout.tile_blocks()):
        tile_of_element[block] = index
    return (gains / gains.max(axis=1, keepdims=True)).astype(np.float32)[:, tile_of_element.ravel()]


def line_of_sight(layout: PanelLayout, frequency_hz: float, bench: BenchGeometry) -> Channels:
    """The channel (elements,) that the tape measure predicts."""
    phases = spherical_waves(layout.element_positions_m(), frequency_hz, bench.tx_m, bench.rx_m)
    return (phases * tile_gains(layout, bench.tx_m, bench.rx_m))[0]


def focused_pattern(layout: PanelLayout, frequency_hz: float, bench: BenchGeometry) -> Pattern:
    """The beam between the bench's antennas, from each element's place and each state's reflection."""
    if layout.states == 2 and not layout.reflections:
        return near_field_codebook(layout, frequency_hz, bench, reach=(0, 0))[0]
    channel = line_of_sight(layout, frequency_hz, bench).astype(complex).reshape(layout.shape)
    return strongest_pattern(0, channel, layout.state_reflections())


def aligned_beams(channels: Channels, layout: PanelLayout, phases: int = 1) -> Pattern:
    """For each channel, the `phases` patterns that add its elements up at evenly spaced phases.

    Returns (scenes * phases, rows, columns). Phases matter once a static path arrives beside the panel's: the
    beam must then add to it, and a beam and its complement (2 phases) differ.
    """
    rotations = phasors(2 * np.pi * np.arange(phases) / phases)
    beams, factors = np.empty((len(channels), phases, layout.size), layout.dtype), state_factors(layout)
    for index, rotation in enumerate(rotations):
        if layout.states == 2:
            beams[:, index] = (channels * rotation).real > 0
        else:  # a scene at a time, since trying every state takes that many times the memory
            beams[:, index] = [aligned_states(channel * rotation, factors) for channel in channels]
    return beams.reshape(-1, *layout.shape)


def slope_grid(layout: PanelLayout, frequency_hz: float, reach: ArrayLike, step: float = 0.5) -> Floats:
    """Slopes (count, 2) about zero, `step` beamwidths apart, covering ±`reach` (u, v) short of grating repeats."""
    reach = np.asarray(reach, float)
    if not (step > 0 and reach.shape == (2,) and reach.min() >= 0):
        raise InputError(f"step = {step} must be above 0, and reach = {reach} two slopes of 0 or more")
    spacing = step * beamwidths(layout, frequency_hz)
    pitches = np.rint(np.divide(layout.aperture_m(), (layout.pitch_x_m, layout.pitch_y_m)))
    each_side = np.minimum(np.rint(reach / spacing), (pitches - 1) / 2 // step)
    _check_size(np.prod(2 * each_side + 1), layout)
    u, v = (np.arange(-count, count + 1) * gap for count, gap in zip(each_side, spacing, strict=True))
    return np.stack(np.meshgrid(u, v), axis=-1).reshape(-1, 2)


def far_field_codebook(
    layout: PanelLayout, frequency_hz: float, *, reach: ArrayLike = (2, 2), step: float = 0.5, phases: int = 1
) -> Codebook:
    """Plane-wave beams for unknown antenna positions, by default in every direction.

    A one-bit beam also serves the opposite slope, its mirror lobe, so only one of each pair is listed. The surface
    must be flat.
    """
    slopes = slope_grid(layout, frequency_hz, reach, step)
    if layout.states == 2:
        slopes = slopes[len(slopes) // 2 :]
    return steered_codebook(layout, frequency_hz, slopes, phases=phases)


def near_field_codebook(
    layout: PanelLayout,
    frequency_hz: float,
    bench: BenchGeometry,
    *,
    reach: ArrayLike | None = None,
    step: float = 0.5,
    phases: int = 4,
) -> Codebook:
    """Beams from the bench's transmitter, focused at its receiver's distance, on and around its receiver.

    `reach` is how far they fan out, as direction cosines; the default is `bench_reach`. Nearest beams come first.
    """
    reach = bench_reach(layout, frequency_hz) if reach is None else reach
    slopes = slope_grid(layout, frequency_hz, reach, step)
    direction = np.array(bench.rx_m[:2]) / np.linalg.norm(bench.rx_m)
    in_front = np.linalg.norm(direction + slopes, axis=1) <= 1
    return steered_codebook(layout, frequency_hz, slopes[in_front], focus=bench, phases=phases)


def bench_reach(layout: PanelLayout, frequency_hz: float) -> Floats:
    """About ±27° across and ±9° up and down, and less for a panel with narrow beams."""
    return np.minimum(BENCH_REACH, BENCH_REACH_BEAMWIDTHS * beamwidths(layout, frequency_hz))


def steered_codebook(
    layout: PanelLayout, frequency_hz: float, slopes: Floats, *, focus: BenchGeometry | None = None, phases: int = 1
) -> Codebook:
    """The distinct beams at `slopes` (count, 2) from the mirror direction or from `focus`, least steered first."""
    if phases < 1:
        raise InputError(f"phases = {phases} must be 1 or more")
    _check_size(len(slopes) * phases, layout)
    elements_m = layout.element_positions_m()
    slopes = slopes[np.argsort(np.hypot(*slopes.T), kind="stable")]
    if focus is None:
        if np.ptp(elements_m[:, 2]) > FLAT_WAVELENGTHS * wavelength_m(frequency_hz):
            raise InputError(
                "the tiles are not in one plane that faces outward, so a far-field beam depends on where each "
                "antenna is: give their positions, as for near_field_codebook"
            )
        channels = plane_waves(elements_m, frequency_hz, slopes)
    elif layout.tiles:
        # A plane wave's tilt would miss the depth of turned tiles, and the focus of those far from the centre.
        channels = spherical_waves(elements_m, frequency_hz, focus.tx_m, _moved_by(focus.rx_m, slopes))
    else:
        channels = plane_waves(elements_m, frequency_hz, slopes)
        channels *= spherical_waves(elements_m, frequency_hz, focus.tx_m, focus.rx_m)
    # Off the axes by a little, so that rounding error never decides an element's state.
    patterns = aligned_beams(channels * np.complex64(np.exp(0.01j)), layout, phases)
    distinct = {pattern.tobytes(): pattern for pattern in patterns}
    return Codebook(layout, frequency_hz, np.stack(list(distinct.values())), focus)


def _moved_by(position_m: ArrayLike, slopes: Floats) -> Floats:
    """The points (count, 3) as far away as `position_m`, whose direction cosines differ from its own by `slopes`."""
    distance_m = np.linalg.norm(position_m)
    sideways = np.asarray(position_m)[:2] / distance_m + slopes
    return distance_m * np.column_stack([sideways, np.sqrt(np.maximum(1 - (sideways**2).sum(axis=1), 0))])


def paper_layout(frequency_hz: float = 5.53e9) -> PanelLayout:
    """The autoencoder paper's panel: 32 elements in a line, half a wavelength apart."""
    pitch_m = wavelength_m(frequency_hz) / 2
    return PanelLayout(rows=1, columns=PAPER_ELEMENTS, pitch_x_m=pitch_m, pitch_y_m=pitch_m)


def paper_channels(angles_deg: ArrayLike) -> Channels:
    """The paper's panel lit from broadside (90°), for receivers at `angles_deg`: element n has phase πn cos(angle)."""
    return phasors(np.pi * np.outer(np.cos(np.radians(angles_deg)), np.arange(PAPER_ELEMENTS)))


def paper_codebook(frequency_hz: float = 5.53e9) -> Codebook:
    """The paper's 32 beams, evenly spaced from 100° to 160°."""
    layout = paper_layout(frequency_hz)
    return Codebook(layout, frequency_hz, aligned_beams(paper_channels(np.linspace(*PAPER_ANGLES_DEG, 32)), layout))


def _check_size(beams: float, layout: PanelLayout) -> None:
    if beams * layout.size > MAX_CODEBOOK_STATES:
        raise InputError(
            f"{beams:.0f} beams of {layout.size} elements are over the limit of {MAX_CODEBOOK_STATES} states: "
            "use a smaller reach or a larger step"
        )
