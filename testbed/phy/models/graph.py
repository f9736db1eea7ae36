"""A trained network as a list of array operations, which numpy runs without torch.

A stored graph is data: it can name only the operations below, which take the arguments of their torch namesakes.
docs/architecture.md says why it is not ONNX.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import scipy
from numpy.typing import NDArray

from firmware_interface.errors import InputError
from testbed.phy.models.storage import Arrays

INPUT = "input"
Array = NDArray[Any]


def _standardise(x: Array, mean: Array, variance: Array, weight: Any, bias: Any, eps: float) -> Array:
    return (x - mean) / np.sqrt(variance + eps) * (1 if weight is None else weight) + (0 if bias is None else bias)


def _layer_norm(x: Array, shape: list[int], weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Array:
    axes = tuple(range(-len(shape), 0))
    return _standardise(x, x.mean(axes, keepdims=True), x.var(axes, keepdims=True), weight, bias, eps)


def _gelu(x: Array, approximate: str = "none") -> Array:
    if approximate == "tanh":
        return x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2
    return x * scipy.special.ndtr(x)


def _reshape(x: Array, *shape: Any) -> Array:
    return x.reshape(*shape)


def _flatten(x: Array, start_dim: int = 0, end_dim: int = -1) -> Array:
    return x.reshape(*x.shape[:start_dim], -1, *x.shape[end_dim:][1:])


def _reduction(reduce: Callable[..., Array]) -> Callable[..., Array]:
    return lambda x, dim=None, keepdim=False: reduce(x, axis=dim, keepdims=keepdim)


OPERATIONS: dict[str, Callable[..., Array]] = {
    "linear": lambda x, weight, bias=None: x @ weight.T + (0 if bias is None else bias),
    "layer_norm": _layer_norm,
    "batch_norm": lambda x, mean, var, weight, bias, eps, **_: _standardise(x, mean, var, weight, bias, eps),
    "dropout": lambda x, *_, **__: x,
    "relu": lambda x, **_: np.maximum(x, 0),
    "leaky_relu": lambda x, negative_slope=0.01, **_: np.where(x > 0, x, negative_slope * x),
    "elu": lambda x, alpha=1.0, **_: np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0))),
    "silu": lambda x, **_: x * scipy.special.expit(x),
    "gelu": _gelu,
    "sigmoid": lambda x: scipy.special.expit(x),
    "softmax": lambda x, dim, **_: scipy.special.softmax(x, dim),
    "log_softmax": lambda x, dim, **_: scipy.special.log_softmax(x, dim),
    "cat": lambda parts, dim=0: np.concatenate(parts, dim),
    "getitem": lambda x, index: x[index],
    "reshape": _reshape,
    "view": _reshape,
    "flatten": _flatten,
    "unsqueeze": lambda x, dim: np.expand_dims(x, dim),
    "squeeze": lambda x, dim: x.squeeze(dim),
    "sum": _reduction(np.sum),
    "mean": _reduction(np.mean),
    "amax": _reduction(np.max),
    "add": np.add,
    "sub": np.subtract,
    "rsub": lambda x, other: other - x,
    "mul": np.multiply,
    "div": np.divide,
    "rdiv": lambda x, other: other / x,
    "pow": np.power,
    "neg": np.negative,
    **{name: getattr(np, name) for name in ("abs", "cos", "exp", "log", "matmul", "sin", "sqrt", "square", "tanh")},
}


class Step(msgspec.Struct, frozen=True):
    """One operation. An argument {"value": name} is an array; {"slice": [start, stop, step]} and "..." index."""

    result: str
    operation: str
    arguments: list[Any]
    options: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Graph:
    """Maps one row of features to one row of scores: the last step's result."""

    steps: list[Step]
    constants: Arrays

    def __call__(self, features: Array) -> NDArray[np.float32]:
        """(features,) to (scores,)."""
        values = {**self.constants, INPUT: features.astype(np.float32)[None]}

        def resolve(argument: Any) -> Any:
            if isinstance(argument, dict):
                return values[argument["value"]] if "value" in argument else slice(*argument["slice"])
            if isinstance(argument, list):
                return tuple(map(resolve, argument))
            return ... if argument == "..." else argument

        result = values[INPUT]
        for step in self.steps:
            try:
                options = {name: resolve(option) for name, option in step.options.items()}
                result = values[step.result] = OPERATIONS[step.operation](*resolve(step.arguments), **options)
            except (LookupError, TypeError, ValueError) as error:
                raise InputError(f"the network cannot run its {step.operation} step ({error!r})") from None
        return np.asarray(result, np.float32).ravel()
