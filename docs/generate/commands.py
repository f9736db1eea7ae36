"""Every command's `--help`, as Markdown."""

from collections.abc import Iterator

import typer
from typer.core import TyperGroup

from testbed.apps.cli.app import app

HELP_WIDTH = 96


def command_sections() -> str:
    root = typer.main.get_command(app)
    return "\n\n".join(_sections(typer.Context(root, info_name="ris-testbed", terminal_width=HELP_WIDTH)))


def _sections(context: typer.Context) -> Iterator[str]:
    yield f"## {context.command_path.removeprefix('ris-testbed ')}\n\n```text\n{context.get_help()}\n```"
    if isinstance(context.command, TyperGroup):
        for name, command in sorted(context.command.commands.items()):
            yield from _sections(typer.Context(command, parent=context, info_name=name))
