"""A channel as the tones of a sounding see it, and its features. All work on batches."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from firmware_interface.samples import phasors
from testbed.measure.sounding.features import Floats, delay_spread, sounded_names, strong_taps

TONES = 256
TONE_INDICES = np.arange(TONES) - TONES // 2
REFERENCE_SNR_DB = 30.0
"""A sounded K-factor is stated as at this SNR, whatever the real one, so that it does not follow the gains."""

_HANN = (0.5 + 0.5 * np.cos(2 * np.pi * TONE_INDICES / TONES)).astype(np.float32)
_OVERSAMPLING = 4


def frequency_response(delays_s: Floats, gains: NDArray[Any], bandwidth_hz: float) -> NDArray[np.complex64]:
    """Paths (..., taps) at the sounding's tones, (..., TONES)."""
    # Tone 16a + b is a product of two phasors, so a matrix product replaces most of the exponentials.
    turn = (-2 * np.pi * bandwidth_hz / TONES * delays_s)[..., None]
    coarse, fine = phasors(turn * TONE_INDICES[::16]), phasors(turn * np.arange(16))
    products = np.swapaxes(coarse * gains[..., None].astype(np.complex64), -1, -2) @ fine
    return products.reshape(*gains.shape[:-1], TONES)


def strongest_delay(tones: NDArray[Any], pooled_axis: int | None = None) -> Floats:
    """Where the impulse response of `tones` (..., TONES) peaks, in taps from -TONES / 2, to about 0.001 tap."""
    size = _OVERSAMPLING * TONES
    profile = np.abs(fft.ifft(tones, size)) ** 2
    if pooled_axis is not None:
        profile = profile.sum(axis=pooled_axis)
    peak = profile.argmax(axis=-1)
    neighbours = np.take_along_axis(profile, (peak[..., None] + [-1, 0, 1]) % size, axis=-1)
    # Near its top, this power of a sinc pulse is closest to a parabola.
    before, at, after = np.moveaxis(neighbours.astype(float) ** 0.2, -1, 0)
    offset = (after - before) / np.maximum(2 * (2 * at - before - after), 1e-300)
    return ((peak + offset) / _OVERSAMPLING + TONES / 2) % TONES - TONES / 2


def advance(tones: NDArray[Any], taps: NDArray[Any]) -> NDArray[Any]:
    """`tones` (..., TONES) with the impulse response moved earlier by `taps` (...)."""
    return tones * phasors(2 * np.pi / TONES * taps[..., None] * TONE_INDICES)


def delay_profile(aligned_tones: NDArray[Any]) -> Floats:
    """Tap powers under a Hann window, at delays of `TONE_INDICES` taps from the strongest."""
    return fft.fftshift(np.abs(fft.ifft(aligned_tones * _HANN)) ** 2, axes=-1).astype(float)


def sounded_features(tones: NDArray[Any], bandwidth_hz: float, noise_power: float = 0.0) -> dict[str, Floats]:
    """What one antenna sees, by `sounded_names`. `tones` (..., TONES) are channel gains, each with `noise_power`."""
    aligned = advance(tones, strongest_delay(tones)).astype(complex)
    power = np.mean(np.abs(aligned) ** 2, axis=-1) - noise_power
    strongest = np.abs(aligned.mean(axis=-1)) ** 2
    others = np.maximum(power - strongest, 0) + power * 10 ** (-REFERENCE_SNR_DB / 10)
    spread_ns = delay_spread(TONE_INDICES * 1e9 / bandwidth_hz, strong_taps(delay_profile(aligned)))
    values = spread_ns, -10 * np.log10(power), 10 * np.log10(strongest / others)
    return dict(zip(sounded_names(bandwidth_hz), values, strict=True))
