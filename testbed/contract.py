"""The names of the device layer that users reach as `testbed.<name>`."""

from firmware_interface.contract import DeviceSetup, Panel, Receiver, Transmitter
from firmware_interface.errors import DeviceError, InputError, MeasurementError, RisTestbedError
from firmware_interface.instrument import Instrument
from firmware_interface.layout import BenchGeometry, PanelLayout
from firmware_interface.panel.plugin import PanelPlugin
from firmware_interface.samples import Capture
from firmware_interface.settings import DeviceInfo, RadioRanges, RadioSettings, Range
from firmware_interface.switching import capture_switching
from firmware_interface.tiles import TilePlace

__all__ = [
    "BenchGeometry",
    "Capture",
    "DeviceError",
    "DeviceInfo",
    "DeviceSetup",
    "InputError",
    "Instrument",
    "MeasurementError",
    "Panel",
    "PanelLayout",
    "PanelPlugin",
    "RadioRanges",
    "RadioSettings",
    "Range",
    "Receiver",
    "RisTestbedError",
    "TilePlace",
    "Transmitter",
    "capture_switching",
]
