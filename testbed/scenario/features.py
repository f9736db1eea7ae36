"""Channel features, from paths, from an impulse response, or from the tones of a sounding. All work on batches."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from sim.tr38901 import Links

Floats = NDArray[np.float64]

TONES = 256
TONE_INDICES = np.arange(TONES) - TONES // 2
STANDARD_BANDWIDTH_HZ = 20e6
PATH_FEATURES = ("ds_ns", "pl_db", "kf_db", "esa_deg", "esd_deg", "asa_deg", "asd_deg")
TAP_WINDOW_DB = 25.0
"""Taps further below the strongest are left out of a measured delay spread."""
REFERENCE_SNR_DB = 30.0
"""A sounded K-factor is stated as at this SNR, whatever the real one, so that it does not follow the gains."""

_ANGLES = {"esa_deg": "ZOA", "esd_deg": "ZOD", "asa_deg": "AOA", "asd_deg": "AOD"}
_HANN = (0.5 + 0.5 * np.cos(2 * np.pi * TONE_INDICES / TONES)).astype(np.float32)
_OVERSAMPLING = 4
_LATE_ECHO_DB = -36.0  # above the noise of the weakest sounding that is accepted


def delay_spread(delays: NDArray[Any], powers: NDArray[Any]) -> Floats:
    """Power-weighted RMS delay spread over the last axis, in the unit of `delays`."""
    weights = powers / powers.sum(axis=-1, keepdims=True)
    mean = (weights * delays).sum(axis=-1, keepdims=True)
    return np.sqrt((weights * (delays - mean) ** 2).sum(axis=-1))


def k_factor_db(powers: NDArray[Any]) -> Floats:
    """The strongest tap over the sum of the others, along the last axis. A lone tap reads 100 dB."""
    strongest = powers.max(axis=-1)
    return -10 * np.log10(np.maximum(powers.sum(axis=-1) / strongest - 1, 1e-10))


def angular_spread_deg(angles_deg: NDArray[Any], powers: NDArray[Any]) -> Floats:
    """Power-weighted RMS of the angles around their circular mean, over the last axis."""
    angles = angles_deg * (np.pi / 180)
    offsets = angles - np.arctan2(np.vecdot(powers, np.sin(angles)), np.vecdot(powers, np.cos(angles)))[..., None]
    offsets -= 2 * np.pi * np.rint(offsets / (2 * np.pi))
    return np.degrees(np.sqrt(np.vecdot(powers, offsets**2) / powers.sum(axis=-1)), dtype=float)


def path_features(links: Links) -> dict[str, Floats]:
    """The seven `PATH_FEATURES`, as unlimited bandwidth and an antenna array would give them."""
    powers = np.abs(links.gains) ** 2
    return {
        "ds_ns": 1e9 * delay_spread(links.delays_s, powers),
        "pl_db": links.path_loss_db,
        "kf_db": k_factor_db(powers),
        **{name: angular_spread_deg(links.ray_angles_deg[angle], links.ray_powers) for name, angle in _ANGLES.items()},
    }


def response_features(responses: NDArray[Any], sample_period: float = 1.0) -> tuple[Floats, Floats, Floats]:
    """Delay spread (in the unit of `sample_period`), loss in dB and K-factor in dB of responses (..., taps)."""
    powers = np.abs(responses) ** 2
    delays = sample_period * np.arange(powers.shape[-1])
    return delay_spread(delays, _strong_taps(powers)), -10 * np.log10(powers.sum(axis=-1)), k_factor_db(powers)


def sounded_names(bandwidth_hz: float) -> tuple[str, str, str]:
    """Delay spread, path loss and K-factor depend on the bandwidth, so their names carry it: `ds20_ns`, `kf2p5_db`."""
    megahertz = f"{bandwidth_hz / 1e6:.4g}".replace(".", "p")
    return f"ds{megahertz}_ns", f"pl{megahertz}_db", f"kf{megahertz}_db"


def sounded_bandwidth_hz(name: str) -> float | None:
    """The bandwidth in one of the `sounded_names`, or None for any other name."""
    match = re.fullmatch(r"(?:ds|pl|kf)(\d+(?:p\d+)?)_(?:ns|db)", name)
    return float(match[1].replace("p", ".")) * 1e6 if match else None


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


def has_late_echo(tones: NDArray[Any], bandwidth_hz: float) -> NDArray[np.bool_]:
    """Whether tones (..., TONES) hold a path that is too late for a small room.

    Paths within about 50 ns of each other vary so slowly over 20 MHz that a cubic fits them, even where they cancel.
    """
    # The mean delay, since the strongest tap lies beside paths that cancel and not among them.
    centred = advance(tones, np.angle(np.vecdot(tones[..., 1:], tones[..., :-1])) * TONES / (2 * np.pi))
    degree = max(3, round(3 * bandwidth_hz / STANDARD_BANDWIDTH_HZ))
    smooth = np.linalg.qr(np.polynomial.legendre.legvander(2 * TONE_INDICES / TONES, degree)).Q
    late_taps = np.abs(fft.ifft(centred - centred @ smooth @ smooth.T)) ** 2
    return late_taps.max(axis=-1) >= np.mean(np.abs(tones) ** 2, axis=-1) * 10 ** (_LATE_ECHO_DB / 10)


def sounded_features(tones: NDArray[Any], bandwidth_hz: float, noise_power: float = 0.0) -> dict[str, Floats]:
    """What one antenna sees, by `sounded_names`. `tones` (..., TONES) are channel gains, each with `noise_power`."""
    aligned = advance(tones, strongest_delay(tones)).astype(complex)
    power = np.mean(np.abs(aligned) ** 2, axis=-1) - noise_power
    strongest = np.abs(aligned.mean(axis=-1)) ** 2
    others = np.maximum(power - strongest, 0) + power * 10 ** (-REFERENCE_SNR_DB / 10)
    spread_ns = delay_spread(TONE_INDICES * 1e9 / bandwidth_hz, _strong_taps(delay_profile(aligned)))
    values = spread_ns, -10 * np.log10(power), 10 * np.log10(strongest / others)
    return dict(zip(sounded_names(bandwidth_hz), values, strict=True))


def _strong_taps(powers: NDArray[Any]) -> Floats:
    return powers * (powers >= powers.max(axis=-1, keepdims=True) * 10 ** (-TAP_WINDOW_DB / 10))


def phasors(radians: Floats) -> NDArray[np.complex64]:
    """exp(j radians) in single precision, which is ten times as fast."""
    single = radians.astype(np.float32)
    return np.stack([np.cos(single), np.sin(single)], axis=-1).view(np.complex64)[..., 0]
