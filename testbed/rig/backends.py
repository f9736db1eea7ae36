"""Opens the devices that a rig file names: simulated, emulated, real, or behind nodes."""

from collections.abc import Collection
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from firmware_interface.contract import Clock, Device, Radio, Receiver, Transmitter
from firmware_interface.errors import InputError
from firmware_interface.panel.settings import SerialPanelSettings
from firmware_interface.pluto.settings import PlutoSettings
from testbed.nodes.client import NodeClient
from testbed.nodes.messages import ROLES, Role
from testbed.nodes.remote_devices import RemoteClock, RemotePanel, RemoteReceiver, RemoteTransmitter
from testbed.rig.on_air import OnAirWatch, WatchedReceiver
from testbed.rig.settings import RemoteDevice, RigSettings, SimulatedPanel


@dataclass
class OpenDevices:
    devices: dict[Role, Device] = field(default_factory=dict)
    clock: Clock = field(default_factory=Clock)
    clients: dict[Role, NodeClient] = field(default_factory=dict)
    """The connections of the roles that are behind nodes."""
    watch: OnAirWatch | None = None
    """Set if the receiver is behind a node that cannot see the transmitter, so that its requests need watching."""


def open_devices(settings: RigSettings, stack: ExitStack, roles: Collection[Role] = ROLES) -> OpenDevices:
    """Open and tune the devices of `roles`. Unwinding `stack` closes them, the transmitter first."""
    if (settings.is_simulated or settings.is_emulated) and set(roles) != set(ROLES):
        raise InputError(
            "simulated devices share one air, so one process hosts all three roles. To split them, start "
            "`ris-testbed emulate` and use the rig file it names."
        )
    if settings.is_emulated:
        from testbed.rig.emulated import start_emulators

        settings = stack.enter_context(start_emulators(settings))
    opened = OpenDevices()
    if isinstance(settings.panel, SimulatedPanel):
        _open_simulated(settings, settings.panel, stack, opened)
    else:
        _open_drivers(settings, roles, stack, opened)
        _open_remote(settings, roles, stack, opened)
        _watch_transmitter(stack, opened)
    if "tx" in opened.devices:
        stack.callback(opened.devices["tx"].close)
    if isinstance(rx := opened.devices.get("rx"), Receiver):
        rx.set_gain(settings.rx_gain_db)
    return opened


def _open_simulated(settings: RigSettings, panel: SimulatedPanel, stack: ExitStack, opened: OpenDevices) -> None:
    import sim.devices

    tuning = settings.frequency_hz, settings.sample_rate_hz
    simulated = sim.devices.open_devices(settings.sim, panel.layout, settings.bench, settings.limits, *tuning)
    opened.devices = {"tx": simulated.tx, "rx": simulated.rx, "ris": simulated.panel}
    opened.clock = simulated.clock
    for device in opened.devices.values():
        stack.enter_context(device)


def _open_drivers(settings: RigSettings, roles: Collection[Role], stack: ExitStack, opened: OpenDevices) -> None:
    # The panel first: its port is exclusive, so a second program is refused before it retunes the radios.
    if "ris" in roles and isinstance(settings.panel, SerialPanelSettings):
        from firmware_interface.panel.driver import open_panel

        opened.devices["ris"] = stack.enter_context(open_panel(settings.panel))
    tx = settings.tx if "tx" in roles and isinstance(settings.tx, PlutoSettings) else None
    rx = settings.rx if "rx" in roles and isinstance(settings.rx, PlutoSettings) else None
    # A node that hosts only the receiver must know that the transmitter is the same radio, or it would silence it.
    if len({radio.both_ends for radio in (settings.tx, settings.rx) if isinstance(radio, PlutoSettings)}) > 1:
        raise InputError("both_ends is set for one of tx and rx: set it for both, or for neither")
    if tx or rx:
        from firmware_interface.pluto.radios import open_radios

        radios = open_radios(tx, rx, settings.limits, settings.frequency_hz, settings.sample_rate_hz)
        for role, radio in zip(ROLES, radios, strict=False):
            if radio is not None:
                opened.devices[role] = stack.enter_context(radio)


def _open_remote(settings: RigSettings, roles: Collection[Role], stack: ExitStack, opened: OpenDevices) -> None:
    stated = zip(ROLES, (settings.tx, settings.rx, settings.panel), strict=True)
    remote = {role: device for role, device in stated if role in roles and isinstance(device, RemoteDevice)}
    for node in dict.fromkeys(remote.values()):
        hosted = [role for role in remote if remote[role] == node]
        keys = None if node.keys is None else Path(node.keys)
        client = stack.enter_context(closing(NodeClient(f"{'+'.join(hosted)} node {node.node}", node.node, keys)))
        if missing := [role for role in hosted if role not in client.roles]:
            raise InputError(f"{client.name} hosts {', '.join(client.roles)}, not {missing[0]}: check its --roles")
        opened.clients.update(dict.fromkeys(hosted, client))
    for role, client in opened.clients.items():
        device: Device
        if role == "tx":
            device = RemoteTransmitter(client, settings.limits)
        elif role == "rx":
            device, opened.clock = RemoteReceiver(client), RemoteClock(client)
        else:
            device = RemotePanel(client)
        opened.devices[role] = stack.enter_context(device)
        if isinstance(device, Radio):
            device.tune(settings.frequency_hz, settings.sample_rate_hz)


def _watch_transmitter(stack: ExitStack, opened: OpenDevices) -> None:
    """The first process that reaches both radios does it: a node that hosts both, or else the coordinator."""
    tx, rx, rx_node = opened.devices.get("tx"), opened.devices.get("rx"), opened.clients.get("rx")
    if tx is None or rx is None or (rx_node is not None and rx_node is opened.clients.get("tx")):
        return
    watch = OnAirWatch(cast(Transmitter, tx))
    opened.devices["rx"] = stack.enter_context(WatchedReceiver(cast(Receiver, rx), watch))
    opened.watch = watch if rx_node else None
