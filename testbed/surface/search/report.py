"""The report of a search or of a comparison, built from its folder alone."""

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
from testbed.surface.search.compare import COMMAND, Comparison, load_comparison
from testbed.surface.search.result import READINGS_FILE, SearchResult, SearchSettings, load_search, read_sources


def write_search_report(folder: str | Path) -> Path:
    """Write `report.html` and `figures/` into a folder that `search_pattern` or `compare_methods` filled."""
    folder = Path(folder).expanduser()
    if (stored := RunFolder.read(folder, "search", COMMAND)).command == COMMAND:
        comparison = load_comparison(folder)
        summary = "Each point is a separate search, whose gain comes from fresh readings within its budget."
        summary += "" if stored.finished else " The comparison is unfinished."
        codes = {name: code for start in stored.starts for name, code in start.code.items()}
        sections = [_comparison_section(comparison), _settings_section(comparison.results[0], alone=False)]
        return write_report(folder, "RIS search methods compared", summary, [*sections, *code_sections(folder, codes)])
    result = load_search(folder)
    if result.gain and not result.readings:
        raise InputError(f"{folder / READINGS_FILE} is missing or empty, and the report shows its readings: restore it")
    codes = {result.settings.method: result.settings.code} if result.settings.code else {}
    if (aim := result.settings.objective) and aim.code:
        codes[f"the objective {aim.name}"] = aim.code
    sections = [*search_sections(result), *code_sections(folder, codes)]
    return write_report(folder, "RIS pattern search", result.summary(), sections)


def code_sections(folder: Path, codes: dict[str, CodeRecord]) -> list[Section]:
    """Of the user's functions, by the names shown."""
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
    sections = [Section("Pattern", [pattern])]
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
    figure = Plot("comparison", plots.plot_comparison(comparison), f"{title}. Bars are 95% intervals.")
    header, *rows = comparison.table()
    caption = f"{comparison.measured}, with its 95% interval. A codebook may need less than its budget."
    unfinished = [f"{r.settings.method}, {r.settings.budget}: {r.stopped}" for r in comparison.results if r.stopped]
    return Section(title, [figure, Table(header, rows, caption), *unfinished, *comparison.warnings()])


def _directions_section(channel: ChannelFit, settings: SearchSettings) -> Section:
    if not Aperture(settings.layout, settings.frequency_hz).has_directions:
        why = "None are stated: these tiles do not form one flat sheet, so each sees the antennas in other directions."
        return Section("Inferred directions", [why])
    directions = strongest_directions(channel, settings.layout, settings.frequency_hz)
    rows = [(n, f"{d.tilt_right:+.2f}", f"{d.tilt_up:+.2f}", f"{d.share:.0%}") for n, d in enumerate(directions, 1)]
    blocks: list[str | Table | Plot] = [
        "A path's tilt is the sum of the direction cosines of its two legs: zero is the mirror direction. Weak paths "
        "are tentative after few readings. With two states, powers hardly tell a tilt from its opposite.",
        Plot("directions", plots.plot_directions(channel, settings, directions), "Directions in the fitted channel."),
        Table(("Path", "Tilt to the right", "Tilt upward", "Share of the power"), rows),
    ]
    if settings.block != (1, 1):
        blocks.append("Elements switched in blocks, so the readings say little about tilts finer than a block allows.")
    elif directions[0].share < 0.25:
        blocks.append("No path stands out: the room scatters strongly, or the panel is not wired as its layout says.")
    elif settings.bench and (
        angles := receiver_angles_deg(directions[0], settings.bench, settings.layout, settings.frequency_hz)
    ):
        blocks.append(
            f"With the transmitter where [bench] puts it, path 1 leaves the panel at {angles[0]:+.0f}° azimuth "
            f"(positive to the right) and {angles[1]:+.0f}° elevation."
        )
    return Section("Inferred directions", blocks)


def _settings_section(result: SearchResult, alone: bool) -> Section:
    settings, layout = result.settings, result.settings.layout
    rows = [
        ("Devices", (result.rig or {}).get("backend", "the caller's own measure function")),
        (
            "Readings",
            f"complex channels, at {result.tones} tone(s)" if result.tones else unit_named(settings.unit).readings,
        ),
        ("Aim", "least power" if settings.minimise else "most power"),
        ("Carrier", f"{settings.frequency_hz / 1e9:g} GHz"),
        ("Panel", str(layout)),
        ("Switched as one", f"{settings.block[0]} × {settings.block[1]} elements"),
        ("Started from", "an earlier result" if settings.warm_start else "nothing"),
        ("Seed", settings.seed),
    ]
    if aim := settings.objective:
        rows[2] = ("Aim", f"the objective {aim.name}")
        if not aim.is_band and result.tones:
            rows[1] = ("Readings", "a complex channel for each receiver")
    if aim and aim.receivers:
        rows.insert(1, ("Read at", ", ".join(aim.receivers)))
    elif receiver := (result.rig or {}).get("analyser") or (result.rig or {}).get("using", {}).get("rx"):
        rows.insert(1, ("Read at", receiver))
    if alone:
        rows += [("Method", settings.method), ("Budget", f"{settings.budget} readings")]
    return Section("Settings", [Table(("Setting", "Value"), rows)])
