"""An open rig's carrier and sample rate, and the settings that follow from them."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from msgspec.structs import replace

from firmware_interface.contract import AskedValue, Radio
from firmware_interface.devices import Devices
from firmware_interface.layout import wavelength_m
from testbed.rig.settings import SAMPLE_RATE_HZ, RigSettings


class RigTuning:
    """Follows the transmitter in use, else the receiver. A rig without radios has a carrier for its instruments."""

    def __init__(
        self, stated: RigSettings, devices: Devices, level_reference_db: Callable[[float], float | None] | None
    ) -> None:
        """`level_reference_db` is a profile's, by carrier."""
        self._stated, self._devices, self._level_reference_db = stated, devices, level_reference_db
        self._radios: dict[str, Radio] = {**devices.transmitters, **devices.receivers}
        self._frequency_hz, self._sample_rate_hz = stated.frequency_hz, stated.sample_rate_hz
        self._last: dict[tuple[str, str], RigSettings] = {}
        for radio in self._radios.values():
            tuned = radio.settings()
            radio.asked_frequency_hz.note(stated.frequency_hz, tuned.frequency_hz)
            radio.asked_sample_rate_hz.note(stated.sample_rate_hz, tuned.sample_rate_hz)
        self.settings("tx", "rx")  # now, so that it can be read after the devices have closed

    def settings(self, tx: str, rx: str) -> RigSettings:
        """As a measurement between these two radios sees them."""
        tuning = self._frequency_hz, self._sample_rate_hz
        if leader := self._radios.get(tx) or self._radios.get(rx):
            tuning = leader.asked_frequency_hz.value, leader.asked_sample_rate_hz.value
        last = self._last.get((tx, rx))
        if last is None or tuning != (last.frequency_hz, last.sample_rate_hz):
            last = self._last[tx, rx] = self._settings_at(tx, rx, *tuning)
        return last

    def set_frequency(self, frequency_hz: float, reader: str) -> float:
        """Returns the read-back of the radio `reader`, if it is there."""
        if not self._radios:
            wavelength_m(frequency_hz)  # checks the unit
        steps = {name: (radio.set_frequency, radio.asked_frequency_hz) for name, radio in self._radios.items()}
        read_back_hz = _set_all(steps, frequency_hz)
        self._frequency_hz = float(frequency_hz)
        return read_back_hz.get(reader, self._frequency_hz)

    def set_sample_rate(self, sample_rate_hz: float, reader: str) -> float:
        if not self._radios:
            SAMPLE_RATE_HZ.check(sample_rate_hz, "sample_rate_hz", "Give the rate in samples per second.")
        steps = {name: (radio.set_sample_rate, radio.asked_sample_rate_hz) for name, radio in self._radios.items()}
        read_back_hz = _set_all(steps, sample_rate_hz)
        self._sample_rate_hz = float(sample_rate_hz)
        return read_back_hz.get(reader, self._sample_rate_hz)

    def _settings_at(self, tx: str, rx: str, frequency_hz: float, sample_rate_hz: float) -> RigSettings:
        told = self._stated.using(tx, rx)
        changes: dict[str, Any] = {}
        if (frequency_hz, sample_rate_hz) != (told.frequency_hz, told.sample_rate_hz):
            changes = {
                "frequency_hz": frequency_hz,
                "sample_rate_hz": sample_rate_hz,
                "allowed_band_hz": told.limits.allowed_band_hz,  # its default would move with the carrier
            }
        # The default gains suit a Pluto, whose own range also changes with the band.
        if (rx_gain_db := self._moved_into_range(rx, told.rx_gain_db)) is not None:
            changes["rx_gain_db"] = rx_gain_db
        stated_db = self._stated.stated_tx_gain_db if tx == "tx" else self._stated.radio_keys(tx).gain_db
        if stated_db is None and (tx_gain_db := self._moved_into_range(tx, told.tx_gain_db)) is not None:
            changes["stated_tx_gain_db"] = tx_gain_db
        if self._level_reference_db and told.level_reference_db is None and (tx, rx) == ("tx", "rx"):
            changes["level_reference_db"] = self._level_reference_db(frequency_hz)
        return told.as_in_force(**changes) if changes else told

    def _moved_into_range(self, name: str, gain_db: float) -> float | None:
        """The nearest gain that the radio has. None if it has this one, or cannot be asked."""
        if name not in self._radios or self._radios[name].closed:
            return None
        gains_db = self._radios[name].ranges().gain_db
        if tx := self._devices.transmitters.get(name):  # a node's own ceiling may be lower than this rig file's
            gains_db = replace(gains_db, high=tx.highest_gain_db())
        return None if gains_db.low <= gain_db <= gains_db.high else gains_db.nearest(gain_db)


def _set_all(steps: Mapping[str, tuple[Callable[[float], float], AskedValue]], value: float) -> dict[str, float]:
    """Each radio's read-back. If one refuses, those before it go back."""
    read_back = {}
    with ExitStack() as on_failure:
        for name, (set_value, asked) in steps.items():
            value_before = asked.value
            read_back[name] = set_value(value)
            on_failure.callback(set_value, value_before)
        on_failure.pop_all()
    return read_back
