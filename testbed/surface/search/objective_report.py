"""The part of a search's report that shows its objective, and each receiver's or tone's result."""

import numpy as np
from matplotlib.figure import Figure

from calibration.estimates import Real
from testbed.store.reports.page import Plot, Section, Table
from testbed.store.reports.style import literal, new_figure, paper_style
from testbed.surface.objectives.named import LEAST_POWER
from testbed.surface.search.aim import Aim
from testbed.surface.search.outcomes import MOST_RECEIVERS_NAMED, STAGE_NAMES
from testbed.surface.search.plots import POWER_LABEL, STAGE_COLOURS, STAGE_MARKERS, draw_readings
from testbed.surface.search.result import SearchResult


def objective_section(result: SearchResult, aim: Aim) -> Section:
    scores = [(STAGE_NAMES[stage], str(outcome.score)) for stage, outcome in result.outcomes.items()]
    caption = "From fresh readings, with 95% intervals."
    if "narrowband" in result.outcomes:
        caption += " The narrowband choice is the pattern with the most power at the carrier in the same fit."
    plot = Plot("levels", plot_levels(result, aim), f"Each {_kind(aim)}'s level with each pattern.")
    return Section("Objective", [Table(("Pattern", aim.name), scores, caption), plot, *_noise_remark(result, aim)])


def levels_section(result: SearchResult, aim: Aim) -> Section:
    found = result.outcomes["found"]
    names = [f"{offset_hz / 1e6:+.2f} MHz" for offset_hz in aim.offsets_hz] or aim.labels(len(found.powers))
    columns = [[f"{level:z.1f}" for level in _levels_db(result, each.powers)] for each in result.outcomes.values()]
    header = (_kind(aim).capitalize(), *(STAGE_NAMES[stage] for stage in result.outcomes), "Gain of the pattern found")
    rows = list(zip(names, *columns, map(str, found.gains), strict=True))
    caption = f"{_level_label(result)}. The gain is over the plain reflector, with its 95% interval."
    return Section(f"Each {_kind(aim)}", [Table(header, rows, caption)])


@paper_style()
def plot_levels(result: SearchResult, aim: Aim) -> Figure:
    figure, count = new_figure(), len(result.powers)
    axes, places = figure.subplots(), np.array(aim.offsets_hz) / 1e6 if aim.offsets_hz else np.arange(1, count + 1)
    are_named = not aim.is_band and count <= MOST_RECEIVERS_NAMED
    for stage, outcome in result.outcomes.items():
        levels_db, style = _levels_db(result, outcome.powers), "-" if aim.is_band else STAGE_MARKERS[stage]
        axes.plot(places, levels_db, style, color=STAGE_COLOURS[stage], label=STAGE_NAMES[stage], markersize=6)
    if are_named:
        axes.set_xticks(places, map(literal, aim.labels(count)))
        axes.set_xlim(0.5, count + 0.5)
    else:
        axes.set_xlabel("Offset from the carrier (MHz)" if aim.offsets_hz else _kind(aim).capitalize())
    axes.set_ylabel(_level_label(result))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


@paper_style()
def plot_scores(result: SearchResult, aim: Aim) -> Figure:
    scores = np.array([reading.score for reading in result.readings])
    figure = new_figure()
    axes = figure.subplots()
    draw_readings(axes, result, scores)
    axes.set(xlabel="Reading", ylabel=literal(aim.axis_label()))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def _kind(aim: Aim) -> str:
    return "tone" if aim.is_band else "receiver"


def _levels_db(result: SearchResult, powers: Real) -> Real:
    return 10 * np.log10(np.maximum(powers / np.array(result.noise_power or 1.0), LEAST_POWER))


def _level_label(result: SearchResult) -> str:
    return "SNR (dB)" if result.noise_power else POWER_LABEL


def _noise_remark(result: SearchResult, aim: Aim) -> list[str]:
    if not result.noise_power:
        return []
    levels = ", ".join(f"{10 * np.log10(power):.1f}" for power in result.noise_power[:MOST_RECEIVERS_NAMED])
    more = ", …" if len(result.noise_power) > MOST_RECEIVERS_NAMED else ""
    origin = "was stated as" if aim.noise_power else "across the band was measured with the transmitter silent:"
    return [f"The noise power {origin} {levels}{more} dB, on the scale of the readings."]
