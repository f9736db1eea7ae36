"""`ris-testbed locate`"""

from typing import Annotated

import typer

from testbed.apps.cli.common import (
    JsonOption,
    OutOption,
    RigOption,
    SeedOption,
    TxOption,
    print_result,
    results_folder,
    show_progress,
)

app = typer.Typer()

TX_ERROR_HELP = "The standard deviation of each coordinate of the transmitter's stated position."
BANDWIDTH_HELP = "The band to measure. [default: 20e6, or what the rig allows]"
SWEEP_HELP = "Also measure a beam sweep of the same budget, for comparison."


@app.command()
def locate(
    rig: RigOption = "sim",
    budget: Annotated[int, typer.Option(help="Patterns to measure, from 16 to 256.")] = 32,
    tx: TxOption = None,
    rx: Annotated[str | None, typer.Option("--rx", help="Locate this receiver or analyser. [default: rx]")] = None,
    tx_error_m: Annotated[float, typer.Option(help=TX_ERROR_HELP)] = 0.01,
    within_deg: Annotated[float, typer.Option(help="How far from the panel's normal the receiver may be.")] = 90.0,
    bandwidth_hz: Annotated[float | None, typer.Option(help=BANDWIDTH_HELP)] = None,
    tx_gain_db: Annotated[float | None, typer.Option(help="[default: the rig file's]")] = None,
    sweep: Annotated[bool, typer.Option(help=SWEEP_HELP)] = True,
    seed: SeedOption = 0,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the receiver's direction and range from the panel, given the transmitter's [bench] position."""
    from testbed.rig import open_rig
    from testbed.surface.direction.run import locate_receiver

    with (
        results_folder(out, "locate") as folder,
        open_rig(rig) as devices,
        show_progress() as progress,
    ):
        backend = devices.backend
        found = locate_receiver(
            devices.using(tx=tx),
            budget,
            receiver=rx,
            tx_error_m=tx_error_m,
            within_deg=within_deg,
            bandwidth_hz=bandwidth_hz,
            tx_gain_db=tx_gain_db,
            sweep=sweep,
            seed=seed,
            out=folder,
            progress=progress,
        )
    record = {**found.record(), "backend": backend, "report": found.report}
    print_result(record, f"{found.summary()}\nDevices: {backend}. Report: {found.report}", as_json)
