"""From the wave at the receiver to its converter's codes: oscillators, noise, IQ imbalance, DC and clipping."""

import math

import numpy as np
from numpy.typing import NDArray

from firmware_interface.samples import IQ
from sim.kernels import Floats, f32, kernel, unit_phasor
from sim.noise import fill_noise, noise_key
from sim.radios import TOP, ReceiveFrontend, on_code, within_full_scale
from sim.settings import SimRadio
from sim.streams import random_stream

BLOCK = 1024  # samples worked on at a time, to stay in the first-level cache


class Downconverter:
    """Holds the noise of one point.

    Only the difference of the two LOs' phases can be seen, so their noise is drawn as one: a stationary jitter with
    a single pole, and a random walk. Phases are in turns.
    """

    def __init__(self, tx: SimRadio, rx: ReceiveFrontend, point: tuple[int, ...], start_s: float) -> None:
        self._mixer = rx.mixer(rx.settings.dc_offset)
        self._quantize = rx.settings.quantize
        radios = (tx, rx.settings)
        variances = [(radio.phase_noise_deg / 360) ** 2 for radio in radios]
        self._jitter_rms = math.sqrt(sum(variances))
        # Weighting the corners by variance keeps the sum's spectrum right above both of them.
        corners_hz = [radio.phase_noise_bandwidth_hz for radio in radios]
        self._jitter_rate = 2 * math.pi * float(np.average(corners_hz, weights=variances if self._jitter_rms else None))
        self._walk_variance_per_s = sum(radio.linewidth_hz for radio in radios) / (2 * math.pi)
        self._rng = random_stream("receiver noise", *point)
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

    def _step(self, duration_s: float) -> tuple[float, float, float]:
        """How much of the jitter remains after `duration_s`, and the rms of what is new in it and in the walk."""
        decay = math.exp(-self._jitter_rate * duration_s)
        return decay, self._jitter_rms * math.sqrt(1 - decay**2), math.sqrt(self._walk_variance_per_s * duration_s)

    def convert(
        self, iq: IQ, sample_rate_hz: float, start_turns: float, offset_hz: float, amplitude: float, noise_power: float
    ) -> bool:
        """Convert `iq` in place, and say whether it clipped. `start_turns` and `offset_hz` are the carrier's."""
        clipped = _convert(
            iq.view(f32),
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
        self._samples_drawn += iq.size + BLOCK  # the last block draws past the end
        self._time_s += iq.size / sample_rate_hz
        return bool(clipped)


@kernel
def _convert(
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
    noise_rms: float,
    mixer: Floats,
    quantize: bool,
) -> int:
    noise, steps, turns = np.empty(2 * BLOCK, f32), np.empty(BLOCK, f32), np.empty(BLOCK, f32)
    jitter, walk = phases[0], phases[1]
    ii, iq_cross, qi_cross, qq, dc_i, dc_q = mixer[0], mixer[1], mixer[2], mixer[3], mixer[4], mixer[5]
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

        fill_noise(noise[: block.size], keys[2], first + done, f32(noise_rms))
        block_turns = start_turns + turns_per_sample * done
        offset, slope = f32(block_turns - np.rint(block_turns)), f32(turns_per_sample - np.rint(turns_per_sample))
        for n in range(count):
            cosine, sine = unit_phasor(turns[n] + offset + slope * f32(np.int32(n)))
            real = f32(amplitude) * (block[2 * n] * cosine - block[2 * n + 1] * sine) + noise[2 * n]
            imag = f32(amplitude) * (block[2 * n] * sine + block[2 * n + 1] * cosine) + noise[2 * n + 1]
            noise[2 * n] = ii * real + iq_cross * imag + dc_i
            noise[2 * n + 1] = qi_cross * real + qq * imag + dc_q
        for n in range(block.size):
            value = on_code(noise[n]) if quantize else noise[n]
            clipped |= int((value >= TOP) | (value <= f32(-1)))
            block[n] = within_full_scale(value)
    phases[0], phases[1] = jitter, walk
    return clipped
