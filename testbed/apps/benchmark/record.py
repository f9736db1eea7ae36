"""A benchmark's losses, and what they support."""

from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import pandas as pd
from scipy import special

from calibration.estimates import Real
from firmware_interface.errors import InputError
from testbed.store.run_folder import RunFolder

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COMMAND = "benchmark"
COLUMNS = ["method", "budget", "room", "loss_db", "family", "readings"]
CONFIDENCE = 0.95


class BenchmarkSettings(msgspec.Struct, frozen=True):
    methods: list[str]
    budgets: list[int]
    rooms: int
    seed: int
    families: dict[str, dict[str, Any]]
    """The fields of each `RoomFamily`, with a digest for a channel of the user's."""

    @property
    def trials(self) -> int:
        return self.rooms * len(self.families) * len(self.budgets) * len(self.methods)


@dataclass(frozen=True, eq=False)
class Benchmark:
    settings: BenchmarkSettings
    results: pd.DataFrame = field(repr=False)
    """A row for each search: `method`, `budget`, `room`, `loss_db`, `family`, and the `readings` that it took."""
    folder: Path | None = None

    def table(self) -> pd.DataFrame:
        """A row for each family, method and budget.

        It has the median loss over the rooms with its 95% interval, the 90th percentile, and the median of how much
        more each room lost than with the first method, with that interval. Intervals are NaN below 6 rooms.
        """
        keys, rows = ["family", "method", "budget"], []
        losses = {key: group.set_index("room")["loss_db"] for key, group in self.results.groupby(keys)}
        for family, method, budget in product(self.settings.families, self.settings.methods, self.settings.budgets):
            if (own := losses.get((family, method, budget))) is not None:
                excess = (own - losses[family, self.settings.methods[0], budget]).dropna()
                loss_db, excess_db = median_with_interval(own.to_numpy()), median_with_interval(excess.to_numpy())
                rows.append((family, method, budget, len(own), *loss_db, own.quantile(0.9), *excess_db))
        statistics = ["median_db", "low_db", "high_db", "p90_db", "excess_db", "excess_low_db", "excess_high_db"]
        return pd.DataFrame(rows, columns=[*keys, "rooms", *statistics])

    def cells(self, family: str, columns: tuple[str, ...] = ("median_db", "low_db", "high_db")) -> list[list[str]]:
        """A header of budgets, then each method's `columns` of `table` as text: a value, and any interval."""
        table = self.table().query("family == @family")
        texts = {(row["method"], row["budget"]): _stated(*row[list(columns)]) for _, row in table.iterrows()}
        budgets = self.settings.budgets
        rows = [[method, *(texts.get((method, budget), "") for budget in budgets)] for method in self.settings.methods]
        return [["Readings", *map(str, budgets)], *rows]

    def headline(self) -> str:
        rooms, missing = self.settings.rooms, self.settings.trials - len(self.results)
        interval = "too few for an interval" if np.isnan(median_with_interval(np.zeros(rooms))[1]) else "95% interval"
        unfinished = f" It is unfinished: {missing} of {self.settings.trials} searches are missing." if missing else ""
        return f"Median loss to the true optimum in dB, over {rooms} simulated rooms ({interval}).{unfinished}"

    def summary(self) -> str:
        lines = [self.headline()]
        for family in self.settings.families:
            (_, *header), *rows = self.cells(family)
            cells = pd.DataFrame([row[1:] for row in rows], [row[0] for row in rows], header)
            lines += ["", f"Rooms: {family}", cells.rename_axis(columns="Readings").to_string(col_space=21)]
        return "\n".join(lines)

    def figure(self, family: str | None = None) -> "Figure":
        """Loss against readings, at a journal's column width: of `family`, or of the first."""
        from testbed.apps.benchmark.plot import plot_losses  # matplotlib is slow to load

        family = next(iter(self.settings.families)) if family is None else family
        if family not in self.settings.families:
            raise InputError(f"this benchmark has no family {family!r}: use {', '.join(self.settings.families)}")
        return plot_losses(self.table().query("family == @family"))


def median_with_interval(values: Real) -> tuple[float, float, float]:
    """The interval lies between two of the values, and holds the true median whatever their distribution.

    Losses are skewed, and a missed path puts a few far out, so nothing that assumes a normal shape would hold.
    """
    ordered, count = np.sort(values), len(values)
    beyond = int(np.sum(special.bdtr(np.arange(count), count, 0.5) <= (1 - CONFIDENCE) / 2))
    low, high = (ordered[beyond - 1], ordered[-beyond]) if beyond else (np.nan, np.nan)
    return float(np.median(ordered)), float(low), float(high)


def _stated(value: float, low: float = np.nan, high: float = np.nan) -> str:
    return f"{value:z.2f}" + ("" if np.isnan(low) else f" ({low:z.2f} to {high:z.2f})")


def read_benchmark(folder: RunFolder) -> Benchmark:
    table = folder.table(text=["method", "family"], numbers=["trial", "budget", "room", "loss_db", "readings"])
    results = table.sort_values("trial").reindex(columns=COLUMNS).reset_index(drop=True)
    return Benchmark(folder.record(_BenchmarkRecord).settings, results, folder.path)


class _BenchmarkRecord(msgspec.Struct):
    settings: BenchmarkSettings


def load_benchmark(folder: str | Path) -> Benchmark:
    """Read the folder of `benchmark_methods`, finished or not. None of its code is run."""
    return read_benchmark(RunFolder.read(folder, COMMAND))
