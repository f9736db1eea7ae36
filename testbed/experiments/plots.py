"""The figures of one run, or of several overlaid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from testbed.experiments.record import Choice, as_cell
from testbed.experiments.results import Run
from testbed.experiments.summary import qam_bits
from testbed.models.plots import draw_constellation
from testbed.reports.panel_plot import draw_pattern
from testbed.reports.style import COLOURS, COLUMN_IN, MARKERS, PAGE_IN, literal, new_figure
from testbed.statistics import qam_symbol_error_rate

MAX_LEGEND_ENTRIES = 12
MAX_SERIES = 48
THEORY_COLOURS = ("#cfcfcf", "#e8d9b5", "#c5e0d5", "#dccbe6", "#c6d8ec")
LEVEL_AXES = ("tx_gain_db", "target_esn0_db", "rx_gain_db")
AXIS_LABELS = {
    "tx_gain_db": "Transmit gain (dB)",
    "rx_gain_db": "Receive gain (dB)",
    "target_esn0_db": "Target $E_s/N_0$ (dB)",
    "esn0_db": "Measured $E_s/N_0$ (dB)",
    "power_dbfs": "Received power (dBFS)",
    "ser": "Symbol error rate",
    "ber": "Bit error rate",
}


@dataclass(frozen=True)
class Series:
    label: str
    rows: pd.DataFrame
    style: dict[str, Any]


def swept_axes(run: Run) -> list[str]:
    return [key for key, values in run.record.axes.items() if len(values) > 1]


def main_axis(run: Run) -> str:
    """What a curve runs along: the swept quantity with the most values, or failing that a list of names."""
    axes, swept = run.record.axes, swept_axes(run)
    return max(swept, key=lambda key: (key not in ("scheme", "pattern", "repeat"), len(axes[key])), default="pattern")


def error_rate_figure(runs: Sequence[Run], rate: str) -> Figure:
    """`rate` is "ser" or "ber"."""
    figure = new_figure(height_in=3.1)
    axes = figure.add_subplot(yscale="log", xlabel=AXIS_LABELS["esn0_db"], ylabel=AXIS_LABELS[rate])
    along = next((key for key in LEVEL_AXES if key in swept_axes(runs[0])), main_axis(runs[0]))
    for series in _series(runs, None if along == "scheme" else along):
        rows = series.rows.dropna(subset="esn0_db").sort_values("esn0_db")
        counted, clean = rows[rows[rate] > 0], rows[rows[rate] == 0]
        spread = np.maximum([counted[rate] - counted[f"{rate}_low"], counted[f"{rate}_high"] - counted[rate]], 0)
        joined = {"linestyle": "-" if along in LEVEL_AXES else "none", "linewidth": 0.7}
        style: dict[str, Any] = (
            series.style | joined | {"markerfacecolor": "none", "markeredgewidth": 0.9, "capsize": 2}
        )
        axes.errorbar(counted.esn0_db, counted[rate], spread, label=series.label, **style)
        axes.plot(
            clean.esn0_db,
            clean[f"{rate}_high"],
            linestyle="none",
            marker=r"$\downarrow$",
            markersize=8,
            color=series.style["color"],
        )
        lossy = rows[rows.frames_lost > 0]
        axes.plot(lossy.esn0_db, lossy[rate], "x", color="black", markersize=7, markeredgewidth=0.8)
    axes.locator_params("x", steps=[1, 2, 5, 10])
    if rate == "ser":
        _draw_theory(axes, runs)
    _legend(axes)
    return figure


def level_figure(runs: Sequence[Run], level: str) -> Figure:
    """The column `level` against the main axis."""
    along, figure = main_axis(runs[0]), new_figure(height_in=3.1)
    axes = figure.add_subplot(ylabel=AXIS_LABELS[level])
    label, places = _places(along, [value for run in runs for value in run.record.axes.get(along, ())])
    named = any(isinstance(place, str) for place in places.values())
    for series in _series(runs, along):
        if along not in series.rows:
            continue
        rows = series.rows.assign(x=series.rows[along].map(places) if places else series.rows[along])
        rows = rows if named else rows.sort_values("x")
        size, line = 4 if len(rows) < 40 else 1.5, "none" if named else "-"
        axes.plot(rows.x, rows[level], label=series.label, markersize=size, linestyle=line, **series.style)
        if level == "power_dbfs":
            low = rows.power_low_dbfs.fillna(rows.noise_dbfs.clip(upper=rows.power_dbfs))
            axes.vlines(rows.x, low, rows.power_high_dbfs, color=series.style["color"], linewidth=0.6)
    axes.set_xlabel(label)
    if not named:
        axes.locator_params("x", nbins=7, steps=[1, 2, 5, 10])
    _legend(axes)
    return figure


def reference_figure(runs: Sequence[Run], level: str) -> Figure:
    figure = new_figure()
    axes = figure.add_subplot(xlabel="Point", ylabel="Change in the reference's level (dB)")
    for run, marker in zip(runs, MARKERS, strict=False):
        rows = run.results[run.results.reference == 1]
        levels_db = reference_levels_db(run, level)
        axes.plot(rows.point, levels_db - levels_db.mean(), marker=marker, label=literal(run_label(run, runs)))
    _legend(axes)
    return figure


def reference_levels_db(run: Run, level: str) -> pd.Series:
    """Less the transmit gain, which follows a drifting link when the point aims at an Es/N0."""
    rows = run.results[run.results.reference == 1]
    return rows[level] - rows.tx_gain_db


def gain_figure(choices: Sequence[Choice]) -> Figure:
    figure = new_figure()
    axes = figure.add_subplot(ylabel="Gain in received power (dB)")
    places = np.arange(len(choices))
    baselines = (("over a plain reflector", "over_plain", -0.2), ("over a random pattern", "over_random", 0.2))
    for label, field, offset in baselines:
        gains = [getattr(choice, field) for choice in choices]
        heights, margins = [gain.db for gain in gains], [gain.margin_db for gain in gains]
        axes.bar_label(axes.bar(places + offset, heights, 0.38, yerr=margins, capsize=2, label=label), fmt="%.1f")
    axes.set_xticks(places, [literal(f"{choice.label[:16]}\n{choice.readings} readings") for choice in choices])
    axes.grid(False, axis="x")
    axes.margins(y=0.35)
    axes.legend(loc="upper center", ncols=2, columnspacing=0.8)
    return figure


def patterns_figure(run: Run, hex_by_title: dict[str, str]) -> Figure:
    figure, grid = _panels(len(hex_by_title), 2.3)
    for axes, (title, text) in zip(grid, hex_by_title.items(), strict=True):
        draw_pattern(axes, run.layout.pattern_from_hex(text), run.layout)
        axes.set_title(literal(title[:40]))
    return figure


def constellations_figure(run: Run, schemes: Sequence[str]) -> Figure:
    figure, grid = _panels(len(schemes), 3.0)
    for axes, scheme in zip(grid, schemes, strict=True):
        symbols, esn0_db = run.received_symbols(scheme) or (None, None)
        draw_constellation(axes, run.model(scheme), symbols)
        axes.set_title(literal(scheme) + ("" if esn0_db is None else f", received at {esn0_db:.1f} dB"))
    return figure


def run_label(run: Run, runs: Sequence[Run]) -> str:
    """Enough to tell it from the others; nothing if it is alone."""
    if len(runs) == 1:
        return ""
    names = [other.folder.resolve().name for other in runs]
    name = run.folder.resolve().name if len(set(names)) == len(names) else str(run.folder)
    return f"{name} ({run.record.rig['backend']})"


def _series(runs: Sequence[Run], along: str | None) -> Iterator[Series]:
    """One per run and per combination of the swept axes other than `along`. References are left out."""
    groups = []
    for run in runs:
        keys = [key for key in run.record.axes if key == "scheme" or key in swept_axes(run)]
        keys = [key for key in keys if key not in (along, "repeat")]
        rows = run.results[run.results.reference == 0]
        order = {key: {as_cell(value): index for index, value in enumerate(run.record.axes[key])} for key in keys}
        in_grid_order = rows.sort_values(keys, key=lambda column, order=order: column.map(order[column.name]))
        for values, group in in_grid_order.groupby(keys, sort=False) if keys else [((), rows)]:
            names = [_name(key, value) for key, value in zip(keys, values, strict=True)]
            groups.append((", ".join(filter(None, [*names, run_label(run, runs)])), group))
    if len(groups) > MAX_SERIES:
        groups = [("", pd.concat([group for _, group in groups]))]
    for index, (label, group) in enumerate(groups):
        style = {
            "color": COLOURS[index % len(COLOURS)],
            "marker": MARKERS[(index + index // len(COLOURS)) % len(MARKERS)],
        }
        yield Series(literal(label), group, style)


def _name(key: str, value: Any) -> str:
    if key == "frequency_hz":
        return f"{value / 1e9:g} GHz"
    return str(value)[:24] if key in ("scheme", "pattern") else f"{key} {value}"


def _places(key: str, values: list[Any]) -> tuple[str, dict[Any, Any]]:
    """The axis label, and where on it each cell of column `key` goes; empty if cells are their own places."""
    if key == "frequency_hz":
        return "Carrier (GHz)", {value: value / 1e9 for value in values}
    if all(isinstance(value, int | float) for value in values):
        return AXIS_LABELS.get(key, literal(key)), {}
    cells = [as_cell(value) for value in values]
    if key.endswith("_m") and all(np.shape(value) == (3,) for value in values):
        right_m, up_m, out_m = np.transpose(values)
        azimuths_deg = np.degrees(np.arctan2(right_m, out_m))
        views = {"azimuth (°)": azimuths_deg, "up (m)": up_m, "distance (m)": np.linalg.norm(values, axis=1)}
        name = max(views, key=lambda name: len(set(views[name].round(2))))
        return f"{literal(key)}: {name}", dict(zip(cells, views[name], strict=True))
    return literal(key.capitalize() if "." not in key else key), {cell: literal(cell[:16]) for cell in cells}


def _draw_theory(axes: Axes, runs: Sequence[Run]) -> None:
    sizes = {qam_bits(run, scheme) for run in runs for scheme in run.record.axes["scheme"]}
    limits = {"xlim": axes.get_xlim(), "ylim": (axes.get_ylim()[0], 1)}
    esn0_db = np.linspace(*limits["xlim"], 200)
    for bits, colour in zip(sorted(filter(None, sizes)), THEORY_COLOURS, strict=False):
        name = {1: "BPSK", 2: "QPSK"}.get(bits, f"{2**bits}-QAM")
        rates = qam_symbol_error_rate(esn0_db, bits)
        axes.plot(esn0_db, rates, color=colour, linewidth=3.5, label=f"{name} theory", zorder=1)
    axes.set(**limits)


def _legend(axes: Axes) -> None:
    entries = len(axes.get_legend_handles_labels()[0])
    if 0 < entries <= 4:
        axes.legend()
    elif 0 < entries <= 2 * MAX_LEGEND_ENTRIES:
        figure = axes.get_figure(root=True)
        assert figure is not None
        figure.set_figheight(figure.get_figheight() + 0.08 * entries)
        figure.legend(loc="outside lower center", ncols=2, fontsize=6, frameon=False)


def _panels(count: int, height_in: float) -> tuple[Figure, list[Axes]]:
    columns = min(count, 3)
    rows = -(-count // columns)
    figure = new_figure(COLUMN_IN if count == 1 else PAGE_IN, height_in * rows)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def scenario_figure(runs: Sequence[Run]) -> Figure:
    figure = new_figure()
    axes = figure.add_subplot(xlabel="Point")
    for run, marker in zip(runs, MARKERS, strict=False):
        answers = run.results.predicted.map(literal)
        axes.plot(run.results.point, answers, marker, label=literal(run_label(run, runs)))
    _legend(axes)
    return figure
