"""`ris-testbed check-devices`."""

from typing import Annotated

import typer

from testbed.apps.cli.common import JsonOption, RigOption, print_result, show_progress

app = typer.Typer()


@app.command()
def check_devices(
    names: Annotated[list[str] | None, typer.Argument(help="Devices to check, such as rx. By default all.")] = None,
    rig: RigOption = "sim",
    as_json: JsonOption = False,
) -> None:
    """Hold a rig's devices, or a class of your own, to the device contract. This transmits, and moves instruments."""
    from collections import Counter

    from testbed.apps.contract import suite

    with show_progress() as progress:
        outcomes = suite.check_devices(rig, names or (), progress)
    counts = Counter(outcome.status for outcome in outcomes)
    summary = f"{counts['ok']} checks passed, {counts['failed']} failed and {counts['skipped']} were skipped."
    print_result(
        {"ok": not counts["failed"], "checks": outcomes}, "\n".join([*map(str, outcomes), "", summary]), as_json
    )
    raise typer.Exit(1 if counts["failed"] else 0)
