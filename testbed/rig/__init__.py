"""Rig files, and opening the devices they name. Only this package chooses a backend."""

from firmware_interface.panel.plugin import PanelPlugin
from testbed.rig.rig import Rig, open_rig
from testbed.rig.settings import RigSettings, load_rig

__all__ = ["PanelPlugin", "Rig", "RigSettings", "load_rig", "open_rig"]
