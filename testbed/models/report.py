"""The report that `ris-testbed train` leaves beside a model: counted error rates, against QAM."""

import math
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.special import ndtri

from testbed.folders import write_atomically
from testbed.models.error_rate import Distortion, SymbolErrors, symbol_error_rate
from testbed.models.link_model import LinkModel
from testbed.models.plots import draw_constellation
from testbed.models.standard import STANDARD_BITS, load_model
from testbed.progress import Progress, no_progress
from testbed.reports.page import Plot, Section, Table, write_report
from testbed.reports.style import COLOURS, PAGE_IN, new_figure, paper_style
from testbed.statistics import qam_symbol_error_rate

CURVE_FILE = "error_rates.csv"
COMPARED_SER = 1e-3
_ERRORS, _MOST_SYMBOLS, _LOWEST_SER = 4000, 4_000_000, 1e-4
_ESN0_DB = range(-12, 61)
_STEEP_FROM_DB = 10
"""Below this, noise alone can make a curve as flat as an error floor."""


@dataclass(frozen=True)
class Assessment:
    model: LinkModel
    channel: str
    curve: dict[int, SymbolErrors]
    """By Es/N0 in dB."""
    uncoded_name: str | None
    """The standard scheme with the same bits per use, if there is one."""
    uncoded_curve: dict[int, float]
    """The chance that it errs in any of a message's uses."""

    @property
    def needed_esn0_db(self) -> float:
        return _crossing_db({esn0_db: count.rate for esn0_db, count in self.curve.items()})

    @property
    def gain_db(self) -> float:
        """Over uncoded signalling, at SER 1e-3. NaN if there is none of this rate, or if either never gets there."""
        return _crossing_db(self.uncoded_curve) - self.needed_esn0_db

    @property
    def summary(self) -> str:
        model = self.model
        text = f"{model.name} sends {2**model.bits} messages in {model.uses} use{'s' * (model.uses > 1)}. "
        if math.isnan(self.needed_esn0_db):
            return f"{text}In {self.channel}, its SER does not fall to 1e-3."
        count = self.curve[math.floor(self.needed_esn0_db)]
        ber = COMPARED_SER * count.bit_error_rate / count.rate
        text += f"In {self.channel}, it reaches SER 1e-3 and BER {ber:.1e} at Es/N0 {self.needed_esn0_db:.2f} dB"
        if self.uncoded_name is None:
            return f"{text}."
        if math.isnan(self.gain_db):
            return f"{text}. Uncoded {self.uncoded_name} never does."
        return f"{text}, a gain of {self.gain_db:+.2f} dB over uncoded {self.uncoded_name}."


def assess(
    model: LinkModel, seed: int = 0, distort: Distortion | None = None, progress: Progress = no_progress
) -> Assessment:
    """Count the model's errors against SNR. QAM's are theory in white noise, and counted behind `distort`."""
    curve = _counted_curve(model, seed, distort, progress)
    name = next((name for name, bits in STANDARD_BITS.items() if bits * model.uses == model.bits), None)
    per_use = {}
    if name and distort:
        per_use = {db: count.rate for db, count in _counted_curve(load_model(name), seed, distort, progress).items()}
    elif name:
        per_use = {db: float(qam_symbol_error_rate(db, STANDARD_BITS[name])) for db in _ESN0_DB}
    uncoded = {db: 1 - (1 - rate) ** model.uses for db, rate in per_use.items()}
    return Assessment(model, "white noise with the impairments" if distort else "white noise", curve, name, uncoded)


def _counted_curve(
    model: LinkModel, seed: int, distort: Distortion | None, progress: Progress
) -> dict[int, SymbolErrors]:
    """At every whole dB, from where half the messages are wrong down to SER 1e-4 or an error floor."""
    curve: dict[int, SymbolErrors] = {}
    task, most_symbols = f"Counting the errors of {model.name}", _MOST_SYMBOLS // (4 * model.uses if distort else 1)
    for number, esn0_db in enumerate(_ESN0_DB):
        count = symbol_error_rate(model, esn0_db, most_symbols, seed + number, stop_at_errors=_ERRORS, distort=distort)
        if count.rate < 0.5 or esn0_db == _ESN0_DB[-1]:
            curve[esn0_db] = count
        has_floor = esn0_db - 5 in curve and count.rate > 0.7 * curve[esn0_db - 5].rate
        if count.rate < _LOWEST_SER or (has_floor and esn0_db >= _STEEP_FROM_DB):
            break
        progress(task, number + 1, len(_ESN0_DB))
    progress(task, len(_ESN0_DB), len(_ESN0_DB))
    return curve


def _crossing_db(curve: dict[int, float]) -> float:
    """Where `curve` first falls to SER 1e-3, or NaN. As inverse Q in dB, such curves are all but straight."""
    for (before_db, before), (after_db, after) in pairwise(curve.items()):
        if before > COMPARED_SER >= after > 0:
            start, wanted, end = np.log(-ndtri([before, COMPARED_SER, after]))
            return float(np.interp(wanted, [start, end], [before_db, after_db]))
    return math.nan


def write_model_report(assessment: Assessment, folder: Path) -> Path:
    model = assessment.model
    lines = ["esn0_db,symbols,symbol_errors,bit_errors,ser,ser_low,ser_high,ber"]
    for esn0_db, count in assessment.curve.items():
        rates = (f"{rate:.6g}" for rate in (count.rate, *count.interval, count.bit_error_rate))
        lines.append(",".join(map(str, (esn0_db, count.trials, count.errors, count.bit_errors, *rates))))
    write_atomically(folder / CURVE_FILE, "\n".join([*lines, ""]).encode())
    with paper_style():
        rates_caption = f"Counted in {assessment.channel}, with 95% intervals. A symbol is one whole message."
        plots = [Plot("error_rates", _error_rates(assessment), rates_caption)]
        points_caption = "Points and decision regions." if model.uses == 1 else "The points in each channel use."
        plots.append(Plot("constellation", _constellation(model), points_caption))
    record = Table(("Setting", "Value"), [*model.record.items(), ("digest", model.digest)])
    sections = [Section("Error rates", plots[:1]), Section("Constellation", plots[1:]), Section("Training", [record])]
    return write_report(folder, f"Link model {model.name}", assessment.summary, sections)


def _error_rates(assessment: Assessment) -> Figure:
    figure = new_figure()
    axes = figure.add_subplot(yscale="log", xlabel="$E_s/N_0$ per use (dB)", ylabel="Error rate")
    counted = {esn0_db: count for esn0_db, count in assessment.curve.items() if count.errors}
    esn0_db, rates = list(counted), np.array([count.rate for count in counted.values()])
    spread = abs(np.transpose([count.interval for count in counted.values()]) - rates)
    axes.errorbar(esn0_db, rates, spread, marker="o", mfc="none", label="Learned, SER")
    axes.plot(esn0_db, [count.bit_error_rate for count in counted.values()], "s--", mfc="none", label="Learned, BER")
    if assessment.uncoded_name:
        uncoded = {db: rate for db, rate in assessment.uncoded_curve.items() if _LOWEST_SER / 3 < rate < 0.5}
        label = f"Uncoded {assessment.uncoded_name}, SER"
        axes.plot(list(uncoded), list(uncoded.values()), color=COLOURS[6], label=label, zorder=1)
    axes.legend()
    return figure


def _constellation(model: LinkModel) -> Figure:
    columns = min(model.uses, 4)
    rows = math.ceil(model.uses / columns)
    side_in = min(PAGE_IN / columns, 3.5)
    figure = new_figure(side_in * columns, side_in * rows)
    for use in range(model.uses):
        draw_constellation(figure.add_subplot(rows, columns, use + 1), model, use=use)
    return figure
