"""A sweep's numbers against its axis. They come from the folder's rows, since the feed may drop or miss a point."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from testbed.store.run_folder import RunFolder
from testbed.store.run_record import RunRecord

if TYPE_CHECKING:
    import pandas as pd

MAX_CURVES = 3
MAX_POINTS = 1000
MAX_NAMED_VALUES = 8
MAX_ROWS = 12
MAX_RESULT_COLUMNS = 6

_NOT_MEASURED = {"point", "reference", "tx_gain_db", "rx_gain_db", "readings"}
_INTERVAL_END = re.compile(r"(.+)_(?:low|high)(_[a-z]+)?")
_ERROR_RATES = ("ser", "ber", "per")


@dataclass(frozen=True)
class LiveCurve:
    name: str
    axis: str
    note: str
    latest: NDArray[np.float64]
    """The rows that share the last row's other conditions, as (points, 2) in order along the axis."""
    others: NDArray[np.float64]


@dataclass(frozen=True)
class LastRows:
    """The end of `results.csv`: the axes that vary, and the first measured numbers."""

    columns: list[str]
    rows: list[list[Any]]
    total: int


def read_results(path: Path) -> tuple[list[LiveCurve], LastRows | None]:
    """Return curves of the first measured numbers, and the last rows. A folder that is no sweep's has neither."""
    if not RunFolder.is_one(path) or (folder := RunFolder.read(path)).command != "run":
        return [], None
    axes, rows = folder.record(RunRecord).axes, folder.table()
    if "reference" in rows:
        rows = rows[~rows["reference"].astype(bool)]
    if rows.empty:
        return [], None
    varied = [name for name, values in axes.items() if len(values) > 1 and name in rows]
    # Numbers make a better axis than names. Of equals, `max` takes the first, which here is the fastest.
    axis = max(reversed(varied), key=lambda name: (_holds_numbers(rows[name]), len(axes[name])), default="point")
    held = [name for name in varied if name != axis]
    conditions = rows[held].astype(str)
    is_latest = (conditions == conditions.iloc[-1]).all(axis=1).to_numpy()
    x, label, key = _along(rows[axis], axis)
    note = "; ".join(filter(None, [", ".join(f"{name} = {conditions[name].iloc[-1][:40]}" for name in held), key]))
    curves = []
    for name in _measured(rows, axes)[:MAX_CURVES]:
        y = rows[name].to_numpy(float)
        if name in _ERROR_RATES:
            name, y = f"log10 of {name}", np.log10(np.where(y > 0, y, np.nan))
        points = np.column_stack([x, np.where(np.isfinite(y), y, np.nan)])
        curves.append(LiveCurve(name, label, note, _thinned(points[is_latest]), _thinned(points[~is_latest])))
    columns = [*varied, *_measured(rows, axes)[:MAX_RESULT_COLUMNS]]
    return curves, LastRows(columns, rows[columns].tail(MAX_ROWS).to_numpy(object).tolist(), len(rows))


def main_results(names: Collection[str]) -> list[str]:
    """Choose a row's names that are neither bookkeeping nor ends of intervals. Those with an interval come first."""
    centres = {name: parts[1] + (parts[2] or "") for name in names if (parts := _INTERVAL_END.fullmatch(name))}
    results = [name for name in names if name not in _NOT_MEASURED and centres.get(name) not in names]
    return sorted(results, key=lambda name: name not in centres.values())


def _measured(rows: "pd.DataFrame", axes: Collection[str]) -> list[str]:
    names = [name for name in main_results(list(rows)) if name not in axes]
    return [name for name in names if _holds_numbers(rows[name]) and rows[name].notna().any()]


def _holds_numbers(column: "pd.Series") -> bool:
    return column.dtype.kind in "iuf"


def _along(column: "pd.Series", name: str) -> tuple[NDArray[np.float64], str, str]:
    """Return each row's place, the axis's label, and a key to the places of values that are no numbers."""
    if not _holds_numbers(column):
        places, values = column.astype(str).factorize()
        key = ", ".join(f"{place}: {value[:30]}" for place, value in enumerate(values, 1))
        return places + 1.0, f"{name}, numbered", key if len(values) <= MAX_NAMED_VALUES else ""
    if name.endswith("_hz") and column.abs().max() >= 1e6:
        return column.to_numpy(float) / 1e6, f"{name.removesuffix('_hz')}_mhz", ""
    return column.to_numpy(float), name, ""


def _thinned(points: NDArray[np.float64]) -> NDArray[np.float64]:
    ordered = points[np.argsort(points[:, 0], kind="stable")]
    return ordered[:: math.ceil(len(points) / MAX_POINTS) or 1]
