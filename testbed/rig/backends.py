"""Opens the devices that a rig file names: simulated, emulated, real, or behind nodes."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import cast

from firmware_interface.contract import Clock, Device, Radio, Receiver, Transmitter
from firmware_interface.errors import DeviceError, InputError
from firmware_interface.panel.settings import SerialPanelSettings
from firmware_interface.pluto.settings import PlutoSettings
from testbed.rig.choices import RemoteDevice, SimulatedPanel
from testbed.rig.guard import GuardedTransmitter
from testbed.rig.left_on import Whereabouts
from testbed.rig.nodes.client import NodeClient
from testbed.rig.nodes.remote_devices import RemoteClock, remote_device
from testbed.rig.on_air import OnAirWatch, WatchedReceiver
from testbed.rig.pausable_client import PausableClient
from testbed.rig.pausing import paused_while_stopped
from testbed.rig.settings import RigSettings

ROLES = ("tx", "rx", "panel")


@dataclass
class OpenDevices:
    devices: dict[str, Device] = field(default_factory=dict)
    clock: Clock = field(default_factory=Clock)
    clients: dict[str, NodeClient] = field(default_factory=dict)
    """The connections of the roles that are behind nodes."""
    watch: OnAirWatch | None = None
    """Set if the receiver is behind a node that cannot see the transmitter, so that its requests need watching."""


def open_devices(settings: RigSettings, stack: ExitStack, roles: Collection[str] = ROLES) -> OpenDevices:
    """Open and tune the devices of `roles`. Unwinding `stack` closes them, the transmitter first."""
    if (settings.is_simulated or settings.is_emulated) and set(roles) != set(ROLES):
        raise InputError(
            "simulated devices share one air, so one process hosts all three roles. To split them, start "
            "`ris-testbed emulate` and use the rig file it names."
        )
    stated_tx = settings.tx
    if settings.is_emulated:
        from testbed.rig.emulated import start_emulators

        settings, _stage = stack.enter_context(start_emulators(settings))
    opened = OpenDevices()
    if isinstance(settings.panel, SimulatedPanel):
        _open_simulated(settings, settings.panel, stack, opened)
    else:
        _open_drivers(settings, roles, stack, opened)
        nodes = _open_remote(settings, roles, stack, opened)
        tx = _guard_transmitter(stated_tx, stack, opened)
        stack.enter_context(paused_while_stopped(partial(_paused, tx, nodes)))
        _watch_transmitter(stack, opened)
    if "tx" in opened.devices:
        stack.callback(opened.devices["tx"].close)
    if isinstance(rx := opened.devices.get("rx"), Receiver):
        rx.borrow_gain(settings.rx_gain_db)
    return opened


def _open_simulated(settings: RigSettings, panel: SimulatedPanel, stack: ExitStack, opened: OpenDevices) -> None:
    import sim.devices

    tuning = settings.frequency_hz, settings.sample_rate_hz
    simulated = sim.devices.open_devices(settings.sim, panel.layout, settings.bench, settings.limits, *tuning)
    opened.devices = {"tx": simulated.tx, "rx": simulated.rx, "panel": simulated.panel}
    opened.clock = simulated.clock
    for device in opened.devices.values():
        stack.enter_context(device)


def _open_drivers(settings: RigSettings, roles: Collection[str], stack: ExitStack, opened: OpenDevices) -> None:
    # The panel first: its port is exclusive, so a second program is refused before it retunes the radios.
    if "panel" in roles and isinstance(settings.panel, SerialPanelSettings):
        from firmware_interface.panel.driver import open_panel

        try:
            opened.devices["panel"] = stack.enter_context(open_panel(settings.panel))
        except DeviceError as error:
            error.device = "panel"
            raise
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


def _open_remote(
    settings: RigSettings, roles: Collection[str], stack: ExitStack, opened: OpenDevices
) -> dict[str, PausableClient]:
    clients: dict[str, PausableClient] = {}
    stated = zip(ROLES, (settings.tx, settings.rx, settings.panel), strict=True)
    remote = {role: device for role, device in stated if role in roles and isinstance(device, RemoteDevice)}
    for node in dict.fromkeys(remote.values()):
        hosted = [role for role in remote if remote[role] == node]
        keys = None if node.keys is None else Path(node.keys)
        name = f"{'+'.join(hosted)} node {node.node}"
        client = stack.enter_context(closing(PausableClient(name, node.node, keys, devices=hosted)))
        clients.update(dict.fromkeys(hosted, client))
    opened.clients.update(clients)
    for role, client in clients.items():
        device = remote_device(client, role, settings.limits)
        if role == "rx":
            opened.clock = RemoteClock(client, role)
        opened.devices[role] = stack.enter_context(device)
        if isinstance(device, Radio):
            device.tune(settings.frequency_hz, settings.sample_rate_hz)
    return clients


def _guard_transmitter(stated: object, stack: ExitStack, opened: OpenDevices) -> GuardedTransmitter | None:
    if (tx := opened.devices.get("tx")) is None:
        return None
    whereabouts = Whereabouts(stated, tx.info().serial) if isinstance(stated, PlutoSettings | RemoteDevice) else None
    opened.devices["tx"] = guarded = stack.enter_context(GuardedTransmitter(cast(Transmitter, tx), whereabouts))
    if "tx" in opened.clients:
        opened.clients["tx"].after_rejoin.insert(0, guarded.note_restart)
    return guarded


@contextmanager
def _paused(tx: GuardedTransmitter | None, nodes: dict[str, PausableClient]) -> Iterator[None]:
    with ExitStack() as stack:
        if tx is not None:
            stack.enter_context(tx.lock)  # before the connection, as in the transmitter's own calls
            if "tx" in nodes:  # a receiver behind the same node has no watch, and must not capture from here on
                stack.enter_context(nodes["tx"].reserved())
            stack.enter_context(tx.paused())
        for node in dict.fromkeys(nodes.values()):
            stack.enter_context(node.paused())
        yield


def _watch_transmitter(stack: ExitStack, opened: OpenDevices) -> None:
    """The first process that reaches both radios does it: a node that hosts both, or else the coordinator."""
    tx, rx, rx_node = opened.devices.get("tx"), opened.devices.get("rx"), opened.clients.get("rx")
    if tx is None or rx is None or (rx_node is not None and rx_node is opened.clients.get("tx")):
        return
    watch = OnAirWatch(cast(Transmitter, tx))
    opened.devices["rx"] = stack.enter_context(WatchedReceiver(cast(Receiver, rx), watch))
    opened.watch = watch if rx_node else None
