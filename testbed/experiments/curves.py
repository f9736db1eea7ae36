"""Which rows of a run form a curve, what it is called, and where its points go."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from testbed.experiments.record import as_cell
from testbed.experiments.results import Run
from testbed.reports.style import COLOURS, MARKERS, literal

MAX_CURVES = 48
LEVEL_AXES = ("tx_gain_db", "target_esn0_db", "rx_gain_db")
AXIS_LABELS = {
    "tx_gain_db": "Transmit gain (dB)",
    "rx_gain_db": "Receive gain (dB)",
    "target_esn0_db": "Target $E_s/N_0$ (dB)",
    "esn0_db": "Measured $E_s/N_0$ (dB)",
    "power_dbfs": "Received power (dBFS)",
    "ser": "Symbol error rate",
    "ber": "Bit error rate",
}


@dataclass(frozen=True)
class Curve:
    label: str
    rows: pd.DataFrame
    along: str | None
    style: dict[str, Any]


def swept_axes(run: Run) -> list[str]:
    return [key for key, values in run.record.axes.items() if len(values) > 1]


def main_axis(run: Run) -> str:
    """What a curve runs along: the swept quantity with the most values, or failing that a list of names."""
    axes, swept = run.record.axes, swept_axes(run)
    return max(swept, key=lambda key: (key not in ("scheme", "pattern", "repeat"), len(axes[key])), default="pattern")


def run_label(run: Run, runs: Sequence[Run]) -> str:
    """Enough to tell it from the others; nothing if it is alone."""
    if len(runs) == 1:
        return ""
    names = [other.folder.resolve().name for other in runs]
    name = run.folder.resolve().name if len(set(names)) == len(names) else str(run.folder)
    return f"{name} ({run.record.rig['backend']})"


def error_curve_axis(run: Run) -> str | None:
    along = next((key for key in LEVEL_AXES if key in swept_axes(run)), main_axis(run))
    return None if along in ("scheme", "pattern") else along


def curves(runs: Sequence[Run], axis_of: Callable[[Run], str | None]) -> Iterator[Curve]:
    """One per run and per combination of the swept axes other than `axis_of` it. References are left out."""
    groups = []
    for run in runs:
        keys = [key for key in run.record.axes if key == "scheme" or key in swept_axes(run)]
        along = axis_of(run)
        same = "target_esn0_db" if along == "tx_gain_db" else along  # a target is reached by the gain
        keys = [key for key in keys if key not in (along, same, "repeat")]
        rows = run.results[run.results.reference == 0]
        order = {key: {as_cell(value): index for index, value in enumerate(run.record.axes[key])} for key in keys}
        in_grid_order = rows.sort_values(keys, key=lambda column, order=order: column.map(order[column.name]))
        for values, group in in_grid_order.groupby(keys, sort=False) if keys else [((), rows)]:
            names = [_name(key, value, run) for key, value in zip(keys, values, strict=True)]
            groups.append((", ".join(filter(None, [*names, run_label(run, runs)])), group, along))
    if len(groups) > MAX_CURVES:
        groups = [(f"{len(groups)} curves together", pd.concat([group[1] for group in groups]), None)]
    for index, (label, group, along) in enumerate(groups):
        style = {
            "color": COLOURS[index % len(COLOURS)],
            "marker": MARKERS[(index + index // len(COLOURS)) % len(MARKERS)],
        }
        yield Curve(literal(label), group, along, style)


def _name(key: str, value: Any, run: Run) -> str:
    if key == "frequency_hz":
        return f"{value / 1e9:g} GHz"
    return _short_names(run.record.axes[key])[value] if key in ("scheme", "pattern") else f"{key} {value}"


def axis_places(key: str, values: list[Any]) -> tuple[str, dict[Any, Any]]:
    """The axis label, and where on it each cell of column `key` goes; empty if cells are their own places."""
    if key == "frequency_hz":
        return "Carrier (GHz)", {value: value / 1e9 for value in values}
    if all(isinstance(value, int | float) for value in values):
        return AXIS_LABELS.get(key, literal(key)), {}
    cells = [as_cell(value) for value in values]
    if key.endswith("_m") and all(np.shape(value) == (3,) for value in values):
        right_m, up_m, out_m = np.transpose(values)
        azimuths_deg = np.degrees(np.arctan2(right_m, out_m))
        views = {"azimuth (°)": azimuths_deg, "up (m)": up_m, "distance (m)": np.linalg.norm(values, axis=1)}
        name = max(views, key=lambda name: len(set(views[name].round(2))))
        return f"{literal(key)}: {name}", dict(zip(cells, views[name], strict=True))
    return literal(key.capitalize() if "." not in key else key), {
        cell: literal(name) for cell, name in _short_names(cells).items()
    }


def _short_names(cells: list[str]) -> dict[str, str]:
    """Long names are numbered, so that two that start alike stay apart."""
    numbered = enumerate(dict.fromkeys(cells), 1)
    return {cell: cell if len(cell) <= 24 else f"#{number} {cell[:12]}…" for number, cell in numbered}
