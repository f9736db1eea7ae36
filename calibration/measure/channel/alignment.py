"""Responses that differ by the phase and the delay that free-running radios give each capture."""

from dataclasses import dataclass

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from calibration.measure.channel.comb import Response

_OVERSAMPLING = 8
_NEWTON_STEPS = 3
_NEIGHBOURS = 4


@dataclass(frozen=True)
class Alignment:
    """What turns one response into another, as nearly as a phase and a delay can."""

    radians: float
    radians_per_tone: float

    @classmethod
    def between(cls, response: Response, target: Response) -> "Alignment":
        """The peak of their correlation over delay."""
        products, tones = target * response.conj(), _tone_numbers(len(target))
        size = _OVERSAMPLING * len(target)
        slope = 2 * np.pi * ((np.abs(scipy.fft.fft(products, size)).argmax() / size + 0.5) % 1 - 0.5)
        for _ in range(_NEWTON_STEPS):
            turned = products * np.exp(-1j * slope * tones)
            turned *= np.exp(-1j * np.angle(turned.sum()))
            centred = tones - turned.real @ tones / (turned.real.sum() + 1e-300)
            step = turned.imag @ centred / (turned.real @ centred**2 + 1e-300)
            slope += np.clip(step, -np.pi / size, np.pi / size)
        return cls(float(np.angle(products @ np.exp(-1j * slope * tones))), float(slope))

    def apply(self, response: Response) -> Response:
        return response * np.exp(1j * (self.radians + self.radians_per_tone * _tone_numbers(len(response))))


def aligned(response: Response, target: Response) -> Response:
    return Alignment.between(response, target).apply(response)


def centred(response: Response) -> Response:
    """With its strongest path at zero delay and zero phase."""
    return aligned(response, np.ones_like(response))


def power_of(response: Response) -> float:
    """The mean over the tones."""
    return float(np.vdot(response, response).real) / response.size


def fill_jammed(response: Response, is_jammed: NDArray[np.bool_]) -> tuple[Response, float]:
    """Interpolate the tones under other signals' carriers. Also gives the error's power, as a mean over all tones."""
    known, filled = np.flatnonzero(~is_jammed), response.copy()
    for tone in np.flatnonzero(is_jammed):
        nearest = known[np.argsort(np.abs(known - tone))[:_NEIGHBOURS]]
        filled[tone] = np.polynomial.polynomial.polyfit(nearest - tone, response[nearest], _NEIGHBOURS - 1)[0]
    # A cubic through two neighbours on each side misses by a sixth of the fourth difference, and at an end by all.
    miss = power_of(np.diff(filled, _NEIGHBOURS))
    at_ends = np.count_nonzero(is_jammed[[0, -1]])
    return filled, miss * (np.count_nonzero(is_jammed) / 36 + at_ends) / len(response)


def _tone_numbers(tones: int) -> NDArray[np.float64]:
    return np.linspace(-1, 1, tones) * ((tones - 1) / 2)
