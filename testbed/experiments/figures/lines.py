"""A quantity along one axis: as lines, as a polar plot, or as a distribution."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.projections.polar import PolarAxes
from matplotlib.ticker import MaxNLocator

from testbed.experiments.figures.axes import FigureAxis
from testbed.experiments.figures.curves import (
    DOTS,
    MAX_BARRED_POINTS,
    Group,
    add_legend,
    curves,
    legend_size,
    set_ticks,
    tick_bins,
    wrapped,
)
from testbed.experiments.figures.labels import in_sentence
from testbed.experiments.figures.readings import RUN, PlottedReadings
from testbed.store.reports.style import new_figure

POLAR_RANGE_DB = 40
_POLAR_LABEL_CHARACTERS = 60
_MOST_MARKERS = 50
_MOST_SIDE_BY_SIDE = 12
_LEAST_LOG_RATIO = 1000


def line_figure(readings: PlottedReadings, along: FigureAxis) -> Figure:
    figure = new_figure(height_in=2.7)
    axes = figure.add_subplot(ylabel=wrapped(readings.label), yscale="log" if spans_decades(readings) else "linear")
    rows, found = readings.rows.assign(x=readings.positions(along)), curves(readings, [along.key])
    if along.is_numbered and len(along.values) <= _MOST_SIDE_BY_SIDE:  # so that no curve hides another
        for curve in found:
            rows.loc[curve.index, "x"] += (curve.number - (len(found) - 1) / 2) * min(0.12, 0.7 / len(found))
    _draw_curves(axes, found, rows, joined=along.is_ordered and not readings.wraps)
    set_ticks(axes, along)
    if axes.get_yscale() == "linear":
        axes.ticklabel_format(axis="y", useOffset=False)
    if readings.wraps:
        axes.set(ylim=(-190, 190), yticks=range(-180, 181, 90))
    if along.key == RUN and len(rows) <= _MOST_SIDE_BY_SIDE:  # nothing is swept, so the numbers are the result
        for x, value in rows[["x", "value"]].dropna().to_numpy():
            axes.annotate(f"{value:.5g}".replace("-", "−"), (x, value), (6, 0), textcoords="offset points", va="center")
    axes.set_title(readings.note, fontsize=8)
    add_legend(axes)
    return figure


def polar_figure(readings: PlottedReadings, along: FigureAxis) -> Figure:
    """Zero points up and angles grow clockwise, except that angles from 0° to 180° start at the right."""
    found, lowest_deg, highest_deg = curves(readings, [along.key]), along.positions.min(), along.positions.max()
    is_front = lowest_deg >= -90 and highest_deg <= 90
    is_upper = not is_front and lowest_deg >= 0 and highest_deg <= 180
    label = f"{readings.label} against {in_sentence(along.title)}"
    figure, axes, legend_columns = _polar_axes(label, readings.note, found, is_half=is_front or is_upper)
    if not is_upper:
        axes.set(theta_zero_location="N", theta_direction=-1)
    start_deg = -90 if is_front else 0
    ticks_deg = np.arange(start_deg, start_deg + (181 if is_front or is_upper else 360), 30)
    names = [tick - 360 if lowest_deg < 0 and tick > 180 else tick for tick in ticks_deg]
    axes.set_thetagrids(ticks_deg, [f"{name}°".replace("-", "−") for name in names])
    axes.tick_params(axis="x", pad=0)
    if is_front or is_upper:
        axes.set_thetalim(np.radians(start_deg), np.radians(start_deg + 180))
    centre, rim = _radial_range(readings)
    rows = readings.rows.clip(lower=centre).assign(x=np.radians(readings.positions(along)))
    steps_deg = np.diff(np.unique(along.positions))
    is_closed = 0 < 360 - (highest_deg - lowest_deg) <= 1.01 * steps_deg.max()
    _draw_curves(axes, found, rows, joined=True, period=2 * np.pi if is_closed else None)
    ticks = [tick for tick in MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(centre, rim) if centre <= tick <= rim]
    if not (is_front or is_upper):
        axes.set_rlabel_position(_quietest_direction_deg(rows))
        ticks = [tick for tick in ticks if tick > centre]
    axes.set(yticks=ticks)
    axes.set_ylim(centre, rim)
    axes.tick_params(axis="y", labelsize=8)
    if not (is_front or is_upper):
        for tick_label in axes.get_yticklabels():
            tick_label.set(ha="center", va="center")
    if legend_columns:
        figure.legend(loc="lower center", ncols=legend_columns, frameon=False, borderaxespad=0.1)
    return figure


def distribution_figure(readings: PlottedReadings) -> Figure:
    """The empirical distribution function of each curve's samples."""
    figure = new_figure(height_in=2.7)
    axes = figure.add_subplot(xlabel=readings.label, ylabel="Cumulative probability")
    for curve in curves(readings, []):
        if len(values := readings.rows["value"][curve.index].dropna()):
            axes.ecdf(values, label=curve.label, linestyle=curve.linestyle, **curve.style | curve.sparse_markers)
    if spans_decades(readings):
        axes.set_xscale("log")
    else:
        axes.locator_params("x", nbins=tick_bins(readings.rows["value"].dropna()))
        axes.ticklabel_format(axis="x", useOffset=False)
    axes.set_title(readings.note, fontsize=8)
    add_legend(axes)
    return figure


def spans_decades(readings: PlottedReadings) -> bool:
    values = readings.rows["value"]
    is_linear = not readings.unit.startswith("dB") and readings.unit != "degree"
    return is_linear and values.min() > 0 and values.max() > _LEAST_LOG_RATIO * values.min()


def _draw_curves(axes: Axes, found: list[Group], rows: pd.DataFrame, joined: bool, period: float | None = None) -> None:
    """`rows` has the column `x`. With a `period`, each curve returns to its start."""
    is_crowded, barred = len(rows) > MAX_BARRED_POINTS, []
    for curve in found:
        own = rows.loc[curve.index].dropna(subset="x").sort_values("x", kind="stable")
        if own.empty:
            continue
        if curve.is_cloud:
            axes.plot(own["x"], own["value"], label=curve.label, **curve.style | DOTS)
            continue
        if own["x"].duplicated().any():
            own = _draw_samples(axes, curve, own, joined, is_crowded)
        elif not is_crowded:
            barred.append((curve, own.dropna(subset=["value", "low", "high"])))
        if period:
            own = pd.concat([own, own.head(1).assign(x=own["x"].iloc[0] + period)])
        axes.plot(own["x"], own["value"], label=curve.label, **_line_style(curve, own, joined))
    for _, own in barred:
        axes.update_datalim(own[["x", "high"]].to_numpy())
        axes.update_datalim(own[["x", "low"]].to_numpy())
    axes.autoscale_view()
    axes.set_ylim(axes.get_ylim())  # an interval without a lower end runs to the edge
    for curve, own in barred:
        lows = own["low"].clip(lower=axes.get_ylim()[0])
        axes.vlines(own["x"], lows, own["high"], color=curve.style["color"], linewidth=0.6)


def _line_style(curve: Group, rows: pd.DataFrame, joined: bool) -> dict[str, Any]:
    if not joined:
        is_crowded = len(rows) > MAX_BARRED_POINTS
        size = 4 if len(rows) <= _MOST_MARKERS else 2
        if is_crowded and not curve.is_overlaid:
            return curve.style | DOTS
        return {"linestyle": "none", "markersize": size, "rasterized": is_crowded} | curve.style
    style = {"linestyle": curve.linestyle, "markersize": 4 if len(rows) <= _MOST_MARKERS / 2 else 2.5} | curve.style
    if len(rows) <= (_MOST_MARKERS / 2 if curve.is_overlaid else _MOST_MARKERS):
        return style
    # A point between two that are missing has no line to show it.
    is_there = rows["value"].notna()
    is_alone = is_there & ~is_there.shift(1, fill_value=False) & ~is_there.shift(-1, fill_value=False)
    is_dense = len(rows) > MAX_BARRED_POINTS
    alone = {"markevery": is_alone.to_list()} if is_alone.any() else curve.sparse_markers
    return style | alone | {"linewidth": 0.6 if is_dense else 1.0, "rasterized": is_dense}


def _draw_samples(axes: Axes, curve: Group, rows: pd.DataFrame, joined: bool, is_crowded: bool) -> pd.DataFrame:
    """Draws their scatter, and returns the median at each place."""
    by_place, colour = rows.groupby("x")["value"], curve.style["color"]
    if not is_crowded:
        # Beside a name there is room to spread them, in their order.
        spread = 0 if joined else 0.1 * (by_place.cumcount() / by_place.transform("size") - 0.5)
        axes.plot(rows["x"] + spread, rows["value"], ".", color=colour, markersize=4, markeredgewidth=0, alpha=0.4)
    else:
        low, high = by_place.quantile(0.1), by_place.quantile(0.9)
        if joined:
            axes.fill_between(low.index, low, high, color=colour, alpha=0.2, linewidth=0)
        else:
            axes.vlines(low.index, low, high, color=colour, alpha=0.4, linewidth=0.6)
    return by_place.median().reset_index()


def _polar_axes(label: str, note: str, found: list[Group], is_half: bool) -> tuple[Figure, PolarAxes, int]:
    """The figure, its axes and the number of its legend's columns.

    The axes are placed by hand, since a layout engine keeps a whole square for half a circle.
    """
    labels = [curve.label for curve in found if curve.label]
    columns, width_in, legend_in = legend_size(labels)
    label = textwrap.fill(label, _POLAR_LABEL_CHARACTERS, break_long_words=False)
    diameter_in, margin_in = (2.8, 0.3) if is_half else (2.5, 0.3)
    drawn_in, label_in = diameter_in / 2 if is_half else diameter_in, 0.2 + 0.15 * label.count("\n")
    height_in = legend_in + 0.08 + label_in + drawn_in + 2 * margin_in + (0.15 if note else 0)
    figure = new_figure(width_in, height_in)
    figure.set_layout_engine("none")
    label_bottom_in = legend_in + 0.1
    bottom_in = label_bottom_in + label_in + margin_in - (diameter_in - drawn_in) / 2
    box = (0.5 - diameter_in / width_in / 2, bottom_in / height_in, diameter_in / width_in, diameter_in / height_in)
    axes = figure.add_axes(box, projection="polar")
    assert isinstance(axes, PolarAxes)
    figure.text(0.5, label_bottom_in / height_in, label, ha="center", va="bottom")
    figure.text(0.5, 0.99, note, ha="center", va="top", fontsize=8)
    return figure, axes, columns if labels else 0


def _radial_range(readings: PlottedReadings) -> tuple[float, float]:
    lowest, highest = readings.rows["value"].min(), readings.rows["value"].max()
    if readings.unit.startswith("dB"):  # a flat pattern is a circle, and not its noise enlarged
        lowest = 5 * np.floor(np.clip(lowest, highest - POLAR_RANGE_DB, highest - 10) / 5)
    else:
        lowest = min(lowest, 0)
    return lowest, highest + (0.05 * (highest - lowest) or 1)


def _quietest_direction_deg(rows: pd.DataFrame) -> float:
    """Between two spokes, where the curves stay nearest to the centre, so that the scale hides none."""
    sectors = np.degrees(rows["x"]) % 360 // 30
    return 30 * rows["value"].groupby(sectors).max().reindex(range(12)).fillna(-np.inf).idxmin() + 15
