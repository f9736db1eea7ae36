"""The report of a search or of a comparison, built from its folder alone."""

import math
from pathlib import Path

from calibration.channel_fit import ChannelFit
from calibration.channel_fit.aperture import Aperture
from calibration.channel_fit.directions import receiver_angles_deg, strongest_directions
from calibration.reading_units import unit_named
from firmware_interface.errors import InputError
from testbed.store.own_code import CodeRecord
from testbed.store.reports.page import Plot, Section, Source, Table, write_report
from testbed.store.run_folder import RunFolder
from testbed.surface.search import objective_report, plots
from testbed.surface.search.compare import COMMAND, SEARCHES_FOLDER, Comparison, load_comparison
from testbed.surface.search.files import READINGS_FILE, read_sources
from testbed.surface.search.result import SearchResult, load_search
from testbed.surface.search.settings import SearchSettings

LEAST_PATH_SHARE = 0.25
"""A path with less of the power does not stand out, and the page gives it no angles."""
_EACH_POINT = "Each point is a separate search, judged on fresh readings within its budget. Bars are 95% intervals."
_RESUME = "Run the same command with this folder as --out, which goes on where it stopped."


def write_search_report(folder: str | Path) -> Path:
    """Write `report.html` and `figures/` into a folder that `search_pattern` or `compare_methods` filled."""
    folder = Path(folder).expanduser()
    if (stored := RunFolder.read(folder, "search", COMMAND)).command == COMMAND:
        comparison = load_comparison(folder)
        summary = _comparison_finding(comparison) + ("" if stored.finished else " The comparison is unfinished.")
        codes = {name: code for start in stored.starts for name, code in start.code.items()}
        sections = [_comparison_section(comparison), _settings_section(comparison.results[0], alone=False)]
        sections += code_sections(folder, codes)
        steps = [] if stored.finished else [_RESUME]
        steps += [
            f"To use a pattern, give its search's folder under {SEARCHES_FOLDER}/ as --pattern.",
            "This is one channel. `ris-testbed benchmark` compares the methods over many simulated rooms.",
        ]
        return write_report(folder, "RIS search methods compared", summary, sections, next_steps=steps)
    result = load_search(folder)
    if result.gain and not result.readings:
        raise InputError(f"{folder / READINGS_FILE} is missing or empty, and the report shows its readings: restore it")
    codes = {result.settings.method: result.settings.code} if result.settings.code else {}
    if (aim := result.settings.objective) and aim.code:
        codes[f"the objective {aim.name}"] = aim.code
    sections = [*search_sections(result), *code_sections(folder, codes)]
    return write_report(folder, "RIS pattern search", _search_finding(result), sections, next_steps=_next_steps(result))


def _search_finding(result: SearchResult) -> str:
    """The search's summary as whole sentences. Without an objective, that summary starts with a bare gain."""
    is_bare = result.gain is not None and not (result.settings.objective and result.outcomes)
    return f"The pattern found gives {result.summary()}" if is_bare else result.summary()


def _next_steps(result: SearchResult) -> list[str]:
    if result.gain is None:
        return [f"Remove the cause that is named above. {_RESUME}"]
    use = "To use the pattern, give this folder's path as --pattern, or as `pattern` in an experiment's `[grid]`."
    if result.converged is False:
        return ["For more gain, search again with a larger --budget, and with this folder as --start.", use]
    return [use, "If an antenna moves, search again with this folder as --start, which needs fewer readings."]


def _comparison_finding(comparison: Comparison) -> str:
    """Which method did best, at the largest budget at which a search stated a result."""
    stated = [result for result in comparison.results if result.gain]
    if not stated:
        return "No search has stated a result."
    budget = max(result.settings.budget for result in stated)
    sign = 1 if stated[0].settings.minimise and not stated[0].settings.objective else -1
    best, *others = sorted(
        (result for result in stated if result.settings.budget == budget), key=lambda each: sign * plots.merit(each)[0]
    )
    finding = f"With a budget of {budget} readings, {best.settings.method} did best, at {best.merit}"
    finding += f" by the objective {aim.name}." if (aim := best.settings.objective) else " over a plain reflector."
    if others:
        (value, margin), (next_value, next_margin) = plots.merit(best), plots.merit(others[0])
        is_close = abs(value - next_value) <= math.hypot(margin, next_margin)
        finding += f" Next is {others[0].settings.method}, at {others[0].merit}"
        finding += ", which these readings cannot tell from it." if is_close else "."
    for place, result in enumerate(others[1:], 3):
        if result.settings.code:
            finding += f" Your {result.settings.method} is number {place} of {len(others) + 1}, at {result.merit}."
    return finding


def _pattern_in_hex(result: SearchResult) -> list[str | Source]:
    layout = result.settings.layout
    bits = "1 bit" if layout.bits == 1 else f"{layout.bits} bits"
    caption = (
        f"The pattern in hex, row after row from the top left, with {bits} to an element. "
        "It can be given as --pattern, or as an experiment's `pattern`."
    )
    program = "found = testbed.load_search(folder)\nrig.panel.set_pattern(found.pattern)"
    return [
        Source(layout.pattern_to_hex(result.pattern), caption),
        "The folder is safer to hand on than the hex. It is checked against the panel and the carrier, and converted "
        "if a profile later corrects the panel's wiring.",
        Source(program, "In Python, with this folder's path and an open rig:"),
    ]


def code_sections(folder: Path, codes: dict[str, CodeRecord]) -> list[Section]:
    """A section with the kept source of the user's functions, if there are any. `codes` has them by the names shown."""
    blocks: list[str | Source] = []
    for name, code in codes.items():
        blocks += [Source(text, f"{name}: {file}") for file, text in read_sources(folder, code).items()]
        if code.missing:
            blocks.append(f"{name} also used {', '.join(code.missing)}, which could not be kept.")
    return [Section("Your code", blocks)] if blocks else []


def search_sections(result: SearchResult) -> list[Section]:
    name = "The best pattern read before the search stopped" if result.stopped else "The pattern found"
    key = " ON elements are blue." if result.settings.layout.states == 2 else ""
    pattern = Plot("pattern", plots.plot_pattern(result), f"{name}, seen from the front.{key}")
    sections = [Section("Pattern", [pattern, *(_pattern_in_hex(result) if result.readings else [])])]
    if (aim := result.settings.objective) and result.outcomes:
        sections.insert(0, objective_report.objective_section(result, aim))
    if result.readings:
        figure = objective_report.plot_scores(result, aim) if aim else plots.plot_convergence(result)
        sections.append(Section("Convergence", [Plot("convergence", figure, "Every reading, in the order taken.")]))
    if aim and result.outcomes:
        sections.append(objective_report.levels_section(result, aim))
    if result.channel:
        sections.append(_directions_section(result.channel, result.settings))
    if result.notes:
        sections.append(Section("The method's notes", [Table(("Name", "Value"), list(result.notes.items()))]))
    if result.rejected:
        rows = [
            (n, f"{reading.power:g}", reading.fault) for n, reading in enumerate(result.readings, 1) if reading.fault
        ]
        sections.append(Section("Rejected readings", [Table(("Reading", "Power", "Fault"), rows, "None was used.")]))
    return [*sections, _settings_section(result, alone=True)]


def _comparison_section(comparison: Comparison) -> Section:
    title = "Score against readings" if comparison.results[0].settings.objective else "Gain against readings"
    figure = Plot("comparison", plots.plot_comparison(comparison), f"{title}. {_EACH_POINT}")
    header, *rows = comparison.table()
    caption = f"{comparison.measured}, with its 95% interval. A codebook may need less than its budget."
    unfinished = [f"{r.settings.method}, {r.settings.budget}: {r.stopped}" for r in comparison.results if r.stopped]
    return Section(title, [figure, Table(header, rows, caption), *unfinished, *comparison.warnings()])


def _directions_section(channel: ChannelFit, settings: SearchSettings) -> Section:
    if not Aperture(settings.layout, settings.frequency_hz).has_directions:
        why = "None are stated: these tiles do not form one flat sheet, so each sees the antennas in other directions."
        return Section("Inferred directions", [why])
    directions = strongest_directions(channel, settings.layout, settings.frequency_hz)
    rows = [(n, f"{d.tilt_right:+z.2f}", f"{d.tilt_up:+z.2f}", f"{d.share:.0%}") for n, d in enumerate(directions, 1)]
    blocks: list[str | Table | Plot] = [
        "A path's tilt says how far the panel must turn it from the mirror direction, which is zero. It is the sum of "
        "the direction cosines towards the two antennas. Weak paths are uncertain after few readings. On a panel with "
        "two states, a tilt and its opposite give almost the same powers.",
        Plot(
            "directions",
            plots.plot_directions(channel, settings, directions),
            "The share of the power that each tilt carries.",
        ),
        Table(("Path", "Tilt to the right", "Tilt upward", "Share of the power"), rows),
    ]
    if settings.block != (1, 1):
        blocks.append("Elements switched in blocks, so the readings say little about tilts finer than a block allows.")
    elif directions[0].share < LEAST_PATH_SHARE:
        blocks.append("No path stands out: the room scatters strongly, or the panel is not wired as its layout says.")
    elif settings.bench and (
        angles := receiver_angles_deg(directions[0], settings.bench, settings.layout, settings.frequency_hz)
    ):
        blocks.append(
            f"With the transmitter where `[bench]` puts it, path 1 leaves the panel at {angles[0]:+z.0f}° azimuth "
            f"(positive to the right) and {angles[1]:+z.0f}° elevation."
        )
    return Section("Inferred directions", blocks)


def _settings_section(result: SearchResult, alone: bool) -> Section:
    """`alone` adds the method and the budget, in which the searches of a comparison differ."""
    settings, rig, aim = result.settings, result.rig or {}, result.settings.objective
    rows: list[tuple[str, object]] = [("Devices", rig.get("backend", "the caller's own measure function"))]
    if aim and aim.receivers:
        rows.append(("Read at", ", ".join(aim.receivers)))
    elif receiver := rig.get("analyser") or rig.get("using", {}).get("rx"):
        rows.append(("Read at", receiver))
    power_aim = "least power" if settings.minimise else "most power"
    rows += [
        ("Readings", _kind_of_readings(result)),
        ("Aim", f"the objective {aim.name}" if aim else power_aim),
        ("Carrier", f"{settings.frequency_hz / 1e9:g} GHz"),
        ("Panel", str(settings.layout)),
        ("Switched as one", f"{settings.block[0]} × {settings.block[1]} elements"),
        ("Started from", "an earlier result" if settings.warm_start else "nothing"),
        ("Seed", settings.seed),
    ]
    if alone:
        budget = f"{settings.budget} readings"
        if settings.least_readings:
            budget = f"none given, so it took {len(result.readings)} of at most {budget}"
        rows += [("Method", settings.method), ("Budget", budget)]
    return Section("Settings", [Table(("Setting", "Value"), rows)])


def _kind_of_readings(result: SearchResult) -> str:
    if not result.tones:
        return unit_named(result.settings.unit).readings
    if (aim := result.settings.objective) and not aim.is_band:
        return "a complex channel for each receiver"
    return f"complex channels, at {result.tones} tone(s)"
