"""Figures of the arrays that a run holds, from as many of their values as a figure can show."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from testbed.experiments.columns import grid_places, split_unit
from testbed.experiments.datasets.building import grid_dataset
from testbed.experiments.figures.axes import named_axis
from testbed.experiments.figures.channels import channel_plots, is_channel
from testbed.experiments.figures.choosing import more_panels, plots_of
from testbed.experiments.figures.labels import as_text, run_label, words
from testbed.experiments.figures.maps import constellation_figure
from testbed.experiments.figures.quantities import complex_plots
from testbed.experiments.figures.readings import Part, PlottedReadings, merged
from testbed.experiments.results import RunResults
from testbed.store.reports.page import Plot

MAX_DRAWN_VALUES = 1 << 18
MAX_DRAWN_POINTS = 1024

_CONSTELLATION = re.compile(r"(.*_)?(symbols?|constellation|iq)(_.*)?", re.IGNORECASE)
_MOST_ENTRIES = 4
"""A dimension as short as this, without coordinates, lists things such as receivers, and gives a curve for each."""


def array_plots(runs: Sequence[RunResults], overlaid: Sequence[RunResults], most: int) -> Iterator[Plot | str]:
    """For the first `most` arrays of numbers. The `runs` are those among the `overlaid` that have arrays."""
    datasets = [grid_dataset(run) for run in runs]
    names = dict.fromkeys(name for dataset in datasets for name in dataset.data_vars if _is_drawn(dataset, str(name)))
    for name in map(str, list(names)[:most]):
        holding = [
            (run, dataset[name]) for run, dataset in zip(runs, datasets, strict=True) if _is_drawn(dataset, name)
        ]
        if len(overlaid) == 1 and is_channel(datasets[0], name):
            yield from channel_plots(datasets[0], name)
            continue
        own_axes = _own_dimensions(holding[0][1])
        unlike = [run_label(run, overlaid) for run, array in holding if _own_dimensions(array) != own_axes]
        holding = [(run, array) for run, array in holding if _own_dimensions(array) == own_axes]
        selections = [_selection(run, array) for run, array in holding]
        parts = [_part(run, array, selection) for (run, array), selection in zip(holding, selections, strict=True)]
        readings = merged(parts, [run_label(run, overlaid) for run, _ in holding])
        readings = _labelled(readings, holding[0][1], own_axes)
        drawn, stored = sum(len(part.rows) for part in parts), sum(_stored_values(*each) for each in holding)
        thinned = f" It shows {drawn:,} of the {stored:,} values, which the data set has." if drawn < stored else ""
        thinned += f" Left out, since it has other dimensions there: {', '.join(unlike)}." if unlike else ""
        for plot in _plots(readings, name, own_axes):
            yield replace(plot, caption=plot.caption + thinned)
    if left_out := list(map(str, names))[most:]:
        yield f"These arrays have no figure here, and are in the data set: {', '.join(left_out)}."


def _plots(readings: PlottedReadings, name: str, own_axes: list[str]) -> Iterator[Plot]:
    if readings.rows["value"].isna().all():
        return
    if not np.iscomplexobj(readings.rows["value"]):
        yield from plots_of(readings, name, as_text(readings.title), own_axes)
    elif own_axes and _CONSTELLATION.fullmatch(name):
        caption = f"{name} in the complex plane.{more_panels(readings, own_axes)}"
        yield Plot(name, partial(constellation_figure, readings, own_axes), caption)
    else:
        yield from complex_plots(readings, name, own_axes)


def _is_drawn(dataset: xr.Dataset, name: str) -> bool:
    if name not in dataset.data_vars:
        return False
    array = dataset[name]
    return "grid_rank" in array.encoding and array.dtype.kind in "biufc" and array.size > 0


def _own_dimensions(array: xr.DataArray) -> list[str]:
    return list(map(str, array.dims[array.encoding["grid_rank"] :]))


def _stored_values(run: RunResults, array: xr.DataArray) -> int:
    return int((run.results["reference"] == 0).sum()) * math.prod(array.sizes[key] for key in _own_dimensions(array))


def _selection(run: RunResults, array: xr.DataArray) -> dict[str, np.ndarray]:
    """The start of an array that is too long, at evenly spaced values of the axes that have been measured."""
    own = {key: np.arange(array.sizes[key]) for key in _own_dimensions(array)}
    while (size := math.prod(map(len, own.values()))) > MAX_DRAWN_VALUES:
        longest = max(own, key=lambda key: len(own[key]))
        own[longest] = own[longest][: len(own[longest]) // 2]
    places = grid_places(run, run.results[run.results["reference"] == 0])
    grid = {str(key): np.unique(places[str(key)]) for key in array.dims if key not in own}
    while math.prod(map(len, grid.values())) > min(MAX_DRAWN_POINTS, MAX_DRAWN_VALUES // size):
        longest = max(grid, key=lambda key: len(grid[key]))
        grid[longest] = grid[longest][::2]
    return grid | own


def _part(run: RunResults, whole: xr.DataArray, selection: dict[str, np.ndarray]) -> Part:
    array, own = whole.isel(selection), _own_dimensions(whole)
    indices = dict(zip(selection, np.indices(array.shape).reshape(array.ndim, array.size), strict=True))
    numbers = array.values.ravel() * np.float64(1)
    rows = pd.DataFrame({"value": np.where(np.isfinite(numbers), numbers, np.nan), "low": np.nan, "high": np.nan})
    values = {key: [run.record.axes[key][place] for place in selection[key]] for key in selection if key not in own}
    part = Part(rows, values, dict(indices))
    for key in own:
        part.values[key] = selection[key].tolist()
        if (coordinate := _coordinate(array, key)) is None:
            continue
        part.units[key] = coordinate.attrs.get("units", "")
        if coordinate.ndim == 1:
            part.values[key] = coordinate.values.tolist()
        else:  # it changes between points, and has gaps where they are missing
            at_rows = coordinate.variable.set_dims(dict(array.sizes)).values.ravel()
            distinct, part.places[key] = np.unique(np.nan_to_num(at_rows, nan=np.nanmin(at_rows)), return_inverse=True)
            part.values[key] = distinct.tolist()
    return part


def _coordinate(array: xr.DataArray, dimension: str) -> xr.DataArray | None:
    """What says where the values lie along one of the array's own dimensions."""
    if dimension in array.coords:
        return array[dimension]
    own = set(_own_dimensions(array))
    along = (each for each in array.coords.values() if own & set(each.dims) == {dimension})
    return next((each for each in along if each.dtype.kind in "iuf"), None)


def _labelled(readings: PlottedReadings, array: xr.DataArray, own_axes: list[str]) -> PlottedReadings:
    axes, name = dict(readings.axes), str(array.name)
    longest = max((array.sizes[key] for key in own_axes), default=0)
    for key in own_axes:
        coordinate = _coordinate(array, key)
        title = words(str(key if coordinate is None else coordinate.name).removeprefix(f"{name}_"))
        if len(own_axes) == 2 and key in (f"{name}_index_0", f"{name}_index_1"):
            title = "Row" if key == own_axes[0] else "Column"
        is_short = array.sizes[key] <= _MOST_ENTRIES and (len(own_axes) == 1 or longest > 2 * _MOST_ENTRIES)
        axis = named_axis(key, axes[key].values) if coordinate is None and is_short else axes[key]
        axes[key] = replace(axis, title=title)
    return replace(readings, axes=axes, title=words(name), unit=array.attrs.get("units", split_unit(name)[1]))
