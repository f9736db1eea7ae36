"""The channel and the noise of each subcarrier, from the known cells alone, so that no decision can bias them."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from firmware_interface.samples import IQ
from testbed.phy.modem.kernels import MIN_NOISE, Singles, called_once, clear, dot, inner, kernel, power
from testbed.phy.ofdm.layout import Cells

_PIECE = 32  # the most subcarriers that are smoothed together
_SHRINKAGE = 1.3  # a little more than Wiener's 1, since a coefficient's power is itself measured in noise
_POOLED_CELLS = 300  # a subcarrier's noise is averaged over this many cells, which gives it to 0.25 dB
_OUTLIER_SIGMAS = 5.0
_DEEPEST_FADE = 0.01  # the SNR below which a subcarrier is amplified no further


class SubcarrierFit(NamedTuple):
    channel: IQ
    """The complex gain of each column of the grid."""
    noise: Singles
    snr: float
    """The subcarriers' signal over their noise, each summed."""


@cache
def _smoothing_basis(centre: int) -> Singles:
    """Cosines over neighbouring subcarriers, one in each row. Row n stands for paths of a delay that grows with n."""
    size = math.ceil(centre / math.ceil(centre / _PIECE))
    return np.ascontiguousarray(fft.dct(np.eye(size), norm="ortho", axis=0), np.float32)


def fit_channel(grid: IQ, known: IQ, centre: int) -> SubcarrierFit:
    """Fit each subcarrier's gain and noise. `known` is what each cell sent, of unit size, or zero if unknown."""
    channel, noise = np.zeros(grid.shape[1], np.complex64), np.zeros(grid.shape[1], np.float32)
    return SubcarrierFit(channel, noise, _fit_channel(grid, known, centre, _smoothing_basis(centre), channel, noise))


@kernel
def _fit_channel(grid: IQ, known: IQ, centre: int, basis: Singles, channel: IQ, noise: Singles) -> float:
    size = len(channel)
    counts = np.empty(size, np.float32)
    clear(counts)
    for symbol in range(len(grid)):
        row, sent = grid[symbol], known[symbol]
        for column in range(size):
            channel[column] += row[column] * sent[column].conjugate()
            counts[column] += power(sent[column])
    for column in range(size):
        channel[column] *= np.float32(1) / max(counts[column], np.float32(1))
    for symbol in range(len(grid)):
        row, sent = grid[symbol], known[symbol]
        for column in range(size):
            noise[column] += power(row[column] - channel[column] * sent[column]) * power(sent[column])
    signal = total_noise = cells = 0.0
    for column in range(size):
        if counts[column]:
            noise[column] = max(noise[column] / (counts[column] - 1), MIN_NOISE)
            signal += power(channel[column]) - noise[column] / counts[column]
            total_noise += noise[column]
            cells += counts[column] / (2 * centre)
    typical = _pool_noise(noise, cells - 1, total_noise / (2 * centre))
    _smooth(channel, typical / cells, centre, basis)
    return max(signal / total_noise, MIN_NOISE)


@called_once
def _pool_noise(noise: Singles, freedom: float, typical: float) -> float:
    """Average each column's noise with its neighbours', unless it stands out, as under a tone. Returns the usual one.

    Empty columns come with zero, and leave with one.
    """
    ordinary, counted = np.empty(len(noise), np.float32), np.empty(len(noise), np.float32)
    for _ in range(3):
        limit = typical * (1 + _OUTLIER_SIGMAS * (1 / math.sqrt(freedom) + 1 / freedom))
        for column in range(len(noise)):
            counted[column] = 0 < noise[column] < limit
            ordinary[column] = counted[column] * noise[column]
        typical = dot(ordinary, counted) / dot(counted, counted)
    reach = int(_POOLED_CELLS / freedom / 2)
    total = count = 0.0
    for column in range(-reach, len(noise)):
        if column + reach < len(noise):
            total, count = total + ordinary[column + reach], count + counted[column + reach]
        if column > reach:
            total, count = total - ordinary[column - reach - 1], count - counted[column - reach - 1]
        if column >= 0 and counted[column]:
            noise[column] = max(total / count, MIN_NOISE)
        elif column >= 0 and not noise[column]:
            noise[column] = 1
    return typical


@called_once
def _smooth(channel: IQ, variance: float, centre: int, basis: Singles) -> None:
    """A Wiener filter across subcarriers, for the delay profile that the channel itself shows."""
    size = len(basis)
    per_side = -(-centre // size)
    firsts = np.empty(2 * per_side, np.int64)
    coefficients, profile = np.empty((len(firsts), size), np.complex64), np.empty(size, np.float32)
    clear(profile)
    for piece in range(len(firsts)):  # none spans the empty subcarrier
        firsts[piece] = min(piece % per_side * size, centre - size) + piece // per_side * (centre + 1)
        values = channel[firsts[piece] :]
        for order in range(size):
            total = np.complex64(0)
            for index in range(size):
                total += _scaled(values[index], basis[order, index])
            coefficients[piece, order] = total
            profile[order] += power(total) / np.float32(len(firsts))
    for piece in range(len(firsts)):
        values = channel[firsts[piece] : firsts[piece] + size]
        clear(values)
        for order in range(size):
            level = (profile[max(order - 1, 0)] + profile[order] + profile[min(order + 1, size - 1)]) / 3
            if level > _SHRINKAGE * variance:
                kept = _scaled(coefficients[piece, order], np.float32(1 - _SHRINKAGE * variance / level))
                for index in range(size):
                    values[index] += _scaled(kept, basis[order, index])


@inner
def _scaled(value: np.complex64, factor: np.float32) -> np.complex64:
    return np.complex64(complex(value.real * factor, value.imag * factor))


@inner
def inverse_gain(gain: np.complex64, noise: np.float32) -> np.complex64:
    """The inverse of a subcarrier's gain, limited in a deep fade."""
    return gain.conjugate() * (np.float32(1) / max(power(gain), np.float32(_DEEPEST_FADE) * noise))


@kernel
def equalise(
    grid: IQ,
    scrambling: IQ,
    cells: Cells,
    channel: IQ,
    noise: Singles,
    factors: Singles,
    symbols: IQ,
    variances: Singles,
) -> None:
    """Fill in what was sent in `cells`, which ascend, and each one's variance. `factors` scale each symbol's noise."""
    size = len(channel)
    inverses, column_variances = np.empty(size, np.complex64), np.empty(size, np.float32)
    for column in range(size):
        inverses[column] = inverse_gain(channel[column], noise[column])
        column_variances[column] = 1 / max(power(channel[column]) / noise[column], _DEEPEST_FADE)
    flat_grid, flat_scrambling, symbol = grid.reshape(-1), scrambling.reshape(-1), 0
    for index in range(len(cells)):
        cell = cells[index]
        while cell >= (symbol + 1) * size:
            symbol += 1
        place = np.uint64(cell - symbol * size)
        symbols[index] = flat_grid[cell] * flat_scrambling[cell].conjugate() * inverses[place]
        variances[index] = column_variances[place] * factors[np.uint64(symbol)]


@kernel
def gains_and_snrs(
    channel: IQ, noise: Singles, columns: NDArray[np.int64], gain: float, scaled: IQ, snr_db: Singles
) -> None:
    """Fill in the channel times `gain`, and the SNR, of these columns."""
    for index, column in enumerate(columns):
        scaled[index] = channel[column] * gain
        snr_db[index] = 10 * math.log10(max(power(channel[column]) / noise[column], np.float32(MIN_NOISE)))
