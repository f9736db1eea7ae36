"""Powers of many patterns at the panel's own pace: one capture runs while they are shown."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calibration.measure.tone_batches import BatchListener, PanelDelay
from firmware_interface.switching import switch_during
from testbed.measure.tone_meter import ToneMeter
from testbed.rig import Rig
from testbed.rig.nodes.service import Service

FASTEST_RATE_HZ = 5e6
"""USB 2.0 carries no more, so at a higher rate a capture for each pattern is quicker."""
LONGEST_CAPTURE_S = 0.8
FEWEST_PATTERNS = 6
LEARNING_PATTERNS = 8
"""The most patterns in one capture, until the panel's delay is known."""
USUAL_STARTING_S = 2e-3


class BatchReceiver(Service, BatchListener):
    role = "rx"
    repeatable = True


class PowerBatches:
    """A pattern whose reading is in any doubt is read again by itself, with every check of a single reading."""

    def __init__(self, rig: Rig, meters: Sequence[ToneMeter]) -> None:
        self._rig, self._meters = rig, meters
        self._delay = PanelDelay()
        self._late_s = 0.0
        self._request_s = 0.0

    def read(self, patterns: Sequence[ArrayLike], read_one: Callable[[ArrayLike], list[float]]) -> NDArray[np.float64]:
        """(patterns, meters). The last pattern stays on show."""
        powers, clock = np.full((len(patterns), len(self._meters)), np.nan), self._rig.clock
        if not len(patterns):
            return powers
        began_s = clock.now_s()
        powers[0] = read_one(patterns[0])
        single_s, done, on_show, is_quicker = clock.now_s() - began_s, 1, 0, True
        while done < len(patterns):
            first, began_s, was_learning = done, clock.now_s(), not self._delay.is_known
            if is_quicker and (count := self._count_for_a_capture(patterns[first], len(patterns) - first)):
                captured = self._capture([patterns[number] for number in range(first, first + count)])
                done += len(captured)
                powers[first:done], on_show = captured, done - 1
                # Single readings are quicker on a busy host, or with a panel that changes as soon as it is asked.
                is_quicker = clock.now_s() - began_s < len(captured) * single_s or (
                    was_learning and first < 2 * LEARNING_PATTERNS
                )
            else:
                done += 1
            for number in (first + np.flatnonzero(np.isnan(powers[first:done]).any(axis=1))).tolist():
                powers[number], on_show = read_one(patterns[number]), number
        if on_show != len(patterns) - 1:
            self._rig.panel.set_pattern(patterns[-1])
        return powers

    @property
    def _rate_hz(self) -> float:
        return self._rig.settings.sample_rate_hz

    @property
    def _reading_s(self) -> float:
        """From the panel's confirmation to the end of a reading, without the time that the capture took to start."""
        return (self._meters[0].samples + 1) / self._rate_hz + self._late_s

    def _step_s(self, request_s: float) -> float:
        """From one pattern to the next, as expected."""
        return request_s + max(self._reading_s + USUAL_STARTING_S - self._delay.trusted_s, 0.0)

    def _count_for_a_capture(self, next_pattern: ArrayLike, left: int) -> int:
        """0 if the next pattern is to be read by itself."""
        share_a_tone = len({meter.link.sent_hz for meter in self._meters}) == 1
        are_ready = all(meter.is_on_scale() for meter in self._meters)
        if left < FEWEST_PATTERNS or self._rate_hz > FASTEST_RATE_HZ or not (share_a_tone and are_ready):
            return 0
        if not self._request_s:
            asked_s = self._rig.clock.now_s()
            self._rig.panel.set_pattern(next_pattern)
            self._request_s = self._rig.clock.now_s() - asked_s
        count = min(int(LONGEST_CAPTURE_S / self._step_s(self._request_s)), left)
        if count < FEWEST_PATTERNS:
            return 0
        return count if self._delay.is_known else min(count, LEARNING_PATTERNS)

    def _capture(self, patterns: list[ArrayLike]) -> NDArray[np.float64]:
        """The powers of as many as there was time for, with NaN for a doubtful one."""
        listeners = [meter.rig.service(BatchReceiver) for meter in self._meters]
        delay_s = self._delay.trusted_s
        last_request_s = (len(patterns) - 1 / 2) * self._step_s(self._request_s)
        samples = round((last_request_s + self._request_s + self._reading_s + USUAL_STARTING_S) * self._rate_hz)
        start = partial(_start_all, listeners, samples)
        sure_s = self._reading_s - delay_s
        switching = switch_during(start, self._rig, patterns, lead_s=0.0, sure_s=sure_s, until_s=last_request_s)
        self._request_s = float(np.diff(switching.requests_s).mean())
        powers = []
        for meter, listener in zip(self._meters, listeners, strict=True):
            timing = switching.requests_s, switching.starting_s, delay_s
            batch = listener.finish_batch(*timing, meter.samples, meter.link.tone_hz)
            self._delay.note(batch)
            self._late_s = max(batch.late_s, 0.0)
            powers.append([meter.power_of(heard) if heard else np.nan for heard in batch.heard])
        return np.transpose(powers)


def _start_all(listeners: Sequence[BatchListener], samples: int) -> None:
    for listener in listeners:
        listener.start_capture(samples)
