"""The page and figures of a fine-tuning."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from testbed.learn.finetune.result import Contender, Finetuning
from testbed.learn.finetune.storage import load_finetuning
from testbed.learn.links.plots import draw_constellation
from testbed.store.reports.page import Plot, Section, Table, write_report
from testbed.store.reports.style import MARKERS, PAGE_IN, literal, new_figure, paper_style

_PLOTTED_BINS = 60


@paper_style()
def write_finetune_report(folder: Path) -> Path:
    """From what `save_finetuning` saved. Returns the page's path."""
    result = load_finetuning(folder)
    return write_report(folder, f"Fine-tuning on the {result.rig['backend']} rig", result.verdict, _sections(result))


def results_table(result: Finetuning) -> Table:
    rows = [
        (
            entry.label + " (kept)" * (entry is result.winner),
            f"{entry.tx_gain_db:g}",
            f"{entry.tally.ser:.2e}",
            "{:.2e} to {:.2e}".format(*entry.tally.ser_interval),
            f"{entry.tally.ber:.2e}",
            f"{entry.tally.symbol_errors} / {entry.tally.symbols}",
            f"{entry.tally.frames_lost} / {entry.tally.frames_sent}",
        )
        for entry in sorted(_judged(result), key=lambda entry: -entry.tally.ser)
    ]
    header = ("Link", "Tx gain (dB)", "SER", "95% interval", "BER", "Errors", "Frames lost")
    return Table(header, rows, "Counted on captures that neither training nor the choice of gain saw.")


def _judged(result: Finetuning) -> list[Contender]:
    return [entry for entry in result.contenders.values() if entry.tally.symbols]


def _sections(result: Finetuning) -> list[Section]:
    if not _judged(result):
        return []
    sections = [
        Section("Result", [results_table(result)]),
        Section(
            "Constellations",
            [Plot("constellations", _constellations(result), "Sent points, received symbols and decision regions.")],
        ),
    ]
    if any(one.nudged for one in result.history):
        caption = (
            "Left: error rates seen while choosing each link's gain, and filled, the judged result. "
            "Right: errors during training, which the random nudges raise."
        )
        sections.append(Section("Drive and training", [Plot("training", _training(result), caption)]))
    return sections


def _constellations(result: Finetuning) -> Figure:
    shown = [result.contenders[role] for role in ("start", "learned") if role in result.contenders]
    figure = new_figure(PAGE_IN * len(shown) / 2, 3.6)
    for axes, entry in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
        draw_constellation(axes, entry.model, entry.received)
        axes.set_title(literal(f"{entry.label}, at {entry.tx_gain_db:g} dB"))
    return figure


def _training(result: Finetuning) -> Figure:
    figure = new_figure(PAGE_IN, 3.3)
    drive, training = figure.subplots(1, 2)
    for entry, marker in zip(_judged(result), MARKERS, strict=False):
        tried = {gain_db: rate for gain_db, rate in entry.drive_search.items() if rate > 0}
        (line,) = drive.plot(list(tried), list(tried.values()), marker=marker, mfc="none", label=literal(entry.label))
        drive.plot(entry.tx_gain_db, entry.tally.ser or np.nan, marker=marker, markersize=6, color=line.get_color())
    drive.set(yscale="log", xlabel="Transmit gain (dB)", ylabel="Symbol error rate")
    counts = np.array([(one.symbol_errors, one.symbols) for one in result.history if one.nudged])
    bins = np.array_split(np.arange(len(counts)), min(len(counts), _PLOTTED_BINS))
    rates = [counts[rows, 0].sum() / counts[rows, 1].sum() or np.nan for rows in bins]
    training.plot([rows.mean() + 1 for rows in bins], rates, color="black", marker=".")
    training.set(yscale="log", xlabel="Round", ylabel="Symbol error rate, with nudges")
    training.locator_params(axis="x", integer=True, min_n_ticks=1)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure
