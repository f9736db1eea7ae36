"""A repeating waveform through delayed paths and a band limit, read at any rate: one polyphase filter does it all."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from firmware_interface.compiling import LoopCompiler
from firmware_interface.samples import IQ
from sim.kernels import Floats, f32, kernel, u64

HALF_WIDTH = 15  # samples of the slower radio; with KAISER_BETA, flat to 0.43 of its rate and 68 dB down from 0.57
KAISER_BETA = 6.5
PHASES = 64  # rows of the table a sample, interpolated linearly
TIMING_SLIP = 1 / 512  # of a sample, that may build up while taps are reused: 65 dB below a burst at 2 samples a symbol
LONGEST_RUN = 512
VECTOR = 8  # floats that the processor takes at once; runs and filters are multiples of it
TAPS_A_PASS = 4


@dataclass(frozen=True, eq=False)
class PathFilter:
    """The sum of the paths' band-limited impulses. Time is counted in samples of the waveform."""

    table: Floats
    """(PHASES + 1, 2 * taps): at each fraction of a sample, real then imaginary parts, oldest sample first."""
    lead: int
    """The newest sample used lies this far after the instant that is read."""

    def read(self, waveform: IQ, position: float, step: float, out: IQ) -> None:
        """Fill `out` with the filtered, endlessly repeating `waveform` at `position`, `position + step`, ..."""
        taps = self.table.shape[1] // 2
        whole = math.floor(position) - 1  # a sample in hand, since a run's middle may slip back from `position`
        span = int(out.size * step) + taps + 4
        real, imag = np.empty(span, f32), np.empty(span, f32)
        _unroll(waveform.view(f32), (whole + self.lead - taps + 1) % waveform.size, real, imag)
        run = int(TIMING_SLIP / max(abs(step - 1), TIMING_SLIP / LONGEST_RUN)) // VECTOR * VECTOR
        _filter(real, imag, self.table, position - whole, step, max(run, 1), out.view(f32))


def design_filter(
    delays: NDArray[np.float64], gains: NDArray[np.complex128], band: tuple[float, float], stretch: float = 1.0
) -> PathFilter:
    """`delays` in samples and `band` in cycles a sample. `stretch` is the ratio by which the reader is slower."""
    half_width = math.ceil(HALF_WIDTH * max(stretch, 1))
    pulse = _pulse(*band, half_width)
    earliest = math.floor(delays.min())
    cells = (delays - earliest) * PHASES
    weights = np.zeros(int(cells.max()) + 2, np.complex128)
    taps = VECTOR * math.ceil((pulse.size + weights.size) / (PHASES * VECTOR))
    response = np.zeros((2, (taps + 1) * PHASES), f32)
    _add_pulses(cells, gains, pulse.real.copy(), pulse.imag.copy(), weights, response)
    return PathFilter(response.take(_table_order(taps)), half_width - earliest)


@lru_cache(maxsize=8)
def _table_order(taps: int) -> NDArray[np.int_]:
    """Where each entry of `PathFilter.table` lies in the flattened response."""
    places = np.arange(PHASES + 1)[:, None] + PHASES * np.arange(taps)[::-1]
    return np.hstack([places, places + (taps + 1) * PHASES])


def halfway_taps() -> Floats:
    """The full band's filter for the instants halfway between samples."""
    return _pulse(-0.5, 0.5, HALF_WIDTH)[PHASES // 2 :: PHASES].real.copy()


@lru_cache(maxsize=8)
def _pulse(low: float, high: float, half_width: int) -> NDArray[np.complex64]:
    time = np.arange(-half_width * PHASES, half_width * PHASES + 1) / PHASES
    ideal = (high - low) * np.sinc((high - low) * time) * np.exp(1j * np.pi * (high + low) * time)
    return (ideal * np.kaiser(time.size, KAISER_BETA)).astype(np.complex64)


@kernel
def _add_pulses(
    cells: NDArray[np.float64],
    gains: NDArray[np.complex128],
    pulse_real: Floats,
    pulse_imag: Floats,
    weights: NDArray[np.complex128],
    response: Floats,
) -> None:
    """Add a pulse at each of `cells` to the real and the imaginary row of `response`. `weights` start as zeros."""
    # Each path is shared between its two neighbours on the grid, so the cost follows the spread of delays.
    for path in range(cells.size):
        cell = np.int64(cells[path])
        weights[cell] += gains[path] * (cell + 1 - cells[path])
        weights[cell + 1] += gains[path] * (cells[path] - cell)
    for start in range(weights.size):
        a, b = f32(weights[start].real), f32(weights[start].imag)
        if a == 0 and b == 0:
            continue
        real, imag = response[0, start:], response[1, start:]
        for n in range(pulse_real.size):
            real[n] += a * pulse_real[n] - b * pulse_imag[n]
            imag[n] += a * pulse_imag[n] + b * pulse_real[n]


@kernel
def _unroll(waveform: Floats, start: int, real: Floats, imag: Floats) -> None:
    """Copy the repeating, interleaved `waveform` from sample `start` on into separate parts."""
    done = 0
    while done < real.size:
        piece, real_piece, imag_piece = waveform[2 * start :], real[done:], imag[done:]
        count = min(piece.size // 2, real_piece.size)
        for n in range(count):
            real_piece[n], imag_piece[n] = piece[2 * n], piece[2 * n + 1]
        done, start = done + count, 0


@LoopCompiler(fastmath=True).inner
def _dot(row: Floats, real: Floats, imag: Floats, first: np.uint64) -> tuple[np.float32, np.float32]:
    """One output. Apart from `_filter` because only this sum may be reordered: it runs the same way every time."""
    taps = u64(row.size // 2)
    dot_real = dot_imag = f32(0)
    for k in range(taps):
        dot_real += row[k] * real[first + k] - row[taps + k] * imag[first + k]
        dot_imag += row[k] * imag[first + k] + row[taps + k] * real[first + k]
    return dot_real, dot_imag


@kernel
def _filter(real: Floats, imag: Floats, table: Floats, position: float, step: float, run: int, out: Floats) -> None:
    """Each `run` of outputs shares the taps that are right for its middle. `out` is interleaved."""
    taps = table.shape[1] // 2
    row, sum_real, sum_imag = np.empty(2 * taps, f32), np.empty(run, f32), np.empty(run, f32)
    # Unsigned indices spare numba its test for negative ones, which would stop the loops from vectorising.
    one, two, three = u64(1), u64(2), u64(3)
    for done in range(0, out.size // 2, run):
        count = u64(min(run, out.size // 2 - done))
        instant = position + done * step + (count - 1) / 2 * (step - 1)
        first = u64(instant)
        phase = (instant - first) * PHASES
        below, share = u64(phase), f32(phase - u64(phase))
        for k in range(u64(row.size)):
            row[k] = table[below, k] + share * (table[below + one, k] - table[below, k])
        if run == 1:
            out[2 * done], out[2 * done + 1] = _dot(row, real, imag, first)
            continue
        for n in range(count):
            sum_real[n] = sum_imag[n] = 0
        # Four taps a pass keep the multipliers busy, where one would wait for memory.
        for k in range(0, taps, TAPS_A_PASS):
            a0, a1, a2, a3 = row[k], row[k + 1], row[k + 2], row[k + 3]
            b0, b1, b2, b3 = row[taps + k], row[taps + k + 1], row[taps + k + 2], row[taps + k + 3]
            for n in range(count):
                at = first + u64(k) + n
                r0, r1, r2, r3 = real[at], real[at + one], real[at + two], real[at + three]
                i0, i1, i2, i3 = imag[at], imag[at + one], imag[at + two], imag[at + three]
                sum_real[n] += a0 * r0 - b0 * i0 + a1 * r1 - b1 * i1 + a2 * r2 - b2 * i2 + a3 * r3 - b3 * i3
                sum_imag[n] += b0 * r0 + a0 * i0 + b1 * r1 + a1 * i1 + b2 * r2 + a2 * i2 + b3 * r3 + a3 * i3
        for n in range(count):
            at = two * (u64(done) + n)
            out[at], out[at + one] = sum_real[n], sum_imag[n]
