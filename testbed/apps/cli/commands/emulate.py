"""`ris-testbed emulate`."""

from pathlib import Path
from typing import Annotated

import typer

from testbed.apps.cli.common import RigOption, print_result

app = typer.Typer()


@app.command()
def emulate(
    rig: RigOption = "sim",
    out: Annotated[Path | None, typer.Option(help="A new folder for the rig file. By default a temporary one.")] = None,
    stock: Annotated[bool, typer.Option("--stock", help="Radios that are not unlocked, and stop at 3.8 GHz.")] = False,
    firmware: Annotated[
        str | None, typer.Option(help="The radios' firmware version, such as v0.29. By default a recent one.")
    ] = None,
    two_chains: Annotated[
        bool, typer.Option("--2r2t", help="Radios with a second transmitter and receiver, which stop at 30.72 MS/s.")
    ] = False,
    standard_port: Annotated[
        bool, typer.Option("--standard-port", help="Port 30431 on 127.0.0.2 and up, for libiio before 0.24.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True,
) -> None:
    """Serve a simulated rig's devices as emulated ones, with instruments, until stopped. Prints one JSON line."""
    import time

    import msgspec

    from sim.emulators.process import DEFAULT_FIRMWARE
    from testbed.rig import load_rig
    from testbed.rig.emulated import bench_spec, serve_emulators

    settings = load_rig(rig)
    spec = bench_spec(settings, stock, standard_port, firmware or DEFAULT_FIRMWARE, two_chains)
    with serve_emulators(settings, spec, out) as (addresses, rig_file):
        print_result({**msgspec.structs.asdict(addresses), "rig_file": rig_file}, "", as_json)
        while True:
            time.sleep(3600)
