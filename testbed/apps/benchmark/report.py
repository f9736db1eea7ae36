"""A benchmark's report, built from its folder alone."""

from pathlib import Path

import msgspec

from firmware_interface.layout import PanelLayout
from testbed.apps.benchmark.record import COMMAND, Benchmark, read_benchmark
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
    return write_report(folder.path, "RIS search methods in simulated rooms", benchmark.headline(), sections)


def _family_section(benchmark: Benchmark, family: str, number: int) -> Section:
    name = "loss" if len(benchmark.settings.families) == 1 else f"loss-{number}"
    header, *medians = benchmark.cells(family)
    blocks: list[str | Table | Plot] = [
        Plot(
            name,
            benchmark.figure(family),
            "Median loss to the true optimum. Bars are 95% intervals, set a little apart.",
        ),
        Table(header, medians, "Median loss in dB, with its 95% interval."),
        Table(header, benchmark.cells(family, ("p90_db",))[1:], "90th percentile of the loss, in dB."),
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
