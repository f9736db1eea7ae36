"""Opens the devices that a rig file names: simulated, emulated, real, the user's own, or behind nodes."""

from collections.abc import Collection
from contextlib import ExitStack, closing
from pathlib import Path

from firmware_interface.contract import Device, DeviceSetup, Radio, Receiver, Transmitter
from firmware_interface.converters import ConvertedReceiver, ConvertedTransmitter
from firmware_interface.errors import DeviceError, InputError
from firmware_interface.instrument import Instrument
from firmware_interface.opening import load_class, open_class
from firmware_interface.panel.settings import SerialPanelSettings
from firmware_interface.pluto.settings import PlutoSettings
from testbed.rig.choices import OwnDevice, OwnRadio, RemoteDevice, SimulatedInstrument, tag_of
from testbed.rig.nodes.remote_devices import RemoteClock, remote_device
from testbed.rig.nodes.stage import NodeStage
from testbed.rig.opened import OpenDevices
from testbed.rig.pausable_client import PausableClient
from testbed.rig.safeguards import on_record, safeguard
from testbed.rig.settings import WORKING_RX_GAIN_DB, RigSettings
from testbed.rig.settings_checks import SIMULATED_TAGS


def open_devices(settings: RigSettings, stack: ExitStack, names: Collection[str] | None = None) -> OpenDevices:
    """Open and tune the devices of `names`, or all. Unwinding `stack` closes them, the transmitters first."""
    names = [name for name in settings.devices if names is None or name in names]
    classes = _load_classes(settings, names)  # a mistake in the user's file is found before anything opens
    stated, opened = settings, OpenDevices()
    is_simulated_here = _hosts_the_air(settings, names) and settings.is_simulated
    if is_simulated_here:
        _open_simulated(settings, stack, opened)
    elif _hosts_the_air(settings, names):
        from testbed.rig.emulated import start_emulators

        settings, opened.stage = stack.enter_context(start_emulators(settings))
    elif settings.stage is not None:
        from sim.emulators.remote_stage import EmulatorStage

        opened.stage = EmulatorStage(settings.stage)
    # The panel first: its port is exclusive, so a second program is refused before it retunes the radios.
    _open_serial_panel(settings, names, stack, opened)
    _open_plutos(settings, names, stack, opened)
    _open_remote(settings, names, stack, opened)
    for name, device_class in classes.items():
        setup, options = _setup(settings, name, opened), getattr(settings.devices[name], "options", {})
        opened.devices[name] = stack.enter_context(open_class(device_class, setup, options))
    opened.devices = {name: _behind_converter(settings, name, opened.devices[name]) for name in names}
    if not is_simulated_here:
        safeguard(stated, stack, opened)
    for name, device in opened.devices.items():
        device.key = name
        stack.enter_context(device)
    for name, device in opened.devices.items():
        if isinstance(device, Instrument) and device.transmits:
            stack.enter_context(on_record(stated, name, device))  # so that it is silent before a table turns home
    for name, device in opened.devices.items():
        if isinstance(device, Transmitter):
            stack.callback(device.close)
        elif isinstance(device, Receiver):
            device.borrow_gain(_opening_gain_db(settings, name, device))
    return opened


def _hosts_the_air(settings: RigSettings, names: Collection[str]) -> bool:
    if not (settings.is_simulated or settings.is_emulated):
        return False
    in_the_air = [name for name, device in settings.devices.items() if tag_of(device) in SIMULATED_TAGS]
    if not set(in_the_air) & set(names):
        return False
    if any(name not in names and settings.kinds[name] != "instrument" for name in in_the_air):
        raise InputError(
            f"simulated devices share one air, so one process hosts all of {', '.join(in_the_air)}. To split them, "
            "start `ris-testbed emulate` and use the rig file it names."
        )
    return True


def _load_classes(settings: RigSettings, names: Collection[str]) -> dict[str, type[Device]]:
    classes = {}
    for name in names:
        match settings.devices[name]:
            case OwnDevice(reference=reference) | OwnRadio(reference=reference):
                classes[name] = load_class(reference, name, settings.kinds[name])
            case SimulatedInstrument(model=model):
                from sim.instruments import MODELS

                if (model := (model or name).lower()) not in MODELS:
                    raise InputError(
                        f"instruments.{name}: there is no simulated {model!r}: set `model` to one of "
                        f'{", ".join(MODELS)}, or give your own class as device = "file.py:Class"'
                    )
                classes[name] = MODELS[model]
    return classes


def _setup(settings: RigSettings, name: str, opened: OpenDevices) -> DeviceSetup:
    frequency_hz, limits = settings.frequency_hz, settings.limits
    if settings.kinds[name] in ("transmitter", "receiver"):
        keys = settings.radio_keys(name)
        frequency_hz, limits = keys.radio_hz(frequency_hz), keys.radio_limits(limits)
    return DeviceSetup(name, frequency_hz, settings.sample_rate_hz, limits, opened.clock, opened.stage)


def _open_simulated(settings: RigSettings, stack: ExitStack, opened: OpenDevices) -> None:
    import sim.devices

    simulated = sim.devices.open_devices(
        settings.sim,
        settings.layout,
        settings.bench,
        settings.limits,
        settings.frequency_hz,
        settings.sample_rate_hz,
        settings.transmitter_keys,
        settings.receiver_keys,
    )
    opened.devices = {name: stack.enter_context(device) for name, device in simulated.devices.items()}
    opened.clock, opened.stage = simulated.clock, simulated.stage


def _open_serial_panel(settings: RigSettings, names: Collection[str], stack: ExitStack, opened: OpenDevices) -> None:
    if "panel" in names and isinstance(settings.panel, SerialPanelSettings):
        from firmware_interface.panel.driver import open_panel

        try:
            opened.devices["panel"] = stack.enter_context(open_panel(settings.panel))
        except DeviceError as error:
            error.device = "panel"
            raise


def _open_plutos(settings: RigSettings, names: Collection[str], stack: ExitStack, opened: OpenDevices) -> None:
    plutos = {name: device for name, device in settings.devices.items() if isinstance(device, PlutoSettings)}
    # A node that hosts only the receiver must know that the transmitter is the same radio, or it would silence it.
    if len(plutos) > 1 and len(lone := [name for name, pluto in plutos.items() if pluto.both_ends]) == 1:
        raise InputError(f"both_ends is set for {lone[0]} alone: set it for both ends of that radio, or for neither")
    if not set(plutos) & set(names):
        return
    from firmware_interface.pluto.radios import PlutoEnd, open_radios

    setups = {name: _setup(settings, name, opened) for name in plutos if name in names}
    ends = [PlutoEnd(name, plutos[name], setup.frequency_hz, setup.limits) for name, setup in setups.items()]
    transmitters = [end for end in ends if end.name in settings.transmitter_keys]
    receivers = [end for end in ends if end.name in settings.receiver_keys]
    for name, radio in open_radios(transmitters, receivers, settings.sample_rate_hz).items():
        opened.devices[name] = stack.enter_context(radio)


def _open_remote(settings: RigSettings, names: Collection[str], stack: ExitStack, opened: OpenDevices) -> None:
    hosted_by: dict[tuple[str, str | None], list[str]] = {}
    for name in names:
        if isinstance(stated := settings.devices[name], RemoteDevice):
            hosted_by.setdefault((stated.node, stated.keys), []).append(name)
    for (address, keys), hosted in hosted_by.items():
        client = PausableClient(
            f"{'+'.join(hosted)} node {address}", address, Path(keys) if keys else None, devices=hosted
        )
        opened.clients.update(dict.fromkeys(hosted, stack.enter_context(closing(client))))
    for name, client in opened.clients.items():
        if client.devices[name] != (kind := settings.kinds[name]):
            raise InputError(f"{client.name} hosts {name} as a {client.devices[name]}, and this rig file as a {kind}")
        limits = settings.limits_of(name) if kind == "transmitter" else settings.limits
        opened.devices[name] = device = stack.enter_context(remote_device(client, name, limits))
        if isinstance(device, Radio):
            device.tune(settings.frequency_hz, settings.sample_rate_hz)
        if opened.stage is None and client.has_stage:
            opened.stage = NodeStage(client)
    # Captures are stamped on the receiver's clock.
    timekeeper = next((name for name in (*settings.receiver_keys, *names) if name in names), None)
    if timekeeper in opened.clients:
        opened.clock = RemoteClock(opened.clients[timekeeper], timekeeper)


def _behind_converter(settings: RigSettings, name: str, device: Device) -> Device:
    if isinstance(device, Transmitter) and (converter := settings.radio_keys(name).converter):
        return ConvertedTransmitter(device, converter, settings.limits_of(name))
    if isinstance(device, Receiver) and (converter := settings.radio_keys(name).converter):
        return ConvertedReceiver(device, converter)
    return device


def _opening_gain_db(settings: RigSettings, name: str, rx: Receiver) -> float:
    """The default suits a Pluto, and gives way to another radio's range. A stated gain is kept or refused."""
    gain_db, gains_db = settings.gain_db_of(name), rx.ranges().gain_db
    if gain_db == WORKING_RX_GAIN_DB:
        return gains_db.nearest(gain_db)
    key = "rx_gain_db" if settings.radio_keys(name).gain_db is None else f"receivers.{name}.gain_db"
    return gains_db.check(gain_db, key, f"That is the range of {rx.name}.")
