"""What a device is. Public methods check their input once, here; a backend supplies the underscored ones."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import wraps
from numbers import Integral
from typing import Any, ClassVar, Literal, Self, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from firmware_interface.background_capture import BackgroundCapture
from firmware_interface.errors import DeviceError, InputError, RisTestbedError
from firmware_interface.layout import PanelLayout, Pattern
from firmware_interface.plain_numbers import plain_number
from firmware_interface.samples import IQ, MAX_CAPTURE_SAMPLES, Capture, check_waveform
from firmware_interface.settings import DeviceInfo, RadioRanges, RadioSettings, TransmitLimits
from firmware_interface.stage import Stage

Kind = Literal["transmitter", "receiver", "panel", "instrument"]
Method = TypeVar("Method", bound=Callable[..., Any])


def blames_device(method: Method) -> Method:
    """Make this method's faults a DeviceError that carries the device, unless it already blames another."""

    @wraps(method)
    def blaming(device: "Device", *positional: Any, **named: Any) -> Any:
        try:
            return method(device, *positional, **named)
        except DeviceError as error:
            error.device = error.device or device.key
            raise
        except RisTestbedError:
            raise
        except device.faults as error:
            cause = f"{type(error).__name__}: {error}"
            raise DeviceError(
                f"{device.name} failed with {cause}. Check its connection and power", device.key
            ) from error

    return cast(Method, blaming)


class AskedValue:
    """A setting as it was last asked for, which its read-back may miss by a few hertz."""

    def __init__(self) -> None:
        self.value = math.nan
        self._asked_by_read_back: dict[float, float] = {}

    def note(self, asked: float, read_back: float) -> None:
        # Whoever puts a tuning back asks for its read-back, and means the value that gave it.
        self.value = self._asked_by_read_back[read_back] = self._asked_by_read_back.get(float(asked), float(asked))


class Device(ABC):
    """An open device. `name` appears in its errors, for example "tx (ip:192.168.3.1)"."""

    kind: ClassVar[Kind]
    key: str
    """Its name in the rig file and in `DeviceError.device`, such as "tx" or "eve". The rig sets it."""
    faults: ClassVar[tuple[type[Exception], ...]] = (OSError,)
    """The exceptions that mean a failed device, and become DeviceError. Any other is a bug, and shows its traceback."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.closed = False

    def info(self) -> DeviceInfo:
        """Recorded with every run. With a serial number here, a run refuses to resume on another device."""
        return DeviceInfo(type(self).__name__, "", "hardware")

    def status(self) -> dict[str, str | float]:
        """What else the device can say of itself now, such as its `firmware` or `supply_v`."""
        return {}

    @blames_device
    def close(self) -> None:
        """Release the device. Safe to repeat."""
        if not self.closed:
            self.closed = True
            self._close()

    def _close(self) -> None:  # noqa: B027  (optional)
        """Release whatever the constructor opened."""

    def _require_open(self) -> None:
        if self.closed:
            raise DeviceError(f"{self.name} is closed: use it inside the `with open_rig(...)` block", self.key)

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

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.asked_frequency_hz, self.asked_sample_rate_hz = AskedValue(), AskedValue()

    @abstractmethod
    def settings(self) -> RadioSettings: ...

    @abstractmethod
    def ranges(self) -> RadioRanges: ...

    def set_gain(self, gain_db: float) -> float:
        self.chosen_gain_db = self.borrow_gain(gain_db)
        self.gain_choices += 1
        return self.chosen_gain_db

    @blames_device
    def borrow_gain(self, gain_db: float) -> float:
        """`set_gain` for a measurement that will put the user's gain back."""
        self._require_open()
        self._set_gain(self.ranges().gain_db.check(gain_db, f"{self.name}: gain_db"))
        return self._accepted_gain_db()

    @blames_device
    def set_frequency(self, frequency_hz: float) -> float:
        """Retune. A gain that the new band lacks moves to the nearest one it has."""
        self._require_open()
        self._set_frequency(self._check_frequency(frequency_hz))
        read_back_hz = self.settings().frequency_hz
        self.asked_frequency_hz.note(frequency_hz, read_back_hz)
        return read_back_hz

    @blames_device
    def set_sample_rate(self, sample_rate_hz: float) -> float:
        self._require_open()
        self._set_sample_rate(self._check_sample_rate(sample_rate_hz))
        read_back_hz = self.settings().sample_rate_hz
        self.asked_sample_rate_hz.note(sample_rate_hz, read_back_hz)
        return read_back_hz

    def tune(self, frequency_hz: float, sample_rate_hz: float) -> None:
        """Set both, in the order that keeps the step between them inside an allowed band."""
        if sample_rate_hz < self.settings().sample_rate_hz:
            self.set_sample_rate(sample_rate_hz)
            self.set_frequency(frequency_hz)
        else:
            self.set_frequency(frequency_hz)
            self.set_sample_rate(sample_rate_hz)

    @blames_device
    def tune_at_opening(self, frequency_hz: float, sample_rate_hz: float) -> None:
        """Set both on a silent radio, which may have been left anywhere, so that only its own ranges apply."""
        self._set_sample_rate(Radio._check_sample_rate(self, sample_rate_hz))
        self._set_frequency(Radio._check_frequency(self, frequency_hz))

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
    """The base class of a transmitting radio, which repeats the samples that it is given until it is stopped.

    It opens silent and at its lowest gain, stays within `limits`, and closes silent. A radio of your own supplies
    `settings`, `ranges`, `_set_gain`, `_set_frequency`, `_set_sample_rate`, `_transmit` and `_stop`.
    """

    kind = "transmitter"
    key = "tx"

    def __init__(self, name: str, limits: TransmitLimits) -> None:
        super().__init__(name)
        self.limits = limits
        self.owner: object | None = None
        """The measurement whose signal is on the air. `transmit` and `stop` take the transmitter from it."""
        self._repeating: IQ | None = None

    def borrow_gain(self, gain_db: float) -> float:
        # Compare after rounding to the device's step, which could otherwise round up through the ceiling.
        if max(gain_db, self.ranges().gain_db.check(gain_db, f"{self.name}: gain_db")) > self.limits.max_gain_db:
            key = "max_tx_gain_db" if self.key == "tx" else "its max_gain_db"
            raise InputError(
                f"{self.name}: gain_db = {gain_db:g} is above {key} = {self.limits.max_gain_db:g}. "
                "Raise that key in the rig file (and in a tx node's own) only if the receiver and your licence allow."
            )
        return super().borrow_gain(gain_db)

    def highest_gain_db(self) -> float:
        """The largest gain that both the device and the limits accept."""
        gains = self.ranges().gain_db
        gain_db = gains.nearest(self.limits.max_gain_db)
        return gain_db - gains.step if gain_db > self.limits.max_gain_db else gain_db

    @blames_device
    def transmit(self, iq: ArrayLike) -> None:
        """Repeat `iq` without a gap until `stop`, the next `transmit`, or `close`."""
        self._require_open()
        waveform, self.owner = check_waveform(iq), None
        self._repeating = None
        self._transmit(waveform.copy())  # a driver may scale it in place, and `resume` needs it as it was
        self._repeating = waveform

    @blames_device
    def stop(self) -> None:
        """Go fully silent, LO included. The next `transmit` uses the gain last set. Safe to repeat."""
        self.owner = self._repeating = None
        if not self.closed:
            self._stop()

    @blames_device
    def pause(self) -> None:
        """Go fully silent, but keep the waveform and its owner for `resume`."""
        if not self.closed:
            self._stop()

    @blames_device
    def resume(self) -> None:
        """Send again what `pause` took off the air, unless `stop` has come since."""
        if self._repeating is not None and not self.closed:
            self._transmit(self._repeating.copy())

    def is_transmitting(self) -> bool:
        """Whether a `transmit` has come since the last `stop`."""
        return self._repeating is not None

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
    """The base class of a receiving radio, which captures fresh samples on request.

    Its gain is always manual, since AGC would hide what the panel does. A radio of your own supplies
    `settings`, `ranges`, `_set_gain`, `_set_frequency`, `_set_sample_rate` and `_capture`.
    """

    kind = "receiver"
    key = "rx"
    largest_sample: ClassVar[float] = 4.0
    """In magnitude. Corrections may lift a clipped sample somewhat above full scale."""

    _unfinished: tuple[int, Callable[[], Capture]] | None = None
    _start_lag_s = 0.0

    @blames_device
    def capture(self, samples: int) -> Capture:
        """Exactly `samples` samples, all taken after this call began."""
        samples = self._prepare_capture(samples)
        return self._check_capture(self._capture(samples), samples)

    @blames_device
    def start_capture(self, samples: int) -> None:
        """Return as the first of `samples` samples is taken, so that other devices can be changed during the rest.

        `finish_capture` gives them. Any other capture or setting of this receiver discards them.
        """
        samples = self._prepare_capture(samples)
        self._unfinished = samples, self._start_capture(samples)

    @blames_device
    def finish_capture(self) -> Capture:
        """Wait for the samples of `start_capture`. Their `began_s` says when the first was taken."""
        self._require_open()
        unfinished, self._unfinished = self._unfinished, None
        if unfinished is None:
            raise InputError(f"{self.name} has no capture to finish: call start_capture, and change no setting between")
        samples, finish = unfinished
        return self._check_capture(finish(), samples)

    def borrow_gain(self, gain_db: float) -> float:
        self._discard_unfinished()
        return super().borrow_gain(gain_db)

    def set_frequency(self, frequency_hz: float) -> float:
        self._discard_unfinished()
        return super().set_frequency(frequency_hz)

    def set_sample_rate(self, sample_rate_hz: float) -> float:
        self._discard_unfinished()
        return super().set_sample_rate(sample_rate_hz)

    def close(self) -> None:
        self._discard_unfinished()
        super().close()

    def _discard_unfinished(self) -> None:
        """Waits for it, so that a backend never has two calls at once."""
        if self._unfinished is not None:
            with suppress(RisTestbedError):
                self.finish_capture()

    def _prepare_capture(self, samples: int) -> int:
        self._require_open()
        if not (isinstance(plain_number(samples), Integral) and 1 <= samples <= MAX_CAPTURE_SAMPLES):
            raise InputError(
                f"{self.name}: cannot capture {samples!r} samples: give a whole number from 1 to {MAX_CAPTURE_SAMPLES}"
            )
        self._discard_unfinished()
        return int(samples)

    def _check_capture(self, capture: Capture, samples: int) -> Capture:
        if not (isinstance(capture, Capture) and capture.iq.shape == (samples,) and capture.iq.dtype == np.complex64):
            given = f"{capture.iq.dtype} of shape {capture.iq.shape}" if isinstance(capture, Capture) else "no Capture"
            raise InputError(
                f"{self.name}: {type(self).__name__}._capture gave {given}: "
                f"return a Capture whose iq is complex64 of shape ({samples},)"
            )
        if abs(capture.iq.item(0)) > self.largest_sample:  # one sample is enough to tell a converter's raw counts
            raise InputError(
                f"{self.name}: {type(self).__name__}._capture gave a sample of {capture.iq[0]:g}: "
                "scale I and Q so that the converter's full scale is 1.0"
            )
        return capture

    @abstractmethod
    def _capture(self, samples: int) -> Capture: ...

    def _start_capture(self, samples: int) -> Callable[[], Capture]:
        """Gives the function that finishes it. By default `_capture` runs in a thread, and is timed by its `time_s`."""
        background = BackgroundCapture(self.name, lambda: self._check_capture(self._capture(samples), samples))
        time.sleep(self._start_lag_s)  # as long as the last one took to begin
        returned_s = time.perf_counter()

        def finish() -> Capture:
            capture = background.result()
            earliest_s, latest_s = background.start_bounds_s(capture)
            self._start_lag_s = earliest_s - background.asked_s
            return replace(capture, began_s=(self._start_lag_s, latest_s - returned_s))

        return finish


class Panel(Device):
    """The base class of a reflecting surface of one or more tiles, which shows one pattern at a time.

    A panel of your own supplies `_set_pattern` and `_read_pattern`.
    """

    kind = "panel"
    key = "panel"

    def __init__(self, name: str, layout: PanelLayout) -> None:
        super().__init__(name)
        self.layout = layout
        self.convert_pattern: Callable[[ArrayLike], ArrayLike] = np.asarray
        """Applied to each pattern first. A rig sets it, to convert one that was found under other conditions."""

    @blames_device
    def set_pattern(self, pattern: ArrayLike) -> None:
        """Show `pattern`, states (rows, columns) seen from the front. Returns once the elements have settled."""
        self._require_open()
        self._set_pattern(self.layout.check_pattern(self.convert_pattern(pattern)))

    @blames_device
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
        time.sleep(float(duration_s))

    def begin_point(self, seed: int, start_s: float) -> None:
        """Make what follows depend only on `seed`, `start_s` and the settings. Hardware cannot, and ignores it."""


@dataclass(frozen=True)
class DeviceSetup:
    """What a rig hands to the constructor of a device's class, before the other keys of its table."""

    name: str
    """As in the rig file, such as "rx" or "eve"."""
    frequency_hz: float
    """The rig's carrier, or what a radio behind a converter is tuned to for it."""
    sample_rate_hz: float
    limits: TransmitLimits
    clock: Clock
    stage: Stage | None
    """The bench of a simulated or emulated rig. A real one has None."""
