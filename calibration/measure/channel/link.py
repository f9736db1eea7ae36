"""The channel of any patterns across the link, as one set: with one phase, one delay and one scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calibration.measure.borrowed_panel import borrowed_panel
from calibration.measure.channel import refusals
from calibration.measure.channel.alignment import aligned, centred, fill_jammed, power_of
from calibration.measure.channel.blocks import jammed_tones
from calibration.measure.channel.comb import COMB_RMS, RATE_PER_BANDWIDTH, Comb, Floats, Response
from calibration.measure.channel.comb_signal import CombSignal
from calibration.measure.channel.listener import CombListener
from calibration.measure.channel.pacing import Pacing
from calibration.measure.channel.readings import CHANGED_SHAPE, NOISE_MARGIN, Anchor, ChannelReading, Repeats
from calibration.measure.channel.references import (
    ChannelReference,
    as_pairs,
    bench_beams,
    choose_references,
    from_pairs,
)
from calibration.measure.channel.rounds import PatternRefused, Rounds
from calibration.measure.hold import Hold
from firmware_interface.devices import Devices
from firmware_interface.errors import MeasurementError
from firmware_interface.layout import BenchGeometry, Pattern

DEFAULT_MAX_ERROR_DB = -25.0
SECOND_SHOWINGS = 6
"""How often the second reference is shown, since its error is handed on to the patterns measured against it."""
PATTERNS_BETWEEN_CHECKS = 49
UNCHECKED_S = 0.25
"""A call ends with a check of the room, unless one came this recently."""
CHECK_ATTEMPTS = 3
CHECK_SIGMAS = 3.0
FEW_REFUSALS = 8
"""Once more patterns are refused than this, and than were measured, the cause is the bench's and not theirs."""


@dataclass(frozen=True)
class Channels:
    responses: NDArray[np.complex128]
    """(patterns, tones): received over sent, each relative to full scale."""
    errors: Floats
    """(patterns,): the expected power of each one's error, as a mean over the tones."""
    refusals: dict[int, MeasurementError] = field(default_factory=dict)
    """Why each pattern that was skipped has NaN, by its number."""


class ChannelLink:
    """Use `begin` first, inside the hold's block. Responses are at the receiver's gain at that time.

    A `reference` is a pattern to use as the first reference, or the record of a set that this one continues.
    """

    def __init__(
        self,
        devices: Devices,
        hold: Hold,
        listener: CombListener,
        comb: Comb,
        bandwidth_hz: float,
        bench: BenchGeometry | None = None,
        reference: Pattern | ChannelReference | None = None,
        max_error_db: float = DEFAULT_MAX_ERROR_DB,
    ) -> None:
        self._devices, self._hold, self._bandwidth_hz, self._bench = devices, hold, bandwidth_hz, bench
        self.signal = CombSignal(hold, listener, comb, bandwidth_hz)
        self._allowed_error = 10 ** (max_error_db / 10)
        self._given_pattern = None if isinstance(reference, ChannelReference) else reference
        self._records = {reference.frequency_hz: reference} if isinstance(reference, ChannelReference) else {}
        self._conditions: tuple[float, float] | None = None
        self.reference: ChannelReference
        """The reference of the set at the present carrier."""
        self.typical_power: float
        """The power of a random pattern."""

    def begin(self) -> None:
        self.stated_rx_gain_db = self._hold.rx_gain_db
        self.signal.start()
        self._follow_conditions()

    @property
    def band_noise_power(self) -> float:
        """The receiver's noise within the band, over the comb's power at its full amplitude."""
        return self.signal.quiet.noise_power_at(self.stated_rx_gain_db) / RATE_PER_BANDWIDTH / COMB_RMS**2

    def new_set(self) -> None:
        """Forget the references, after the bench was changed on purpose."""
        self._records.clear()
        self._conditions = None
        self._follow_conditions()

    def measure(self, patterns: Sequence[ArrayLike], skip_refused: bool = False) -> Channels:
        """It leaves a reference on show."""
        self._follow_conditions()
        count = len(patterns)
        channels = Channels(np.full((count, self.signal.comb.tones), np.nan, complex), np.full(count, np.nan))
        for first in range(0, count, PATTERNS_BETWEEN_CHECKS):
            numbers = range(first, min(first + PATTERNS_BETWEEN_CHECKS, count))
            self._measure_and_check(patterns, numbers, channels, skip_refused)
        return channels

    def _measure_and_check(
        self, patterns: Sequence[ArrayLike], numbers: range, channels: Channels, skip_refused: bool
    ) -> None:
        """Fill in those `numbers` of `channels`, and check that the room has not changed meanwhile."""
        is_check_due = len(numbers) > 2 or self._devices.clock.now_s() - self._checked_s > UNCHECKED_S
        shown = [patterns[number] for number in numbers] + ([self._anchors[1].pattern] if is_check_due else [])
        checked = None

        def on_refusal(place: int, refusal: PatternRefused) -> None:
            if not skip_refused or len(channels.refusals) > max(FEW_REFUSALS, np.isfinite(channels.errors).sum()):
                raise refusal
            if place < len(numbers):
                channels.refusals[numbers[place]] = refusal

        for place, reading in self._rounds.measure(shown, self._anchors, on_refusal):
            if place < len(numbers):
                channels.responses[numbers[place]], channels.errors[numbers[place]] = self._whole(reading)
            else:
                checked = reading
        if is_check_due:
            self._check_room(checked or self._read_second())

    def _follow_conditions(self) -> None:
        """Each carrier has a set of its own. Another gain of the transmitter changes the set's level."""
        self.signal.claim()
        conditions = self.signal.carrier_hz, self._hold.tx_gain_db
        if conditions != self._conditions:
            self._conditions = None
            with borrowed_panel(self._hold.panel) as show:
                show(self._hold.panel.layout.plain_reflector())
                self._establish(self._records.get(conditions[0]))
            self._records.setdefault(conditions[0], self.reference)
            self._conditions = conditions

    def _establish(self, earlier: ChannelReference | None) -> None:
        signal, panel, clock = self.signal, self._hold.panel, self._devices.clock
        layout = panel.layout
        if earlier:
            choice = choose_references(
                signal, [], *map(layout.pattern_from_hex, (earlier.pattern_hex, earlier.second_pattern_hex))
            )
        else:
            beams = bench_beams(layout, signal.carrier_hz, self._bench) if self._bench else []
            choice = choose_references(signal, beams, self._given_pattern, None)
        asked_s = clock.now_s()
        panel.set_pattern(choice.first)
        pacing = Pacing(signal.rate_hz, signal.comb.block_samples, clock.now_s() - asked_s, choice.same_level_share)
        heard = signal.fit_levels()
        scale = signal.gain_step_to(self.stated_rx_gain_db, heard) / signal.back_off
        response = scale * (
            aligned(heard.response, from_pairs(earlier.response)) if earlier else centred(heard.response)
        )
        first = Anchor(choice.first, *self._whole(ChannelReading(response, scale**2 * heard.noise, 0, 0)))
        self.typical_power = choice.typical_share * power_of(first.response)
        self._rounds = Rounds(self._devices, signal, pacing, self._allowed_error, self.typical_power)
        readings = [reading for _, reading in self._rounds.measure([choice.second] * SECOND_SHOWINGS, [first])]
        mean = Repeats(readings).mean()
        second = Anchor(choice.second, *self._whole(mean), mean.phase_error / power_of(mean.response))
        self._anchors, self._checked_s = [first, second], clock.now_s()
        self.reference = ChannelReference(
            float(signal.carrier_hz),
            self._bandwidth_hz,
            layout.pattern_to_hex(first.pattern),
            as_pairs(first.response),
            layout.pattern_to_hex(second.pattern),
            as_pairs(second.response),
            float(second.error),
        )
        if earlier:
            self._check_against(earlier)

    def _check_against(self, earlier: ChannelReference) -> None:
        """The gains may differ, so each is taken relative to its first reference."""
        first, second = self._anchors
        ratio = math.sqrt(power_of(first.response) / power_of(from_pairs(earlier.response)))
        change = power_of(first.response - ratio * from_pairs(earlier.response))
        is_first_same = change <= CHANGED_SHAPE * power_of(first.response) + 2 * NOISE_MARGIN * first.error
        error = second.error + ratio**2 * earlier.second_error
        if not (is_first_same and self._is_like_second(ratio * from_pairs(earlier.second_response), error)):
            raise MeasurementError(f"{refusals.CHANGED}.")

    def _check_room(self, reading: ChannelReading) -> None:
        """The second reference is weak, so it shows a change that is lost beside the first."""
        second = self._anchors[1]
        for _ in range(CHECK_ATTEMPTS):
            response, error = self._whole(reading)
            if self._is_like_second(response, error + second.error):
                self._checked_s = self._devices.clock.now_s()
                return
            reading = self._read_second()
        raise self._rounds.refusal(refusals.CHANGED)

    def _read_second(self) -> ChannelReading:
        [(_, reading)] = self._rounds.measure([self._anchors[1].pattern], self._anchors[:1])
        return reading

    def _is_like_second(self, response: Response, error: float) -> bool:
        known = self._anchors[1].response
        allowed = self._allowed_error * max(power_of(known), self.typical_power)
        return power_of(response - known) <= max(allowed, CHECK_SIGMAS**2 * error)

    def _whole(self, reading: ChannelReading) -> tuple[Response, float]:
        """With the tones that other signals jam filled in, and its error."""
        is_jammed = (reading.response == 0) | jammed_tones(self.signal.comb, self.signal.carriers)
        if not is_jammed.any():
            return reading.response, reading.error
        response, error = fill_jammed(reading.response, is_jammed)
        return response, reading.error + error
