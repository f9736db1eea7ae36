"""Options and output that all commands share."""

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer
import typer.core

from firmware_interface.errors import RisTestbedError
from testbed.store.progress import Progress


class CommandGroup(typer.core.TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """List each command with its whole first sentence, which by default is cut at the end of the line."""
        rows = [(name, self.commands[name].get_short_help_str(limit=sys.maxsize)) for name in self.list_commands(ctx)]
        with formatter.section("Commands"):
            formatter.write_dl(rows)


@contextmanager
def faults_told_to_monitor(out: Path) -> Iterator[None]:
    """Leave a note of any fault for a monitor of `out`, since a rig may open before the feed does and close after."""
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


def results_folder(out: Path | None, kind: str) -> AbstractContextManager[Path]:
    """Give `out`, or else a new dated folder, for a library call that would write nothing without a folder."""
    from testbed.store.folders import output_folder

    return nullcontext(out.expanduser()) if out else output_folder(None, kind)


def note_how_to_resume(error: BaseException, folder: Path) -> None:
    """Name a folder that the user did not choose, unless the folder has added that note itself."""
    from testbed.store.run_folder import STOPS_WORTH_RESUMING, RunFolder

    if RunFolder.is_one(folder) and not isinstance(error, STOPS_WORTH_RESUMING):
        error.add_note(f"To resume, add `--out {folder}` to the command.")


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Show progress on standard error: as bars on a terminal, and as one line per task in a log."""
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
