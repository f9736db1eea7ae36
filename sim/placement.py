"""What hands and instruments have done to the bench since the rig opened."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from firmware_interface.tiles import Position, Rotation


@dataclass(frozen=True, eq=False)
class Placement:
    """Where the panel and the antennas stand. It is compared by identity, to serve as a cache key."""

    panel_present: bool
    rotation_deg: Rotation = (0.0, 0.0, 0.0)
    """The rotation of whatever carries the panel, which comes on top of `sim.panel.rotation_deg`."""
    moved_m: Mapping[str, Position] = field(default_factory=dict)
    """The antennas that have left their first places, by name."""
