"""`ris-testbed train`."""

from typing import Annotated

import typer

from testbed.apps.cli.common import JsonOption, OutOption, SeedOption, print_result, show_progress

app = typer.Typer()


@app.command()
def train(
    bits: Annotated[int, typer.Option(min=1, max=8, help="Bits in a message.")] = 4,
    uses: Annotated[int, typer.Option(min=1, max=8, help="Complex channel uses per message.")] = 1,
    code: Annotated[
        str | None, typer.Option(help="Train for this code: ldpc-1/2 to ldpc-5/6, or file.py:Name.")
    ] = None,
    esn0_db: Annotated[
        float | None, typer.Option(help="The SNR to train for; by default, that of SER 1e-3 or the code's threshold.")
    ] = None,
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
    from testbed.learn.links.impairments import stated_impairments
    from testbed.learn.links.run import train_into_folder

    channel = stated_impairments(rig, tx_gain_db, backoff_db=backoff_db, phase_noise_deg=phase_noise_deg)
    with show_progress() as progress:
        model, assessment, report = train_into_folder(
            out,
            bits,
            uses,
            seed,
            channel=channel,
            code=code,
            esn0_db=esn0_db,
            steps=steps,
            learning_rate=learning_rate,
            device=device,
            name=name,
            progress=progress,
        )
    result = {
        "folder": report.parent,
        "report": report,
        "name": model.name,
        "bits": bits,
        "uses": uses,
        "digest": model.digest,
        "esn0_db_for_ser_1e-3": assessment.needed_esn0_db,
        "gain_db": assessment.gain_db,
        "training": model.record,
    }
    if coded := assessment.coded:
        result |= {"code": coded.code, "esn0_db_for_per_0.1": coded.curve.needed_db, "gain_db": coded.gain_db}
    print_result(result, f"{assessment.summary}\nModel: {report.parent}\nReport: {report}", as_json)
