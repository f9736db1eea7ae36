"""The page's Bokeh plots, built once, and the numbers that fill them. Both go by the plot's name."""

import math
from typing import Any

import numpy as np
from bokeh.embed import json_item
from bokeh.models import ColumnDataSource, Range1d
from bokeh.plotting import figure
from bokeh.themes import Theme
from numpy.typing import ArrayLike, NDArray

from calibration.estimates import decibels
from calibration.measure.spectra import power_spectrum
from firmware_interface.samples import IQ
from testbed.apps.monitor.sweep_curves import MAX_CURVES
from testbed.apps.monitor.view import FLOOR_DBFS, HISTORY_S, Moment
from testbed.rig.live.snapshot import Reading

SPECTRUM_BINS = 512
MAX_SEGMENTS = 32
MAX_SYMBOLS = 1000
MAX_IDEAL_SYMBOLS = 256
NO_ERRORS = -8
"""Where a rate of zero is drawn on the axis of log10 rates."""
CONSTELLATION_MARGIN, CONSTELLATION_STEP = 0.5, 0.25
"""The constellation's axes reach this far beyond the outermost point, and move only in these steps."""
AXIS_STEP_DB = 5
EMPTY_LEVEL_DBFS, EMPTY_ESN0_DB = -40, 15
"""The axes of plots that have no readings yet lie about these values."""

BLUE, GREEN, AMBER, PINK, GREY, GRID = "#56b4e9", "#3ddc97", "#f5b942", "#e58fc0", "#93a1b5", "#263143"
_LOOK: dict[str, dict[str, Any]] = {
    "Plot": {
        "sizing_mode": "stretch_both",
        "background_fill_color": None,
        "border_fill_color": None,
        "outline_line_color": GRID,
        "min_border_left": 40,
        "min_border_right": 12,
        "context_menu": None,
    },
    "Grid": {"grid_line_color": GRID},
    "BasicTicker": {"desired_num_ticks": 5},
    "Axis": {
        "axis_line_color": None,
        "major_tick_line_color": None,
        "minor_tick_line_color": None,
        "major_tick_out": 0,
        "major_label_text_color": GREY,
        "axis_label_text_color": GREY,
        "axis_label_text_font_style": "normal",
        "axis_label_text_font_size": "11px",
        "axis_label_standoff": 2,
    },
}

Trace = dict[str, Any]


def plot_items() -> dict[str, Any]:
    """Build each plot, in the form that `Bokeh.embed.embed_item` takes."""
    plots = {
        "spectrum": _line("spectrum", BLUE, "MHz from the carrier"),
        "constellation": _constellation(),
        "level": _line("level", BLUE, "seconds"),
        "snr": _line("snr", GREEN, "seconds"),
        "errors": _line("errors", PINK, "seconds"),
        **{f"curve-{index}": _curve(f"curve-{index}") for index in range(MAX_CURVES)},
    }
    labels: dict[Any, Any] = {0: "1", -2: "1e-2", -4: "1e-4", -6: "1e-6", NO_ERRORS: "0"}
    plots["errors"].yaxis.ticker, plots["errors"].yaxis.major_label_overrides = list(labels), labels
    return {name: json_item(plot, theme=Theme(json={"attrs": _LOOK})) for name, plot in plots.items()}


def plot_data(moment: Moment) -> dict[str, dict[str, Trace]]:
    """Return the columns for each named data source, and the limits for each named range."""
    reading, rate_mhz = moment.snapshot.reading or Reading(0.0), moment.snapshot.sample_rate_hz / 1e6 or 1.0
    spectrum_db = spectrum_dbfs(reading.iq) if reading.iq is not None else np.empty(0)
    symbols, ideal = (np.ravel([] if values is None else values) for values in (reading.symbols, reading.ideal_symbols))
    symbols = symbols[:MAX_SYMBOLS]
    if len(ideal) > MAX_IDEAL_SYMBOLS:  # so many crosses would hide the symbols
        ideal = np.empty(0)
    outermost = np.abs([*ideal.real, *ideal.imag, 1]).max()
    reach = CONSTELLATION_MARGIN + CONSTELLATION_STEP * math.ceil(outermost / CONSTELLATION_STEP)
    times_s, level_db, esn0_db, ser = moment.history.T
    with np.errstate(divide="ignore"):
        log_ser = np.where(ser == 0, NO_ERRORS, np.maximum(np.log10(ser), NO_ERRORS + 1))
    last_minute = {"start": -HISTORY_S, "end": 0}
    data: dict[str, dict[str, Trace]] = {
        "sources": {
            "spectrum": _columns((np.arange(len(spectrum_db)) / SPECTRUM_BINS - 0.5) * rate_mhz, spectrum_db, 4),
            "constellation": _columns(symbols.real, symbols.imag, 3),
            "ideal": _columns(ideal.real, ideal.imag, 3),
            "level": _columns(times_s, level_db),
            "snr": _columns(times_s, esn0_db),
            "errors": _columns(times_s, log_ser),
        },
        "ranges": {
            "spectrum x": {"start": -rate_mhz / 2, "end": rate_mhz / 2},
            "spectrum y": {"start": -120, "end": 0},
            "constellation x": {"start": -reach, "end": reach},
            "constellation y": {"start": -reach, "end": reach},
            "level x": last_minute,
            "level y": _span(level_db, EMPTY_LEVEL_DBFS),
            "snr x": last_minute,
            "snr y": _span(esn0_db, EMPTY_ESN0_DB),
            "errors x": last_minute,
            "errors y": {"start": NO_ERRORS - 0.5, "end": 0.5},
        },
    }
    for index, curve in enumerate(moment.curves):
        name, every = f"curve-{index}", np.vstack([curve.latest, curve.others])
        for source, points in ((name, curve.latest), (f"{name} others", curve.others)):
            data["sources"][source] = {"x": points[:, 0].tolist(), "y": points[:, 1].tolist()}
        data["ranges"] |= {f"{name} x": _around(every[:, 0]), f"{name} y": _around(every[:, 1])}
    return data


def spectrum_dbfs(iq: IQ) -> NDArray[np.float64]:
    """Return the mean power per bin, from the lowest frequency up. A capture shorter than one segment has none."""
    segments = iq[: len(iq) // SPECTRUM_BINS * SPECTRUM_BINS].reshape(-1, SPECTRUM_BINS)[:MAX_SEGMENTS]
    if not len(segments):
        return np.empty(0)
    power = np.mean([power_spectrum(segment) for segment in segments], axis=0, dtype=float)
    return np.maximum(decibels(np.fft.fftshift(power)), FLOOR_DBFS)


def _columns(x: ArrayLike, y: ArrayLike, decimals: int = 2) -> Trace:
    return {name: np.asarray(values, float).round(decimals).tolist() for name, values in (("x", x), ("y", y))}


def _span(values_db: NDArray[np.float64], default_db: float) -> Trace:
    """Return limits for an axis in dB. They move in whole steps, so that the axis mostly stands still."""
    known_db = values_db[np.isfinite(values_db)]
    low_db, high_db = (known_db.min(), known_db.max()) if known_db.size else (default_db, default_db)
    low_steps, high_steps = math.floor((low_db - 1) / AXIS_STEP_DB), math.ceil((high_db + 1) / AXIS_STEP_DB)
    return {"start": AXIS_STEP_DB * low_steps, "end": AXIS_STEP_DB * high_steps}


def _around(values: NDArray[np.float64]) -> Trace:
    """Return limits for an axis of values of any unit and size."""
    known = values[np.isfinite(values)]
    low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 0.0)
    margin = 0.05 * ((high - low) or abs(high) or 1.0)
    return {"start": low - margin, "end": high + margin}


def _source(name: str) -> ColumnDataSource:
    return ColumnDataSource({"x": [], "y": []}, name=name)


def _line(name: str, colour: str, x_label: str) -> figure:
    plot = _plot(name)
    plot.xaxis.axis_label = x_label
    plot.line(source=_source(name), color=colour, line_width=1)  # wider lines are far slower to draw
    return plot


def _curve(name: str) -> figure:
    plot, latest = _plot(name), _source(name)
    plot.scatter(source=_source(f"{name} others"), size=3, color=GREY, alpha=0.6, line_color=None)
    plot.line(source=latest, color=GREEN, line_width=1)
    plot.scatter(source=latest, size=4, color=GREEN, line_color=None)
    return plot


def _constellation() -> figure:
    plot = _plot("constellation", x_axis_location=None, y_axis_location=None)
    plot.frame_width = plot.frame_height = 196
    plot.min_border_left = plot.min_border_right = 5
    plot.scatter(source=_source("constellation"), marker="square", size=2.5, color=AMBER, alpha=0.7, line_color=None)
    plot.scatter(source=_source("ideal"), marker="cross", size=7, color="white")
    return plot


def _plot(name: str, **options: Any) -> figure:
    x_range, y_range = Range1d(name=f"{name} x"), Range1d(name=f"{name} y")
    return figure(x_range=x_range, y_range=y_range, title=None, tools="", toolbar_location=None, **options)
