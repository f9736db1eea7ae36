"""`ris-testbed search`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from testbed.apps.cli.common import (
    JsonOption,
    OutOption,
    RigOption,
    SeedOption,
    TxOption,
    note_how_to_resume,
    print_result,
    results_folder,
    show_progress,
)

app = typer.Typer()

METHOD_HELP = (
    "channel-fit (default), far-field, near-field, greedy, row-column, sample-mean, random, or your own as "
    "file.py:name. With --compare, repeat it: all ours run too, unless one of them is named."
)
OBJECTIVE_HELP = (
    "Over the receivers: weakest, sum-rate or secrecy-rate. Over the tones of a band: capacity or worst-tone. Or your "
    "own function of their powers, as file.py:name. It then takes 128 or more."
)
BUDGET_HELP = (
    "Readings, verification included. [default: from 64 until little is left to gain, up to a cap that suits the "
    "panel; 64 for a null or another method; 256 with --compare]"
)


@app.command()
def search(
    rig: RigOption = "sim",
    budget: Annotated[int | None, typer.Option(help=BUDGET_HELP)] = None,
    method: Annotated[list[str] | None, typer.Option(help=METHOD_HELP)] = None,
    tx: TxOption = None,
    receiver: Annotated[
        list[str] | None,
        typer.Option("--rx", "--receiver", help="The receiver or analyser to read. Repeat it for an objective."),
    ] = None,
    readings: Annotated[
        str | None, typer.Option(help="power (default), or complex: channels with their phase, of which fewer do.")
    ] = None,
    objective: Annotated[str | None, typer.Option(help=OBJECTIVE_HELP)] = None,
    bandwidth_hz: Annotated[float | None, typer.Option(help="The band of an objective over tones: 20e6.")] = None,
    noise_db: Annotated[
        float | None, typer.Option(help="For a named objective, in place of the noise that radios measure.")
    ] = None,
    minimise: Annotated[bool, typer.Option("--minimise", "--minimize", help="Put a null on the receiver.")] = False,
    group: Annotated[str, typer.Option(help="What switches as one: element, column, row, or 2x4 blocks.")] = "element",
    start: Annotated[Path | None, typer.Option(help="An earlier search's folder, to follow a moved receiver.")] = None,
    compare: Annotated[bool, typer.Option("--compare", help="Plot gain against readings for every method.")] = False,
    seed: SeedOption = 0,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the panel's best pattern from a few readings, and leave it on the panel."""
    from calibration.reading_units import MOST_DECIBELS
    from firmware_interface.errors import InputError
    from firmware_interface.settings import Range
    from testbed.rig import load_rig, open_rig
    from testbed.rig.released_panel import as_begun
    from testbed.store.run_folder import RunFolder
    from testbed.surface.objectives.named import objective_named
    from testbed.surface.search import on_rig
    from testbed.surface.search.methods import beside_ours, named_methods, search_method

    given: dict[str, Any] = {"budget": budget, "start": start, "receiver": receiver, "bandwidth_hz": bandwidth_hz}
    given["objective"] = None if objective is None else objective_named(objective)
    if noise_db is not None:
        given["noise_power"] = 10 ** (Range(-MOST_DECIBELS, MOST_DECIBELS).check(noise_db, "--noise-db") / 10)
    options: dict[str, Any] = {"minimise": minimise, "group": group, "readings": readings, "seed": seed}
    options |= {key: value for key, value in given.items() if value is not None}
    if compare:
        options["methods"] = named_methods(beside_ours(method or []))
    elif method and len(method) > 1:
        raise InputError("a search has one method: give --method once, or add --compare")
    elif method:
        options["method"] = search_method(method[0])
    settings = load_rig(rig)
    settings.require("a search", "panel")
    with results_folder(out, "search") as folder:
        try:
            with open_rig(as_begun(settings, folder)) as devices, show_progress() as progress:
                backend, run = devices.backend, on_rig.compare_on_rig if compare else on_rig.search_rig
                found = run(devices.using(tx=tx), out=folder, progress=progress, **options)
        except BaseException as error:
            if hasattr(error, "search_result") and RunFolder.is_one(folder):  # one that stopped gets its report too
                _write_report(folder)
                if out is None:
                    note_how_to_resume(error, folder)
            raise
    if not as_json:
        print(found.summary(), flush=True)  # the report takes longer than the search
    report = _write_report(folder)
    record = {**found.record(), "backend": backend, "folder": folder, "report": report}
    print_result(record, f"Devices: {backend}. Report: {report}", as_json)


def _write_report(folder: Path) -> Path:
    from testbed.surface.search.report import write_search_report

    return write_search_report(folder)
