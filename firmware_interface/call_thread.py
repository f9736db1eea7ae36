"""A thread that makes a device's blocking calls, one at a time and in the order of asking."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class CallThread:
    """The standard library's executors cannot serve here.

    They refuse work once the program is exiting, which is when a forgotten rig is closed. They also keep the program
    alive while a call lasts, and a device's library can block for good.
    """

    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    def submit(self, call: Callable[[], T]) -> Future[T]:
        outcome: Future[T] = Future()
        self._calls.put((call, outcome))
        return outcome

    def retire(self) -> None:
        """End the thread after the calls so far, without waiting for it."""
        self._calls.put(None)

    def join(self) -> None:
        self._thread.join()

    def _serve(self) -> None:
        # Holding the last call also keeps a connection that nobody closed away from the garbage collector.
        for call, outcome in iter(self._calls.get, None):
            try:
                outcome.set_result(call())
            except BaseException as error:
                outcome.set_exception(error)
