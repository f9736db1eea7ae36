"""Finds the stretches of a payload that a burst of interference struck, so that a decoder trusts them less."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

from firmware_interface.samples import IQ

_STRETCH_SYMBOLS = 32
_THRESHOLD = 4.5  # standard deviations of a stretch's power, which noise alone passes once in some thousands


def noise_with_bursts(symbols: IQ, noise: float | NDArray[np.float32], points: IQ) -> NDArray[np.float32] | None:
    """Each symbol's noise, raised by the power that its stretch has to spare. None if no stretch stands out."""
    noise = np.broadcast_to(np.minimum(noise, 1e6, dtype=np.float32), symbols.shape)
    starts = np.arange(0, max(len(symbols) - _STRETCH_SYMBOLS, 0) + 1, _STRETCH_SYMBOLS)
    # Weighted by the inverse of their variance, so that a faded subcarrier is not taken for a burst.
    weights = 1 / (np.var(np.abs(points) ** 2) + noise * (2 + noise) + 1e-3)
    weight = np.add.reduceat(weights, starts)
    excess = np.add.reduceat(weights * (np.abs(symbols) ** 2 - 1 - noise), starts) / weight
    is_struck = excess * np.sqrt(weight) > _THRESHOLD
    if not is_struck.any():
        return None
    added = maximum_filter1d(np.where(is_struck, excess, 0), 3)  # a burst's ends reach into its neighbours
    return (noise + added.repeat(np.diff(starts, append=len(symbols)))).astype(np.float32)
