"""The classifier's figures, and the report kept with a trained model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from testbed.reports.page import Plot, Section, write_report
from testbed.reports.style import COLUMN_IN, literal, new_figure, paper_style
from testbed.scenario.classifier import UNKNOWN, Array
from testbed.scenario.training import Training

_MOST_NUMBERED_CLASSES = 12


def draw_confusion(axes: Axes, truth: Array, answers: Array, classes: Sequence[str], names: Sequence[str]) -> None:
    """Percent of each of `classes` that got each answer. `truth` indexes `classes`, and `answers` indexes `names`."""
    counts = np.zeros((len(classes), len(names)))
    np.add.at(counts, (truth, answers), 1)
    percent = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.grid(False)
    axes.imshow(percent, cmap="Blues", vmin=0, vmax=100)
    axes.set_xticks(range(len(names)), [literal(name[:24]) for name in names], rotation=40, ha="right")
    axes.set_yticks(range(len(classes)), [literal(name[:24]) for name in classes])
    axes.set(xlabel="Predicted", ylabel="True")
    if len(classes) <= _MOST_NUMBERED_CLASSES:
        for (row, column), share in np.ndenumerate(percent):
            axes.text(column, row, f"{share:.0f}", ha="center", va="center", color="white" if share > 55 else "black")


@paper_style()
def write_training_report(folder: Path, training: Training, sentences: Sequence[str]) -> None:
    plots = [
        Plot("confusion", _confusion(training), "Percent of each class, on held-out rows."),
        Plot("reliability", _reliability(training), "Calibrated probabilities lie on the diagonal."),
    ]
    sections = [Section("Data", sentences[1:]), Section("Cross-validation", plots)]
    write_report(folder, "Scenario classifier", sentences[0], sections)


def _confusion(training: Training) -> Figure:
    classes, held_out = training.classifier.classes, training.held_out
    side_in = max(COLUMN_IN, 0.12 * len(classes))
    figure = new_figure(side_in, 0.8 * side_in)
    draw_confusion(figure.subplots(), training.truth, held_out.choices, classes, [*classes, UNKNOWN])
    return figure


def _reliability(training: Training) -> Figure:
    probabilities = training.held_out.probabilities
    stated, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == training.truth
    bins = np.array_split(np.argsort(stated), min(20, len(stated) // 50 + 1))
    means = [np.average([stated[rows], right[rows]], 1, training.row_weights[rows]) for rows in bins]
    figure = new_figure(COLUMN_IN, 0.8 * COLUMN_IN)
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="grey", linestyle="--")
    axes.plot(*np.transpose(means), marker="o")
    axes.set(xlabel="Probability of the likeliest class", ylabel="Share that was right")
    return figure
