"""The few channels that are fitted, and how the power of every receiver or tone follows from their fields.

A few receivers are each fitted as they are. Tones are many but alike, since the panel's paths have only a few delays.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from calibration.estimates import Complex, Real

MOST_COMPONENTS = 12
"""The time of a search grows with the number of components."""
MOST_COMPLEX_APART = 6
"""Up to this many complex channels are fitted apart, since a mixture of receivers has the paths of them all."""
READINGS_A_COMPONENT = 4
"""With fewer readings for each, a component is fitted to noise."""
LEAST_SHARE = 1e-3
"""A component with less than this share of the strongest one's power is left out."""
OVER_NOISE = 2.5
"""A component's singular value must be this many times the median one, which is noise if the components are few."""


class Components:
    """Each receiver or tone is a component of its own."""

    def of(self, values: NDArray) -> NDArray:
        """From fields or powers, (readings, receivers or tones): the components' fields or amplitudes."""
        return values if np.iscomplexobj(values) else np.sqrt(values)

    def powers(self, fields: Complex) -> Real:
        """(..., components) -> (..., receivers or tones)"""
        return fields.real**2 + fields.imag**2


@dataclass(frozen=True, eq=False)
class ToneShapes(Components):
    """Complex readings are a constant plus a sum of a few shapes over the tones, each times a field of its own."""

    shapes: Complex
    """(components, tones), orthonormal."""
    constant: Complex

    def of(self, values: NDArray) -> NDArray:
        return (values - self.constant) @ self.shapes.conj().T

    def powers(self, fields: Complex) -> Real:
        tones = fields.reshape(-1, len(self.shapes)) @ self.shapes + self.constant
        return super().powers(tones).reshape(*fields.shape[:-1], -1)


@dataclass(frozen=True, eq=False)
class ChosenTones(Components):
    """Powers have no phase to mix by. Some tones are fitted, and every tone's power is a linear function of theirs."""

    chosen: NDArray[np.intp]
    slopes: Real
    """(components, tones)"""
    constant: Real

    def of(self, values: NDArray) -> NDArray:
        return np.sqrt(values[:, self.chosen])

    def powers(self, fields: Complex) -> Real:
        tones = super().powers(fields).reshape(-1, len(self.chosen)) @ self.slopes + self.constant
        return np.maximum(tones, 0).reshape(*fields.shape[:-1], -1)


def components_for(values: NDArray) -> Components:
    """For fields or powers of (readings, receivers or tones)."""
    is_complex = np.iscomplexobj(values)
    if values.shape[1] <= (MOST_COMPLEX_APART if is_complex else MOST_COMPONENTS):
        return Components()
    most = int(np.clip(len(values) // READINGS_A_COMPONENT, 1, MOST_COMPONENTS))
    return _tone_shapes(values, most) if is_complex else _chosen_tones(values, most)


def _tone_shapes(fields: Complex, most: int) -> ToneShapes:
    mean = fields.mean(axis=0)
    _, sizes, shapes = np.linalg.svd(fields - mean, full_matrices=False)
    # Among a few tones or receivers, the median may itself be a component.
    noise = np.median(sizes) if len(sizes) > MOST_COMPONENTS else 0.0
    count = np.sum((sizes > OVER_NOISE * noise) & (sizes**2 > LEAST_SHARE * sizes[0] ** 2))
    return ToneShapes(shapes[: np.clip(count, 1, most)], mean)


def _chosen_tones(powers: Real, count: int) -> ChosenTones:
    # The noise of a power grows with its root, so strong readings count for less.
    trust = 1 / np.sqrt(powers.mean(axis=1) + powers.mean())
    mean = np.average(powers, axis=0, weights=trust**2)
    centred = trust[:, None] * (powers - mean)
    # Pivoting takes next the tone that those before it predict worst.
    chosen = linalg.qr(centred, mode="r", pivoting=True)[1][:count]
    slopes = np.linalg.lstsq(centred[:, chosen], centred, rcond=LEAST_SHARE)[0]
    return ChosenTones(chosen, slopes, mean - mean[chosen] @ slopes)
