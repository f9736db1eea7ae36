"""`ris-testbed silence`."""

from typing import Annotated

import typer

from testbed.cli.common import JsonOption, RigOption, print_result

app = typer.Typer()


@app.command()
def silence(
    rig: RigOption = "sim",
    uri: Annotated[list[str] | None, typer.Option(help="A Pluto to silence besides the rig's. May repeat.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Switch transmitters off, for example after a program was killed."""
    from testbed.doctor.silence import silence_rig, silence_uris

    radios = silence_uris(uri or []) + silence_rig(rig)
    lines = [f"{each.radio} is silent" if each.silent else f"NOT SILENCED: {each.error}" for each in radios]
    nothing = f'No radio was touched: the rig "{rig}" has no real ones. Name yours with --rig FILE or --uri URI.'
    print_result({"radios": radios}, "\n".join(lines) or nothing, as_json)
    raise typer.Exit(0 if all(each.silent for each in radios) else 1)
