"""Every method at a ladder of budgets. Each point is a whole search, with its own fresh readings of the gain."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import msgspec

from firmware_interface.errors import InputError
from firmware_interface.json_format import JsonFormat
from firmware_interface.layout import PanelLayout
from testbed.store.folders import output_folder, write_atomically
from testbed.store.progress import Progress, no_progress
from testbed.store.tables import write_rows
from testbed.store.versions import versions
from testbed.surface.search.methods import DEFAULT_METHOD, METHODS
from testbed.surface.search.readings import Measure
from testbed.surface.search.result import READINGS_FILE, SUMMARY_FILE, SearchResult, load_search
from testbed.surface.search.run import MAX_BUDGET, search_pattern
from testbed.surface.search.verdict import NoEffectError

SMALLEST_BUDGET = 16
COMPARISON_FILE, SEARCHES_FOLDER = "comparison.json", "searches"


class _Record(msgspec.Struct):
    searches: Annotated[list[str], msgspec.Meta(min_length=1)]
    """Folders under `SEARCHES_FOLDER`, in the order run. Each has its own seed and settings."""
    versions: dict[str, str]


_FORMAT = JsonFormat("search comparison", 1, _Record)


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
    return [*(2**n for n in range(MAX_BUDGET.bit_length()) if SMALLEST_BUDGET <= 2**n <= budget / 1.4), budget]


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
    # The largest search comes first, so that a bad request, a wrong unit or a dead panel is diagnosed at once.
    points = list(product(reversed(budget_ladder(budget)), METHODS))
    results: list[SearchResult] = []
    with ExitStack() as stack:
        folder = None if out is None else stack.enter_context(output_folder(out, "search"))
        searches = folder and stack.enter_context(output_folder(folder / SEARCHES_FOLDER, "search"))
        for readings, method in points:
            progress("Comparing methods", len(results), len(points))
            options |= {"budget": readings, "method": method, "out": searches and searches / f"{method}-{readings}"}
            try:
                results.append(search_pattern(measure, layout, frequency_hz, **options))
            except BaseException as error:
                if (kept := getattr(error, "search_result", None)) and kept.readings:
                    results.append(kept)
                if not isinstance(error, NoEffectError) or (readings, method) == (budget, DEFAULT_METHOD):
                    raise
            finally:
                if folder and results:
                    _save(folder, results)
            # The first search has the most to tell about the unit, which the others share.
            options["check_unit"] = False
    progress("Comparing methods", len(points), len(points))
    return Comparison(tuple(results))


def _save(folder: Path, results: list[SearchResult]) -> None:
    rows = [result.record() for result in results]
    write_rows(folder / READINGS_FILE, rows)
    names = [f"{row['method']}-{row['budget']}" for row in rows]
    write_atomically(folder / COMPARISON_FILE, _FORMAT.encode(_Record(names, versions())))


def load_comparison(folder: Path) -> Comparison:
    names = _FORMAT.read(folder / COMPARISON_FILE).searches
    return Comparison(tuple(load_search(folder / SEARCHES_FOLDER / name / SUMMARY_FILE) for name in names))
