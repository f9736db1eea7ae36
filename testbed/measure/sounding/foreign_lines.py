"""Takes other signals' steady lines out of a periodic capture."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from firmware_interface.samples import IQ, phasors

SMOOTHED_PERIODS = 17
"""A line is followed over this many periods, which tells it from any tone that lies `HARMED_TONES` away."""
HARMED_TONES = 0.2
"""In tone spacings."""
MOST_LINES = 8

_KNOWN_TO_TURNS = 0.03  # a period: how well a scan gives a line's frequency
_PADDING = 16


def subtract_lines(periods: IQ, clean: NDArray[np.bool_], lines: Sequence[float]) -> None:
    """In place, from `periods` (count, samples), judging by the `clean` ones. `lines` are in cycles a sample."""
    count, length = periods.shape
    index, window = np.arange(count), np.hanning(SMOOTHED_PERIODS + 2)[1:-1]
    for line in lines:
        # Each period's amplitude turns by what the stated frequency is off, and so gives a better one.
        rough = periods @ _within(line, length).conj() * _between(line * length, index).conj() * clean
        turns = fft.fftfreq(_PADDING * count)
        strengths = np.abs(fft.fft(rough, len(turns))) * (abs(turns) <= _KNOWN_TO_TURNS)
        exact = line + turns[np.argmax(strengths)] / length
        within, between = _within(exact, length), _between(exact * length, index)
        amplitudes = periods @ within.conj() * between.conj() * clean / length
        smooth = np.convolve(amplitudes, window, "same") / np.maximum(np.convolve(clean, window, "same"), 1e-9)
        periods -= np.outer((smooth * between).astype(np.complex64), within)


def _within(cycles_per_sample: float, length: int) -> IQ:
    return phasors(2 * np.pi * (cycles_per_sample * np.arange(length) % 1))


def _between(cycles_per_period: float, index: NDArray[np.int_]) -> IQ:
    return phasors(2 * np.pi * (cycles_per_period * index % 1))
