"""What a device is. Public methods check their input once, here; a backend supplies the underscored ones."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Integral
from typing import Self

from numpy.typing import ArrayLike

from firmware_interface.errors import DeviceError, InputError
from firmware_interface.layout import PanelLayout, Pattern
from firmware_interface.samples import IQ, MAX_CAPTURE_SAMPLES, Capture, check_waveform
from firmware_interface.settings import DeviceInfo, RadioRanges, RadioSettings, TransmitLimits


class Device(ABC):
    """An open device. `name` appears in its errors, for example "tx (ip:192.168.3.1)"."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.closed = False

    @abstractmethod
    def info(self) -> DeviceInfo: ...

    def status(self) -> dict[str, str | float]:
        """What else the device can say of itself now, such as its `firmware` or `supply_v`."""
        return {}

    def close(self) -> None:
        """Release the device. Safe to repeat."""
        if not self.closed:
            self.closed = True
            self._close()

    @abstractmethod
    def _close(self) -> None: ...

    def _require_open(self) -> None:
        if self.closed:
            raise DeviceError(f"{self.name} is closed: use it inside the `with open_rig(...)` block")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Radio(Device):
    """One direction of a radio. Each setter range-checks, applies, and returns the value read back."""

    chosen_gain_db: float | None = None
    """What `set_gain` last set. Measurements start from it, and put it back."""
    gain_choices = 0
    """Counts the calls of `set_gain`, so that a measurement notices one."""

    @abstractmethod
    def settings(self) -> RadioSettings: ...

    @abstractmethod
    def ranges(self) -> RadioRanges: ...

    def set_gain(self, gain_db: float) -> float:
        self.chosen_gain_db = self.borrow_gain(gain_db)
        self.gain_choices += 1
        return self.chosen_gain_db

    def borrow_gain(self, gain_db: float) -> float:
        """`set_gain` for a measurement that will put the user's gain back."""
        self._require_open()
        self._set_gain(self.ranges().gain_db.check(gain_db, f"{self.name}: gain_db"))
        return self._accepted_gain_db()

    def set_frequency(self, frequency_hz: float) -> float:
        """Retune. A gain that the new band lacks moves to the nearest one it has."""
        self._require_open()
        self._set_frequency(self._check_frequency(frequency_hz))
        return self.settings().frequency_hz

    def set_sample_rate(self, sample_rate_hz: float) -> float:
        self._require_open()
        self._set_sample_rate(self._check_sample_rate(sample_rate_hz))
        return self.settings().sample_rate_hz

    def tune(self, frequency_hz: float, sample_rate_hz: float) -> None:
        """Set both, in the order that keeps the step between them inside an allowed band."""
        if sample_rate_hz < self.settings().sample_rate_hz:
            self.set_sample_rate(sample_rate_hz)
            self.set_frequency(frequency_hz)
        else:
            self.set_frequency(frequency_hz)
            self.set_sample_rate(sample_rate_hz)

    def _accepted_gain_db(self) -> float:
        return self.settings().gain_db

    def _check_frequency(self, frequency_hz: float) -> float:
        return self.ranges().frequency_hz.check(frequency_hz, f"{self.name}: frequency_hz")

    def _check_sample_rate(self, sample_rate_hz: float) -> float:
        return self.ranges().sample_rate_hz.check(sample_rate_hz, f"{self.name}: sample_rate_hz")

    @abstractmethod
    def _set_gain(self, gain_db: float) -> None: ...

    @abstractmethod
    def _set_frequency(self, frequency_hz: float) -> None: ...

    @abstractmethod
    def _set_sample_rate(self, sample_rate_hz: float) -> None: ...


class Transmitter(Radio):
    """Opens silent and at its lowest gain, stays within `limits`, and closes silent."""

    def __init__(self, name: str, limits: TransmitLimits) -> None:
        super().__init__(name)
        self.limits = limits
        self.owner: object | None = None
        """The measurement whose signal is on the air. `transmit` and `stop` take the transmitter from it."""

    def borrow_gain(self, gain_db: float) -> float:
        # Compare after rounding to the device's step, which could otherwise round up through the ceiling.
        if max(gain_db, self.ranges().gain_db.check(gain_db, f"{self.name}: gain_db")) > self.limits.max_gain_db:
            raise InputError(
                f"{self.name}: gain_db = {gain_db:g} is above max_tx_gain_db = {self.limits.max_gain_db:g}. "
                "Raise that key in the rig file (and in a tx node's own) only if the receiver and your licence allow."
            )
        return super().borrow_gain(gain_db)

    def highest_gain_db(self) -> float:
        """The largest gain that both the device and the limits accept."""
        gains = self.ranges().gain_db
        gain_db = gains.nearest(self.limits.max_gain_db)
        return gain_db - gains.step if gain_db > self.limits.max_gain_db else gain_db

    def transmit(self, iq: ArrayLike) -> None:
        """Repeat `iq` without a gap until `stop`, the next `transmit`, or `close`."""
        self._require_open()
        waveform, self.owner = check_waveform(iq), None
        self._transmit(waveform)

    def stop(self) -> None:
        """Go fully silent, LO included. The next `transmit` uses the gain last set. Safe to repeat."""
        self.owner = None
        if not self.closed:
            self._stop()

    def interruptions(self) -> int:
        """Rises when the waveform was off the air unasked, which spoils any capture since the last call."""
        return 0

    def close(self) -> None:
        try:
            self.stop()
        finally:
            super().close()

    def _check_frequency(self, frequency_hz: float) -> float:
        self.limits.check_band(frequency_hz, self.settings().sample_rate_hz)
        return super()._check_frequency(frequency_hz)

    def _check_sample_rate(self, sample_rate_hz: float) -> float:
        sample_rate_hz = super()._check_sample_rate(sample_rate_hz)
        self.limits.check_band(self.settings().frequency_hz, sample_rate_hz)
        return sample_rate_hz

    @abstractmethod
    def _transmit(self, iq: IQ) -> None: ...

    @abstractmethod
    def _stop(self) -> None: ...


class Receiver(Radio):
    """Always under manual gain, since AGC would hide what the panel does."""

    def capture(self, samples: int) -> Capture:
        """Exactly `samples` samples, all taken after this call began."""
        self._require_open()
        if not (isinstance(samples, Integral) and 1 <= samples <= MAX_CAPTURE_SAMPLES):
            raise InputError(
                f"{self.name}: cannot capture {samples!r} samples: give a whole number from 1 to {MAX_CAPTURE_SAMPLES}"
            )
        return self._capture(int(samples))

    @abstractmethod
    def _capture(self, samples: int) -> Capture: ...


class Panel(Device):
    """A 1-bit reflecting surface."""

    def __init__(self, name: str, layout: PanelLayout) -> None:
        super().__init__(name)
        self.layout = layout

    def set_pattern(self, pattern: ArrayLike) -> None:
        """Show `pattern`, bool (rows, columns) as seen from the front. Returns once the elements have settled."""
        self._require_open()
        self._set_pattern(self.layout.check_pattern(pattern))

    def read_pattern(self) -> Pattern:
        """The pattern the controller holds, or the last one sent if it cannot be asked. Dead cells do not show."""
        self._require_open()
        return self._read_pattern()

    @abstractmethod
    def _set_pattern(self, pattern: Pattern) -> None: ...

    @abstractmethod
    def _read_pattern(self) -> Pattern: ...


class Clock:
    """A rig's time: the wall clock here, a virtual one in the simulator."""

    def now_s(self) -> float:
        return time.perf_counter()  # on Windows, `monotonic` ticks only every 16 ms

    def sleep(self, duration_s: float) -> None:
        time.sleep(duration_s)

    def begin_point(self, seed: int, start_s: float) -> None:
        """Make what follows depend only on `seed`, `start_s` and the settings. Hardware cannot, and ignores it."""


@dataclass
class Devices:
    """Everything a measurement needs, whatever the backend."""

    tx: Transmitter
    rx: Receiver
    panel: Panel
    clock: Clock
