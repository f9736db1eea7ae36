"""`ris-testbed node` and `ris-testbed keys`."""

from pathlib import Path
from typing import Annotated

import typer

from testbed.apps.cli.common import JsonOption, RigOption, print_result

app = typer.Typer()


@app.command()
def node(
    rig: RigOption = "sim",
    bind: Annotated[str, typer.Option(help="Where to listen. Port 0 picks a free one.")] = "tcp://127.0.0.1:5560",
    devices: Annotated[
        str | None, typer.Option("--devices", "--roles", help="Names in the rig file, with commas; by default all.")
    ] = None,
    code: Annotated[
        list[Path] | None, typer.Option(help="A file of your own functions and services to offer. May be repeated.")
    ] = None,
    keys: Annotated[Path | None, typer.Option(help="The node folder from `keys`. Needed off loopback.")] = None,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True,
) -> None:
    """Host devices for a coordinator until stopped. Prints one JSON line when ready."""
    import time

    from testbed.rig.hosting import host_roles

    names = None if devices is None else devices.replace(",", " ").lower().split()
    with host_roles(rig, names, bind, keys, code or ()) as hosted:
        offered = {"devices": hosted.devices, "code": hosted.code.names}
        print_result({"address": hosted.address, **offered, "encrypted": keys is not None}, "", as_json)
        while True:
            time.sleep(3600)


@app.command(name="keys")
def make_keys(
    folder: Annotated[Path, typer.Argument(help="Where the keys go.")] = Path("keys"),
    coordinator: Annotated[str, typer.Option(help="A name; run again with another to admit more.")] = "coordinator",
    as_json: JsonOption = False,
) -> None:
    """Make the keys that let nodes listen on a network."""
    from testbed.rig.nodes.keys import make_keys

    node_folder, coordinator_folder = make_keys(folder, coordinator)
    text = (
        f"Copy {node_folder} to each node's host, and start the node with --keys {node_folder}\n"
        f'In the coordinator\'s rig file: tx = {{ node = "tcp://HOST:5560", keys = "{coordinator_folder.as_posix()}" }}'
    )
    print_result({"node_keys": node_folder, "coordinator_keys": coordinator_folder}, text, as_json)
