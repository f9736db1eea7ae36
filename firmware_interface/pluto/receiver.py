"""The receive side of a Pluto."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from firmware_interface.background_capture import BackgroundCapture
from firmware_interface.contract import Receiver
from firmware_interface.errors import DeviceError
from firmware_interface.pluto.link import PlutoConnection
from firmware_interface.pluto.session import SLOWEST_SAMPLES_PER_S, PlutoSession
from firmware_interface.pluto.transmit_guard import TransmitGuard, silence
from firmware_interface.pluto.transmitter import PlutoTransmitter
from firmware_interface.pluto.tuning import LO_CHANNELS, READ_BACK_DB, SampleClock, Tuning
from firmware_interface.pluto_ranges import FULL_SCALE_CODES
from firmware_interface.samples import MAX_CAPTURE_SAMPLES, Capture
from firmware_interface.settings import DeviceInfo, RadioRanges, RadioSettings, TransmitLimits

log = logging.getLogger(__name__)

USB_SAMPLES_PER_S = 5e6
"""What USB 2.0 is sure to carry. Above it, a plain capture is one block."""
MAX_QUEUED_BLOCKS = 32
MAX_STREAM_BLOCK_SAMPLES = 1 << 17
"""Blocks are larger only where `MAX_QUEUED_BLOCKS` of these would not hold the capture."""
SURELY_GRANTED_SAMPLES = 1 << 22
"""For a longer queue, a radio that is short of memory may grant fewer blocks than were asked for, and not say so."""
_MIN_STREAM_BLOCK_SAMPLES = 4096
_STREAM_BLOCKS = 8
_STARTED_BLOCK_SAMPLES = 1 << 14
_KERNEL_BLOCKS = 64  # the most that the radio's kernel grants
_SETTLING_SAMPLES = 128  # longer than the delay of both radios' filters
_FLUSHED_SAMPLES = 4096  # read and discarded after a calibration, whose test signals the next capture can hold
_OPENING_GAIN_DB = 30.0


class PlutoReceiver(Receiver):
    """Never reads a block that was queued before the call, which is how scripts come to see the previous pattern.

    A short capture is a buffer of one block: the radio refills that only when asked. A long one opens a new
    queue that holds all of it, so that blocks cross USB while later ones fill, and a slow USB loses nothing.
    """

    def __init__(
        self,
        name: str,
        link: PlutoConnection,
        limits: TransmitLimits,
        clock: SampleClock,
        frequency_hz: float,
        both_ends: bool,
        transmitter: PlutoTransmitter | None,
    ) -> None:
        """`transmitter` is given only if it is this same radio, and opened by this process."""
        super().__init__(name)
        self._link = link
        self._guard = TransmitGuard(name, limits)
        self._tuning = Tuning("rx", clock, frequency_hz, _OPENING_GAIN_DB)
        self._both_ends = both_ends
        self._transmitter = transmitter
        self._usb_keeps_up = True
        self._opening_s = math.inf
        if not both_ends:
            link.run(silence)
        link.run(self._tuning.read_ranges)
        self._check_sample_rate(clock.rate_hz)
        self._check_frequency(frequency_hz)
        link.run(self._restore)
        link.restorers.append(self._restore)

    def info(self) -> DeviceInfo:
        return self._link.info

    def status(self) -> dict[str, str | float]:
        return {"firmware": self._link.firmware}

    def settings(self) -> RadioSettings:
        return self._tuning.settings()

    def ranges(self) -> RadioRanges:
        return self._tuning.ranges

    @property
    def _own_transmitter(self) -> PlutoTransmitter | None:
        """The open transmitter on this same radio, which then owns the sample rate."""
        return self._transmitter if self._transmitter and not self._transmitter.closed else None

    def _restore(self, session: PlutoSession) -> None:
        if not self._own_transmitter:
            self._apply_rate(session, self._tuning.clock.rate_hz)
        session.set("loopback", 0)
        session.write(LO_CHANNELS["rx"], True, "powerdown", 0)
        session.set("gain_control_mode_chan0", "manual")
        session.write("voltage0", False, "rf_dc_offset_tracking_en", 1)
        session.write("voltage0", False, "bb_dc_offset_tracking_en", 1)
        # With both LOs on one crystal, the tracker mistakes a real-valued signal for an imbalance.
        session.write("voltage0", False, "quadrature_tracking_en", int(not self._both_ends))
        self._tune(session, self._tuning.frequency_hz)

    def _apply_rate(self, session: PlutoSession, rate_hz: float) -> None:
        """The radio's transmitter sends a tone meanwhile, so it must first be within the limits."""
        transmits_for_another_process = self._both_ends and self._transmitter is None
        if transmits_for_another_process and self._guard.is_on_within_limits(session, rate_hz):
            self._tuning.clock.apply(session, rate_hz)
            return
        silence(session)  # an idle transmitter also leaks into its own receiver
        with self._guard.calibrating(session, self._guard.move_into_band(session, rate_hz)):
            self._tuning.clock.apply(session, rate_hz)

    def _apply_gain(self, session: PlutoSession, gain_db: float) -> None:
        gain_db = self._tuning.ranges.gain_db.nearest(gain_db)
        self._tuning.gain_db = session.set_checked("rx_hardwaregain_chan0", gain_db, READ_BACK_DB)

    def _tune(self, session: PlutoSession, frequency_hz: float) -> None:
        self._tuning.apply_frequency(session, frequency_hz)
        self._apply_gain(session, self._tuning.gain_db)
        self._read(session, _FLUSHED_SAMPLES)

    def _set_gain(self, gain_db: float) -> None:
        self._link.run(lambda session: self._apply_gain(session, gain_db))

    def _check_frequency(self, frequency_hz: float) -> float:
        self._tuning.refuse_if_locked(self.name, frequency_hz)
        return super()._check_frequency(frequency_hz)

    def _check_sample_rate(self, sample_rate_hz: float) -> float:
        self._tuning.refuse_if_halved(self.name, sample_rate_hz)
        return super()._check_sample_rate(sample_rate_hz)

    def _set_frequency(self, frequency_hz: float) -> None:
        self._link.run(lambda session: self._tune(session, frequency_hz))

    def _set_sample_rate(self, sample_rate_hz: float) -> None:
        if transmitter := self._own_transmitter:
            transmitter.set_sample_rate(sample_rate_hz)
        else:
            self._link.run(lambda session: self._apply_rate(session, sample_rate_hz))
        self._link.run(lambda session: self._read(session, _FLUSHED_SAMPLES))
        self._usb_keeps_up = True

    def _capture(self, samples: int) -> Capture:
        return self._transfer(samples)

    def _start_capture(self, samples: int) -> Callable[[], Capture]:
        """A new queue starts to fill between the request for it and the reply, which times its first sample."""
        requests_s: list[float] = []
        has_begun = threading.Event()

        def note_queue(requested_s: float) -> None:
            requests_s.append(requested_s)
            has_begun.set()

        background = BackgroundCapture(self.name, lambda: self._transfer(samples, note_queue), on_end=has_begun.set)
        has_begun.wait()

        def finish() -> Capture:
            capture = background.result()
            began_s = requests_s[0] - background.asked_s, _SETTLING_SAMPLES / capture.settings.sample_rate_hz
            was_repeated = len(requests_s) > 1  # after a reconnection, and so too late
            return replace(capture, overflowed=capture.overflowed or was_repeated, began_s=began_s)

        return finish

    def _transfer(self, samples: int, on_new_queue: Callable[[float], None] | None = None) -> Capture:
        duration_s = samples / self._tuning.clock.rate_hz + samples / SLOWEST_SAMPLES_PER_S
        capture = self._link.run(lambda session: self._read(session, samples, on_new_queue), duration_s)
        self._link.tidy(PlutoSession.close_spent_queue)
        return capture

    def _read(
        self, session: PlutoSession, samples: int, on_new_queue: Callable[[float], None] | None = None
    ) -> Capture:
        """With `on_new_queue`, it always opens one, and then says when it asked for it."""
        settings = self._tuning.settings()
        skipped = min(_SETTLING_SAMPLES, MAX_CAPTURE_SAMPLES - samples)
        block_samples, blocks = self._plan(samples + skipped, is_started=on_new_queue is not None)
        needs_queue = on_new_queue is not None or blocks > 1 or session.block_samples != block_samples
        if needs_queue:
            asked_s = time.perf_counter()
            requested_s = session.start_receiving(block_samples, blocks, block_samples / settings.sample_rate_hz)
            self._opening_s = min(self._opening_s, time.perf_counter() - asked_s)
            if on_new_queue:
                on_new_queue(requested_s)
        started_s = time.perf_counter()
        parts = np.empty((blocks, 2 * block_samples), np.float32)
        filled_s = started_s + blocks * block_samples / settings.sample_rate_hz
        overflowed = self._fill(session, parts, filled_s)
        if needs_queue:  # it began to fill between the request and the reply
            error_s = (started_s - requested_s) / 2
            filling_from_s = requested_s + error_s
        else:  # an open block fills once it is asked for, and is late by no more than its arrival is
            filling_from_s, error_s = started_s, max(time.perf_counter() - filled_s, 0.0)
        if overflowed:
            log.warning("%s: its queue ran out and samples may be lost; captures now use one block", self.name)
            self._usb_keeps_up = False

        kept = parts.ravel()[2 * skipped : 2 * (skipped + samples)]
        clipped = bool(kept.max() >= 1 - 1 / FULL_SCALE_CODES or kept.min() <= -1)
        time_s = filling_from_s + skipped / settings.sample_rate_hz
        return Capture(kept.view(np.complex64), clipped, overflowed, settings, time_s, time_error_s=error_s)

    def _fill(self, session: PlutoSession, parts: NDArray[np.float32], filled_s: float) -> bool:
        """Read a block into each row. Returns whether the queue ran out before `filled_s`, when a whole one is full."""
        in_doubt = len(parts) > 1 and parts.size // 2 > SURELY_GRANTED_SAMPLES
        if in_doubt:
            session.take_overflow()  # idle time sets the flag too
        overflowed = False
        for part in parts:
            self._require_open()
            in_doubt = in_doubt and time.perf_counter() < filled_s
            np.multiply(np.frombuffer(session.next_block(), "<i2"), np.float32(1 / FULL_SCALE_CODES), out=part)
            # Asking for the next block clears the flag, so it is read after each one.
            if in_doubt and session.take_overflow():
                overflowed, in_doubt = True, False
        return overflowed

    def _plan(self, samples: int, is_started: bool = False) -> tuple[int, int]:
        """Samples per block, which the DMA needs even, and the number of blocks."""
        blocks = max(min(_STREAM_BLOCKS, samples // _MIN_STREAM_BLOCK_SAMPLES), -(-samples // MAX_STREAM_BLOCK_SAMPLES))
        blocks = min(blocks, MAX_QUEUED_BLOCKS)
        # A stream hides the transfer of all blocks but the last, at the price of opening a buffer each time.
        saved_s = samples * (1 - 1 / blocks) / USB_SAMPLES_PER_S
        pays = samples > MAX_STREAM_BLOCK_SAMPLES or saved_s > 2 * self._opening_s
        can_stream = self._usb_keeps_up and self._tuning.clock.rate_hz <= USB_SAMPLES_PER_S
        if is_started and can_stream and samples < SURELY_GRANTED_SAMPLES:  # the caller waits only for the last block
            blocks = max(blocks, min(samples // _STARTED_BLOCK_SAMPLES, _KERNEL_BLOCKS))
        # A started capture opens a buffer anyway, and a queue that the radio surely holds cannot run out at any rate.
        fits_in_the_radio = is_started and samples + 2 * blocks <= SURELY_GRANTED_SAMPLES
        if not (fits_in_the_radio or (pays and can_stream)):
            blocks = 1
        return 2 * -(-samples // (2 * blocks)), blocks

    def _close(self) -> None:
        self._link.make_way()
        with self._link.lock:
            if self._link.connected:
                with suppress(DeviceError):  # a radio that has gone needs no tidying
                    self._link.run(PlutoSession.stop_receiving)
            self._link.release(self._restore)
