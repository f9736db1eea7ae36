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
    roles: Annotated[str, typer.Option(help="Any of tx, rx and ris, separated by commas.")] = "tx,rx,ris",
    keys: Annotated[Path | None, typer.Option(help="The node folder from `keys`. Needed off loopback.")] = None,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True,
) -> None:
    """Host roles next to their devices until stopped. Prints one JSON line when ready."""
    import time

    from testbed.rig.hosting import host_roles

    with host_roles(rig, roles.replace(",", " ").lower().split(), bind, keys) as hosted:
        print_result({"address": hosted.address, "devices": hosted.devices, "encrypted": keys is not None}, "", as_json)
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
