"""The receiver's DC and the IQ images of both radios, fitted on the training and the header.

The transmitter's leakage needs no fit: it falls on the empty subcarrier. A *mix* is the three weights of a sample, its
conjugate and a constant, as in `OfdmLock.mix`.
"""

import math

import numpy as np
from numpy.typing import NDArray

from firmware_interface.samples import IQ
from testbed.phy.modem.kernels import Singles, add_scaled, called_once, clear, correlate, inner, kernel, power
from testbed.phy.ofdm.channel import SubcarrierFit, inverse_gain

Products = NDArray[np.complex128]

_RECEIVED, _RX_IMAGE, _DC, _TX_IMAGE = range(4)
_IMAGE_SPREAD = 0.1  # the prior standard deviation of an image's amplitude. That of DC is 1, the burst's own level
_EVIDENCE = 4.0  # the energy that an image must explain to be believed, in units of the noise
# Without a carrier offset or echoes the two images look alike, and a fit to the noise between them would make both
# large. So the second counts only if it differs from the first by this many times the noise.
_DISTINCT = 10.0
_DC_SHARE = 0.01  # DC counts as falling on a subcarrier that gets this share of its power


def with_receiver_terms(mix: IQ) -> IQ:
    """Three mixes, (3, 3): `mix` itself, the one that gives its conjugate, and the one that gives a constant."""
    scale, _, constant = mix.tolist()
    return np.array([mix, [0, scale, constant.conjugate()], [0, 0, 1]], np.complex64)


def fit_impairments(grids: IQ, mixes: IQ, known: IQ, fit: SubcarrierFit, centre: int) -> tuple[IQ, complex]:
    """Take the receiver's image and DC and the transmitter's image off the first of `grids`, which `mixes` made.

    Returns the mix that cancels the receiver's two faults, and the complex gain of the transmitter's image.
    """
    mix = mixes[0].copy()
    tx_image = _fit_terms(grids, mixes, known, fit.channel, fit.noise, centre, mix)
    if tx_image:
        remove_tx_image(grids[0], tx_image, fit.channel, fit.noise, centre)
    return mix, tx_image


@kernel
def _fit_terms(grids: IQ, mixes: IQ, known: IQ, channel: IQ, noise: Singles, centre: int, mix: IQ) -> complex:
    """Least squares, taking in one term at a time. The receiver's terms come off `mix` and the first grid."""
    products = _products(grids, known, channel, noise, centre)
    products[_DC, _DC] += 1
    products[_RX_IMAGE, _RX_IMAGE] += 1 / _IMAGE_SPREAD**2
    products[_TX_IMAGE, _TX_IMAGE] += 1 / _IMAGE_SPREAD**2
    _eliminate(products, np.int64(_DC))
    first, second = np.int64(_RX_IMAGE), np.int64(_TX_IMAGE)
    if _evidence(products, second) > _evidence(products, first):
        first, second = second, first
    for term, least_energy in ((first, 0.0), (second, _DISTINCT * 2 * centre * grids.shape[1])):
        if _evidence(products, term) > _EVIDENCE and products[term, term].real > least_energy:
            _eliminate(products, term)
        else:  # its weight is zero, and stays so when the other is taken in
            products[term, _RECEIVED] = products[term, first] = products[term, second] = 0
    for plane in range(_RX_IMAGE, _DC + 1):
        weight = np.complex64(-products[plane, _RECEIVED])
        add_scaled(mix, weight, mixes[plane])
        add_scaled(grids[_RECEIVED].reshape(-1), weight, grids[plane].reshape(-1))
    return complex(products[_TX_IMAGE, _RECEIVED])


@inner
def _evidence(products: Products, term: int) -> float:
    return float(power(products[term, _RECEIVED]) / products[term, term].real)


@inner
def _eliminate(products: Products, term: int) -> None:
    """A step of Gauss-Jordan elimination, after which the terms taken in have their weights in the first column."""
    scale = 1 / products[term, term].real
    for column in range(4):
        products[term, column] *= scale
    for row in range(4):
        share = products[row, term] * (row != term)
        for column in range(4):
            products[row, column] -= share * products[term, column]


@called_once
def _products(grids: IQ, known: IQ, channel: IQ, noise: Singles, centre: int) -> Products:
    """The inner products, (4, 4), of the three grids and the transmitter's image, less what the channel explains."""
    symbols, width = grids.shape[1], 2 * centre + 1
    terms, means = np.empty((4, symbols, width), np.complex64), np.empty(width, np.complex64)
    weights, quietest = np.empty(width, np.float32), np.float32(1)
    for column in range(width):
        quietest = min(quietest, noise[column])
    for column in range(width):  # where the DC falls, its own error has passed for noise
        has_dc = power(grids[_DC, 0, column]) > _DC_SHARE * grids.shape[2]
        weights[column] = 1 / math.sqrt(quietest if has_dc else noise[column])
    for symbol in range(symbols):
        for column in range(width):
            terms[_TX_IMAGE, symbol, column] = channel[column] * known[symbol, width - 1 - column].conjugate()
    for term in range(4):
        clear(means)
        for symbol in range(symbols):
            row, sent = terms[term, symbol], known[symbol]
            source = grids[term, symbol] if term != _TX_IMAGE else row
            for column in range(width):
                row[column] = source[column] * sent[column].conjugate() * weights[column]
                means[column] += row[column] * np.float32(1 / symbols)
        for symbol in range(symbols):
            row = terms[term, symbol]
            for column in range(width):
                row[column] -= means[column]
    products, flat = np.empty((4, 4), np.complex128), terms.reshape(4, -1)
    for first in range(4):
        for second in range(first + 1):
            products[first, second] = correlate(flat[second], flat[first])
            products[second, first] = products[first, second].conjugate()
    return products


@kernel
def remove_tx_image(grid: IQ, image: complex, channel: IQ, noise: Singles, centre: int) -> None:
    """Each subcarrier carries `image` times the conjugate of what was sent on its mirror."""
    width = 2 * centre + 1
    leaks, mirrored = np.empty(width, np.complex64), np.empty(width, np.complex64)
    for column in range(width):
        mirror = width - 1 - column
        leaks[column] = image * channel[column] * inverse_gain(channel[mirror], noise[mirror]).conjugate()
    for row in grid:
        for column in range(width):
            mirrored[column] = row[np.uint64(width - 1 - column)].conjugate()
        for column in range(width):
            row[column] -= leaks[column] * mirrored[column]
