"""The patterns and constellations that a run used, and what its chosen patterns gain."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from firmware_interface.layout import PanelLayout, Pattern
from testbed.experiments.figures.curves import panels
from testbed.experiments.no_panel import NO_PANEL, gain_over_no_panel
from testbed.experiments.results import RunResults
from testbed.experiments.symbols import read_symbols
from testbed.learn.links.plots import draw_constellation
from testbed.store.reports.panel_plot import draw_pattern
from testbed.store.reports.style import COLUMN_IN, PAGE_IN, literal, new_figure


def gain_figure(run: RunResults) -> Figure:
    """The choices must share their conditions."""
    choices = [choice for choice in run.choices if choice.label != NO_PANEL] or run.choices
    baselines = {
        "over a plain reflector": [choice.over_plain for choice in choices],
        "over a random pattern": [choice.over_random for choice in choices],
        "over no panel": [gain for choice in choices if (gain := gain_over_no_panel(run, choice))],
    }
    baselines = {label: gains for label, gains in baselines.items() if gains}
    figure = new_figure(COLUMN_IN if len(choices) <= 3 else PAGE_IN)
    axes = figure.add_subplot(ylabel="Gain in received power (dB)")
    places, width = np.arange(len(choices)), 0.8 / len(baselines)
    for number, (label, gains) in enumerate(baselines.items()):
        heights, margins = [gain.db for gain in gains], [gain.margin_db for gain in gains]
        centres = places + width * (number - (len(baselines) - 1) / 2)
        axes.bar_label(axes.bar(centres, heights, 0.95 * width, yerr=margins, capsize=2, label=label), fmt="%.1f")
    axes.set_xticks(places, [literal(f"{choice.label[:16]}\n{choice.readings} readings") for choice in choices])
    axes.grid(False, axis="x")
    axes.set_xlim(-0.8, len(choices) - 0.2)
    axes.margins(y=0.15)
    figure.legend(loc="outside upper center", ncols=2, columnspacing=0.8, frameon=False)
    return figure


def patterns_figure(layout: PanelLayout, patterns: Mapping[str, Pattern]) -> Figure:
    figure, grid = panels(len(patterns), 2.3)
    for axes, (title, pattern) in zip(grid, patterns.items(), strict=True):
        draw_pattern(axes, pattern, layout)
        axes.set_title(literal(title[:40]))
    return figure


def constellations_figure(run: RunResults, schemes: Sequence[str]) -> Figure:
    figure, grid = panels(len(schemes), 2.5)
    for axes, scheme in zip(grid, schemes, strict=True):
        received = read_symbols(run.folder, scheme)
        draw_constellation(axes, run.model(scheme), received.iq if received else None)
        axes.set_title(literal(scheme) + (f", received at {received.esn0_db:.1f} dB" if received else ""))
    return figure
