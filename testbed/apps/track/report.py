"""The page of a `track`, drawn from its folder."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from firmware_interface.errors import InputError
from testbed.apps.track.record import HELD, TrackRun, failed, load_track
from testbed.store.reports.page import Plot, Section, Table, write_report
from testbed.store.reports.panel_plot import draw_pattern
from testbed.store.reports.style import COLOURS, PAGE_IN, new_figure, paper_style

MOST_STRETCHES = 40
HELD_READINGS_A_STRETCH = 4
"""Frames are counted over stretches of time that are long enough for about so many readings of the held pattern."""
SHOWN_PATTERNS = 4
_SHADES = {"opening": ("Opening search", COLOURS[6]), "sweeping": ("Sweeping for the receiver", COLOURS[4])}


def write_track_report(path: Path) -> Path:
    run = load_track(path)
    if run.results.empty:
        raise InputError(f"{path} holds no reading: run the same command with `--out {path}` to take them")
    caption = (
        "The level of the link's own frames at each reading, and the share of them that were not found or had a bad "
        "CRC. The tracked curve has every pattern that the tracker showed, its probes too."
    )
    blocks: list[str | Table | Plot] = [Plot("tracking", _time_figure(run), caption), _outcomes_table(run)]
    if run.held.readings:
        blocks.append(
            f"The held pattern is the strongest that was read at the start. One reading in "
            f"{run.record.settings.held_every} showed it again, and was measured in the same way as the others. So "
            "both curves are of the same walk, and the tracker went without those readings."
        )
    sections = [Section("Level and frames against time", blocks)]
    if run.tracked.readings:
        caption = "Patterns along the way, as seen from the front. Their stripes change as the beam follows."
        sections.append(Section("Patterns", [Plot("patterns", _patterns_figure(run), caption)]))
    sections.append(Section("Conditions", [_conditions_table(run)]))
    return write_report(run.folder, "Tracking a receiver", run.summary(), sections, next_steps=_next_steps(run))


def _next_steps(run: TrackRun) -> list[str]:
    if not run.tracked.readings:
        return ["Track again with a longer --duration-s, and keep the receiver still during the opening search."]
    steps = []
    if run.losses:
        steps.append(
            "To keep the receiver, move it more slowly, or lower --payload-bytes so that readings are quicker."
        )
    elif run.tracked.frames_failed:
        steps.append("To lose fewer frames, raise --tx-gain-db, or add a --code.")
    if run.held.readings:
        steps.append("With `--held-every 0`, the tracker gets every reading, and no held pattern is compared.")
    return [*steps, "For your own analysis, results.csv has the level, the frames and the pattern of each reading."]


def _outcomes_table(run: TrackRun) -> Table:
    outcomes = {"Tracked": run.tracked, "Held pattern": run.held, "Until the beam was first found": run.opening}
    rows = [
        (name, f"{outcome.readings:,}", f"{outcome.level_dbfs:.1f}", outcome.failures())
        for name, outcome in outcomes.items()
        if outcome.readings
    ]
    return Table(["Patterns", "Readings", "Mean level (dBFS)", "Lost"], rows)


def _conditions_table(run: TrackRun) -> Table:
    settings, rows = run.record.settings, run.results
    pace = f", typically {1e3 * rows['time_s'].diff().median():.0f} ms apart" if len(rows) > 1 else ""
    conditions = [
        ("Devices", run.record.rig["backend"]),
        ("Panel", run.record.layout),
        ("Link", f"from {settings.tx} to {settings.rx} at {settings.frequency_hz / 1e6:g} MHz"),
        (
            "Frames",
            f"{settings.payload_bytes} bytes in {settings.scheme}, {settings.waveform}, {settings.code or 'uncoded'}",
        ),
        ("Readings", f"{len(rows):,}{pace}, of which {rows['clipped'].sum():,} clipped"),
        ("Time", f"{rows['time_s'].max():.1f} s of the {settings.duration_s:g} s asked for, with seed {settings.seed}"),
    ]
    return Table(["Setting", "Value"], conditions)


@paper_style()
def _time_figure(run: TrackRun) -> Figure:
    figure = new_figure(PAGE_IN, 4.2)
    levels, frames = figure.subplots(2, 1, sharex=True, height_ratios=[2, 1])
    rows = run.results
    is_held = rows["stage"] == HELD
    stretches = np.clip(
        len(rows) // (HELD_READINGS_A_STRETCH * max(run.record.settings.held_every, 2)), 1, MOST_STRETCHES
    )
    edges_s = np.linspace(0, rows["time_s"].max() + 1e-3, stretches + 1)
    curves = (("Tracked", rows[~is_held], COLOURS[0], "-"), ("Held pattern", rows[is_held], COLOURS[1], "--"))
    for name, own, colour, dashes in curves:  # dashed, since both curves of lost frames often lie on zero
        if len(own):
            levels.plot(own["time_s"], own["power_dbfs"], color=colour, linestyle=dashes, linewidth=0.8, label=name)
            frames.stairs(_failed_percent(own, edges_s), edges_s, color=colour, linestyle=dashes, baseline=None)
    stages = rows["stage"].mask(is_held).ffill()
    for stage, (name, colour) in _SHADES.items():
        if (stages == stage).any():
            shade = {"where": stages == stage, "color": colour, "alpha": 0.2, "linewidth": 0, "step": "mid"}
            levels.fill_between(rows["time_s"], 0, 1, transform=levels.get_xaxis_transform(), label=name, **shade)
    levels.set(ylabel="Level (dBFS)")
    frames.set(xlabel="Time (s)", ylabel="Frames lost (%)", xlim=(0, edges_s[-1]), ylim=(-5, 105))
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def _failed_percent(rows: pd.DataFrame, edges_s: np.ndarray) -> np.ndarray:
    """NaN for a stretch with no frame."""
    lost, sent = (
        np.histogram(rows["time_s"], edges_s, weights=each)[0] for each in (failed(rows), rows["frames_sent"])
    )
    return 100 * lost / np.where(sent > 0, sent, np.nan)


@paper_style()
def _patterns_figure(run: TrackRun) -> Figure:
    figure, layout = new_figure(PAGE_IN, 1.7), run.record.layout
    following = run.results[run.results["stage"] == "following"]
    shown = following.iloc[np.linspace(0, len(following) - 1, SHOWN_PATTERNS).astype(int)]
    for axes, time_s, text in zip(figure.subplots(1, SHOWN_PATTERNS), shown["time_s"], shown["pattern"], strict=True):
        draw_pattern(axes, layout.pattern_from_hex(text), layout)
        axes.set(title=f"{time_s:.1f} s", xticks=[], yticks=[], xlabel="", ylabel="")
    return figure
