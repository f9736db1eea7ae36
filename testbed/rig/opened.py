"""The devices that a process has opened, on their way to becoming a rig or a node."""

from dataclasses import dataclass, field

from firmware_interface.contract import Clock, Device
from firmware_interface.stage import Stage
from testbed.rig.on_air import OnAirWatch
from testbed.rig.pausable_client import PausableClient


@dataclass
class OpenDevices:
    """Each table is by the device's name."""

    devices: dict[str, Device] = field(default_factory=dict)
    clock: Clock = field(default_factory=Clock)
    stage: Stage | None = None
    clients: dict[str, PausableClient] = field(default_factory=dict)
    """The connections of the devices that are behind nodes."""
    watches: dict[str, OnAirWatch] = field(default_factory=dict)
    """For each receiver behind a node that cannot see every transmitter, so that its requests need watching."""
