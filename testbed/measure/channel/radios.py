"""Channels from a pair of radios."""

from collections.abc import Sequence

from numpy.typing import ArrayLike

from calibration.measure.channel.comb import RATE_PER_BANDWIDTH, Comb
from calibration.measure.channel.link import ChannelLink, Channels
from calibration.measure.channel.listener import CombListener
from calibration.measure.channel.references import ChannelReference
from firmware_interface.errors import InputError
from firmware_interface.layout import Pattern
from testbed.measure.holding import RigMeasurement
from testbed.rig import Rig
from testbed.rig.nodes.service import Service


class CombReceiver(Service, CombListener):
    role = "rx"
    repeatable = True


class RadioChannels(RigMeasurement):
    """What `ChannelMeter` does with radios."""

    def __init__(
        self,
        rig: Rig,
        comb: Comb,
        bandwidth_hz: float,
        tx_gain_db: float | None,
        reference: Pattern | ChannelReference | None,
        max_error_db: float,
    ) -> None:
        super().__init__(rig, tx_gain_db, "ChannelMeter")
        self._comb, self._bandwidth_hz = comb, bandwidth_hz
        self._reference, self._max_error_db = reference, max_error_db
        self.check_band(rig.settings.frequency_hz)
        self.link: ChannelLink

    def check_band(self, frequency_hz: float) -> None:
        tx, rate_hz = self.rig.tx, RATE_PER_BANDWIDTH * self._bandwidth_hz
        need = f"A band of {self._bandwidth_hz / 1e6:g} MHz needs {rate_hz / 1e6:g} MS/s"
        for radio in (tx, self.rig.rx):
            rates_hz = radio.ranges().sample_rate_hz
            low_hz, high_hz = rates_hz.low / RATE_PER_BANDWIDTH, rates_hz.high / RATE_PER_BANDWIDTH
            remedy = f"{need}: this radio allows bandwidth_hz from {low_hz:g} to {high_hz:g}."
            rates_hz.check(rate_hz, f"{radio.name}: sample_rate_hz", remedy)
            radio.ranges().frequency_hz.check(frequency_hz, f"{radio.name}: frequency_hz")
        try:
            tx.limits.check_band(frequency_hz, rate_hz)
        except InputError as error:
            raise InputError(f"{need}, so lower bandwidth_hz or move the carrier: {error}") from None

    def measure(self, patterns: Sequence[ArrayLike], skip_refused: bool) -> Channels:
        self.hold.claim()
        return self.link.measure(patterns, skip_refused)

    def new_set(self) -> None:
        self.hold.claim()
        self.link.new_set()

    def _begin(self) -> None:
        rig = self.rig
        listener = rig.service(CombReceiver)
        self.link = ChannelLink(
            rig,
            self.hold,
            listener,
            self._comb,
            self._bandwidth_hz,
            rig.settings.bench,
            self._reference,
            self._max_error_db,
        )
        self.link.begin()
