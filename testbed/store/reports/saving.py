"""Saves a figure as PNG and PDF, without the work that two calls of `savefig` would repeat."""

from pathlib import Path

import numpy as np
from matplotlib.axis import Axis
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.mathtext import MathTextParser
from matplotlib.ticker import Locator, NullLocator

from testbed.store.reports.png import write_png
from testbed.store.reports.style import DOTS_PER_IN, paper_style

_MATHEMATICS = MathTextParser("path")
"""It remembers what it has typeset, and most figures have the same powers of ten."""


@paper_style()
def save_figure(figure: Figure, png: Path, pdf: Path) -> None:
    """The figure keeps the layout that it gets here, so change nothing in it afterwards."""
    figure.set_dpi(DOTS_PER_IN)
    canvas = FigureCanvasAgg(figure)
    canvas.get_renderer().mathtext_parser = _MATHEMATICS
    _lay_out(figure)
    canvas.draw()
    write_png(png, np.asarray(canvas.buffer_rgba()), DOTS_PER_IN)
    _pin_axis_labels(figure)
    figure.savefig(pdf)
    FigureCanvasBase(figure)  # lets the next figure have the memory of the pixels, without a garbage collection


def _lay_out(figure: Figure) -> None:
    """Once for both files. Minor ticks are put back last, since their number depends on the size of the axes."""
    rulers = [axis for axis in _straight_rulers(figure) if _has_bare_minor_ticks(axis)]
    locators = [axis.get_minor_locator() for axis in rulers]
    for axis in rulers:
        axis.set_minor_locator(NullLocator())
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        upright = [axis for axis in _straight_rulers(figure) if axis is axis.axes.yaxis]
        if any(map(_has_longer_labels, upright)):  # they would push the axis's name off the figure
            engine.execute(figure)
        figure.set_layout_engine(None)
    for axis, locator in zip(rulers, locators, strict=True):
        _draw_minor_ticks(axis, locator)


def _has_longer_labels(axis: Axis) -> bool:
    """Whether its final size gives it longer tick labels than those for which the layout made room."""
    labels = axis.get_major_formatter().format_ticks(list(axis.get_majorticklocs()))
    measured = [tick.label1.get_text() for tick in axis.get_major_ticks()]
    return max(map(len, labels), default=0) > max(map(len, measured), default=0)


def _straight_rulers(figure: Figure) -> list[Axis]:
    """The x and the y axis of every plot that shows them and is not polar."""
    plots = [axes for axes in figure.axes if axes.name == "rectilinear" and axes.axison]
    return [axis for axes in plots for axis in (axes.xaxis, axes.yaxis)]


def _pin_axis_labels(figure: Figure) -> None:
    """Keep each label where it was just drawn. Otherwise the next drawing measures all the ticks to place it."""
    for axis in _straight_rulers(figure):
        pixel = axis.label.get_transform().transform(axis.label.get_position())
        x, y = axis.axes.transAxes.inverted().transform(pixel)
        axis.set_label_coords(x, y)


def _has_bare_minor_ticks(axis: Axis) -> bool:
    """Whether they are those of a logarithmic axis: on its usual side, with no labels and no grid."""
    if axis.get_scale() != "log":
        return False
    tick = axis.get_minor_ticks(1)[0]
    if tick.gridline.get_visible() or tick.tick2line.get_visible() or not tick.tick1line.get_visible():
        return False
    return not any(axis.get_minor_formatter().format_ticks(list(axis.get_minorticklocs())))


def _draw_minor_ticks(axis: Axis, locator: Locator) -> None:
    """As the markers of one line. Matplotlib makes five artists of each tick, and an error rate's axis has eighty."""
    low, high = sorted(axis.get_view_interval())
    places = [place for place in locator() if low <= place <= high]
    edge = [0] * len(places)
    ticks = Line2D(places, edge) if axis is axis.axes.xaxis else Line2D(edge, places)
    ticks.update_from(axis.get_minor_ticks(1)[0].tick1line)
    axis.axes.add_artist(ticks).set(clip_on=False, zorder=axis.get_zorder())
