"""`ris-testbed export`."""

from pathlib import Path
from typing import Annotated

import typer

from testbed.apps.cli.common import JsonOption, print_result, show_progress

app = typer.Typer()


@app.command()
def export(
    run: Annotated[Path, typer.Argument(help="A run folder, finished or not.")],
    out: Annotated[Path, typer.Option(help="A new file: .nc for netCDF, or .mat for MATLAB.")],
    as_json: JsonOption = False,
) -> None:
    """Write a run's numbers and arrays as a netCDF or MATLAB file."""
    from testbed.experiments.run import load_run

    stored = load_run(run)
    with show_progress() as progress:
        path = stored.export(out, progress)
    result = {"file": path, "points": stored.record.points, "missing_points": stored.missing_points}
    print_result(result, f"Wrote {len(stored.results)} of {stored.record.points} points to {path}.", as_json)
