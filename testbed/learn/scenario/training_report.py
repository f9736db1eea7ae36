"""The report kept with a trained classifier."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from testbed.learn.scenario.classifier import UNKNOWN
from testbed.learn.scenario.training_record import TrainingRecord
from testbed.store.reports.page import Plot, Section, write_report
from testbed.store.reports.style import COLUMN_IN, literal, new_figure, paper_style
from testbed.store.run_folder import RunFolder

_MOST_NUMBERED_CLASSES = 12
_LONGEST_LABEL = 24
_NEXT_STEPS = (
    "To classify a live channel, give this folder's path to `ris-testbed scenario sound` as --model.",
    "To test it on a table that it has not seen, give the path and the table to `ris-testbed scenario predict`.",
)


@paper_style()
def write_classifier_report(folder: Path) -> Path:
    record = RunFolder.read(folder, "scenario train").record(TrainingRecord)
    plots = [
        Plot("confusion", _confusion(record), "What each class was taken for, on rows left out of training."),
        Plot("reliability", _reliability(record), "On the diagonal, an answer is right as often as it claims."),
    ]
    result, *data = record.sentences()
    sections = [Section("Training table", data), Section("Cross-validation", plots)]
    return write_report(folder, "Scenario classifier", result, sections, next_steps=_NEXT_STEPS)


def draw_confusion(axes: Axes, counts: ArrayLike, classes: Sequence[str]) -> None:
    """Draw the `counts` of `confusion_counts` in percent of each class. "unknown" shows only if it was answered."""
    counts = np.asarray(counts)
    names = [*classes, UNKNOWN] if counts[:, -1].any() else classes
    percent = 100 * counts[:, : len(names)] / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.grid(False)
    axes.imshow(percent, cmap="Blues", vmin=0, vmax=100)
    axes.set_xticks(range(len(names)), map(short_label, names), rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(classes)), map(short_label, classes))
    axes.set(xlabel="Predicted (% of the true class)", ylabel="True")
    if len(classes) <= _MOST_NUMBERED_CLASSES:
        for (row, column), share in np.ndenumerate(percent):
            axes.text(column, row, f"{share:.0f}", ha="center", va="center", color="white" if share > 55 else "black")


def short_label(name: str) -> str:
    """Shorten a long name in its middle, since names tend to differ at their ends."""
    half = _LONGEST_LABEL // 2
    return literal(name if len(name) <= _LONGEST_LABEL else f"{name[: half - 1]}…{name[-half:]}")


def _confusion(record: TrainingRecord) -> Figure:
    side_in = max(COLUMN_IN, 2 + 0.25 * min(len(record.classes), _MOST_NUMBERED_CLASSES), 0.16 * len(record.classes))
    figure = new_figure(side_in, 0.85 * side_in)
    draw_confusion(figure.subplots(), record.confusion, list(record.classes))
    return figure


def _reliability(record: TrainingRecord) -> Figure:
    figure = new_figure(COLUMN_IN, 0.8 * COLUMN_IN)
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="grey", linestyle="--")
    axes.plot(*np.transpose(record.reliability), marker="o")
    axes.set(xlabel="Probability of the likeliest class", ylabel="Share that was right")
    return figure
