"""One emulated Pluto: its transceiver's settings and its buffers, kept in step with the air."""

import errno
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from firmware_interface.samples import IQ, MAX_CAPTURE_SAMPLES
from sim.emulators.iio_tree import Attribute, Device, describe, refusal
from sim.emulators.pluto_attributes import RECEIVE_DEVICE, TRANSMIT_DEVICE, build_devices
from sim.emulators.pluto_buffers import ReceiveQueue, TransmitQueue
from sim.emulators.shared_air import SharedAir
from sim.emulators.transceiver import Transceiver
from sim.radios import CODES, RadioState

KERNEL_BLOCKS = 4
_MAX_KERNEL_BLOCKS = 64
_MEMORY_SAMPLES = 1 << 26
_STATUS_ADDRESS = 0x80000088
_AGC_TARGET_DBFS = -12.0
_CALIBRATION_STEP_HZ = 100e6
_CALIBRATION_S = 1e-3


class StatusRegister:
    """The overflow or underflow flag, which stays set until it is written back."""

    def __init__(self, flag: int, queue: Callable[[], ReceiveQueue | TransmitQueue | None]) -> None:
        self._flag, self._queue = flag, queue
        self._address = 0
        self._cleared_s = 0.0

    def attribute(self) -> Attribute:
        return Attribute(self._read, self._write)

    def _read(self) -> str:
        queue = self._queue()
        is_set = self._address == _STATUS_ADDRESS and (queue is None or queue.ran_dry_since(self._cleared_s))
        return f"0x{self._flag * is_set:X}"

    def _write(self, text: str) -> None:
        self._address, *value = (int(word, 0) for word in text.split())
        if self._address == _STATUS_ADDRESS and value and value[0] & self._flag:
            self._cleared_s = time.monotonic()


class EmulatedPluto:
    """Radio `number` of `air`. It boots as a real one does: under AGC, and leaking its LO at 2.45 GHz."""

    def __init__(self, air: SharedAir, number: int, serial: str, unlocked: bool = True) -> None:
        self.air = air
        self.number = number
        self.serial = serial
        self.unlocked = unlocked
        self.boot()
        air.watchers.append(self._follow_air)

    def boot(self) -> None:
        """Start afresh, with the present `serial` and `unlocked`."""
        with self.changing():
            self.chip = Transceiver(self.unlocked)
            self.timeout_s = 2.5
            self.block_counts = {RECEIVE_DEVICE: KERNEL_BLOCKS, TRANSMIT_DEVICE: KERNEL_BLOCKS}
            self.receiving: list[ReceiveQueue] = []
            self.sending: TransmitQueue | None = None
            self.waveform: IQ | None = None
            """What the converter is fed: the last block pushed, or the tone generators."""
            self.status = {
                "rx": StatusRegister(1 << 2, lambda: self.receiving[-1] if self.receiving else None),
                "tx": StatusRegister(1 << 0, lambda: self.sending),
            }
            self._tx: RadioState | None = None
            self._rx: RadioState | None = None
            self._tones: object = None
            self.devices = build_devices(self)
            model = "ad9364" if self.unlocked else "ad9363a"
            facts = {
                "hw_model": f"Emulated PlutoSDR (Z7010-{model.upper()})",
                "hw_serial": self.serial,
                "fw_version": "v0.32",
                "ad9361-phy,model": model,
            }
            self.description = describe(facts, self.devices)

    @property
    def is_silent(self) -> bool:
        """Lowest gain, no buffer, no tones, and the LO down."""
        chip = self.chip
        at_lowest_gain = chip.tx.gain_db == chip.gain_range(chip.tx).low
        return bool(at_lowest_gain and self.sending is None and not chip.tones_enabled and chip.tx.powerdown)

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Whatever the block changes reaches the air at its end."""
        with self.air.lock:
            yield
            now_s = time.monotonic()
            self._publish_transmitter(now_s)
            self._publish_receiver(now_s)
            self.air.announce()

    def rate_hz(self, direction: str) -> float:
        return self.chip.radio_state(getattr(self.chip, direction)).sample_rate_hz

    def set_block_count(self, device: Device, count: int) -> None:
        if count < 1:
            raise refusal(errno.EINVAL)
        self.block_counts[device.name] = min(count, _MAX_KERNEL_BLOCKS)

    def open_buffer(self, device: Device, samples: int, mask: int, cyclic: bool) -> ReceiveQueue | TransmitQueue:
        if device.name not in (RECEIVE_DEVICE, TRANSMIT_DEVICE) or not 1 <= mask <= 3 or samples < 1:
            raise refusal(errno.EINVAL)
        if samples > MAX_CAPTURE_SAMPLES:
            raise refusal(errno.ENOMEM)
        if device.name == TRANSMIT_DEVICE:
            self._await_transmit_buffer()
        with self.changing():
            blocks = min(self.block_counts[device.name], _MEMORY_SAMPLES // samples)
            if device.name == RECEIVE_DEVICE:
                self._settle_agc()
                self.receiving.append(ReceiveQueue(self, samples, blocks, mask))
                return self.receiving[-1]
            if self.sending:
                raise refusal(errno.EBUSY)
            self.sending = TransmitQueue(self, samples, blocks, mask, cyclic)
            self._feed(None, time.monotonic())
            return self.sending

    def close_buffer(self, queue: ReceiveQueue | TransmitQueue) -> None:
        with self.changing():
            if queue is self.sending:
                # The converter goes back to the tone generators, even if they had been switched off.
                self.sending, self._tones, self.chip.tones_enabled = None, None, 1
            elif isinstance(queue, ReceiveQueue) and queue in self.receiving:
                self.receiving.remove(queue)

    def play(self, queue: TransmitQueue, iq: IQ, start_s: float, end_s: float) -> None:
        with self.changing():
            if queue is self.sending:
                self._feed(iq, start_s)
                if not queue.cyclic:
                    self.air.set_waveform(self.number, end_s, None)

    def digitise(self, start_s: float, samples: int) -> NDArray[np.int16]:
        """Interleaved I and Q codes."""
        if self.chip.loopback == 1:
            looped = np.zeros(1, np.complex64) if self.waveform is None else self.waveform
            iq = looped[(round(start_s * self.rate_hz("rx")) + np.arange(samples)) % looped.size]
        else:
            iq = self.air.hear(self.number, start_s, samples)
        codes = iq.view(np.float32)
        codes *= CODES
        return np.rint(codes, out=codes).clip(-CODES, CODES - 1, out=codes).astype("<i2")

    def rssi_db(self) -> float:
        """Larger for a weaker signal."""
        self._settle_agc()
        return self.chip.rx.gain_db - self._level_dbfs()

    def _await_transmit_buffer(self) -> None:
        """A close on another connection may still be on its way. iiod also waits a little for it."""
        give_up_s = time.monotonic() + 0.05
        while self.sending and time.monotonic() < give_up_s:
            time.sleep(1e-3)

    def _feed(self, iq: IQ | None, start_s: float) -> None:
        self.waveform = iq
        self.air.set_waveform(self.number, start_s, iq)

    def _publish_transmitter(self, now_s: float) -> None:
        chip, before = self.chip, self._tx
        self._tx = chip.radio_state(chip.tx)
        if before and abs(self._tx.frequency_hz - before.frequency_hz) > _CALIBRATION_STEP_HZ and not self._tx.lo_on:
            self.air.set_tx(self.number, now_s, replace(self._tx, lo_on=True))
            self.air.set_tx(self.number, now_s + _CALIBRATION_S, self._tx)
        elif self._tx != before:
            self.air.set_tx(self.number, now_s, self._tx)
        tones = (chip.tones_enabled, chip.rate_hz, [tuple(vars(tone).values()) for tone in chip.tones])
        if self.sending is None and tones != self._tones:
            self._tones = tones
            self._feed(chip.tone_waveform(), now_s)

    def _publish_receiver(self, now_s: float) -> None:
        before, self._rx = self._rx, self.chip.radio_state(self.chip.rx)
        if self._rx != before:
            self.air.set_rx(self.number, now_s, self._rx)

    def _level_dbfs(self) -> float:
        iq = self.air.hear(self.number, time.monotonic() + 1e-3, 4096)  # once the panel has settled
        return float(10 * np.log10(np.mean(np.abs(iq) ** 2) + 1e-12))

    def _follow_air(self) -> None:
        """The level changes only with the air, so following each change does the work of a running AGC loop."""
        if self.receiving:
            self._settle_agc()

    def _settle_agc(self) -> None:
        chip = self.chip
        for _ in range(0 if chip.gain_control_mode == "manual" else 8):
            gain_db = chip.gain_range(chip.rx).nearest(chip.rx.gain_db + _AGC_TARGET_DBFS - self._level_dbfs())
            if gain_db == chip.rx.gain_db:
                return
            chip.rx.gain_db = gain_db
            self._publish_receiver(time.monotonic())
