"""Puts some of a rig's devices behind a node, for a coordinator in another process or on another host."""

import logging
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from firmware_interface.errors import InputError
from testbed.rig.backends import open_devices
from testbed.rig.nodes.roles import device_of_role
from testbed.rig.nodes.server import Node, check_bind
from testbed.rig.settings import RigSettings, load_rig
from testbed.rig.shutdown import closed_at_exit, uninterrupted

_log = logging.getLogger(__name__)


@contextmanager
def host_roles(
    rig: str | Path | RigSettings, roles: Collection[str], bind: str, keys: Path | None = None
) -> Iterator[Node]:
    """Serve the devices of `roles` on `bind` while the `with` block lasts."""
    check_bind(bind, keys)
    settings, stack = load_rig(rig), ExitStack()
    hosted = [device_of_role(role) for role in roles]
    if not hosted or set(hosted) - set(settings.devices):
        raise InputError(f"--roles {','.join(roles)} is not valid: give one or more of {', '.join(settings.devices)}")
    if settings.profile is not None:
        _log.warning("the node ignores its profile: the coordinator's rig file names one, so that its runs record it")
    try:
        stack.enter_context(closed_at_exit(stack.close))
        opened = open_devices(settings, stack, hosted)
        yield stack.enter_context(Node(opened.devices, opened.clock, bind, keys, opened.stage))
    finally:
        with uninterrupted():
            stack.close()
