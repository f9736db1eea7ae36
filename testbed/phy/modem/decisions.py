"""Soft decisions for any constellation: the mean of what was sent, given what was received in white noise."""

import math

import numpy as np

from firmware_interface.samples import IQ
from testbed.phy.models.decoders import nearest_point_decoder
from testbed.phy.models.scoring import look_up, rank_outputs, weigh_outputs

_TABLE_CELLS = 128
_TABLE_ESN0_DB = (-3, 30)
_MOST_NATS = 300  # along each axis, so that the product of two likelihoods is never zero
_CLEAR_NATS = 4.0  # a codeword this far ahead of the next is the mean, to 2% of the distance between them


class SoftDecider:
    """One-use models look their answer up in a table, made when each whole dB of SNR is first met."""

    def __init__(self, points: IQ) -> None:
        self.uses = points.shape[1]
        self._points = points
        (self._layer,) = nearest_point_decoder(points).layers
        self._span = float(np.abs(points.view(np.float32)).max()) + 0.5
        self._tables: dict[int, IQ] = {}

    def decide(self, symbols: IQ, noise: float) -> None:
        """Replace `symbols`, flat and a whole number of messages long, by their soft decisions."""
        if self.uses > 1:
            self._decide_blocks(symbols.reshape(-1, self.uses), noise)
            return
        esn0_db = min(max(round(-10 * math.log10(noise)), _TABLE_ESN0_DB[0]), _TABLE_ESN0_DB[1])
        if esn0_db not in self._tables:
            self._tables[esn0_db] = self._tabulate(10 ** (-esn0_db / 10))
        look_up(symbols.view(np.float32), self._tables[esn0_db], self._span, symbols)

    def _tabulate(self, noise: float) -> IQ:
        """A point's likelihood is one factor for I times one for Q."""
        centres = (2 * np.arange(_TABLE_CELLS) + 1 - _TABLE_CELLS) * self._span / _TABLE_CELLS
        points = self._points[:, 0]
        nats = (centres[:, None] - np.array([[points.real], [points.imag]])) ** 2 / noise
        in_phase, quadrature = np.exp(np.maximum(nats.min(axis=2, keepdims=True) - nats, -_MOST_NATS))
        return ((in_phase * points) @ quadrature.T / (in_phase @ quadrature.T)).astype(np.complex64)

    def _decide_blocks(self, symbols: IQ, noise: float) -> None:
        coordinates, nats = symbols.view(np.float32), 2 / noise
        winners, tops = np.empty(len(coordinates), np.int32), np.empty((2, len(coordinates)), np.float32)
        rank_outputs(coordinates, self._layer, winners, tops)
        (close,) = np.nonzero(tops[0] - tops[1] < _CLEAR_NATS / nats)
        means = coordinates.take(close, axis=0)
        weigh_outputs(means, self._layer, tops[0].take(close), nats)
        symbols[:] = self._points.take(winners, axis=0)
        coordinates[close] = means
