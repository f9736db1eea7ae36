"""Closes open rigs on every way out of the program that a process can catch."""

import atexit
import ctypes
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from types import FrameType

_CTRL_CLOSE_EVENT = 2
# A closed terminal, Ctrl-\ and a spent CPU allowance are POSIX only, and Ctrl-Break is Windows only.
_FATAL_NAMES = ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGXCPU", "SIGBREAK")
_FATAL_SIGNALS = [getattr(signal, name) for name in _FATAL_NAMES if hasattr(signal, name)]
_open: list[Callable[[], None]] = []


def _exit(number: int, frame: FrameType | None) -> None:
    raise SystemExit(128 + number)


def in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def exit_on_fatal_signals() -> None:
    """Make these signals unwind the stack like Ctrl-C. A program's own handlers, and nohup's, stay."""
    for number in _FATAL_SIGNALS:
        if in_main_thread() and signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, _exit)


def _on_console_event(event: int) -> bool:
    """Windows ends the process as soon as this returns from a closed window, before any signal handler can run."""
    if event >= _CTRL_CLOSE_EVENT:
        with ExitStack() as stack:  # one that fails does not keep the others open
            for close in list(_open):
                stack.callback(close)
    return False


@cache
def _watch_console() -> object:
    """Register the console's handler, once. The cache keeps the returned handler alive for Windows to call."""
    if sys.platform == "win32":
        handler = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint)(_on_console_event)
        ctypes.windll.kernel32.SetConsoleCtrlHandler(handler, True)
        return handler
    return None


@contextmanager
def closed_at_exit(close: Callable[[], None]) -> Iterator[None]:
    exit_on_fatal_signals()
    atexit.register(close)
    _watch_console()
    _open.append(close)
    try:
        yield
    finally:
        _open.remove(close)
        atexit.unregister(close)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold signals back until the block ends, so that a second Ctrl-C cannot cut it short."""
    held: list[int] = []
    numbers = [signal.SIGINT, *_FATAL_SIGNALS] if in_main_thread() else []
    # A handler that reads as None belongs to a program that embeds Python, and could not be put back.
    numbers = [number for number in numbers if signal.getsignal(number) is not None]
    handlers = {number: signal.signal(number, lambda number, _: held.append(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in held[:1]:
            signal.raise_signal(number)
