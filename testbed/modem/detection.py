"""Finding preambles, whatever their level and carrier offset.

Each sample is multiplied by the conjugate of the one a symbol before, which turns a carrier offset into a constant
phase. The products are cut to unit size and correlated with the preamble's steps. On noise, tones or payload of any
level the score is then exponential with mean 1, so one threshold serves everywhere.
"""

import numpy as np
from numpy.typing import NDArray

from firmware_interface.samples import IQ
from testbed.modem.framing import GOLAY_DELAYS, GOLAY_SIGNS, PREAMBLE_SYMBOLS
from testbed.modem.kernels import TINY, Singles, angle_turns, inner, kernel, power

THRESHOLD = 11.0  # a clean preamble scores 256; noise passes once in 60,000 samples and then fails the header
_CHUNK_SYMBOLS = 2048  # the working arrays stay in cache
_DC_SYMBOLS = 32  # short, so that a strong burst does not leave its mean on a weak neighbour


@inner
def _load_without_dc(iq: IQ, first: int, scale: float, block: int, samples: IQ) -> None:
    """samples[n] = iq[first + n] less its local mean, and zero outside the capture."""
    for index in range(len(samples)):
        samples[index] = 0
    stop = min(first + len(samples), len(iq))
    for start in range(max(first, 0), stop, block):
        source, target = iq[start : min(start + block, stop)], samples[start - first :]
        mean = np.complex64(0)
        for index in range(len(source)):
            mean += source[index]
        mean *= np.float32(1 / len(source))
        for index in range(len(source)):
            target[index] = (source[index] - mean) * np.float32(scale)


@inner
def _unit_steps(samples: IQ, sps: int, products: IQ, steps: IQ) -> None:
    """steps[n]: the phase step into the symbol centred on samples[n + sps + sps // 2], averaged over a symbol."""
    later = samples[sps:]
    for index in range(len(later)):
        products[index] = later[index] * samples[index].conjugate()
    last = products[sps // 2 * 2 :]
    for index in range(len(steps)):
        steps[index] = (products[index] + last[index]) * np.float32(0.5)
    for offset in range(1, sps // 2 * 2):
        middle = products[offset:]
        for index in range(len(steps)):
            steps[index] += middle[index]
    for index in range(len(steps)):
        steps[index] *= np.float32(1) / np.sqrt(power(steps[index]) + np.float32(TINY))


@inner
def _correlate_golay(steps: Singles, stride: int, scratch: Singles) -> None:
    """In place, on interleaved I and Q. The last 255 * stride values are left unfinished."""
    count, partner = len(steps), steps
    for stage in range(len(GOLAY_DELAYS)):
        shift, sign = GOLAY_DELAYS[stage] * stride, np.float32(GOLAY_SIGNS[stage])
        count -= shift
        later, difference = partner[shift:], scratch[stage % 2]
        for index in range(count):
            value, delayed = steps[index], sign * later[index]
            steps[index] = value + delayed
            difference[index] = value - delayed
        partner = difference


@kernel
def find_preambles(iq: IQ, scale: float, sps: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Each candidate's first symbol (sample index) and its carrier offset (turns a symbol, modulo 1).

    `scale` brings the capture's peak near 1.
    """
    reach = PREAMBLE_SYMBOLS * sps
    starts = np.empty(len(iq) // reach + 1, np.int64)
    offsets = np.empty(len(starts), np.float64)
    samples = np.empty(_CHUNK_SYMBOLS * sps + reach + 2 * sps, np.complex64)
    products, buffer = np.empty(len(samples), np.complex64), np.empty(len(samples), np.complex64)
    scratch = np.empty((2, 2 * len(samples)), np.float32)
    threshold = np.float32(THRESHOLD * PREAMBLE_SYMBOLS)
    found, best = 0, threshold
    for first in range(0, len(iq) - reach, _CHUNK_SYMBOLS * sps):
        count = min(_CHUNK_SYMBOLS * sps, len(iq) - reach - first)
        steps, loaded = buffer[: count + reach], samples[: count + reach + 2 * sps]
        _load_without_dc(iq, first - sps - sps // 2, scale, _DC_SYMBOLS * sps, loaded)
        _unit_steps(loaded, sps, products, steps)
        _correlate_golay(steps.view(np.float32), 2 * sps, scratch)
        for start in range(0, count, reach):
            block = steps[start : min(start + reach, count)]
            hits = np.int32(0)
            for index in range(len(block)):
                hits = np.int32(hits + (power(block[index]) > threshold))
            for index in range(len(block) if hits else 0):
                score, position = power(block[index]), first + start + index
                if score <= threshold:
                    continue
                # Within a preamble's length only the best peak stands: the others are its sidelobes.
                if found == 0 or position - starts[found - 1] >= reach:
                    found += 1
                elif score <= best:
                    continue
                best = score
                starts[found - 1] = position
                offsets[found - 1] = angle_turns(complex(block[index])) - 0.25
    return starts[:found], offsets[:found]
