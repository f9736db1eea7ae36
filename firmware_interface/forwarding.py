"""The bases of radios that stand in front of another, to correct or to watch it."""

from typing import TYPE_CHECKING

from firmware_interface.contract import Radio, Transmitter, blames_device
from firmware_interface.settings import DeviceInfo, RadioRanges, RadioSettings, TransmitLimits


class ForwardingRadio(Radio):
    """Hands these calls to `_radio` unchanged. A subclass adds transmitting or capturing."""

    _radio: Radio

    if not TYPE_CHECKING:  # the type checker would accept any misspelt name

        def __getattr__(self, name: str) -> object:
            """A radio of the user's may have more public methods."""
            if name.startswith("_"):
                raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
            return getattr(self._radio, name)

    def info(self) -> DeviceInfo:
        return self._radio.info()

    @blames_device
    def status(self) -> dict[str, str | float]:
        return self._radio.status()

    def settings(self) -> RadioSettings:
        return self._radio.settings()

    def ranges(self) -> RadioRanges:
        return self._radio.ranges()

    def _set_gain(self, gain_db: float) -> None:
        self._gain_db = self._radio.borrow_gain(gain_db)

    def _accepted_gain_db(self) -> float:
        return self._gain_db  # asking again would cost a radio behind a node a second request

    def _set_frequency(self, frequency_hz: float) -> None:
        self._radio.set_frequency(frequency_hz)

    def _set_sample_rate(self, sample_rate_hz: float) -> None:
        self._radio.set_sample_rate(sample_rate_hz)

    def _close(self) -> None:
        self._radio.close()


class ForwardingTransmitter(ForwardingRadio, Transmitter):
    """Leaves it to `_radio` to say what is on the air. A subclass supplies `_transmit`.

    Only the radio knows whether another program has switched it off, after which `resume` must leave it off.
    """

    _radio: Transmitter

    def __init__(self, tx: Transmitter, limits: TransmitLimits) -> None:
        super().__init__(tx.name, limits)
        self.key, self._radio = tx.key, tx

    def is_transmitting(self) -> bool:
        return self._radio.is_transmitting()

    def interruptions(self) -> int:
        return self._radio.interruptions()

    def pause(self) -> None:
        self._radio.pause()

    def resume(self) -> None:
        self._radio.resume()

    def _stop(self) -> None:
        self._radio.stop()
