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
    title = f"Fine-tuning on the {result.rig['backend']} rig"
    return write_report(folder, title, result.verdict, _sections(result), next_steps=[_next_step(result)])


def _next_step(result: Finetuning) -> str:
    if result.improved and result.settings.code:
        return (
            "To use the new model, give this folder's path as `scheme` in an experiment's `[grid]`, with "
            f'`code = "{result.settings.code}"`.'
        )
    if result.improved:
        return (
            "To use the new model, give this folder's path as `scheme` in an experiment's `[grid]`, with "
            f"`tx_gain_db = {result.winner.tx_gain_db:g}` and `rx_gain_db = {result.winner.rx_gain_db:g}`."
        )
    if result.interrupted:
        return "Fine-tune again, and let it finish."
    return "Go on using the starting model. Fine-tuning gains most where the amplifier compresses, or with more bits."


def results_table(result: Finetuning) -> Table:
    """From the worst link to the best."""
    figures = _coded_figures if result.settings.code else _uncoded_figures
    rows = [
        {"Link": f"{entry.label} (kept)" if entry is result.winner else entry.label}
        | {"Tx gain (dB)": f"{entry.tx_gain_db:g}"}
        | figures(entry)
        | {"Frames lost": f"{entry.tally.frames_lost} / {entry.tally.frames_sent}"}
        for entry in sorted(_judged(result), key=lambda entry: -entry.shortfall)
    ]
    caption = "Counted on fresh captures, which were used neither in training nor to choose the gain."
    if result.settings.code:
        caption += " The information is the generalised mutual information of the soft bits, with its 95% interval."
    return Table(tuple(rows[0]) if rows else (), [tuple(row.values()) for row in rows], caption)


def _uncoded_figures(entry: Contender) -> dict[str, str]:
    return {
        "SER": f"{entry.tally.ser:.2e}",
        "95% interval": "{:.2e} to {:.2e}".format(*entry.tally.ser_interval),
        "BER": f"{entry.tally.ber:.2e}",
        "Errors": f"{entry.tally.symbol_errors} / {entry.tally.symbols}",
    }


def _coded_figures(entry: Contender) -> dict[str, str]:
    return {
        "PER": f"{entry.tally.per:.3f}",
        "95% interval": "{:.3f} to {:.3f}".format(*entry.tally.per_interval),
        "Information (bits)": str(entry.information),
    }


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
            "Left: hollow markers are the short counts that chose each link's gain, and the filled one is its final "
            "count. Right: during training, which moves the points at random and so adds errors. Counts without "
            "errors leave gaps."
        )
        sections.append(Section("Transmit gain and training", [Plot("training", _training(result), caption)]))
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
    by_gain, training = figure.subplots(1, 2)
    for entry, marker in zip(_judged(result), MARKERS, strict=False):
        tried = {gain_db: rate or np.nan for gain_db, rate in sorted(entry.shortfall_by_gain.items())}
        (line,) = by_gain.plot(list(tried), list(tried.values()), marker=marker, mfc="none", label=literal(entry.label))
        by_gain.plot(entry.tx_gain_db, entry.shortfall or np.nan, marker=marker, markersize=6, color=line.get_color())
    scale, quantity = ("linear", "Share of information lost") if result.settings.code else ("log", "Symbol error rate")
    by_gain.set(yscale=scale, xlabel="Transmit gain (dB)", ylabel=quantity)
    bits = result.model.bits
    by_round = np.array([one.shortfall(bits) for one in result.history if one.nudged])
    bins = np.array_split(np.arange(len(by_round)), min(len(by_round), _PLOTTED_BINS))
    rates = [by_round[rows].mean() or np.nan for rows in bins]
    training.plot([rows.mean() + 1 for rows in bins], rates, color="black", marker=".")
    training.set(yscale=scale, xlabel="Round", ylabel=f"{quantity} in training")
    training.locator_params(axis="x", integer=True, min_n_ticks=1)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure
