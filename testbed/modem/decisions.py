"""Soft decisions for any constellation: the mean of what was sent, given what was received in white noise."""

import math

import numpy as np

from firmware_interface.samples import IQ
from testbed.modem.kernels import Singles, kernel

_TABLE_CELLS = 128
_TABLE_ESN0_DB = (-3, 30)
_SCORES_AT_ONCE = 1 << 16  # stays in cache


class SoftDecider:
    """One-use models look their answer up in a table, made when each whole dB of SNR is first met."""

    def __init__(self, points: IQ) -> None:
        self.uses = points.shape[1]
        self._points = points.view(np.float32)
        self._energies = np.sum(self._points**2, axis=1)
        self._points_and_one = np.vstack([self._points.T, np.ones(len(points), np.float32)])
        self._span = float(np.abs(self._points).max()) + 0.5
        self._tables: dict[int, IQ] = {}

    def decide(self, received: IQ, noise: float, means: IQ) -> None:
        """Fill `means` from `received`, both flat and a whole number of messages long."""
        if self.uses > 1:
            self._compute(received, noise, means)
            return
        esn0_db = min(max(round(-10 * math.log10(noise)), _TABLE_ESN0_DB[0]), _TABLE_ESN0_DB[1])
        if esn0_db not in self._tables:
            centres = (2 * np.arange(_TABLE_CELLS) + 1 - _TABLE_CELLS) * self._span / _TABLE_CELLS
            table = (centres[:, None] + 1j * centres).astype(np.complex64).ravel()
            self._compute(table, 10 ** (-esn0_db / 10), table)
            self._tables[esn0_db] = table
        _look_up(received.view(np.float32), self._tables[esn0_db], self._span, means)

    def _compute(self, received: IQ, noise: float, means: IQ) -> None:
        source, target = (array.view(np.float32).reshape(-1, 2 * self.uses) for array in (received, means))
        slopes, biases = self._points * (2 / noise), self._energies / noise
        step = _SCORES_AT_ONCE // len(self._points)
        for first in range(0, len(source), step):
            scores = slopes @ source[first : first + step].T
            _to_weights(scores, biases)
            sums = self._points_and_one @ scores
            target[first : first + step] = (sums[:-1] / sums[-1]).T


@kernel
def _to_weights(scores: Singles, biases: Singles) -> None:
    """Turn each column of `scores - biases` (points, messages) from log-likelihoods to weights, the largest 1."""
    best = np.empty(scores.shape[1], np.float32)
    for index in range(len(best)):
        best[index] = scores[0, index] - biases[0]
    for point in range(len(scores)):
        bias = biases[point]
        for index in range(len(best)):
            best[index] = max(best[index], scores[point, index] - bias)
    for point in range(len(scores)):
        bias = biases[point]
        for index in range(len(best)):
            # (1 + x/32)**32 is near enough to exp(x). The floor keeps it clear of slow subnormal numbers.
            weight = max(np.float32(1) + (scores[point, index] - bias - best[index]) / np.float32(32), np.float32(0.4))
            for _ in range(5):
                weight *= weight
            scores[point, index] = weight


@kernel
def _look_up(rails: Singles, table: IQ, span: float, means: IQ) -> None:
    cells = np.empty(len(rails), np.int32)
    scale, middle = np.float32(_TABLE_CELLS / (2 * span)), np.float32(_TABLE_CELLS / 2)
    for index in range(len(rails)):
        cells[index] = min(max(rails[index] * scale + middle, np.float32(0)), np.float32(_TABLE_CELLS - 1))
    for index in range(len(means)):
        # The remainder costs nothing, and keeps even a NaN's cell inside the table.
        means[index] = table[np.uint64((cells[2 * index] * _TABLE_CELLS + cells[2 * index + 1]) % _TABLE_CELLS**2)]
