"""Asks a person to do something on the bench, in a terminal or a notebook, and waits."""

import sys
from contextlib import redirect_stdout, suppress
from typing import Any

from firmware_interface.errors import InputError


def request_text(question: str, name: str, value: Any) -> str:
    """`{value}` stands for the axis's value, which is added to a question that lacks it."""
    shown = f"{value:.10g}" if isinstance(value, float) else str(value)
    return question.replace("{value}", shown) if "{value}" in question else f"{question} ({name} = {shown})"


def wait_for_person(request: str) -> None:
    _forget_earlier_keys()
    try:
        with redirect_stdout(sys.stderr):  # standard output may be a pipe that takes JSON
            input(f"{request.rstrip('.')}. Then press Enter.\n")
    except (EOFError, OSError, RuntimeError, ValueError):  # a notebook that runs unattended raises a RuntimeError
        raise InputError(
            f'the run has to ask a person to "{request}", and nobody can answer here: start it in a terminal or a '
            "notebook, where the same command resumes it, or give the axis a function in `set`"
        ) from None


def _forget_earlier_keys() -> None:
    """An Enter that was pressed twice must not answer the next request, which nobody has read."""
    with suppress(AttributeError, OSError, ValueError):  # there may be no terminal, or no standard input
        if not sys.stdin.isatty():
            return
        if sys.platform == "win32":
            import msvcrt

            while msvcrt.kbhit():
                msvcrt.getwch()
        else:
            import termios

            termios.tcflush(sys.stdin, termios.TCIFLUSH)
