"""The report of a series of soundings."""

from pathlib import Path

from matplotlib.figure import Figure

from testbed.learn.scenario.classifier import UNKNOWN
from testbed.learn.scenario.sound_folder import PROFILE_FILE, Sounding, load_sounding
from testbed.learn.scenario.training_report import short_label
from testbed.measure.sounding.features import TAP_WINDOW_DB
from testbed.store.reports.page import Plot, Section, write_report
from testbed.store.reports.style import new_figure, paper_style
from testbed.store.run_folder import RunFolder

_MARGIN_TAPS = 5
_SHOWN_TAPS_DB = 10 + TAP_WINDOW_DB
_MOST_VECTOR_MARKERS = 2000


@paper_style()
def write_sound_report(folder: Path) -> Path:
    sounding = load_sounding(folder)
    plots = [Plot("answers", _answers(sounding), "The answer over time.")]
    if (folder / PROFILE_FILE).exists():  # a killed run has none
        caption = "The last snapshot. Taps above the dashed line count towards the delay spread."
        plots.append(Plot("delay-profile", _profile(folder), caption))
    answer, *details = sounding.sentences()
    return write_report(folder, "Scenario sounding", answer, [Section("Snapshots", [*details, *plots])])


def _answers(sounding: Sounding) -> Figure:
    """Classes that were never answered are left out, since a model may have a hundred."""
    given = {*sounding.predicted, *sounding.fused}
    classes = sounding.record.classes
    names = [name for name in [*classes, UNKNOWN] if name in given or len(classes) <= 8]
    figure = new_figure()
    axes = figure.subplots()
    single, fused = (list(map(names.index, answers)) for answers in (sounding.predicted, sounding.fused))
    axes.plot(sounding.time_s, single, "o", label="One snapshot", rasterized=len(single) > _MOST_VECTOR_MARKERS)
    axes.step(sounding.time_s, fused, where="post", label="Fused")
    axes.set_yticks(range(len(names)), map(short_label, names))
    axes.set(xlabel="Time (s)", ylim=(-0.5, len(names) - 0.5))
    figure.legend(loc="outside upper right", ncols=2)
    return figure


def _profile(folder: Path) -> Figure:
    columns = ["delay_ns", "power_db"]
    delays_ns, powers_db = RunFolder.read(folder).table(PROFILE_FILE, numbers=columns)[columns].to_numpy(float).T
    strong_ns, margin_ns = delays_ns[powers_db > -_SHOWN_TAPS_DB], _MARGIN_TAPS * (delays_ns[1] - delays_ns[0])
    figure = new_figure()
    axes = figure.subplots()
    axes.plot(delays_ns, powers_db, marker=".")
    axes.axhline(-TAP_WINDOW_DB, color="grey", linestyle="--")
    axes.set(xlabel="Delay from the strongest tap (ns)", ylabel="Relative power (dB)", ylim=(-60, 3))
    axes.set_xlim(strong_ns[0] - margin_ns, strong_ns[-1] + margin_ns)
    return figure
