"""How a figure of error rates marks a point at which no error was counted."""

from typing import Any

from matplotlib.path import Path

_ARROW = Path(
    [(-0.4, 0), (0.4, 0), (0, 0), (0, -1), (-0.3, -0.6), (0, -1), (0.3, -0.6)],
    [Path.MOVETO, Path.LINETO, Path.MOVETO, Path.LINETO, Path.MOVETO, Path.LINETO, Path.LINETO],
)
BOUND: dict[str, Any] = {
    "marker": _ARROW,
    "markersize": 15,
    "markerfacecolor": "none",
    "markeredgewidth": 0.9,
    "linestyle": "none",
}
"""For `Axes.plot`: a bar at the rate's upper bound, and an arrow down from it."""
