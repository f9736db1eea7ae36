"""Which rows form a curve or a panel, what it is called, and the ticks and legend that all figures share."""

import math
import textwrap
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from testbed.experiments.figures.axes import MAX_NAMED_TICKS, Axis, Kind
from testbed.experiments.figures.readings import RUN, Readings
from testbed.store.reports.style import COLOURS, COLUMN_IN, MARKERS, PAGE_IN, literal, new_figure

MAX_CURVES = 48
MAX_PANELS = 6
MAX_BARRED_POINTS = 1000
"""More are drawn as dots in an image, which keeps the PDF small."""
DOTS: dict[str, Any] = {"marker": ".", "markersize": 2, "linestyle": "none", "rasterized": True}
BARRED: dict[str, Any] = {"linewidth": 0.7, "markerfacecolor": "none", "markeredgewidth": 0.9, "capsize": 2}

_LEGEND_ROW_IN = 0.165
_CHARACTER_IN = 0.058


@dataclass(frozen=True)
class Group:
    label: str
    index: pd.Index
    """Of its rows."""
    run: int
    number: int = 0
    is_cloud: bool = False
    """It stands for too many curves to draw."""

    @property
    def style(self) -> dict[str, Any]:
        turn, colour = divmod(self.number, len(COLOURS))
        return {"color": COLOURS[colour], "marker": MARKERS[(self.number + turn) % len(MARKERS)]}

    @property
    def linestyle(self) -> str:
        """Tells apart curves of one colour that have too many points for markers."""
        return ("-", "--", ":", "-.")[self.number // len(COLOURS) % 4]


def groups(readings: Readings, across: Collection[str], named: Collection[str] = ()) -> Iterator[Group]:
    """One for each run and each combination of its swept axes, but for samples and those that the figure runs `across`.

    The axes `named` appear in the label even if they do not change.
    """
    number = 0
    for run, places in readings.places.groupby(RUN):
        keys = [
            key
            for key, axis in readings.axes.items()
            if (key in readings.swept[run] or key in named) and key not in across and axis.kind is not Kind.SAMPLE
        ]
        run_name = "" if RUN in across else literal(readings.run_labels[run])
        for combination, rows in places.groupby(keys) if keys else [((), places)]:
            names = [readings.axes[key].name(place) for key, place in zip(keys, combination, strict=True) if place >= 0]
            yield Group(", ".join(filter(None, [*names, run_name])), rows.index, run, number)
            number += 1


def curves(readings: Readings, across: Collection[str], named: Collection[str] = ()) -> list[Group]:
    found = list(islice(groups(readings, across, named), MAX_CURVES + 1))
    if len(found) <= MAX_CURVES:
        return found
    return [
        Group(f"All points, {literal(readings.run_labels[run])}".removesuffix(", "), rows.index, run, run, True)
        for run, rows in readings.places.groupby(RUN)
    ]


def set_ticks(axes: Axes, axis: Axis, side: Literal["x", "y"] = "x") -> None:
    ruler = getattr(axes, f"{side}axis")
    ruler.set_label_text(axis.label)
    if axis.is_numbered and len(axis.values) <= MAX_NAMED_TICKS:
        names = [axis.tick(place) for place in range(len(axis.values))]
        is_crowded = side == "x" and (max(map(len, names)) + 1) * len(names) > 52
        slant = {"rotation": 45 if len(names) <= 12 else 90, "ha": "right", "rotation_mode": "anchor", "va": "center"}
        ruler.set_ticks(axis.positions, names, **(slant if is_crowded else {}))
        axes.set(**{f"{side}lim": (0.5, len(names) + 0.5)})
    elif axis.is_logarithmic:
        axes.set(**{f"{side}scale": "log"})
        if axis.positions.max() < 1000 * axis.positions.min():
            ruler.set_major_locator(LogLocator(subs=(1, 2, 5)))
            ruler.set_major_formatter(StrMethodFormatter("{x:g}"))
            ruler.set_minor_formatter(NullFormatter())
    else:
        steps = [1, 1.5, 3, 6, 10] if axis.kind is Kind.ANGLE else [1, 2, 5, 10]
        axes.locator_params(side, nbins=7, steps=steps, integer=bool((axis.positions % 1 == 0).all()))
        ruler.get_major_formatter().set_useOffset(False)


def add_legend(axes: Axes, may_be_inside: bool = True) -> None:
    """Inside if it is small and the figure's kind leaves a corner free. Otherwise below, on a figure grown for it."""
    labels = axes.get_legend_handles_labels()[1]
    if may_be_inside and 0 < len(labels) <= 4 and max(map(len, labels)) <= 24:
        axes.legend(loc="best")
    elif labels:
        figure = axes.get_figure(root=True)
        assert figure is not None
        columns, width_in, height_in = legend_size(labels)
        figure.set_size_inches(width_in, figure.get_figheight() + height_in)
        figure.legend(loc="outside lower center", ncols=columns, frameon=False)


def legend_size(labels: Collection[str]) -> tuple[int, float, float]:
    """The columns of a legend below a figure, and the width and height that it needs, in inches."""
    characters = max(map(len, labels), default=0) + 8
    columns = max(1, min(4, 60 // characters))
    return columns, max(COLUMN_IN, _CHARACTER_IN * characters), _LEGEND_ROW_IN * math.ceil(len(labels) / columns)


def curve_label(group: Group) -> str:
    """matplotlib leaves out of a legend any label that starts with an underscore."""
    return f" {group.label}" if group.label.startswith("_") else group.label


def panels(count: int, height_in: float) -> tuple[Figure, list[Axes]]:
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure = new_figure(COLUMN_IN if count == 1 else PAGE_IN, height_in * rows)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def set_panel_title(axes: Axes, group: Group) -> None:
    axes.set_title(textwrap.fill(group.label, 36, break_long_words=False), fontsize=8.5)
