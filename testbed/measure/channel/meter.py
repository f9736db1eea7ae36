"""The complex channel of each pattern, at each tone of a band."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calibration.measure.channel.comb import (
    BANDWIDTH_HZ,
    FEWEST_TONES,
    LEAST_SPACING_HZ,
    MOST_TONES,
    RATE_PER_BANDWIDTH,
    Comb,
    Floats,
    usual_tones,
)
from calibration.measure.channel.link import DEFAULT_MAX_ERROR_DB
from calibration.measure.channel.references import ChannelReference
from firmware_interface.errors import InputError, MeasurementError, check_whole_number
from firmware_interface.layout import Pattern
from firmware_interface.settings import Range
from testbed.measure.channel.analyser import AnalyserChannels
from testbed.measure.channel.radios import RadioChannels
from testbed.measure.channel.stitching import StitchedChannels, carriers_for, stitch
from testbed.measure.pattern_batches import checked_batch
from testbed.measure.power_meter import default_reader, power_readers
from testbed.rig import Rig

MAX_ERROR_DB = Range(-60, -6)


class ChannelMeter:
    """Measures the complex channel of each pattern across a band, between radios that share no clock.

    It sends many tones while its `with` block lasts. Call it with patterns, (n, rows, columns), for their channels.

    They are complex, (n, tones), at `offsets_hz` from the carrier: received over sent, each relative to full scale, at
    the receiver's gain on entry. All that one block measures at one carrier is a set, which is right up to one phase
    and one delay. To continue a set in another block or process, pass its `reference`. A pattern there is used as the
    reference, and should be a strong one.

    A pattern is repeated until its expected error is below `max_error_db`, or MeasurementError says why it cannot be.
    `receiver` names another radio than `rx`, or an analyser, whose channels are its S21.
    """

    def __init__(
        self,
        rig: Rig,
        bandwidth_hz: float = 20e6,
        tones: int | None = None,
        tx_gain_db: float | None = None,
        reference: ArrayLike | ChannelReference | None = None,
        max_error_db: float = DEFAULT_MAX_ERROR_DB,
        receiver: str | None = None,
    ) -> None:
        rig.require("a ChannelMeter", "panel")
        self.rig = rig
        self.bandwidth_hz = BANDWIDTH_HZ.check(bandwidth_hz, "bandwidth_hz", "`stitched` covers a wider band.")
        comb = Comb(self._checked_tones(tones))
        self.offsets_hz: Floats = comb.frequencies * RATE_PER_BANDWIDTH * self.bandwidth_hz
        """(tones,), from the carrier."""
        self.errors: Floats = np.zeros(0)
        """For each pattern of the last call, the expected power of its error at a tone."""
        self.error_db = -np.inf
        """The last call's expected error: the sum of `errors` over the sum of the channels' powers."""
        self.refusals: dict[int, MeasurementError] = {}
        """Why each pattern that the last call skipped was refused, by its place in that call."""
        self._blocks = 0
        max_error_db = MAX_ERROR_DB.check(max_error_db, "max_error_db")
        self.receiver = default_reader(rig, "a ChannelMeter") if receiver is None else rig.resolve(receiver)
        if self.receiver not in (readers := power_readers(rig)):
            raise InputError(
                f"a ChannelMeter cannot read `{receiver}` here: use {' or '.join(readers) or 'a rig with `tx`'}, "
                "or add it to the rig file (see docs/rigs.md)"
            )
        self._source: RadioChannels | AnalyserChannels
        if self.receiver in rig.receivers:
            pair, checked = rig.using(rx=self.receiver), self._checked_reference(reference)
            self._source = RadioChannels(pair, comb, self.bandwidth_hz, tx_gain_db, checked, max_error_db)
        else:
            self._source = AnalyserChannels(rig, self.receiver, self.offsets_hz, max_error_db)

    def __enter__(self) -> Self:
        self._source.__enter__()
        self._blocks += 1
        return self

    def __exit__(self, *error: Any) -> None:
        self._blocks -= 1
        self._source.__exit__(*error)

    def __call__(self, patterns: ArrayLike | Sequence[ArrayLike], skip_refused: bool = False) -> NDArray[np.complex128]:
        """One pattern, (rows, columns), gives (tones,). The last pattern stays on show.

        With `skip_refused`, a pattern that cannot be measured well enough gets NaN, and its cause is in `refusals`.
        A cause that concerns most patterns, such as a change of the room, still raises MeasurementError.
        """
        self._require_block()
        batch, is_single = checked_batch(patterns, self.rig.panel)
        channels = self._source.measure(batch, skip_refused)
        self.errors, self.refusals = channels.errors, channels.refusals
        if len(batch):
            self.rig.panel.set_pattern(batch[-1])
        if len(batch) > len(self.refusals):
            power = np.nansum(np.abs(channels.responses) ** 2) / len(self.offsets_hz)
            self.error_db = float(10 * np.log10(np.nansum(self.errors) / power + 1e-30))
        return channels.responses[0] if is_single else channels.responses

    def read(self) -> NDArray[np.complex128]:
        """The channel, (tones,), of the pattern on show."""
        return self(self.rig.panel.read_pattern())

    def new_set(self) -> None:
        """Call it after moving the bench on purpose. What follows has a phase and a delay of its own."""
        self._require_block()
        self._source.new_set()

    def stitched(self, patterns: ArrayLike | Sequence[ArrayLike], low_hz: float, high_hz: float) -> StitchedChannels:
        """The channels' magnitudes from `low_hz` to `high_hz` on the air, from as many carriers as that takes."""
        self._require_block()
        batch, _ = checked_batch(patterns, self.rig.panel)
        if not len(batch):
            raise InputError("there is nothing to stitch: give at least one pattern")
        carriers_hz, own_hz = carriers_for(low_hz, high_hz, self.offsets_hz), self.rig.settings.frequency_hz
        for carrier_hz in carriers_hz:
            self._source.check_band(carrier_hz)
        magnitudes = []
        try:
            for carrier_hz in carriers_hz:
                self.rig.set_frequency(carrier_hz)
                magnitudes.append(np.abs(self(batch)))
        finally:
            self.rig.set_frequency(own_hz)
        return stitch(carriers_hz, self.offsets_hz, magnitudes)

    @property
    def reference(self) -> ChannelReference | None:
        """What fixes the present set's phase and delay, as plain data. None for an analyser, which needs none."""
        return self._entered_radios().link.reference if isinstance(self._source, RadioChannels) else None

    @property
    def typical_power(self) -> float:
        """A random pattern's |H|². A weaker pattern's error is held to `max_error_db` of this, and not of its own."""
        source = self._source
        return self._entered_radios().link.typical_power if isinstance(source, RadioChannels) else source.typical_power

    @property
    def band_noise_power(self) -> float:
        """|H|² over this is a tone's SNR, for a signal of rms 0.5 that fills the band. It is 0 for an analyser."""
        return self._entered_radios().link.band_noise_power if isinstance(self._source, RadioChannels) else 0.0

    @property
    def rx_gain_db(self) -> float:
        """The receiver's gain on entry, at which the channels are stated. 0 for an analyser."""
        return self._entered_radios().link.stated_rx_gain_db if isinstance(self._source, RadioChannels) else 0.0

    def _entered_radios(self) -> RadioChannels:
        assert isinstance(self._source, RadioChannels)
        if not hasattr(self._source, "link"):
            self._require_block()
        return self._source

    def _require_block(self) -> None:
        if not self._blocks:
            raise MeasurementError("this ChannelMeter is outside its `with` block: measure inside the block")

    def _checked_tones(self, tones: int | None) -> int:
        if tones is None:
            return usual_tones(self.bandwidth_hz)
        most = min(2 * int(self.bandwidth_hz / LEAST_SPACING_HZ / 2), MOST_TONES)
        if (tones := check_whole_number("tones", tones, FEWEST_TONES, most)) % 2:
            raise InputError(f"tones = {tones} is not valid: give an even number")
        return tones

    def _checked_reference(self, reference: ArrayLike | ChannelReference | None) -> Pattern | ChannelReference | None:
        panel = self.rig.panel
        if not isinstance(reference, ChannelReference):
            return None if reference is None else panel.layout.check_pattern(panel.convert_pattern(reference))
        own = self.rig.settings.frequency_hz, self.bandwidth_hz, len(self.offsets_hz)
        theirs = reference.frequency_hz, reference.bandwidth_hz, len(reference.response)
        if own != theirs:
            described = "{:.10g} Hz, {:g} Hz wide, with {} tones".format
            raise InputError(
                f"the reference is of a set at {described(*theirs)}, and this meter measures at {described(*own)}: use "
                "the same, or leave `reference` out to begin a new set"
            )
        return reference
