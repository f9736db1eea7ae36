"""Tells a request that is still compiling from one whose device hangs. A slow host's first run takes minutes."""

import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache


def after_each_compilation(notify: Callable[[], None]) -> AbstractContextManager[object]:
    """Within the block, `notify` is called whenever this thread has compiled a function."""
    if "numba.core.event" not in sys.modules:  # importing numba would slow the commands that never need it
        return nullcontext()
    from numba.core import event

    listening: AbstractContextManager[object] = event.install_listener("numba:compile", _listener_class()(notify))
    return listening


@cache
def _listener_class() -> type:
    from numba.core import event

    class CompilationListener(event.Listener):
        def __init__(self, notify: Callable[[], None]) -> None:
            self._notify, self._thread = notify, threading.get_ident()

        def on_start(self, _: event.Event) -> None: ...

        def on_end(self, _: event.Event) -> None:
            if threading.get_ident() == self._thread:  # another thread may get here after the block has ended
                self._notify()

    return CompilationListener
