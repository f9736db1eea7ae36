"""Bit labels for learned points: the points that are most often confused should differ in the fewest bits."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import erfc

from firmware_interface.compiling import LoopCompiler

_SWAPS_PER_PAIR = 60
_STARTING_TEMPERATURES = (1.0, 0.3, 0.1)


def choose_labels(coordinates: NDArray[np.float32], sigma: float, rng: np.random.Generator) -> NDArray[np.int64]:
    """A distinct label for each of the points (order, 2 * uses), with few bit errors in noise of `sigma`."""
    order = len(coordinates)
    distances = np.linalg.norm(coordinates[:, None] - coordinates, axis=2).astype(float)
    np.fill_diagonal(distances, np.inf)
    confusion = erfc(np.minimum(distances / (np.sqrt(8) * sigma), 20))
    confusion = (confusion / confusion.sum(axis=1).mean()).round(9).astype(np.float32)
    hamming = np.bitwise_count(np.arange(order)[:, None] ^ np.arange(order)).astype(np.float32)
    swaps = min(_SWAPS_PER_PAIR * max(order, 32) ** 2, 1_500_000)
    candidates = []
    for temperature in _STARTING_TEMPERATURES:
        labels = _gray_by_position(coordinates)
        allowances = np.linspace(temperature * confusion.max(axis=1).mean() * 3, 0, swaps) * rng.exponential(size=swaps)
        _anneal(labels, confusion, hamming[:, labels].copy(), rng.integers(order, size=(swaps, 2)), allowances)
        candidates.append(labels)
    return min(candidates, key=lambda labels: float(np.sum(confusion * hamming[labels][:, labels])))


def _gray_by_position(coordinates: NDArray[np.float32]) -> NDArray[np.int64]:
    """Cut the points into strips along I and sort each along Q, then label that grid as QAM is."""
    order = len(coordinates)
    strips = np.argsort(coordinates[:, 0]).reshape(2 ** (order.bit_length() // 2), -1)
    grid = np.take_along_axis(strips, np.argsort(coordinates[strips, 1], axis=1), axis=1)
    row, column = np.indices(grid.shape)
    labels = np.empty(order, np.int64)
    labels[grid] = (row ^ (row >> 1)) * grid.shape[1] + (column ^ (column >> 1))
    return labels


@LoopCompiler(fastmath=True).kernel
def _anneal(
    labels: NDArray[np.int64],
    confusion: NDArray[np.float32],
    differing_bits: NDArray[np.float32],
    pairs: NDArray[np.int64],
    allowances: NDArray[np.float64],
) -> None:
    """Swap the labels of each pair of points, unless the cost rises by more than that swap's allowance.

    `differing_bits[label, point]` compares any label with the one that a point now has.
    """
    for swap in range(len(pairs)):
        a, b = pairs[swap, 0], pairs[swap, 1]
        from_a, from_b = differing_bits[labels[a]], differing_bits[labels[b]]
        rise = 2 * confusion[a, b] * from_a[b]
        for point in range(len(labels)):
            rise += (confusion[a, point] - confusion[b, point]) * (from_b[point] - from_a[point])
        if rise < allowances[swap]:
            labels[a], labels[b] = labels[b], labels[a]
            for row in differing_bits:
                row[a], row[b] = row[b], row[a]
