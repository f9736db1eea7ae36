"""From a capture to a grid: where each symbol's FFT window lies, and what is taken off its samples."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import fft

from firmware_interface.samples import IQ
from testbed.phy.modem.kernels import TURN, Reals, clear, kernel, phasor, rotate
from testbed.phy.ofdm.layout import Layout

# A clock error is corrected once it moves the outermost subcarrier by this share of a spacing, which leaks -49 dB.
_LEAST_STRETCH = 0.002


@dataclass
class OfdmLock:
    """What is known of a burst so far. Each step of the receiver refines it."""

    start: float
    """Where the burst's first sample fell, by the strongest path."""
    offset: float
    """The carrier offset, in turns a sample."""
    lead: float
    """How many samples of each prefix lie inside the window."""
    mix: IQ
    """The weights of a sample, its conjugate and 1, which give it unit power, no image and no DC."""
    clock_error: float = 0.0
    """The share by which the burst is longer than it was sent."""

    def window_start(self, symbol: int, layout: Layout) -> float:
        return self.start + layout.prefix - self.lead + symbol * layout.symbol_samples * (1 + self.clock_error)


def cut_grids(iq: IQ, lock: OfdmLock, layout: Layout, symbols: int, mixes: IQ) -> tuple[IQ, Reals]:
    """A grid for each mix, (mixes, symbols, subcarriers), and how many samples after its prefix each window began."""
    windows, late = np.empty((len(mixes), symbols, layout.subcarriers), np.complex64), np.empty(symbols)
    first, period = lock.window_start(0, layout), layout.symbol_samples * (1 + lock.clock_error)
    _cut(iq, mixes, first, period, lock.offset, layout.centre, lock.lead, windows, late)
    size, moved = layout.subcarriers, None
    if abs(lock.clock_error) * layout.centre > _LEAST_STRETCH:
        # The clock moves each subcarrier off its bin. The spectrum's derivative brings it back.
        index = np.arange(size, dtype=np.float32)
        moved = fft.fft(windows * (index - (size - 1) / 2), norm="ortho", overwrite_x=True)
        moved *= 1j * TURN * lock.clock_error / size * (index - layout.centre)
    spectra: IQ = fft.fft(windows, norm="ortho", overwrite_x=True)
    if moved is not None:
        spectra += moved
    return spectra, late


@kernel
def _cut(
    iq: IQ, mixes: IQ, first: float, period: float, offset: float, centre: int, lead: float, windows: IQ, late: Reals
) -> None:
    """Fill `windows` with each symbol's samples under each mix, less the carrier offset, and zero off the capture."""
    size = windows.shape[2]
    ramp, step = np.empty(size, np.complex64), centre / size - offset
    for index in range(size):
        ramp[index] = phasor(np.float32(step * index - np.rint(step * index)))
    for symbol in range(len(late)):
        exact = first + symbol * period
        start = math.floor(exact + 0.5)
        late[symbol] = start - exact - lead
        turns = -offset * (start - first)
        turn = phasor(np.float32(turns - np.rint(turns)))
        skipped = min(max(-start, 0), size)
        source, slope = iq[start + skipped : max(start + size, 0)], ramp[skipped:]
        for plane in range(len(mixes)):
            window = windows[plane, symbol]
            if len(source) < size:
                clear(window)
            direct, image, constant = mixes[plane, 0] * turn, mixes[plane, 1] * turn, mixes[plane, 2] * turn
            target = window[skipped:]
            for index in range(len(source)):
                target[index] = (direct * source[index] + image * source[index].conjugate() + constant) * slope[index]


@kernel
def turn_back(grid: IQ, phases: Reals, late: Reals, centre: int) -> None:
    """Take off each symbol a phase, in turns, and the slope that a window `late` by so many samples gives it."""
    size = grid.shape[1]
    for symbol in range(len(grid)):
        rotate(grid[symbol], late[symbol] * centre / size - phases[symbol], -late[symbol] / size)
