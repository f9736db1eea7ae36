"""The names of the device layer that users reach as `testbed.<name>`."""

from firmware_interface.errors import DeviceError, InputError, MeasurementError, RisTestbedError
from firmware_interface.layout import PanelLayout
from firmware_interface.panel.plugin import PanelPlugin

__all__ = ["DeviceError", "InputError", "MeasurementError", "PanelLayout", "PanelPlugin", "RisTestbedError"]
