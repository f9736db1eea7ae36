"""Options and output that all commands share."""

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from firmware_interface.errors import RisTestbedError
from testbed.store.progress import Progress


@contextmanager
def faults_told_to_monitor(out: Path) -> Iterator[None]:
    """A command's rig may open before its folder does, and close after, when there is no feed to tell of a fault."""
    began_s = time.time()
    try:
        yield
    except RisTestbedError as error:
        from testbed.rig.live.endings import note_outer_fault

        note_outer_fault(out.expanduser(), error, began_s)
        raise


def _watch_out(context: typer.Context, out: Path | None) -> Path | None:
    if out is not None:
        context.with_resource(faults_told_to_monitor(out))
    return out


RigOption = Annotated[
    str, typer.Option("--rig", help="A rig file, or a built-in rig: sim, office, hall, paper, walk or emulated.")
]
SeedOption = Annotated[int, typer.Option("--seed", min=0, max=2**32 - 1, help="Fixes every random choice.")]
OutOption = Annotated[
    Path | None,
    typer.Option("--out", help="A new folder for the results, or an unfinished one.", callback=_watch_out),
]
TxOption = Annotated[str | None, typer.Option("--tx", help="Send from this one of the rig's [transmitters].")]
RxOption = Annotated[str | None, typer.Option("--rx", help="Listen with this one of the rig's [receivers].")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Bars on a terminal, and one line per task in a log. Both go to standard error."""
    from rich import console, progress

    terminal = console.Console(stderr=True)
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=terminal, disable=not terminal.is_terminal) as bars:
        task_ids: dict[str, progress.TaskID] = {}

        def update(task: str, done: int, total: int) -> None:
            if task not in task_ids:
                task_ids[task] = bars.add_task(task)
                if not terminal.is_terminal:
                    print(f"{task} ...", file=sys.stderr, flush=True)
            bars.update(task_ids[task], completed=done, total=total)

        yield update


def print_result(result: Mapping[str, Any], text: str, as_json: bool) -> None:
    """Print `text` for a person, or `result` as one line of JSON, with NaN as null."""
    import msgspec

    from firmware_interface.json_format import as_builtin

    print(msgspec.json.encode(result, enc_hook=as_builtin).decode() if as_json else text, flush=True)
