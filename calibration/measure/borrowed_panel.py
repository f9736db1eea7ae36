"""Showing patterns for a measurement's own purposes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from numpy.typing import ArrayLike

from firmware_interface.contract import Panel
from firmware_interface.errors import InputError, RisTestbedError
from firmware_interface.layout import Pattern


class BorrowedPanel:
    """Asks the panel for the user's pattern only once another is shown, since each request takes milliseconds."""

    def __init__(self, panel: Panel | None) -> None:
        self._panel = panel
        self._found: Pattern | None = None

    def show(self, pattern: ArrayLike) -> None:
        if self._panel is None:
            raise InputError("showing a pattern needs a panel, and this rig has none: add one to the rig file")
        if self._found is None:
            self._found = self._panel.read_pattern()
        self._panel.set_pattern(pattern)

    def put_back(self) -> None:
        found, self._found = self._found, None
        if found is not None and self._panel:
            self._panel.set_pattern(found)


@contextmanager
def borrowed_panel(panel: Panel | None) -> Iterator[Callable[[ArrayLike], None]]:
    """Gives a function that shows a pattern. The user's is put back at the end."""
    borrowed = BorrowedPanel(panel)
    try:
        yield borrowed.show
    except BaseException:
        with suppress(RisTestbedError):  # it would hide the cause
            borrowed.put_back()
        raise
    borrowed.put_back()
