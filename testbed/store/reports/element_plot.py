"""The magnitude and the phase of each element's response, as two maps of the panel."""

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from firmware_interface.layout import PanelLayout
from testbed.store.reports.panel_plot import outline_tiles, set_grid_axes
from testbed.store.reports.style import COLOURS, PAGE_IN, new_figure, paper_style

_SHOWN_RANGE_DB = 12.0
_LEAST_HEIGHT = 0.15
"""Of a map, as a share of its width. A long, thin panel is stretched to this."""


@paper_style()
def element_figure(
    layout: PanelLayout,
    levels_db: NDArray[np.floating],
    phases_deg: NDArray[np.floating],
    *,
    level_label: str,
    highest_db: float,
    dead: NDArray[np.bool_],
    undecided: NDArray[np.bool_] | None = None,
) -> Figure:
    """Each array is (rows, columns). A `dead` element is blank with a cross, and an `undecided` one has a "?"."""
    figure = new_figure(PAGE_IN, 2.7)
    maps = (
        (levels_db, "viridis", highest_db - _SHOWN_RANGE_DB, highest_db, level_label),
        (phases_deg, "twilight", -180, 180, "Phase (degrees)"),
    )
    for axes, (values, colours, low, high, label) in zip(figure.subplots(1, 2), maps, strict=True):
        image = axes.imshow(np.ma.array(values, mask=dead), cmap=colours, vmin=low, vmax=high)
        figure.colorbar(image, label=label, shrink=0.7)
        for marked, marker in ((dead, "x"), (undecided, "$?$")):
            if marked is not None:
                rows, columns = np.nonzero(marked)
                axes.plot(columns, rows, linestyle="", marker=marker, color=COLOURS[1])
        outline_tiles(axes, layout)
        set_grid_axes(axes, max(layout.pitch_y_m / layout.pitch_x_m, _LEAST_HEIGHT * layout.columns / layout.rows))
    return figure
