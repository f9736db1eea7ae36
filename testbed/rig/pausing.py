"""Ctrl-Z: the process stops only once its transmitters are silent, and they send again when it continues."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from types import FrameType

from testbed.rig import unconfirmed
from testbed.rig.shutdown import in_main_thread

Pause = Callable[[], AbstractContextManager[object]]
"""Gives a block during which the process may be stopped."""

_pauses: list[Pause] = []
_one_at_a_time = threading.Lock()
_pausing_thread: threading.Thread | None = None
_stop_wanted = False


@contextmanager
def paused_while_stopped(pause: Pause) -> Iterator[None]:
    """The latest of these is paused first. A program's own signal handlers stay."""
    if in_main_thread():
        for number, handler in _HANDLERS.items():
            if signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, handler)
    _pauses.append(pause)
    try:
        yield
    finally:
        with suppress(ValueError):  # a forked child starts with none
            _pauses.remove(pause)
        if not _pauses and in_main_thread():
            for number, handler in _HANDLERS.items():
                if signal.getsignal(number) is handler:
                    signal.signal(number, signal.SIG_DFL)


def _on_stop(number: int, frame: FrameType | None) -> None:
    """A handler may run in the middle of a device's call, so a thread does the work, and waits its turn."""
    global _stop_wanted
    if not _stop_wanted:
        _stop_wanted = True
        threading.Thread(target=_stop_silently, name="pause", daemon=True).start()


def _on_background_read(number: int, frame: FrameType | None) -> None:
    """The read is tried over and over until the process stops, so the last signal may be handled only after `fg`."""
    with suppress(OSError):
        if os.tcgetpgrp(0) == os.getpgrp():
            return
    _on_stop(number, frame)


def _on_continue(number: int, frame: FrameType | None) -> None:
    """It may come before the process has stopped, and no second one would."""
    global _stop_wanted
    _stop_wanted = False


@contextmanager
def all_paused() -> Iterator[None]:
    global _pausing_thread
    with _one_at_a_time:
        _pausing_thread = threading.current_thread()
        try:
            with ExitStack() as stack:
                for pause in _pauses[::-1]:
                    stack.enter_context(pause())
                yield
        finally:
            _pausing_thread = None


def in_pausing_thread() -> bool:
    """An error that this thread meets does not reach the program."""
    return threading.current_thread() is _pausing_thread


def _stop_silently() -> None:
    global _stop_wanted
    try:
        with all_paused():
            if _stop_wanted:
                unconfirmed.print_warnings()
                signal.raise_signal(signal.SIGSTOP)
            _stop_wanted = False  # before the signal is back, so that a Ctrl-Z from now on is not missed
    except BaseException:
        _stop_wanted = False
        raise


_HANDLERS: dict[int, Callable[[int, FrameType | None], None]] = {}
if sys.platform != "win32":
    _HANDLERS |= {signal.SIGTSTP: _on_stop, signal.SIGTTIN: _on_background_read, signal.SIGCONT: _on_continue}
    os.register_at_fork(after_in_child=_pauses.clear)  # the devices are the parent's
