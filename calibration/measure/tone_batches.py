"""The tone's power under many patterns from one capture, each read while the next is on its way to the panel."""

import math
from collections import deque
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from calibration.measure.gain import is_near_full_scale
from calibration.measure.listener import Heard, SwitchingListener, clips_between_bursts
from calibration.measure.tone import MARK_PERIOD, read_tone
from firmware_interface.samples import Capture
from firmware_interface.switching import Switching

ENVELOPE_BLOCK_S = 1e-4
CHANGE_SHARE, CHANGE_SIGMAS = 0.02, 6.0
"""The tone's amplitude has changed once it is off by this share, and by so many times its noise."""
CLEAR_CHANGE = 4.0
"""Only a change of at least this many times that tolerance is timed."""
FEWEST_TIMED_CHANGES, REMEMBERED_CHANGES = 4, 32
TRUSTED_SHARE = 0.7
"""A reading relies on this share of the delay that three in four of the timed changes have had."""
_BLOCKS_IN_A_LEVEL, _BLOCKS_IN_A_RUN = 5, 3
_STEP_MEDIAN_IN_SIGMAS = 0.954
"""The median size of the difference of two Gaussian values."""


@dataclass(frozen=True)
class HeardBatch:
    heard: list[Heard | None]
    """For each pattern. None where the capture does not surely hold it for a whole reading."""
    delays_s: list[float]
    """For each change that showed clearly, the least time by which it followed its request."""
    late_s: float
    """How long after its start was confirmed the capture may have begun."""


class PanelDelay:
    """For how long the panel surely keeps its pattern after it is asked for the next. It is 0 until it is seen."""

    def __init__(self) -> None:
        self._seen_s: deque[float] = deque(maxlen=REMEMBERED_CHANGES)

    @property
    def is_known(self) -> bool:
        return len(self._seen_s) >= FEWEST_TIMED_CHANGES

    @property
    def trusted_s(self) -> float:
        return max(TRUSTED_SHARE * float(np.quantile(self._seen_s, 0.25)), 0.0) if self.is_known else 0.0

    def note(self, batch: HeardBatch) -> None:
        self._seen_s.extend(batch.delays_s)


class BatchListener(SwitchingListener):
    def finish_batch(
        self, requests_s: np.ndarray, starting_s: float, delay_s: float, samples: int, at_hz: float
    ) -> HeardBatch:
        """`requests_s` and `starting_s` are those of a `Switching`, and `delay_s` that of a `PanelDelay`."""
        if (capture := self._finish_capture()) is None:
            return HeardBatch([None] * len(requests_s), [], 0.0)
        return read_batch(capture, Switching(requests_s, starting_s), delay_s, samples, at_hz)


def read_batch(capture: Capture, switching: Switching, delay_s: float, samples: int, at_hz: float) -> HeardBatch:
    """Each reading starts when its pattern has surely settled, and must end before the next can have begun."""
    rate_hz, windows_s = capture.settings.sample_rate_hz, switching.windows_s(capture)
    if capture.overflowed:
        return HeardBatch([None] * len(windows_s), [], capture.began_s[1])
    settled_s, asked_next_s = windows_s[:, 1], np.append(windows_s[1:, 0], math.inf)
    left_s = _leaving_times_s(capture, settled_s, at_hz)
    # A change that was seen earlier than the delay allows overrules it.
    kept_until_s = np.fmin(asked_next_s + delay_s, np.maximum(left_s, asked_next_s))
    heard: list[Heard | None] = []
    for start_s, end_s in zip(settled_s, kept_until_s, strict=True):
        first = math.ceil(start_s * rate_hz)
        fits = first >= 0 and first + samples <= min(end_s * rate_hz, len(capture.iq))
        heard.append(_hear(capture, first, samples, at_hz) if fits else None)
    start_doubt_s = switching.starting_s - capture.began_s[0] + capture.began_s[1]
    delays_s = left_s - asked_next_s - start_doubt_s
    return HeardBatch(heard, delays_s[np.isfinite(delays_s)].tolist(), capture.began_s[1])


def noise_sigma(amplitudes: NDArray[np.floating]) -> np.floating:
    """The noise's standard deviation, from the differences of neighbours, so that changes of level do not count."""
    return np.median(np.abs(np.diff(amplitudes))) / _STEP_MEDIAN_IN_SIGMAS


def _hear(capture: Capture, first: int, samples: int, at_hz: float) -> Heard:
    iq, time_s = capture.iq[first : first + samples], capture.time_s + first / capture.settings.sample_rate_hz
    piece = replace(capture, iq=iq, clipped=capture.clipped and is_near_full_scale(iq), time_s=time_s)
    return Heard([read_tone(piece, at_hz)], clips_between_bursts(piece), capture.settings, time_s)


def _leaving_times_s(capture: Capture, settled_s: NDArray[np.float64], at_hz: float) -> NDArray[np.float64]:
    """When the tone's amplitude left each pattern's. NaN where the next pattern's is too near it to tell."""
    rate_hz = capture.settings.sample_rate_hz
    length = MARK_PERIOD * math.ceil(ENVELOPE_BLOCK_S * rate_hz / MARK_PERIOD)  # the mark then averages out
    blocks = capture.iq[: len(capture.iq) // length * length].reshape(-1, length)
    line = np.exp(2j * np.pi * at_hz / rate_hz * np.arange(length)).astype(np.complex64)
    amplitudes, left_s = np.abs(np.vecdot(line, blocks)), np.full(len(settled_s), np.nan)
    firsts = np.ceil(settled_s * rate_hz / length).astype(int)
    numbers = np.flatnonzero((firsts >= 0) & (firsts + _BLOCKS_IN_A_LEVEL <= len(amplitudes)))
    if len(numbers) < 2:
        return left_s
    levels = np.median(amplitudes[firsts[numbers, None] + np.arange(_BLOCKS_IN_A_LEVEL)], axis=1)
    sigma = noise_sigma(amplitudes)
    tolerances = np.maximum(CHANGE_SHARE * levels, CHANGE_SIGMAS * sigma)
    for index in np.flatnonzero(np.abs(np.diff(levels)) > CLEAR_CHANGE * tolerances[:-1]):
        first, stop = firsts[numbers[index]], firsts[numbers[index + 1]] + _BLOCKS_IN_A_LEVEL
        # The last run at the old level, since a burst leaves it too, and a slow change may cross it.
        is_at_level = np.abs(amplitudes[first:stop] - levels[index]) <= tolerances[index]
        runs = np.flatnonzero(np.convolve(is_at_level, np.ones(_BLOCKS_IN_A_RUN), "valid") == _BLOCKS_IN_A_RUN)
        if len(runs):
            left_s[numbers[index]] = (first + runs[-1] + _BLOCKS_IN_A_RUN) * length / rate_hz
    return left_s
