"""Turns numpy's numbers into Python's where they come in.

Left as they are, a `float32` would round a carrier to 512 Hz in every sum, a `uint8` would wrap, and no record could
hold either.
"""

import functools
import inspect
from collections.abc import Callable
from itertools import starmap
from typing import Any, ParamSpec, TypeVar

import msgspec
import numpy as np

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def plain_number(value: Any) -> Any:
    """Python's own value for a numpy scalar or an array of no dimensions. Anything else stays as it is."""
    return value.item() if isinstance(value, np.generic | np.ndarray) and value.ndim == 0 else value


def plain_values(value: Any) -> Any:
    """The same at any depth of tables and lists, with arrays as lists."""
    if type(value) in (float, int, str, bool):  # nearly every value, and a sweep converts a whole rig for each point
        return value
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_values(item) for item in value]
    return plain_number(value)


def make_fields_plain(settings: msgspec.Struct) -> None:
    """For the `__post_init__` of a frozen struct whose fields are numbers, or tuples of them."""
    for name in settings.__struct_fields__:
        value = plain_values(getattr(settings, name))
        msgspec.structs.force_setattr(settings, name, tuple(value) if isinstance(value, list) else value)


def takes_numpy_numbers(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`function`, given Python's numbers for numpy's, and a list for a 1-D array where it does not ask for numpy's."""
    parameters = enumerate(inspect.signature(function).parameters.values())
    asks_for_array = {key for place, one in parameters if "numpy" in str(one.annotation) for key in (place, one.name)}

    def plain_argument(key: int | str, value: Any) -> Any:
        if key in asks_for_array:
            return value
        if type(value) in (tuple, list):
            return type(value)(map(plain_number, value))
        return value.tolist() if isinstance(value, np.ndarray) and value.ndim == 1 else plain_number(value)

    @functools.wraps(function)
    def with_plain_numbers(*arguments: Any, **keywords: Any) -> Result:
        keywords = {name: plain_argument(name, value) for name, value in keywords.items()}
        return function(*starmap(plain_argument, enumerate(arguments)), **keywords)

    return with_plain_numbers
