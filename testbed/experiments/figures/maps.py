"""A quantity in colour over two axes, and complex values as a constellation."""

from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from testbed.experiments.figures.axes import FigureAxis, Kind
from testbed.experiments.figures.curves import MAX_PANELS, groups, panels, set_panel_title, set_ticks, wrapped
from testbed.experiments.figures.lines import spans_decades
from testbed.experiments.figures.readings import PlottedReadings

MAP_RANGE_DB = 60
_MOST_STRETCH = 4
"""A map that is longer than this for its width is not drawn to scale."""


def map_figure(
    readings: PlottedReadings, horizontal: FigureAxis, vertical: FigureAxis, is_matrix: bool = False
) -> Figure:
    """A matrix has its first row at the top."""
    rows = readings.rows.assign(x=readings.positions(horizontal), y=readings.positions(vertical))
    placed = readings.where(rows[["x", "y", "value"]].notna().all(axis=1))
    shown = list(islice(groups(placed, [horizontal.key, vertical.key]), MAX_PANELS))
    tables = [rows.loc[panel.index].groupby(["y", "x"])["value"].median() for panel in shown]
    colours, extend = _colours(readings, pd.concat(tables))
    stretch = float(np.ptp(vertical.positions) / (np.ptp(horizontal.positions) or 1))
    is_to_scale = is_matrix or (horizontal.kind is vertical.kind is Kind.LENGTH and horizontal.unit == vertical.unit)
    is_to_scale = is_to_scale and 1 / _MOST_STRETCH <= stretch <= _MOST_STRETCH
    figure, grid = panels(len(shown), 2.7 if len(shown) in (1, 2, 4) else 2.2)
    figure.set_layout_engine("compressed")
    for axes, panel, table in zip(grid, shown, tables, strict=True):
        _draw_map(axes, table, horizontal, vertical, colours)
        set_ticks(axes, horizontal)
        set_ticks(axes, vertical, "y")
        set_panel_title(axes, panel.label)
        axes.set_aspect("equal" if is_to_scale else "auto")
        if is_matrix or vertical.is_numbered:
            axes.invert_yaxis()
        if not axes.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            axes.set_ylabel("")
            axes.tick_params(labelleft=False)
    bar = figure.colorbar(colours, ax=grid, label=wrapped(readings.label), extend=extend, aspect=25, pad=0.03)
    if not isinstance(colours.norm, LogNorm):
        bar.ax.ticklabel_format(useOffset=False)
    if readings.note:
        figure.suptitle(readings.note, fontsize=8)
    return figure


def constellation_figure(readings: PlottedReadings, across: list[str]) -> Figure:
    """The values must be complex."""
    shown = list(islice(groups(readings, across), MAX_PANELS))
    figure, grid = panels(len(shown), 3.0 if len(shown) == 1 else 2.5)
    reach = 1.1 * readings.rows["value"].abs().max() or 1
    for axes, panel in zip(grid, shown, strict=True):
        values = readings.rows["value"][panel.index].to_numpy()
        axes.plot(values.real, values.imag, ".", markersize=3, markeredgewidth=0, alpha=0.6, rasterized=True)
        axes.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect=1, xlabel="In-phase", ylabel="Quadrature")
        set_panel_title(axes, panel.label)
    return figure


def _colours(readings: PlottedReadings, values: pd.Series) -> tuple[ScalarMappable, str]:
    """One scale for all panels, and which end of it some values pass."""
    lowest, highest = values.min(), values.max()
    if readings.wraps:
        return ScalarMappable(Normalize(-180, 180), "twilight"), "neither"
    if spans_decades(readings):
        return ScalarMappable(LogNorm(lowest, highest), "viridis"), "neither"
    if readings.unit.startswith("dB") and lowest < highest - MAP_RANGE_DB:
        return ScalarMappable(Normalize(highest - MAP_RANGE_DB, highest), "viridis"), "min"
    margin = 0.5 if lowest == highest else 0
    return ScalarMappable(Normalize(lowest - margin, highest + margin), "viridis"), "neither"


def _draw_map(
    axes: Axes, table: pd.Series, horizontal: FigureAxis, vertical: FigureAxis, colours: ScalarMappable
) -> None:
    """Cells where the positions form a grid, and otherwise dots. Nothing is interpolated."""
    columns, rows = np.unique(horizontal.positions), np.unique(vertical.positions)
    paint: dict[str, Any] = {"cmap": colours.cmap, "norm": colours.norm}
    planned = len(horizontal.values) * (1 if horizontal.key == vertical.key else len(vertical.values))
    if len(columns) * len(rows) <= min(2 * planned, max(10**6, 2 * len(table))):
        cells = table.unstack().reindex(index=rows, columns=columns).to_numpy(float)
        axes.grid(False)
        axes.pcolormesh(_edges(columns, horizontal), _edges(rows, vertical), cells, rasterized=True, **paint)
    else:
        size = np.clip(4000 / max(len(table), 1), 2, 45)
        y, x = table.index.get_level_values("y"), table.index.get_level_values("x")
        axes.scatter(x, y, size, table.to_numpy(), linewidths=0, rasterized=len(table) > 1000, **paint)


def _edges(centres: np.ndarray, axis: FigureAxis) -> np.ndarray:
    if len(centres) == 1:
        return centres + np.array([-0.5, 0.5])
    scaled = np.log(centres) if axis.is_logarithmic else centres
    middles = (scaled[1:] + scaled[:-1]) / 2
    edges = np.r_[2 * scaled[0] - middles[0], middles, 2 * scaled[-1] - middles[-1]]
    return np.exp(edges) if axis.is_logarithmic else edges
