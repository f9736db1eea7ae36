"""A node's devices as the user's code gets them. That code may run on after its coordinator has gone."""

from collections.abc import Callable

from firmware_interface.contract import Clock, Device, Radio, Receiver, Transmitter
from firmware_interface.errors import DeviceError
from firmware_interface.forwarding import ForwardingRadio, ForwardingTransmitter
from firmware_interface.samples import IQ, Capture
from firmware_interface.settings import TransmitLimits

IsHeld = Callable[[], bool]
SLEEP_STEP_S = 0.25


def _require_held(is_held: IsHeld, device: str | None = None) -> None:
    if not is_held():
        raise DeviceError("the coordinator has gone, so its code may no longer use the devices", device)


class LentRadio(ForwardingRadio):
    def _lend(self, radio: Radio, is_held: IsHeld) -> None:
        self._radio, self._is_held, self.key = radio, is_held, radio.key
        self.tuned_hz: dict[str, float] = {}
        """The `frequency_hz` and `sample_rate_hz` that the code has asked for."""

    def _set_frequency(self, frequency_hz: float) -> None:
        super()._set_frequency(frequency_hz)
        self.tuned_hz["frequency_hz"] = frequency_hz

    def _set_sample_rate(self, sample_rate_hz: float) -> None:
        super()._set_sample_rate(sample_rate_hz)
        self.tuned_hz["sample_rate_hz"] = sample_rate_hz


class LentTransmitter(LentRadio, ForwardingTransmitter):
    """Keeps to the coordinator's limits as well as the node's, and stays silent once the lease has ended."""

    def __init__(self, tx: Transmitter, is_held: IsHeld, limits: TransmitLimits | None = None) -> None:
        super().__init__(tx, tx.limits.within(limits or tx.limits))
        self._lend(tx, is_held)
        self.was_taken = False
        """Whether the code has replaced or stopped the signal."""

    def resume(self) -> None:
        _require_held(self._is_held, self.key)
        super().resume()

    def _transmit(self, iq: IQ) -> None:
        _require_held(self._is_held, self.key)
        self.was_taken = True
        self._radio.transmit(iq)
        if not self._is_held():  # the lease ended while the waveform was on its way
            self._radio.stop()

    def _stop(self) -> None:
        self.was_taken = True
        super()._stop()


class LentReceiver(LentRadio, Receiver):
    """Ends a loop of captures that nobody waits for, which would keep the next coordinator out."""

    _radio: Receiver

    def __init__(self, rx: Receiver, is_held: IsHeld) -> None:
        Receiver.__init__(self, rx.name)
        self._lend(rx, is_held)

    def _capture(self, samples: int) -> Capture:
        _require_held(self._is_held, self.key)
        return self._radio.capture(samples)

    def _start_capture(self, samples: int) -> Callable[[], Capture]:
        _require_held(self._is_held, self.key)
        self._radio.start_capture(samples)
        return self._radio.finish_capture


class LentClock(Clock):
    """Ends a long sleep once the coordinator has gone, so that the next one is not kept out."""

    def __init__(self, clock: Clock, is_held: IsHeld) -> None:
        self._clock, self._is_held = clock, is_held

    def now_s(self) -> float:
        return self._clock.now_s()

    def sleep(self, duration_s: float) -> None:
        while duration_s > 0:
            _require_held(self._is_held)
            self._clock.sleep(min(duration_s, SLEEP_STEP_S))
            duration_s -= SLEEP_STEP_S

    def begin_point(self, seed: int, start_s: float) -> None:
        self._clock.begin_point(seed, start_s)


def lent(device: Device, is_held: IsHeld, limits: TransmitLimits | None = None) -> Device:
    if isinstance(device, Transmitter):
        return LentTransmitter(device, is_held, limits)
    return LentReceiver(device, is_held) if isinstance(device, Receiver) else device
