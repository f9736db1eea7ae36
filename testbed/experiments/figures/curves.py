"""Which rows form a curve or a panel, what it is called, and the ticks and legend that all figures share."""

import math
import textwrap
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from numpy.typing import ArrayLike

from testbed.experiments.figures.axes import MAX_NAMED_TICKS, FigureAxis, Kind
from testbed.experiments.figures.readings import RUN, PlottedReadings
from testbed.store.reports.style import COLOURS, COLUMN_IN, MARKERS, PAGE_IN, literal, new_figure

MAX_CURVES = 48
MAX_PANELS = 6
MAX_BARRED_POINTS = 1000
"""More are drawn as dots in an image, which keeps the PDF small."""
DOTS: dict[str, Any] = {"marker": ".", "markersize": 2, "linestyle": "none", "rasterized": True}
BARRED: dict[str, Any] = {"linewidth": 0.7, "markerfacecolor": "none", "markeredgewidth": 0.9, "capsize": 2}

_DASHES = ("-", (0, (4, 2)), (0, (1, 1.5)), (0, (5, 1.5, 1, 1.5)))
_RUN_MARKERS = (("o", 7), ("s", 3.2), ("^", 5.5), ("v", 5.5), ("D", 4.5), ("P", 5), ("<", 5.5), (">", 5.5))
"""With their sizes. They are hollow, and the second fits inside the first, so that runs that agree both show."""
_MARKER_SPACING = 0.12
"""The distance between markers on an overlay's dense curves, as a share of the diagonal."""
_MARKER_SHIFT = 0.38
"""From one run's markers to the next run's, as a share of that distance. The golden section keeps them all apart."""
_LEGEND_ROW_IN = 0.165
_CHARACTER_IN = 0.058
_TITLE_CHARACTERS = 32
_LABEL_CHARACTERS = 36
_TICK_CHARACTERS = 46
_PANEL_TICK_CHARACTERS = 32
"""So many fit along a figure of one column, and along one of its panels."""
_MOST_SLANTED = 12


@dataclass(frozen=True)
class Group:
    label: str
    index: pd.Index
    """The index of its rows."""
    run: int
    number: int = 0
    colour: int = 0
    """The same for the same curve of each run."""
    is_overlaid: bool = False
    is_cloud: bool = False
    """It stands for too many curves to draw."""

    @property
    def style(self) -> dict[str, Any]:
        """In an overlay, the colour tells the curve and the marker tells the run."""
        turn, colour = divmod(self.colour, len(COLOURS))
        if not self.is_overlaid:
            return {"color": COLOURS[colour], "marker": MARKERS[(self.colour + turn) % len(MARKERS)]}
        marker, size = _RUN_MARKERS[self.run % len(_RUN_MARKERS)]
        hollow = {"markerfacecolor": "none", "markeredgewidth": 0.9}
        # Once the colours run out, they return with filled markers.
        return {"color": COLOURS[colour], "marker": marker, "markersize": size} | ({} if turn % 2 else hollow)

    @property
    def linestyle(self) -> Any:
        """Tells apart the runs of an overlay, or else the curves of one colour."""
        return _DASHES[(self.run if self.is_overlaid else self.colour // len(COLOURS)) % len(_DASHES)]

    @property
    def sparse_markers(self) -> dict[str, Any]:
        """For a curve with too many points to mark each. Each run of an overlay has its markers at other places."""
        if not self.is_overlaid:
            return {"marker": "none"}
        return {"markevery": (_MARKER_SPACING * (self.run * _MARKER_SHIFT % 1), _MARKER_SPACING)}


def groups(readings: PlottedReadings, across: Collection[str], named: Collection[str] = ()) -> Iterator[Group]:
    """One for each run and each combination of its swept axes, but for samples and those that the figure runs `across`.

    The axes `named` appear in the label even if they do not change.
    """
    changing = set(named).union(*readings.swept).difference(across)
    keys = [key for key, axis in readings.axes.items() if key in changing and axis.kind is not Kind.SAMPLE]
    number, colours = 0, dict[tuple[str, ...], int]()
    for run, places in readings.places.groupby(RUN):
        run_name = "" if RUN in across else literal(readings.run_labels[run])
        for combination, rows in places.groupby(keys) if keys else [((), places)]:
            names = [readings.axes[key].name(place) for key, place in zip(keys, combination, strict=True) if place >= 0]
            colour = colours.setdefault(tuple(names), len(colours))
            label = ", ".join(filter(None, [*names, run_name]))
            yield Group(label, rows.index, run, number, colour, is_overlaid=len(readings.run_labels) > 1)
            number += 1


def whole_runs(labels: Sequence[str]) -> list[Group]:
    """For a figure with one curve of each run."""
    return [Group(literal(label), pd.Index([]), run, is_overlaid=len(labels) > 1) for run, label in enumerate(labels)]


def curves(readings: PlottedReadings, across: Collection[str], named: Collection[str] = ()) -> list[Group]:
    found = list(islice(groups(readings, across, named), MAX_CURVES + 1))
    if len(found) <= MAX_CURVES:
        return found
    return [  # dots have no dashes or markers, so here the colour tells the run
        Group(
            f"All points, {literal(readings.run_labels[run])}".removesuffix(", "),
            rows.index,
            run,
            run,
            run,
            is_cloud=True,
        )
        for run, rows in readings.places.groupby(RUN)
    ]


def set_ticks(axes: Axes, axis: FigureAxis, side: Literal["x", "y"] = "x") -> None:
    ruler = getattr(axes, f"{side}axis")
    is_narrow = side == "y" or len(axes.figure.axes) > 1
    room = _PANEL_TICK_CHARACTERS if is_narrow else _TICK_CHARACTERS
    ruler.set_label_text(wrapped(axis.label) if is_narrow else axis.label)
    if axis.is_numbered and len(axis.values) <= MAX_NAMED_TICKS:
        names = [axis.tick(place) for place in range(len(axis.values))]
        are_many, longest = len(names) > _MOST_SLANTED, max(map(len, names))
        look: dict[str, Any] = {"fontsize": 6 if is_narrow else 7.5} if are_many else {}
        if side == "x" and (longest + 1) * len(names) > room:
            look |= {"rotation": 90 if are_many else 45, "ha": "right", "rotation_mode": "anchor", "va": "center"}
            if axes.get_subplotspec().is_first_col():  # type: ignore[union-attr]
                _grow(axes, 0.8 * _CHARACTER_IN * longest)
        ruler.set_ticks(axis.positions, names, **look)
        axes.set(**{f"{side}lim": (0.5, len(names) + 0.5)})
    elif axis.is_logarithmic:
        axes.set(**{f"{side}scale": "log"})
        if axis.positions.max() < 1000 * axis.positions.min():
            ruler.set_major_locator(LogLocator(subs=(1, 2, 5)))
            ruler.set_major_formatter(StrMethodFormatter("{x:g}"))
            ruler.set_minor_formatter(NullFormatter())
    else:
        steps = [1, 1.5, 3, 6, 10] if axis.kind is Kind.ANGLE else [1, 2, 5, 10]
        bins = 7 if side == "y" else tick_bins(axis.positions, room)
        axes.locator_params(side, nbins=bins, steps=steps, integer=bool((axis.positions % 1 == 0).all()))
        ruler.get_major_formatter().set_useOffset(False)


def tick_bins(values: ArrayLike, room: int = _TICK_CHARACTERS) -> int:
    """How many numbers fit side by side in `room` characters. A narrow span, as of carriers, needs many decimals."""
    span, largest = np.ptp(values) or 1, np.abs(values).max()
    decimals = max(0, 1 - math.floor(math.log10(span)))
    return max(2, min(7, room // (len(f"{-largest:.{decimals}f}") + 1)))


def _grow(axes: Axes, height_in: float) -> Figure:
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.set_figheight(figure.get_figheight() + height_in)
    return figure


def wrapped(label: str) -> str:
    """The label in lines that fit the height of a figure, or the width of a panel."""
    return textwrap.fill(label, _LABEL_CHARACTERS, break_long_words=False)


def add_legend(axes: Axes) -> None:
    """Below the axes, where it covers nothing, on a figure grown for it."""
    if labels := axes.get_legend_handles_labels()[1]:
        columns, width_in, height_in = legend_size(labels)
        figure = _grow(axes, height_in)
        figure.set_figwidth(width_in)
        figure.legend(loc="outside lower center", ncols=columns, frameon=False, handlelength=2.6, columnspacing=1.2)


def legend_size(labels: Collection[str]) -> tuple[int, float, float]:
    """The columns of a legend below a figure, and the width and height that it needs, in inches."""
    characters = max(map(len, labels), default=0) + 8
    columns = max(1, min(4, 60 // characters))
    return columns, max(COLUMN_IN, _CHARACTER_IN * characters), _LEGEND_ROW_IN * math.ceil(len(labels) / columns)


def panels(count: int, height_in: float) -> tuple[Figure, list[Axes]]:
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure = new_figure(COLUMN_IN if count == 1 else PAGE_IN, height_in * rows)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def set_panel_title(axes: Axes, label: str) -> None:
    axes.set_title(textwrap.fill(label, _TITLE_CHARACTERS, break_long_words=False), fontsize=8.5)
