"""The panel is part of the channel, so a table or a model of recorded scenes belongs to one pattern.

That pattern is stored as the panel's controller was sent it. A profile's wiring correction reorders a drawn pattern
on its way there, so only the sent form gives the same channel with the profile and without it.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
import numpy as np
from numpy.typing import NDArray

from calibration.wiring import WiringCheck
from calibration.wiring_faults import command_of_element
from firmware_interface.contract import Panel
from firmware_interface.errors import InputError
from firmware_interface.layout import Pattern, pattern_to_hex
from testbed.rig import Rig


def sent_pattern_hex(rig: Rig, pattern: Pattern) -> str:
    """What the controller is sent when `rig` shows `pattern`."""
    sent = np.empty(pattern.size, bool)
    sent[_commands(rig)] = pattern
    return pattern_to_hex(sent)


def drawn_pattern(rig: Rig, sent_hex: str, owner: str) -> Pattern:
    """The inverse of `sent_pattern_hex`. `owner` names the table or model in errors."""
    layout = rig.panel.layout
    try:
        return layout.pattern_from_hex(sent_hex).ravel()[_commands(rig)]
    except InputError:
        raise InputError(
            f"{owner} was recorded with a panel of about {4 * (len(sent_hex) - 2)} elements, and this one has "
            f"{layout.size}: record the scenes again on this rig, in a new table"
        ) from None


@contextmanager
def showing(panel: Panel, pattern: Pattern | None) -> Iterator[None]:
    """Show `pattern`, if there is one, and then put back what the panel showed before."""
    if pattern is None or np.array_equal(found := panel.read_pattern(), pattern):
        yield
        return
    try:
        panel.set_pattern(pattern)
        yield
    finally:
        panel.set_pattern(found)


def _commands(rig: Rig) -> NDArray[np.int64]:
    profile = rig.describe()["profile"]
    check = msgspec.convert(profile["content"]["wiring"], WiringCheck | None) if profile else None
    return command_of_element(rig.panel.layout, (check and check.decided) or "straight")
