"""A profile's corrections, as devices that wrap the measured ones and keep the same contract."""

import dataclasses
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, TypeVar, cast

import msgspec
import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from calibration.wiring_faults import Wiring, command_of_element
from firmware_interface.contract import Device, Panel, Receiver, Transmitter
from firmware_interface.errors import DeviceError
from firmware_interface.forwarding import ForwardingRadio, ForwardingTransmitter
from firmware_interface.layout import Pattern
from firmware_interface.samples import IQ, Capture
from firmware_interface.settings import DeviceInfo, RadioSettings

REACH_HZ = 25e6
"""How far from the measured carrier a mixer's faults and the absolute level are taken to hold."""

_Part = Annotated[float, Meta(ge=-0.5, le=0.5)]
Pair = tuple[_Part, _Part]
"""Real and imaginary part."""

D = TypeVar("D", bound=Device)
_log = logging.getLogger(__name__)


class Corrections(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What to undo. The images, leakage and DC are defined in `calibration.iq`, and were measured at `frequency_hz`."""

    frequency_hz: float
    clock_offset_ppm: Annotated[float, Meta(ge=-1000, le=1000)] = 0.0
    tx_image: Pair = (0.0, 0.0)
    tx_leakage: Pair = (0.0, 0.0)
    rx_image: Pair = (0.0, 0.0)
    rx_dc: Pair = (0.0, 0.0)
    wiring: Wiring = "straight"
    converter_offset_hz: Annotated[float, Meta(ge=-1e9, le=1e9)] = 0.0
    """The part of the carrier's offset that is not `clock_offset_ppm` of the carrier, and does not follow retuning."""

    def hold_at(self, frequency_hz: float) -> bool:
        return abs(frequency_hz - self.frequency_hz) <= REACH_HZ


def predistort(iq: IQ, image: complex, leakage: complex) -> IQ:
    """What to send so that `iq` leaves the mixer. It is scaled down if, and only as far as, full scale demands."""
    waveform = ((iq - image * iq.conj()) / (1 - abs(image) ** 2)).astype(np.complex64)
    i_and_q = ((waveform.real, leakage.real), (waveform.imag, leakage.imag))
    excess = max(max(part.max() / (1 + shift), -part.min() / (1 - shift)) for part, shift in i_and_q)
    return waveform / np.float32(max(excess, 1)) - np.complex64(leakage)


def undistort(iq: IQ, image: complex, dc: complex) -> IQ:
    """What reached the receiver's mixer, given what its converter read."""
    centred = iq - np.complex64(dc)
    centred *= np.float32(1 / (1 - abs(image) ** 2))
    mirrored = centred.conj()
    mirrored *= np.complex64(image)
    centred -= mirrored  # in place, since a long capture's time goes on allocating
    return centred


class _CorrectedRadio(ForwardingRadio):
    _corrections: Corrections
    _warned = False

    def _applies(self, frequency_hz: float, *terms: Pair) -> bool:
        """Whether there is anything to undo at this carrier. The first time it is too far away, say so."""
        if not any(map(any, terms)):
            return False
        if not (holds := self._corrections.hold_at(frequency_hz)) and not self._warned:
            self._warned = True
            _log.warning(
                "%s: the profile is for %g MHz, so IQ imbalance, leakage and DC stay uncorrected at %g MHz",
                self.name,
                self._corrections.frequency_hz / 1e6,
                frequency_hz / 1e6,
            )
        return holds


class CorrectedTransmitter(_CorrectedRadio, ForwardingTransmitter):
    """Cancels the image and the LO leakage. It is tuned exactly as asked."""

    def __init__(self, tx: Transmitter, corrections: Corrections) -> None:
        super().__init__(tx, tx.limits)
        self._corrections = corrections
        self._sent_within_reach = self._paused = False

    def pause(self) -> None:
        self._paused = True
        super().pause()

    def resume(self) -> None:
        self._paused = False
        super().resume()
        self._correct_for_carrier()

    def _set_frequency(self, frequency_hz: float) -> None:
        super()._set_frequency(frequency_hz)
        self._correct_for_carrier()

    def _correct_for_carrier(self) -> None:
        """Send the waveform again if the carrier has entered or left the band in which the corrections hold."""
        if self._repeating is None or self._paused:
            return
        if self._sent_within_reach == self._corrections.hold_at(self.settings().frequency_hz):
            return
        with suppress(DeviceError):  # asking makes the radio notice `ris-testbed silence`, which must not be undone
            self.interruptions()
        if self.is_transmitting():
            self._transmit(self._repeating)

    def _transmit(self, iq: IQ) -> None:
        self._paused, frequency_hz = False, self.settings().frequency_hz
        image, leakage = self._corrections.tx_image, self._corrections.tx_leakage
        applies = self._applies(frequency_hz, image, leakage)
        self._radio.transmit(predistort(iq, complex(*image), complex(*leakage)) if applies else iq)
        self._sent_within_reach = self._corrections.hold_at(frequency_hz)


class CorrectedReceiver(_CorrectedRadio, Receiver):
    """Removes the image and DC, and tunes to where the transmitter's crystal really puts the carrier asked for.

    The receiver takes the whole clock correction, because it may tune anywhere and a transmitter may not.
    """

    _radio: Receiver

    def __init__(self, rx: Receiver, corrections: Corrections) -> None:
        Receiver.__init__(self, rx.name)
        self.key, self._radio, self._corrections = rx.key, rx, corrections
        self._trim_hz = 0.0
        if corrections.clock_offset_ppm or corrections.converter_offset_hz:
            self._set_frequency(rx.settings().frequency_hz)

    def settings(self) -> RadioSettings:
        return self._as_asked(self._radio.settings())

    def _as_asked(self, settings: RadioSettings) -> RadioSettings:
        return replace(settings, frequency_hz=settings.frequency_hz - self._trim_hz)

    def _set_frequency(self, frequency_hz: float) -> None:
        heard_hz = (
            frequency_hz * (1 + 1e-6 * self._corrections.clock_offset_ppm) + self._corrections.converter_offset_hz
        )
        trimmed_hz = self.ranges().frequency_hz.nearest(heard_hz)
        self._radio.set_frequency(trimmed_hz)
        self._trim_hz = trimmed_hz - frequency_hz

    def _capture(self, samples: int) -> Capture:
        return self._corrected(self._radio.capture(samples))

    def _start_capture(self, samples: int) -> Callable[[], Capture]:
        self._radio.start_capture(samples)
        return lambda: self._corrected(self._radio.finish_capture())

    def _corrected(self, capture: Capture) -> Capture:
        iq, settings = capture.iq, self._as_asked(capture.settings)
        image, dc = self._corrections.rx_image, self._corrections.rx_dc
        if self._applies(settings.frequency_hz, image, dc):
            iq = undistort(iq, complex(*image), complex(*dc))
        return dataclasses.replace(capture, iq=iq, settings=settings)


class CorrectedPanel(Panel):
    """Reorders each pattern, so that a miswired panel shows it as drawn."""

    def __init__(self, panel: Panel, corrections: Corrections) -> None:
        super().__init__(panel.name, panel.layout)
        self._panel = panel
        self._commands = command_of_element(panel.layout, corrections.wiring)

    def info(self) -> DeviceInfo:
        return self._panel.info()

    def status(self) -> dict[str, str | float]:
        return self._panel.status()

    def _set_pattern(self, pattern: Pattern) -> None:
        sent = np.empty(pattern.size, pattern.dtype)
        sent[self._commands] = pattern
        self._panel.set_pattern(sent.reshape(pattern.shape))

    def _read_pattern(self) -> Pattern:
        return self._panel.read_pattern().ravel()[self._commands]

    def _close(self) -> None:
        self._panel.close()


def corrected(device: D, corrections: Corrections) -> D:
    """`device` with the corrections that concern it. Closing the result closes `device`."""
    if isinstance(device, Transmitter):
        return cast(D, CorrectedTransmitter(device, corrections))
    if isinstance(device, Receiver):
        return cast(D, CorrectedReceiver(device, corrections))
    return cast(D, CorrectedPanel(cast(Panel, device), corrections))
