"""Puts a rig's simulated bench behind the real drivers."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import tomli_w
from msgspec.structs import replace

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout
from firmware_interface.panel.settings import SerialPanelSettings
from firmware_interface.pluto.library import load_libiio
from firmware_interface.pluto.settings import PlutoSettings
from firmware_interface.stage import Stage
from sim.emulators.process import DEFAULT_FIRMWARE, Addresses, BenchSpec, bench_process, require_terminals
from testbed.rig.choices import SimulatedPanel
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
    if not isinstance(settings.panel, SimulatedPanel):
        raise InputError(
            'only a rig whose devices are "sim" or "emulated" can be emulated: its [sim] table is the bench'
        )
    return BenchSpec(
        sim=settings.sim,
        layout=settings.panel.layout,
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
    layout = bench_spec(settings).layout
    return replace(
        settings,
        tx=PlutoSettings(uri=addresses.tx_uri),
        rx=PlutoSettings(uri=addresses.rx_uri),
        panel=SerialPanelSettings(port=addresses.panel_port, grid=None if layout == PanelLayout() else layout),
    )


@contextmanager
def start_emulators(settings: RigSettings) -> Iterator[tuple[RigSettings, Stage | None]]:
    """Serve the rig's bench from a child process, and give the settings that reach it, and its stage."""
    iio, _ = load_libiio()
    with bench_process(bench_spec(settings, standard_port=iio.version[:2] < FIRST_LIBIIO_WITH_PORTS)) as addresses:
        yield with_drivers(settings, addresses), None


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
