"""Records what a torch network computes, as a graph that runs without torch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from firmware_interface.errors import InputError
from testbed.phy.models.graph import INPUT, OPERATIONS, Graph, Step
from testbed.phy.models.storage import Arrays


def trace(network: torch.nn.Module, examples: torch.Tensor) -> Graph:
    """Convert `network`, and check that the graph gives its scores for each of `examples` (count, features)."""
    network.eval()
    first = examples[:1].clone()
    with torch.no_grad():
        with _OperationRecorder(first) as recorder:
            network(first)
        # In reverse, so that a network that reads values out of its first row does not agree by chance.
        expected = network(examples.flip(0)).flip(0).numpy()
    graph = Graph(recorder.steps, recorder.constants)
    scores = np.stack([graph(features) for features in examples.numpy()])
    if scores.shape != expected.shape or not np.allclose(scores, expected, atol=1e-3 * abs(expected).max()):
        raise InputError(
            "the network cannot be deployed: its recorded steps give other scores than it does. "
            "It must do the same steps for every input, treat each row of a batch alone, and return its last result"
        )
    return graph


class _OperationRecorder(TorchFunctionMode):
    """Keeps the operations that depend on the input. Whatever else they use becomes a constant."""

    def __init__(self, features: torch.Tensor) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.constants: Arrays = {}
        self._names = {features: INPUT}
        self._constant_names: dict[torch.Tensor, str] = {}

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if self._depends_on_input([*args, *kwargs.values()]) and _holds_tensor(result):
            operation = func.__name__.strip("_")
            if operation not in OPERATIONS:
                raise InputError(
                    f"the network uses {operation}, which cannot be deployed: "
                    f"build it from {', '.join(sorted(OPERATIONS))}"
                )
            options = {name: self._describe(option) for name, option in kwargs.items()}
            self.steps.append(Step(f"step{len(self.steps)}", operation, self._describe(args), options))
            self._names[result] = self.steps[-1].result
        return result

    def _depends_on_input(self, argument: Any) -> bool:
        if isinstance(argument, list | tuple):
            return any(map(self._depends_on_input, argument))
        return isinstance(argument, torch.Tensor) and argument in self._names

    def _describe(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [self._describe(item) for item in argument]
        if argument is ...:
            return "..."
        if isinstance(argument, slice):
            return {"slice": [argument.start, argument.stop, argument.step]}
        if isinstance(argument, torch.Tensor):
            if argument in self._names:
                return {"value": self._names[argument]}
            name = self._constant_names.setdefault(argument, f"constant{len(self.constants)}")
            self.constants[name] = argument.detach().numpy().copy()
            return {"value": name}
        if not isinstance(argument, int | float | str | None):
            raise InputError(f"the network cannot be deployed with the argument {argument!r}: leave it out")
        return argument


def _holds_tensor(result: Any) -> bool:
    return any(map(_holds_tensor, result)) if isinstance(result, list | tuple) else isinstance(result, torch.Tensor)
