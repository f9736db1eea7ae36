"""How every loop of the simulator and the modem is compiled by numba. A first run waits for it, so it is kept short.

Compiled code avoids array expressions, slice assignments and numpy's functions other than `np.empty`, each of which
takes up to half a second to compile. Python makes the arrays that a loop returns, or that must start as zeros.
"""

import gc
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event

Function = Callable[..., Any]

# numba compiles its own helpers, such as np.empty and max, once for each set of options, so all kernels have the same.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "forceinline": True}
_KERNELS: set[Function] = set()


class LoopCompiler:
    """Three decorators. `fastmath` is numba's option: the liberties that it may take with rounding."""

    def __init__(self, fastmath: bool | set[str]) -> None:
        self._options: dict[str, Any] = _OPTIONS | {"fastmath": fastmath}

    def kernel(self, function: Function) -> Function:
        """For a function that Python calls. It is cached on disk, and runs without the GIL."""
        _KERNELS.add(function)
        return numba.njit(function, cache=True, nogil=True, **self._options)

    def inner(self, function: Function) -> Function:
        """For a function that only compiled code calls. It is compiled once, and then inlined in each caller.

        One that was not inlined would exist twice, rounded differently: the run that compiles would call one copy, and
        later runs the other.
        """
        options: dict[str, Any] = self._options | {"no_cpython_wrapper": True}
        return numba.njit(function, **options)

    def called_once(self, function: Function) -> Function:
        """For a long function that a kernel calls in one place. It is compiled only as a part of that kernel."""
        return numba.njit(function, inline="always", **self._options)


class _CollectorPause(event.Listener):
    """Holds Python's garbage collector while one of our kernels compiles, where it would take an eighth of the time."""

    def __init__(self) -> None:
        self._paused_for: object = None

    def on_start(self, compilation: Any) -> None:
        dispatcher = compilation.data["dispatcher"]
        if dispatcher.py_func in _KERNELS and gc.isenabled():
            self._paused_for = dispatcher
            gc.disable()

    def on_end(self, compilation: Any) -> None:
        if compilation.data["dispatcher"] is self._paused_for:
            self._paused_for = None
            gc.enable()


event.register("numba:compile", _CollectorPause())
