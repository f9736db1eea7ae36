"""What a run's numbers say, and how the runs of an overlay differ, in the sentences that lead a report."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

from testbed.experiments.figures.axes import FigureAxis, Kind
from testbed.experiments.figures.choosing import main_axis, swept_axes
from testbed.experiments.figures.curves import groups
from testbed.experiments.figures.labels import amount, as_text, in_sentence, words
from testbed.experiments.figures.quantities import drawn_quantities
from testbed.experiments.figures.readings import RUN, PlottedReadings, column_readings
from testbed.experiments.results import RunResults
from testbed.experiments.tallies import counts_errors, main_rate

USABLE_RATES = {"ser": 1e-3, "per": 0.1}
"""The rates at which links are commonly compared."""
_MOST_CURVES = 6
_MOST_NAMES = 4
_MOST_TIMES_THE_MEDIAN = 2
"""Beyond this, the largest change is stated too. A beam that has moved leaves the median change near zero."""
_LEAST_SHARE_LED = 0.75
"""A name is called the best only if it leads at this share of the settings. Among beams, for example, none does."""


def describe_findings(run: RunResults) -> list[str]:
    """Sentences on the error rate, or else on the first column of text and the first quantity."""
    if counts_errors(run):
        return _describe_rates(run)
    texts, quantities = drawn_quantities([run])
    sentences = [_describe_texts(run, column) for column in texts[:1]]
    for name, columns in islice(quantities.items(), 1):
        for owner, column in islice(columns.items(), _MOST_NAMES):
            readings = _measured(column_readings([run], name, {"": column}))
            title = as_text(readings.title) + (f" of {owner}" if len(columns) > 1 else "")
            sentences += _describe_quantity(replace(readings, title=title))
    return sentences


def describe_differences(runs: Sequence[RunResults]) -> Iterator[str]:
    """Each run against the first, at the settings that both measured."""
    if all(map(counts_errors, runs)):
        rate = main_rate(pd.concat([run.results for run in runs]))
        quantities = {"esn0_db": {"": "esn0_db"}, rate: {"": rate}}
    else:
        every = drawn_quantities(runs)[1]
        shared = (
            name for name in every if all(any(each in run.results for each in every[name].values()) for run in runs)
        )
        quantities = {name: every[name] for name in islice(shared, 1)}
    compared = [_measured(column_readings(runs, name, columns)) for name, columns in quantities.items()]
    for number in range(1, len(runs)) if compared else ():
        first, other = compared[0].run_labels[0], compared[0].run_labels[number]
        if changes := [change for readings in compared if (change := _change(readings, number))]:
            yield f"In {other}, against {first}, {', and '.join(changes)}."
        else:
            yield f"{other} and {first} have no result at the same settings, so only their curves can be compared."


def _change(readings: PlottedReadings, run: int) -> str:
    keys = [key for key in readings.axes if any(key in swept for swept in readings.swept)]
    settings = readings.places.groupby(keys).ngroup() if keys else pd.Series(0, readings.places.index)
    by_run = readings.rows["value"].groupby([settings, readings.places[RUN]]).median().unstack()
    pairs, name = by_run.reindex(columns=[0, run]).dropna(), in_sentence(as_text(readings.title))
    if is_rate := name.endswith("error rate"):
        pairs = pairs[(pairs > 0).all(axis=1)]
    if pairs.empty or readings.wraps:
        return ""
    points = f"{len(pairs)} shared points" if len(pairs) > 1 else "1 shared point"
    if is_rate:
        ratio = f"{(pairs[run] / pairs[0]).median():.3g}"
        size = "the same" if ratio == "1" else f"{ratio} times as high"
        return f"the {name} is {size} (median of {points} with errors)"
    changes = pairs[run] - pairs[0]
    change, largest = changes.median(), changes.abs().max()
    if not largest:
        return f"the {name} is the same at every shared point"
    size = f"{_difference(readings, abs(change))} {'higher' if change > 0 else 'lower'}" if change else "the same"
    is_typical = largest <= _MOST_TIMES_THE_MEDIAN * abs(change)
    scatter = "" if is_typical else f", which differ by up to {_difference(readings, largest)}"
    return f"the {name} is {size} (median of {points}{scatter})"


def _measured(readings: PlottedReadings) -> PlottedReadings:
    """The rows that have a value. A complex one counts by its magnitude."""
    if np.iscomplexobj(values := readings.rows["value"]):
        rows = readings.rows.assign(value=values.abs())
        readings = replace(readings, rows=rows, title=f"Magnitude of {in_sentence(readings.title)}")
    return readings.where(readings.rows["value"].notna())


def _describe_texts(run: RunResults, column: str) -> str:
    counts = run.results[column][run.results["reference"] == 0].value_counts()
    stated = ", ".join(f"'{str(text)[:40]}' at {count}" for text, count in counts.head(_MOST_NAMES).items())
    more = f", and has {len(counts) - _MOST_NAMES} other values" if len(counts) > _MOST_NAMES else ""
    return f"{as_text(words(column))} is {stated} of the {counts.sum()} points{more}."


def _describe_quantity(readings: PlottedReadings) -> Iterator[str]:
    rows, title = readings.rows, readings.title
    if rows.empty:
        return
    swept = swept_axes(readings)
    settings = [axis for axis in swept if axis.kind is not Kind.SAMPLE]
    lowest, highest = _value(readings, rows["value"].min()), _value(readings, rows["value"].max())
    if rows["value"].nunique() == 1:
        ends = [_value(readings, end) for end in rows[["low", "high"]].iloc[0] if np.isfinite(end)]
        interval = f" (95% interval {' to '.join(ends)})" if len(ends) == 2 else ""
        yield f"{title} is {highest}{' at every point' if len(rows) > 1 else interval}."
    elif not settings:
        median = _value(readings, rows["value"].median())
        yield f"{title} has a median of {median}, and ranges from {lowest} to {highest} over {len(rows)} points."
    elif rows[["low", "high"]].notna().all(axis=None) and rows["low"].max() <= rows["high"].min():
        yield f"{title} lies between {lowest} and {highest}, and does not change by more than its 95% intervals."
    else:
        medians = rows["value"].groupby([readings.places[axis.key] for axis in settings]).transform("median")
        top, bottom = (
            f"{_value(readings, medians[row])} (with {_where(readings, settings, row)})"
            for row in (medians.idxmax(), medians.idxmin())
        )
        subject = f"The median {in_sentence(title)}" if len(settings) < len(swept) else title
        yield f"{subject} reaches {top}, and falls to {bottom}."
        if len(settings) > 1 and (names := next((axis for axis in settings if axis.kind is Kind.TEXT), None)):
            yield from _describe_leader(readings, names)


def _describe_leader(readings: PlottedReadings, names: FigureAxis) -> Iterator[str]:
    """Which of the names, such as patterns, gives the most where all other settings are equal."""
    others = [readings.places[axis.key] for axis in swept_axes(readings) if axis is not names]
    table = readings.rows["value"].groupby([*others, readings.places[names.key]]).median().unstack().dropna()
    if len(table) and len(table.columns) > 1:
        wins = table.idxmax(axis=1).value_counts()
        leader = wins.index[0]
        leads = table[leader] - table.drop(columns=leader).max(axis=1)
        if len(leads := leads[leads > 0]) >= _LEAST_SHARE_LED * len(table):
            yield (
                f"'{names.setting(leader)}' gives the most at {len(leads)} of the {len(table)} settings, where it is "
                f"ahead of the next {names.subject} by a median of {_difference(readings, leads.median())}."
            )


def _describe_rates(run: RunResults) -> list[str]:
    rate = main_rate(run.results)
    readings = _measured(column_readings([run], rate, {"": rate}))
    if readings.rows.empty:
        return []
    along, name = main_axis(readings), in_sentence(readings.title)
    across = [along.key] if along.is_ordered else []
    curves = list(islice(groups(readings, across, named=["scheme"]), _MOST_CURVES + 1))
    sentences: list[str] = []
    for curve in curves[:_MOST_CURVES]:
        own = readings.where(readings.rows.index.to_series().isin(curve.index))
        verdict = _usable_range(own, along, USABLE_RATES[rate]) if across else f"is {_rate(own.rows)}"
        subject = f"{'it' if sentences else f'the {name}'} {verdict}."
        sentences.append(f"With {as_text(curve.label)}, {subject}" if curve.label else f"The {name} {verdict}.")
    if len(curves) > _MOST_CURVES:
        sentences.append("The figures show the other curves.")
    return sentences


def _usable_range(curve: PlottedReadings, along: FigureAxis, limit: float) -> str:
    """Only settings that were measured are named, and only where the whole 95% interval is below the limit."""
    places = curve.places[along.key]
    medians = curve.rows.groupby(places).median().sort_index(key=lambda index: pd.Index(along.positions[index]))
    if (is_usable := medians["high"] < limit).any():
        return f"is below {limit:g} {_span(along, is_usable)}"
    if (is_clean := medians["value"] == 0).any():
        return f"is below {medians['high'][is_clean].max():.2g}, with no errors counted, {_span(along, is_clean)}"
    return f"is at best {medians['value'].min():.2g}, at {along.subject} {along.setting(medians['value'].idxmin())}"


def _span(along: FigureAxis, is_chosen: pd.Series) -> str:
    """`is_chosen` is by place, in the order of the axis."""
    chosen = is_chosen.index[is_chosen]
    first, last = along.setting(chosen[0]), along.setting(chosen[-1])
    if not is_chosen.loc[chosen[0] : chosen[-1]].all():
        return f"at {len(chosen)} of the {len(is_chosen)} values of {along.subject}, first at {first}"
    return f"at {along.subject} {first}" + (f" to {last}" if len(chosen) > 1 else "")


def _rate(rows: pd.DataFrame) -> str:
    if rate := rows["value"].median():
        return f"{rate:.2g}"
    return f"below {rows['high'].median():.2g}, with no errors counted"


def _where(readings: PlottedReadings, axes: Sequence[FigureAxis], row: int) -> str:
    return ", ".join(f"{axis.subject} {axis.setting(readings.places[axis.key][row])}" for axis in axes)


def _value(readings: PlottedReadings, value: float) -> str:
    """With enough digits to tell the ends of the readings apart."""
    values = readings.rows["value"]
    span = np.ptp(values) or abs(value) or 1
    digits = 4 + max(0, int(np.log10(values.abs().max() / span or 1)))
    number = f"{value:.{1 if span > 1 else 2}f}" if readings.unit.startswith("dB") else f"{value:.{digits}g}"
    return as_text(amount(number.replace("-", "−"), readings.unit))


def _difference(readings: PlottedReadings, size: float) -> str:
    return f"{size:.2f} dB" if readings.unit.startswith("dB") else as_text(amount(f"{size:.3g}", readings.unit))
