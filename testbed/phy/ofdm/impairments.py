"""The receiver's DC and the IQ images of both radios, fitted on the training and the header.

The transmitter's leakage needs no fit: it falls on the empty subcarrier.
"""

import numpy as np

from firmware_interface.samples import IQ
from testbed.phy.modem.kernels import Singles, correlate, kernel
from testbed.phy.ofdm.channel import inverse

# The weights' precision before they are measured: an image is near -26 dB, and DC may be as strong as the burst.
_PRIORS = np.diag([400.0, 1.0, 400.0])


def with_receiver_terms(mix: IQ) -> IQ:
    """(3, 3): `mix`, then those that give the conjugate of its samples, and a constant."""
    scale, _, constant = mix.tolist()
    return np.array([mix, [0, scale, constant.conjugate()], [0, 0, 1]], np.complex64)


def fit_impairments(grids: IQ, mixes: IQ, known: IQ, channel: IQ, noise: Singles, centre: int) -> tuple[IQ, complex]:
    """The mix without the receiver's image and DC, and the transmitter's image. `mixes` made `grids`."""
    products = _products(grids, known, channel, noise, centre)
    rx_image, dc, tx_image = np.linalg.solve(products[1:, 1:] + _PRIORS, products[1:, 0]).tolist()
    return mixes[0] - rx_image * mixes[1] - dc * mixes[2], tx_image


@kernel
def _products(grids: IQ, known: IQ, channel: IQ, noise: Singles, centre: int) -> IQ:
    """(4, 4): between the three grids and the transmitter's image, each less what the channel could explain."""
    symbols, width = grids.shape[1], 2 * centre + 1
    terms, means = np.empty((4, symbols, width), np.complex64), np.empty(width, np.complex64)
    for symbol in range(symbols):
        for column in range(width):
            terms[3, symbol, column] = channel[column] * known[symbol, width - 1 - column].conjugate()
    for term in range(4):
        means[:] = 0
        for symbol in range(symbols):
            row, sent = terms[term, symbol], known[symbol]
            source = grids[term, symbol] if term < 3 else row
            for column in range(width):
                row[column] = source[column] * sent[column].conjugate() * (np.float32(1) / np.sqrt(noise[column]))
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
        leaks[column] = image * channel[column] * inverse(channel[mirror], noise[mirror]).conjugate()
    for row in grid:
        for column in range(width):
            mirrored[column] = row[np.uint64(width - 1 - column)].conjugate()
        for column in range(width):
            row[column] -= leaks[column] * mirrored[column]
