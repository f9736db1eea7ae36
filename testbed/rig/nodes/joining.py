"""What a coordinator and a node tell each other on joining. It must stay readable by every version."""

import msgspec

from firmware_interface.contract import Kind
from testbed.store.versions import name_code

Versions = dict[str, str]


class Joining(msgspec.Struct):
    versions: Versions | None = None
    """None from a client that relies on none of the node's code. It gets the list of roles in place of `Joined`."""


class Joined(msgspec.Struct):
    devices: dict[str, Kind]
    versions: Versions
    has_stage: bool = False
    has_code: bool = False
    """Whether it was started with files of the user's, whose services are then asked for by digest."""


def other_code_refusal(node: Versions | None, coordinator: Versions | None) -> str | None:
    """Why the two may not work together, if their own code differs. Their libraries may."""
    if node and coordinator and node.get("code") == coordinator.get("code"):
        return None
    return (
        f"it runs other code, which could change the results: the node has {_name(node)}, and the coordinator has "
        f"{_name(coordinator)}. Install the same source on both hosts, and restart the node."
    )


def _name(stated: Versions | None) -> str:
    return name_code(stated) if stated else "ris-testbed 0.1.0, which does not state its code"
