"""What a driver is told of the one controller that it opens."""

import threading
from dataclasses import dataclass, field

from firmware_interface.errors import DeviceError
from firmware_interface.layout import PanelLayout


@dataclass(frozen=True)
class Controller:
    """Whatever answers on one port: a single panel, one tile of a surface, or several addressed tiles."""

    name: str
    """For errors, such as "panel tile 2 (/dev/ttyUSB1)"."""
    port: str
    layout: PanelLayout
    """The layout of the patterns that the driver is given. Addressed tiles stand one below the other in them."""
    timeout_s: float
    prefixes: tuple[str | None, ...] = (None,)
    """The address of each of its tiles, or None for the description's prefix."""
    closing: threading.Event = field(default_factory=threading.Event)
    """Set from another thread, to end the wait for an answer."""


class PatternLostError(DeviceError):
    """The elements changed unasked, so the readings since the last pattern are in doubt. It is raised only once."""
