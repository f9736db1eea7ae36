"""`ris-testbed send`"""

from pathlib import Path
from typing import Annotated

import typer

from testbed.apps.cli.common import JsonOption, RigOption, RxOption, SeedOption, TxOption, print_result, show_progress

app = typer.Typer()

PATTERN_HELP = "A pattern file or name, as in experiments. [default: the panel's own, or a search if that is plain]"
SCHEME_HELP = "Keep to this standard scheme or model folder. [default: follow the link]"
CODE_HELP = "Keep to this code, such as ldpc-1/2 or none. [default: follow the link]"


@app.command()
def send(
    file: Annotated[Path, typer.Argument(help="Of up to 4 GiB.")],
    out: Annotated[Path, typer.Option("--out", help="The copy: a new file.")],
    rig: RigOption = "sim",
    pattern: Annotated[str | None, typer.Option(help=PATTERN_HELP)] = None,
    waveform: Annotated[str, typer.Option(help="single-carrier, ofdm, or file.py:Name.")] = "single-carrier",
    scheme: Annotated[str | None, typer.Option(help=SCHEME_HELP)] = None,
    code: Annotated[str | None, typer.Option(help=CODE_HELP)] = None,
    compare: Annotated[bool, typer.Option(help="First try the link without the beam, for about 2 s.")] = True,
    tx: TxOption = None,
    rx: RxOption = None,
    tx_gain_db: Annotated[float | None, typer.Option(help="[default: the rig file's]")] = None,
    patience_s: Annotated[float, typer.Option(help="How long the link may be down before it is given up.")] = 5.0,
    seed: SeedOption = 0,
    folder: Annotated[Path | None, typer.Option(help="A new folder for the report. [default: under runs/]")] = None,
    as_json: JsonOption = False,
) -> None:
    """Carry a file across the link, intact or not at all, at the rate that the link allows."""
    from testbed.apps.send.run import send_file
    from testbed.rig import open_rig

    with open_rig(rig) as devices, show_progress() as progress:
        backend = devices.backend
        run = send_file(
            devices.using(tx=tx, rx=rx),
            file,
            out,
            pattern=pattern,
            waveform=waveform,
            scheme=scheme,
            code=code,
            compare=compare,
            tx_gain_db=tx_gain_db,
            patience_s=patience_s,
            seed=seed,
            folder=folder,
            progress=progress,
        )
    settings = run.record.settings
    result = {
        "copy": settings.copy,
        "sha256": settings.sha256,
        "goodput": run.goodput,
        "without_beam": run.without_beam,
        "backend": backend,
        "report": str(run.report),
    }
    print_result(result, f"{run.summary()}\nDevices: {backend}. Copy: {settings.copy}. Report: {run.report}", as_json)
