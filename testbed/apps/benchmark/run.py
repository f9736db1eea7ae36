"""Runs search methods over simulated rooms, on all cores and resumably."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import fields
from numbers import Real
from pathlib import Path
from typing import Any

import loky
import msgspec
import pandas as pd

from firmware_interface.errors import InputError, check_whole_number
from firmware_interface.layout import PanelLayout
from firmware_interface.user_code import load_reference
from testbed.apps.benchmark.record import COLUMNS, COMMAND, Benchmark, BenchmarkSettings, read_benchmark
from testbed.apps.benchmark.trials import Trials, run_trials
from testbed.experiments.workers import MAX_WORKERS
from testbed.learn.selectors.as_method import SELECTOR, learned_selector
from testbed.rig.live.publishing import publishing
from testbed.store.own_code import OwnCode, is_reference, own_code
from testbed.store.progress import Progress, no_progress
from testbed.store.run_folder import RunFolder
from testbed.store.versions import code_digest
from testbed.surface.rooms import RoomFamily, room_family
from testbed.surface.search.methods import METHODS, GivenMethod, GivenMethods, Method, named_methods
from testbed.surface.search.opening import begin_with_code, codes_of, refuse_changed_code
from testbed.surface.search.request import check_request

MAX_TRIALS = 1_000_000
TABLE_FILE = "table.csv"
_TASK = "Searching rooms"

GivenFamily = str | RoomFamily
GivenFamilies = GivenFamily | Mapping[str, GivenFamily] | Iterable[GivenFamily]


def benchmark_methods(
    methods: GivenMethods | None = None,
    *,
    rooms: int = 30,
    budgets: Iterable[int] = (32, 64, 128),
    seed: int = 0,
    families: GivenFamilies = "ordinary",
    layout: PanelLayout | None = None,
    frequency_hz: float | None = None,
    out: str | Path | None = None,
    workers: int | None = None,
    report: bool = True,
    progress: Progress = no_progress,
) -> Benchmark:
    """Find how far below the true optimum each method ends, in the same simulated rooms and with the same noise.

    Args:
        methods: names of ours, and functions `(measure, layout, frequency_hz, budget, rng) -> pattern` or
            "file.py:name", as a list or as a dict by the names to show. By default all ours. Here
            "selector", the learned selector, is one of ours too.
        rooms: of each family.
        budgets: of readings, as for `search_pattern`: those that verify the gain count too.
        seed: fixes the rooms, the noise and each method's `rng`.
        families: a name that `room_family` knows, a `RoomFamily` or "file.py:name", or a list or a dict of them.
        layout: the panel, in place of each family's own.
        frequency_hz: the carrier, likewise.
        out: a folder for the results and the report. The same call resumes there, also with more `rooms`.
        workers: processes. By default all cores, or one if a function uses a list or another object outside itself.
        report: draw the report in `out`.

    Returns:
        An object with `results` (a row for each search), `table()`, `summary()` and `figure()`.
    """
    changes = {key: value for key, value in (("layout", layout), ("frequency_hz", frequency_hz)) if value is not None}
    drawn = named_families(families, changes)
    chosen = named_methods(_with_selector(our_methods(drawn.values()) if methods is None else methods))
    channels = {name: own_code(family.channel, "channel") for name, family in drawn.items() if family.channel}
    rooms, budgets = check_whole_number("rooms", rooms, 1, MAX_TRIALS), _checked_budgets(budgets, drawn, seed)
    tables = {name: _as_table(family, channels.get(name)) for name, family in drawn.items()}
    settings = BenchmarkSettings([method.name for method in chosen], budgets, rooms, int(seed), tables)
    if settings.trials > MAX_TRIALS:
        raise InputError(f"{settings.trials:,} searches are over the limit of {MAX_TRIALS:,}: use fewer rooms")
    codes = codes_of(chosen) | {f"the channel of {name}": code for name, code in channels.items()}
    trials = Trials(chosen, drawn, budgets, rooms, settings.seed, list(codes.values()))
    if workers is None:
        workers = 1 if any(code.keeps_state for code in trials.codes) else loky.cpu_count()
    check_whole_number("workers", workers, 1, MAX_WORKERS)
    if out is None:
        return _run_in_memory(trials, settings, workers, progress)
    with (
        RunFolder.open(out, COMMAND, settings, comparable=_without_rooms, accept_finished=True) as folder,
        publishing(folder, "Benchmark", progress) as progress,
    ):
        benchmark = _run_in_folder(trials, folder, codes, workers, progress)
    if report:
        from testbed.apps.benchmark.report import write_benchmark_report  # matplotlib is slow to load

        write_benchmark_report(folder.path)
    return benchmark


def our_methods(families: Iterable[RoomFamily]) -> list[str]:
    """Those that suit all these rooms. On tiles, a selector needs the antennas' positions."""
    suits_selector = all(not family.layout.tiles or family.bench_error_m is not None for family in families)
    return [*METHODS, SELECTOR] if suits_selector else list(METHODS)


def _with_selector(methods: GivenMethods) -> GivenMethods:
    """The search cannot know this name, since the search package may not import the training code."""

    def resolved(method: GivenMethod) -> GivenMethod:
        return Method(SELECTOR, learned_selector, None) if method == SELECTOR else method

    if isinstance(methods, Mapping):
        return {name: resolved(method) for name, method in methods.items()}
    if isinstance(methods, str) or not isinstance(methods, Iterable):
        return [resolved(methods)]
    return [resolved(method) for method in methods]


def _run_in_memory(trials: Trials, settings: BenchmarkSettings, workers: int, progress: Progress) -> Benchmark:
    rows = []
    with closing(run_trials(trials, range(len(trials)), workers)) as finished:
        for row in finished:
            rows.append(row)
            progress(_TASK, len(rows), len(trials))
    return Benchmark(settings, pd.DataFrame(sorted(rows, key=lambda row: row["trial"]))[COLUMNS])


def _run_in_folder(
    trials: Trials, folder: RunFolder, codes: dict[str, OwnCode], workers: int, progress: Progress
) -> Benchmark:
    rows = folder.rows(key="trial", sync=False)
    done = folder.table(text=["method"], numbers=["trial"])
    numbers = [number for number in range(len(trials)) if number not in rows]
    if len(rows) + len(numbers) > len(trials):
        raise InputError(
            f"{folder.path} holds more rooms than {trials.rooms}: ask for as many, or choose another --out"
        )
    # Rows that wait for their turn are not in the table, and may be any method's.
    have_results = set(done.get("method", ())) if len(done) == len(rows) else {each.name for each in trials.methods}
    refuse_changed_code(folder, [method for method in trials.methods if method.name in have_results])
    if numbers and len(rows) and folder.starts[-1].versions["code"] != code_digest():
        raise InputError(
            f"ris-testbed has changed since the benchmark in {folder.path} began, and so may its rooms and methods: "
            "choose another --out"
        )
    with closing(run_trials(trials, numbers, workers)) as finished:
        for count, row in enumerate(finished):
            if not count:
                begin_with_code(folder, codes, None, len(rows))
            rows.add(row["trial"], row)
            progress(_TASK, len(rows), len(trials))
    folder.flush()
    benchmark = read_benchmark(folder)
    if numbers or not folder.finished:
        folder.write_table(TABLE_FILE, benchmark.table().to_dict("records"))
        folder.finish()
    return benchmark


def named_families(given: GivenFamilies, changes: dict[str, Any]) -> dict[str, RoomFamily]:
    if isinstance(given, Mapping):
        named = [(str(name), family) for name, family in given.items()]
    else:
        listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        named = [(family.rpartition(":")[2] if isinstance(family, str) else "own", family) for family in listed]
    if not named or len(dict(named)) < len(named):
        raise InputError(
            f"families has the names {[name for name, _ in named]}: give a dict of one or more that differ"
        )
    return {
        name: room_family(load_reference(str(family), "family") if is_reference(family) else family, **changes)
        for name, family in named
    }


def _checked_budgets(budgets: Iterable[int], families: dict[str, RoomFamily], seed: int) -> list[int]:
    listed: list[Any] = [budgets] if isinstance(budgets, Real) else list(budgets)
    if not listed or None in listed:
        raise InputError(f"budgets = {listed} is not valid: give one or more numbers of readings, such as [32, 64]")
    return sorted(
        {check_request(each.layout, each.frequency_hz, budget, seed) for each in families.values() for budget in listed}
    )


def _as_table(family: RoomFamily, channel: OwnCode | None) -> dict[str, Any]:
    table = {one.name: getattr(family, one.name) for one in fields(family)}
    return msgspec.json.decode(msgspec.json.encode(table | {"channel": channel and f"{channel.name} {channel.digest}"}))


def _without_rooms(settings: dict[str, Any]) -> dict[str, Any]:
    """More rooms only add trials. The order of the families numbers them, and tables compare without their order."""
    return {key: value for key, value in settings.items() if key != "rooms"} | {"order": list(settings["families"])}
