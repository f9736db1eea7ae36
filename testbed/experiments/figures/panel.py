"""The patterns and constellations that a run used, and what its chosen patterns gain."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from firmware_interface.layout import PanelLayout, Pattern
from testbed.experiments.figures.curves import add_legend, panels, set_panel_title
from testbed.experiments.figures.labels import short_name
from testbed.experiments.no_panel import NO_PANEL, gain_over_no_panel
from testbed.experiments.results import RunResults
from testbed.experiments.symbols import read_symbols
from testbed.learn.links.plots import draw_constellation
from testbed.store.reports.panel_plot import draw_pattern
from testbed.store.reports.style import literal, new_figure

_LONGEST_TITLE = 30


def gain_figure(run: RunResults) -> Figure:
    """The choices must share their conditions."""
    choices = [choice for choice in run.choices if choice.label != NO_PANEL] or run.choices
    baselines = {
        "over a plain reflector": [choice.over_plain for choice in choices],
        "over a random pattern": [choice.over_random for choice in choices],
        "over no panel": [gain for choice in choices if (gain := gain_over_no_panel(run, choice))],
    }
    baselines = {label: gains for label, gains in baselines.items() if gains}
    figure = new_figure(height_in=1.1 + len(choices) * (0.1 + 0.15 * len(baselines)))
    axes = figure.add_subplot(xlabel="Gain in received power (dB)")
    places, height = np.arange(len(choices)), 0.8 / len(baselines)
    for number, (label, gains) in enumerate(baselines.items()):
        lengths, margins = [gain.db for gain in gains], [gain.margin_db for gain in gains]
        centres = places + height * (number - (len(baselines) - 1) / 2)
        bars = axes.barh(centres, lengths, 0.95 * height, xerr=margins, capsize=2, label=label)
        axes.bar_label(bars, [f"{length:z.1f}".replace("-", "−") for length in lengths], padding=2, fontsize=8)
    names = [
        short_name(choice.label, place) + (f"\n{choice.readings} readings" if choice.readings else "")
        for place, choice in enumerate(choices)
    ]
    axes.set_yticks(places, names)
    axes.grid(False, axis="y")
    axes.set_ylim(len(choices) - 0.4, -0.6)
    axes.use_sticky_edges = False
    axes.margins(x=0.22)
    add_legend(axes)
    return figure


def patterns_figure(layout: PanelLayout, patterns: Mapping[str, Pattern]) -> Figure:
    figure, grid = panels(len(patterns), 2.3)
    for place, (axes, (title, pattern)) in enumerate(zip(grid, patterns.items(), strict=True)):
        draw_pattern(axes, pattern, layout)
        set_panel_title(axes, short_name(title, place, _LONGEST_TITLE))
    return figure


def constellations_figure(run: RunResults, schemes: Sequence[str]) -> Figure:
    figure, grid = panels(len(schemes), 2.5)
    for axes, scheme in zip(grid, schemes, strict=True):
        received = read_symbols(run.folder, scheme)
        draw_constellation(axes, run.model(scheme), received.iq if received else None)
        set_panel_title(axes, literal(scheme) + (f", received at {received.esn0_db:.1f} dB" if received else ""))
    return figure
