"""A figure for each quantity that a run measured: its columns of numbers, its columns of text, and complex values."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from testbed.experiments.columns import interval_columns, measured_columns, split_unit
from testbed.experiments.figures.axes import Kind
from testbed.experiments.figures.choosing import MOST_LINES, main_axis, plots_of, swept_axes
from testbed.experiments.figures.curves import MAX_BARRED_POINTS, add_legend, whole_runs, wrapped
from testbed.experiments.figures.labels import as_text, run_label, short_name, words
from testbed.experiments.figures.readings import PlottedReadings, column_readings
from testbed.experiments.results import RunResults
from testbed.experiments.tallies import TALLY_COLUMNS, counts_errors
from testbed.store.reports.page import Plot
from testbed.store.reports.style import new_figure

_FIGURE_NAMES = {
    "power_dbfs": "level",
    "esn0_db": "level",
    "channel_db": "level",
    "predicted": "scenario",
    "goodput_mbps": "goodput",
}


def column_plots(runs: Sequence[RunResults], most: int) -> Iterator[Plot | str]:
    """For the first `most` quantities, and then a sentence on those that have no figure."""
    texts, quantities = drawn_quantities(runs)
    shown = [column for column in texts if len(_texts_of(runs, column)) <= MOST_LINES][:most]
    for column in shown:
        figure = partial(_text_figure, runs, column)
        yield Plot(_FIGURE_NAMES.get(column, column), figure, f"{as_text(words(column))} at each point.")
    for name, alike in list(quantities.items())[:most]:
        readings = column_readings(runs, name, alike)
        shown += alike.values()
        if np.iscomplexobj(readings.rows["value"]):
            yield from complex_plots(readings, name)
        elif readings.rows["value"].notna().any():
            cause = (
                "that lost every frame" if name == "esn0_db" and any(map(counts_errors, runs)) else "without a value"
            )
            readings = replace(readings, note=unplaced_note(int(readings.rows["value"].isna().sum()), cause))
            yield from plots_of(readings, _FIGURE_NAMES.get(name, name), as_text(readings.title))
    results = dict.fromkeys(column for run in runs for column in _results(run))
    if left_out := [column for column in results if column not in (*shown, "esn0_db")]:
        yield f"These have no figure here, and are in results.csv: {', '.join(left_out)}."


def drawn_quantities(runs: Sequence[RunResults]) -> tuple[list[str], dict[str, dict[str, str]]]:
    """The columns of text, and the columns of numbers by quantity and label."""
    columns = dict.fromkeys(column for run in runs for column in _drawn_columns(run, len(runs) > 1))
    texts = [column for column in columns if not any(_is_numeric(run, column) for run in runs)]
    return texts, _quantities([column for column in columns if column not in texts])


def complex_plots(readings: PlottedReadings, name: str, own_axes: Sequence[str] = ()) -> Iterator[Plot]:
    """The magnitude in decibels, and the phase."""
    values = readings.rows["value"].where(readings.rows["value"] != 0).to_numpy()
    if np.isnan(values).all():
        return
    unit = f"dB re 1 {readings.unit}" if readings.unit else "dB"
    levels = readings.rows.assign(value=20 * np.log10(np.abs(values)))
    magnitude = replace(readings, rows=levels, title=f"{readings.title}, magnitude", unit=unit)
    yield from plots_of(magnitude, name, f"The magnitude of {name} in decibels", own_axes)
    angles = readings.rows.assign(value=np.angle(values, deg=True))
    phase, subject = replace(readings, rows=angles, title=f"{readings.title}, phase", unit="degree"), ""
    swept = swept_axes(readings)
    samples = [axis.key for axis in swept if axis.kind is Kind.SAMPLE]
    if samples and len(samples) < len(swept):  # phases wrap, so they have no median to draw along another axis
        first = phase.where((phase.places[samples] <= 0).all(axis=1))
        phase = replace(first, swept=[[key for key in keys if key not in samples] for keys in phase.swept])
        subject = f" at the first {' and '.join(samples)}"
    if phase.rows["value"].notna().any():
        yield next(plots_of(phase, f"{name}-phase", f"The phase of {name}{subject}", own_axes))


def unplaced_note(count: int, cause: str) -> str:
    return f"Not shown: {count} point{'s' if count > 1 else ''} {cause}" if count else ""


def quantity_names(run: RunResults) -> list[str]:
    """What the run's rows could share a figure of with another run's."""
    return [_owner_and_quantity(column)[1] for column in _results(run)]


def _drawn_columns(run: RunResults, is_overlaid: bool) -> list[str]:
    """A column that never changes is a setting or a count, unless it comes first or may differ between runs."""
    rows = run.results
    results = [column for column in _results(run) if rows[column].notna().any()]
    if counts_errors(run) and _aims_along_main_axis(run):
        results = [column for column in results if column != "esn0_db"]
    shows_all = is_overlaid or len(rows) == 1
    return [column for column in results if shows_all or column == results[0] or rows[column].nunique() > 1]


def _results(run: RunResults) -> list[str]:
    """The measured columns, without those that only qualify another."""
    columns = measured_columns(run)
    beside = {end for column in columns for end in interval_columns(column, columns) or ()}
    if counts_errors(run):
        beside |= {*TALLY_COLUMNS, "per"} - {"esn0_db"}
    for column in columns:
        if column.endswith("power_dbfs") and interval_columns(column, columns):
            beside |= {"readings", column.replace("power_dbfs", "noise_dbfs")}
        elif column.endswith("s21_db") and interval_columns(column, columns):
            beside.add("readings")
    if "channel_set" in columns:
        beside.add("channel_set")
    if "predicted" in columns:
        beside |= {"readings", *(column for column in columns if column.startswith("p_"))}
    return [column for column in columns if column not in beside]


def _aims_along_main_axis(run: RunResults) -> bool:
    """The measured Es/N0 would then be a straight line."""
    if "target_esn0_db" not in run.record.axes:
        return False
    return main_axis(column_readings([run], "ser", {"": "ser"})).key == "target_esn0_db"


def _is_numeric(run: RunResults, column: str) -> bool:
    return column in run.results and pd.api.types.is_numeric_dtype(run.results[column])


def _quantities(columns: Sequence[str]) -> dict[str, dict[str, str]]:
    """Columns by quantity and label. `rx_power_dbfs` and `eve_power_dbfs` are "rx" and "eve" of `power_dbfs`."""
    alike: dict[str, dict[str, str]] = defaultdict(dict)
    for column in columns:
        owner, quantity = _owner_and_quantity(column)
        alike[quantity][owner or split_unit(column)[0]] = column
    return {name if len(each) > 1 else next(iter(each.values())): each for name, each in alike.items()}


def _owner_and_quantity(column: str) -> tuple[str, str]:
    stem, unit = split_unit(column)
    owner = stem.rpartition("_")[0] if unit else ""
    return owner, column.removeprefix(f"{owner}_") if owner else column


def _texts_of(runs: Sequence[RunResults], column: str) -> list[str]:
    return list(dict.fromkeys(text for run in runs if column in run.results for text in run.results[column].dropna()))


def _text_figure(runs: Sequence[RunResults], column: str) -> Figure:
    figure = new_figure()
    axes = figure.add_subplot(xlabel="Point", ylabel=wrapped(words(column)))
    texts = {text: place for place, text in enumerate(_texts_of(runs, column))}
    for run, curve in zip(runs, whole_runs([run_label(run, runs) for run in runs]), strict=True):
        if column in run.results:
            rows = run.results.dropna(subset=column)
            style: dict[str, Any] = curve.style | {"linestyle": "none", "rasterized": len(rows) > MAX_BARRED_POINTS}
            axes.plot(rows["point"], rows[column].map(texts), label=curve.label, **style)
    axes.set_yticks(range(len(texts)), [short_name(text, place) for text, place in texts.items()])
    axes.set_ylim(-0.5, len(texts) - 0.5)
    axes.locator_params("x", integer=True, nbins=5)
    add_legend(axes)
    return figure
