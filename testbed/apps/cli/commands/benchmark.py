"""`ris-testbed benchmark`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from testbed.apps.cli.common import (
    JsonOption,
    SeedOption,
    note_how_to_resume,
    print_result,
    results_folder,
    show_progress,
)

app = typer.Typer()

METHOD_HELP = "A method of `search`, selector, or your file.py:name. Repeat it. All ours run too, unless one is named."
FAMILY_HELP = (
    "Rooms: ordinary (default), near, no-static, echoes, weak, drift, interference, coupled, miswired, surveyed, "
    "complex, or your own RoomFamily as file.py:name. Repeat it."
)


@app.command()
def benchmark(
    method: Annotated[list[str] | None, typer.Option(help=METHOD_HELP)] = None,
    budget: Annotated[list[int] | None, typer.Option(help="Readings. Repeat it. [default: 32, 64 and 128]")] = None,
    rooms: Annotated[int, typer.Option(help="Of each family.")] = 30,
    family: Annotated[list[str] | None, typer.Option(help=FAMILY_HELP)] = None,
    rig: Annotated[str | None, typer.Option(help="Take the panel's layout and the carrier from this rig.")] = None,
    workers: Annotated[int | None, typer.Option(help="Processes. [default: all cores]")] = None,
    seed: SeedOption = 0,
    out: Annotated[Path | None, typer.Option(help="A new folder, or that of a benchmark to resume.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Run search methods over simulated rooms, and state their loss to the true optimum."""
    from firmware_interface.errors import InputError
    from testbed.apps.benchmark.run import benchmark_methods, named_families, our_methods
    from testbed.rig import load_rig
    from testbed.surface.search.methods import beside_ours

    options: dict[str, Any] = {"budgets": budget} if budget else {}
    panel: dict[str, Any] = {}
    if rig is not None:
        settings = load_rig(rig)
        settings.require("a benchmark with --rig", "panel")
        if settings.layout is None:
            raise InputError(
                f"the rig {rig} does not state its panel's layout: describe the panel in a simulated rig's file, or "
                "pass layout=rig.panel.layout to testbed.benchmark_methods"
            )
        panel = {"layout": settings.layout, "frequency_hz": settings.frequency_hz}
    families = named_families(family or "ordinary", panel)
    methods = beside_ours(method or [], our_methods(families.values()))
    with results_folder(out, "benchmark") as folder:
        try:
            with show_progress() as progress:
                found = benchmark_methods(
                    methods,
                    families=families,
                    rooms=rooms,
                    seed=seed,
                    out=folder,
                    workers=workers,
                    progress=progress,
                    **options,
                )
        except BaseException as error:
            if out is None:
                note_how_to_resume(error, folder)
            raise
    report = folder / "report.html"
    record = {"table": found.table().to_dict("records"), "folder": folder, "report": report}
    print_result(record, f"{found.summary()}\n\nReport: {report}", as_json)
