"""Shows patterns between returns to a reference, capture after capture, until each is known well enough."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

from numpy.typing import ArrayLike

from calibration.measure import band
from calibration.measure.channel import refusals
from calibration.measure.channel.alignment import power_of
from calibration.measure.channel.blocks import covered_tones
from calibration.measure.channel.comb_signal import CombSignal
from calibration.measure.channel.pacing import Pacing
from calibration.measure.channel.readings import Anchor, Fault, Reading, Referrer, Repeats
from calibration.measure.channel.showings import Showing
from calibration.measure.tone_link import lower_gain
from firmware_interface.devices import Devices
from firmware_interface.errors import MeasurementError
from firmware_interface.switching import switch_during

MOST_SHOWINGS = 8
MOST_FAULTS = 16
MOST_BARREN_CAPTURES = 12
AIM = 0.6
"""Of the allowed error. A stated error is an expectation, so showings are repeated until it is well within."""


class Rounds:
    """An error is stated against the pattern's own power or `typical_power`, whichever is larger."""

    def __init__(
        self, devices: Devices, signal: CombSignal, pacing: Pacing, allowed_error: float, typical_power: float
    ) -> None:
        self._devices, self._signal, self._pacing = devices, signal, pacing
        self._allowed_error, self._typical_power = allowed_error, typical_power
        self.referrer = Referrer()
        self.walk_per_s = 0.0
        self._rx_gain_db = signal.hold.rx_gain_db
        self._on_show: Anchor | None = None

    def scale_of(self, reading: Reading) -> float:
        return max(power_of(reading.response), self._typical_power)

    def measure(self, patterns: Sequence[ArrayLike], anchors: Sequence[Anchor]) -> Iterator[tuple[int, Reading]]:
        """Each pattern's number and reading, as it is finished. One that an anchor cannot show goes to the next."""
        fresh = iter(range(len(patterns)))
        waiting: list[deque[int]] = [deque() for _ in anchors]
        repeats: dict[int, Repeats] = {}
        self._on_show, barren = None, 0
        while True:
            capacity = self._pacing.capacity
            waiting[0].extend(islice(fresh, max(capacity - len(waiting[0]), 0)))
            which = max(range(len(anchors)), key=lambda which: (min(len(waiting[which]), capacity), which))
            if not (numbers := [waiting[which].popleft() for _ in range(min(capacity, len(waiting[which])))]):
                return
            outcomes = self._capture([patterns[number] for number in numbers], anchors[which])
            is_barren = not any(isinstance(outcome, Reading) or outcome == "unseen" for outcome in outcomes)
            barren = barren + 1 if is_barren else 0
            for number, outcome in zip(numbers, outcomes, strict=True):
                so_far = repeats.setdefault(number, Repeats())
                if isinstance(outcome, Reading):
                    so_far.readings.append(outcome)
                elif outcome != "cut short" or is_barren:
                    so_far.faults.append(outcome)
                if (reading := self._finished(so_far, barren)) is None:
                    waiting[(which + 1) % len(anchors) if outcome == "unseen" else which].append(number)
                else:
                    del repeats[number]
                    yield number, reading
            if is_barren and barren % 2 == 0:
                self._signal.listen_to_others()  # a carrier may have come on

    def _finished(self, repeats: Repeats, barren_captures: int) -> Reading | None:
        is_hopeless = len(repeats.faults) >= MOST_FAULTS or barren_captures >= MOST_BARREN_CAPTURES
        if repeats.readings:
            mean = repeats.mean()
            allowed = self._allowed_error * self.scale_of(mean)
            is_last = is_hopeless or len(repeats.readings) >= MOST_SHOWINGS
            if mean.error <= allowed * (1 if is_last else AIM):
                return mean
            if len(repeats.readings) >= MOST_SHOWINGS:
                switch_s, gain_db = self._pacing.pace.switch_s, self._signal.hold.tx_gain_db
                raise self.refusal(
                    refusals.why_inexact(repeats, self.scale_of(mean), switch_s, self.walk_per_s, gain_db)
                )
        if is_hopeless and repeats.faults:
            raise self.refusal(refusals.why_no_reading(repeats))
        return None

    def refusal(self, cause: str) -> MeasurementError:
        return MeasurementError(f"{cause}.{band.others_remark(self._signal.quiet)}")

    def _capture(self, patterns: list[ArrayLike], anchor: Anchor) -> list[Reading | Fault]:
        signal, pacing = self._signal, self._pacing
        signal.claim()
        if signal.hold.rx_gain_db != self._rx_gain_db:
            self._rx_gain_db = signal.hold.rx_gain_db
            self.referrer.forget_level()
        if self._on_show is not anchor:
            self._devices.panel.set_pattern(anchor.pattern)
        samples = pacing.samples_for(len(patterns))
        sequence = [shown for pattern in patterns for shown in (pattern, anchor.pattern)]
        start = partial(signal.listener.start_capture, samples)
        switching = switch_during(
            start, self._devices, sequence, pacing.lead_s, pacing.step_s, samples / signal.rate_hz
        )
        self._on_show = None if len(switching.requests_s) % 2 else anchor
        showings = signal.listener.finish_showings(
            signal.comb, signal.carriers, switching.requests_s, switching.starting_s, pacing.pace
        )
        pacing.learn(switching, showings)
        if "clipped" in showings.outcomes:
            lower_gain(signal.hold)
        seen = [outcome for outcome in showings.outcomes if isinstance(outcome, Showing)]
        readings = iter(self.referrer.refer(seen, anchor, ~covered_tones(signal.comb, signal.carriers)))
        outcomes = [self._if_still(next(readings)) if isinstance(one, Showing) else one for one in showings.outcomes]
        if seen:
            self.walk_per_s = showings.walk_per_s
            signal.follow(showings.carrier_offset_hz)
        return outcomes + ["cut short"] * (len(patterns) - len(outcomes))

    def _if_still(self, reading: Reading | Fault) -> Reading | Fault:
        if isinstance(reading, Reading) and reading.movement > AIM * self._allowed_error * self.scale_of(reading):
            return "moving"
        return reading
