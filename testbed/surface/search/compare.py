"""Methods at a ladder of budgets. Each point is a whole search, with its own fresh readings of the gain."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product, takewhile
from pathlib import Path
from typing import Annotated, Any

import msgspec

from calibration.estimates import decibels
from calibration.reading_units import unit_named
from firmware_interface.errors import InputError, MeasurementError
from firmware_interface.layout import PanelLayout
from testbed.rig.live.publishing import publishing
from testbed.store.progress import Progress, no_progress
from testbed.store.run_folder import RunFolder
from testbed.surface.objectives.scoring import Scoring
from testbed.surface.search.aim import take_aim
from testbed.surface.search.files import READINGS_FILE, SUMMARY_FILE
from testbed.surface.search.methods import METHODS, GivenMethods, Method, named_methods
from testbed.surface.search.opening import begin_with_code, codes_of, refuse_changed_code, search_folder
from testbed.surface.search.readings import Measure
from testbed.surface.search.recording_meter import RecordingMeter
from testbed.surface.search.request import check_request
from testbed.surface.search.result import SearchResult, load_search
from testbed.surface.search.run import rig_record_of, search_pattern
from testbed.surface.search.same_link import CHECK_READINGS, scale_since
from testbed.surface.search.verdict import NoEffectError

SMALLEST_BUDGET = 16
LEAST_BUDGET_RATIO = 1.4
"""A power of two is left out of the ladder unless the largest budget is at least this many times as large."""
COMMAND, SEARCHES_FOLDER = "search --compare", "searches"
MOST_LEVEL_CHANGE_DB = 1.0
"""A comparison resumes only if the level has changed by less, since later methods would otherwise face other noise."""
_SHARED_OPTIONS = {"unit": "power", "seed": 0, "minimise": False, "group": "element", "bench": None}


class _ComparisonRecord(msgspec.Struct):
    searches: Annotated[list[str], msgspec.Meta(min_length=1)]
    """Folders under `SEARCHES_FOLDER`, in the order run. Those of an unfinished comparison may not all be there."""


@dataclass(frozen=True)
class Comparison:
    results: tuple[SearchResult, ...]
    """The searches in the order run. One in which no pattern stood out of the noise has no gain."""

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(result.settings.method for result in self.results))

    @property
    def measured(self) -> str:
        """What the table and the curves show."""
        aim = self.results[0].settings.objective
        return f"The objective {aim.name}" if aim else "Gain over a plain reflector"

    def curves(self) -> Iterator[tuple[str, list[SearchResult]]]:
        """Each method's searches that have a gain, from the fewest readings up."""
        for method in self.methods:
            found = [result for result in self.results if result.settings.method == method and result.gain]
            yield method, sorted(found, key=lambda result: len(result.readings))

    def table(self) -> list[list[str]]:
        """A header of budgets, then each method's gains."""
        gains = {(r.settings.method, r.settings.budget): str(r.merit or "none stated") for r in self.results}
        budgets = sorted({budget for _, budget in gains})
        rows = [[method, *(gains.get((method, budget), "") for budget in budgets)] for method in self.methods]
        return [["Budget", *map(str, budgets)], *rows]

    def warnings(self) -> list[str]:
        """The warnings that the methods kept."""
        warned = (result for result in self.results if "warning" in result.notes)
        return [f"{each.settings.method}, {each.settings.budget}: {each.notes['warning']}" for each in warned]

    def summary(self) -> str:
        width = max(12, *map(len, self.methods))
        rows = ("".join([row[0].ljust(width), *(cell.rjust(19) for cell in row[1:])]) for row in self.table())
        return "\n".join([f"{self.measured}, with its 95% interval", *rows, *self.warnings()])

    def record(self) -> dict[str, Any]:
        return {"searches": [result.record() for result in self.results]}


def budget_ladder(budget: int) -> list[int]:
    """`budget`, and the powers of two well below it."""
    powers_of_two = (2**n for n in range(budget.bit_length()))
    return [*(each for each in powers_of_two if SMALLEST_BUDGET <= each <= budget / LEAST_BUDGET_RATIO), budget]


def compare_methods(
    measure: Measure,
    layout: PanelLayout,
    frequency_hz: float,
    *,
    methods: GivenMethods = METHODS,
    budget: int = 256,
    out: str | Path | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> Comparison:
    """Run each method at 16, 32, ... readings up to `budget`, which takes about twice `budget` readings for each.

    `methods` are by default all ours. Give a list of names and functions, or a dict of them by the names to show.
    `options` go to `search_pattern`. `out` gains a row in `results.csv`, and a folder, as each search ends. A
    comparison that stopped there is resumed, if the link still reads as it did.
    """
    if "method" in options:
        raise InputError('a comparison takes several methods: give methods=[genetic, "channel-fit"], not `method`')
    chosen, budget = named_methods(methods), check_request(layout, frequency_hz, budget, options.get("seed", 0))
    settings: dict[str, Any] = {key: options.get(key, default) for key, default in _SHARED_OPTIONS.items()} | {
        "layout": layout,
        "frequency_hz": frequency_hz,
        "methods": [method.name for method in chosen],
        "budget": budget,
        "warm_start": options.get("start") is not None,
    }
    unit, noise_power = unit_named(settings["unit"]), options.get("noise_power")
    aim, scoring = take_aim(measure, options.get("objective"), noise_power, unit, settings["minimise"])
    if aim:
        settings["objective"] = aim
    rig_record = options.get("rig_record") or rig_record_of(measure)
    # The largest search comes first, so that a bad request, a wrong unit or a dead panel is diagnosed at once.
    points = list(product(reversed(budget_ladder(budget)), chosen))
    names = [f"{stem}-{readings}" for readings, stem in product(reversed(budget_ladder(budget)), _stems(chosen))]
    with (
        search_folder(out, COMMAND, settings, rig_record) as folder,
        publishing(folder, "Comparison of search methods", progress) as progress,
    ):
        results = _finished_before(folder, names, chosen, measure, scoring) if folder else []
        has_begun = False

        def begin_at_first_reading(*_: object) -> None:
            nonlocal has_begun
            if folder and not has_begun:
                begin_with_code(folder, codes_of(chosen), {"searches": names, "rig": rig_record}, len(results))
                has_begun = True

        for (readings, method), name in list(zip(points, names, strict=True))[len(results) :]:
            progress("Comparing methods", len(results), len(points))
            if results:  # the first search has the most to tell about the unit, which the others share
                options["check_unit"] = False
            options |= {"budget": readings, "method": method, "out": folder and folder.path / SEARCHES_FOLDER / name}
            try:
                results.append(
                    search_pattern(measure, layout, frequency_hz, progress=begin_at_first_reading, **options)
                )
            except BaseException as error:
                is_first = not results
                if (kept := getattr(error, "search_result", None)) and kept.readings:
                    results.append(kept)
                if is_first or not isinstance(error, NoEffectError):
                    raise
            finally:
                if folder and has_begun:
                    folder.write_table(READINGS_FILE, [result.record() for result in results])
        if folder:
            folder.finish()
    progress("Comparing methods", len(points), len(points))
    return Comparison(tuple(results))


def _stems(methods: list[Method]) -> list[str]:
    """What each method's folders begin with: its name, or its number if a file system might refuse or confuse that."""
    return [
        method.name if re.fullmatch(r"[a-z][a-z0-9_-]{0,60}", method.name) else f"{number}-method"
        for number, method in enumerate(methods, 1)
    ]


def _finished_before(
    folder: RunFolder, names: list[str], methods: list[Method], measure: Measure, scoring: Scoring | None
) -> list[SearchResult]:
    """The searches of an earlier start that need not run again."""
    results = _load_searches(folder.path, names)
    if results and results[-1].stopped:  # an earlier one that stopped found no effect, and the comparison went on
        results.pop()
    if not results:
        return []
    first, have_results = results[0], {result.settings.method for result in results}
    refuse_changed_code(folder, [method for method in methods if method.name in have_results])
    meter = RecordingMeter(
        measure, CHECK_READINGS, 0, math.inf, lambda reading: None, unit_named(first.settings.unit), scoring
    )
    scale = scale_since(first.readings, meter)
    if scale is None or abs(decibels(scale)) > MOST_LEVEL_CHANGE_DB:
        how = "the patterns' powers have changed" if scale is None else f"it has changed by {decibels(scale):+.1f} dB"
        raise MeasurementError(
            f"the link does not read as it did for the searches in {folder.path} ({how}), so new ones would not "
            "compare with them: put the antennas and the gains back to resume, or choose another --out"
        )
    return results


def _load_searches(folder: Path, names: list[str]) -> list[SearchResult]:
    paths = (folder / SEARCHES_FOLDER / name / SUMMARY_FILE for name in names)
    return [load_search(path) for path in takewhile(Path.exists, paths)]


def load_comparison(folder: str | Path) -> Comparison:
    stored = RunFolder.read(folder, COMMAND)
    names = stored.record(_ComparisonRecord).searches
    results = _load_searches(stored.path, names)
    if not results or (stored.finished and len(results) < len(names)):
        raise InputError(f"{stored.path} has lost {SEARCHES_FOLDER}/{names[len(results)]}: restore it from a copy")
    return Comparison(tuple(results))
