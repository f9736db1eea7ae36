"""One libiio connection to a Pluto. Nothing here survives an error: `Link` then opens a new one."""

import errno
import logging
import math
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from firmware_interface.errors import DeviceError
from firmware_interface.pluto.library import load_libiio
from firmware_interface.settings import DeviceInfo, Range

log = logging.getLogger(__name__)

Direction = Literal["tx", "rx"]

BYTES_PER_SAMPLE = 4
DEFAULT_KERNEL_BLOCKS = 4
SLOWEST_SAMPLES_PER_S = 1e6
CALIBRATION_S = 5.0
"""Extra time for each write after which the transceiver calibrates itself."""
# pyadi-iio changes the rate in up to five steps.
_CALIBRATING_WRITES = {"sample_rate": 5, "rx_lo": 1, "tx_lo": 1, "rx_rf_bandwidth": 1, "tx_rf_bandwidth": 1}
_SUSPECT_DELAY_S = 0.04
"""A reply this late may mean that iiod gave up on a busy receive buffer, for which it waits 50 ms."""
_CONVERTERS = {"tx": "cf-ad9361-dds-core-lpc", "rx": "cf-ad9361-lpc"}
_STATUS_REGISTER = 0x80000088
_OVERFLOW_BIT = 1 << 2


def upload_s(interleaved: bytearray) -> float:
    """The longest that a waveform may take to reach the radio."""
    return len(interleaved) / BYTES_PER_SAMPLE / SLOWEST_SAMPLES_PER_S


def _free(wrapper: Any, handle: str) -> None:
    """The bindings leave this to the garbage collector, which may free a context before its buffer, and crash."""
    wrapper.__del__()
    setattr(wrapper, handle, None)


def _two_chain_pluto(adi: Any) -> type:
    """pyadi-iio has the second chain's properties in one class, and the FPGA's filters in another."""
    return type("TwoChainPluto", (adi.ad9361, adi.Pluto), {})


class PlutoSession:
    """Logged access to one radio. Only `cancel` and `interrupt_read` may be called from a second thread."""

    def __init__(self, name: str, device: str | None, timeout_s: float) -> None:
        self._name = name
        self._device = device
        self._round_trip_s = math.inf
        self._timeout_s = timeout_s
        self._told_timeout_s = 0.0
        self._cancelled = False
        self._interrupted = False
        self._context: Any = None
        self._radio: Any = None
        self._attributes: dict[tuple[str, bool], Any] = {}
        self._buffers: dict[Direction, Any] = {}
        self._buffers_lock = threading.RLock()
        self.block_samples = 0
        """Size of the one-block receive buffer that is kept open between captures, or 0."""
        self.calibration_s = 0.0
        """The time that tuning writes have taken, and that the one in flight may take. A watchdog allows for it."""
        self.chains = 1
        """2 on a radio in 2r2t mode."""
        self.firmware = "unknown"

    def connect(self, uri: str) -> DeviceInfo:
        self._trace("connect")
        self._iio, adi = load_libiio()
        # Given a URI, pyadi-iio would turn every cause into "No device found".
        try:
            context = self._context = self._iio.Context(uri)
        except OSError as error:
            if error.errno == errno.EINVAL:
                raise OSError(errno.ENOTTY, "libiio does not understand the uri") from error
            raise
        self._set_timeout(self._timeout_s)
        if not all(context.find_device(name) for name in ("ad9361-phy", *_CONVERTERS.values())):
            raise OSError(errno.ENOTTY, f"it is an IIO device, but not a Pluto ({context.description})")
        if context.find_device("ad9361-phy").find_channel("voltage1", True):
            self.chains = 2
        self._radio = adi.Pluto(context) if self.chains == 1 else _two_chain_pluto(adi)(context)
        for channel in ("voltage0", "voltage1"):
            self._converter("rx").find_channel(channel).enabled = True
            self._converter("tx").find_channel(channel, True).enabled = True
        facts = context.attrs
        self._trace("is %s", facts)
        model = facts.get("hw_model", "ADALM-Pluto")
        self.firmware = facts.get("fw_version", "unknown")
        return DeviceInfo(
            model=f"{model}, firmware {self.firmware}",
            serial=facts.get("hw_serial", "").strip(),
            backend="emulated" if "emulated" in model.lower() else "hardware",
        )

    def get(self, name: str) -> Any:
        """Read a property of `adi.Pluto`."""
        value = getattr(self._radio, name)
        self._trace("%s is %s", name, value)
        return value

    def set(self, name: str, value: Any) -> None:
        """Write a property of `adi.Pluto`, which itself would accept a misspelt one."""
        self._trace("%s = %s", name, value)
        try:
            with self._allowing_calibrations(_CALIBRATING_WRITES.get(name, 0)):
                getattr(type(self._radio), name).fset(self._radio, value)
        except OSError as error:
            if error.errno == errno.EINVAL:
                raise OSError(errno.EINVAL, f"it refused {name} = {value}") from error
            raise

    def set_checked(self, name: str, value: float, tolerance: float) -> float:
        """Write a number and return what the radio made of it."""
        self.set(name, value)
        accepted = self.get(name)
        if not (isinstance(accepted, int | float) and abs(accepted - value) <= tolerance):
            raise OSError(errno.EPROTO, f"{name} reads back as {accepted}, not {value}")
        return float(accepted)

    def read(self, channel: str, output: bool, attribute: str) -> str:
        """Read an attribute of the transceiver that pyadi-iio has no property for."""
        asked_s = time.perf_counter()
        value = self._channel_attributes(channel, output)[attribute].value
        self._round_trip_s = min(self._round_trip_s, time.perf_counter() - asked_s)
        self._trace("%s %s is %s", channel, attribute, value)
        return value

    def write(self, channel: str, output: bool, attribute: str, value: int) -> None:
        self._trace("%s %s = %s", channel, attribute, value)
        self._channel_attributes(channel, output)[attribute].value = str(value)
        if (accepted := self.read(channel, output, attribute)) != str(value):
            raise OSError(errno.EPROTO, f"{attribute} reads back as {accepted}, not {value}")

    def read_range(self, channel: str, output: bool, attribute: str) -> Range:
        text = self.read(channel, output, f"{attribute}_available")
        if not (found := re.fullmatch(r"\[(\S+) (\S+) (\S+)]", text.strip())):
            raise OSError(errno.EPROTO, f"the range of {attribute} reads {text!r}")
        low, step, high = map(float, found.groups())
        return Range(low, high, step)

    def bypass_fpga_filter(self, direction: Direction) -> None:
        """An earlier program may have left the FPGA changing the rate by 8. Some clones have no such filter."""
        if (
            "sampling_frequency_available"
            in self._converter(direction).find_channel("voltage0", direction == "tx").attrs
        ):
            self.set("tx_int8_filter_en" if direction == "tx" else "rx_dec8_filter_en", False)

    def play(self, interleaved: bytearray) -> None:
        """Repeat int16 I, Q pairs from a cyclic buffer, in place of any earlier one."""
        self.close_buffer("tx")
        self._set_timeout(self._timeout_s + round(upload_s(interleaved), 1))
        self._open_buffer("tx", len(interleaved) // BYTES_PER_SAMPLE)
        self._buffers["tx"].write(interleaved)
        self._buffers["tx"].push()

    def start_receiving(self, block_samples: int, blocks: int, block_s: float) -> float:
        """Queue `blocks` blocks in the radio. They start to fill at once, but not before the time that it returns."""
        self.close_buffer("rx")
        # The radio is told half of this, and must not give up while a block fills.
        self._set_timeout(self._timeout_s + math.ceil(20 * block_s) / 10)
        self._set_block_count(blocks)
        requested_s = time.perf_counter()
        self._open_buffer("rx", block_samples)
        self.block_samples = block_samples if blocks == 1 else 0
        return requested_s

    def next_block(self) -> bytearray:
        """The oldest queued block, as int16 I, Q pairs."""
        try:
            self._buffers["rx"].refill()
        except OSError:
            if not self._interrupted:
                raise
            self.close_buffer("rx")
            raise DeviceError(f"{self._name} was closed during a capture", self._device) from None
        block = self._buffers["rx"].read()
        self._trace("received %d bytes", len(block))
        if len(block) != len(self._buffers["rx"]):
            raise OSError(errno.EPROTO, f"it sent {len(block)} of {len(self._buffers['rx'])} bytes")
        return block

    def close_spent_queue(self) -> None:
        """Only a one-block buffer serves a second capture. Closing any other now spares the next capture the wait."""
        if not self.block_samples:
            self.close_buffer("rx")

    def stop_receiving(self) -> None:
        """The block count outlives the connection, so put back the one that other programs expect."""
        self.close_buffer("rx")
        self._set_block_count(DEFAULT_KERNEL_BLOCKS)

    def take_overflow(self) -> bool:
        """Whether the radio has dropped samples since the last call or `next_block`, which clears the flag too."""
        status = self._converter("rx").reg_read(_STATUS_REGISTER)
        self._trace("status register is %#x", status)
        self._converter("rx").reg_write(_STATUS_REGISTER, status)
        return bool(status & _OVERFLOW_BIT)

    def close_buffer(self, direction: Direction) -> None:
        with self._buffers_lock:
            buffer = self._buffers.pop(direction, None)
            if direction == "rx":
                self.block_samples, self._interrupted = 0, False
        if buffer is not None:
            _free(buffer, "_buffer")
            log.debug("%s: closed the %s buffer", self._name, direction)

    def interrupt_read(self) -> None:
        """Make a `next_block` in flight fail at once. The connection stays good."""
        with self._buffers_lock:
            if "rx" in self._buffers:
                self.block_samples, self._interrupted = 0, True
                self._buffers["rx"].cancel()

    def cancel(self) -> None:
        """Wake a blocked read and refuse whatever follows, so that a call given up on cannot act later."""
        with self._buffers_lock:
            self._cancelled = True
            for buffer in self._buffers.values():
                buffer.cancel()

    def close(self) -> None:
        """Safe to repeat."""
        self.cancel()
        self.close_buffer("tx")
        self.close_buffer("rx")
        self._attributes.clear()
        if self._context is not None:
            _free(self._context, "_context")
        self._radio = self._context = None

    @contextmanager
    def _allowing_calibrations(self, writes: int) -> Iterator[None]:
        if not writes:
            yield
            return
        usual_s, spent_s, started_s = self._told_timeout_s, self.calibration_s, time.perf_counter()
        self._set_timeout(max(usual_s, self._timeout_s + CALIBRATION_S))
        self.calibration_s += writes * (self._timeout_s + CALIBRATION_S)
        try:
            yield
        finally:
            self.calibration_s = spent_s + time.perf_counter() - started_s
        self._set_timeout(usual_s)

    def _set_block_count(self, blocks: int) -> None:
        """The radio frees a buffer after it has acknowledged the close, and takes no new count until then."""
        give_up_s = time.perf_counter() + self._timeout_s
        while not self._offer_block_count(blocks):
            if time.perf_counter() > give_up_s:
                raise OSError(errno.EBUSY, "its receive buffer is in use")
            time.sleep(1e-3)

    def _offer_block_count(self, blocks: int) -> bool:
        """Up to v0.33 a busy radio refuses. Later ones wait for 50 ms, and then drop the count but report success."""
        self._trace("queue %d blocks", blocks)
        asked_s = time.perf_counter()
        try:
            self._converter("rx").set_kernel_buffers_count(blocks)
        except OSError as error:
            if error.errno == errno.EBUSY:
                return False
            raise
        return time.perf_counter() - asked_s < self._round_trip_s + _SUSPECT_DELAY_S

    def _set_timeout(self, timeout_s: float) -> None:
        if timeout_s != self._told_timeout_s:
            self._context.set_timeout(round(timeout_s * 1000))
            self._told_timeout_s = timeout_s

    def _open_buffer(self, direction: Direction, samples: int) -> None:
        self._trace("open the %s buffer, %d samples", direction, samples)
        buffer = self._iio.Buffer(self._converter(direction), samples, cyclic=direction == "tx")
        with self._buffers_lock:
            self._buffers[direction] = buffer
        self._trace("opened")

    def _converter(self, direction: Direction) -> Any:
        return self._radio._txdac if direction == "tx" else self._radio._rxadc

    def _channel_attributes(self, channel: str, output: bool) -> Any:
        if (channel, output) not in self._attributes:
            self._attributes[channel, output] = self._radio._ctrl.find_channel(channel, output).attrs
        return self._attributes[channel, output]

    def _trace(self, message: str, *values: object) -> None:
        """Every exchange passes through here, which makes it the place to stop a cancelled session."""
        if self._cancelled:
            raise OSError(errno.ECANCELED, "the call was cancelled")
        log.debug(f"%s: {message}", self._name, *values)
