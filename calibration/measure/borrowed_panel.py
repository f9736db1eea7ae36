"""Showing patterns for a measurement's own purposes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from numpy.typing import ArrayLike

from firmware_interface.contract import Panel
from firmware_interface.errors import RisTestbedError
from firmware_interface.layout import Pattern


class BorrowedPanel:
    """Asks the panel for the user's pattern only once another is shown, since each request takes milliseconds."""

    def __init__(self, panel: Panel) -> None:
        self._panel = panel
        self._found: Pattern | None = None

    def show(self, pattern: ArrayLike) -> None:
        if self._found is None:
            self._found = self._panel.read_pattern()
        self._panel.set_pattern(pattern)

    def put_back(self) -> None:
        found, self._found = self._found, None
        if found is not None:
            self._panel.set_pattern(found)


@contextmanager
def borrowed_panel(panel: Panel) -> Iterator[Callable[[ArrayLike], None]]:
    """Gives a function that shows a pattern. The user's is put back at the end."""
    borrowed = BorrowedPanel(panel)
    try:
        yield borrowed.show
    except BaseException:
        with suppress(RisTestbedError):  # it would hide the cause
            borrowed.put_back()
        raise
    borrowed.put_back()
