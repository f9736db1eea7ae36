"""Error rates against the measured Es/N0 and against what was set, for any run that counted errors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from testbed.experiments.figures.axes import FigureAxis, Kind
from testbed.experiments.figures.choosing import against, lacking, main_axis
from testbed.experiments.figures.curves import (
    BARRED,
    DOTS,
    MAX_BARRED_POINTS,
    Group,
    add_legend,
    curves,
    set_ticks,
)
from testbed.experiments.figures.labels import label_of, run_label, words
from testbed.experiments.figures.quantities import unplaced_note
from testbed.experiments.figures.readings import PlottedReadings, grid_part, merged
from testbed.experiments.results import RunResults
from testbed.experiments.tallies import counts_errors, has_theory, is_coded, main_rate, qam_bits, schemes
from testbed.phy.statistics import qam_symbol_error_rate
from testbed.store.reports.bounds import BOUND
from testbed.store.reports.page import Plot
from testbed.store.reports.style import new_figure

LEVEL_AXES = ("tx_gain_db", "target_esn0_db", "rx_gain_db")
THEORY_COLOURS = ("#cfcfcf", "#e8d9b5", "#c5e0d5", "#dccbe6", "#c6d8ec")
_ARROW_ROOM = 0.08
"""Below the lowest bound, as a share of the height."""
_LOST: dict[str, Any] = {"marker": "x", "color": "black", "linestyle": "none", "markersize": 7, "markeredgewidth": 0.8}


def error_rate_plots(runs: Sequence[RunResults]) -> Iterator[Plot]:
    if not (counting := [run for run in runs if counts_errors(run)]):
        return
    readings = merged([grid_part(run, counting) for run in counting], [run_label(run, runs) for run in counting])
    if readings.rows.empty:
        return
    readings = replace(readings, rows=readings.rows.assign(value=readings.rows["ser"]))
    coded, along = is_coded(readings.rows), main_axis(readings)
    shown = ["ser", "ber"] if not coded.all() else ["ber"]
    if "per" in readings.rows and readings.rows["per"].notna().any():
        shown.insert(0 if coded.any() else len(shown), "per")
    captions = {
        "ser": f"Symbol error rate{' of the uncoded points' if coded.any() else ''}. A lost frame counts as all wrong.",
        "ber": f"Bit error rate{', after decoding where there is a code' if coded.any() else ''}.",
        "per": "Packet error rate: the share of frames that were lost or failed their CRC.",
    }
    for rate in shown:
        figure = partial(_against_esn0, readings, rate, _theory_sizes(counting) if rate == "ser" else [])
        yield Plot(rate, figure, captions[rate] + _marks(readings.rows, rate))
    if along.key != "target_esn0_db":
        rate = main_rate(readings.rows)
        caption = f"{words(rate)}{against([along])}.{_marks(readings.rows, rate)}{lacking(readings, [along])}"
        yield Plot(f"{rate}-swept", partial(_against_axis, readings, along, rate), caption)


def _marks(rows: pd.DataFrame, rate: str) -> str:
    bars = " Bars are 95% intervals." if len(rows) <= MAX_BARRED_POINTS else ""
    arrows = " An arrow marks a point without errors, at the 95% upper bound of its rate."
    return bars + (arrows if (rows[rate] == 0).any() else "")


def _theory_sizes(runs: Sequence[RunResults]) -> list[int]:
    sizes = {qam_bits(run, scheme) for run in runs if has_theory(run.results).any() for scheme in schemes(run)}
    return sorted(filter(None, sizes))


def _against_esn0(readings: PlottedReadings, rate: str, theory_bits: Sequence[int]) -> Figure:
    figure = new_figure(height_in=3.1)
    axes = figure.add_subplot(yscale="log", ymargin=_ARROW_ROOM, xlabel=label_of("esn0_db"), ylabel=label_of(rate))
    # Each run's curves follow the first of its axes that sets the level, or else the main axis if that is a quantity.
    levels = [next((key for key in LEVEL_AXES if key in swept), None) for swept in readings.swept]
    along = main_axis(readings)
    across = {key or (along.key if along.kind is not Kind.TEXT else "") for key in levels}
    rows = readings.rows.assign(x=readings.rows["esn0_db"])
    if rate == "ser":  # the curves are numbered first, so that each has one colour in every figure
        rows = rows[~is_coded(rows)]
    for curve in curves(readings, across, named=["scheme"]):
        if len(shown := curve.index.intersection(rows.index)):
            # In the order of the setting, since Es/N0 falls again where the receiver clips.
            order = readings.positions(readings.axes[level]) if (level := levels[curve.run]) else None
            _draw_rates(axes, replace(curve, index=shown), rows, rate, order)
    axes.locator_params("x", steps=[1, 2, 5, 10])
    _draw_theory(axes, theory_bits)
    axes.set_title(unplaced_note(int(rows["x"].isna().sum()), "that lost every frame"), fontsize=8)
    _add_legend(axes, rows, rate)
    return figure


def _against_axis(readings: PlottedReadings, along: FigureAxis, rate: str) -> Figure:
    """What a pattern gains shows here, and against Es/N0 it does not."""
    figure = new_figure(height_in=3.1)
    axes = figure.add_subplot(yscale="log", ymargin=_ARROW_ROOM, ylabel=label_of(rate))
    rows = readings.rows.assign(x=readings.positions(along))
    for curve in curves(readings, [along.key], named=["scheme"]):
        if rows["x"][curve.index].notna().any():
            _draw_rates(axes, curve, rows, rate, rows["x"] if along.is_ordered else None)
    set_ticks(axes, along)
    _add_legend(axes, rows, rate)
    return figure


def _draw_rates(axes: Axes, curve: Group, all_rows: pd.DataFrame, rate: str, order: pd.Series | None) -> None:
    """A line joins the points in the `order` given, if any, and breaks at each that has no rate to draw."""
    rows, is_crowded = all_rows.loc[curve.index], len(all_rows) > MAX_BARRED_POINTS
    if order is not None:
        rows = rows.loc[order[curve.index].sort_values(kind="stable").index]
    rates = rows[rate].where(rows[rate] > 0)
    if is_crowded:
        axes.plot(rows["x"], rates, label=curve.label, **curve.style | DOTS)
    else:
        spread = np.maximum([rates - rows[f"{rate}_low"], rows[f"{rate}_high"] - rates], 0)
        linestyle: Any = "none" if order is None or curve.is_cloud else curve.linestyle
        axes.errorbar(rows["x"], rates, spread, label=curve.label, linestyle=linestyle, **BARRED | curve.style)
    clean, lossy = rows[rows[rate] == 0], rows[rows["frames_lost"] > 0]
    axes.plot(clean["x"], clean[f"{rate}_high"], color=curve.style["color"], rasterized=is_crowded, **BOUND)
    if curve.is_overlaid:
        axes.plot(clean["x"], clean[f"{rate}_high"], linestyle="none", rasterized=is_crowded, **curve.style)
    axes.plot(lossy["x"], lossy[rate], rasterized=is_crowded, **_LOST)


def _add_legend(axes: Axes, rows: pd.DataFrame, rate: str) -> None:
    """The legend names the arrows and crosses too, so that the figure explains itself in a paper."""
    placed = rows[rows["x"].notna()]
    if (placed[rate] == 0).any():
        axes.plot([], [], color="black", label="No errors: bound", **BOUND)[0].set_markersize(10)
    if (placed["frames_lost"] > 0).any():
        axes.plot([], [], label="Frames lost", **_LOST)
    add_legend(axes)


def _draw_theory(axes: Axes, sizes: Sequence[int]) -> None:
    if not sizes:
        return
    limits = {"xlim": axes.get_xlim(), "ylim": (axes.get_ylim()[0], 1)}
    esn0_db = np.linspace(*limits["xlim"], 200)
    for bits, colour in zip(sizes, THEORY_COLOURS, strict=False):
        name = {1: "BPSK", 2: "QPSK"}.get(bits, f"{2**bits}-QAM")
        rates = qam_symbol_error_rate(esn0_db, bits)
        axes.plot(esn0_db, rates, color=colour, linewidth=3.5, label=f"{name} theory", zorder=1)
    axes.set(**limits)
