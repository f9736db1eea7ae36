"""From samples to one value a symbol: mixing, symbol clock recovery and matched filtering.

The clock comes from the ripple that pulses leave in the filtered power (Oerder and Meyr). It needs neither carrier
phase nor decisions, so it is equally good for every constellation.
"""

import math

import numpy as np

from firmware_interface.samples import IQ
from testbed.modem.kernels import (
    TINY,
    TURN,
    Reals,
    Singles,
    angle_turns,
    average,
    correlate,
    inner,
    kernel,
    phasor,
    rotate,
)
from testbed.modem.pulse import DELAY_STEPS, TAIL_SYMBOLS
from testbed.modem.smoothing import MEASURED, SMOOTHED, TIME, TRACK_ROWS, VARIANCE, filter_angle, smooth_angle

MAX_CLOCK_ERROR = 200e-6
PAD_SYMBOLS = 8  # filtered beyond each end of a frame, for the equaliser
CLOCK_BLOCK = 64  # symbols that share one delay
_TYPICAL_CLOCK_ERROR = 40e-6
_CLOCK_WANDER = 1e-19
_RIPPLE_BLOCK = 128
_RIPPLE_PHASES = 3  # the fewest samples a symbol on which the ripple does not alias
_RIPPLE_REACH = 4
_TAPS_AT_ONCE = 8  # as many as stay in registers
_MIX_BLOCK = 256
_MEAN_BLOCK = 4096  # longer sums lose precision


@kernel
def mix_down(iq: IQ, start: int, symbols: int, offset: float, scale: float, sps: int) -> IQ:
    """(sps, symbols + 2 * margin): each sample phase of a frame, less its mean, turned back by `offset` a symbol."""
    margin = PAD_SYMBOLS + TAIL_SYMBOLS + 2 + int(symbols * MAX_CLOCK_ERROR)
    planes = np.empty((sps, symbols + 2 * margin), np.complex64)
    frame, mean = iq[start : start + symbols * sps], 0j
    for block in range(0, len(frame), _MEAN_BLOCK):
        part = frame[block : block + _MEAN_BLOCK]
        mean += average(part) * (len(part) / len(frame))
    dc, ramp = np.complex64(mean), np.empty(_MIX_BLOCK, np.complex64)
    for index in range(len(ramp)):
        ramp[index] = scale
    rotate(ramp, 0.0, -offset)
    for block in range(0, planes.shape[1], _MIX_BLOCK):
        for phase in range(sps):
            part, first = planes[phase][block : block + _MIX_BLOCK], start + (block - margin) * sps + phase
            for index in range(len(part)):
                source = np.uint64(first + index * sps)  # an index before the capture wraps to a huge one
                part[index] = iq[source] if source < np.uint64(len(iq)) else dc
            turns = -offset * (block - margin + phase / sps)
            turned = phasor(np.float32(turns - np.rint(turns)))
            for index in range(len(part)):
                part[index] = (part[index] - dc) * ramp[index] * turned
    return planes


@inner
def _filter_at(planes: Singles, taps: Singles, position: float, reach: int, filtered: Singles) -> None:
    """Matched filter outputs, as interleaved I and Q, a symbol apart from `position` in the planes.

    The pulse is cut `reach` symbols from its centre.
    """
    whole = int(position)
    delay = int((position - whole) * DELAY_STEPS + 0.5)
    for index in range(len(filtered)):
        filtered[index] = 0
    for phase in range(len(planes)):
        for first in range(-reach, reach, _TAPS_AT_ONCE):
            source, weights = planes[phase, 2 * (whole + first + 1) :], taps[delay, phase, TAIL_SYMBOLS + first :]
            for index in range(len(filtered)):
                total = filtered[index]
                for tap in range(_TAPS_AT_ONCE):
                    total += weights[tap] * source[index + 2 * tap]
                filtered[index] = total


@inner
def _measure_delay(planes: Singles, taps: Singles, origin: float, symbols: int, noise: float) -> Reals:
    """The track of the symbols' delay from `origin`, measured block by block."""
    blocks = symbols // _RIPPLE_BLOCK
    track = np.empty((TRACK_ROWS, blocks), np.float64)
    buffer = np.empty(2 * _RIPPLE_BLOCK, np.complex64)
    length, mean_size = symbols + PAD_SYMBOLS, 0.0  # reaching into the tails removes the error that hard edges cause
    for block in range(blocks):
        first, stop = block * length // blocks, (block + 1) * length // blocks
        filtered, ripple = buffer[: stop - first], 0j
        for phase in range(_RIPPLE_PHASES):
            position = origin - PAD_SYMBOLS // 2 + first + phase / _RIPPLE_PHASES
            _filter_at(planes, taps, position, np.int64(_RIPPLE_REACH), filtered.view(np.float32))
            angle = TURN * phase / _RIPPLE_PHASES
            ripple += correlate(filtered, filtered).real * complex(math.cos(angle), math.sin(angle))
        size = math.hypot(ripple.real, ripple.imag) + TINY
        track[TIME, block] = (first + stop - PAD_SYMBOLS) / 2
        track[MEASURED, block], track[VARIANCE, block] = angle_turns(ripple), 1 / size
        mean_size += size / blocks
    # Self-noise, signal times noise, and noise times noise. It only weighs the blocks against the likely clock error.
    variance = (0.01 + 0.4 * noise + 0.6 * noise * noise) / _RIPPLE_BLOCK
    for block in range(blocks):
        track[VARIANCE, block] *= variance * mean_size
    return track


@kernel
def sample_symbols(planes: IQ, taps: Singles, symbols: int, delay: float, noise: float) -> tuple[IQ, Reals]:
    """The matched filter's output at each symbol, PAD_SYMBOLS beyond both ends, and each CLOCK_BLOCK's delay.

    `delay` is a first guess in symbols, good to a third of one. `noise` is the rough noise-to-signal ratio.
    """
    rails = planes.view(np.float32)
    margin = (planes.shape[1] - symbols) // 2
    track = _measure_delay(rails, taps, margin + delay, symbols, noise)
    filter_angle(track, 0.0, _TYPICAL_CLOCK_ERROR**2, _CLOCK_WANDER)
    smooth_angle(track)
    times, smoothed = track[TIME], track[SMOOTHED]
    filtered = np.empty(symbols + 2 * PAD_SYMBOLS, np.complex64)
    delays = np.empty(-(-len(filtered) // CLOCK_BLOCK), np.float64)
    limit, knot = margin - PAD_SYMBOLS - TAIL_SYMBOLS - 0.01, 0
    for block in range(len(delays)):
        first = block * CLOCK_BLOCK - PAD_SYMBOLS
        centre = first + CLOCK_BLOCK / 2
        while knot < len(times) - 2 and times[knot + 1] < centre:
            knot += 1
        slope = (smoothed[knot + 1] - smoothed[knot]) / (times[knot + 1] - times[knot])
        delays[block] = min(max(delay + smoothed[knot] + slope * (centre - times[knot]), -limit), limit)
        target = filtered[block * CLOCK_BLOCK : (block + 1) * CLOCK_BLOCK]
        _filter_at(rails, taps, margin + first + delays[block], np.int64(TAIL_SYMBOLS), target.view(np.float32))
    return filtered, delays
