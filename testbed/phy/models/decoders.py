"""Deployed decoders: what a trained network is compiled to. They run without torch."""

from contextlib import suppress
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from firmware_interface.errors import InputError
from testbed.phy.models.graph import Graph, Step
from testbed.phy.models.storage import Arrays, under_prefix, with_prefix

_DENSE_ROWS = 4096
TRACED_ROWS = 512


@dataclass(frozen=True, eq=False)
class DecisionTable:
    """The message for each cell of a square grid over the I/Q plane. Its edge cells extend outwards for ever."""

    cells: NDArray[np.uint8]
    """(size, size), indexed by I then Q."""
    span: float
    """The grid covers -span to +span on both axes."""

    def decide(self, coordinates: NDArray[np.float32], messages: NDArray[np.int32]) -> None:
        """Fill `messages` (n,) from finite `coordinates` (n, 2)."""
        from testbed.phy.models.scoring import look_up  # a model that is only read or drawn needs no numba

        look_up(coordinates.ravel(), np.ascontiguousarray(self.cells), self.span, messages)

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

    def decide(self, coordinates: NDArray[np.float32], messages: NDArray[np.int32]) -> None:
        """Fill `messages` (n,) from finite `coordinates` (n, 2 * uses)."""
        from testbed.phy.models.scoring import rank_outputs

        for start in range(0, len(coordinates), _DENSE_ROWS):
            rows = slice(start, start + _DENSE_ROWS)
            values = self._last_inputs(coordinates[rows])
            rank_outputs(values, self.layers[-1], messages[rows], np.empty((2, len(values)), np.float32))

    def scores(self, coordinates: NDArray[np.float32]) -> NDArray[np.float32]:
        """Every output, (messages, n), for `coordinates` (n, 2 * uses)."""
        values = np.ones((self.layers[-1].shape[1], len(coordinates)), np.float32)
        values[:-1] = self._last_inputs(coordinates).T
        return self.layers[-1] @ values

    def _last_inputs(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        for layer in self.layers[:-1]:
            values = np.maximum(values @ layer[:, :-1].T + layer[:, -1], 0)
        return values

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

    def decide(self, coordinates: NDArray[np.float32], messages: NDArray[np.int32]) -> None:
        """Fill `messages` (n,) from finite `coordinates` (n, 2 * uses)."""
        for start in range(0, len(coordinates), TRACED_ROWS):
            rows = slice(start, start + TRACED_ROWS)
            messages[rows] = self.labels[self._outputs(coordinates[rows]).argmax(axis=1)]

    def scores(self, coordinates: NDArray[np.float32]) -> NDArray[np.float32]:
        """Every message's output, (messages, n), for `coordinates` (n, 2 * uses)."""
        scores = np.empty((len(self.labels), len(coordinates)), np.float32)
        for start in range(0, len(coordinates), TRACED_ROWS):
            rows = slice(start, start + TRACED_ROWS)
            scores[self.labels, rows] = self._outputs(coordinates[rows]).T
        return scores

    def _outputs(self, coordinates: NDArray[np.float32]) -> NDArray[np.float32]:
        return self.graph(np.resize(coordinates, TRACED_ROWS * coordinates.shape[1])).reshape(TRACED_ROWS, -1)[
            : len(coordinates)
        ]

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
    coordinates = np.ascontiguousarray(points, np.complex64).view(np.float32)
    return DenseDecoder((np.column_stack([coordinates, -np.sum(coordinates**2, axis=1) / 2]),))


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
