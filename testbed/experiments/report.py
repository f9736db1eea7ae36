"""A run's report, built from its folder alone."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from firmware_interface.errors import InputError
from firmware_interface.layout import Pattern
from testbed.experiments.columns import free_name, measured_columns
from testbed.experiments.figures.curves import MAX_PANELS
from testbed.experiments.figures.error_rates import error_rate_plots
from testbed.experiments.figures.labels import run_label
from testbed.experiments.figures.panel import constellations_figure, gain_figure, patterns_figure
from testbed.experiments.figures.quantities import column_plots
from testbed.experiments.figures.references import reference_plots
from testbed.experiments.findings import describe_differences
from testbed.experiments.no_panel import gain_over_no_panel
from testbed.experiments.results import RunResults
from testbed.experiments.setup_tables import (
    CHOSEN_SETTINGS,
    devices_table,
    differences_table,
    setup_table,
    source_blocks,
)
from testbed.experiments.summary import next_steps, summarise
from testbed.experiments.tallies import (
    TELLING_ERRORS,
    counts_errors,
    has_theory,
    is_coded,
    loss_against_theory_db,
    schemes,
)
from testbed.store.arrays import ARRAYS_FOLDER
from testbed.store.folders import write_atomically
from testbed.store.reports.page import Plot, Section, Spread, Table, write_report
from testbed.store.reports.style import paper_style
from testbed.store.run_record import PatternChoice, StoredGain
from testbed.store.tables import csv_text

MAX_TABLE_ROWS = 200
MAX_TABLE_COLUMNS = 24
MAX_QUANTITIES = 8
MAX_ARRAYS = 4
MAX_PATTERNS = 12

_MOST_NAMED_SETTINGS = 4
_ONLY_IN_THE_FILE = ("rig.sim.", "experiment.grid.", "profile.content", "patterns.")
_COUNTS_LEFT_OUT = (
    "ber_low",
    "ber_high",
    "bits",
    "bit_errors",
    "frames_sent",
    "frames_bad_crc",
    "cfo_hz",
    "goodput_low_mbps",
    "goodput_high_mbps",
)


def write_run_report(folder: Path, spread: Spread = map) -> Path:
    """Write `report.html`, `figures/` and `setup.csv` from the run folder alone. Returns the page's path."""
    return write_report_of([RunResults.read(folder)], folder, spread)


@paper_style()
def figures_of(runs: Sequence[RunResults]) -> dict[str, Figure]:
    blocks = (block for section in _sections(runs) for block in section.blocks)
    return {block.name: block.figure() for block in blocks if isinstance(block, Plot) and callable(block.figure)}


def write_report_of(runs: Sequence[RunResults], folder: Path, spread: Spread = map) -> Path:
    title = " and ".join(dict.fromkeys(run.record.experiment["title"] or run.folder.resolve().name for run in runs))
    setup = setup_table(runs, lambda key: True)
    write_atomically(folder / "setup.csv", csv_text([setup.header, *setup.rows]).encode())
    summary = summarise(runs[0]) if len(runs) == 1 else _compare(runs)
    return write_report(folder, title, " ".join(summary), _sections(runs), spread, next_steps(runs))


def _compare(runs: Sequence[RunResults]) -> list[str]:
    every = [str(row[0]) for row in differences_table(runs).rows]
    keys = [re.sub(r"^(rig|experiment)\.", "", key) for key in every if key.startswith(CHOSEN_SETTINGS)] or every
    more = f" and {len(keys) - _MOST_NAMED_SETTINGS} more" if len(keys) > _MOST_NAMED_SETTINGS else ""
    setups = f"differ in {', '.join(keys[:_MOST_NAMED_SETTINGS])}{more}" if keys else "are the same"
    return [*describe_differences([run for run in runs if len(run.results)]), f"The set-ups {setups}."]


def _overlay_sections(runs: Sequence[RunResults]) -> list[Section]:
    differences = differences_table(runs)
    caption = "Every setting in which the runs differ." + _first_of(MAX_TABLE_ROWS, len(differences.rows), "setup.csv")
    shown = replace(differences, rows=differences.rows[:MAX_TABLE_ROWS], caption=caption)
    return [
        Section("What differs", [shown] if shown.rows else []),
        Section("Each run", [f"{run_label(run, runs)}: {' '.join(summarise(run))}" for run in runs]),
    ]


def _first_of(most: int, count: int, holder: str) -> str:
    return f" These are the first {most} of {count:,}, and {holder} has them all." if count > most else ""


def _sections(runs: Sequence[RunResults]) -> list[Section]:
    measured = [run for run in runs if len(run.results)]
    brief = setup_table(runs, lambda key: not key.startswith(_ONLY_IN_THE_FILE))
    brief = replace(brief, rows=brief.rows[:MAX_TABLE_ROWS])
    in_full = "setup.csv has this table in full, with the grid, the patterns, any profile and the simulator's settings."
    sections = [
        Section("Results", _result_blocks(measured) if measured else ["No point has finished."]),
        *(_overlay_sections(runs) if len(runs) > 1 else []),
        Section("Panel", [block for run in measured for block in _panel_blocks(run, runs)]),
        Section("Constellations", [block for run in measured for block in _constellation_blocks(run, runs)]),
        Section("Points", [_points_table(run, runs) for run in measured]),
        Section("Faults", [_faults_table(run, runs) for run in runs if len(run.faults)]),
        Section("Your code", [block for run in runs for block in source_blocks(run, runs)]),
        Section("Set-up", [*(devices_table(run, runs) for run in runs), replace(brief, caption=in_full)]),
    ]
    return _with_file_names([section for section in sections if section.blocks])


def _with_file_names(sections: Sequence[Section]) -> list[Section]:
    """A figure is named after a user's quantity, so its name may not suit a file, or may be taken."""
    taken: set[str] = set()

    def renamed(plot: Plot) -> Plot:
        name = re.sub(r"[^\w-]+", "_", plot.name)[:60] or "figure"
        name += free_name(name.lower(), taken).removeprefix(name.lower())  # some disks ignore letter case
        taken.add(name.lower())
        return replace(plot, name=name)

    return [
        Section(section.title, [renamed(block) if isinstance(block, Plot) else block for block in section.blocks])
        for section in sections
    ]


def _result_blocks(runs: Sequence[RunResults]) -> list[Plot | str]:
    blocks: list[Plot | str] = [*error_rate_plots(runs), *column_plots(runs, MAX_QUANTITIES)]
    if with_arrays := [run for run in runs if (run.folder / ARRAYS_FOLDER).exists()]:
        from testbed.experiments.figures.arrays import array_plots  # imports xarray

        blocks += array_plots(with_arrays, runs, MAX_ARRAYS)
    blocks += reference_plots(runs)
    if len(runs) > 1:
        blocks.insert(0, "A curve has the same colour in every run. Each run has its own marker and dashes.")
    return blocks or ["The points hold nothing that a figure could show."]


def _panel_blocks(run: RunResults, runs: Sequence[RunResults]) -> Iterator[Plot | Table]:
    suffix, label = _suffix(run, runs), run_label(run, runs)
    if 0 < len(run.choices) <= MAX_PATTERNS and len({str(choice.conditions) for choice in run.choices}) == 1:
        caption = f"What each pattern gains, from fresh readings, with 95% intervals. {label}"
        yield Plot(f"gains{suffix}", partial(gain_figure, run), caption)
    used = _used_patterns(run)
    if shown := _drawable_patterns(run, used):
        key = "; blue is ON" if run.layout.states == 2 else ""
        caption = f"Patterns as first used, seen from the front{key}."
        caption += f"{_first_of(len(shown), len(used), 'results.csv')} {label}"
        yield Plot(f"patterns{suffix}", partial(patterns_figure, run.layout, shown), caption)
    if run.choices:
        yield _choices_table(run, label)


def _used_patterns(run: RunResults) -> dict[str, str]:
    """Each pattern in hex, by its label. `no-panel` has no pattern."""
    if "pattern_hex" not in run.results or not run.record.rig["layout"]:
        return {}
    used = run.results.dropna(subset="pattern_hex")
    used = used.drop_duplicates("pattern" if "pattern" in run.record.axes else "pattern_hex")
    labels = used["pattern"] if "pattern" in run.record.axes else [f"point {point}" for point in used["point"]]
    texts = [*zip(labels, used["pattern_hex"], strict=True), *((each.label, each.pattern_hex) for each in run.choices)]
    first: dict[str, str] = {}
    for label, text in texts:
        if text:
            first.setdefault(label, text)
    return first


def _drawable_patterns(run: RunResults, used: dict[str, str]) -> dict[str, Pattern]:
    """The patterns that fit the recorded layout, which those of a swept panel size may not."""
    is_resized = any(key.startswith("panel.") and len(values) > 1 for key, values in run.record.axes.items())
    shown = {}
    for label, text in islice(used.items(), 1 if is_resized else MAX_PATTERNS):
        with suppress(InputError):
            shown[label] = run.layout.pattern_from_hex(text)
    return shown


def _choices_table(run: RunResults, label: str) -> Table:
    def cells(choice: PatternChoice) -> list[object]:
        conditions = ", ".join(f"{key} = {_text(value)}" for key, value in run.chosen_at(choice).items())
        gains = choice.over_plain, choice.over_random, gain_over_no_panel(run, choice)
        return [choice.label, conditions, choice.readings, *map(_gain_text, gains)]

    rows = [cells(choice) for choice in run.choices[:MAX_TABLE_ROWS]]
    header = ["Pattern", "For", "Readings", "Over a plain reflector (dB)", "Over a random pattern (dB)"]
    if any(row[-1] for row in rows):
        header.append("Over no panel (dB)")
    plain = "all OFF" if not run.record.rig["layout"] or run.layout.states == 2 else "all in state 0"
    caption = f"A plain reflector has its elements {plain}. A random pattern stands for the mean power of many."
    caption += f"{_first_of(MAX_TABLE_ROWS, len(run.choices), 'the folder')} {label}"
    return Table(header, [row[: len(header)] for row in rows], caption)


def _gain_text(gain: StoredGain | None) -> str:
    return f"{gain.db:z.2f} ± {gain.margin_db:.2f}" if gain else ""


def _constellation_blocks(run: RunResults, runs: Sequence[RunResults]) -> Iterator[Plot]:
    if counts_errors(run) and (shown := schemes(run)[:MAX_PANELS]):
        caption = "The points sent, the symbols received, and the region that the decoder takes for each point."
        caption += f"{_first_of(MAX_PANELS, len(schemes(run)), 'the folder')} {run_label(run, runs)}"
        yield Plot(f"constellations{_suffix(run, runs)}", partial(constellations_figure, run, shown), caption)


def _points_table(run: RunResults, runs: Sequence[RunResults]) -> Table:
    rows = run.results.head(MAX_TABLE_ROWS)
    swept = [key for key, values in run.record.axes.items() if len(values) > 1]
    left_out = [key for key in ("reference", "clipped_captures") if key in rows and not rows[key].any()]
    left_out += _COUNTS_LEFT_OUT if counts_errors(run) else ()
    measured = [key for key in measured_columns(run) if key not in left_out][:MAX_TABLE_COLUMNS]
    columns = dict.fromkeys(["point", *swept, "tx_gain_db", *measured, "reference"])
    table = rows[[key for key in columns if key in rows and key not in left_out]]
    caption = f"{run_label(run, runs)}: " if len(runs) > 1 else ""
    caption += f"{len(rows)} of the {len(run.results)} rows of results.csv."
    if len(table.columns) < len(run.results.columns):
        caption += " The file has more columns."
    if counts_errors(run) and is_coded(rows).any():
        caption += " Under a code, ser is counted before the decoder and ber after it."
    if counts_errors(run) and has_theory(rows).any() and "ber" in table and "loss_db" not in table:
        table.insert(table.columns.get_loc("ber"), "loss_db", loss_against_theory_db(run).round(2))
        caption += (
            " loss_db is how much more Es/N0 the link needs than ideal QAM for the same error rate. It is blank at"
            f" points that lost a frame or had fewer than {TELLING_ERRORS} errors."
        )
    return _frame_table(table, caption)


def _faults_table(run: RunResults, runs: Sequence[RunResults]) -> Table:
    caption = f"{len(run.faults)} failed attempts, all in faults.csv. {run_label(run, runs)}"
    return _frame_table(run.faults.tail(MAX_TABLE_ROWS), caption)


def _frame_table(frame: pd.DataFrame, caption: str) -> Table:
    return Table(list(frame.columns), [[_text(cell) for cell in row] for row in frame.itertuples(index=False)], caption)


def _suffix(run: RunResults, runs: Sequence[RunResults]) -> str:
    return f"-{[id(other) for other in runs].index(id(run)) + 1}" if len(runs) > 1 else ""


def _text(value: Any) -> str:
    if isinstance(value, float):
        if abs(value) >= 1e6:  # a carrier, whose steps may be a few hertz
            return f"{value / 1e6:.10g}e6"
        if math.isnan(value):
            return ""
        return f"{value:.3e}" if 0 < abs(value) < 0.01 else f"{value:z.6g}"
    return f"{value:z.6g}" if isinstance(value, complex) else str(value)
