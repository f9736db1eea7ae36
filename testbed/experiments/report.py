"""A run's report, built from its folder alone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from testbed.experiments import plots
from testbed.experiments.curves import main_axis, run_label, shared_axis, swept_axes
from testbed.experiments.drift import reference_tracks
from testbed.experiments.results import REPORTED_COLUMNS, RunResults
from testbed.experiments.summary import loss_against_theory_db, summarise
from testbed.store.folders import write_atomically
from testbed.store.reports.page import Plot, Section, Table, write_report
from testbed.store.reports.style import paper_style
from testbed.store.run_folder import flattened
from testbed.store.tables import csv_text

MAX_TABLE_ROWS = 200
MAX_PANELS = 6
LEVELS = {"errors": "esn0_db", "power": "power_dbfs", "scenario": None}

Spread = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
"""Like `map`, perhaps in other processes."""


def write_run_report(folder: Path, spread: Spread = map) -> Path:
    """Write `report.html`, `figures/` and `setup.csv` from the run folder alone. Returns the page's path."""
    return write_report_of([RunResults.read(folder)], folder, spread)


@paper_style()
def figures_of(runs: Sequence[RunResults]) -> dict[str, Figure]:
    blocks = (block for section in _sections(runs) for block in section.blocks)
    return {block.name: block.figure() for block in blocks if isinstance(block, Plot) and callable(block.figure)}


def write_report_of(runs: Sequence[RunResults], folder: Path, spread: Spread = map) -> Path:
    title = " and ".join(dict.fromkeys(run.record.experiment["title"] or run.folder.resolve().name for run in runs))
    summary = " ".join(f"{run_label(run, runs)}: {' '.join(summarise(run))}".removeprefix(": ") for run in runs)
    setup = _setup_table(runs, lambda key: True)
    write_atomically(folder / "setup.csv", csv_text([setup.header, *setup.rows]).encode())
    return write_report(folder, title, summary, _sections(runs), spread)


def _sections(runs: Sequence[RunResults]) -> list[Section]:
    measured = [run for run in runs if len(run.results)]
    brief = _setup_table(runs, lambda key: not key.startswith(("rig.sim.", "experiment.grid.", "profile.content")))
    brief = replace(brief, rows=brief.rows[:MAX_TABLE_ROWS])
    sections = [
        Section("Results", list(_result_plots(measured)) if measured else ["No point has finished."]),
        Section("Panel", [block for run in measured for block in _panel_blocks(run, runs)]),
        Section("Constellations", [block for run in measured for block in _constellation_blocks(run, runs)]),
        Section("Points", [_points_table(run, runs) for run in measured]),
        Section("Faults", [_faults_table(run, runs) for run in runs if len(run.faults)]),
        Section(
            "Set-up",
            ["setup.csv has this table in full, with the grid, any profile and the simulator's settings.", brief],
        ),
    ]
    return [section for section in sections if section.blocks]


def _result_plots(runs: Sequence[RunResults]) -> Iterator[Plot]:
    measure, level, along = runs[0].measure, LEVELS[runs[0].measure], shared_axis(runs)
    lacking = ", ".join(run_label(run, runs) for run in runs if along not in run.results)
    left_out = f" Not shown, for lack of {along}: {lacking}." if lacking else ""
    if measure == "errors":
        marks = (
            f"Bars, up to {plots.MAX_BARRED_POINTS:,} points, are 95% intervals. "
            "An arrow is the upper bound of a point without errors. "
            "A cross marks lost frames, whose symbols count as wrong."
        )
        yield Plot("ser", partial(plots.error_rate_figure, runs, "ser"), f"Symbol error rate. {marks}")
        yield Plot("ber", partial(plots.error_rate_figure, runs, "ber"), "Bit error rate, marked likewise.")
        if main_axis(runs[0]) != "target_esn0_db":
            caption = f"Symbol error rate against what was set.{left_out}"
            yield Plot("ser-swept", partial(plots.swept_error_figure, runs), caption)
    if level is None:
        yield Plot("scenario", partial(plots.scenario_figure, runs), "The classifier's answer at each point.")
    elif main_axis(runs[0]) != "target_esn0_db":
        caption = "Received power, with 95% intervals." if measure == "power" else "Es/N0 of the frames found."
        yield Plot("level", partial(plots.level_figure, runs, level), caption + left_out)
    if referenced := [run for run in runs if any(track.unit == "dB" for track in reference_tracks(run))]:
        caption = "The same point, repeated through the run, with 95% intervals. A change beyond them is drift."
        yield Plot("reference", partial(plots.reference_figure, referenced, level), caption)


def _panel_blocks(run: RunResults, runs: Sequence[RunResults]) -> Iterator[Plot | Table]:
    suffix, label = _suffix(run, runs), run_label(run, runs)
    if 0 < len(run.choices) <= MAX_PANELS and len({str(choice.conditions) for choice in run.choices}) == 1:
        caption = f"What each pattern gains, from fresh readings, with 95% intervals. {label}"
        yield Plot(f"gains{suffix}", partial(plots.gain_figure, run.choices), caption)
    used = run.results.drop_duplicates("pattern")
    shown = dict(zip(used.pattern, used.pattern_hex, strict=True))
    for choice in run.choices:
        shown.setdefault(choice.label, choice.pattern_hex)
    figure = partial(plots.patterns_figure, run, dict(list(shown.items())[:MAX_PANELS]))
    yield Plot(f"patterns{suffix}", figure, f"Patterns as first used, seen from the front; blue is ON. {label}")
    if run.choices:
        rows = [
            (
                choice.label,
                ", ".join(f"{key} = {_text(value)}" for key, value in choice.conditions.items()),
                choice.readings,
                *(f"{gain.db:.2f} ± {gain.margin_db:.2f}" for gain in (choice.over_plain, choice.over_random)),
            )
            for choice in run.choices[:MAX_TABLE_ROWS]
        ]
        header = ("Pattern", "For", "Readings", "Over a plain reflector (dB)", "Over a random pattern (dB)")
        yield Table(header, rows, f"A plain reflector is all OFF; random patterns are averaged in power. {label}")


def _constellation_blocks(run: RunResults, runs: Sequence[RunResults]) -> Iterator[Plot]:
    if schemes := run.record.axes.get("scheme", [])[:MAX_PANELS]:
        caption = f"Points, the deployed decoder's decision regions, and received symbols. {run_label(run, runs)}"
        yield Plot(f"constellations{_suffix(run, runs)}", partial(plots.constellations_figure, run, schemes), caption)


def _points_table(run: RunResults, runs: Sequence[RunResults]) -> Table:
    rows = run.results.head(MAX_TABLE_ROWS)
    columns = dict.fromkeys(["point", *swept_axes(run), "tx_gain_db", *REPORTED_COLUMNS[run.measure], "reference"])
    unset = [key for key in ("reference", "clipped_captures") if key in rows and not rows[key].any()]
    table = rows[[key for key in columns if key not in ("ber_low", "ber_high", "frames_sent", *unset)]]
    if run.measure == "errors":
        table.insert(table.columns.get_loc("ber"), "loss_db", loss_against_theory_db(run).round(2))
    caption = f"{len(rows)} of the {len(run.results)} rows of results.csv. {run_label(run, runs)}"
    note = " loss_db is the distance from the theory of QAM of that size, where 100 errors tell it." * (
        "loss_db" in table
    )
    return _frame_table(table, caption + note)


def _faults_table(run: RunResults, runs: Sequence[RunResults]) -> Table:
    caption = f"{len(run.faults)} failed attempts, all in faults.csv. {run_label(run, runs)}"
    return _frame_table(run.faults.tail(MAX_TABLE_ROWS), caption)


def _frame_table(frame: pd.DataFrame, caption: str) -> Table:
    return Table(list(frame.columns), [[_text(cell) for cell in row] for row in frame.itertuples(index=False)], caption)


def _setup_table(runs: Sequence[RunResults], is_shown: Callable[[str], bool]) -> Table:
    setups = [dict(flattened(_setup(run))) for run in runs]
    keys = [key for key in dict.fromkeys(key for setup in setups for key in setup) if is_shown(key)]
    rows = [[key, *(str(setup.get(key, "")) for setup in setups)] for key in keys]
    return Table(["Setting", *(run_label(run, runs) or "Value" for run in runs)], rows)


def _setup(run: RunResults) -> dict[str, Any]:
    record, rig = run.record, dict(run.record.rig)
    starts = {
        ("started" if not number else f"resumed {number}"): start.at for number, start in enumerate(record.starts)
    }
    packages = dict.fromkeys(name for start in record.starts for name in start.versions)
    versions = {
        name: ", then ".join(dict.fromkeys(s.versions.get(name, "none") for s in record.starts)) for name in packages
    }
    settings = rig.pop("settings")
    return {
        **rig,
        "rig": settings,
        # --rig may have replaced the rig that the experiment names.
        "experiment": {key: value for key, value in record.experiment.items() if key != "rig"},
        "versions": versions,
        **starts,
        "digests": record.input_digests,
        "sources": record.input_sources,
    }


def _suffix(run: RunResults, runs: Sequence[RunResults]) -> str:
    return f"-{[id(other) for other in runs].index(id(run)) + 1}" if len(runs) > 1 else ""


def _text(value: Any) -> str:
    if isinstance(value, float):
        if abs(value) >= 1e6:  # a carrier, whose steps may be a few hertz
            return f"{value / 1e6:.10g}e6"
        return "" if value != value else f"{value:.3e}" if 0 < abs(value) < 0.01 else f"{value:.6g}"
    return str(value)
