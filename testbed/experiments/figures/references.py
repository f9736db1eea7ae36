"""How the reference points changed through a run."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from testbed.experiments.drift import DriftSeries, reference_tracks
from testbed.experiments.figures.curves import BARRED, DOTS, MAX_BARRED_POINTS, Group, add_legend, whole_runs
from testbed.experiments.figures.labels import run_label, with_unit
from testbed.experiments.figures.quantities import unplaced_note
from testbed.experiments.results import RunResults
from testbed.experiments.tallies import counts_errors
from testbed.store.reports.page import Plot
from testbed.store.reports.style import literal, new_figure

LEAST_DRIFT_AXIS_DB = 0.5
"""So that a steady reference's scatter does not look like drift."""


def reference_plots(runs: Sequence[RunResults]) -> Iterator[Plot]:
    """A figure of each run's first level, if that has the unit of the first run's."""
    levels = [(run, next((track for track in reference_tracks(run) if track.is_level), None)) for run in runs]
    every = [(run, track) for run, track in levels if track is not None]
    if not (found := [(run, track) for run, track in every if track.unit == every[0][1].unit]):
        return
    unplaced = sum(int(run.results["reference"].sum()) - len(track.points) for run, track in found)
    note = unplaced_note(unplaced, "that lost every frame" if counts_errors(found[0][0]) else "without a value")
    caption = "The same point, repeated through the run"
    if not np.isnan(found[0][1].above).all():
        caption += ", with 95% intervals. A change beyond them is drift"
    if others := [run_label(run, runs) for run, track in every if track.unit != every[0][1].unit]:
        caption += f". Left out, since they are in another unit: {', '.join(others)}"
    curves = dict(zip(map(id, runs), whole_runs([run_label(run, runs) for run in runs]), strict=True))
    tracks = [(curves[id(run)], track) for run, track in found]
    yield Plot("reference", partial(_reference_figure, tracks, note), f"{caption}.")


def _reference_figure(tracks: Sequence[tuple[Group, DriftSeries]], note: str) -> Figure:
    figure = new_figure()
    axes = figure.add_subplot(xlabel="Point")
    for curve, track in tracks:
        changes = track.values - track.values.mean()
        if len(changes) > MAX_BARRED_POINTS:
            axes.plot(track.points, changes, label=curve.label, **DOTS)
        else:
            margins = None if np.isnan(track.above).all() else [track.below, track.above]
            axes.errorbar(
                track.points, changes, margins, label=curve.label, linestyle=curve.linestyle, **BARRED | curve.style
            )
    unit = tracks[0][1].unit
    reach = max(LEAST_DRIFT_AXIS_DB if unit == "dB" else 0, *np.abs(axes.get_ylim()))
    axes.set_ylim(-reach, reach)
    names = {literal(track.name) for _, track in tracks}
    axes.set_ylabel(with_unit(f"Change in {names.pop()}" if len(names) == 1 else "Change", unit))
    axes.locator_params("x", integer=True)
    axes.set_title(note, fontsize=8)
    add_legend(axes)
    return figure
