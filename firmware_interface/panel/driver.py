"""Opens a rig's panel."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from firmware_interface.contract import Panel
from firmware_interface.errors import DeviceError, RisTestbedError
from firmware_interface.layout import Pattern
from firmware_interface.panel.described import DescribedPanel
from firmware_interface.panel.opensourceris import OpenSourceRis
from firmware_interface.panel.plugin import PanelPlugin, load_plugin
from firmware_interface.panel.settings import PanelDescription, SerialPanelSettings
from firmware_interface.settings import DeviceInfo


def open_panel(settings: SerialPanelSettings) -> Panel:
    """Open the port and check that the panel answers. A failure leaves nothing open."""
    if isinstance(settings.model, PanelDescription):
        return DescribedPanel(settings, settings.model)
    if settings.is_opensourceris:
        return OpenSourceRis(settings)
    return PluggedPanel(load_plugin(settings.model), settings.port)


class PluggedPanel(Panel):
    """Gives a plug-in the contract's checks, one call at a time, and errors that name the device."""

    def __init__(self, plugin: type[PanelPlugin], port: str) -> None:
        super().__init__(f"panel ({port})", plugin.layout)
        self._lock = threading.RLock()
        with self._calling():
            self._plugin = plugin(port)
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
            self._plugin.show(pattern.copy())
            self._shown = pattern

    def _read_pattern(self) -> Pattern:
        with self._calling():
            pattern = self._plugin.read()
            return self.layout.check_pattern(self._shown if pattern is None else pattern)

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
