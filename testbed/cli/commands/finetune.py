"""`ris-testbed finetune`."""

from typing import Annotated

import typer

from firmware_interface.errors import InputError
from testbed.cli.common import JsonOption, OutOption, RigOption, SeedOption, print_result, show_progress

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
    seed: SeedOption = 0,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a model on the link itself. The start is kept unless the new one is better on fresh captures.

    Ctrl-C stops training, judges what has been learned, and saves the better model.
    """
    from testbed import finetune as tuning
    from testbed import models
    from testbed.experiments.choosing import pattern_for
    from testbed.experiments.job import load_job
    from testbed.finetune.report import results_table
    from testbed.folders import new_folder
    from testbed.rig import open_rig
    from testbed.rig.shutdown import uninterrupted

    if model is not None and bits is not None:
        raise InputError("give --model or --bits, not both: a model has its own size")
    if out is not None:
        new_folder(out, "model")  # now, so that a bad path is refused before the work
    start = None if model is None else models.load_model(model)
    with show_progress() as progress, open_rig(rig) as opened:
        if pattern is not None:
            job, plan = load_job({"grid": {"pattern": pattern}}, opened.settings, seed, source="--pattern")
            opened.panel.set_pattern(pattern_for(job, opened, plan[0]))
        start = start or models.train_model(bits or 6, seed=seed, progress=progress)
        result = tuning.finetune(
            opened, start, seed=seed, rounds=rounds, tx_gain_db=tx_gain_db, baselines=baselines, progress=progress
        )
        with uninterrupted():
            folder = new_folder(out, "finetuned", parent="models")
            report = tuning.save_finetuning(result, folder)
    rows = [f"{row[0]:<40} tx gain {row[1]:>6} dB   SER {row[2]}   BER {row[4]}" for row in results_table(result).rows]
    text = "\n".join([*rows, result.verdict, f"Model: {folder}", f"Report: {report}"])
    print_result({"folder": folder, "report": report, **result.summary()}, text, as_json)
    if result.interrupted:
        raise typer.Exit(130)
