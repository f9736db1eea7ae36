"""The root-raised-cosine pulse, and the transmit filter."""

from functools import cache

import numpy as np

from firmware_interface.samples import IQ
from testbed.phy.modem.kernels import Reals, Singles, Words, add_filtered, kernel

ROLLOFF = 0.35
TAIL_SYMBOLS = 8
SPAN_SYMBOLS = 2 * TAIL_SYMBOLS
DELAY_STEPS = 512
_SHAPED_AT_ONCE = 1024  # symbols that stay in cache
BAND_EDGE_REACH = 4


def root_raised_cosine(times: Reals) -> Reals:
    """The pulse at `times` in symbols, with unit energy. Written with sincs, it has no singular points."""
    scaled = ROLLOFF * times
    return (1 - ROLLOFF) * np.sinc((1 - ROLLOFF) * times) + ROLLOFF * (
        np.cos(np.pi * (times + 0.25)) * np.sinc(scaled + 0.25)
        + np.cos(np.pi * (times - 0.25)) * np.sinc(scaled - 0.25)
    )


def _sample_phases(samples_per_symbol: int) -> Reals:
    return np.arange(samples_per_symbol)[:, None] / samples_per_symbol


@cache
def transmit_taps(samples_per_symbol: int) -> Singles:
    """(samples_per_symbol, taps): each sample phase's, oldest symbol first. Unit-power symbols give unit power."""
    times = TAIL_SYMBOLS - np.arange(SPAN_SYMBOLS + 1) + _sample_phases(samples_per_symbol)
    return np.where(abs(times) <= TAIL_SYMBOLS, root_raised_cosine(times), 0).astype(np.float32)


@cache
def matched_taps(samples_per_symbol: int) -> Singles:
    """(DELAY_STEPS + 1, samples_per_symbol, SPAN_SYMBOLS): the matched filter for delays from 0 to 1 symbol."""
    delays = np.linspace(0, 1, DELAY_STEPS + 1)[:, None, None]
    times = np.arange(SPAN_SYMBOLS) - (TAIL_SYMBOLS - 1) + _sample_phases(samples_per_symbol)
    return (root_raised_cosine(times - delays) / samples_per_symbol).astype(np.float32)


@cache
def band_edge_taps(samples_per_symbol: int) -> Singles:
    """(2, samples_per_symbol, 8): filters for the pulse's two band edges, the one even and the other odd in time."""
    times = np.arange(-BAND_EDGE_REACH, BAND_EDGE_REACH) + _sample_phases(samples_per_symbol)
    # The main lobe of a filter as wide as the roll-off.
    waves = np.cos(np.pi * times / (2 * BAND_EDGE_REACH)) * np.exp(1j * np.pi * times)
    return np.array([waves.real, waves.imag], np.float32).round(6)


def shape(symbols: IQ, taps: Singles) -> IQ:
    """The waveform with both tails: the first symbol's centre lies TAIL_SYMBOLS in."""
    padded = np.zeros(len(symbols) + 2 * SPAN_SYMBOLS, np.complex64)
    padded[SPAN_SYMBOLS:-SPAN_SYMBOLS] = symbols
    waveform = np.empty((len(symbols) + SPAN_SYMBOLS, len(taps)), np.complex64)
    filtered = np.empty((len(taps), 2 * _SHAPED_AT_ONCE), np.float32)
    _filter_phases(padded.view(np.float32), taps, filtered, filtered.view(np.uint64), waveform.view(np.uint64))
    return waveform.ravel()


@kernel
def _filter_phases(padded: Singles, taps: Singles, filtered: Singles, samples: Words, waveform: Words) -> None:
    """Fill `waveform`, (symbols, samples per symbol). `samples` is a view of `filtered`, with I and Q as one word."""
    for first in range(0, len(waveform), _SHAPED_AT_ONCE):
        part, source = waveform[first : first + _SHAPED_AT_ONCE], padded[2 * first :]
        newest = source[2 * SPAN_SYMBOLS :]
        for phase in range(len(taps)):
            row, last_tap = filtered[phase, : 2 * len(part)], taps[phase, SPAN_SYMBOLS]
            for index in range(len(row)):
                row[index] = last_tap * newest[index]
            add_filtered(row, source, taps[phase, :SPAN_SYMBOLS])
            for index in range(len(part)):
                part[index, phase] = samples[phase, index]


def peak_gain(samples_per_symbol: int) -> float:
    """The most by which the waveform's I or Q can exceed the symbols'."""
    return float(np.abs(transmit_taps(samples_per_symbol)).sum(axis=1).max())
