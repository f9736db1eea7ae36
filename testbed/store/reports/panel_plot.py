"""A panel pattern, drawn to scale as seen from the front."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from firmware_interface.layout import PanelLayout
from testbed.store.reports.style import COLOURS


def draw_pattern(axes: Axes, pattern: ArrayLike, layout: PanelLayout) -> None:
    """ON elements are blue."""
    columns, rows = np.arange(layout.columns + 1) - 0.5, np.arange(layout.rows + 1) - 0.5
    colours = ListedColormap(["#e8ebef", COLOURS[0]])
    axes.grid(False)
    axes.pcolormesh(columns, rows, np.asarray(pattern), cmap=colours, vmin=0, vmax=1, edgecolors="white", linewidth=0.3)
    axes.invert_yaxis()
    axes.set(aspect=layout.pitch_y_m / layout.pitch_x_m, xlabel="Column", ylabel="Row")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
