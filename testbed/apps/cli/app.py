"""Gathers the commands and turns errors into messages."""

import gc
import importlib
import pkgutil
import sys
from io import TextIOWrapper
from typing import Annotated, Any

import typer

from firmware_interface.errors import InputError, RisTestbedError
from testbed.apps.cli import commands
from testbed.apps.cli.common import CommandGroup
from testbed.rig import unconfirmed
from testbed.store.garbage import collect_fully_less_often


class _Commands(CommandGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as interrupt:
            print("Interrupted.", *getattr(interrupt, "__notes__", ()), file=sys.stderr)
            raise

    def list_commands(self, ctx: object) -> list[str]:
        return sorted(self.commands)


app = typer.Typer(
    cls=_Commands,
    context_settings={"max_content_width": 120, "help_option_names": ["--help", "-h"]},
    help="Wireless experiments on radios, reconfigurable surfaces and instruments, or on their simulated twin. "
    "Start with `ris-testbed demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("ris-testbed", version("ris-testbed"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None: ...


for module in pkgutil.iter_modules(commands.__path__):
    app.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").app)


def main() -> None:
    """The exit status is 0 on success, 1 when a device, a measurement or the disk fails, and 2 for bad input."""
    collect_fully_less_often()
    # Windows gives a pipe or a file a legacy code page, in which JSON is invalid and a user's text may not fit.
    if isinstance(sys.stdout, TextIOWrapper):  # a service may have none
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        app(prog_name="ris-testbed")
    except (RisTestbedError, OSError) as error:
        print(f"error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except SystemExit as ending:
        if unconfirmed.TRANSMITTERS and not ending.code:
            sys.exit(1)
        raise
    finally:
        gc.freeze()  # collecting torch's and numba's objects would add up to a second to the exit
