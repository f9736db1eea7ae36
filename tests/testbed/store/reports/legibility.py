"""What every figure must do: keep its texts apart and on the sheet, and its legend off the axes."""

from itertools import combinations

from matplotlib.backends.backend_agg import FigureCanvasAgg

from testbed.store.reports.style import paper_style


@paper_style()
def faults_of(figure):
    renderer = FigureCanvasAgg(figure).get_renderer()
    figure.draw_without_rendering()
    legends = [*figure.legends, *filter(None, (axes.get_legend() for axes in figure.axes))]
    texts = [*figure.texts, *(text for axes in figure.axes for text in _texts(axes))]
    boxes = [(text.get_text(), text.get_window_extent(renderer).padded(-1)) for text in texts if text.get_text()]
    keys = [("the legend", legend.get_window_extent(renderer).padded(-3)) for legend in legends]
    plots = [axes.bbox for axes in figure.axes if axes.name != "polar"]  # half a circle has a whole square's box
    boxes += keys
    return [
        *(f"{name} is cut off" for name, box in boxes if figure.bbox.count_contains(box.corners()) < 4),
        *(f"{one[0]} meets {other[0]}" for one, other in combinations(boxes, 2) if one[1].overlaps(other[1])),
        *("the legend is on the axes" for _, box in keys if box.count_overlaps(plots)),
    ]


def _texts(axes):
    yield from (axes.title, axes.xaxis.label, axes.yaxis.label, *axes.texts)
    for axis in (axes.xaxis, axes.yaxis) if axes.name != "polar" else ():
        low, high = sorted(axis.get_view_interval())
        ticks = [tick for tick in (*axis.get_major_ticks(), *axis.get_minor_ticks()) if low <= tick.get_loc() <= high]
        labels = [label for tick in ticks for label in (tick.label1, tick.label2) if label.get_visible()]
        yield from (label for label in labels if label.get_rotation() % 90 == 0)  # slanted boxes always overlap
