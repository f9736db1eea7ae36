"""The driver of a panel that a user's plug-in speaks to."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from firmware_interface.contract import Panel
from firmware_interface.errors import DeviceError, RisTestbedError
from firmware_interface.layout import Pattern
from firmware_interface.panel.controller import Controller
from firmware_interface.panel.plugin import PanelPlugin
from firmware_interface.settings import DeviceInfo


class PluggedPanel(Panel):
    """Gives a plug-in the contract's checks, one call at a time, and errors that name the device."""

    def __init__(self, controller: Controller, plugin: type[PanelPlugin]) -> None:
        super().__init__(controller.name, controller.layout)
        self._shown: Pattern | None = None
        self._lock = threading.RLock()
        with self._calling():
            self._plugin = plugin(controller.port)
        try:
            self._set_pattern(self.layout.plain_reflector())
        except BaseException:
            self.close()
            raise

    def info(self) -> DeviceInfo:
        return DeviceInfo(type(self._plugin).__name__, "", "hardware")

    def _set_pattern(self, pattern: Pattern) -> None:
        with self._calling():
            self._require_open()
            self._shown = None
            self._plugin.show(pattern.copy())
            self._shown = pattern

    def _read_pattern(self) -> Pattern:
        with self._calling():
            pattern = self._plugin.read()
            if pattern is None:
                pattern = self._shown
            if pattern is None:
                raise DeviceError(f"{self.name}: the last pattern was not accepted, and it cannot be asked", "panel")
            return self.layout.check_pattern(pattern)

    def _close(self) -> None:
        with self._calling():
            self._plugin.close()

    @contextmanager
    def _calling(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except RisTestbedError:
                raise
            except Exception as error:
                raise DeviceError(
                    f"{self.name}: its plug-in raised {type(error).__name__}: {error}", "panel"
                ) from error
