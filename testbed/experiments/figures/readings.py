"""One quantity of one run or several, as a long table whose rows have a place on each axis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from testbed.experiments.columns import grid_places, interval_columns, is_number, split_unit
from testbed.experiments.figures.axes import FigureAxis, describe_axis, named_axis
from testbed.experiments.figures.labels import run_label, with_unit, words
from testbed.experiments.results import RunResults
from testbed.store.run_record import as_cell

RUN = "\0run"
QUANTITY = "\0quantity"
"""Keys that no axis of a user's has."""
ABSENT = -1


@dataclass(frozen=True)
class Part:
    """One run's share, before the runs' axes are merged."""

    rows: pd.DataFrame
    values: dict[str, list[Any]]
    """The values of each axis."""
    places: dict[str, NDArray[np.int64]]
    """For each axis, the index of each row's value."""
    units: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class PlottedReadings:
    rows: pd.DataFrame
    """With the columns `value`, `low` and `high`."""
    places: pd.DataFrame
    """A column for each axis and one for `RUN`, with `ABSENT` where a run lacks the axis."""
    axes: dict[str, FigureAxis]
    swept: list[list[str]]
    """The keys that change within each run."""
    run_labels: list[str]
    title: str = ""
    unit: str = ""
    note: str = ""
    """Printed above the figure."""

    @property
    def label(self) -> str:
        return with_unit(self.title, self.unit)

    @property
    def wraps(self) -> bool:
        """Whether the values are phases that go round the circle."""
        lowest, highest = self.rows["value"].min(), self.rows["value"].max()
        return self.unit == "degree" and bool(lowest >= -180 and highest <= 180 and highest - lowest > 270)

    def positions(self, axis: FigureAxis) -> pd.Series:
        """Where each row goes along the axis, and NaN for those of a run without it."""
        places = self.places[axis.key]
        return pd.Series(axis.positions[places], places.index).where(places != ABSENT)

    def where(self, keep: pd.Series) -> "PlottedReadings":
        return replace(self, rows=self.rows[keep], places=self.places[keep])


def merged(parts: Sequence[Part], labels: Sequence[str]) -> PlottedReadings:
    """Runs share an axis of the same name, which then has the values of all."""
    axes = {RUN: replace(named_axis("run", [label or "" for label in labels]), key=RUN, title="")}
    places = {RUN: np.repeat(np.arange(len(parts)), [len(part.rows) for part in parts])}
    for key in dict.fromkeys(key for part in parts for key in part.values):
        distinct = {as_cell(value): value for part in parts for value in part.values.get(key, ())}
        order = {cell: place for place, cell in enumerate(distinct)}
        unit = next((part.units[key] for part in parts if key in part.units), "")
        axes[key] = describe_axis(key, list(distinct.values()), unit)
        places[key] = np.concatenate([_merged_places(part, key, order) for part in parts])
    if QUANTITY in axes:
        axes[QUANTITY] = replace(axes[QUANTITY], title="")
    swept = [[key for key, values in part.values.items() if len(values) > 1] for part in parts]
    rows = pd.concat([part.rows for part in parts], ignore_index=True)
    return PlottedReadings(rows, pd.DataFrame(places), axes, swept, list(labels))


def _merged_places(part: Part, key: str, order: Mapping[Any, int]) -> NDArray[np.int64]:
    if key not in part.values:
        return np.full(len(part.rows), ABSENT)
    return np.array([order[as_cell(value)] for value in part.values[key]], int)[part.places[key]]


def grid_part(run: RunResults, runs: Sequence[RunResults]) -> Part:
    """The rows without the references. A gain is placed as it was read back."""
    rows = run.results[run.results["reference"] == 0]
    values, places = dict(run.record.axes), grid_places(run, rows)
    for key in values.keys() & {"tx_gain_db", "rx_gain_db"}:
        read_back = rows[key].groupby(places[key]).median().dropna()
        values[key] = [float(read_back.get(place, value)) for place, value in enumerate(values[key])]
    is_mixed = any("tx_gain_db" in other.record.axes for other in runs)
    if "target_esn0_db" in values and is_mixed and all(map(is_number, rows["tx_gain_db"].tolist())):
        # A target is reached by the gain, which is what such runs have in common.
        del values["target_esn0_db"], places["target_esn0_db"]
        gains_db, places["tx_gain_db"] = np.unique(rows["tx_gain_db"], return_inverse=True)
        values["tx_gain_db"] = gains_db.tolist()
    return Part(rows, values, places)


def column_readings(runs: Sequence[RunResults], name: str, columns: Mapping[str, str]) -> PlottedReadings:
    """The quantity `name`, from columns by their labels. There are several if each is of one receiver."""
    parts = []
    for run in runs:
        part = grid_part(run, runs)
        own = {label: column for label, column in columns.items() if _holds_numbers(part.rows, column)}
        rows = pd.concat([_with_interval(part.rows, column) for column in own.values()] or [_NO_ROWS])
        places = {key: np.tile(each, len(own)) for key, each in part.places.items()}
        values = dict(part.values)
        if len(columns) > 1:
            values[QUANTITY], places[QUANTITY] = list(own), np.repeat(np.arange(len(own)), len(part.rows))
        parts.append(Part(rows, values, places))
    readings = merged(parts, [run_label(run, runs) for run in runs])
    return replace(readings, title=words(name), unit=split_unit(name)[1])


_NO_ROWS = pd.DataFrame(columns=["value", "low", "high"], dtype=float)


def _holds_numbers(rows: pd.DataFrame, column: str) -> bool:
    return column in rows and pd.api.types.is_numeric_dtype(rows[column])


def _with_interval(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    values = rows[column] * 1.0
    table = pd.DataFrame({"value": values.where(np.isfinite(values)), "low": np.nan, "high": np.nan})
    if (ends := interval_columns(column, rows)) and all(_holds_numbers(rows, end) for end in ends):
        table["low"], table["high"] = rows[ends[0]], rows[ends[1]]
        if split_unit(column)[1].startswith("dB"):  # an interval that reaches zero has no lower end in decibels
            table["low"] = table["low"].fillna(-np.inf)
    return table
