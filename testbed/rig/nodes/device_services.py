"""The plain device contract as requests: the node's side of `remote_devices`."""

from typing import cast

from firmware_interface.contract import Radio
from firmware_interface.layout import PanelLayout, Pattern
from firmware_interface.samples import IQ, Capture
from firmware_interface.settings import DeviceInfo, RadioRanges, RadioSettings, TransmitLimits
from testbed.rig.nodes.service import Service


class DeviceService(Service):
    """Runs beside whichever device a request names."""

    def info(self) -> DeviceInfo:
        return self.device.info()

    def status(self) -> dict[str, str | float]:
        return self.device.status()

    def now_s(self) -> float:
        return self.clock.now_s()

    def sleep(self, duration_s: float) -> None:
        self.clock.sleep(duration_s)

    def begin_point(self, seed: int, start_s: float) -> None:
        self.clock.begin_point(seed, start_s)


class RadioService(DeviceService):
    @property
    def _radio(self) -> Radio:
        return cast(Radio, self.device)

    def settings(self) -> RadioSettings:
        return self._radio.settings()

    def ranges(self) -> RadioRanges:
        return self._radio.ranges()

    def set_gain(self, gain_db: float) -> float:
        return self._radio.set_gain(gain_db)

    def set_frequency(self, frequency_hz: float) -> float:
        return self._radio.set_frequency(frequency_hz)

    def set_sample_rate(self, sample_rate_hz: float) -> float:
        return self._radio.set_sample_rate(sample_rate_hz)


class TransmitterService(RadioService):
    role = "tx"

    def limits(self) -> TransmitLimits:
        return self.tx.limits

    def transmit(self, iq: IQ) -> None:
        self.tx.transmit(iq)

    def stop(self) -> None:
        self.tx.stop()

    def pause(self) -> None:
        self.tx.pause()

    def resume(self) -> None:
        self.tx.resume()

    def is_transmitting(self) -> bool:
        return self.tx.is_transmitting()

    def interruptions(self) -> int:
        return self.tx.interruptions()


class ReceiverService(RadioService):
    role = "rx"

    def capture(self, samples: int) -> Capture:
        return self.rx.capture(samples)

    def start_capture(self, samples: int) -> None:
        self.rx.start_capture(samples)

    def finish_capture(self) -> Capture:
        return self.rx.finish_capture()


class PanelService(DeviceService):
    role = "ris"

    def layout(self) -> PanelLayout:
        return self.panel.layout

    def set_pattern(self, pattern: Pattern) -> None:
        self.panel.set_pattern(pattern)

    def read_pattern(self) -> Pattern:
        return self.panel.read_pattern()
