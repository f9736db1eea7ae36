"""The scenario paper's figures, from our data."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import gaussian_kde, zscore
from sklearn.metrics import roc_curve

from testbed.apps.reproduce.scenario_pipeline import ClassifierScore, LabelledRows
from testbed.learn.scenario.classifier import Array, confusion_counts
from testbed.learn.scenario.training_report import draw_confusion
from testbed.store.reports.style import PAGE_IN, new_figure, paper_style

SHORT_NAMES = ("DS", "PL", "KF", "esA", "esD", "asA", "asD")


@paper_style()
def correlation_figure(train: LabelledRows, classes: Sequence[str]) -> Figure:
    figure = new_figure(PAGE_IN, 3.9)
    grid = figure.subplots(2, len(classes), sharex=True, sharey=True)
    for row, (stage, values) in zip(grid, {"raw": train.values, "z-scored": zscore(train.values)}.items(), strict=True):
        for index, (axes, name) in enumerate(zip(row, classes, strict=True)):
            image = axes.imshow(np.corrcoef(values[train.classes == index].T), cmap="RdBu_r", vmin=-1, vmax=1)
            axes.grid(False)
            axes.set_title(f"{name}, {stage}")
            axes.set_xticks(range(len(SHORT_NAMES)), SHORT_NAMES, rotation=90)
            axes.set_yticks(range(len(SHORT_NAMES)), SHORT_NAMES)
    figure.colorbar(image, ax=grid, label="Correlation", shrink=0.7)
    return figure


@paper_style()
def density_figure(components: Array, truth: Array, classes: Sequence[str]) -> Figure:
    figure = new_figure(PAGE_IN, 2.4)
    for number, (axes, component) in enumerate(zip(figure.subplots(1, 2), components.T, strict=True), 1):
        grid = np.linspace(component.min(), component.max(), 200)
        for index, name in enumerate(classes):
            axes.plot(grid, gaussian_kde(component[truth == index])(grid), label=name)
        axes.set(xlabel=f"Kernel principal component {number}", ylabel="Density")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=len(classes))
    return figure


@paper_style()
def roc_figure(outcomes: Mapping[str, ClassifierScore], classes: Sequence[str]) -> Figure:
    figure = new_figure(PAGE_IN, 5.2)
    for index, (axes, name) in enumerate(zip(figure.subplots(2, 2).flat, classes, strict=True)):
        for method, outcome in outcomes.items():
            false_rate, true_rate, _ = roc_curve(outcome.truth == index, outcome.scores[:, index])
            axes.plot(false_rate, true_rate, label=f"{method}, AUC {outcome.class_aucs[index]:.3f}")
        axes.set(title=f"{name} against the rest", xlabel="False positive rate", ylabel="True positive rate")
        axes.legend(loc="lower right", framealpha=0.6)  # a curve that is worse than chance passes behind it
    return figure


@paper_style()
def confusion_figure(outcomes: Mapping[str, ClassifierScore], classes: Sequence[str]) -> Figure:
    figure = new_figure(PAGE_IN, 5.0)
    for place, (method, outcome) in enumerate(outcomes.items(), 1):
        axes = figure.add_subplot(2, 3, place)
        draw_confusion(axes, confusion_counts(outcome.truth, outcome.answers, len(classes)), classes)
        axes.set_title(f"{method}, {outcome.accuracy:.1%}")
    return figure
