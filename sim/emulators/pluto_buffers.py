"""A Pluto's kernel buffers. They are worked out from the clock when asked, so an idle one costs nothing."""

import errno
import time
from collections import deque
from collections.abc import Iterator
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from firmware_interface.pluto_ranges import FULL_SCALE_CODES
from firmware_interface.samples import IQ
from sim.emulators.iio_tree import refusal
from sim.emulators.pacing import wait_until

USB_BYTES_PER_S = 26.1 * 2**20
_PIECE_SAMPLES = 1 << 16
_I_AND_Q = 0b11
_MOST_CHANNELS = 4


class Converters(Protocol):
    """What a queue needs of its radio."""

    timeout_s: float

    def rate_hz(self, direction: str) -> float: ...

    def digitise(self, start_s: float, samples: int) -> NDArray[np.int16]: ...

    def play(self, queue: "TransmitQueue", iq: IQ, start_s: float, end_s: float) -> None: ...


class _Queue:
    def __init__(self, pluto: Converters, block_samples: int, blocks: int, mask: int) -> None:
        self.mask = mask
        self.sample_bytes = 2 * mask.bit_count()
        self.block_bytes = block_samples * self.sample_bytes
        self._channels = [channel for channel in range(_MOST_CHANNELS) if mask >> channel & 1]
        self._pluto = pluto
        self._block_samples = block_samples
        self._blocks = blocks
        self._end_s = time.monotonic()
        self._gap_until_s = 0.0

    def carries(self, chain_number: int) -> bool:
        return bool(self.mask >> 2 * chain_number & _I_AND_Q)

    def ran_dry_since(self, time_s: float) -> bool:
        """Whether the converter has been without a block: an overflow, or for a transmitter an underflow."""
        return self._gap_until_s > time_s or time.monotonic() > self._end_s

    def _schedule(self, samples: int, rate_hz: float, now_s: float) -> tuple[float, float]:
        """Start and end of a block that is queued now."""
        if now_s > self._end_s:
            self._gap_until_s = now_s
        start_s = max(now_s, self._end_s)
        self._end_s = start_s + samples / rate_hz
        return start_s, self._end_s

    def _wait_for_block(self, ready_s: float) -> None:
        if 0 < self._pluto.timeout_s < ready_s - time.monotonic():
            time.sleep(self._pluto.timeout_s)
            raise refusal(errno.ETIMEDOUT)
        wait_until(ready_s)


class ReceiveQueue(_Queue):
    """Blocks fill from the moment it opens. One that has been read is queued again only by the next read."""

    def __init__(self, pluto: Converters, block_samples: int, blocks: int, mask: int) -> None:
        super().__init__(pluto, block_samples, blocks, mask)
        opened_s = self._end_s
        self._queued = deque(self._schedule(block_samples, pluto.rate_hz("rx"), opened_s) for _ in range(blocks))

    def _schedule(self, samples: int, rate_hz: float, now_s: float) -> tuple[float, float]:
        """The kernel clears the overflow flag whenever it queues a block, and so hides the gap before that block."""
        block = super()._schedule(samples, rate_hz, now_s)
        self._gap_until_s = 0.0
        return block

    def next_block(self, size: int) -> Iterator[bytes]:
        """The first `size` bytes of the oldest block, no faster than USB carries them."""
        asked_s = time.monotonic()
        if len(self._queued) < self._blocks:
            self._queued.append(self._schedule(self._block_samples, self._pluto.rate_hz("rx"), asked_s))
        self._wait_for_block(self._queued[0][1])
        start_s, end_s = self._queued.popleft()
        sample_s = (end_s - start_s) / self._block_samples
        sent_s = max(asked_s, end_s)
        samples = size // self.sample_bytes
        for first in range(0, samples, _PIECE_SAMPLES):
            codes = self._pluto.digitise(start_s + first * sample_s, min(_PIECE_SAMPLES, samples - first))
            piece = (codes if self.mask == _I_AND_Q else self._select(codes)).tobytes()
            sent_s += len(piece) / USB_BYTES_PER_S
            wait_until(sent_s)
            yield piece

    def _select(self, codes: NDArray[np.int16]) -> NDArray[np.int16]:
        """The enabled channels. The second chain has no antenna, and reads zero."""
        return np.pad(codes.reshape(-1, 2), ((0, 0), (0, 2)))[:, self._channels]


class TransmitQueue(_Queue):
    """Cyclic: one push, repeated. Otherwise each block plays once, and the converter idles when none is left."""

    def __init__(self, pluto: Converters, block_samples: int, blocks: int, mask: int, cyclic: bool) -> None:
        super().__init__(pluto, block_samples, blocks, mask)
        self.cyclic = cyclic
        self._ends_s: deque[float] = deque(maxlen=blocks)

    def push(self, data: bytes) -> None:
        time.sleep(len(data) / USB_BYTES_PER_S)
        if self.cyclic and self._ends_s:
            raise refusal(errno.EBUSY)
        iq = self._convert(data)
        start_s, end_s = self._schedule(len(iq), self._pluto.rate_hz("tx"), time.monotonic())
        self._ends_s.append(end_s)
        self._pluto.play(self, iq, start_s, end_s)
        if self.cyclic:
            self._end_s = np.inf
        elif len(self._ends_s) == self._blocks:
            self._wait_for_block(self._ends_s[0])

    def _convert(self, data: bytes) -> IQ:
        """The first chain's samples. The converter takes the top 12 bits."""
        codes = np.frombuffer(data, "<i2") >> 4
        if not codes.size:
            raise refusal(errno.EINVAL)
        if self.mask != _I_AND_Q:
            enabled = codes.reshape(-1, len(self._channels))
            channels = np.zeros((len(enabled), _MOST_CHANNELS), np.int16)
            channels[:, self._channels] = enabled
            codes = channels[:, :2].ravel()
        return (codes * np.float32(1 / FULL_SCALE_CODES)).view(np.complex64)
