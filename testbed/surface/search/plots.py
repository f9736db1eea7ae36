"""The figures of a search and of a comparison."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, ScalarFormatter

from calibration.channel_fit import ChannelFit
from calibration.channel_fit.directions import Direction, tilt_spectrum
from calibration.estimates import Real
from testbed.store.reports.panel_plot import draw_pattern
from testbed.store.reports.style import COLOURS, MARKERS, MOST_VECTOR_MARKERS, literal, new_figure, paper_style
from testbed.surface.search.compare import Comparison
from testbed.surface.search.outcomes import STAGE_NAMES
from testbed.surface.search.result import SearchResult
from testbed.surface.search.settings import SearchSettings

GAIN_LABEL = "Gain over a plain reflector (dB)"
POWER_LABEL = "Power (dB, in the meter's unit)"
STAGE_COLOURS = {"found": COLOURS[1], "narrowband": COLOURS[2], "plain": COLOURS[6]}
STAGE_MARKERS = {"found": "o", "narrowband": "D", "plain": "s"}


@paper_style()
def plot_pattern(result: SearchResult) -> Figure:
    figure = new_figure()
    draw_pattern(figure.subplots(), result.pattern, result.settings.layout)
    return figure


def draw_readings(axes: Axes, result: SearchResult, values: Real) -> None:
    """Draw one of `values` for each reading: the probes, the best of them so far, and the readings that verify."""
    stages = np.array([reading.stage for reading in result.readings])
    numbers, searched = np.arange(1, len(values) + 1), stages == "search"
    best = (np.fmin if result.settings.minimise else np.fmax).accumulate(values[searched])
    is_crowded = len(numbers) > MOST_VECTOR_MARKERS
    axes.plot(numbers[searched], values[searched], ".", color=COLOURS[5], label="Probe", rasterized=is_crowded)
    axes.step(numbers[searched], best, where="post", color=COLOURS[0], label="Best so far")
    for stage, name in STAGE_NAMES.items():
        if (chosen := stages == stage).any():
            axes.plot(numbers[chosen], values[chosen], STAGE_MARKERS[stage], color=STAGE_COLOURS[stage], label=name)


@paper_style()
def plot_convergence(result: SearchResult) -> Figure:
    powers = np.array([reading.usable_power for reading in result.readings])
    is_plain = [reading.stage == "plain" for reading in result.readings]
    reference = np.nanmean(powers[is_plain]) if result.gain else 0.0
    with np.errstate(divide="ignore"):
        levels_db = 10 * np.log10(powers / (reference or 1.0))
    figure = new_figure()
    axes = figure.subplots()
    draw_readings(axes, result, levels_db)
    if (rejected := 1 + np.flatnonzero(np.isnan(powers))).size:
        at_foot = np.full(rejected.size, 0.03)
        axes.plot(rejected, at_foot, "kx", transform=axes.get_xaxis_transform(), label="Rejected")
    axes.set(xlabel="Reading", ylabel=GAIN_LABEL if reference else POWER_LABEL)
    figure.legend(loc="outside upper center", ncols=3 if rejected.size else 2, frameon=False)
    return figure


@paper_style()
def plot_directions(channel: ChannelFit, settings: SearchSettings, directions: list[Direction]) -> Figure:
    right, up, shares = tilt_spectrum(channel, settings.layout, settings.frequency_hz)
    shares_db = 10 * np.log10(np.maximum(shares, 1e-3))
    figure = new_figure()
    axes = figure.subplots()
    if min(shares.shape) == 1:
        axes.plot(right if len(up) == 1 else up, shares_db.ravel(), marker="." if shares.size == 1 else "")
        axes.set(xlabel="Tilt along the panel", ylabel="Share of the power (dB)")
        return figure
    axes.grid(False)
    mesh = axes.pcolormesh(right, up, shares_db, vmin=-25, vmax=0, cmap="Blues", rasterized=True)
    label_box = {"boxstyle": "circle,pad=0.15", "facecolor": "white", "edgecolor": COLOURS[1], "linewidth": 0.6}
    for number, direction in enumerate(directions, 1):
        place = (direction.tilt_right, direction.tilt_up)
        axes.plot(*place, "+", color=COLOURS[1])
        axes.annotate(str(number), place, xytext=(7, 7), textcoords="offset points", bbox=label_box)
    axes.set(xlabel="Tilt to the right", ylabel="Tilt upward")
    figure.colorbar(mesh, label="Share of the power (dB)")
    return figure


@paper_style()
def plot_comparison(comparison: Comparison) -> Figure:
    figure = new_figure(height_in=3.2)
    axes = figure.subplots()
    for (method, results), marker, colour in zip(comparison.curves(), cycle(MARKERS), cycle(COLOURS)):
        readings = [len(result.readings) for result in results]
        merits = [merit(result)[0] for result in results]
        layer = 4 if colour == COLOURS[0] else 3  # the first method's curve lies on top
        axes.plot(readings, merits, marker=marker, color=colour, label=literal(method), zorder=layer)
    axes.set_xscale("log", base=2)
    # The curves alone set the scale: an interval from two readings at the noise floor can span the page.
    axes.set_ylim(axes.get_ylim())
    for (_, results), colour in zip(comparison.curves(), cycle(COLOURS)):
        for result in results:
            value, uncertainty = merit(result)
            span = [value - uncertainty, value + uncertainty]
            axes.plot([len(result.readings)] * 2, span, color=colour, alpha=0.4, linewidth=0.8)
    axes.xaxis.set(major_formatter=ScalarFormatter(), minor_locator=NullLocator())
    aim = comparison.results[0].settings.objective
    axes.set(xlabel="Readings, verification included", ylabel=literal(aim.axis_label()) if aim else GAIN_LABEL)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def merit(result: SearchResult) -> tuple[float, float]:
    """The score or else the gain, and half its interval."""
    score = result.scores.get("found")
    return (score.value, score.uncertainty) if score else (result.gain_db, result.gain_uncertainty_db)
