"""`ris-testbed train`."""

from typing import Annotated

import typer

from firmware_interface.errors import InputError
from testbed.cli.common import JsonOption, OutOption, SeedOption, print_result, show_progress

app = typer.Typer()


@app.command()
def train(
    bits: Annotated[int, typer.Option(min=1, max=8, help="Bits in a message.")] = 4,
    uses: Annotated[int, typer.Option(min=1, max=8, help="Complex channel uses per message.")] = 1,
    esn0_db: Annotated[float | None, typer.Option(help="The SNR to train for; by default, that of SER 1e-3.")] = None,
    rig: Annotated[str | None, typer.Option(help="Train through a simulated rig's or twin's impairments.")] = None,
    tx_gain_db: Annotated[float | None, typer.Option(help="With --rig; by default its working gain.")] = None,
    backoff_db: Annotated[float | None, typer.Option(help="Train through an amplifier at this back-off.")] = None,
    phase_noise_deg: Annotated[float | None, typer.Option(help="Train through this RMS phase noise.")] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Steps of end-to-end training.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="Adam's; by default it follows the noise.")] = None,
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")] = "cpu",
    name: Annotated[str | None, typer.Option(help="What results and figures call the model.")] = None,
    seed: SeedOption = 0,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train an encoder and decoder in simulation: through white noise, or through a rig's impairments too."""
    from dataclasses import replace

    from testbed import models
    from testbed.folders import new_folder

    if out is not None:
        new_folder(out, "model")  # now, so that a bad path is refused before the work
    if tx_gain_db is not None and rig is None:
        raise InputError("--tx-gain-db sets the drive of the rig's amplifier, so it needs --rig")
    given = {"backoff_db": backoff_db, "phase_noise_deg": phase_noise_deg}
    stated = {key: value for key, value in given.items() if value is not None}
    channel = None
    if rig is not None or stated:
        channel = replace(models.Impairments() if rig is None else models.Impairments.of_rig(rig, tx_gain_db), **stated)

    from testbed.models.report import assess, write_model_report

    with show_progress() as progress:
        model = models.train_model(
            bits,
            uses,
            seed,
            esn0_db=esn0_db,
            channel=channel,
            steps=steps,
            learning_rate=learning_rate,
            device=device,
            name=name,
            progress=progress,
        )
        folder = model.save(new_folder(out, f"learned-{bits}x{uses}", parent="models"))
        assessment = assess(model, seed, channel.distort if channel else None, progress)
    report = write_model_report(assessment, folder)
    result = {
        "folder": folder,
        "report": report,
        "name": model.name,
        "bits": bits,
        "uses": uses,
        "digest": model.digest,
    }
    figures = {"esn0_db_for_ser_1e-3": assessment.needed_esn0_db, "gain_db": assessment.gain_db}
    text = f"{assessment.summary}\nModel: {folder}\nReport: {report}"
    print_result(result | figures | {"training": model.record}, text, as_json)
