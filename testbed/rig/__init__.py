"""Rig files, and opening the devices they name. Only this package chooses a backend."""

from testbed.rig.rig import Rig, open_rig
from testbed.rig.settings import RigSettings, load_rig

__all__ = ["Rig", "RigSettings", "load_rig", "open_rig"]
