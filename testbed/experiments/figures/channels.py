"""Figures of complex channels by pattern and tone: magnitudes, the delay profile and the complex plane."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from firmware_interface.errors import InputError
from testbed.experiments.datasets.stitching import stitched_magnitudes
from testbed.experiments.figures.curves import legend_size
from testbed.experiments.figures.labels import short_name
from testbed.store.reports.page import Plot
from testbed.store.reports.style import COLOURS, MARKERS, new_figure

MOST_NAMED = 6
MOST_PATTERNS = 10_000
MOST_STITCHED_VALUES = 1 << 22
DELAY_STEPS_PER_TONE = 8
PROFILE_RANGE_DB = 60
_CROWD_COLOUR = "0.45"

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class _Patterns:
    named: dict[int, str]
    """By row, the labels of those that are drawn by themselves. The others are drawn as a crowd."""
    crowd: list[int]

    @classmethod
    def of(cls, array: xr.DataArray) -> "_Patterns":
        """`array` is (patterns, tones). Of many, only those whose labels do not end in a number are named."""
        labels = [str(label) for label in array["pattern"].values]
        is_few = len(labels) <= MOST_NAMED
        rows = [row for row, label in enumerate(labels) if is_few or not label[-1:].isdigit()][:MOST_NAMED]
        named = {row: short_name(labels[row], row) for row in rows}
        return cls(named, [row for row in range(len(labels)) if row not in named])

    @property
    def crowd_label(self) -> str:
        return f"{len(self.crowd):,} {'other ' if self.named else ''}patterns"


def is_channel(dataset: xr.Dataset, name: str) -> bool:
    array = dataset[name]
    is_by_tone = array.dims[array.encoding["grid_rank"] :] == ("offset_hz",) and "offset_hz" in array.coords
    return is_by_tone and array.dtype.kind == "c" and "channel_set" in dataset and "pattern_hex" in dataset


def channel_plots(dataset: xr.Dataset, name: str) -> Iterator[Plot]:
    """Figures of the first set that has a point, since two sets share no phase."""
    points = dataset["point"].isel(pattern=slice(MOST_PATTERNS), missing_dims="ignore")
    if points.isnull().all():
        return
    first = dict(zip(points.dims, np.unravel_index(np.nanargmin(points), points.shape), strict=True))
    others = {str(key): int(place) for key, place in first.items() if key != "pattern"}
    channels = _by_pattern(dataset[name].isel(others | {"pattern": slice(MOST_PATTERNS)}, missing_dims="ignore"))
    patterns, where = _Patterns.of(channels), _where(dataset, others)
    spread = " The grey line is the median, and the band reaches from the 10th to the 90th percentile."
    spread = spread if patterns.crowd else ""
    if dataset.sizes.get("pattern", 1) > MOST_PATTERNS:
        where += f", for the first {MOST_PATTERNS:,} patterns"
    offsets_hz, values = channels["offset_hz"].values, channels.values
    carrier = f"Offset from {float(channels['frequency_hz']) / 1e6:.10g} MHz (MHz)"
    magnitude = partial(_magnitude_figure, offsets_hz, abs(values), patterns, carrier)
    yield Plot(name, magnitude, f"The magnitude of `{name}`{where}.{spread}")
    yield Plot(
        f"{name}-delay",
        partial(_delay_figure, offsets_hz, values, patterns),
        f"The delay profile of {name}{where}. A single path appears {2e9 / np.ptp(offsets_hz):.0f} ns wide, and "
        "what lies over 31 dB below it may be a side lobe of the Hann window. With radios, the delay is counted from "
        f"the strongest path of the reference pattern.{spread}",
    )
    tone = int(np.abs(offsets_hz).argmin())
    yield Plot(
        f"{name}-plane",
        partial(_plane_figure, values[:, tone], patterns),
        f"Each pattern's {name}{where}, at the tone {offsets_hz[tone] / 1e3:.0f} kHz from the carrier. Radios share no "
        "phase, so with them only the angles between the points have a meaning.",
    )
    if dataset.sizes.get("frequency_hz", 1) > 1:
        others.pop("frequency_hz")
        most = max(MOST_STITCHED_VALUES // (dataset.sizes["frequency_hz"] * len(offsets_hz)), 1)
        with suppress(InputError):  # no pattern is the same at every carrier
            part = dataset.isel(others | {"pattern": slice(most)}, missing_dims="ignore")
            stitched = _by_pattern(stitched_magnitudes(part, name))
            frequencies_hz, patterns = stitched["frequency_hz"].values, _Patterns.of(stitched)
            yield Plot(
                f"{name}-stitched",
                partial(_magnitude_figure, frequencies_hz, stitched.values, patterns, "Frequency (MHz)"),
                f"The magnitude of `{name}`{_where(dataset, others)}, stitched from {dataset.sizes['frequency_hz']} "
                f"carriers.{spread if patterns.crowd else ''}",
            )


def _by_pattern(array: xr.DataArray) -> xr.DataArray:
    """(patterns, tones), without the patterns that are missing."""
    if "pattern" not in array.dims:
        array = array.expand_dims("pattern" if "pattern" in array.coords else {"pattern": ["as shown"]})
    return array.load().dropna("pattern", how="all")


def _where(dataset: xr.Dataset, places: dict[str, int]) -> str:
    values = [f"{key} = {dataset[key].values[place]}" for key, place in places.items() if key != "frequency_hz"]
    if "frequency_hz" in places:
        values.append(f"{dataset['frequency_hz'].values[places['frequency_hz']] / 1e6:.10g} MHz")
    return f" at {', '.join(values)}" if values else ""


def _magnitude_figure(frequencies_hz: Floats, magnitudes: Floats, patterns: _Patterns, label: str) -> Figure:
    steps_hz = np.diff(frequencies_hz)
    gaps = np.flatnonzero(steps_hz > 1.5 * np.median(steps_hz)) + 1  # a line must not bridge what was not measured
    figure = new_figure()
    axes = figure.add_subplot(xlabel=label, ylabel="$|H|$ (dB)")
    levels_db = np.insert(_decibels(magnitudes), gaps, np.nan, axis=1)
    _draw_curves(axes, np.insert(frequencies_hz / 1e6, gaps, np.nan), levels_db, patterns)
    axes.ticklabel_format(useOffset=False)
    return figure


def _delay_figure(offsets_hz: Floats, channels: NDArray[np.complex128], patterns: _Patterns) -> Figure:
    tones = len(offsets_hz)
    window, steps = np.hanning(tones + 2)[1:-1], DELAY_STEPS_PER_TONE * tones
    profiles = np.abs(np.fft.ifft(channels * window, steps, norm="forward")) / window.sum()
    early = steps // 4  # echoes come after the strongest path, so most of the axis lies there
    delays_ns = 1e9 * (np.arange(steps) - early) / steps / (offsets_hz[1] - offsets_hz[0])
    figure, levels_db = new_figure(), _decibels(np.roll(profiles, early, axis=1))
    axes = figure.add_subplot(xlabel="Delay (ns)", ylabel=r"$|h(\tau)|$ (dB)")
    _draw_curves(axes, delays_ns, levels_db, patterns)
    floor_db = levels_db.max() - PROFILE_RANGE_DB
    shown = np.flatnonzero((levels_db > floor_db).any(axis=0))
    first, last = np.clip([shown[0] - DELAY_STEPS_PER_TONE, shown[-1] + 2 * DELAY_STEPS_PER_TONE], 0, steps - 1)
    axes.set(xlim=(delays_ns[first], delays_ns[last]), ylim=(floor_db, levels_db.max() + 5))
    return figure


def _plane_figure(values: NDArray[np.complex128], patterns: _Patterns) -> Figure:
    figure = new_figure(height_in=3.3)
    axes = figure.add_subplot(xlabel=r"$\mathrm{Re}\,H$", ylabel=r"$\mathrm{Im}\,H$")
    axes.axhline(0, color="0.6", linewidth=0.6, zorder=1)
    axes.axvline(0, color="0.6", linewidth=0.6, zorder=1)
    for (row, label), colour, marker in zip(patterns.named.items(), COLOURS, MARKERS, strict=False):
        axes.plot(values[row].real, values[row].imag, marker, color=colour, label=label, zorder=3)
    if len(crowd := values[patterns.crowd]):
        style: dict[str, Any] = {"markersize": 2, "markeredgewidth": 0, "rasterized": len(crowd) > 1000}
        axes.plot(crowd.real, crowd.imag, "o", color=_CROWD_COLOUR, label=patterns.crowd_label, **style)
    axes.set_aspect("equal", adjustable="datalim")
    _add_legend(axes)
    return figure


def _draw_curves(axes: Axes, positions: Floats, levels_db: Floats, patterns: _Patterns) -> None:
    for (row, label), colour in zip(patterns.named.items(), COLOURS, strict=False):
        axes.plot(positions, levels_db[row], color=colour, label=label, zorder=3)
    if patterns.crowd:
        low, median, high = np.percentile(levels_db[patterns.crowd], [10, 50, 90], axis=0)
        axes.fill_between(positions, low, high, color=_CROWD_COLOUR, alpha=0.25, linewidth=0)
        axes.plot(positions, median, color=_CROWD_COLOUR, label=patterns.crowd_label)
    axes.margins(x=0)
    _add_legend(axes)


def _add_legend(axes: Axes) -> None:
    columns = legend_size(axes.get_legend_handles_labels()[1])[0]
    axes.figure.legend(loc="outside upper center", ncols=columns, frameon=False, columnspacing=1.2, handlelength=1.5)


def _decibels(magnitudes: Floats) -> Floats:
    return 20 * np.log10(np.maximum(magnitudes, 1e-15))
