"""Puts a rig's simulated bench behind the real drivers."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tomli_w
from msgspec.structs import asdict, replace

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout
from firmware_interface.panel.opensourceris import describe_frames
from firmware_interface.panel.settings import SerialPanelSettings, SerialTile
from firmware_interface.pluto.library import load_libiio
from firmware_interface.pluto.settings import PlutoSettings
from firmware_interface.stage import Stage
from sim.emulators.process import DEFAULT_FIRMWARE, Addresses, BenchSpec, bench_process, require_terminals
from sim.emulators.remote_stage import EmulatorStage
from testbed.rig.settings import RigSettings
from testbed.rig.shutdown import exit_on_fatal_signals
from testbed.store.folders import check_unused, new_folder, write_atomically

FIRST_LIBIIO_WITH_PORTS = (0, 24)


def bench_spec(
    settings: RigSettings,
    stock: bool = False,
    standard_port: bool = False,
    firmware: str = DEFAULT_FIRMWARE,
    two_chains: bool = False,
) -> BenchSpec:
    """What the emulators need of a simulated or emulated rig."""
    if not (settings.is_simulated or settings.is_emulated):
        raise InputError(
            'only a rig whose devices are "sim" or "emulated" can be emulated: its [sim] table is the bench'
        )
    return BenchSpec(
        sim=settings.sim,
        layout=settings.layout,
        transmitters=settings.transmitter_keys,
        receivers=settings.receiver_keys,
        bench=settings.bench,
        frequency_hz=settings.frequency_hz,
        sample_rate_hz=settings.sample_rate_hz,
        stock=stock,
        firmware=firmware,
        two_chains=two_chains,
        standard_port=standard_port,
    )


def with_drivers(settings: RigSettings, addresses: Addresses) -> RigSettings:
    """`settings` with the real drivers, pointed at the emulators of its own bench."""
    spec = bench_spec(settings)
    plutos = {
        name: PlutoSettings(uri=addresses.radio_uris[name], **asdict(keys))
        for name, keys in (spec.transmitters | spec.receivers).items()
    }
    return replace(
        settings,
        stage=addresses.stage,
        tx=plutos.get("tx", settings.tx),
        rx=plutos.get("rx", settings.rx),
        panel=settings.panel if spec.layout is None else _serial_panel(spec.layout, addresses.tile_ports),
        transmitters={name: plutos[name] for name in settings.transmitters},
        receivers={name: plutos[name] for name in settings.receivers},
    )


def _serial_panel(layout: PanelLayout, ports: tuple[str, ...]) -> SerialPanelSettings:
    """OpenSourceRIS panels, or with more states a description of a controller that uses their frames."""
    tile = layout.tile_layout
    grid = PanelLayout(tile.rows, tile.columns, tile.pitch_x_m, tile.pitch_y_m)
    keys: dict[str, Any] = {"reflections": layout.reflections or None}
    if layout.states > 2:
        keys["model"] = describe_frames(tile)
    elif grid != PanelLayout():
        keys["grid"] = grid
    if not layout.tiles:
        return SerialPanelSettings(port=ports[0], **keys)
    places = zip(layout.tiles, ports, strict=True)
    tiles = tuple(SerialTile(place.position_m, place.rotation_deg, port=port) for place, port in places)
    return SerialPanelSettings(tiles=tiles, **keys)


@contextmanager
def start_emulators(settings: RigSettings) -> Iterator[tuple[RigSettings, Stage]]:
    """Serve the rig's bench from a child process, and give the settings that reach it, and its stage."""
    iio, _ = load_libiio()
    with bench_process(bench_spec(settings, standard_port=iio.version[:2] < FIRST_LIBIIO_WITH_PORTS)) as addresses:
        yield with_drivers(settings, addresses), EmulatorStage(addresses.stage)


@contextmanager
def serve_emulators(
    settings: RigSettings, spec: BenchSpec, folder: Path | None = None
) -> Iterator[tuple[Addresses, Path]]:
    """Serve `spec`, the rig's bench, to other programs from this process, and write a rig file that reaches it."""
    require_terminals()
    from sim.emulators.bench import EmulatedBench

    exit_on_fatal_signals()
    with ExitStack() as stack:
        folder = check_unused(folder or stack.enter_context(TemporaryDirectory(prefix="ris-testbed-")))
        addresses = stack.enter_context(EmulatedBench(spec)).addresses
        rig_file = new_folder(folder, "emulate").absolute() / "rig.toml"
        write_atomically(rig_file, tomli_w.dumps(with_drivers(settings, addresses).to_table()).encode())
        yield addresses, rig_file
