"""`ris-testbed reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

from testbed.apps.cli.common import CommandGroup, JsonOption, OutOption, SeedOption, print_result, show_progress

app = typer.Typer(
    name="reproduce", cls=CommandGroup, help="A paper's tables and figures beside ours.", no_args_is_help=True
)


@app.command()
def autoencoder(seed: SeedOption = 0, out: OutOption = None, as_json: JsonOption = False) -> None:
    """Train the autoencoder paper's encoder, RIS selector and decoder, and count their errors."""
    from testbed.apps.reproduce.autoencoder import reproduce_autoencoder
    from testbed.apps.reproduce.autoencoder_report import gain_table_text

    with show_progress() as progress:
        record, report = reproduce_autoencoder(out, seed, progress)
    text = f"{record.headline}\n\n{gain_table_text(record.gains)}\n\nReport: {report}"
    print_result({"folder": report.parent, "report": report} | record.summary(), text, as_json)


@app.command()
def scenario(
    train: Annotated[Path | None, typer.Option(help="A table to train on, in place of generated links.")] = None,
    test: Annotated[Path | None, typer.Option(help="A table to test on, in place of generated links.")] = None,
    seed: SeedOption = 0,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train the scenario paper's classifiers, and score them."""
    from testbed.apps.reproduce.scenario import reproduce_scenario

    with show_progress() as progress:
        result = reproduce_scenario(out, seed, progress, train, test)
    report = result["folder"] / "report.html"
    print_result(result | {"report": report}, f"{result['summary']}\n\nReport: {report}", as_json)
