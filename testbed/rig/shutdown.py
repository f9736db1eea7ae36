"""Closes open rigs on every way out of the program that a process can catch."""

import atexit
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

# SIGHUP (a closed terminal) is POSIX only, and SIGBREAK is its nearest kin on Windows.
_FATAL_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


def _exit(number: int, frame: FrameType | None) -> None:
    raise SystemExit(128 + number)


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def exit_on_fatal_signals() -> None:
    """Make these signals unwind the stack like Ctrl-C. A program's own handlers, and nohup's, stay."""
    for number in _FATAL_SIGNALS:
        if _in_main_thread() and signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, _exit)


@contextmanager
def closed_at_exit(close: Callable[[], None]) -> Iterator[None]:
    exit_on_fatal_signals()
    atexit.register(close)
    try:
        yield
    finally:
        atexit.unregister(close)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold signals back until the block ends, so that a second Ctrl-C cannot cut it short."""
    held: list[int] = []
    numbers = [signal.SIGINT, *_FATAL_SIGNALS] if _in_main_thread() else []
    handlers = {number: signal.signal(number, lambda number, _: held.append(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in held[:1]:
            signal.raise_signal(number)
