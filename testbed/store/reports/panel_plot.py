"""A panel pattern, drawn to scale as seen from the front."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray

from firmware_interface.layout import PanelLayout
from firmware_interface.tiles import rotation_matrix
from testbed.store.reports.style import COLOURS

_TWO_SHADES = ("#e8ebef", COLOURS[0])
_MANY_SHADES = ("#e8ebef", COLOURS[5], COLOURS[0], "#00253b")
"""From grey for state 0, through light blue to dark blue."""
_LEAST_FACING = 0.4
"""The cosine of a tile's turn beyond which its elements are too narrow to read from the front."""


def draw_pattern(axes: Axes, pattern: ArrayLike, layout: PanelLayout) -> None:
    """ON elements are blue. More states are shades of blue, with a key. Tiles are numbered, and at their places."""
    shades = _TWO_SHADES if layout.states == 2 else _MANY_SHADES
    colours = ScalarMappable(
        Normalize(-0.5, layout.states - 0.5), LinearSegmentedColormap.from_list("states", shades, layout.states)
    )
    if layout.tiles and layout.element_normals()[:, 2].min() >= _LEAST_FACING:
        _draw_at_places(axes, np.asarray(pattern), layout, colours)
    else:
        _draw_grid(axes, np.asarray(pattern), layout, colours)
    if layout.states > 2:
        key = axes.inset_axes((1.03, 0, 0.04, 1))
        axes.figure.colorbar(colours, cax=key, ticks=range(layout.states), label="State")


def set_grid_axes(axes: Axes, aspect: float) -> None:
    """Axes that count the panel's columns and rows. `aspect` is an element's height over its width."""
    axes.grid(False)
    axes.set(aspect=aspect, xlabel="Column", ylabel="Row")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def outline_tiles(axes: Axes, layout: PanelLayout) -> None:
    """Draw each tile's border, on axes that count columns and rows."""
    rows, columns = layout.tile_shape
    for tile in layout.tiles:
        corner = tile.first_column - 0.5, tile.first_row - 0.5
        axes.add_patch(Rectangle(corner, columns, rows, fill=False, linewidth=0.8))


def _draw_grid(axes: Axes, pattern: NDArray[np.integer], layout: PanelLayout, colours: ScalarMappable) -> None:
    _draw_elements(axes, np.arange(layout.columns + 1) - 0.5, np.arange(layout.rows + 1) - 0.5, pattern, colours)
    outline_tiles(axes, layout)
    _, columns = layout.tile_shape
    for number, tile in enumerate(layout.tiles, 1):
        _draw_number(axes, number, tile.first_column + (columns - 1) / 2, tile.first_row - 0.5)
    axes.invert_yaxis()
    set_grid_axes(axes, layout.pitch_y_m / layout.pitch_x_m)


def _draw_at_places(axes: Axes, pattern: NDArray[np.integer], layout: PanelLayout, colours: ScalarMappable) -> None:
    rows, columns = layout.tile_shape
    right_m, up_m = np.meshgrid(
        (np.arange(columns + 1) - columns / 2) * layout.pitch_x_m, (rows / 2 - np.arange(rows + 1)) * layout.pitch_y_m
    )
    for number, (tile, block) in enumerate(zip(layout.tiles, layout.tile_blocks(), strict=True), 1):
        corners_m = np.dstack([right_m, up_m]) @ rotation_matrix(tile.rotation_deg)[:, :2].T + tile.position_m
        _draw_elements(axes, corners_m[..., 0], corners_m[..., 1], pattern[block], colours)
        top_left_m, top_right_m = corners_m[0, 0, :2], corners_m[0, -1, :2]
        outline_m = np.array([top_left_m, top_right_m, corners_m[-1, -1, :2], corners_m[-1, 0, :2]])
        axes.fill(outline_m[:, 0], outline_m[:, 1], fill=False, linewidth=0.6)
        middle_x_m, middle_y_m = (top_left_m + top_right_m) / 2
        _draw_number(axes, number, middle_x_m, middle_y_m)
    axes.grid(False)
    axes.use_sticky_edges = False
    axes.margins(0.02, 0.06)
    axes.set(aspect=1, xlabel="Right (m)", ylabel="Up (m)")


def _draw_elements(axes: Axes, x: ArrayLike, y: ArrayLike, pattern: ArrayLike, colours: ScalarMappable) -> None:
    low, high = colours.get_clim()
    axes.pcolormesh(x, y, pattern, cmap=colours.cmap, vmin=low, vmax=high, edgecolors="white", linewidth=0.3)


def _draw_number(axes: Axes, number: int, x: float, y: float) -> None:
    """A tile's number belongs at the middle of its own top edge, where it shows how the tile is turned."""
    box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "linewidth": 0.4}
    axes.text(x, y, str(number), fontsize=6, ha="center", va="center", bbox=box)
