"""Which rows of a run form a curve, what it is called, and where its points go."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from testbed.experiments.results import RunResults
from testbed.store.reports.style import COLOURS, MARKERS, literal
from testbed.store.run_record import as_cell

MAX_CURVES = 48
MAX_NAMED_TICKS = 24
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


@dataclass(frozen=True)
class Axis:
    label: str
    places: Callable[[pd.Series], pd.Series]
    """Where on it the cells of its column go."""
    is_ordered: bool = True
    """Whether a line between neighbours means anything."""
    names: Sequence[str] = ()
    """The labels of places 1, 2 and so on."""


def swept_axes(run: RunResults) -> list[str]:
    return [key for key, values in run.record.axes.items() if len(values) > 1]


def main_axis(run: RunResults) -> str:
    """What a curve runs along: the swept quantity with the most values, or failing that a list of names."""
    axes, swept = run.record.axes, swept_axes(run)
    return max(swept, key=lambda key: (key not in ("scheme", "pattern", "repeat"), len(axes[key])), default="pattern")


def shared_axis(runs: Sequence[RunResults]) -> str:
    along = main_axis(runs[0])
    if along in LEVEL_AXES and any(along not in run.record.axes for run in runs):
        return "tx_gain_db"  # which every row has, whatever was swept
    return along


def run_label(run: RunResults, runs: Sequence[RunResults]) -> str:
    """Enough to tell it from the others; nothing if it is alone."""
    if len(runs) == 1:
        return ""
    places, depth = {other.folder.resolve().parts for other in runs}, 1
    while len({place[-depth:] for place in places}) < len(places):
        depth += 1
    return f"{'/'.join(run.folder.resolve().parts[-depth:])} ({run.record.rig['backend']})"


def error_curve_axis(run: RunResults) -> str | None:
    along = next((key for key in LEVEL_AXES if key in swept_axes(run)), main_axis(run))
    return None if along in ("scheme", "pattern") else along


def curves(runs: Sequence[RunResults], axis_of: Callable[[RunResults], str | None]) -> Iterator[Curve]:
    """One per run and per combination of the swept axes other than `axis_of` it. References are left out."""
    groups = list(islice((group for run in runs for group in _groups(run, runs, axis_of(run))), MAX_CURVES + 1))
    if len(groups) > MAX_CURVES:
        groups = [
            (", ".join(filter(None, ["All points", run_label(run, runs)])), _grid_rows(run), None) for run in runs
        ]
    for index, (label, rows, along) in enumerate(groups):
        style = {
            "color": COLOURS[index % len(COLOURS)],
            "marker": MARKERS[(index + index // len(COLOURS)) % len(MARKERS)],
        }
        yield Curve(literal(label), rows, along, style)


def _groups(
    run: RunResults, runs: Sequence[RunResults], along: str | None
) -> Iterator[tuple[str, pd.DataFrame, str | None]]:
    axes, rows = run.record.axes, _grid_rows(run)
    same = "target_esn0_db" if along == "tx_gain_db" else along  # a target is reached by the gain
    keys = [key for key in axes if (key == "scheme" or key in swept_axes(run)) and key not in (along, same, "repeat")]
    order = {key: _order(axes[key]) for key in keys}
    in_grid_order = rows.sort_values(keys, key=lambda column: column.map(order[column.name]))
    for values, group in in_grid_order.groupby(keys, sort=False) if keys else [((), rows)]:
        names = [_name(key, value, order[key]) for key, value in zip(keys, values, strict=True)]
        yield ", ".join(filter(None, [*names, run_label(run, runs)])), group, along


def _grid_rows(run: RunResults) -> pd.DataFrame:
    return run.results[run.results.reference == 0]


def _name(key: str, cell: Any, order: dict[Any, int]) -> str:
    if key == "frequency_hz":
        return f"{cell / 1e9:.10g} GHz"
    return _short_name(cell, order[cell]) if key in ("scheme", "pattern") else f"{key} {cell}"


def horizontal_axis(key: str, values: list[Any]) -> Axis:
    """For the grid's `values` of the column `key`."""
    if key == "frequency_hz":
        return Axis("Carrier (GHz)", lambda cells: cells / 1e9)
    if all(isinstance(value, int | float) and not isinstance(value, bool) for value in values):
        return Axis(AXIS_LABELS.get(key, literal(key)), lambda cells: cells)
    if key.endswith("_m") and all(np.shape(value) == (3,) for value in values):
        right_m, up_m, out_m = np.transpose(values)
        azimuths_deg = np.degrees(np.arctan2(right_m, out_m))
        views = {"azimuth (°)": azimuths_deg, "up (m)": up_m, "distance (m)": np.linalg.norm(values, axis=1)}
        name = max(views, key=lambda name: len(set(views[name].round(2))))
        places = dict(zip(map(as_cell, values), views[name], strict=True))
        return Axis(f"{literal(key)}: {name}", lambda cells: cells.map(places))
    label, order = literal(key if "." in key else key.capitalize()), _order(values)
    if len(order) > MAX_NAMED_TICKS:
        return Axis(f"{label}, by its place in the grid", lambda cells: cells.map(order), is_ordered=False)
    names = [literal(_short_name(*entry)) for entry in order.items()]
    return Axis(label, lambda cells: cells.map(order), is_ordered=False, names=names)


def _order(values: list[Any]) -> dict[Any, int]:
    """Each value's place from 1, by its cell in `results.csv`."""
    return {cell: place for place, cell in enumerate(dict.fromkeys(map(as_cell, values)), 1)}


def _short_name(cell: Any, place: int) -> str:
    """Long names are numbered, so that two that start alike stay apart."""
    name = str(cell)
    return name if len(name) <= 24 else f"#{place} {name[:12]}…"
