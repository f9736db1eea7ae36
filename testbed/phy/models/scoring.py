"""Compiled loops that hold received symbols against every message of a model: by table, or by an affine layer.

A layer is (messages, width + 1), with the bias in the last column, and has an even number of rows. The loops run
across a block of symbols, two messages and four inputs at a time, which keeps the weights in vector registers.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from firmware_interface.compiling import LoopCompiler

Singles = NDArray[np.float32]
f32, i32 = np.float32, np.int32

_BLOCK = 256
_LOWEST = -3e38

_COMPILER = LoopCompiler(fastmath=True)


@_COMPILER.kernel
def look_up(coordinates: Singles, cells: NDArray[Any], span: float, found: NDArray[Any]) -> None:
    """Fill `found` (n,) from `cells` (size, size), a grid from -span to span, at `coordinates` (2 * n,), I then Q."""
    size, flat = len(cells), cells.reshape(cells.size)
    scale, middle, last = f32(size / (2 * span)), f32(size / 2), f32(size - 1)
    indices = np.empty(2 * _BLOCK, i32)
    # Two passes over each block, because the first then runs in vector registers.
    for start in range(0, len(found), _BLOCK):
        block, target = coordinates[2 * start : 2 * (start + _BLOCK)], found[start : start + _BLOCK]
        for k in range(len(block)):
            index = i32(min(max(block[k] * scale + middle, f32(0)), last))
            indices[k] = min(np.uint32(index), np.uint32(size - 1))  # even a NaN's cell lies in the table
        for k in range(len(target)):
            target[k] = flat[np.uint32(indices[2 * k] * size + indices[2 * k + 1])]


@_COMPILER.called_once
def _score_pair(columns: Singles, count: int, layer: Singles, message: int, scores: Singles) -> None:
    """scores[:2, :count] for `message` and the next. `columns` is (width + 3, _BLOCK), and ends in zeros."""
    width = layer.shape[1] - 1
    one, two = layer[message], layer[message + 1]
    first_bias, second_bias = one[width], two[width]
    for axis in range(0, width, 4):
        i, j, m = min(axis + 1, width), min(axis + 2, width), min(axis + 3, width)
        a, b, c, d, e, f, g, h = one[axis], one[i], one[j], one[m], two[axis], two[i], two[j], two[m]
        for k in range(count):
            w, x, y, z = columns[axis, k], columns[axis + 1, k], columns[axis + 2, k], columns[axis + 3, k]
            first, second = (scores[0, k], scores[1, k]) if axis else (first_bias, second_bias)
            scores[0, k] = first + a * w + b * x + c * y + d * z
            scores[1, k] = second + e * w + f * x + g * y + h * z


@_COMPILER.kernel
def rank_outputs(inputs: Singles, layer: Singles, winners: NDArray[np.int32], tops: Singles) -> None:
    """For each row of `inputs` (n, width), fill in the largest output's index, and the two largest in `tops` (2, n)."""
    width = inputs.shape[1]
    columns, scores = np.zeros((width + 3, _BLOCK), f32), np.empty((2, _BLOCK), f32)
    leaders, best, second = np.empty(_BLOCK, i32), np.empty(_BLOCK, f32), np.empty(_BLOCK, f32)
    for start in range(0, len(winners), _BLOCK):
        count = min(_BLOCK, len(winners) - start)
        for k in range(count):
            leaders[k], best[k], second[k] = 0, _LOWEST, _LOWEST
            for axis in range(width):
                columns[axis, k] = inputs[np.uint64(start + k), axis]
        for message in range(0, len(layer), 2):
            _score_pair(columns, count, layer, message, scores)
            for k in range(count):
                one, two, lead = scores[0, k], scores[1, k], best[k]
                higher = max(one, two)
                # Arithmetic, since a condition here becomes a masked store, which is ten times slower.
                leaders[k] = max(leaders[k], i32(i32(i32(message) + i32(two > one)) & i32(-i32(higher > lead))))
                best[k], second[k] = max(higher, lead), max(max(second[k], min(one, two)), min(higher, lead))
        for k in range(count):
            row = np.uint64(start + k)
            winners[row], tops[0, row], tops[1, row] = leaders[k], best[k], second[k]


@_COMPILER.kernel
def weigh_outputs(inputs: Singles, layer: Singles, best: Singles, nats: float) -> None:
    """Replace each row of `inputs` by the mean of the layer's weights under the softmax of `nats` times its outputs.

    `best` (n,) is each row's largest output.
    """
    width, slope = inputs.shape[1], f32(nats / 32)
    columns, sums = np.zeros((width + 3, _BLOCK), f32), np.zeros((width + 1, _BLOCK), f32)
    weights = np.empty((2, _BLOCK), f32)
    for start in range(0, len(best), _BLOCK):
        highest = best[start : start + _BLOCK]
        count = len(highest)
        for k in range(count):
            sums[width, k] = 0
            for axis in range(width):
                columns[axis, k], sums[axis, k] = inputs[np.uint64(start + k), axis], 0
        for message in range(0, len(layer), 2):
            _score_pair(columns, count, layer, message, weights)
            for k in range(count):
                # (1 + x/32)**32 is near enough to exp(x). The floor keeps it clear of slow subnormal numbers.
                one = max(f32(1) + slope * (weights[0, k] - highest[k]), f32(0.4))
                two = max(f32(1) + slope * (weights[1, k] - highest[k]), f32(0.4))
                for _ in range(5):
                    one, two = one * one, two * two
                weights[0, k], weights[1, k] = one, two
                sums[width, k] += one + two
            for axis in range(0, width, 2):
                a, b = layer[message, axis], layer[message + 1, axis]
                c, d = layer[message, axis + 1], layer[message + 1, axis + 1]
                for k in range(count):
                    one, two = weights[0, k], weights[1, k]
                    sums[axis, k] += a * one + b * two
                    sums[axis + 1, k] += c * one + d * two
        for k in range(count):
            for axis in range(width):
                inputs[np.uint64(start + k), axis] = sums[axis, k] / sums[width, k]
