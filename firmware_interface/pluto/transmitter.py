"""The transmit side of a Pluto."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from firmware_interface.contract import Transmitter
from firmware_interface.errors import DeviceError, RisTestbedError
from firmware_interface.pluto.link import PlutoConnection
from firmware_interface.pluto.session import PlutoSession, upload_s
from firmware_interface.pluto.transmit_guard import TransmitGuard, is_powered, mute, silence
from firmware_interface.pluto.tuning import SampleClock, Tuning
from firmware_interface.pluto_ranges import FULL_SCALE_CODES, TX_GAIN_DB
from firmware_interface.samples import IQ
from firmware_interface.settings import DeviceInfo, RadioRanges, RadioSettings, TransmitLimits

log = logging.getLogger(__name__)

HEARTBEAT_S = 0.5
_MIN_BUFFER_SAMPLES = 1024


def dac_bytes(iq: IQ) -> bytearray:
    """Round to the converter's 12 bits, which are the top of 16, and repeat to a length that its DMA accepts."""
    rounded = np.rint(iq.view(np.float32) * FULL_SCALE_CODES)
    codes = np.clip(rounded, -FULL_SCALE_CODES, FULL_SCALE_CODES - 1).astype("<i2") * np.int16(16)
    repeats = -(-_MIN_BUFFER_SAMPLES // iq.size)
    return bytearray(codes.tobytes()) * (repeats + repeats * iq.size % 2)


class PlutoTransmitter(Transmitter):
    """A lost connection stops the waveform, and a reboot ends silence. A heartbeat notices, and puts either back."""

    def __init__(
        self, name: str, link: PlutoConnection, limits: TransmitLimits, clock: SampleClock, frequency_hz: float
    ) -> None:
        super().__init__(name, limits)
        self._link = link
        self._guard = TransmitGuard(name, limits)
        self._tuning = Tuning("tx", clock, frequency_hz, TX_GAIN_DB.low)
        self._waveform: bytearray | None = None
        self._switched_off = False
        self._closing = threading.Event()
        link.run(self._tuning.read_ranges)
        self._check_sample_rate(clock.rate_hz)
        self._check_frequency(frequency_hz)
        link.run(self._restore)
        link.restorers.append(self._restore)
        threading.Thread(target=self._beat, name=f"{name} heartbeat", daemon=True).start()

    def info(self) -> DeviceInfo:
        return self._link.info

    def status(self) -> dict[str, str | float]:
        return {"firmware": self._link.firmware}

    def settings(self) -> RadioSettings:
        return self._tuning.settings()

    def ranges(self) -> RadioRanges:
        return self._tuning.ranges

    def interruptions(self) -> int:
        with self._link.lock:
            if self._waveform is not None:
                self._check_in()
            if self._switched_off:
                raise DeviceError(
                    f"{self.name} was switched off by another program, such as `ris-testbed silence`: "
                    "transmit again, or call stop() to measure without it",
                    self._link.device,
                )
            return self._link.connections

    def pause(self) -> None:
        with self._link.lock:
            switched_off = self._switched_off
            super().pause()
            self._switched_off = switched_off

    def _check_in(self) -> None:
        with self._link.lock:
            if not self._link.run(is_powered) and self._waveform is not None:
                log.warning("%s was switched off by another program, and stays off until the next transmit", self.name)
                self._waveform, self._switched_off = None, True
                self._repeating = None  # or the end of a pause would switch it on again
                self._link.run(silence)

    def _beat(self) -> None:
        while not self._closing.wait(HEARTBEAT_S):
            # There is nobody to tell here. The next call meets the same fault and raises it.
            with suppress(RisTestbedError):
                self._check_in()

    def _restore(self, session: PlutoSession) -> None:
        silence(session)
        if self._closing.is_set():
            return
        session.set("loopback", 0)
        # The carrier comes first, since setting the rate sends a tone on it.
        self._tuning.apply_frequency(session, self._tuning.frequency_hz)
        with self._guard.calibrating(session, self._tuning.frequency_hz):
            self._tuning.clock.apply(session, self._tuning.clock.rate_hz)
        if self._waveform is not None:
            self._play(session, self._waveform)

    def _play(self, session: PlutoSession, waveform: bytearray) -> None:
        mute(session)
        session.play(waveform)
        self._guard.power_up(session, self._tuning.frequency_hz)
        self._apply_gain(session, self._tuning.gain_db)

    def _apply_gain(self, session: PlutoSession, gain_db: float) -> None:
        self._tuning.gain_db = self._guard.set_gain(session, gain_db)

    def _transmit(self, iq: IQ) -> None:
        waveform = dac_bytes(iq)
        with self._link.lock:
            self._require_open()  # another thread may have closed it meanwhile
            self._waveform, self._switched_off = None, False
            try:
                self._link.run(lambda session: self._play(session, waveform), upload_s(waveform))
            except BaseException:
                if self._link.connected:  # Ctrl-C: the call is still going, and would end on the air
                    self._stop()
                raise
            self._waveform = waveform

    def _stop(self) -> None:
        with self._link.lock:
            self._waveform, self._switched_off = None, False
            try:
                self._link.run(silence)
            except RisTestbedError as error:
                raise DeviceError(
                    f"{error} It may still be transmitting: unplug it, or run `ris-testbed silence` once it answers.",
                    self._link.device,
                ) from error

    def _set_gain(self, gain_db: float) -> None:
        self._link.run(lambda session: self._apply_gain(session, gain_db))

    def _check_frequency(self, frequency_hz: float) -> float:
        self._tuning.refuse_if_locked(self.name, frequency_hz)
        return super()._check_frequency(frequency_hz)

    def _check_sample_rate(self, sample_rate_hz: float) -> float:
        self._tuning.refuse_if_halved(self.name, sample_rate_hz)
        return super()._check_sample_rate(sample_rate_hz)

    def _set_frequency(self, frequency_hz: float) -> None:
        self._while_muted(lambda session: self._tuning.apply_frequency(session, frequency_hz))

    def _set_sample_rate(self, sample_rate_hz: float) -> None:
        self._while_muted(lambda session: self._tuning.clock.apply(session, sample_rate_hz))

    def _while_muted(self, change: Callable[[PlutoSession], None]) -> None:
        """Retuning sends a calibration tone, and passes through other rates."""

        def muted_change(session: PlutoSession) -> None:
            with self._guard.calibrating(session, self._tuning.frequency_hz):
                change(session)
            if self._waveform is not None:
                self._apply_gain(session, self._tuning.gain_db)

        self._link.run(muted_change)

    def close(self) -> None:
        if not self._closing.is_set():
            self._closing.set()
            self._link.make_way()
        super().close()

    def _close(self) -> None:
        with self._link.lock:
            try:
                if self._waveform is not None:  # a transmit slipped in after close had stopped the last one
                    self._stop()
            finally:
                self._link.release(self._restore)
