"""How long jobs tell their caller where they are."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with (task, done, total). Each distinct task gets its own bar on the command line."""


def no_progress(task: str, done: int, total: int) -> None:
    """The default for library calls."""
