"""From the wave at the receiver to its converter's codes: oscillators, noise, IQ imbalance, DC and clipping."""

import math

import numba
import numpy as np
from numpy.typing import NDArray

from firmware_interface.samples import IQ
from sim.noise import FAST_MATH, fill_noise, noise_key, unit_phasor
from sim.radios import CODES, ReceiveFrontend
from sim.settings import SimRadio
from sim.streams import random_stream

BLOCK = 1024  # samples worked on at a time, to stay in the first-level cache

f32 = np.float32


class Downconverter:
    """Holds the noise of one point.

    Only the difference of the two LOs' phases can be seen, so their noise is drawn as one: a stationary jitter with
    a single pole, and a random walk. Phases are in turns.
    """

    def __init__(self, tx: SimRadio, rx: ReceiveFrontend, point: tuple[int, ...], start_s: float) -> None:
        self._rx = rx
        radios = (tx, rx.settings)
        variances = [(radio.phase_noise_deg / 360) ** 2 for radio in radios]
        self._jitter_rms = math.sqrt(sum(variances))
        # Weighting the corners by variance keeps the sum's spectrum right above both of them.
        corners_hz = [radio.phase_noise_bandwidth_hz for radio in radios]
        self._jitter_rate = 2 * math.pi * np.average(corners_hz, weights=variances if self._jitter_rms else None)
        self._walk_variance_per_s = sum(radio.linewidth_hz for radio in radios) / (2 * math.pi)
        self._rng = random_stream("receiver noise", *point)
        self._keys = np.array([noise_key(self._rng) for _ in range(3)])
        self._phases = np.array([self._jitter_rms * self._rng.standard_normal(), 0.0])
        self._time_s = start_s
        self._samples_drawn = 0

    def skip_to(self, time_s: float) -> None:
        """Let the oscillators run unobserved. Both processes have exact steps of any length."""
        decay, jitter_step, walk_step = self._step(abs(time_s - self._time_s))
        self._phases = self._phases * (decay, 1) + self._rng.standard_normal(2) * (jitter_step, walk_step)
        self._time_s = time_s

    def _step(self, duration_s: float) -> tuple[float, float, float]:
        """How much of the jitter remains after `duration_s`, and the rms of what is new in it and in the walk."""
        decay = math.exp(-self._jitter_rate * duration_s)
        return decay, self._jitter_rms * math.sqrt(1 - decay**2), math.sqrt(self._walk_variance_per_s * duration_s)

    def convert(
        self, iq: IQ, sample_rate_hz: float, start_turns: float, offset_hz: float, amplitude: float, noise_power: float
    ) -> bool:
        """Convert `iq` in place, and say whether it clipped. `start_turns` and `offset_hz` are the carrier's."""
        settings = self._rx.settings
        clipped = _convert(
            iq.view(f32),
            start_turns % 1,
            offset_hz / sample_rate_hz,
            self._phases,
            *self._step(1 / sample_rate_hz),
            self._keys,
            self._samples_drawn,
            f32(amplitude),
            f32(math.sqrt(noise_power)),
            np.array([*self._rx.iq_matrix.ravel(), *settings.dc_offset], f32),
            settings.quantize,
        )
        self._samples_drawn += iq.size + BLOCK  # the last block draws past the end
        self._time_s += iq.size / sample_rate_hz
        return bool(clipped)


@numba.njit(cache=True, nogil=True, fastmath=FAST_MATH, error_model="numpy")
def _convert(
    iq: NDArray[np.float32],
    start_turns: float,
    turns_per_sample: float,
    phases: NDArray[np.float64],
    decay: float,
    jitter_step: float,
    walk_step: float,
    keys: NDArray[np.uint64],
    first: int,
    amplitude: np.float32,
    noise_rms: np.float32,
    mixer: NDArray[np.float32],
    quantize: bool,
) -> int:
    noise, steps, turns = np.empty(2 * BLOCK, f32), np.empty(BLOCK, f32), np.empty(BLOCK, f32)
    jitter, walk = phases[0], phases[1]
    ii, iq_cross, qi_cross, qq, dc_i, dc_q = mixer[0], mixer[1], mixer[2], mixer[3], mixer[4], mixer[5]
    top = f32((CODES - 1) / CODES)
    clipped = 0
    for done in range(0, iq.size // 2, BLOCK):
        block = iq[2 * done : 2 * (done + BLOCK)]
        count = block.size // 2

        fill_noise(turns, keys[0], first + done, f32(math.sqrt(2)))
        fill_noise(steps, keys[1], first + done, f32(math.sqrt(2)))
        for n in range(count):
            draw, turns[n] = turns[n], jitter + walk
            jitter = decay * jitter + jitter_step * draw
            walk += walk_step * steps[n]
        walk -= np.rint(walk)

        fill_noise(noise[: block.size], keys[2], first + done, noise_rms)
        block_turns = start_turns + turns_per_sample * done
        offset, slope = f32(block_turns - np.rint(block_turns)), f32(turns_per_sample - np.rint(turns_per_sample))
        for n in range(count):
            cosine, sine = unit_phasor(turns[n] + offset + slope * f32(np.int32(n)))
            real = amplitude * (block[2 * n] * cosine - block[2 * n + 1] * sine) + noise[2 * n]
            imag = amplitude * (block[2 * n] * sine + block[2 * n + 1] * cosine) + noise[2 * n + 1]
            noise[2 * n] = ii * real + iq_cross * imag + dc_i
            noise[2 * n + 1] = qi_cross * real + qq * imag + dc_q
        for n in range(block.size):
            value = np.rint(noise[n] * f32(CODES)) * f32(1 / CODES) if quantize else noise[n]
            clipped |= (value >= top) | (value <= f32(-1))
            block[n] = min(max(value, f32(-1)), top)
    phases[0], phases[1] = jitter, walk
    return clipped
