"""Radios behind a frequency converter. Above them, frequencies are those on the air, and nothing is mirrored."""

from collections.abc import Callable
from dataclasses import replace as replace_fields

from msgspec.structs import replace

from firmware_interface.contract import Receiver, Transmitter
from firmware_interface.forwarding import ForwardingRadio, ForwardingTransmitter
from firmware_interface.radio_keys import Converter
from firmware_interface.samples import IQ, Capture
from firmware_interface.settings import RadioRanges, RadioSettings, TransmitLimits


class _ConvertedRadio(ForwardingRadio):
    _converter: Converter

    def settings(self) -> RadioSettings:
        return self._on_air(self._radio.settings())

    def ranges(self) -> RadioRanges:
        own = self._radio.ranges()
        return replace(own, frequency_hz=self._converter.on_air_range(own.frequency_hz))

    def _on_air(self, own: RadioSettings) -> RadioSettings:
        return replace(own, frequency_hz=self._converter.on_air_hz(own.frequency_hz))

    def _set_frequency(self, frequency_hz: float) -> None:
        self._radio.set_frequency(self._converter.radio_hz(frequency_hz))


class ConvertedTransmitter(_ConvertedRadio, ForwardingTransmitter):
    """A transmitter and its upconverter as one device. The band in `limits` is that on the air."""

    def __init__(self, tx: Transmitter, converter: Converter, limits: TransmitLimits) -> None:
        super().__init__(tx, limits)
        self._converter = converter

    def close(self) -> None:
        # The radio's own `close` silences it, and cuts short whatever would delay a `stop`.
        self.closed, self.owner, self._repeating = True, None, None
        self._radio.close()

    def _transmit(self, iq: IQ) -> None:
        self._radio.transmit(iq.conj() if self._converter.mirrors else iq)


class ConvertedReceiver(_ConvertedRadio, Receiver):
    _radio: Receiver

    def __init__(self, rx: Receiver, converter: Converter) -> None:
        super().__init__(rx.name)
        self.key, self._radio, self._converter = rx.key, rx, converter

    def _capture(self, samples: int) -> Capture:
        return self._converted(self._radio.capture(samples))

    def _start_capture(self, samples: int) -> Callable[[], Capture]:
        self._radio.start_capture(samples)
        return lambda: self._converted(self._radio.finish_capture())

    def _converted(self, capture: Capture) -> Capture:
        iq = capture.iq.conj() if self._converter.mirrors else capture.iq
        return replace_fields(capture, iq=iq, settings=self._on_air(capture.settings))
