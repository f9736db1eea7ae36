"""Which figures suit a quantity, from the kinds and sizes of the axes along which it changes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from testbed.experiments.figures.axes import FigureAxis, Kind
from testbed.experiments.figures.curves import MAX_BARRED_POINTS, MAX_PANELS, groups
from testbed.experiments.figures.lines import POLAR_RANGE_DB, distribution_figure, line_figure, polar_figure
from testbed.experiments.figures.maps import map_figure
from testbed.experiments.figures.readings import ABSENT, QUANTITY, RUN, PlottedReadings
from testbed.store.reports.page import Plot

MOST_LINES = 12

_MOST_ARRAY_LINES = 8
_MOST_PHASE_LINES = 3
_LEAST_MAP_ROWS = 4
_NAMES_PER_NUMBER = 4
"""A list of names becomes the horizontal axis once it is this many times as long as any list of numbers."""
_LEAST_SAMPLES = 3
_LEAST_POLAR_ANGLES = 3
_LEAST_POLAR_SPAN_DEG = 30
_LAYER = "\0layer"


def swept_axes(readings: PlottedReadings) -> list[FigureAxis]:
    """The axes of the first run that holds the quantity and sweeps anything. That run decides for an overlay."""
    held = readings.places[RUN][readings.rows["value"].notna()].unique()
    keys = next((readings.swept[run] for run in held if readings.swept[run]), [])
    return [readings.axes[key] for key in keys]


def main_axis(readings: PlottedReadings) -> FigureAxis:
    """What a curve runs along: a quantity before a list of names, and samples last."""
    return max(
        swept_axes(readings),
        key=lambda axis: (axis.kind is not Kind.SAMPLE, axis.key != QUANTITY, _weight(axis)),
        default=readings.axes[RUN],
    )


def _weight(axis: FigureAxis) -> float:
    return len(axis.values) / (_NAMES_PER_NUMBER if axis.kind is Kind.TEXT else 1)


def plots_of(readings: PlottedReadings, name: str, subject: str, own_axes: Sequence[str] = ()) -> Iterator[Plot]:
    """The figure `name`, and `name-line` if the first is no line and a line tells more.

    `subject` starts each caption. `own_axes` are the dimensions of an array, which it is drawn along.
    """
    swept = swept_axes(readings)
    own = [readings.axes[key] for key in own_axes if readings.axes[key].is_ordered]
    along = max(own, key=lambda axis: len(axis.values), default=main_axis(readings))
    if len(own) > 1:
        vertical, horizontal = own[-2:]
        is_matrix = not vertical.unit and not horizontal.unit
        yield _map_plot(readings, name, subject, horizontal, vertical, is_matrix)
    elif not own and along.kind is Kind.PLANE:
        yield _plane_plot(readings, name, subject, along)
    elif pair := (None if own else _directions(swept, along)) or _many_curves(swept, along, _most_lines(readings, own)):
        yield _map_plot(readings, name, subject, *pair)
    elif _is_polar(readings, along):
        floor = " Values below the scale lie at the centre." if _is_deep(readings) else ""
        yield Plot(name, partial(polar_figure, readings, along), _line_caption(readings, subject, along) + floor)
        yield _line_plot(readings, f"{name}-line", subject, along)
    elif samples := _samples(swept):
        caption = f"{subject} as the {_listed(samples)} changes: the share of the results at or below each value."
        yield Plot(name, partial(distribution_figure, readings), caption)
        yield _line_plot(readings, f"{name}-line", subject, along)
    else:
        yield _line_plot(readings, name, subject, along)


def _directions(swept: Sequence[FigureAxis], along: FigureAxis) -> tuple[FigureAxis, FigureAxis] | None:
    """Two lengths or two angles, unless the main axis outweighs them together."""
    for kind, least_rows in ((Kind.LENGTH, 2), (Kind.ANGLE, _LEAST_MAP_ROWS)):  # a few cuts through a beam are curves
        alike = [axis for axis in swept if axis.kind is kind and len(axis.values) >= least_rows]
        pair = sorted(alike, key=_weight, reverse=True)[:2]
        if len(pair) == 2 and math.prod(map(_weight, pair)) >= _weight(along):
            horizontal, vertical = sorted(pair, key=_upward)
            return horizontal, vertical
    return None


def _upward(axis: FigureAxis) -> int:
    """How surely its name says that it belongs on the vertical side of a map."""
    parts = set(axis.title.lower().replace(".", " ").replace("_", " ").split())
    if parts & {"z", "up", "height", "elevation"}:
        return 2
    if parts & {"y", "out"}:
        return 1
    return -1 if parts & {"x", "right", "azimuth"} else 0


def _most_lines(readings: PlottedReadings, own: Sequence[FigureAxis]) -> int:
    """An array's curves are long and rough, and phases cover the whole height, so fewer of them can be told apart."""
    if not own:
        return MOST_LINES
    return _MOST_PHASE_LINES if readings.wraps else _MOST_ARRAY_LINES


def _many_curves(
    swept: Sequence[FigureAxis], along: FigureAxis, most_lines: int
) -> tuple[FigureAxis, FigureAxis] | None:
    """The axes of a map, in place of more curves than a reader can follow."""
    others = [axis for axis in swept if axis is not along and axis.kind is not Kind.SAMPLE]
    second = max(others, key=lambda axis: len(axis.values), default=None)
    curves = math.prod(len(axis.values) for axis in others)
    if second is None or curves <= most_lines or len(second.values) < _LEAST_MAP_ROWS:
        return None
    if len(second.values) <= MOST_LINES and curves // len(second.values) > MAX_PANELS:  # it would leave panels out
        return None
    return (second, along) if along.is_numbered and second.is_ordered else (along, second)


def _is_polar(readings: PlottedReadings, along: FigureAxis) -> bool:
    if along.kind is not Kind.ANGLE or readings.unit in ("degree", "rad"):
        return False
    span_deg = float(np.ptp(along.positions))
    return len(along.values) >= _LEAST_POLAR_ANGLES and _LEAST_POLAR_SPAN_DEG <= span_deg <= 360


def _is_deep(readings: PlottedReadings) -> bool:
    values = readings.rows["value"]
    return bool(readings.unit.startswith("dB") and values.max() - values.min() > POLAR_RANGE_DB)


def _samples(swept: Sequence[FigureAxis]) -> list[FigureAxis]:
    """The axes of samples, if there are enough of them and few enough curves of anything else."""
    samples = [axis for axis in swept if axis.kind is Kind.SAMPLE]
    others = [axis for axis in swept if axis.kind is not Kind.SAMPLE]
    if any(axis.is_ordered for axis in others) or math.prod(len(axis.values) for axis in others) > MOST_LINES:
        return []
    return samples if math.prod(len(axis.values) for axis in samples) >= _LEAST_SAMPLES else []


def _line_plot(readings: PlottedReadings, name: str, subject: str, along: FigureAxis) -> Plot:
    return Plot(name, partial(line_figure, readings, along), _line_caption(readings, subject, along))


def _line_caption(readings: PlottedReadings, subject: str, along: FigureAxis) -> str:
    subject += against([along])
    is_crowded, caption = len(readings.rows) > MAX_BARRED_POINTS, f"{subject}."
    if any(axis.kind is Kind.SAMPLE and axis is not along for axis in swept_axes(readings)):
        spread = "the range from the 10th to the 90th percentile" if is_crowded else "each sample as a small dot"
        caption = f"{subject}: the median, and {spread}."
    elif readings.rows["high"].notna().any() and not is_crowded:
        caption = f"{subject}, with 95% intervals."
    if along.is_numbered and len(along.values) > MOST_LINES:
        best = readings.places[along.key][readings.rows["value"].idxmax()]
        caption += f" The highest is number {best + 1} in the grid, {along.values[best]}." if best != ABSENT else ""
    return caption + lacking(readings, [along])


def against(axes: Sequence[FigureAxis]) -> str:
    """The words of a caption that name these axes. They are empty where nothing is swept."""
    return f" against {_listed(axes)}" if all(axis.title for axis in axes) else ""


def _listed(axes: Sequence[FigureAxis]) -> str:
    return " and ".join(dict.fromkeys(axis.subject for axis in axes))


def lacking(readings: PlottedReadings, axes: Sequence[FigureAxis]) -> str:
    """A sentence on the runs that have no place on these axes."""
    for axis in axes:
        if len(runs := readings.places[RUN][readings.places[axis.key] == ABSENT].unique()):
            return f" Left out, since they have no {axis.key}: {', '.join(readings.run_labels[run] for run in runs)}."
    return ""


def _plane_plot(readings: PlottedReadings, name: str, subject: str, plane: FigureAxis) -> Plot:
    horizontal, vertical, *rest = plane.components
    for depth in rest:
        layers, layer_of_value = np.unique(depth.positions, return_inverse=True)
        if len(layers) > MAX_PANELS:
            subject += ", seen along the third coordinate, which also changes,"
            continue
        readings = replace(
            readings,
            places=readings.places.assign(**{_LAYER: layer_of_value[readings.places[plane.key]]}),
            axes=readings.axes | {_LAYER: replace(depth, key=_LAYER, values=layers.tolist(), positions=layers)},
            swept=[[*keys, _LAYER] for keys in readings.swept],
        )
    return _map_plot(readings, name, subject, horizontal, vertical)


def _map_plot(
    readings: PlottedReadings,
    name: str,
    subject: str,
    horizontal: FigureAxis,
    vertical: FigureAxis,
    is_matrix: bool = False,
) -> Plot:
    is_median = any(axis.kind is Kind.SAMPLE for axis in swept_axes(readings))
    caption = f"{subject}{against([horizontal, vertical])}{', as the median of the samples' if is_median else ''}."
    caption += " A place that has no value is blank."
    caption += more_panels(readings, [horizontal.key, vertical.key]) + lacking(readings, [horizontal, vertical])
    return Plot(name, partial(map_figure, readings, horizontal, vertical, is_matrix), caption)


def more_panels(readings: PlottedReadings, across: Sequence[str]) -> str:
    has_more = len(list(islice(groups(readings, across), MAX_PANELS + 1))) > MAX_PANELS
    return f" These are the first {MAX_PANELS} panels, and the data set has the rest." if has_more else ""
