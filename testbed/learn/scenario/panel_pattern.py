"""The panel is part of the channel, so a table or a model of recorded scenes belongs to one pattern.

That pattern is stored as the panel's controller was sent it. A profile's wiring correction reorders a drawn pattern
on its way there, so only the sent form gives the same channel with the profile and without it.
"""

from calibration.wiring_faults import rewired
from firmware_interface.errors import InputError
from firmware_interface.layout import Pattern
from testbed.learn.scenario.classifier import NO_PANEL
from testbed.rig import Rig


def sent_pattern_hex(rig: Rig, pattern: Pattern | None) -> str:
    """Return what the controller is sent when `rig` shows `pattern`, which is None without a panel."""
    if pattern is None:
        return NO_PANEL
    return rig.panel.layout.pattern_to_hex(rewired(pattern, rig.panel.layout, rig.wiring, "straight"))


def drawn_pattern(rig: Rig, sent_hex: str, owner: str) -> Pattern | None:
    """Return the pattern that makes `rig` send `sent_hex`. `owner` names the table or model in errors."""
    if sent_hex == NO_PANEL:
        if rig.has("panel"):
            raise InputError(
                f"{owner} was recorded without a panel, and this rig has one, which is part of the channel: "
                "record the scenes again on this rig, in a new table"
            )
        return None
    rig.require(f"{owner}, which was recorded with a pattern on the panel,", "panel")
    layout = rig.panel.layout
    try:
        sent = layout.pattern_from_hex(sent_hex)
    except InputError:
        raise InputError(
            f"{owner} was recorded on a panel whose patterns have about {4 * (len(sent_hex) - 2)} bits, and this "
            f"one has {layout.size} elements of {layout.states} states: record the scenes again on this rig, "
            "in a new table"
        ) from None
    return rewired(sent, layout, "straight", rig.wiring)
