"""Rapp's amplifier on a repeating waveform.

It acts between the samples too, so the distortion is found at twice the rate and then limited to the band. At the
sample rate alone, the spectrum's regrowth would fold back onto the signal.
"""

import numpy as np

from firmware_interface.samples import IQ
from sim.kernels import Floats, called_once, exp, f32, kernel, log
from sim.resampling import halfway_taps

NEGLIGIBLE_COMPRESSION = 1e-5  # of the amplitude: distortion 100 dB down
BLOCK = 1 << 13  # samples worked on at a time, to stay in the cache
_TAPS = halfway_taps()
_REACH = _TAPS.size - 1


def compress(waveform: IQ, drive: float, smoothness: float) -> IQ:
    """One period, still relative to the linear full scale. `drive` is the power of that over the saturated power."""
    peak_power = 2 * float(max(waveform.view(f32).max(), -waveform.view(f32).min())) ** 2
    if peak_power * drive < (2 * smoothness * NEGLIGIBLE_COMPRESSION) ** (1 / smoothness):
        return waveform
    padded = np.pad(waveform, _REACH, "wrap").view(f32)
    compressed = np.empty_like(waveform)
    between = np.empty(2 * (BLOCK + _REACH), f32)
    for start in range(0, waveform.size, BLOCK):
        out = compressed[start : start + BLOCK].view(f32)
        source, halfway = padded[2 * start :], between[: out.size + 2 * _REACH]
        _interpolate(source, _TAPS, halfway)
        _half_distortion(halfway, drive, smoothness)
        _interpolate(halfway, _TAPS, out)
        on_samples = source[2 * _REACH :][: out.size].copy()
        out += on_samples
        _half_distortion(on_samples, drive, smoothness)
        out += on_samples
    return compressed


@kernel
def _interpolate(iq: Floats, taps: Floats, out: Floats) -> None:
    """A real filter on interleaved I and Q. The taps are symmetric, and an even number."""
    for n in range(out.size):
        out[n] = 0
    for k in range(taps.size // 2):
        tap, early, late = taps[k], iq[2 * k :], iq[2 * (taps.size - 1 - k) :]
        for n in range(out.size):
            out[n] += tap * (early[n] + late[n])


@called_once
def _gain_change(power: np.float32, smoothness: np.float32) -> np.float32:
    """Rapp's amplitude gain less one, in logarithms because a sharp knee overflows the plain form."""
    excess = smoothness * log(power + f32(1e-30))
    soft_excess = (excess + abs(excess)) / f32(2) + log(f32(1) + exp(-abs(excess)))
    return exp(soft_excess / (f32(-2) * smoothness)) - f32(1)


@kernel
def _half_distortion(iq: Floats, drive: float, smoothness: float) -> None:
    """Replace each sample by half of what the amplifier adds to it."""
    for n in range(iq.size // 2):
        i, q = iq[2 * n], iq[2 * n + 1]
        change = _gain_change((i * i + q * q) * f32(drive), f32(smoothness)) / f32(2)
        iq[2 * n], iq[2 * n + 1] = i * change, q * change
