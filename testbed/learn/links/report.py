"""The record that `ris-testbed train` leaves beside a model, and the report that is drawn from both."""

import math
from pathlib import Path

import msgspec
from matplotlib.figure import Figure

from testbed.learn.links.assessment import LOWEST_SER, Assessment
from testbed.learn.links.coded_assessment import COMPARED_PER, CodedAssessment
from testbed.learn.links.plots import draw_constellation, draw_curve
from testbed.phy.models.link_model import LinkModel
from testbed.store.reports.page import Plot, Section, Table, write_report
from testbed.store.reports.style import COLOURS, PAGE_IN, new_figure, paper_style
from testbed.store.run_folder import RunFolder

_NEXT_STEPS = (
    "To measure the model on a rig, give this folder's path as `scheme` in an experiment's `[grid]`.",
    "To adapt it to your radios, give the path to `ris-testbed finetune` as --model.",
)


class LinkTrainingRecord(msgspec.Struct, frozen=True):
    seed: int
    digest: str
    assessment: Assessment


@paper_style()
def write_training_report(folder: Path) -> Path:
    """Returns the page's path."""
    assessment = RunFolder.read(folder, "train").record(LinkTrainingRecord).assessment
    model = LinkModel.from_folder(folder)
    rates_caption = f"Counted in {assessment.channel}, with 95% intervals. A symbol is one whole message."
    if assessment.coded:
        rates_caption += " The model was trained for a code, so without one it may well be worse than QAM."
    points_caption = "Points and decision regions." if model.uses == 1 else "The points in each channel use."
    sections = [
        Section(
            "Error rates without a code" if assessment.coded else "Error rates",
            [Plot("error_rates", _error_rates(assessment), rates_caption)],
        ),
        Section("Constellation", [Plot("constellation", _constellation(model), points_caption)]),
        Section("Training", [Table(("Setting", "Value"), [*model.record.items(), ("digest", model.digest)])]),
    ]
    if coded := assessment.coded:
        caption = (
            f"Packets of {coded.packet_bytes} bytes under {coded.code}, counted in {assessment.channel} with ideal "
            "timing and carrier, with 95% intervals."
        )
        sections.insert(0, Section("Packet error rates", [Plot("packet_error_rates", _packet_rates(coded), caption)]))
    return write_report(folder, f"Link model {model.name}", assessment.summary, sections, next_steps=_NEXT_STEPS)


def _packet_rates(coded: CodedAssessment) -> Figure:
    figure = new_figure()
    axes = figure.add_subplot(yscale="log", xlabel="$E_s/N_0$ per use (dB)", ylabel="Packet error rate")
    lines = [draw_curve(axes, coded.curve, "Learned", style=0)]
    if coded.standard:
        lines.append(draw_curve(axes, coded.standard, coded.standard.scheme, style=1))
    axes.axhline(COMPARED_PER, color=COLOURS[6], linestyle=":", zorder=1)
    figure.legend(handles=lines, loc="outside lower center", ncols=2, frameon=False)
    return figure


def _error_rates(assessment: Assessment) -> Figure:
    figure, curve = new_figure(height_in=3.0), assessment.curve
    axes = figure.add_subplot(yscale="log", xlabel="$E_s/N_0$ per use (dB)", ylabel="Error rate")
    lines = [draw_curve(axes, curve, "Learned, SER", style=0)]
    bit_rates = [count.bit_error_rate or math.nan for count in curve.counts]
    lines += axes.plot(curve.esn0_db, bit_rates, "s--", color=COLOURS[1], markersize=3, label="Learned, BER")
    if uncoded := assessment.uncoded:
        shown = [rate if LOWEST_SER / 10 < rate < 0.5 else math.nan for rate in uncoded.rates]
        lines += axes.plot(uncoded.esn0_db, shown, color=COLOURS[6], label=f"Uncoded {uncoded.scheme}, SER", zorder=1)
    axes.locator_params(axis="x", integer=True)
    figure.legend(handles=lines, loc="outside lower center", ncols=2, frameon=False)
    return figure


def _constellation(model: LinkModel) -> Figure:
    columns = min(model.uses, 4)
    rows = math.ceil(model.uses / columns)
    side_in = min(PAGE_IN / columns, 3.5)
    figure = new_figure(side_in * columns, side_in * rows)
    for use in range(model.uses):
        draw_constellation(figure.add_subplot(rows, columns, use + 1), model, use=use)
    return figure
