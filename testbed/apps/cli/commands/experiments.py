"""`ris-testbed demo`, `run` and `report`."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from testbed.apps.cli.common import (
    JsonOption,
    OutOption,
    RigOption,
    SeedOption,
    faults_told_to_monitor,
    print_result,
    show_progress,
)

if TYPE_CHECKING:
    from testbed.experiments.run import Run

app = typer.Typer()


@app.command()
def demo(rig: RigOption = "sim", seed: SeedOption = 0, out: OutOption = None, as_json: JsonOption = False) -> None:
    """Train a learned link and a RIS selector, and measure them on a rig."""
    from testbed.experiments.demo import run_demo

    with show_progress() as progress:
        finished = run_demo(rig, out, seed, progress)
    _print_run(finished, as_json)


@app.command()
def run(
    experiment: Annotated[Path, typer.Argument(help="An experiment file.")],
    rig: Annotated[str | None, typer.Option(help="A rig file or built-in rig, in place of the file's.")] = None,
    seed: Annotated[int | None, typer.Option(help="In place of the file's seed.")] = None,
    out: Annotated[Path | None, typer.Option(help="The run folder; by default runs/<experiment's name>.")] = None,
    workers: Annotated[int | None, typer.Option(help="Cores for a simulated rig; by default all.")] = None,
    cluster: Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to run on.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only estimate time and disk.")] = False,
    accept_changed_code: Annotated[
        bool, typer.Option("--accept-changed-code", help="Resume although your functions were edited, and record it.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Measure an experiment. The same command resumes it."""
    if dry_run:
        from dataclasses import asdict

        from testbed.experiments.estimate import estimate_experiment

        estimate = estimate_experiment(experiment, rig=rig, seed=seed, workers=workers)
        time = " to ".join(dict.fromkeys(map(_duration, estimate.seconds)))
        disk = " to ".join(dict.fromkeys(f"{size / 1e6:,.1f}" for size in estimate.disk_bytes))
        text = f"{estimate.points} points: about {time}, and {disk} MB on disk."
        if estimate.left_out:
            text += f" That leaves out what only the run can time: {', '.join(estimate.left_out)}."
        print_result(asdict(estimate), text, as_json)
        return
    from testbed.store.processes import worker_started_early

    with nullcontext() if workers == 1 or cluster else worker_started_early("testbed.experiments.workers"):
        from testbed.experiments.runner import run_experiment

        with faults_told_to_monitor(out or Path("runs", experiment.stem)), show_progress() as progress:
            finished = run_experiment(
                experiment,
                out,
                rig=rig,
                seed=seed,
                workers=workers,
                cluster=cluster,
                accept_changed_code=accept_changed_code,
                progress=progress,
            )
    _print_run(finished, as_json)


@app.command()
def report(
    runs: Annotated[list[Path], typer.Argument(help="A folder that a command wrote; or several runs to overlay.")],
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rebuild a folder's page and figures, or overlay several runs."""
    if len(runs) == 1 and out is None:
        from testbed.apps.rebuilding import rebuild_report

        page = rebuild_report(runs[0])
    else:
        from testbed.experiments.overlay import overlay_runs

        page = overlay_runs(runs, out)
    print_result({"folder": page.parent, "report": page}, f"Report: {page}", as_json)


def _print_run(finished: "Run", as_json: bool) -> None:
    from firmware_interface.errors import MeasurementError
    from testbed.experiments.summary import summarise

    sentences, page = summarise(finished), finished.folder / "report.html"
    result = {
        "folder": finished.folder,
        "report": page,
        "backend": finished.record.rig["backend"],
        "points": finished.record.points,
        "missing_points": finished.missing_points,
        "patterns": finished.choices,
        "summary": " ".join(sentences),
    }
    print_result(result, "\n".join([*sentences, f"Report: {page}"]), as_json)
    if finished.missing_points:
        raise MeasurementError(
            f"{finished.missing_points} points failed, the last with: {finished.faults.fault.iloc[-1]}"
        )


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
