"""A user's own panel class, for controllers that no description fits."""

from abc import ABC, abstractmethod
from typing import ClassVar

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout, Pattern
from firmware_interface.user_code import load_reference


class PanelPlugin(ABC):
    """The base class of a driver for a panel whose protocol the rig file cannot describe.

    Subclass it, set `layout` and write `show`. The rig file's `port` is passed in as it is.

    Each tile of a surface gets an instance, which is made, used and closed in a thread of its own.
    """

    layout: ClassVar[PanelLayout]

    def __init__(self, port: str) -> None:
        self.port = port

    @abstractmethod
    def show(self, pattern: Pattern) -> None:
        """Return once the elements have settled. `pattern` is (rows, columns), as seen from the front.

        It is bool, or int8 from 0 if the layout has more than two states.
        """

    def read(self) -> Pattern | None:
        """The pattern the controller holds, or None if it cannot be asked."""
        return None

    def close(self) -> None:  # noqa: B027  (optional)
        """Release whatever the constructor opened."""


def load_plugin(reference: str) -> type[PanelPlugin]:
    """Import "module:Class" or "file.py:Class". This runs the user's code."""
    plugin = load_reference(reference, "model")
    if not (isinstance(plugin, type) and issubclass(plugin, PanelPlugin)):
        raise InputError(f'model = "{reference}" must be a subclass of testbed.PanelPlugin')
    if not isinstance(getattr(plugin, "layout", None), PanelLayout):
        raise InputError(f'model = "{reference}" needs a class attribute `layout = PanelLayout(...)`')
    return plugin
