"""`ris-testbed track`"""

from typing import Annotated

import typer

from testbed.apps.cli.common import (
    JsonOption,
    OutOption,
    RigOption,
    RxOption,
    SeedOption,
    TxOption,
    print_result,
    show_progress,
)

app = typer.Typer()

HELD_HELP = "Every so many readings show the first beam again, for comparison. 0 shows none."
OPENING_HELP = "Of the opening search. [default: 88, and more for a large panel]"


@app.command()
def track(
    rig: RigOption = "walk",
    duration_s: Annotated[float, typer.Option(help="On the rig's clock, the opening search included.")] = 12.0,
    scheme: Annotated[str, typer.Option(help="A standard scheme or a model folder.")] = "qpsk",
    waveform: Annotated[str, typer.Option(help="Such as single-carrier or ofdm.")] = "single-carrier",
    code: Annotated[str | None, typer.Option(help="Such as ldpc-1/2. [default: none]")] = None,
    payload_bytes: Annotated[int, typer.Option(help="Of each frame.")] = 256,
    held_every: Annotated[int, typer.Option(help=HELD_HELP)] = 8,
    tx: TxOption = None,
    rx: RxOption = None,
    tx_gain_db: Annotated[float | None, typer.Option(help="[default: the rig file's]")] = None,
    opening_readings: Annotated[int | None, typer.Option(help=OPENING_HELP)] = None,
    seed: SeedOption = 0,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Keep the panel's beam on a moving receiver while frames flow, and compare it with a held pattern."""
    from firmware_interface.errors import MeasurementError
    from testbed.apps.track.run import track_receiver
    from testbed.rig import open_rig

    with open_rig(rig) as devices, show_progress() as progress:
        backend = devices.backend
        run = track_receiver(
            devices.using(tx=tx, rx=rx),
            duration_s,
            scheme=scheme,
            waveform=waveform,
            code=code,
            payload_bytes=payload_bytes,
            held_every=held_every,
            tx_gain_db=tx_gain_db,
            opening_readings=opening_readings,
            seed=seed,
            out=out,
            progress=progress,
        )
    text = f"{run.summary()}\nDevices: {backend}. Report: {run.report}"
    if not run.tracked.readings:
        raise MeasurementError(text)
    outcomes = {"tracked": run.tracked, "held": run.held, "opening": run.opening}
    result = {"gain_db": run.gain_db, "losses": run.losses, **outcomes, "backend": backend, "report": str(run.report)}
    print_result(result, text, as_json)
