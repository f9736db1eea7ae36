"""Shows patterns between returns to a reference, capture after capture, until each is known well enough."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike

from calibration.measure import band
from calibration.measure.channel import refusals
from calibration.measure.channel.alignment import power_of
from calibration.measure.channel.blocks import jammed_tones
from calibration.measure.channel.comb_signal import CombSignal
from calibration.measure.channel.pacing import Pacing
from calibration.measure.channel.readings import Anchor, ChannelReading, Fault, Referrer, Repeats
from calibration.measure.channel.showings import Showing
from calibration.measure.tone_link import lower_gain
from firmware_interface.devices import Devices
from firmware_interface.errors import MeasurementError
from firmware_interface.switching import switch_during

MOST_SHOWINGS = 8
MOST_FAULTS = 16
MOST_BARREN_CAPTURES = 12
BY_CHANCE: tuple[Fault, ...] = ("cut short", "untimed", "bursts")
"""These say nothing of a pattern, so they count only in a capture that gave nothing else."""
LISTENING_AFTER = (1, 4, 7)
"""After so many poor captures in a row, the band is searched for a carrier that has come on."""
AIM = 0.5
"""A stated error is an expectation, so showings are repeated until it is within this share of the allowed one."""


class PatternRefused(MeasurementError):
    """One pattern cannot be measured well enough, which need not hold for the others."""


def _stop(number: int, refusal: PatternRefused) -> None:
    raise refusal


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

    def _scale_of(self, reading: ChannelReading) -> float:
        return max(power_of(reading.response), self._typical_power)

    def measure(
        self,
        patterns: Sequence[ArrayLike],
        anchors: Sequence[Anchor],
        on_refusal: Callable[[int, PatternRefused], None] = _stop,
    ) -> Iterator[tuple[int, ChannelReading]]:
        """Each pattern's number and reading, as it is finished. One that an anchor cannot show goes to the next.

        A pattern that is refused is left out if `on_refusal` returns.
        """
        fresh = iter(range(len(patterns)))
        waiting: list[deque[int]] = [deque() for _ in anchors]
        repeats: defaultdict[int, Repeats] = defaultdict(Repeats)
        self._on_show, barren_captures, poor_captures = None, 0, 0
        while True:
            capacity = self._pacing.capacity
            waiting[0].extend(islice(fresh, max(capacity - len(waiting[0]), 0)))
            which = max(range(len(anchors)), key=lambda which: (min(len(waiting[which]), capacity), which))
            if not (numbers := [waiting[which].popleft() for _ in range(min(capacity, len(waiting[which])))]):
                return
            outcomes = self._capture([patterns[number] for number in numbers], anchors[which])
            is_barren = not any(isinstance(outcome, ChannelReading) or outcome == "unseen" for outcome in outcomes)
            barren_captures = barren_captures + 1 if is_barren else 0
            finished = 0
            for number, outcome in zip(numbers, outcomes, strict=True):
                if isinstance(outcome, ChannelReading):
                    repeats[number].readings.append(outcome)
                elif is_barren or outcome not in BY_CHANCE:
                    repeats[number].faults.append(outcome)
                try:
                    reading = self._finished(repeats[number], anchors, barren_captures)
                except PatternRefused as refusal:
                    on_refusal(number, refusal)
                    del repeats[number]
                    continue
                if reading is None:
                    waiting[(which + 1) % len(anchors) if outcome == "unseen" else which].append(number)
                else:
                    del repeats[number]
                    finished += 1
                    yield number, reading
            poor_captures = poor_captures + 1 if 2 * finished < len(numbers) else 0
            if poor_captures in LISTENING_AFTER and self._signal.listen_to_others():
                repeats.clear()  # a new carrier has spoiled them
                self.referrer.forget_closures()

    def _finished(self, repeats: Repeats, anchors: Sequence[Anchor], barren_captures: int) -> ChannelReading | None:
        is_hopeless = len(repeats.faults) >= MOST_FAULTS or barren_captures >= MOST_BARREN_CAPTURES
        if repeats.readings:
            mean = repeats.mean()
            scale, is_last = self._scale_of(mean), len(repeats.readings) >= MOST_SHOWINGS
            if mean.error <= self._allowed_error * scale * (1 if is_last or is_hopeless else AIM):
                return mean
            if is_last:
                switch_s, gain_db = self._pacing.pace.switch_s, self._signal.hold.tx_gain_db
                cause = refusals.why_inexact(repeats, scale, switch_s, self.walk_per_s, gain_db)
                raise self.refusal(cause, MeasurementError if cause == refusals.MOVEMENT else PatternRefused)
        if is_hopeless and repeats.faults:
            if self._are_alike(anchors):
                raise self.refusal(refusals.STUCK)
            if len(anchors) > 1 and set(repeats.faults) == {"unseen"}:
                raise self.refusal(refusals.LIKE_THE_REFERENCES, PatternRefused)
            raise self.refusal(refusals.why_no_reading(repeats))
        return None

    def _are_alike(self, anchors: Sequence[Anchor]) -> bool:
        """Whether they now give one level, as when the panel has lost its power."""
        if len(anchors) < 2:
            return False
        amplitudes, noises = np.transpose([self._signal.level_of(anchor.pattern) for anchor in anchors])
        return bool(np.ptp(amplitudes) <= max(noises.max(), self._pacing.pace.same_level_share * amplitudes.max()))

    def refusal(self, cause: str, kind: type[MeasurementError] = MeasurementError) -> MeasurementError:
        return kind(f"{cause}.{band.others_remark(self._signal.quiet)}")

    def _capture(self, patterns: list[ArrayLike], anchor: Anchor) -> list[ChannelReading | Fault]:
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
            start, self._devices, sequence, pacing.lead_s, pacing.step_s, until_s=samples / signal.rate_hz
        )
        self._on_show = None if len(switching.requests_s) % 2 else anchor
        showings = signal.listener.finish_showings(
            signal.comb, signal.carriers, switching.requests_s, switching.starting_s, pacing.pace
        )
        pacing.learn(switching, showings)
        if "clipped" in showings.outcomes:
            lower_gain(signal.hold)
        seen = [outcome for outcome in showings.outcomes if isinstance(outcome, Showing)]
        readings = iter(self.referrer.refer(seen, anchor, ~jammed_tones(signal.comb, signal.carriers)))
        outcomes = [self._if_still(next(readings)) if isinstance(one, Showing) else one for one in showings.outcomes]
        if seen:
            self.walk_per_s = showings.walk_per_s
            signal.follow(showings.carrier_offset_hz)
        elif showings.lead_amplitude and self.referrer.has_moved(
            anchor, showings.lead_amplitude, pacing.pace.same_level_share
        ):
            outcomes = ["changed"] * len(outcomes)
        return outcomes + ["cut short"] * (len(patterns) - len(outcomes))

    def _if_still(self, reading: ChannelReading | Fault) -> ChannelReading | Fault:
        if isinstance(reading, ChannelReading) and reading.movement > AIM * self._allowed_error * self._scale_of(
            reading
        ):
            return "moving"
        return reading
