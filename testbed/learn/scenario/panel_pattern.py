"""The panel is part of the channel, so a table or a model of recorded scenes belongs to one pattern.

That pattern is stored as the panel's controller was sent it. A profile's wiring correction reorders a drawn pattern
on its way there, so only the sent form gives the same channel with the profile and without it.
"""

from calibration.wiring_faults import rewired
from firmware_interface.errors import InputError
from firmware_interface.layout import Pattern, pattern_to_hex
from testbed.rig import Rig


def sent_pattern_hex(rig: Rig, pattern: Pattern) -> str:
    """What the controller is sent when `rig` shows `pattern`."""
    return pattern_to_hex(rewired(pattern, rig.panel.layout, rig.wiring, "straight"))


def drawn_pattern(rig: Rig, sent_hex: str, owner: str) -> Pattern:
    """The inverse of `sent_pattern_hex`. `owner` names the table or model in errors."""
    layout = rig.panel.layout
    try:
        sent = layout.pattern_from_hex(sent_hex)
    except InputError:
        raise InputError(
            f"{owner} was recorded with a panel of about {4 * (len(sent_hex) - 2)} elements, and this one has "
            f"{layout.size}: record the scenes again on this rig, in a new table"
        ) from None
    return rewired(sent, layout, "straight", rig.wiring)
