"""Opens a rig's panel."""

from collections.abc import Callable
from functools import partial

from firmware_interface.contract import Panel
from firmware_interface.panel.controller import Controller
from firmware_interface.panel.described import DescribedPanel
from firmware_interface.panel.opensourceris import OpenSourceRis
from firmware_interface.panel.plugged import PluggedPanel
from firmware_interface.panel.plugin import load_plugin
from firmware_interface.panel.settings import PanelDescription, SerialPanelSettings
from firmware_interface.panel.tiled import TiledPanel


def open_panel(settings: SerialPanelSettings) -> Panel:
    """Open every port and check that the panel answers. A failure leaves nothing open."""
    driver = _driver(settings)
    if settings.port is None:
        return TiledPanel(settings, driver)
    return driver(Controller(f"panel ({settings.port})", settings.port, settings.layout, settings.timeout_s))


def _driver(settings: SerialPanelSettings) -> Callable[[Controller], Panel]:
    if isinstance(settings.model, PanelDescription):
        return partial(DescribedPanel, description=settings.model)
    if settings.is_opensourceris:
        return OpenSourceRis
    return partial(PluggedPanel, plugin=load_plugin(settings.model))
