"""Puts some of a rig's devices behind a node, for a coordinator in another process or on another host."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from firmware_interface.errors import InputError
from testbed.rig.backends import open_devices
from testbed.rig.nodes.hosted_code import HostedCode
from testbed.rig.nodes.roles import device_of_role
from testbed.rig.nodes.server import Node, check_bind
from testbed.rig.settings import RigSettings, load_rig
from testbed.rig.shutdown import closed_at_exit, uninterrupted

_log = logging.getLogger(__name__)


@contextmanager
def host_roles(
    rig: str | Path | RigSettings,
    roles: Collection[str] | None,
    bind: str,
    keys: Path | None = None,
    code: Sequence[str | Path] = (),
) -> Iterator[Node]:
    """Serve the devices that `roles` names, or with None all of the rig's, on `bind` while the `with` block lasts.

    The files of `code` run first, and coordinators may then ask for their functions and services.
    """
    check_bind(bind, keys)
    settings, stack = load_rig(rig), ExitStack()
    names, hosted_code = _device_names(settings, roles), HostedCode(code)
    if settings.profile is not None:
        _log.warning("the node ignores its profile: the coordinator's rig file names one, so that its runs record it")
    try:
        stack.enter_context(closed_at_exit(stack.close))
        opened = open_devices(settings, stack, names)
        yield stack.enter_context(Node(opened.devices, opened.clock, bind, keys, opened.stage, hosted_code))
    finally:
        with uninterrupted():
            stack.close()


def _device_names(settings: RigSettings, roles: Collection[str] | None) -> list[str]:
    wanted = set(settings.devices if roles is None else map(device_of_role, roles))
    if not wanted or wanted - set(settings.devices):
        raise InputError(
            f"--devices {','.join(roles or ())} is not valid: give one or more of the rig file's devices, "
            f"{', '.join(settings.devices)}"
        )
    return [name for name in settings.devices if name in wanted]
