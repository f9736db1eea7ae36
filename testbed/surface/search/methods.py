"""A method is a function `(measure, layout, frequency_hz, budget, rng) -> pattern`, whether ours or the user's."""

import inspect
import traceback
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout, Pattern
from testbed.store.own_code import OwnCode, is_reference, own_code
from testbed.surface.search import baselines
from testbed.surface.search.fitting import channel_fit
from testbed.surface.search.readings import Measure

DEFAULT_METHOD = "channel-fit"
_BUILT_IN: dict[str, Callable[..., Pattern]] = {
    DEFAULT_METHOD: channel_fit,
    "far-field": baselines.far_field_sweep,
    "near-field": baselines.near_field_sweep,
    "greedy": baselines.element_greedy,
    "row-column": baselines.row_column_greedy,
    "sample-mean": baselines.conditional_sample_mean,
    "random": baselines.best_of_random,
}
METHODS = tuple(_BUILT_IN)
_PACKAGE = Path(__file__).parents[2]
_ARGUMENTS = ("measure", "layout", "frequency_hz", "budget", "rng")


@dataclass(frozen=True, eq=False)
class Method:
    name: str
    function: Callable[..., Any]
    code: OwnCode | None
    """The source of a method of the user's."""

    def __call__(
        self,
        measure: Measure,
        layout: PanelLayout,
        frequency_hz: float,
        budget: int,
        rng: np.random.Generator,
    ) -> Pattern:
        """Run the function, and return its pattern once that is checked."""
        try:
            returned = self.function(measure, layout, frequency_hz, budget, rng)
        except (InputError, OSError) as error:
            if self.code:  # the command line shows no traceback for these
                error.add_note(_users_frames(error))
            raise
        try:
            return layout.check_pattern(returned)
        except ValueError as error:
            raise InputError(
                f"the method {self.name} must return one pattern, an array of shape {layout.shape}, and returned "
                f"{_described(returned)}" + (f": {error}" if getattr(returned, "shape", ()) == layout.shape else "")
            ) from None


GivenMethod = str | Callable[..., Any]
"""One of `METHODS`, a function, or "file.py:name"."""
GivenMethods = Mapping[str, GivenMethod] | Iterable[GivenMethod]
"""Several methods, either by the names to show or under their own names."""


def search_method(method: GivenMethod, folder: str | Path = ".") -> Method:
    """The function `(measure, layout, frequency_hz, budget, rng) -> pattern` behind a method's name.

    A method of your own can call it with a part of its budget. `method` may also be a function, or "file.py:name" with
    the file in `folder`.
    """
    if isinstance(method, Method):
        return method
    if isinstance(method, str) and method in _BUILT_IN:
        return Method(method, _BUILT_IN[method], None)
    if not (callable(method) or is_reference(method)):
        raise InputError(
            f"method = {method!r:.80} is not one of {', '.join(METHODS)}, nor a function, nor one named as "
            '"file.py:name"'
        )
    code = own_code(method, "method", Path(folder))
    try:
        inspect.signature(code.function).bind(*_ARGUMENTS)
    except TypeError as error:
        raise InputError(f"the method {code.name} must take ({', '.join(_ARGUMENTS)}): {error}") from None
    return Method(code.name, code.function, code)


def named_methods(methods: GivenMethods) -> list[Method]:
    """The methods in the order given, each under a name of its own."""
    if isinstance(methods, Mapping):
        if not all(isinstance(name, str) and name.strip() for name in methods):
            raise InputError(f"methods has the keys {list(methods)!r:.80}: give each method's name as text")
        found = [replace(search_method(method), name=name) for name, method in methods.items()]
    elif isinstance(methods, str) or not isinstance(methods, Iterable):
        found = [search_method(methods)]
    else:
        found = [search_method(method) for method in methods]
    names = [method.name for method in found]
    if not names or len(set(names)) < len(names):
        raise InputError(
            f'methods has the names {names}: give one or more that differ, as in {{"mine": genetic, "ours": '
            f'"{DEFAULT_METHOD}"}}'
        )
    return found


def beside_ours(named: Iterable[str], ours: Collection[str] = METHODS) -> list[str]:
    """Return what a command's `--method` options stand for: all of `ours` run too, unless one of them is named."""
    named = list(named)
    return named if set(named) & set(ours) else [*ours, *named]


def _users_frames(error: BaseException) -> str:
    """The traceback from the method down to where it called this package."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = takewhile(lambda frame: not Path(frame.filename).is_relative_to(_PACKAGE), frames)
    return "In the method:\n" + "".join(traceback.format_list(list(own))).rstrip()


def _described(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} of shape {value.shape}"
    return "nothing" if value is None else f"a {type(value).__name__}"
