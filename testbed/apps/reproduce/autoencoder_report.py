"""The page and figures of `ris-testbed reproduce autoencoder`."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from testbed.apps.reproduce.autoencoder_curves import OBSTRUCTIONS_DB, TOP_K, Curves
from testbed.apps.reproduce.autoencoder_record import (
    HISTORY_FILE,
    INSERTION_LOSS_DB,
    LINK_FOLDER,
    RECEIVER_DEG,
    TRAINING_SNR_DB,
    AutoencoderRecord,
    GainRow,
    power_of_ten,
)
from testbed.learn.links.plots import draw_constellation, draw_curve
from testbed.phy.models import LinkModel
from testbed.phy.models.storage import read_arrays
from testbed.phy.statistics import qam_symbol_error_rate
from testbed.store.reports.page import Plot, Section, Table, write_report
from testbed.store.reports.style import COLOURS, PAGE_IN, new_figure, paper_style
from testbed.store.run_folder import RunFolder
from testbed.surface.codebooks import Floats

Rows = list[GainRow]
Blocks = list[str | Table | Plot]


def gain_table_text(rows: Rows) -> str:
    """The gain table for a terminal."""
    table = _gain_table(rows)
    lines = [table.header, *table.rows]
    aligned = (
        "  ".join(f"{cell!s:>{max(len(name), 10)}}" for cell, name in zip(line, table.header, strict=True))
        for line in lines
    )
    return "\n".join([table.caption, *aligned, _why_tables_differ(rows)])


@paper_style()
def write_autoencoder_report(folder: Path) -> Path:
    """Returns the page's path."""
    record = RunFolder.read(folder, "reproduce autoencoder").record(AutoencoderRecord)
    model = LinkModel.from_folder(folder / LINK_FOLDER)
    history = read_arrays(folder / HISTORY_FILE)["choices"]
    curves, gains, needed = record.curves, record.gains, record.top_k_snr_db
    links: Blocks = [
        "Everything here is simulated, in white noise. SNR is Es/N0 at the receiver with the best beam, so the "
        f"panel's {INSERTION_LOSS_DB:g} dB insertion loss is already in it. The paper gives no distances: we take the "
        "unobstructed direct path to be as strong as that beam, and subtract the obstruction loss.",
        Plot("ser", _ser_figure(curves), "The paper's Figure 5. Errors are counted; bars are 95% intervals."),
        _gain_table(gains),
        _why_tables_differ(gains),
        "The direct link has no panel, so the gain over it is the panel's, and says nothing about learning. QPSK on "
        "the best beam is the fair baseline: with four points, learning can match it but has nothing more to gain.",
    ]
    beams: Blocks = [
        "The beam is picked evenly from the K strongest. The receiver knows its gain and phase, as a modem does.",
        Plot("top_k", _top_k_figure(curves), "The paper's Figure 6, with QPSK on the best beam."),
        Table(["K", *map(str, needed)], [["SNR for SER 1e-2 (dB)", *(f"{snr_db:.2f}" for snr_db in needed.values())]]),
    ]
    hidden = {name: " → ".join(map(str, sizes)) for name, sizes in vars(record.settings.widths).items()}
    training: Blocks = [
        f"Encoder 1 → {hidden['encoder']} → 2, selector 66 → {hidden['selector']} → 32 and decoder 2 → "
        f"{hidden['decoder']} → 4 trained together for {record.settings.steps} steps of Adam at "
        f"{TRAINING_SNR_DB:g} dB, with seed {record.seed}. The loss is the decoder's cross-entropy, expected under the "
        "selector's softmax. The selector is never told which beam is best, nor the decoder the channel's phase.",
        Plot(
            "learned",
            _learned_figure(model, np.array(record.beam_levels_db), history, record.codeword),
            "The learned constellation, the power of each codeword's beam, and the selector's choice as it trains.",
        ),
        "The folders link/ and selector/ hold the networks as the nodes run them. Errors were counted with that "
        f"compiled decoder, which loses {model.record['compile_loss_db']:.3f} dB against the network. As in the "
        f"paper, the selector has seen one channel, with the receiver at {RECEIVER_DEG:g}°, and serves no other.",
    ]
    sections = [Section("Against the direct link", links), Section("Beam choice", beams), Section("Training", training)]
    steps = [
        "To try the selector, give selector/ in this folder to `ris-testbed beam` with `--rig paper`.",
        "For your own bench, train a link with `ris-testbed train`, and a selector with `ris-testbed selector`.",
    ]
    title = "Autoencoder with a RIS: the paper beside our results"
    return write_report(folder, title, record.headline, sections, next_steps=steps)


def _gain_table(rows: Rows) -> Table:
    header = ["SER", "Learned (dB)", "QPSK, best beam (dB)", *(f"Gain at {loss} dB" for loss in OBSTRUCTIONS_DB)]
    cells = [
        [
            power_of_ten(row.ser),
            f"{row.learned_snr_db:.2f}",
            f"{row.qpsk_snr_db:.2f}",
            *(f"{ours:.2f} ({paper})" for ours, paper in zip(row.gain_db, row.paper_gain_db, strict=True)),
        ]
        for row in rows
    ]
    caption = (
        "The SNR that each link needs, and the learned link's gain in dB over direct QPSK at each obstruction loss. "
        "The paper's Table IV is in brackets."
    )
    return Table(header, cells, caption)


def _why_tables_differ(rows: Rows) -> str:
    paper_db, losses_db = np.array([row.paper_gain_db for row in rows]), np.array(OBSTRUCTIONS_DB)
    doubled_db = paper_db - 2 * losses_db - np.array([[row.qpsk_snr_db] for row in rows])
    return (
        "In white noise two four-point links differ by the same dB at every SER, and each dB of obstruction adds one "
        f"dB. Table IV does neither: the best such fit misses it by {np.std(paper_db - losses_db):.1f} dB rms. "
        f"QPSK's needed SNR + 2 × obstruction − {-doubled_db.mean():.1f} dB fits it to {doubled_db.std():.2f} dB rms, "
        "as if the direct link's dB had been counted twice. That cause is our inference."
    )


def _ser_figure(curves: Curves) -> Figure:
    figure, axes = _rate_axes(curves)
    draw_curve(axes, curves.learned, "Learned link with RIS", 0)
    for style, (loss_db, curve) in enumerate(zip(OBSTRUCTIONS_DB, curves.direct, strict=True), 1):
        draw_curve(axes, curve, f"QPSK direct, {loss_db} dB obstruction", style)
    snr_db = np.linspace(0, curves.best_beam_qpsk.esn0_db[-1], 100)
    axes.plot(snr_db, qam_symbol_error_rate(snr_db, 2), color="black", linewidth=0.6, label="QPSK, theory")
    figure.legend(loc="outside right upper")
    return figure


def _top_k_figure(curves: Curves) -> Figure:
    figure, axes = _rate_axes(curves)
    for style, (k, curve) in enumerate(zip(TOP_K, curves.top, strict=True)):
        draw_curve(axes, curve, f"Learned, K = {k}", style)
    axes.set_ylim(bottom=min(filter(None, curves.top[0].rates)) / 2)
    figure.legend(loc="outside right upper")
    return figure


def _rate_axes(curves: Curves) -> tuple[Figure, Axes]:
    figure = new_figure(PAGE_IN, 3.2)
    axes = figure.add_subplot(xlabel="$E_s/N_0$ with the best beam (dB)", ylabel="Symbol error rate", yscale="log")
    qpsk = curves.best_beam_qpsk
    axes.plot(
        qpsk.esn0_db, qpsk.rates, "x", color="black", markeredgewidth=0.6, zorder=5, label="QPSK on the best beam"
    )
    return figure, axes


def _learned_figure(model: LinkModel, beam_levels_db: Floats, history: Floats, codeword: int) -> Figure:
    figure = new_figure(PAGE_IN, 2.4)
    points, beams, choice = figure.subplots(1, 3)
    draw_constellation(points, model)
    colours = [COLOURS[1] if index == codeword else COLOURS[0] for index in range(len(beam_levels_db))]
    floor_db = beam_levels_db.min() - 3
    beams.bar(range(len(colours)), beam_levels_db - floor_db, bottom=floor_db, color=colours)
    beams.set(xlabel="Codeword", ylabel="Power at the receiver (dB)")
    for index, probabilities in enumerate(history.T):
        choice.plot(np.arange(1, len(history) + 1), probabilities, color=colours[index], linewidth=0.8)
    choice.set(
        xlabel="Training step", ylabel="Selector's probability", xscale="log", title=f"Codeword {codeword} in orange"
    )
    return figure
