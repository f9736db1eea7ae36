"""The two patterns against which all others are measured, and the record that carries them to another process."""

import math
from dataclasses import dataclass

import msgspec
import numpy as np

from calibration.measure.channel.comb import Response
from calibration.measure.channel.comb_signal import CombSignal
from calibration.measure.channel.departures import CLEAR_CONTRAST
from firmware_interface.errors import MeasurementError
from firmware_interface.layout import BenchGeometry, PanelLayout, Pattern, wavelength_m

RANDOM_CANDIDATES = 10
BEAM_PHASES = 4
USUAL_CONTRAST = 0.5
"""The second reference has at most this share of the first's amplitude, if any candidate does."""
LEAST_CONTRAST = 2.5 * CLEAR_CONTRAST
"""With the references this many tolerances apart, every level is clear of one or the other."""
SAME_LEVEL_SHARES = (0.01, 0.05)
"""The tolerance, as a share of a reference's amplitude. It is as wide as the two references' contrast allows."""

Pairs = tuple[tuple[float, float], ...]
"""Real and imaginary parts."""


class ChannelReference(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What fixes the phase and the delay of a set of channels. It is plain data, to store with the set."""

    frequency_hz: float
    bandwidth_hz: float
    pattern_hex: str
    response: Pairs
    second_pattern_hex: str
    second_response: Pairs
    second_error: float
    """The power of the error of `second_response` at each tone."""


def as_pairs(response: Response) -> Pairs:
    return tuple(zip(response.real.tolist(), response.imag.tolist(), strict=True))


def from_pairs(pairs: Pairs) -> Response:
    return np.array(pairs) @ np.array([1, 1j])


@dataclass(frozen=True)
class ReferenceChoice:
    first: Pattern
    second: Pattern
    """Patterns whose level is too near the first's are measured against this one."""
    typical_share: float
    """A random pattern's power over the first's."""
    same_level_share: float


def bench_beams(layout: PanelLayout, frequency_hz: float, bench: BenchGeometry) -> list[Pattern]:
    """Patterns that should be strong if the antennas are where the rig file says. They differ in their common phase."""
    elements_m = layout.element_positions_m().reshape(-1, 3)
    paths_m = sum(np.linalg.norm(elements_m - np.array(antenna_m), axis=1) for antenna_m in (bench.tx_m, bench.rx_m))
    arriving = np.exp(-2j * np.pi * paths_m / wavelength_m(frequency_hz))[:, None] * layout.state_reflections()
    turns = np.exp(2j * np.pi * np.arange(BEAM_PHASES) / BEAM_PHASES)
    return [(arriving * turn).real.argmax(axis=1).astype(layout.dtype).reshape(layout.shape) for turn in turns]


def choose_references(
    signal: CombSignal, beams: list[Pattern], first: Pattern | None, second: Pattern | None
) -> ReferenceChoice:
    """The strongest of some candidates and a clearly weaker one, unless they are given."""
    layout = signal.hold.panel.layout
    randoms = layout.random_patterns(np.random.default_rng(0), RANDOM_CANDIDATES)
    plain = [layout.plain_reflector(), np.full(layout.shape, layout.states - 1, layout.dtype)]
    given = [pattern for pattern in (second, first) if pattern is not None]
    candidates = [*randoms, *([*plain, *beams] if second is None else []), *given]
    amplitudes, noises = np.transpose([signal.level_of(pattern) for pattern in candidates])
    chosen = int(amplitudes.argmax()) if first is None else len(candidates) - 1
    level = amplitudes[chosen]
    other = len(candidates) - 2 if second is not None else _contrasting(amplitudes, level)
    widest_tolerance = abs(amplitudes[other] - level) / LEAST_CONTRAST
    least_tolerance = SAME_LEVEL_SHARES[0] * max(level, amplitudes[other])
    if widest_tolerance < max(noises[chosen], least_tolerance):
        raise _no_contrast(signal, amplitudes, is_noisy=noises[chosen] > 3 * least_tolerance)
    same_level_share = min(SAME_LEVEL_SHARES[0] * widest_tolerance / least_tolerance, SAME_LEVEL_SHARES[1])
    typical_share = np.mean(amplitudes[:RANDOM_CANDIDATES] ** 2) / (level**2 + 1e-300)
    return ReferenceChoice(candidates[chosen], candidates[other], float(typical_share), float(same_level_share))


def _contrasting(amplitudes: np.ndarray, level: float) -> int:
    """A random pattern where one will do, since that shows a change of the room as the user's patterns would."""
    randoms = amplitudes[:RANDOM_CANDIDATES]
    if (is_weak := randoms <= USUAL_CONTRAST * level).any():
        return int(np.where(is_weak, randoms, -1).argmax())
    return int(np.abs(amplitudes - level).argmax())


def _no_contrast(signal: CombSignal, amplitudes: np.ndarray, is_noisy: bool) -> MeasurementError:
    if is_noisy:
        return MeasurementError(
            f"the signal is too weak to show when the panel switches, at tx gain {signal.hold.tx_gain_db:g} dB: raise "
            "tx_gain_db, lower bandwidth_hz, or shorten the path."
        )
    spread_db = 20 * math.log10(amplitudes.max() / amplitudes.min())
    return MeasurementError(
        f"the panel does nothing to the signal, or a direct path swamps it: {len(amplitudes)} patterns gave levels "
        f"within {spread_db:.2f} dB of each other. "
        "Check its power supply, aim both antennas at it, and shield the direct path between them."
    )
