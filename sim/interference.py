"""What the receiver hears that the rig did not send: others' carriers and packets, and its own spurs."""

import math

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from firmware_interface.samples import IQ, phasors
from sim.kernels import f32
from sim.noise import complex_noise, fill_noise, noise_key
from sim.settings import SimBursts, SimInterference
from sim.streams import random_stream


class Interference:
    """Holds the draws of one point. Offsets count from `carrier_hz`, so that retuning moves away from them.

    Every receiver meets the same bursts at the same times. `whose` gives one its own samples of them.
    """

    def __init__(self, settings: SimInterference, carrier_hz: float, point: tuple[int, ...], whose: str) -> None:
        self._settings, self._carrier_hz = settings, carrier_hz
        self._rng = random_stream("interference", *point)
        self._start_turns = self._rng.random()
        self._traffic_keys = [noise_key(self._rng) for _ in settings.bursts]
        if whose:
            self._rng = random_stream(f"interference{whose}", *point)

    def render(self, start_s: float, samples: int, tuned_hz: float, rate_hz: float, amplitude: float) -> IQ:
        """Around `tuned_hz` on the air, relative to full scale. A root milliwatt at the antenna reads `amplitude`."""
        times_s = start_s + np.arange(samples) / rate_hz
        detuning_hz, heard = tuned_hz - self._carrier_hz, np.zeros(samples, np.complex64)
        for spur in self._settings.spurs:
            heard += f32(10 ** (spur.level_dbfs / 20)) * self._line(spur.offset_hz, times_s, rate_hz)
        for carrier in self._settings.carriers:
            line = self._line(carrier.offset_hz - detuning_hz, times_s, rate_hz) * (times_s >= carrier.start_s)
            heard += f32(amplitude * 10 ** (carrier.power_dbm / 20)) * line
        for bursts, key in zip(self._settings.bursts, self._traffic_keys, strict=True):
            if (busy := _busy(bursts, key, times_s) & (times_s >= bursts.start_s)).any():
                packets = self._band_noise(bursts.offset_hz - detuning_hz, bursts.bandwidth_hz, samples, rate_hz) * busy
                heard += f32(amplitude * 10 ** (bursts.power_dbm / 20)) * packets
        return heard

    def _line(self, offset_hz: float, times_s: NDArray[np.float64], rate_hz: float) -> IQ:
        if abs(offset_hz) >= rate_hz / 2:
            return np.zeros(len(times_s), np.complex64)
        return phasors(2 * np.pi * ((self._start_turns + offset_hz * times_s) % 1))

    def _band_noise(self, centre_hz: float, bandwidth_hz: float, samples: int, rate_hz: float) -> IQ:
        """The part that the receiver passes of a noise of unit power, which is what OFDM is to another radio."""
        size = scipy.fft.next_fast_len(samples)
        inside = abs(scipy.fft.fftfreq(size, 1 / rate_hz) - centre_hz) <= bandwidth_hz / 2
        spectrum = complex_noise(self._rng, size, rate_hz / bandwidth_hz) * inside
        return scipy.fft.ifft(spectrum, norm="ortho")[:samples]


def _busy(bursts: SimBursts, key: np.uint64, times_s: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Each slot of one burst's length is taken by its own draw, so any stretch of time can be rendered alone."""
    slots = np.floor(times_s / bursts.duration_s).astype(np.int64)
    draws = np.empty(slots[-1] - slots[0] + 1, np.complex64)
    fill_noise(draws.view(f32), key, int(slots[0]), f32(1))
    # A draw's power is exponential, so it exceeds -log(p) with probability p.
    return (np.abs(draws) ** 2 >= -math.log(bursts.duty))[slots - slots[0]]
