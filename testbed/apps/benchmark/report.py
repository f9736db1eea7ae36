"""A benchmark's report, built from its folder alone."""

from collections.abc import Container
from pathlib import Path

import msgspec

from firmware_interface.layout import PanelLayout
from testbed.apps.benchmark.record import COMMAND, Benchmark, median_with_interval, read_benchmark
from testbed.store.reports.page import Plot, Section, Table, write_report
from testbed.store.run_folder import RunFolder
from testbed.surface.search.report import code_sections

_HOW = (
    "Each point is a whole search in each room, with the readings that verify its gain counted in its budget. All "
    "methods meet the same rooms and the same noise. The loss is that of the pattern returned, without noise, to the "
    "best pattern that the room has. Intervals cover the draw of rooms and noise, not how like your room they are."
)


def write_benchmark_report(path: Path) -> Path:
    folder = RunFolder.read(path, COMMAND)
    benchmark = read_benchmark(folder)
    families = [name for name in benchmark.settings.families if (benchmark.results["family"] == name).any()]
    sections = [_family_section(benchmark, name, number) for number, name in enumerate(families, 1)]
    codes = {name: code for start in folder.starts for name, code in start.code.items()}
    sections += [_settings_section(benchmark), *code_sections(folder.path, codes)]
    summary = " ".join([*(_finding(benchmark, name, codes) for name in families), _extent(benchmark)])
    steps = [
        "These rooms are simulated. To compare the methods on your bench, run `ris-testbed search --compare`.",
        "For narrower intervals, run it again with more --rooms. To add a method, give `--method file.py:name`.",
    ]
    if len(benchmark.results) < benchmark.settings.trials:
        steps.insert(0, "Run the same command with this folder as --out, which does the searches that are missing.")
    return write_report(folder.path, "RIS search methods in simulated rooms", summary, sections, next_steps=steps)


def _finding(benchmark: Benchmark, family: str, own: Container[str] = ()) -> str:
    """At the largest budget. A lead is judged room by room, since all methods meet the same rooms."""
    rows = benchmark.results[benchmark.results["family"] == family]
    budget = rows["budget"].max()
    losses = rows[rows["budget"] == budget].pivot(index="room", columns="method", values="loss_db")
    medians = losses.median().sort_values()
    best, *others = medians.index
    finding = (
        f"In the rooms '{family}', with {budget} readings, {best} comes closest to the best pattern, and loses a "
        f"median of {medians[best]:z.2f} dB."
    )
    if not others:
        return finding
    least_lead_db = median_with_interval((losses[others[0]] - losses[best]).dropna().to_numpy())[1]
    doubt = "" if least_lead_db > 0 else ", but these rooms do not show that it is worse"
    places = (
        f" Your {name} is number {place} of {len(medians)}, with {medians[name]:z.2f} dB."
        for place, name in enumerate(others[1:], 3)
        if name in own
    )
    return f"{finding} Next is {others[0]}, with {medians[others[0]]:z.2f} dB{doubt}.{''.join(places)}"


def _extent(benchmark: Benchmark) -> str:
    rooms, trials = benchmark.settings.rooms, benchmark.settings.trials
    if missing := trials - len(benchmark.results):
        return f"It is unfinished: {missing} of {trials} searches are missing."
    few = ", which are too few for an interval" if benchmark.table()["low_db"].isna().all() else ""
    return f"Each figure is of {rooms} simulated rooms{few}."


def _family_section(benchmark: Benchmark, family: str, number: int) -> Section:
    name = "loss" if len(benchmark.settings.families) == 1 else f"loss-{number}"
    header, *medians = benchmark.cells(family)
    blocks: list[str | Table | Plot] = [
        Plot(
            name,
            benchmark.figure(family),
            "How far each method stays below the best pattern, as the median of the rooms. Bars are 95% intervals.",
        ),
        Table(header, medians, "Median loss in dB, with its 95% interval."),
        Table(header, benchmark.cells(family, ("p90_db",))[1:], "The loss that 90% of rooms stay within, in dB."),
    ]
    if excess := benchmark.cells(family, ("excess_db", "excess_low_db", "excess_high_db"))[2:]:
        caption = (
            f"Median of how much more a room loses than with {benchmark.settings.methods[0]}, in dB. An interval that "
            "holds zero shows no difference."
        )
        blocks.append(Table(header, excess, caption))
    return Section(f"Rooms: {family}", blocks)


def _settings_section(benchmark: Benchmark) -> Section:
    families = benchmark.settings.families
    rows = [[key, *(_shown(key, family[key]) for family in families.values())] for key in next(iter(families.values()))]
    return Section("Settings", [_HOW, Table(["Setting", *families], rows, f"Seed {benchmark.settings.seed}.")])


def _shown(key: str, value: object) -> str:
    if key == "layout":
        return str(msgspec.convert(value, PanelLayout))
    if isinstance(value, list):
        return " to ".join(f"{end:g}" for end in value)
    return f"{value:g}" if isinstance(value, float) else str(value or "none")
