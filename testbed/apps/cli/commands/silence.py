"""`ris-testbed silence`."""

import sys
from typing import Annotated

import typer

from testbed.apps.cli.common import JsonOption, print_result

app = typer.Typer()


@app.command()
def silence(
    rig: Annotated[str | None, typer.Option(help="A rig file, both of whose radios to silence.")] = None,
    uri: Annotated[list[str] | None, typer.Option(help="A Pluto to silence besides the rig's. May repeat.")] = None,
    forget: Annotated[
        bool, typer.Option("--forget", help="Then clear your record of transmitters, once you have unplugged them.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Switch transmitters off. By default, every one that you opened and that did not close silent."""
    from testbed.apps.doctor.silence import forget_left_on, silence_left_on, silence_rig, silence_uris

    if rig is None and not uri:
        radios = silence_left_on()
        nothing = "Every transmitter that you opened has closed silent."
    else:
        radios = silence_uris(uri or []) + ([] if rig is None else silence_rig(rig))
        nothing = f'The rig "{rig}" has no real radios.'
    if forget:
        forget_left_on()
    lines = [f"{each.radio} is silent" if each.silent else f"NOT SILENCED: {each.error}" for each in radios]
    nothing += " No radio was touched: name one with --rig FILE or --uri URI."
    print_result({"radios": radios}, "\n".join(lines) or nothing, as_json)
    if failed := [each.radio for each in radios if not each.silent]:
        then = ", then run `ris-testbed silence --forget`" if rig is None and not uri and not forget else ""
        print(f"WARNING: {' and '.join(failed)} may still be transmitting: unplug the power{then}.", file=sys.stderr)
        raise typer.Exit(1)
