"""A user's own panel class, for controllers that no description fits."""

import functools
import importlib
import importlib.util
import sys
from abc import ABC, abstractmethod
from pathlib import Path
from types import ModuleType
from typing import ClassVar

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout, Pattern


class PanelPlugin(ABC):
    """Subclass this, set `layout` and write `show`. The rig file's `port` is passed in as it is."""

    layout: ClassVar[PanelLayout]

    def __init__(self, port: str) -> None:
        self.port = port

    @abstractmethod
    def show(self, pattern: Pattern) -> None:
        """Return once the elements have settled. `pattern` is bool (rows, columns), as seen from the front."""

    def read(self) -> Pattern | None:
        """The pattern the controller holds, or None if it cannot be asked."""
        return None

    def close(self) -> None:  # noqa: B027  (optional)
        """Release whatever the constructor opened."""


@functools.cache
def load_plugin(reference: str) -> type[PanelPlugin]:
    """Import "module:Class" or "file.py:Class". This runs the user's code."""
    source, _, class_name = reference.rpartition(":")
    try:
        plugin = getattr(_import(source), class_name)
    except Exception as error:
        raise InputError(
            f'model = "{reference}" cannot be loaded: {type(error).__name__}: {error}. '
            'Name a class as "file.py:Class" or "module:Class"'
        ) from error
    if not (isinstance(plugin, type) and issubclass(plugin, PanelPlugin)):
        raise InputError(f'model = "{reference}" must be a subclass of testbed.PanelPlugin')
    if not isinstance(getattr(plugin, "layout", None), PanelLayout):
        raise InputError(f'model = "{reference}" needs a class attribute `layout = PanelLayout(...)`')
    return plugin


def _import(source: str) -> ModuleType:
    if not source.endswith(".py"):
        return importlib.import_module(source)
    path = Path(source).expanduser()
    spec = importlib.util.spec_from_file_location(f"ris_panel_plugin_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
