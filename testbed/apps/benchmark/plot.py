"""The benchmark's figure."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, NullLocator, StrMethodFormatter

from testbed.store.reports.style import COLOURS, MARKERS, literal, new_figure, paper_style

LINEAR_BELOW_DB = 0.1
"""Losses span decades, and some are zero."""
TICKS_DB = (0, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50)
REPEATED_COLOUR_STYLE: dict[str, Any] = {"linestyle": "--", "markerfacecolor": "white", "markersize": 6}
LEGEND_COLUMNS = 3
BAR_SPACING_OCTAVES = 0.02
"""The methods stand a little apart at each budget, so that their intervals do not hide each other."""


@paper_style()
def plot_losses(table: pd.DataFrame) -> Figure:
    """`table` is that of `Benchmark.table`, for one family."""
    curves = table.groupby("method", sort=False)
    figure = new_figure(height_in=2.5 + 0.18 * np.ceil(curves.ngroups / LEGEND_COLUMNS))
    axes = figure.subplots()
    lines = []
    for index, ((_, curve), marker, colour) in enumerate(zip(curves, cycle(MARKERS), cycle(COLOURS))):
        # The user's methods come after ours, where the colours begin again.
        style = {} if index < len(COLOURS) else REPEATED_COLOUR_STYLE
        readings = curve["budget"] * 2 ** (BAR_SPACING_OCTAVES * (index - (curves.ngroups - 1) / 2))
        lines += axes.plot(readings, curve["median_db"], marker=marker, color=colour, clip_on=False, **style)
        axes.vlines(readings, curve["low_db"], curve["high_db"], colour, linewidth=0.7, alpha=0.7)
    axes.set_xscale("log", base=2)
    axes.set_yscale("symlog", linthresh=LINEAR_BELOW_DB, linscale=0.5)
    levels_db = table[["median_db", "low_db", "high_db"]].to_numpy()
    lowest_db, highest_db = np.nanmin(levels_db), max(np.nanmax(levels_db), LINEAR_BELOW_DB)
    axes.set_ylim(max(tick for tick in TICKS_DB if tick <= lowest_db), 1.3 * highest_db)
    for axis, ticks in ((axes.xaxis, sorted(set(table["budget"]))), (axes.yaxis, TICKS_DB)):
        axis.set_major_locator(FixedLocator(ticks, nbins=8 if axis is axes.xaxis else None))
        axis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_locator=NullLocator())
    axes.set(xlabel="Budget of readings, verification included", ylabel="Median loss to the optimum (dB)")
    names = [literal(name) for name, _ in curves]
    figure.legend(lines, names, loc="outside upper center", ncols=LEGEND_COLUMNS, frameon=False)
    return figure
