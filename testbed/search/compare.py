"""Every method at a ladder of budgets. Each point is a whole search, with its own fresh readings of the gain."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout
from testbed.folders import new_folder
from testbed.progress import Progress, no_progress
from testbed.search.readings import Measure
from testbed.search.result import READINGS_FILE, SUMMARY_FILE, SearchResult, load_search
from testbed.search.run import DEFAULT_METHOD, METHODS, check_request, search_pattern
from testbed.search.verdict import NoEffectError

SMALLEST_BUDGET = 16
SEARCHES_FOLDER = "searches"


@dataclass(frozen=True)
class Comparison:
    results: tuple[SearchResult, ...]
    """A search in which no pattern stood out of the noise has no gain, and says so in `stopped`."""

    def curves(self) -> Iterator[tuple[str, list[SearchResult]]]:
        """Each method's searches that have a gain, from the fewest readings up."""
        for method in METHODS:
            found = [result for result in self.results if result.settings.method == method and result.gain]
            yield method, sorted(found, key=lambda result: len(result.readings))

    def table(self) -> list[list[str]]:
        """A header of budgets, then each method's gains."""
        gains = {(r.settings.method, r.settings.budget): str(r.gain or "none stated") for r in self.results}
        budgets = sorted({budget for _, budget in gains})
        rows = [[method, *(gains.get((method, budget), "") for budget in budgets)] for method in METHODS]
        return [["Budget", *map(str, budgets)], *rows]

    def summary(self) -> str:
        rows = ("".join([row[0].ljust(12), *(cell.rjust(19) for cell in row[1:])]) for row in self.table())
        return "\n".join(["Gain over a plain reflector, with its 95% interval", *rows])

    def record(self) -> dict[str, Any]:
        return {"searches": [result.record() for result in self.results]}


def budget_ladder(budget: int) -> list[int]:
    """`budget`, and the powers of two well below it."""
    return [*(2**n for n in range(budget.bit_length()) if SMALLEST_BUDGET <= 2**n <= budget / 1.4), budget]


def compare_methods(
    measure: Measure,
    layout: PanelLayout,
    frequency_hz: float,
    *,
    budget: int = 256,
    out: str | Path | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> Comparison:
    """Run each of `METHODS` at each budget of `budget_ladder`, which takes about 14 times `budget` readings.

    `options` go to `search_pattern`. `out` gains a row in `results.csv`, and a folder, as each search ends.
    """
    if "method" in options:
        raise InputError("a comparison runs every method: leave `method` out")
    check_request(layout, frequency_hz, budget=budget, **options)
    folder = None if out is None else new_folder(out, "search")
    # The largest search comes first, so that a panel with no effect is diagnosed at once.
    points = list(product(reversed(budget_ladder(int(budget))), METHODS))
    results: list[SearchResult] = []
    for readings, method in points:
        progress("Comparing methods", len(results), len(points))
        place = folder and folder / SEARCHES_FOLDER / f"{method}-{readings}"
        try:
            result = search_pattern(measure, layout, frequency_hz, budget=readings, method=method, out=place, **options)
        except NoEffectError as error:
            if (readings, method) == (budget, DEFAULT_METHOD):
                raise
            result = error.search_result  # type: ignore[attr-defined]
        results.append(result)
        if folder:
            with (folder / READINGS_FILE).open("a", newline="") as file:
                row = result.record()
                lines = [list(row), list(row.values())] if len(results) == 1 else [list(row.values())]
                csv.writer(file, lineterminator="\n").writerows(lines)
    progress("Comparing methods", len(points), len(points))
    return Comparison(tuple(results))


def load_comparison(folder: str | Path) -> Comparison:
    summaries = sorted(Path(folder, SEARCHES_FOLDER).glob(f"*/{SUMMARY_FILE}"))
    if not summaries:
        raise InputError(f"{folder} holds no comparison: give a folder that `ris-testbed search --compare` wrote")
    return Comparison(tuple(map(load_search, summaries)))
