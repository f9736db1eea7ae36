"""The root-raised-cosine pulse, and the transmit filter."""

from functools import cache

import numpy as np

from firmware_interface.samples import IQ
from testbed.modem.kernels import Reals, Singles, kernel

ROLLOFF = 0.35
TAIL_SYMBOLS = 8
SPAN_SYMBOLS = 2 * TAIL_SYMBOLS
DELAY_STEPS = 512


def root_raised_cosine(times: Reals) -> Reals:
    """The pulse at `times` in symbols, with unit energy. Written with sincs, it has no singular points."""
    scaled = ROLLOFF * times
    return (1 - ROLLOFF) * np.sinc((1 - ROLLOFF) * times) + ROLLOFF * (
        np.cos(np.pi * (times + 0.25)) * np.sinc(scaled + 0.25)
        + np.cos(np.pi * (times - 0.25)) * np.sinc(scaled - 0.25)
    )


@cache
def transmit_taps(samples_per_symbol: int) -> Singles:
    """(samples_per_symbol, SPAN_SYMBOLS + 1): each sample phase's taps. Unit-power symbols give unit-power samples."""
    times = np.arange(-TAIL_SYMBOLS, TAIL_SYMBOLS + 1) + np.arange(samples_per_symbol)[:, None] / samples_per_symbol
    return np.where(times <= TAIL_SYMBOLS, root_raised_cosine(times), 0).astype(np.float32)


@cache
def matched_taps(samples_per_symbol: int) -> Singles:
    """(DELAY_STEPS + 1, samples_per_symbol, SPAN_SYMBOLS): the matched filter for delays from 0 to 1 symbol."""
    delays = np.linspace(0, 1, DELAY_STEPS + 1)[:, None, None]
    times = np.arange(SPAN_SYMBOLS) - (TAIL_SYMBOLS - 1) + np.arange(samples_per_symbol)[:, None] / samples_per_symbol
    return (root_raised_cosine(times - delays) / samples_per_symbol).astype(np.float32)


def shape(symbols: IQ, samples_per_symbol: int) -> IQ:
    """The waveform with both tails: the first symbol's centre lies TAIL_SYMBOLS in."""
    waveform = np.empty((len(symbols) + SPAN_SYMBOLS, samples_per_symbol), np.complex64)
    rails = np.ascontiguousarray(symbols, np.complex64).view(np.float32)
    for phase, taps in enumerate(transmit_taps(samples_per_symbol)):
        filtered = np.zeros(len(waveform), np.complex64)
        _add_convolution(rails, taps, filtered.view(np.float32))
        waveform[:, phase] = filtered
    return waveform.ravel()


@kernel
def _add_convolution(rails: Singles, taps: Singles, out: Singles) -> None:
    """On interleaved I and Q, which real taps treat alike."""
    for delay in range(len(taps)):
        tap, delayed = taps[delay], out[2 * delay :]
        for index in range(len(rails)):
            delayed[index] += tap * rails[index]


def peak_gain(samples_per_symbol: int) -> float:
    """The most by which the waveform's I or Q can exceed the symbols'."""
    return float(np.abs(transmit_taps(samples_per_symbol)).sum(axis=1).max())
