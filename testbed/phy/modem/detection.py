"""Finding preambles, whatever their level and carrier offset.

Each sample is multiplied by the conjugate of the one a symbol before, which turns a carrier offset into a constant
phase. The products are cut to unit size and correlated with the preamble's steps. On noise, tones or payload of any
level the score is then exponential with mean 1, so one threshold serves everywhere.
"""

import numpy as np
from numpy.typing import NDArray

from firmware_interface.samples import IQ
from testbed.phy.modem.framing import GOLAY_DELAYS, GOLAY_SIGNS, PREAMBLE_SYMBOLS
from testbed.phy.modem.kernels import (
    TINY,
    Reals,
    Singles,
    add_scaled,
    angle_turns,
    average,
    called_once,
    clear,
    inner,
    kernel,
    power,
)

ShortIQ = NDArray[np.int16]  # I and Q interleaved; short integers correlate three times as fast as floats

THRESHOLD = 11.0  # a clean preamble scores 256; noise passes once in 60,000 samples and then fails the header
_UNIT = 127  # the size of each product as an integer, at which a whole preamble's sum just fits in int16
_CHUNK_SYMBOLS = 2048  # the working arrays stay in cache
_DC_SYMBOLS = 32  # short, so that a strong burst does not leave its mean on a weak neighbour


@called_once
def _load_without_dc(iq: IQ, first: int, scale: float, block: int, samples: IQ) -> None:
    """samples[n] = iq[first + n] less its local mean, and zero outside the capture."""
    clear(samples)
    stop = min(first + len(samples), len(iq))
    for start in range(max(first, 0), stop, block):
        source, target = iq[start : min(start + block, stop)], samples[start - first :]
        mean = average(source)
        for index in range(len(source)):
            target[index] = (source[index] - mean) * np.float32(scale)


@inner  # as a part of its caller it would not vectorise
def _unit_steps(samples: IQ, sps: int, products: IQ, steps: ShortIQ) -> None:
    """The phase step into the symbol centred on each of samples[sps + sps // 2 :], averaged over a symbol.

    Overwrites `samples`.
    """
    later, sums = samples[sps:], samples[: len(steps) // 2]
    for index in range(len(later)):
        products[index] = later[index] * samples[index].conjugate()
    middle, last = products[1:], products[sps // 2 * 2 :]
    for index in range(len(sums)):
        sums[index] = (products[index] + last[index]) * np.float32(0.5) + middle[index]
    for offset in range(2, sps // 2 * 2):
        add_scaled(sums, np.complex64(1), products[offset:])
    for index in range(len(sums)):
        scale = np.float32(_UNIT) / np.sqrt(power(sums[index]) + np.float32(TINY))
        steps[2 * index], steps[2 * index + 1] = np.int32(sums[index].real * scale), np.int32(sums[index].imag * scale)


@called_once
def _correlate_golay(steps: ShortIQ, stride: int, scratch: ShortIQ) -> None:
    """Correlate `steps` with the preamble's Golay sequence, in place. The last 255 * stride are left unfinished."""
    count, partner = len(steps), scratch[1]
    for index in range(count):
        partner[index] = steps[index]
    for stage in range(len(GOLAY_DELAYS)):
        shift, sign = GOLAY_DELAYS[stage] * stride, np.int16(GOLAY_SIGNS[stage])
        count -= shift
        later, partner = partner[shift:], scratch[stage % 2]
        for index in range(count):
            value, delayed = steps[index], sign * later[index]
            steps[index], partner[index] = value + delayed, value - delayed


@called_once
def _combine_repeats(sums: ShortIQ, stride: int, signs: Singles, total: ShortIQ) -> None:
    """In place, the signed mean of the correlations that lie `stride` apart. `total` is scratch."""
    count = len(sums) - (len(signs) - 1) * stride
    clear(total)
    for repeat in range(len(signs)):
        later, weight = sums[repeat * stride :], signs[repeat] / np.float32(len(signs))
        for index in range(count):
            total[index] += np.int16(weight * np.float32(later[index]))
    for index in range(count):
        sums[index] = total[index]


@inner
def _score(sums: ShortIQ, index: int) -> np.int32:
    return np.int32(sums[2 * index] * sums[2 * index] + sums[2 * index + 1] * sums[2 * index + 1])


@kernel
def find_preambles(iq: IQ, scale: float, sps: int, signs: Singles) -> Reals:
    """(candidates, 2): the sample at the first symbol, and the carrier offset in turns a symbol, modulo 1.

    `scale` brings the capture's peak near 1. `signs` are those of the preamble's repeats.
    """
    reach, chunk = PREAMBLE_SYMBOLS * sps * len(signs), _CHUNK_SYMBOLS * sps * len(signs)
    least = THRESHOLD * PREAMBLE_SYMBOLS * _UNIT * _UNIT / len(signs)
    candidates = np.empty((len(iq) // reach + 1, 2), np.float64)
    waves = np.empty((2, chunk + reach + 2 * sps), np.complex64)
    scratch = np.empty((3, 2 * waves.shape[1]), np.int16)
    found, best = 0, np.int32(0)
    for first in range(0, len(iq) - reach, chunk):
        count = min(chunk, len(iq) - reach - first)
        samples, sums = waves[0][: count + reach + 2 * sps], scratch[2][: 2 * (count + reach)]
        _load_without_dc(iq, first - sps - sps // 2, scale, _DC_SYMBOLS * sps, samples)
        _unit_steps(samples, sps, waves[1], sums)
        _correlate_golay(sums, 2 * sps, scratch)
        if len(signs) > 1:
            _combine_repeats(sums, 2 * PREAMBLE_SYMBOLS * sps, signs, scratch[0])
        for start in range(0, count, reach):
            block, highest = sums[2 * start :], np.int32(0)
            for index in range(min(reach, count - start)):
                highest = max(highest, _score(block, index))
            if highest < least:
                continue
            peak = np.int64(0)
            while _score(block, peak) < highest:
                peak += 1
            # Within a preamble's length only the best peak stands: the others are its sidelobes.
            if found == 0 or first + start + peak - candidates[found - 1, 0] >= reach:
                found += 1
            elif highest <= best:
                continue
            best = highest
            candidates[found - 1, 0] = first + start + peak
            candidates[found - 1, 1] = angle_turns(complex(block[2 * peak], block[2 * peak + 1])) - 0.25
    return candidates[:found]
