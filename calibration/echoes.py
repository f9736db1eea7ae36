"""The static path and the elements' responses across the band, as a few delays with a gain each."""

from typing import NamedTuple, Self

import numpy as np

from calibration.estimates import Complex, Real, Record

OVERSAMPLING = 16
"""Delays are tried at this many for each one that the band resolves."""
EARLY_SHARE = 1 / 8
"""The share of the range of delays that the tones tell apart which is taken to come before delay 0."""
SMALLEST_REMAINDER = 1e-4
"""No further delay is sought once less than this share of the power is unexplained."""
LEAST_NEW_SHARE = 1e-3
"""A delay that the chosen ones imitate more closely than this would only amplify noise."""
NOISE_REACH = 10.0
"""The most that noise in one response gives any delay, as a multiple of its mean power."""


class Taps(NamedTuple):
    delays_s: Real
    """(taps,)"""
    gains: Complex
    """(taps, responses)"""

    def at(self, offset_hz: float) -> Complex:
        return _turns(self.delays_s, np.array([offset_hz]))[0] @ self.gains


class Echo(Record, frozen=True):
    delay_s: float
    real: tuple[float, ...]
    imag: tuple[float, ...]


class Echoes(Record, frozen=True):
    """In the units of the weights. Only differences between the delays have a meaning."""

    bandwidth_hz: float
    tone_offset_hz: float
    """The offset from the carrier at which the weights and the static path themselves hold."""
    static: tuple[Echo, ...]
    """The static path's echoes, with one gain each."""
    elements: tuple[Echo, ...]
    """The elements' echoes, each with a gain for each element in the order of commands."""

    def __post_init__(self) -> None:
        sizes = [{len(part) for echo in echoes for part in (echo.real, echo.imag)} for echoes in self._both]
        if sizes[0] != {1} or len(sizes[1]) != 1:
            raise ValueError("each echo needs one gain for the static path, or one for each element")

    @classmethod
    def of(cls, bandwidth_hz: float, tone_offset_hz: float, static: Taps, elements: Taps) -> Self:
        return cls(float(bandwidth_hz), float(tone_offset_hz), _stored(static), _stored(elements))

    @property
    def _both(self) -> tuple[tuple[Echo, ...], ...]:
        return self.static, self.elements

    def through(self, static: complex, weights: Complex) -> tuple[Taps, Taps]:
        """The static path's taps and the elements', each with its strongest set so that the tone sees these values."""
        both = []
        for echoes, values in zip(self._both, (np.array([static]), weights.ravel()), strict=True):
            gains = np.array([np.array(echo.real) + 1j * np.array(echo.imag) for echo in echoes])
            taps = Taps(np.array([echo.delay_s for echo in echoes]), gains)
            strongest = np.linalg.norm(gains, axis=1).argmax()
            turn = np.exp(2j * np.pi * self.tone_offset_hz * taps.delays_s[strongest])
            gains[strongest] += turn * (values - taps.at(self.tone_offset_hz))
            both.append(taps)
        return both[0], both[1]


def _stored(taps: Taps) -> tuple[Echo, ...]:
    def short(values: Real) -> tuple[float, ...]:
        return tuple(float(f"{x:.6g}") for x in values)

    return tuple(Echo(float(delay_s), short(row.real), short(row.imag)) for delay_s, row in zip(*taps, strict=True))


def _turns(delays_s: Real, offsets_hz: Real) -> Complex:
    return np.exp(-2j * np.pi * np.outer(offsets_hz, delays_s))


def taps_at(delays_s: Real, responses: Complex, offsets_hz: Real) -> Taps:
    """The least-squares gains for `responses`, (responses, tones)."""
    return Taps(delays_s, np.linalg.lstsq(_turns(delays_s, offsets_hz), responses.T)[0].astype(complex))


def fit_taps(responses: Complex, offsets_hz: Real) -> Taps:
    """Add the delay that explains most of what is left of `responses`, (responses, tones), until that is noise."""
    tones, steps = len(offsets_hz), OVERSAMPLING * len(offsets_hz)
    delays_s = (np.arange(steps) / steps - EARLY_SHARE) / (offsets_hz[1] - offsets_hz[0])
    candidates = _turns(delays_s, offsets_hz) / np.sqrt(tones)
    left = np.transpose(np.linalg.qr(responses, "r"))  # few columns, with the same power at every delay
    total = np.linalg.norm(left) ** 2
    chosen: list[int] = []
    noise_reach = 1 + NOISE_REACH / np.sqrt(len(responses))
    while len(chosen) < 3 * tones // 4:
        new_shares = (np.abs(candidates) ** 2).sum(axis=0)
        is_new = new_shares > LEAST_NEW_SHARE
        explained = (np.abs(candidates.conj().T @ left) ** 2).sum(axis=1) / np.where(is_new, new_shares, np.inf)
        best = int(explained.argmax())
        is_noise = explained[best] < noise_reach * np.median(explained[is_new])
        if chosen and (is_noise or np.linalg.norm(left) ** 2 < SMALLEST_REMAINDER * total):
            break
        chosen.append(best)
        direction = candidates[:, best] / np.sqrt(new_shares[best])
        candidates = candidates - np.outer(direction, direction.conj() @ candidates)
        left = left - np.outer(direction, direction.conj() @ left)
    return taps_at(np.sort(delays_s[chosen]), responses, offsets_hz)
