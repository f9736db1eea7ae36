"""Channel features and their names, from paths or from an impulse response. All work on batches."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim.tr38901 import Links

Floats = NDArray[np.float64]

STANDARD_BANDWIDTH_HZ = 20e6
PATH_FEATURES = ("ds_ns", "pl_db", "kf_db", "esa_deg", "esd_deg", "asa_deg", "asd_deg")
TAP_WINDOW_DB = 25.0
"""Taps further below the strongest are left out of a measured delay spread."""

_FIELD_UNITS = {
    "panel_pl": "db",
    "panel_ds": "ns",
    **dict.fromkeys(("asa", "esa", "echo_asa", "echo_esa", "near_esa"), "deg"),
    **dict.fromkeys(("peak", "near", "wide", "steep", "late", "second", "third"), "db"),
}
_ANGLES = {"esa_deg": "ZOA", "esd_deg": "ZOD", "asa_deg": "AOA", "asd_deg": "AOD"}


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
    return delay_spread(delays, strong_taps(powers)), -10 * np.log10(powers.sum(axis=-1)), k_factor_db(powers)


def sounded_names(bandwidth_hz: float) -> tuple[str, str, str]:
    """Delay spread, path loss and K-factor depend on the bandwidth, so their names carry it: `ds20_ns`, `kf2p5_db`."""
    megahertz = _megahertz(bandwidth_hz)
    return f"ds{megahertz}_ns", f"pl{megahertz}_db", f"kf{megahertz}_db"


def angle_names(bandwidth_hz: float) -> dict[str, str]:
    """The features of the field at the panel, by their stems: "asa" gives `asa10_deg`."""
    return {stem: f"{stem}{_megahertz(bandwidth_hz)}_{unit}" for stem, unit in _FIELD_UNITS.items()}


def is_angle_feature(name: str) -> bool:
    """Whether it is one of the `angle_names`."""
    bandwidth_hz = sounded_bandwidth_hz(name)
    return bandwidth_hz is not None and name in angle_names(bandwidth_hz).values()


def _megahertz(bandwidth_hz: float) -> str:
    return f"{bandwidth_hz / 1e6:.4g}".replace(".", "p")


def is_path_loss(name: str) -> bool:
    """Whether a feature is `pl_db`, or a path loss among the `sounded_names` or the `angle_names`."""
    return bool(re.fullmatch(r"(panel_)?pl[\dp]*_db", name))


def sounded_bandwidth_hz(name: str) -> float | None:
    """The bandwidth in one of the `sounded_names` or `angle_names`, or None for any other name."""
    match = re.fullmatch(rf"(?:ds|pl|kf|{'|'.join(_FIELD_UNITS)})(\d+(?:p\d+)?)_(?:ns|db|deg)", name)
    return float(match[1].replace("p", ".")) * 1e6 if match else None


def strong_taps(powers: NDArray[Any]) -> Floats:
    """`powers` (..., taps), with those outside `TAP_WINDOW_DB` set to 0."""
    return powers * (powers >= powers.max(axis=-1, keepdims=True) * 10 ** (-TAP_WINDOW_DB / 10))
