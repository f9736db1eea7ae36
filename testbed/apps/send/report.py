"""The page of a `send`, drawn from its folder."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from testbed.apps.send.record import FILE, NO_BEAM, Goodput, SendRun, load_send
from testbed.store.reports.page import Plot, Section, Table, write_report
from testbed.store.reports.style import COLOURS, PAGE_IN, new_figure, paper_style

MOST_MARKED_ROUNDS = 60


def write_send_report(path: Path) -> Path:
    run = load_send(path)
    sections = []
    if len(run.results):
        caption = (
            "Each step is one round of packets, whose mode was chosen from the rounds before. Its goodput is the bits "
            "that it delivered over its air time."
        )
        sections += [
            Section("Goodput", [_goodput_table(run), _definitions(run)]),
            Section("Round by round", [Plot("rounds", rounds_figure(run), caption), _modes_table(run)]),
        ]
    sections.append(Section("Conditions", [_conditions_table(run)]))
    return write_report(run.folder, "Sending a file", run.summary(), sections, next_steps=_next_steps(run))


def _stages(run: SendRun) -> dict[str, pd.DataFrame]:
    names = {FILE: "With the beam" if run.without_beam else "The file", NO_BEAM: "Without the beam"}
    return {name: rows for stage, name in names.items() if len(rows := run.rounds(stage))}


def _snr(goodput: Goodput) -> str:
    return "no frame found" if math.isnan(goodput.snr_db) else f"{goodput.snr_db:z.1f}"


def _lost(goodput: Goodput) -> str:
    return f"{goodput.packets_lost:,} of {goodput.packets_sent:,}"


def _goodput_table(run: SendRun) -> Table:
    goodputs = {name: Goodput.of(rows) for name, rows in _stages(run).items()}
    rows = [
        (name, f"{it.air_bps / 1e6:.3g}", f"{it.wall_bps / 1e6:.3g}", _lost(it), _snr(it), f"{it.delivered_bytes:,}")
        for name, it in goodputs.items()
    ]
    return Table(["Link", "By air time (Mbit/s)", "By wall time (Mbit/s)", "Packets lost", "SNR (dB)", "Bytes"], rows)


def _definitions(run: SendRun) -> str:
    text = (
        "Goodput counts the file's bytes that arrived. Air time is that of every burst, lost ones and headers "
        "included. Wall time runs from the first round to the last, without the search for a beam and the "
        "first sounding."
    )
    if run.record.rig["backend"] == "simulated":
        text += " Here it is on the simulator's clock, which has the pace of USB and leaves out computing."
    if run.without_beam:
        text += (
            " Without the beam, the panel was a plain reflector, and the start of the same file was sent in the same "
            "way for a short while and thrown away."
        )
    return text


def _modes_table(run: SendRun) -> Table:
    rows = [
        (name, mode, f"{len(own):,}", _snr(it := Goodput.of(own)), _lost(it), f"{it.delivered_bytes:,}")
        for name, rounds in _stages(run).items()
        for mode, own in rounds.groupby("mode", sort=False)
    ]
    return Table(["Link", "Scheme and code", "Rounds", "SNR (dB)", "Packets lost", "Bytes"], rows)


def _conditions_table(run: SendRun) -> Table:
    settings, record = run.record.settings, run.record
    conditions = [
        ("Devices", record.rig["backend"]),
        ("File", f"{settings.file}, {settings.size_bytes:,} bytes"),
        ("Copy", f"{settings.copy}, with the same SHA-256" if record.intact else "none"),
        ("SHA-256", settings.sha256),
        ("Link", f"from {settings.tx} to {settings.rx} at {settings.frequency_hz / 1e6:g} MHz"),
        ("Signal", f"{settings.waveform} at {settings.sample_rate_hz / 1e6:g} MS/s, tx gain {record.tx_gain_db:g} dB"),
        ("Seed", settings.seed),
    ]
    return Table(["Setting", "Value"], conditions)


def _next_steps(run: SendRun) -> list[str]:
    plain = run.without_beam
    if run.record.intact and plain and plain.mode == run.goodput.mode:
        return [
            f"The link took {plain.mode} with and without the beam, so goodput does not show the beam's gain. If that "
            "is the fastest mode, send again with a lower --tx-gain-db."
        ]
    return []


@paper_style()
def rounds_figure(run: SendRun) -> Figure:
    figure = new_figure(PAGE_IN, 4.4)
    goodputs, snrs, losses = figure.subplots(3, 1, sharex=True, height_ratios=[3, 2, 2])
    for (name, rows), colour, dashes in zip(_stages(run).items(), COLOURS, ("-", "--"), strict=False):
        edges_s = np.r_[0, rows["time_s"]]
        curves = {
            goodputs: 8e-6 * rows["delivered_bytes"] / rows["air_time_s"],
            snrs: rows["snr_db"],
            losses: 100 * rows["packets_lost"] / rows["packets_sent"],
        }
        for axes, values in curves.items():
            axes.stairs(values, edges_s, color=colour, baseline=None, linewidth=1.2, linestyle=dashes, label=name)
            if len(rows) <= MOST_MARKED_ROUNDS:
                axes.plot(edges_s[1:], values, ".", color=colour)
    highest_mbps = max(goodputs.dataLim.y1, 0.1)
    goodputs.set(ylabel="Goodput (Mbit/s)", ylim=(-0.05 * highest_mbps, 1.08 * highest_mbps))
    snrs.set(ylabel="SNR (dB)")
    snrs.margins(y=0.15)
    if run.results["snr_db"].isna().all():
        snrs.set_yticks([])
        snrs.text(0.5, 0.5, "No frame was found", transform=snrs.transAxes, ha="center", va="center")
    losses.set(xlabel="Wall time (s)", ylabel="Packets lost (%)", ylim=(-5, 105))
    losses.set_xlim(left=0)
    figure.legend(*goodputs.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return figure
