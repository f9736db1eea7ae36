"""In a notebook or at a prompt a failure ends no program, so nothing closes the rig. This silences it instead."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from testbed.rig import unconfirmed
from testbed.rig.shutdown import uninterrupted

_silencers: list[Callable[[], None]] = []
_warned_of: set[str] = set()
_finished_cells = 0


def finished_cells() -> int:
    return _finished_cells


@contextmanager
def silenced_after_failures(silence: Callable[[], None]) -> Iterator[None]:
    """`silence` is called after an interrupted or failed cell, and after any exception that nothing catches."""
    _watch_uncaught_exceptions()
    if "IPython" in sys.modules and (shell := sys.modules["IPython"].get_ipython()):
        _watch_cells(shell)
    _silencers.append(silence)
    try:
        yield
    finally:
        _silencers.remove(silence)


@cache
def _watch_cells(shell: Any) -> None:
    shell.events.register("post_run_cell", lambda result: _after_cell(failed=not (result and result.success)))


@cache
def _watch_uncaught_exceptions() -> None:
    show = sys.excepthook

    def show_and_silence(*exception: Any) -> None:
        try:
            show(*exception)
        finally:
            _silence_all()
        if hasattr(sys, "ps1"):  # a script warns when it exits
            unconfirmed.print_warnings()

    sys.excepthook = show_and_silence


def _after_cell(failed: bool) -> None:
    global _finished_cells
    _finished_cells += 1
    if failed:
        _silence_all()
    if failed or unconfirmed.TRANSMITTERS.keys() - _warned_of:
        unconfirmed.print_warnings()
    _warned_of.clear()
    _warned_of.update(unconfirmed.TRANSMITTERS)


def _silence_all() -> None:
    with uninterrupted():
        for silence in list(_silencers):
            silence()
