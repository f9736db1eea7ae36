"""One emulated Pluto: its transceiver's settings and its buffers, kept in step with the air."""

import errno
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from firmware_interface.pluto.firmware import FIRST_THAT_AWAITS_FREEING, FIRST_WITH_MANAGED_LO
from firmware_interface.pluto_ranges import FULL_SCALE_CODES
from firmware_interface.samples import IQ, MAX_CAPTURE_SAMPLES
from sim.emulators.emissions import Emission, EmissionLog, Source
from sim.emulators.iio_tree import Attribute, IioDevice, describe, refusal
from sim.emulators.pluto_attributes import RECEIVE_DEVICE, TRANSMIT_DEVICE, build_devices
from sim.emulators.pluto_buffers import ReceiveQueue, TransmitQueue
from sim.emulators.process import DEFAULT_FIRMWARE, check_firmware
from sim.emulators.shared_air import SharedAir
from sim.emulators.transceiver import Transceiver
from sim.radios import RadioState

KERNEL_BLOCKS = 4
_MAX_KERNEL_BLOCKS = 64
MEMORY_SAMPLES = 1 << 26
_STATUS_ADDRESS = 0x80000088
_AGC_TARGET_DBFS = -12.0
_AGC_ROUNDS = 8  # a clipped level reads low, so one correction may not be enough
_CALIBRATION_STEP_HZ = 100e6
_CALIBRATION_S = 1e-3
_FREEING_S = 2e-3
_IIOD_PATIENCE_S = 0.05


class StatusRegister:
    """The overflow or underflow flag, which stays set until it is written back or a receive block is queued."""

    def __init__(self, flag: int, queue: Callable[[], ReceiveQueue | TransmitQueue | None]) -> None:
        self._flag, self._queue = flag, queue
        self._address = 0
        self._cleared_s = 0.0

    def attribute(self) -> Attribute:
        return Attribute(self._read, self._write)

    def _read(self) -> str:
        queue = self._queue()
        is_set = self._address == _STATUS_ADDRESS and (queue is None or queue.ran_dry_since(self._cleared_s))
        return f"0x{self._flag if is_set else 0:X}"

    def _write(self, text: str) -> None:
        self._address, *value = (int(word, 0) for word in text.split())
        if self._address == _STATUS_ADDRESS and value and value[0] & self._flag:
            self._cleared_s = time.monotonic()


class EmulatedPluto:
    """The radio `name` of `air`. It boots as a real one does: under AGC, and leaking its LO at 2.45 GHz."""

    def __init__(
        self,
        air: SharedAir,
        name: str,
        serial: str,
        unlocked: bool = True,
        firmware: str = DEFAULT_FIRMWARE,
        two_chains: bool = False,
    ) -> None:
        self.air = air
        self.name = name
        self.serial = serial
        self.unlocked = unlocked
        self.firmware = firmware
        self.two_chains = two_chains
        self.emissions = EmissionLog()
        self.boot()
        air.watchers.append(self._follow_air)

    def boot(self) -> None:
        """Start afresh, with the present `serial`, `unlocked`, `firmware` and `two_chains`."""
        self.version = check_firmware(self.firmware)
        with self.changing():
            self.chip = Transceiver(self.unlocked, 2 if self.two_chains else 1)
            self.freeing_s = _FREEING_S if self.version < FIRST_THAT_AWAITS_FREEING else 0.0
            """How long a receive buffer lasts after its CLOSE. Later firmware hides this in the time to open one."""
            self._freed_s = 0.0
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
                "fw_version": self.firmware,
                "ad9361-phy,model": model,
            }
            self.description = describe(facts, self.devices)
            self.emissions.note(self._on_air(), booting=True)

    @property
    def is_silent(self) -> bool:
        """Lowest gain on every chain, no buffer, no tones, and the LO down."""
        chip = self.chip
        at_lowest_gain = max(chip.tx_gains_db) == chip.gain_range(chip.tx).low
        return bool(at_lowest_gain and self.sending is None and not chip.tones_enabled and chip.tx.powerdown)

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Whatever the block changes reaches the air at its end."""
        with self.air.lock:
            try:
                yield
                self._calibrate_if_moved()
            finally:
                now_s = time.monotonic()
                self._publish_transmitter(now_s)
                self._publish_receiver(now_s)
                self.emissions.note(self._on_air())
                self.air.announce()

    def calibrate(self) -> None:
        """Send a test tone on the present carrier, from every chain. Call it inside `changing`."""
        chip = self.chip
        if chip.tx.powerdown and self.version < FIRST_WITH_MANAGED_LO:
            raise refusal(errno.EFAULT)
        gains_db = enumerate(chip.tx_gains_db)
        self.emissions.note([Emission("calibration", chain, chip.tx.frequency_hz, gain) for chain, gain in gains_db])
        self._tx = replace(chip.radio_state(chip.tx), lo_on=True)
        self.air.set_tx(self.name, time.monotonic(), self._tx)
        time.sleep(_CALIBRATION_S)
        chip.calibrated_at_hz = chip.tx.frequency_hz

    def rate_hz(self, direction: str) -> float:
        return self.chip.radio_state(getattr(self.chip, direction)).sample_rate_hz

    def set_block_count(self, device: IioDevice, count: int) -> None:
        if count < 1:
            raise refusal(errno.EINVAL)
        if device.name == RECEIVE_DEVICE and (busy_s := self._freed_s - time.monotonic()) > 0:
            if self.version < FIRST_THAT_AWAITS_FREEING:
                raise refusal(errno.EBUSY)
            time.sleep(min(busy_s, _IIOD_PATIENCE_S))
            if busy_s > _IIOD_PATIENCE_S:
                return  # iiod gives up, and reports the success of its last sleep
        self.block_counts[device.name] = min(count, _MAX_KERNEL_BLOCKS)

    def open_buffer(self, device: IioDevice, samples: int, mask: int, cyclic: bool) -> ReceiveQueue | TransmitQueue:
        every_channel = 4**self.chip.chains - 1
        if device.name not in (RECEIVE_DEVICE, TRANSMIT_DEVICE) or not 1 <= mask <= every_channel or samples < 1:
            raise refusal(errno.EINVAL)
        if samples > MAX_CAPTURE_SAMPLES:
            raise refusal(errno.ENOMEM)
        if device.name == TRANSMIT_DEVICE:
            self._await_transmit_buffer()
        with self.changing():
            blocks = min(self.block_counts[device.name], MEMORY_SAMPLES // samples)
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
                self._freed_s = time.monotonic() + self.freeing_s

    def play(self, queue: TransmitQueue, iq: IQ, start_s: float, end_s: float) -> None:
        with self.changing():
            if queue is self.sending:
                self._feed(iq, start_s)
                if not queue.cyclic:
                    self.air.set_waveform(self.name, end_s, None)

    def digitise(self, start_s: float, samples: int) -> NDArray[np.int16]:
        """Interleaved I and Q codes."""
        if self.chip.loopback == 1:
            looped = np.zeros(1, np.complex64) if self.waveform is None else self.waveform
            iq = looped[(round(start_s * self.rate_hz("rx")) + np.arange(samples)) % looped.size]
        else:
            iq = self.air.hear(self.name, start_s, samples)
        codes = iq.view(np.float32)
        codes *= FULL_SCALE_CODES
        return np.rint(codes, out=codes).clip(-FULL_SCALE_CODES, FULL_SCALE_CODES - 1, out=codes).astype("<i2")

    def status_register(self, direction: str) -> Attribute:
        return self.status[direction].attribute()

    def rssi_db(self) -> float:
        """Larger for a weaker signal."""
        self._settle_agc()
        return self.chip.rx.gain_db - self._level_dbfs()

    def _await_transmit_buffer(self) -> None:
        """A close on another connection may still be on its way. iiod also waits a little for it."""
        give_up_s = time.monotonic() + _IIOD_PATIENCE_S
        while self.sending and time.monotonic() < give_up_s:
            time.sleep(1e-3)

    def _calibrate_if_moved(self) -> None:
        """The kernel does this by itself, and only logs a failure."""
        moved = self._tx is not None and self._tx.frequency_hz != self.chip.tx.frequency_hz
        if moved and abs(self.chip.tx.frequency_hz - self.chip.calibrated_at_hz) > _CALIBRATION_STEP_HZ:
            with suppress(OSError):
                self.calibrate()

    def _on_air(self) -> list[Emission]:
        chip = self.chip
        gains_db = [] if chip.tx.powerdown else chip.tx_gains_db
        return [Emission(self._source(chain), chain, chip.tx.frequency_hz, gain) for chain, gain in enumerate(gains_db)]

    def _source(self, chain: int) -> Source:
        if self.sending:
            return "waveform" if self.sending.carries(chain) and self.waveform is not None else "leakage"
        return "tones" if self.chip.sends_tones(chain) else "leakage"

    def _feed(self, iq: IQ | None, start_s: float) -> None:
        self.waveform = iq
        self.air.set_waveform(self.name, start_s, iq)

    def _publish_transmitter(self, now_s: float) -> None:
        chip, before = self.chip, self._tx
        self._tx = chip.radio_state(chip.tx)
        if self._tx != before:
            self.air.set_tx(self.name, now_s, self._tx)
        tones = (chip.tones_enabled, chip.rate_hz, [tuple(vars(tone).values()) for tone in chip.tones])
        if self.sending is None and tones != self._tones:
            self._tones = tones
            self._feed(chip.tone_waveform(), now_s)

    def _publish_receiver(self, now_s: float) -> None:
        before, self._rx = self._rx, self.chip.radio_state(self.chip.rx)
        if self._rx != before:
            self.air.set_rx(self.name, now_s, self._rx)

    def _level_dbfs(self) -> float:
        iq = self.air.hear(self.name, time.monotonic() + 1e-3, 4096)  # once the panel has settled
        return float(10 * np.log10(np.mean(np.abs(iq) ** 2) + 1e-12))

    def _follow_air(self) -> None:
        """The level changes only with the air, so following each change does the work of a running AGC loop."""
        if self.receiving:
            self._settle_agc()

    def _settle_agc(self) -> None:
        chip = self.chip
        if chip.gain_control_mode == "manual":
            return
        for _ in range(_AGC_ROUNDS):
            gain_db = chip.gain_range(chip.rx).nearest(chip.rx.gain_db + _AGC_TARGET_DBFS - self._level_dbfs())
            if gain_db == chip.rx.gain_db:
                return
            chip.rx.gain_db = gain_db
            self._publish_receiver(time.monotonic())
