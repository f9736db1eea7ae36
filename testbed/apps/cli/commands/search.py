"""`ris-testbed search`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from testbed.apps.cli.common import JsonOption, OutOption, RigOption, SeedOption, print_result, show_progress

app = typer.Typer()

METHOD_HELP = "channel-fit (default), far-field, near-field, greedy, row-column, sample-mean or random."


@app.command()
def search(
    rig: RigOption = "sim",
    budget: Annotated[
        int | None, typer.Option(help="Power readings, verification included. [default: 64; 256 with --compare]")
    ] = None,
    method: Annotated[str | None, typer.Option(help=METHOD_HELP)] = None,
    minimise: Annotated[bool, typer.Option("--minimise", "--minimize", help="Put a null on the receiver.")] = False,
    group: Annotated[str, typer.Option(help="What switches as one: element, column, row, or 2x4 blocks.")] = "element",
    start: Annotated[Path | None, typer.Option(help="An earlier search's folder, to follow a moved receiver.")] = None,
    compare: Annotated[bool, typer.Option("--compare", help="Plot gain against readings for every method.")] = False,
    seed: SeedOption = 0,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the panel's best pattern from a few power readings, and leave it on the panel."""
    from firmware_interface.errors import InputError
    from testbed.rig import open_rig
    from testbed.store.folders import output_folder
    from testbed.surface.search import on_rig

    if compare and method:
        raise InputError("--compare runs every method: leave --method out")
    given = {"budget": budget, "method": method, "start": start}
    options: dict[str, Any] = {"minimise": minimise, "group": group, "seed": seed}
    options |= {key: value for key, value in given.items() if value is not None}
    with output_folder(out, "search") as folder:
        try:
            with open_rig(rig) as devices, show_progress() as progress:
                backend, run = devices.backend, on_rig.compare_on_rig if compare else on_rig.search_rig
                found = run(devices, out=folder, progress=progress, **options)
        finally:
            if any(folder.iterdir()):  # a search that stopped gets its report too
                from testbed.surface.search.report import write_search_report

                write_search_report(folder)
    report = folder / "report.html"
    record = {**found.record(), "backend": backend, "folder": folder, "report": report}
    print_result(record, f"{found.summary()}\nDevices: {backend}. Report: {report}", as_json)
