"""The figures of a calibration's report and a twin's."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calibration.clock import ClockDrift
from calibration.contrast import Contrast
from calibration.estimates import Curve, decibels
from calibration.iq import IqFaults
from calibration.phase_noise import PhaseNoise
from calibration.profile import Gains, Profile
from testbed.apps.calibrate.panel_findings import has_known_places
from testbed.apps.calibrate.record import MOST_COST_DB, Costs, LinkTrial
from testbed.store.reports.element_plot import element_figure
from testbed.store.reports.style import COLOURS, PAGE_IN, new_figure, paper_style

_WORKING_QUANTILE = 0.7
"""The element at this quantile is 0 dB on the map. It is a working one even if half of the panel is dead."""


def _draw_curve(axes: Axes, curve: Curve, unit: float = 1.0, marker: str = "", label: str | None = None) -> None:
    """Draw the curve, and shade its 95% interval."""
    x, y = np.array(curve.x) / unit, np.array(curve.y)
    (line,) = axes.plot(x, y, marker=marker, label=label)
    axes.fill_between(x, y - curve.margins, y + curve.margins, color=line.get_color(), alpha=0.2, linewidth=0)


@paper_style()
def spectrum_figure(iq: IqFaults, rate_hz: float) -> Figure:
    figure = new_figure(PAGE_IN, 2.8)
    axes, before = figure.subplots(), iq.before
    offsets_mhz = ((np.arange(len(before.levels_dbc)) + 0.5) / len(before.levels_dbc) - 0.5) * rate_hz / 1e6
    axes.plot(offsets_mhz, before.levels_dbc, color=COLOURS[1], linewidth=0.9, label="Before")
    axes.plot(offsets_mhz, iq.after.levels_dbc, color=COLOURS[0], linewidth=0.9, label="After")
    lines = {
        "Rx image": (-iq.tone_hz, before.rx_image_dbc),
        "Tx image": (2 * iq.carrier_hz - iq.tone_hz, before.tx_image_dbc),
        "DC": (0, before.dc_dbc),
        "Leakage": (iq.carrier_hz, before.leakage_dbc),
        "Tone": (iq.tone_hz, 0),
    }
    for name, (frequency_hz, level_dbc) in lines.items():
        height_dbc = max(level_dbc, float(np.median(before.levels_dbc)) + 2) + 2
        axes.annotate(name, (frequency_hz / 1e6, height_dbc), ha="center", fontsize=8)
    axes.set(xlabel="Offset from the receiver's carrier (MHz)", ylabel="Level (dBc)", xlim=offsets_mhz[[0, -1]])
    axes.set_ylim(max(min(iq.after.levels_dbc), -130) - 5, 10)
    axes.legend(loc="upper right")
    return figure


@paper_style()
def gains_figure(gains: Gains) -> Figure:
    figure = new_figure(PAGE_IN, 4.6)
    (tx, rx), (compression, noise) = figure.subplots(2, 2)
    for axes, radio, curve in ((tx, "Tx", gains.errors.tx_db), (rx, "Rx", gains.errors.rx_db)):
        _draw_curve(axes, curve)
        reach_db = max(1.2 * np.abs(curve.y).max(), 0.5)
        axes.set(xlabel=f"{radio} gain setting (dB)", ylabel="Gain error (dB)", ylim=(-reach_db, reach_db))
    _draw_curve(compression, gains.compression.gain_change_db, marker=".")
    compression.axhline(-1, color=COLOURS[6], linestyle="--", linewidth=0.8)
    compression.set(xlabel="Input level: waveform (dBFS) + tx gain (dB)", ylabel="Gain change (dB)")
    compression.set_ylim(min(*gains.compression.gain_change_db.y, -1) - 0.3, 0.4)
    if point := gains.compression.one_db_drive_db:
        compression.plot(point.value, -1, "o", color=COLOURS[1], label="1 dB point")
        compression.legend(loc="lower left")
    _draw_curve(noise, gains.noise_dbfs)
    noise.set(xlabel="Rx gain setting (dB)", ylabel="Noise floor (dBFS)")
    for axes, advised_db in (
        (tx, gains.advice.tx_gain_db),
        (rx, gains.advice.rx_gain_db),
        (noise, gains.advice.rx_gain_db),
    ):
        axes.axvline(advised_db, color=COLOURS[2], linestyle=":", label="Gain to use")
    noise.legend(loc="upper left")
    return figure


@paper_style()
def phase_noise_figure(noise: PhaseNoise, rate_hz: float) -> Figure:
    figure = new_figure()
    axes, offsets_hz = figure.subplots(), np.array(noise.spectrum_dbc_hz.x)
    _draw_curve(axes, noise.spectrum_dbc_hz, marker=".", label="Measured")
    limits = min(noise.floor_dbc_hz, *noise.spectrum_dbc_hz.y) - 5, max(noise.spectrum_dbc_hz.y) + 5
    axes.plot(offsets_hz, noise.fitted_dbc_hz(offsets_hz, rate_hz), color=COLOURS[1], label="Fitted, without the noise")
    axes.axhline(noise.floor_dbc_hz, color=COLOURS[6], linestyle="--", linewidth=0.8, label="Receiver's noise")
    axes.set(xscale="log", xlabel="Offset from the tone (Hz)", ylabel="Phase noise (dBc/Hz)", ylim=limits)
    axes.legend(loc="upper right")
    return figure


@paper_style()
def drift_figure(drift: ClockDrift) -> Figure:
    figure = new_figure()
    axes, curve = figure.subplots(), drift.offsets_ppm
    axes.plot(np.array(curve.x) / 60, np.array(curve.y) - curve.y[0], ".")
    axes.set(xlabel="Time (min)", ylabel="Change of the clock offset (ppm)")
    return figure


def panel_figure(profile: Profile) -> Figure:
    assert profile.elements
    elements = profile.elements
    weights, dead, undecided = map(profile.from_front, (elements.weights, elements.dead(), elements.undecided()))
    figure = element_figure(
        profile.layout,
        decibels(np.abs(weights) ** 2 / np.quantile(np.abs(weights), _WORKING_QUANTILE) ** 2),
        np.angle(weights, deg=True),
        level_label="Response (dB)",
        highest_db=3,
        dead=dead,
        undecided=undecided,
    )
    if not has_known_places(profile):
        for axes in figure.axes:
            if axes.images:  # the others are colour bars
                axes.set(xlabel="Column, as addressed", ylabel="Row, as addressed")
    return figure


@paper_style()
def contrast_figure(contrast: Contrast) -> Figure:
    figure = new_figure()
    axes = figure.subplots()
    _draw_curve(axes, contrast.switched_db, 1e9, ".", "Contrast")
    axes.plot(
        np.array(contrast.switched_db.x) / 1e9, contrast.strongest_db, ".--", color=COLOURS[1], label="Best pattern"
    )
    axes.axvline(contrast.carrier_hz / 1e9, color=COLOURS[2], linestyle=":", label="Carrier to use")
    axes.set(xlabel="Carrier (GHz)", ylabel="Power over the present carrier's (dB)")
    axes.legend()
    return figure


@paper_style()
def constellations_figure(trials: list[LinkTrial]) -> Figure:
    figure = new_figure(PAGE_IN, 3.0)
    for axes, trial in zip(figure.subplots(1, len(trials), sharey=True), trials, strict=True):
        axes.plot(*np.reshape(trial.symbols, (-1, 2)).T, ".", markersize=1, rasterized=True)
        axes.set(
            title=f"{trial.label}\nSER {trial.tally.ser:.1e}", aspect=1, xlim=(-1.5, 1.5), ylim=(-1.5, 1.5), xlabel="I"
        )
    figure.axes[0].set_ylabel("Q")
    return figure


@paper_style()
def costs_figure(costs: Costs) -> Figure:
    figure = new_figure(5.0, 2.9)
    axes, every = figure.subplots(), costs.adding_up
    longest_db = 1.15 * max(1.0, *(cost.cost_db or 0 for cost in every))
    lowest_db = min(cost.cost_db or 0 for cost in every)
    leftmost_db = lowest_db - 0.15 * longest_db if lowest_db < 0 else 0
    bars = axes.barh(
        [cost.cause for cost in every],
        [longest_db if cost.cost_db is None else cost.cost_db for cost in every],
        color=[
            COLOURS[0] if cost in costs.alone else COLOURS[1] if cost in costs.together else COLOURS[6]
            for cost in every
        ],
        hatch=["//" if cost.cost_db is None else "" for cost in every],
    )
    labels = [f"over {MOST_COST_DB:g}" if cost.cost_db is None else f"{cost.cost_db:z.1f}" for cost in every]
    axes.bar_label(bars, labels, padding=2)
    axes.invert_yaxis()
    axes.grid(False, axis="y")
    axes.set(xlabel=f"Extra Es/N0 for an SER of {costs.ser:g} (dB)", xlim=(leftmost_db, 1.2 * longest_db))
    return figure
