"""The figures of one run, or of several overlaid."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from testbed.experiments.curves import (
    AXIS_LABELS,
    LEVEL_AXES,
    Axis,
    Curve,
    curves,
    error_curve_axis,
    horizontal_axis,
    run_label,
    shared_axis,
)
from testbed.experiments.drift import reference_tracks
from testbed.experiments.results import RunResults
from testbed.experiments.summary import qam_bits
from testbed.experiments.symbols import read_symbols
from testbed.learn.links.plots import draw_constellation
from testbed.phy.statistics import qam_symbol_error_rate
from testbed.store.reports.panel_plot import draw_pattern
from testbed.store.reports.style import COLUMN_IN, MARKERS, PAGE_IN, literal, new_figure
from testbed.store.run_record import Choice

THEORY_COLOURS = ("#cfcfcf", "#e8d9b5", "#c5e0d5", "#dccbe6", "#c6d8ec")
MAX_BARRED_POINTS = 1000
"""More are drawn as dots in an image, which keeps the PDF small."""
LEAST_DRIFT_AXIS_DB = 0.5
"""So that a steady reference's scatter does not look like drift."""

_DOTS: dict[str, Any] = {"marker": ".", "markersize": 2, "linestyle": "none", "rasterized": True}
_BARRED: dict[str, Any] = {"linewidth": 0.7, "markerfacecolor": "none", "markeredgewidth": 0.9, "capsize": 2}


def error_rate_figure(runs: Sequence[RunResults], rate: str) -> Figure:
    """`rate`, "ser" or "ber", against the measured Es/N0."""
    figure = new_figure(height_in=3.1)
    axes = figure.add_subplot(yscale="log", xlabel=AXIS_LABELS["esn0_db"], ylabel=AXIS_LABELS[rate])
    for curve in curves(runs, error_curve_axis):
        rows = curve.rows.assign(x=curve.rows.esn0_db).dropna(subset="x")
        _draw_rates(axes, curve, rows, rate, joined=curve.along in LEVEL_AXES, crowded=_is_crowded(runs))
    axes.locator_params("x", steps=[1, 2, 5, 10])
    if rate == "ser":
        _draw_theory(axes, runs)
    _note_unplaced(axes, runs, "esn0_db")
    _legend(axes)
    return figure


def swept_error_figure(runs: Sequence[RunResults]) -> Figure:
    """The SER against the main axis. What a pattern gains shows here, and against Es/N0 it does not."""
    axis, placed = _along_main_axis(runs)
    figure = new_figure(height_in=3.1)
    axes = figure.add_subplot(yscale="log", xlabel=axis.label, ylabel=AXIS_LABELS["ser"])
    for curve, rows in placed:
        _draw_rates(axes, curve, rows, "ser", joined=axis.is_ordered and bool(curve.along), crowded=_is_crowded(runs))
    _tick(axes, axis)
    _legend(axes)
    return figure


def level_figure(runs: Sequence[RunResults], level: str) -> Figure:
    """The column `level` against the main axis."""
    (axis, placed), crowded = _along_main_axis(runs), _is_crowded(runs)
    figure = new_figure(height_in=3.1)
    axes = figure.add_subplot(xlabel=axis.label, ylabel=AXIS_LABELS[level])
    for curve, rows in placed:
        line = "-" if axis.is_ordered and curve.along else "none"
        style = _DOTS if crowded else {"markersize": 4 if len(rows) < 40 else 1.5, "linestyle": line}
        axes.plot(rows.x, rows[level], label=curve.label, **curve.style | style)
        if level == "power_dbfs" and not crowded:
            low = rows.power_low_dbfs.fillna(rows.noise_dbfs.clip(upper=rows.power_dbfs))
            axes.vlines(rows.x, low, rows.power_high_dbfs, color=curve.style["color"], linewidth=0.6)
    _tick(axes, axis)
    _note_unplaced(axes, runs, level)
    _legend(axes)
    return figure


def reference_figure(runs: Sequence[RunResults], level: str | None) -> Figure:
    """Each run's first `reference_tracks`, which must be in dB. `level` is the column that a lost point lacks."""
    figure = new_figure()
    axes = figure.add_subplot(xlabel="Point")
    tracks = [reference_tracks(run)[0] for run in runs]
    for run, track, marker in zip(runs, tracks, MARKERS, strict=False):
        changes_db, label = track.values - track.values.mean(), literal(run_label(run, runs))
        if len(changes_db) > MAX_BARRED_POINTS:
            axes.plot(track.points, changes_db, label=label, **_DOTS)
        else:
            axes.errorbar(track.points, changes_db, [track.below, track.above], label=label, marker=marker, **_BARRED)
    reach_db = max(LEAST_DRIFT_AXIS_DB, *np.abs(axes.get_ylim()))
    axes.set_ylim(-reach_db, reach_db)
    axes.set_ylabel(f"Change in {' or '.join(dict.fromkeys(track.name for track in tracks))} (dB)")
    axes.locator_params("x", integer=True)
    if level is not None:
        _note_unplaced(axes, runs, level, reference=1)
    _legend(axes)
    return figure


def scenario_figure(runs: Sequence[RunResults]) -> Figure:
    figure = new_figure()
    axes = figure.add_subplot(xlabel="Point")
    for run, marker in zip(runs, MARKERS, strict=False):
        style = _DOTS if _is_crowded(runs) else {"marker": marker, "linestyle": "none"}
        axes.plot(run.results.point, run.results.predicted.map(literal), label=literal(run_label(run, runs)), **style)
    axes.margins(y=0.2)
    axes.locator_params("x", integer=True)
    _legend(axes)
    return figure


def gain_figure(choices: Sequence[Choice]) -> Figure:
    figure = new_figure(COLUMN_IN if len(choices) <= 3 else PAGE_IN)
    axes = figure.add_subplot(ylabel="Gain in received power (dB)")
    places = np.arange(len(choices))
    baselines = (("over a plain reflector", "over_plain", -0.2), ("over a random pattern", "over_random", 0.2))
    for label, field, offset in baselines:
        gains = [getattr(choice, field) for choice in choices]
        heights, margins = [gain.db for gain in gains], [gain.margin_db for gain in gains]
        axes.bar_label(axes.bar(places + offset, heights, 0.38, yerr=margins, capsize=2, label=label), fmt="%.1f")
    axes.set_xticks(places, [literal(f"{choice.label[:16]}\n{choice.readings} readings") for choice in choices])
    axes.grid(False, axis="x")
    axes.set_xlim(-0.8, len(choices) - 0.2)
    axes.margins(y=0.35)
    axes.legend(loc="upper center", ncols=2, columnspacing=0.8)
    return figure


def patterns_figure(run: RunResults, hex_by_title: dict[str, str]) -> Figure:
    figure, grid = _panels(len(hex_by_title), 2.3)
    for axes, (title, text) in zip(grid, hex_by_title.items(), strict=True):
        draw_pattern(axes, run.layout.pattern_from_hex(text), run.layout)
        axes.set_title(literal(title[:40]))
    return figure


def constellations_figure(run: RunResults, schemes: Sequence[str]) -> Figure:
    figure, grid = _panels(len(schemes), 2.5)
    for axes, scheme in zip(grid, schemes, strict=True):
        received = read_symbols(run.folder, scheme)
        draw_constellation(axes, run.model(scheme), received.iq if received else None)
        axes.set_title(literal(scheme) + (f", received at {received.esn0_db:.1f} dB" if received else ""))
    return figure


def _along_main_axis(runs: Sequence[RunResults]) -> tuple[Axis, list[tuple[Curve, pd.DataFrame]]]:
    """Each curve with its rows in order, and their places in the column `x`."""
    along = shared_axis(runs)
    axis = horizontal_axis(along, [value for run in runs for value in run.record.axes.get(along, ())])
    found = [curve for curve in curves(runs, lambda run: along) if along in curve.rows]
    return axis, [(curve, curve.rows.assign(x=axis.places(curve.rows[along])).sort_values("x")) for curve in found]


def _tick(axes: Axes, axis: Axis) -> None:
    if axis.names:
        upright = sum(len(name) + 2 for name in axis.names) > 40
        axes.set_xticks(range(1, len(axis.names) + 1), axis.names, rotation=90 * upright)
        axes.set_xlim(0.5, len(axis.names) + 0.5)
    else:
        axes.locator_params("x", nbins=7, steps=[1, 2, 5, 10])


def _draw_rates(axes: Axes, curve: Curve, rows: pd.DataFrame, rate: str, joined: bool, crowded: bool) -> None:
    rows = rows.sort_values("x")
    counted, clean, lossy = rows[rows[rate] > 0], rows[rows[rate] == 0], rows[rows.frames_lost > 0]
    if crowded:
        axes.plot(counted.x, counted[rate], label=curve.label, **curve.style | _DOTS)
    else:
        spread = np.maximum([counted[rate] - counted[f"{rate}_low"], counted[f"{rate}_high"] - counted[rate]], 0)
        style: dict[str, Any] = curve.style | _BARRED | {"linestyle": "-" if joined else "none"}
        axes.errorbar(counted.x, counted[rate], spread, label=curve.label, **style)
    marks: dict[str, Any] = {"linestyle": "none", "markersize": 7, "rasterized": crowded}
    axes.plot(clean.x, clean[f"{rate}_high"], marker=r"$\downarrow$", color=curve.style["color"], **marks)
    axes.plot(lossy.x, lossy[rate], marker="x", color="black", markeredgewidth=0.8, **marks)


def _is_crowded(runs: Sequence[RunResults]) -> bool:
    return sum(len(run.results) for run in runs) > MAX_BARRED_POINTS


def _note_unplaced(axes: Axes, runs: Sequence[RunResults], level: str, reference: int = 0) -> None:
    count = sum(int(run.results[level][run.results.reference == reference].isna().sum()) for run in runs)
    if count:
        axes.set_title(f"Not shown: {count} point{'s' * (count > 1)} that lost every frame", fontsize=8)


def _draw_theory(axes: Axes, runs: Sequence[RunResults]) -> None:
    sizes = {qam_bits(run, scheme) for run in runs for scheme in run.record.axes["scheme"]}
    limits = {"xlim": axes.get_xlim(), "ylim": (axes.get_ylim()[0], 1)}
    esn0_db = np.linspace(*limits["xlim"], 200)
    for bits, colour in zip(sorted(filter(None, sizes)), THEORY_COLOURS, strict=False):
        name = {1: "BPSK", 2: "QPSK"}.get(bits, f"{2**bits}-QAM")
        rates = qam_symbol_error_rate(esn0_db, bits)
        axes.plot(esn0_db, rates, color=colour, linewidth=3.5, label=f"{name} theory", zorder=1)
    axes.set(**limits)


def _legend(axes: Axes) -> None:
    """Inside if it is small. Otherwise below, on a figure grown to hold it."""
    labels = axes.get_legend_handles_labels()[1]
    longest = max(map(len, labels), default=0)
    if 0 < len(labels) <= 4 and longest <= 24:
        axes.legend()
    elif labels:
        figure, columns = axes.get_figure(root=True), max(1, min(3, 60 // (longest + 8)))
        assert figure is not None
        width_in = max(COLUMN_IN, 0.058 * (longest + 8))
        figure.set_size_inches(width_in, figure.get_figheight() + 0.165 * -(-len(labels) // columns))
        figure.legend(loc="outside lower center", ncols=columns, frameon=False)


def _panels(count: int, height_in: float) -> tuple[Figure, list[Axes]]:
    columns = min(count, 3)
    rows = -(-count // columns)
    figure = new_figure(COLUMN_IN if count == 1 else PAGE_IN, height_in * rows)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
