"""The report of a series of soundings."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from testbed.reports.page import Plot, Section, write_report
from testbed.reports.style import literal, new_figure, paper_style
from testbed.scenario.classifier import UNKNOWN
from testbed.scenario.features import TAP_WINDOW_DB, TONE_INDICES
from testbed.scenario.node import Snapshot


@paper_style()
def write_sound_report(
    folder: Path, sentences: Sequence[str], rows: Sequence[Mapping[str, Any]], last: Snapshot, bandwidth_hz: float
) -> None:
    plots = [
        Plot("answers", _answers(rows, [*last.probabilities, UNKNOWN]), "The answer over time."),
        Plot("delay-profile", _profile(last, bandwidth_hz), "The last snapshot. Taps above the dashed line count."),
    ]
    write_report(folder, "Scenario sounding", sentences[0], [Section("Snapshots", [*sentences[1:], *plots])])


def _answers(rows: Sequence[Mapping[str, Any]], names: list[str]) -> Figure:
    figure = new_figure()
    axes = figure.subplots()
    times_s = [row["time_s"] for row in rows]
    axes.plot(times_s, [names.index(row["predicted"]) for row in rows], "o", label="One snapshot")
    axes.step(times_s, [names.index(row["fused"]) for row in rows], where="post", label="Fused")
    axes.set_yticks(range(len(names)), [literal(name[:24]) for name in names])
    axes.set(xlabel="Time (s)", ylim=(-0.5, len(names) - 0.5))
    figure.legend(loc="outside upper right", ncols=2)
    return figure


def _profile(snapshot: Snapshot, bandwidth_hz: float) -> Figure:
    figure = new_figure()
    axes = figure.subplots()
    delays_us = TONE_INDICES * 1e6 / bandwidth_hz
    strong_us, margin_us = delays_us[snapshot.delay_profile_db > -TAP_WINDOW_DB], 10e6 / bandwidth_hz
    axes.plot(delays_us, snapshot.delay_profile_db, marker=".")
    axes.axhline(-TAP_WINDOW_DB, color="grey", linestyle="--")
    axes.set(xlabel="Delay from the strongest tap (µs)", ylabel="Relative power (dB)", ylim=(-60, 3))
    axes.set_xlim(strong_us[0] - margin_us, strong_us[-1] + margin_us)
    return figure
