"""From the wave at the receiver to its converter's codes: oscillators, noise, IQ imbalance, DC and clipping."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_interface.samples import IQ
from sim.kernels import Floats, called_once, f32, kernel, unit_phasor
from sim.noise import fill_noise, noise_key
from sim.radios import TOP, ReceiveFrontend, on_code, within_full_scale

BLOCK = 1024  # samples worked on at a time, to stay in the first-level cache
_NOTHING = np.zeros(0, f32)


class Oscillator(NamedTuple):
    jitter_deg: float
    corner_hz: float
    linewidth_hz: float


@lru_cache
def _combined(oscillators: tuple[Oscillator, ...]) -> tuple[float, float, float]:
    """The jitter's rms and its rate of decay a second, and the walk's variance a second."""
    variances = [(one.jitter_deg / 360) ** 2 for one in oscillators]
    jitter_rms = math.sqrt(sum(variances))
    # Weighting the corners by variance keeps the sum's spectrum right above all of them.
    corner_hz = float(np.average([one.corner_hz for one in oscillators], weights=variances if jitter_rms else None))
    return jitter_rms, 2 * math.pi * corner_hz, sum(one.linewidth_hz for one in oscillators) / (2 * math.pi)


class PhaseNoiseSource:
    """That of one link during one point.

    Only the sum over the link's oscillators can be seen, so their noise is drawn as one: a stationary jitter with
    a single pole, and a random walk. Phases are in turns.
    """

    def __init__(self, oscillators: Sequence[Oscillator], rng: np.random.Generator, start_s: float) -> None:
        self._jitter_rms, self._jitter_rate, self._walk_variance_per_s = _combined(tuple(oscillators))
        self._rng = rng
        self._keys = np.array([noise_key(self._rng) for _ in range(3)])
        self._phases = np.array([self._jitter_rms * self._rng.standard_normal(), 0.0])
        self._time_s = start_s
        self._samples_drawn = 0

    def skip_to(self, time_s: float) -> None:
        """Let the oscillators run unobserved. Both processes have exact steps of any length."""
        decay, jitter_step, walk_step = self._step(abs(time_s - self._time_s))
        self._phases[0] = decay * self._phases[0] + jitter_step * self._rng.standard_normal()
        self._phases[1] += walk_step * self._rng.standard_normal()
        self._time_s = time_s

    def turn(self, iq: IQ, sample_rate_hz: float, start_turns: float, offset_hz: float, amplitude: float) -> None:
        """Give `iq` the carrier's phase, its noise and `amplitude`, in place."""
        _turn(
            iq.view(f32),
            start_turns % 1,
            offset_hz / sample_rate_hz,
            self._phases,
            *self._step(1 / sample_rate_hz),
            self._keys,
            self._samples_drawn,
            amplitude,
        )
        self._advance(iq.size, sample_rate_hz)

    def _step(self, duration_s: float) -> tuple[float, float, float]:
        """How much of the jitter remains after `duration_s`, and the rms of what is new in it and in the walk."""
        decay = math.exp(-self._jitter_rate * duration_s)
        return decay, self._jitter_rms * math.sqrt(1 - decay**2), math.sqrt(self._walk_variance_per_s * duration_s)

    def _advance(self, samples: int, sample_rate_hz: float) -> None:
        self._samples_drawn += samples + BLOCK  # the last block draws past the end
        self._time_s += samples / sample_rate_hz


class Downconverter(PhaseNoiseSource):
    """One link's phase noise together with the receiver's own noise and faults, so that one pass applies them all."""

    def __init__(
        self, oscillators: Sequence[Oscillator], rx: ReceiveFrontend, rng: np.random.Generator, start_s: float
    ) -> None:
        super().__init__(oscillators, rng, start_s)
        self._mixer = rx.mixer(rx.settings.dc_offset)
        self._quantize = rx.settings.quantize

    def convert(
        self,
        iq: IQ,
        further: IQ | None,
        sample_rate_hz: float,
        start_turns: float,
        offset_hz: float,
        amplitude: float,
        noise_power: float,
    ) -> bool:
        """Convert `iq` in place, and say whether it clipped. `further` holds other links, which are already turned."""
        clipped = _convert(
            iq.view(f32),
            _NOTHING if further is None else further.view(f32),
            start_turns % 1,
            offset_hz / sample_rate_hz,
            self._phases,
            *self._step(1 / sample_rate_hz),
            self._keys,
            self._samples_drawn,
            amplitude,
            math.sqrt(noise_power),
            self._mixer,
            self._quantize,
        )
        self._advance(iq.size, sample_rate_hz)
        return bool(clipped)


@called_once
def _draw_phases(
    turns: Floats,
    steps: Floats,
    count: int,
    phases: NDArray[np.float64],
    decay: float,
    jitter_step: float,
    walk_step: float,
    keys: NDArray[np.uint64],
    first: int,
) -> None:
    """Put the next `count` values of the phase noise in `turns`, and move `phases` on. `steps` is working space."""
    jitter, walk = phases[0], phases[1]
    fill_noise(turns, keys[0], first, f32(math.sqrt(2)))
    fill_noise(steps, keys[1], first, f32(math.sqrt(2)))
    for n in range(count):
        draw, turns[n] = turns[n], jitter + walk
        jitter = decay * jitter + jitter_step * draw
        walk += walk_step * steps[n]
    phases[0], phases[1] = jitter, walk - np.rint(walk)


@called_once
def _carrier(start_turns: float, turns_per_sample: float, done: int) -> tuple[np.float32, np.float32]:
    """A block's first phase and its slope, less the whole turns that single precision could not hold."""
    block_turns = start_turns + turns_per_sample * done
    return f32(block_turns - np.rint(block_turns)), f32(turns_per_sample - np.rint(turns_per_sample))


@kernel
def _turn(
    iq: Floats,
    start_turns: float,
    turns_per_sample: float,
    phases: NDArray[np.float64],
    decay: float,
    jitter_step: float,
    walk_step: float,
    keys: NDArray[np.uint64],
    first: int,
    amplitude: float,
) -> None:
    steps, turns = np.empty(BLOCK, f32), np.empty(BLOCK, f32)
    for done in range(0, iq.size // 2, BLOCK):
        block = iq[2 * done : 2 * (done + BLOCK)]
        count = block.size // 2
        _draw_phases(turns, steps, count, phases, decay, jitter_step, walk_step, keys, first + done)
        offset, slope = _carrier(start_turns, turns_per_sample, done)
        for n in range(count):
            cosine, sine = unit_phasor(turns[n] + offset + slope * f32(np.int32(n)))
            real, imag = f32(amplitude) * block[2 * n], f32(amplitude) * block[2 * n + 1]
            block[2 * n], block[2 * n + 1] = real * cosine - imag * sine, real * sine + imag * cosine


@kernel
def _convert(
    iq: Floats,
    further: Floats,
    start_turns: float,
    turns_per_sample: float,
    phases: NDArray[np.float64],
    decay: float,
    jitter_step: float,
    walk_step: float,
    keys: NDArray[np.uint64],
    first: int,
    amplitude: float,
    noise_rms: float,
    mixer: Floats,
    quantize: bool,
) -> int:
    noise, steps, turns = np.empty(2 * BLOCK, f32), np.empty(BLOCK, f32), np.empty(BLOCK, f32)
    ii, iq_cross, qi_cross, qq, dc_i, dc_q = mixer[0], mixer[1], mixer[2], mixer[3], mixer[4], mixer[5]
    clipped = 0
    for done in range(0, iq.size // 2, BLOCK):
        block = iq[2 * done : 2 * (done + BLOCK)]
        count = block.size // 2
        _draw_phases(turns, steps, count, phases, decay, jitter_step, walk_step, keys, first + done)
        fill_noise(noise[: block.size], keys[2], first + done, f32(noise_rms))
        others = further[2 * done : 2 * (done + BLOCK)]
        for n in range(others.size):
            noise[n] += others[n]
        offset, slope = _carrier(start_turns, turns_per_sample, done)
        for n in range(count):
            cosine, sine = unit_phasor(turns[n] + offset + slope * f32(np.int32(n)))
            real = f32(amplitude) * (block[2 * n] * cosine - block[2 * n + 1] * sine) + noise[2 * n]
            imag = f32(amplitude) * (block[2 * n] * sine + block[2 * n + 1] * cosine) + noise[2 * n + 1]
            noise[2 * n] = ii * real + iq_cross * imag + dc_i
            noise[2 * n + 1] = qi_cross * real + qq * imag + dc_q
        for n in range(block.size):
            value = on_code(noise[n]) if quantize else noise[n]
            clipped |= (value >= TOP) | (value <= f32(-1))
            block[n] = within_full_scale(value)
    return clipped
