"""A repeating waveform through delayed paths and a band limit, read at any rate: one polyphase filter does it all."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numba
import numpy as np
from numpy.typing import NDArray

from firmware_interface.samples import IQ

HALF_WIDTH = 15  # samples of the slower radio; with KAISER_BETA, flat to 0.43 of its rate and 68 dB down from 0.57
KAISER_BETA = 6.5
PHASES = 64  # rows of the table a sample, interpolated linearly
TIMING_STEPS = 2048  # a row is reused within this fraction of a sample, which costs less than -70 dB
TAP_MULTIPLE = 16  # what the vectorised dot product takes in one pass


@dataclass(frozen=True, eq=False)
class PathFilter:
    """The sum of the paths' band-limited impulses. Time is counted in samples of the waveform."""

    table: NDArray[np.complex64]
    """(PHASES + 1, taps): the taps, oldest sample first, at each fraction of a sample."""
    lead: int
    """The newest sample used lies this far after the instant that is read."""

    def read(self, waveform: IQ, position: float, step: float, out: IQ) -> None:
        """Fill `out` with the filtered, endlessly repeating `waveform` at `position`, `position + step`, ..."""
        taps = self.table.shape[1]
        whole = math.floor(position)
        source = _cyclic_slice(waveform, whole + self.lead - taps + 1, int(out.size * step) + taps + 2)
        _filter(source.view(np.float32), self.table.view(np.float32), position - whole, step, out.view(np.float32))


def design_filter(
    delays: NDArray[np.float64], gains: NDArray[np.complex128], band: tuple[float, float], stretch: float = 1.0
) -> PathFilter:
    """`delays` in samples and `band` in cycles a sample. `stretch` is the ratio by which the reader is slower."""
    half_width = math.ceil(HALF_WIDTH * max(stretch, 1))
    pulse = _pulse(*band, half_width)
    earliest = math.floor(delays.min())
    # Each path is shared between its two neighbours on the table's grid, so the cost follows the spread of delays.
    cells, share = np.divmod((delays - earliest) * PHASES, 1)
    weights = np.zeros(int(cells.max()) + 2, np.complex64)
    np.add.at(weights, cells.astype(int), gains * (1 - share))
    np.add.at(weights, cells.astype(int) + 1, gains * share)
    taps = TAP_MULTIPLE * math.ceil((pulse.size + weights.size) / (PHASES * TAP_MULTIPLE))
    response = np.zeros((taps + 1) * PHASES, np.complex64)
    for cell in np.flatnonzero(weights):
        response[cell : cell + pulse.size] += weights[cell] * pulse
    by_sample = response.reshape(taps + 1, PHASES)
    table = np.vstack([by_sample[:-1].T, by_sample[1:, 0]])
    return PathFilter(np.ascontiguousarray(table[:, ::-1]), half_width - earliest)


@lru_cache(maxsize=8)
def _pulse(low: float, high: float, half_width: int) -> NDArray[np.complex64]:
    time = np.arange(-half_width * PHASES, half_width * PHASES + 1) / PHASES
    ideal = (high - low) * np.sinc((high - low) * time) * np.exp(1j * np.pi * (high + low) * time)
    return (ideal * np.kaiser(time.size, KAISER_BETA)).astype(np.complex64)


def _cyclic_slice(waveform: IQ, start: int, count: int) -> IQ:
    start %= waveform.size
    head = waveform[start : start + count]
    if head.size == count:
        return head
    periods, rest = divmod(count - head.size, waveform.size)
    return np.concatenate([head, np.tile(waveform, periods), waveform[:rest]])


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _filter(
    source: NDArray[np.float32], table: NDArray[np.float32], position: float, step: float, out: NDArray[np.float32]
) -> None:
    """All arrays hold interleaved I and Q, so that each output part is one real dot product."""
    width = np.uint64(table.shape[1])
    for_real, for_imag = np.empty(table.shape[1], np.float32), np.empty(table.shape[1], np.float32)
    loaded = -1
    for n in range(out.size // 2):
        ticks = int((position + n * step) * TIMING_STEPS)
        tick = ticks & (TIMING_STEPS - 1)
        if tick != loaded:
            loaded = tick
            phase = (tick + 0.5) * (PHASES / TIMING_STEPS)
            row = np.uint64(phase)
            share = np.float32(phase - row)
            below, above = table[row], table[row + np.uint64(1)]
            for k in range(below.size // 2):
                real = below[2 * k] + share * (above[2 * k] - below[2 * k])
                imag = below[2 * k + 1] + share * (above[2 * k + 1] - below[2 * k + 1])
                for_real[2 * k], for_real[2 * k + 1] = real, -imag
                for_imag[2 * k], for_imag[2 * k + 1] = imag, real
        # Unsigned indices spare numba its test for negative ones, which would stop the loop from vectorising.
        first = np.uint64(2 * (ticks // TIMING_STEPS))
        real = imag = np.float32(0)
        for j in range(width):
            real += source[first + j] * for_real[j]
            imag += source[first + j] * for_imag[j]
        out[2 * n], out[2 * n + 1] = real, imag
