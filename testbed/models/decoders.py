"""Deployed decoders: what a trained network is compiled to. They run without torch."""

from contextlib import suppress
from dataclasses import dataclass

import msgspec
import numba
import numpy as np
from numpy.typing import NDArray

from firmware_interface.errors import InputError
from testbed.models.graph import Graph, Step
from testbed.models.storage import Arrays, under_prefix, with_prefix

_BLOCK = 256
_DENSE_ROWS = 4096
TRACED_ROWS = 512


@dataclass(frozen=True, eq=False)
class DecisionTable:
    """The message for each cell of a square grid over the I/Q plane. Its edge cells extend outwards for ever."""

    cells: NDArray[np.uint8]
    """(size, size), indexed by I then Q."""
    span: float
    """The grid covers -span to +span on both axes."""

    def decide(self, rails: NDArray[np.float32], messages: NDArray[np.int32]) -> None:
        """Fill `messages` (n,) from finite `rails` (n, 2)."""
        size = len(self.cells)
        _look_up(rails.reshape(-1), self.cells.reshape(-1), size, np.float32(size / (2 * self.span)), messages)

    def fits(self, order: int, uses: int) -> bool:
        square = self.cells.ndim == 2 and self.cells.shape[0] == self.cells.shape[1] > 0
        return square and uses == 1 and self.cells.dtype == np.uint8 and self.cells.max() < order and self.span > 0

    def relabelled(self, labels: NDArray[np.int64]) -> "DecisionTable":
        return DecisionTable(labels.astype(np.uint8)[self.cells], self.span)

    def describe(self) -> str:
        return f"decision table, {len(self.cells)} x {len(self.cells)}"

    def arrays(self) -> Arrays:
        return {"cells": self.cells, "span": np.array([self.span])}


@dataclass(frozen=True, eq=False)
class DenseDecoder:
    """Affine layers with ReLU between them. The largest output names the message."""

    layers: tuple[NDArray[np.float32], ...]
    """Each is (outputs, inputs + 1), with the bias in the last column."""

    def decide(self, rails: NDArray[np.float32], messages: NDArray[np.int32]) -> None:
        """Fill `messages` (n,) from finite `rails` (n, 2 * uses)."""
        for start in range(0, len(rails), _DENSE_ROWS):
            rows = slice(start, start + _DENSE_ROWS)
            values = rails[rows]
            for layer in self.layers[:-1]:
                values = np.maximum(values @ layer[:, :-1].T + layer[:, -1], 0)
            _largest_output(values, self.layers[-1], messages[rows])

    def fits(self, order: int, uses: int) -> bool:
        if not all(layer.ndim == 2 and layer.dtype == np.float32 and np.isfinite(layer).all() for layer in self.layers):
            return False
        widths = [2 * uses, *(len(layer) for layer in self.layers)]
        return bool(self.layers) and widths == [*(layer.shape[1] - 1 for layer in self.layers), order]

    def relabelled(self, labels: NDArray[np.int64]) -> "DenseDecoder":
        return DenseDecoder((*self.layers[:-1], self.layers[-1][np.argsort(labels)]))

    def describe(self) -> str:
        return f"dense layers of {', '.join(str(len(layer)) for layer in self.layers)}"

    def arrays(self) -> Arrays:
        return {f"layer{index}": layer for index, layer in enumerate(self.layers)}


@dataclass(frozen=True, eq=False)
class TracedDecoder:
    """A network's own operations, run by numpy on `TRACED_ROWS` symbols at a time."""

    graph: Graph
    labels: NDArray[np.int64]
    """The message that each of the network's outputs stands for."""

    def decide(self, rails: NDArray[np.float32], messages: NDArray[np.int32]) -> None:
        """Fill `messages` (n,) from finite `rails` (n, 2 * uses)."""
        for start in range(0, len(rails), TRACED_ROWS):
            rows = rails[start : start + TRACED_ROWS]
            scores = self.graph(np.resize(rows, TRACED_ROWS * rails.shape[1])).reshape(TRACED_ROWS, -1)
            messages[start : start + TRACED_ROWS] = self.labels[scores[: len(rows)].argmax(axis=1)]

    def fits(self, order: int, uses: int) -> bool:
        outputs = self.graph(np.ones(TRACED_ROWS * 2 * uses)).size
        return outputs == TRACED_ROWS * order and np.array_equal(np.sort(self.labels, axis=None), np.arange(order))

    def relabelled(self, labels: NDArray[np.int64]) -> "TracedDecoder":
        return TracedDecoder(self.graph, labels[self.labels])

    def describe(self) -> str:
        return f"traced network of {len(self.graph.steps)} steps"

    def arrays(self) -> Arrays:
        steps = np.frombuffer(msgspec.json.encode(self.graph.steps), np.uint8)
        return {"steps": steps, "labels": self.labels, **with_prefix("constants", self.graph.constants)}


CompiledDecoder = DecisionTable | DenseDecoder | TracedDecoder


def nearest_point_decoder(points: NDArray[np.complex64]) -> DenseDecoder:
    """The best decoder in white noise for `points` (order, uses)."""
    rails = np.ascontiguousarray(points, np.complex64).view(np.float32)
    return DenseDecoder((np.column_stack([rails, -np.sum(rails**2, axis=1) / 2]),))


def decoder_from_arrays(arrays: Arrays) -> CompiledDecoder:
    if arrays.keys() == {"cells", "span"} and arrays["span"].shape == (1,):
        return DecisionTable(arrays["cells"], float(arrays["span"][0]))
    if arrays.keys() >= {"steps", "labels"}:
        with suppress(msgspec.DecodeError):
            steps = msgspec.json.decode(arrays["steps"].tobytes(), type=list[Step])
            return TracedDecoder(Graph(steps, under_prefix("constants", arrays)), arrays["labels"])
    names = [f"layer{index}" for index in range(len(arrays))]
    if arrays.keys() != set(names):
        raise InputError("the model's compiled decoder is damaged: train it again")
    return DenseDecoder(tuple(arrays[name] for name in names))


@numba.njit(cache=True, nogil=True, fastmath=True)
def _look_up(
    rails: NDArray[np.float32], cells: NDArray[np.uint8], size: int, scale: np.float32, messages: NDArray[np.int32]
) -> None:
    middle, last = np.float32(size / 2), np.float32(size - 1)
    indices = np.empty(2 * _BLOCK, np.int32)
    # Two passes over each block, because the first then runs in vector registers.
    for start in range(0, len(messages), _BLOCK):
        block, decided = rails[2 * start : 2 * (start + _BLOCK)], messages[start : start + _BLOCK]
        for k in range(len(block)):
            indices[k] = np.int32(min(max(block[k] * scale + middle, np.float32(0)), last))
        for k in range(len(decided)):
            decided[k] = cells[np.uint32(indices[2 * k] * size + indices[2 * k + 1])]


@numba.njit(cache=True, nogil=True, fastmath=True)
def _largest_output(inputs: NDArray[np.float32], layer: NDArray[np.float32], messages: NDArray[np.int32]) -> None:
    """The argmax of an affine layer, vectorised across symbols, without ever storing the outputs."""
    width = inputs.shape[1]
    columns = np.zeros((width + 3, _BLOCK), np.float32)
    weights = np.zeros(width + 3, np.float32)
    scores, best = np.empty(_BLOCK, np.float32), np.empty(_BLOCK, np.float32)
    winners = np.empty(_BLOCK, np.int32)
    for start in range(0, len(messages), _BLOCK):
        count = min(_BLOCK, len(messages) - start)
        for k in range(count):
            for rail in range(width):
                columns[rail, k] = inputs[start + k, rail]
        for k in range(_BLOCK):
            best[k], winners[k] = -3e38, 0
        for message in range(len(layer)):
            for rail in range(width):
                weights[rail] = layer[message, rail]
            bias = layer[message, width]
            for k in range(_BLOCK):
                scores[k] = bias
            for rail in range(0, width, 4):
                a, b, c, d = weights[rail], weights[rail + 1], weights[rail + 2], weights[rail + 3]
                for k in range(_BLOCK):
                    scores[k] += (a * columns[rail, k] + b * columns[rail + 1, k]) + (
                        c * columns[rail + 2, k] + d * columns[rail + 3, k]
                    )
            for k in range(_BLOCK):
                winner, score, leader = winners[k], scores[k], best[k]
                winners[k] = np.int32(message) if score > leader else winner
                best[k] = score if score > leader else leader
        for k in range(count):
            messages[start + k] = winners[k]
