"""Error rates against the measured Es/N0 and against what was set, for any run that counted errors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from testbed.experiments.figures.axes import Axis, Kind
from testbed.experiments.figures.choosing import lacking, main_axis
from testbed.experiments.figures.curves import (
    BARRED,
    DOTS,
    MAX_BARRED_POINTS,
    Group,
    add_legend,
    curve_label,
    curves,
    set_ticks,
)
from testbed.experiments.figures.labels import label_of, run_label
from testbed.experiments.figures.quantities import unplaced_note
from testbed.experiments.figures.readings import Readings, grid_part, merged
from testbed.experiments.results import RunResults
from testbed.experiments.tallies import counts_errors, has_theory, is_coded, qam_bits, schemes
from testbed.phy.statistics import qam_symbol_error_rate
from testbed.store.reports.page import Plot
from testbed.store.reports.style import new_figure

LEVEL_AXES = ("tx_gain_db", "target_esn0_db", "rx_gain_db")
THEORY_COLOURS = ("#cfcfcf", "#e8d9b5", "#c5e0d5", "#dccbe6", "#c6d8ec")


def error_rate_plots(runs: Sequence[RunResults]) -> Iterator[Plot]:
    if not (counting := [run for run in runs if counts_errors(run)]):
        return
    readings = merged([grid_part(run, counting) for run in counting], [run_label(run, runs) for run in counting])
    if readings.rows.empty:
        return
    readings = replace(readings, rows=readings.rows.assign(value=readings.rows["ser"]))
    coded, along = is_coded(readings.rows), main_axis(readings)
    marks = (
        f"Bars, up to {MAX_BARRED_POINTS:,} points, are 95% intervals. "
        "An arrow is the upper bound of a point without errors. "
        "A cross marks lost frames"
    )
    plots = []
    if not coded.all():
        caption = f"Symbol error rate{' of the uncoded points' if coded.any() else ''}. {marks}"
        figure = partial(_against_esn0, readings, "ser", _theory_sizes(counting))
        plots.append(Plot("ser", figure, f"{caption}, whose symbols count as wrong."))
    caption = f"Bit error rate{', after decoding where there is a code' if coded.any() else ''}, marked likewise."
    plots.append(Plot("ber", partial(_against_esn0, readings, "ber", []), caption))
    if "per" in readings.rows and readings.rows["per"].notna().any():
        caption = f"Packet error rate: the share of frames that were lost or failed their CRC. {marks}."
        per = Plot("per", partial(_against_esn0, readings, "per", []), caption)
        plots.insert(0 if coded.any() else len(plots), per)
    yield from plots
    if along.key != "target_esn0_db":
        rate = "per" if coded.any() and "per" in readings.rows else "ser"
        caption = f"{label_of(rate)} against what was set.{lacking(readings, [along])}"
        yield Plot(f"{rate}-swept", partial(_against_axis, readings, along, rate), caption)


def _theory_sizes(runs: Sequence[RunResults]) -> list[int]:
    sizes = {qam_bits(run, scheme) for run in runs if has_theory(run.results).any() for scheme in schemes(run)}
    return sorted(filter(None, sizes))


def _against_esn0(readings: Readings, rate: str, theory_bits: Sequence[int]) -> Figure:
    figure = new_figure(height_in=3.1)
    axes = figure.add_subplot(yscale="log", xlabel=label_of("esn0_db"), ylabel=label_of(rate))
    # Each run's curves follow the first of its axes that sets the level, or else the main axis if that is a quantity.
    levels = [next((key for key in LEVEL_AXES if key in swept), None) for swept in readings.swept]
    along = main_axis(readings)
    across = {key or (along.key if along.kind is not Kind.TEXT else "") for key in levels}
    rows = readings.rows.assign(x=readings.rows["esn0_db"])
    if rate == "ser":  # the curves are numbered first, so that each has one colour in every figure
        rows = rows[~is_coded(rows)]
    for curve in curves(readings, across, named=["scheme"]):
        if len(shown := curve.index.intersection(rows.index)):
            _draw_rates(axes, replace(curve, index=shown), rows, rate, joined=levels[curve.run] is not None)
    axes.locator_params("x", steps=[1, 2, 5, 10])
    _draw_theory(axes, theory_bits)
    axes.set_title(unplaced_note(int(rows["x"].isna().sum()), "that lost every frame"), fontsize=8)
    add_legend(axes)
    return figure


def _against_axis(readings: Readings, along: Axis, rate: str) -> Figure:
    """What a pattern gains shows here, and against Es/N0 it does not."""
    figure = new_figure(height_in=3.1)
    axes = figure.add_subplot(yscale="log", ylabel=label_of(rate))
    rows = readings.rows.assign(x=readings.positions(along))
    for curve in curves(readings, [along.key], named=["scheme"]):
        if rows["x"][curve.index].notna().any():
            _draw_rates(axes, curve, rows, rate, joined=along.is_ordered)
    set_ticks(axes, along)
    add_legend(axes)
    return figure


def _draw_rates(axes: Axes, curve: Group, all_rows: pd.DataFrame, rate: str, joined: bool) -> None:
    rows, is_crowded = all_rows.loc[curve.index].dropna(subset="x").sort_values("x"), len(all_rows) > MAX_BARRED_POINTS
    counted, clean, lossy = rows[rows[rate] > 0], rows[rows[rate] == 0], rows[rows["frames_lost"] > 0]
    if is_crowded:
        axes.plot(counted["x"], counted[rate], label=curve_label(curve), **curve.style | DOTS)
    else:
        spread = np.maximum([counted[rate] - counted[f"{rate}_low"], counted[f"{rate}_high"] - counted[rate]], 0)
        style: dict[str, Any] = curve.style | BARRED | {"linestyle": "-" if joined and not curve.is_cloud else "none"}
        axes.errorbar(counted["x"], counted[rate], spread, label=curve_label(curve), **style)
    marks: dict[str, Any] = {"linestyle": "none", "markersize": 7, "rasterized": is_crowded}
    axes.plot(clean["x"], clean[f"{rate}_high"], marker=r"$\downarrow$", color=curve.style["color"], **marks)
    axes.plot(lossy["x"], lossy[rate], marker="x", color="black", markeredgewidth=0.8, **marks)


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
