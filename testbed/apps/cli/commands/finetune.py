"""`ris-testbed finetune`."""

import signal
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


@app.command()
def finetune(
    rig: RigOption = "sim",
    model: Annotated[str | None, typer.Option(help="Where to start: a model folder, or a scheme like 64qam.")] = None,
    bits: Annotated[
        int | None, typer.Option(min=1, max=8, help="Or start from a new white-noise model of this size.  [default: 6]")
    ] = None,
    pattern: Annotated[
        str | None, typer.Option(help="A pattern file or name, as in experiments; by default the panel is left alone.")
    ] = None,
    tx_gain_db: Annotated[
        float | None, typer.Option(help="By default each link's best, up to the rig's limit.")
    ] = None,
    rounds: Annotated[int, typer.Option(help="Encoder updates, of about 40,000 symbols each.")] = 300,
    baselines: Annotated[bool, typer.Option(help="Also measure QAM, and retraining only the decoder.")] = True,
    waveform: Annotated[str, typer.Option(help="single-carrier, ofdm, or file.py:Name.")] = "single-carrier",
    code: Annotated[
        str | None, typer.Option(help="Train for this code: ldpc-1/2 to ldpc-5/6, or file.py:Name.")
    ] = None,
    tx: TxOption = None,
    rx: RxOption = None,
    seed: SeedOption = 0,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a model on the link itself. The start is kept unless the new one is better on fresh captures.

    Ctrl-C stops training, judges what has been learned, and saves the better model.
    """
    from testbed.learn.finetune.report import results_table
    from testbed.learn.finetune.result import FinetuneSettings
    from testbed.learn.finetune.run import finetune_into_folder

    settings = FinetuneSettings(
        seed=seed, rounds=rounds, tx_gain_db=tx_gain_db, baselines=baselines, waveform=waveform, code=code
    )
    with show_progress() as progress:
        result, report = finetune_into_folder(
            out, rig, settings, model=model, bits=bits, pattern=pattern, tx=tx, rx=rx, progress=progress
        )
    table = results_table(result)
    first, second = ("PER", "Information (bits)") if result.settings.code else ("SER", "BER")
    rows = [
        f"{row['Link']:<40} tx gain {row['Tx gain (dB)']:>6} dB   {first} {row[first]}   {second} {row[second]}"
        for row in (dict(zip(table.header, cells, strict=True)) for cells in table.rows)
    ]
    text = "\n".join([*rows, result.verdict, f"Model: {report.parent}", f"Report: {report}"])
    print_result({"folder": report.parent, "report": report, **result.summary()}, text, as_json)
    if result.interrupted:
        raise typer.Exit(128 + signal.SIGINT)
