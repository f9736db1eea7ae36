"""Carrier phase over a whole frame: first from the known symbols, then from soft decisions on the payload."""

import math

import numpy as np

from firmware_interface.samples import IQ
from testbed.phy.modem.framing import (
    GROUP_PAYLOAD,
    GROUP_SYMBOLS,
    gather_known,
    gather_payload,
    known_count,
)
from testbed.phy.modem.kernels import (
    MIN_NOISE,
    TINY,
    TURN,
    Reals,
    Singles,
    angle_turns,
    average,
    inner,
    kernel,
    phasor,
    power,
)
from testbed.phy.modem.smoothing import (
    MEASURED,
    SMOOTHED,
    TIME,
    TRACK_ROWS,
    VARIANCE,
    filter_angle,
    likeliest_wander,
    smooth_angle,
)

PHASE_BLOCK = 8  # symbols that share one phase measurement
RATE_VARIANCE = 2e-4**2  # of the offset that the preamble leaves, in turns a symbol
RATE_WANDER = 1e-17  # the variance that this offset gains in a symbol
# The phase wanders that are tried, in turns² a symbol. At 2 Msymbol/s they are linewidths from 0.1 Hz to 2 kHz.
_LEAST_WANDER = 1e-8
_WANDER_STEPS = 8


@kernel
def follow_pilots(filtered: IQ, scrambling: IQ, prefix: int, phases: Singles) -> float:
    """Fill `phases` from preamble, header and pilots alone. Returns the phase wander that explains them best."""
    blocks = prefix // PHASE_BLOCK
    track = np.empty((TRACK_ROWS, blocks + known_count(len(scrambling), prefix) - prefix), np.float64)
    signal = noise = 0.0
    for knot in range(track.shape[1]):
        if knot < blocks:
            first, total, energy = knot * PHASE_BLOCK, np.complex64(0), 0.0
            for member in range(PHASE_BLOCK):
                index = np.uint64(first + member)
                total += filtered[index] * scrambling[index].conjugate()
                energy += power(filtered[index])
            signal += power(total) / PHASE_BLOCK**2
            noise += energy - power(total) / PHASE_BLOCK
            track[TIME, knot] = first + (PHASE_BLOCK - 1) / 2
        else:
            index = np.uint64(prefix + GROUP_PAYLOAD + (knot - blocks) * GROUP_SYMBOLS)
            total, track[TIME, knot] = filtered[index] * scrambling[index].conjugate(), index
        track[MEASURED, knot], track[VARIANCE, knot] = angle_turns(complex(total)), 1 / (math.sqrt(power(total)) + 1e-9)
    signal, noise = signal / blocks, noise / (prefix - blocks)
    for knot in range(track.shape[1]):  # a sum that noise has made small says little about the phase
        track[VARIANCE, knot] *= max(noise, MIN_NOISE) / (2 * TURN**2 * math.sqrt(signal + TINY))
    wander = likeliest_wander(track, _LEAST_WANDER, _WANDER_STEPS, RATE_VARIANCE, RATE_WANDER)
    filter_angle(track, wander, RATE_VARIANCE, RATE_WANDER)
    smooth_angle(track)
    interpolate(track, phases)
    return wander


@inner
def interpolate(track: Reals, phases: Singles) -> None:
    """Fill `phases` with straight lines through the track's smoothed angles."""
    first, last = 0, track.shape[1] - 2
    for knot in range(last + 1):
        time, angle = track[TIME, knot], track[SMOOTHED, knot]
        slope = (track[SMOOTHED, knot + 1] - angle) / (track[TIME, knot + 1] - time)
        stop = len(phases) if knot == last else int(track[TIME, knot + 1]) + 1
        base = np.float32(angle + slope * (first - time))
        for index in range(stop - first):
            phases[np.uint64(first + index)] = base + np.float32(slope) * np.float32(np.int32(index))
        first = stop


@kernel
def descramble(filtered: IQ, scrambling: IQ, prefix: int, phases: Singles, values: IQ, payload: IQ) -> float:
    """Fill `values` and `payload` with the symbols less scrambling and phase, scaled so that known ones average 1.

    Returns the noise-to-signal ratio. Only known symbols set gain and noise, so wrong decisions cannot bias either.
    """
    for index in range(len(scrambling)):
        values[index] = filtered[index] * (scrambling[index] * phasor(phases[index])).conjugate()
    known = np.empty(known_count(len(scrambling), prefix), np.complex64)
    gather_known(values, prefix, known)
    gain = np.float32(1 / max(average(known).real, 1e-3))
    interleaved = values.view(np.float32)
    for index in range(len(interleaved)):
        interleaved[index] *= gain
    gather_payload(values, prefix, payload)
    # Fitting the phase absorbs some of the noise across a symbol, but none along it and none from one to the next.
    along = across = np.float32(0)
    for index in range(len(known)):
        error = gain * known[index].real - np.float32(1)
        along += error * error
    for index in range(prefix - 1):
        error = gain * (known[index + 1].imag - known[index].imag)
        across += error * error
    return max(2 * float(along + across / 3) / (len(known) - 1 + (prefix - 1) * 2 / 3), MIN_NOISE)


@kernel
def follow_decisions(values: IQ, expected: IQ, noise: float, wander: float, phases: Singles) -> float:
    """Move `phases` so that `values` line up with the soft decisions `expected`.

    Returns the phase error that another pass could still remove, as a share of the noise.
    """
    track = np.empty((TRACK_ROWS, len(values) // PHASE_BLOCK), np.float64)
    before, residual = np.empty(track.shape[1], np.float64), np.float32(0)
    errors, weights = np.empty(len(values), np.float32), np.empty(len(values), np.float32)
    for index in range(len(values)):
        residual += power(values[index] - expected[index])
        errors[index], weights[index] = (values[index] * expected[index].conjugate()).imag, power(expected[index])
    # Distortion or a perturbation makes the payload noisier than the pilots.
    variance = max(noise, float(residual) / len(values)) / (2 * TURN * TURN)
    for knot in range(track.shape[1]):
        error = weight = np.float32(0)
        for member in range(PHASE_BLOCK):
            position = np.uint64(knot * PHASE_BLOCK + member)
            error, weight = error + errors[position], weight + weights[position]
        middle, inverse = knot * PHASE_BLOCK + PHASE_BLOCK // 2, 1 / (weight + 1e-6)
        before[knot] = (phases[np.uint64(middle - 1)] + phases[np.uint64(middle)]) / 2
        track[TIME, knot], track[MEASURED, knot] = middle - 0.5, before[knot] + error * inverse / TURN
        track[VARIANCE, knot] = variance * inverse
    filter_angle(track, wander, RATE_VARIANCE, RATE_WANDER)
    smooth_angle(track)
    interpolate(track, phases)
    moved = 0.0
    for knot in range(track.shape[1]):
        move = TURN * (track[SMOOTHED, knot] - before[knot])
        moved += move * move / track.shape[1]
    # Soft decisions follow the share of an error that they cannot resolve, and each pass leaves that share.
    unresolved = min(abs(1 - float(residual) / (len(values) * noise)), 1.0)
    return moved * unresolved * unresolved / noise
