"""From samples to one value a symbol: mixing, symbol clock recovery and matched filtering.

The clock comes from the ripple that pulses leave in the power, which is the beat of their two band edges (Godard).
It needs neither carrier phase nor decisions, so it is equally good for every constellation.
"""

import math

import numpy as np

from firmware_interface.samples import IQ
from testbed.phy.modem.kernels import (
    TINY,
    Reals,
    Singles,
    Words,
    add_filtered,
    angle_turns,
    average,
    called_once,
    clear,
    dot,
    inner,
    kernel,
    phasor,
)
from testbed.phy.modem.pulse import BAND_EDGE_REACH, DELAY_STEPS, TAIL_SYMBOLS, band_edge_taps, matched_taps
from testbed.phy.modem.smoothing import MEASURED, SMOOTHED, TIME, TRACK_ROWS, VARIANCE, filter_angle, smooth_angle

MAX_CLOCK_ERROR = 200e-6
PAD_SYMBOLS = 8  # filtered beyond each end of a frame, for the equaliser
CLOCK_BLOCK = 64  # symbols that share one delay
_TYPICAL_CLOCK_ERROR = 40e-6
_CLOCK_WANDER = 1e-19
_RIPPLE_BLOCK = 128
_MIX_BLOCK = 256
_MEAN_BLOCK = 4096  # longer sums lose precision


class Sampler:
    """Turns a stretch of a capture into `symbols` filtered symbols. Each call overwrites the arrays of the last."""

    def __init__(self, symbols: int, sps: int, repeats: int) -> None:
        """A longer prefix stands for more noise, under which each measurement of the clock needs more symbols."""
        self._block = _RIPPLE_BLOCK * repeats
        self._margin = PAD_SYMBOLS + TAIL_SYMBOLS + 2 + int(symbols * MAX_CLOCK_ERROR)
        self._planes = np.empty((sps, symbols + 2 * self._margin), np.complex64)
        self._plane_words = self._planes.view(np.uint64)
        self._taps = matched_taps(sps), band_edge_taps(sps)
        self.filtered = np.empty(symbols + 2 * PAD_SYMBOLS, np.complex64)
        """The matched filter's output at each symbol, and PAD_SYMBOLS beyond both ends."""
        self.delays = np.empty(-(-len(self.filtered) // CLOCK_BLOCK))
        """The delay of each CLOCK_BLOCK, in symbols."""
        self._interleaved = self._planes.view(np.float32), self.filtered.view(np.float32)

    def sample(self, iq: IQ, start: int, offset: float, scale: float, delay: float, noise: float) -> None:
        """Fill `filtered` and `delays` from the samples, times `scale` and turned back by `offset` turns a symbol.

        `delay` is a first guess in symbols from `start`, good to a third of one. `noise` is the rough
        noise-to-signal ratio.
        """
        _mix_down(iq, iq.view(np.uint64), start, self._margin, offset, scale, self._planes, self._plane_words)
        _follow_clock(*self._interleaved, *self._taps, self._block, delay, noise, self.delays)


@kernel
def _mix_down(
    iq: IQ, iq_words: Words, start: int, margin: int, offset: float, scale: float, planes: IQ, plane_words: Words
) -> None:
    """Fill a row of `planes` with each sample phase of a frame, less its mean, and `margin` symbols on each side."""
    sps, symbols = len(planes), planes.shape[1] - 2 * margin
    frame, mean = iq[start : start + symbols * sps], 0j
    for block in range(0, len(frame), _MEAN_BLOCK):
        part = frame[block : block + _MEAN_BLOCK]
        mean += average(part) * (len(part) / len(frame))
    dc, ramp = np.complex64(mean), np.empty(_MIX_BLOCK, np.complex64)
    for index in range(len(ramp)):
        ramp[index] = phasor(np.float32(-offset) * np.float32(np.int32(index))) * np.float32(scale)
    for block in range(0, planes.shape[1], _MIX_BLOCK):
        for phase in range(sps):
            part, first = planes[phase, block : block + _MIX_BLOCK], start + (block - margin) * sps + phase
            # Samples outside the capture count as silence.
            inside = min(max(-((first - len(iq)) // sps), 0), len(part))
            skipped = min(max(-(first // sps), 0), inside)
            if inside - skipped < len(part):
                for index in range(len(part)):
                    part[index] = dc
            words, source = plane_words[phase, block + skipped : block + inside], iq_words[first + skipped * sps :]
            for index in range(len(words)):
                words[index] = source[np.uint64(index * sps)]
            turns = -offset * (block - margin + phase / sps)
            turned = phasor(np.float32(turns - np.rint(turns)))
            for index in range(len(part)):
                part[index] = (part[index] - dc) * ramp[index] * turned


@inner
def _filter(planes: Singles, taps: Singles, first: int, filtered: Singles) -> None:
    """Filter each plane from its symbol `first` on with its row of `taps`, and add them up. I and Q are interleaved."""
    clear(filtered)
    for phase in range(len(planes)):
        if taps[phase, 1] or taps[phase, 2]:  # at two samples a symbol, a band-edge filter is zero on one plane
            add_filtered(filtered, planes[phase, 2 * first :], taps[phase])


@called_once
def _measure_delay(
    planes: Singles, taps: Singles, margin: int, symbols: int, block_symbols: int, delay: float, noise: float
) -> Reals:
    """The track of the symbols' delay beyond `delay`, measured block by block."""
    blocks = symbols // block_symbols
    track = np.empty((TRACK_ROWS, blocks), np.float64)
    buffer = np.empty(8 * block_symbols, np.float32)
    length, mean_size = symbols + PAD_SYMBOLS, 0.0  # reaching into the tails removes the error that hard edges cause
    for block in range(blocks):
        first, stop = block * length // blocks, (block + 1) * length // blocks
        even, odd = buffer[: 2 * (stop - first)], buffer[len(buffer) - 2 * (stop - first) :]
        origin = margin - PAD_SYMBOLS // 2 + first - BAND_EDGE_REACH
        _filter(planes, taps[0], origin, even)
        _filter(planes, taps[1], origin, odd)
        ripple = complex(dot(even, even) - dot(odd, odd), 2.0 * dot(even, odd))
        size = math.hypot(ripple.real, ripple.imag) + TINY
        track[TIME, block] = (first + stop - PAD_SYMBOLS) / 2
        track[MEASURED, block], track[VARIANCE, block] = angle_turns(ripple) - delay, 1 / size
        mean_size += size / blocks
    # Self-noise, signal times noise, and noise times noise. It only weighs the blocks against the likely clock error.
    variance = (0.01 + 0.4 * noise + 0.6 * noise * noise) / block_symbols
    for block in range(blocks):
        track[VARIANCE, block] *= variance * mean_size
    return track


@kernel
def _follow_clock(
    planes: Singles,
    filtered: Singles,
    taps: Singles,
    edge_taps: Singles,
    block_symbols: int,
    delay: float,
    noise: float,
    delays: Reals,
) -> None:
    """Fill `filtered` and `delays` from the mixed `planes`. I and Q are interleaved."""
    symbols = len(filtered) // 2 - 2 * PAD_SYMBOLS
    margin = (planes.shape[1] // 2 - symbols) // 2
    track = _measure_delay(planes, edge_taps, margin, symbols, block_symbols, delay, noise)
    filter_angle(track, 0.0, _TYPICAL_CLOCK_ERROR**2, _CLOCK_WANDER)
    smooth_angle(track)
    times, smoothed = track[TIME], track[SMOOTHED]
    limit, knot = margin - PAD_SYMBOLS - TAIL_SYMBOLS - 0.01, 0
    for block in range(len(delays)):
        first = block * CLOCK_BLOCK - PAD_SYMBOLS
        centre = first + CLOCK_BLOCK / 2
        while knot < len(times) - 2 and times[knot + 1] < centre:
            knot += 1
        slope = (smoothed[knot + 1] - smoothed[knot]) / (times[knot + 1] - times[knot])
        delays[block] = min(max(delay + smoothed[knot] + slope * (centre - times[knot]), -limit), limit)
        position = margin + first + delays[block]
        whole, target = int(position), filtered[2 * CLOCK_BLOCK * block : 2 * CLOCK_BLOCK * (block + 1)]
        _filter(planes, taps[int((position - whole) * DELAY_STEPS + 0.5)], whole - TAIL_SYMBOLS + 1, target)
