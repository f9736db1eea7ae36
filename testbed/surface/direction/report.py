"""The page of a `locate`, drawn from its folder."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure

from calibration.estimates import Real, decibels
from firmware_interface.errors import InputError
from firmware_interface.layout import SPEED_OF_LIGHT_M_S
from testbed.store.reports.page import Plot, Section, Table, write_report
from testbed.store.reports.style import COLOURS, PAGE_IN, new_figure, paper_style
from testbed.store.run_folder import RunFolder
from testbed.surface.direction import record
from testbed.surface.direction.echoes import AZIMUTHS_DEG, ELEVATIONS_DEG, WEAKEST_DB, PathMap, map_paths
from testbed.surface.direction.location import Location
from testbed.surface.direction.strongest_path import find_peaks
from testbed.surface.direction.wavefronts import Wavefronts, direction_at, separation_deg

_AZIMUTH, _ELEVATION = "Azimuth (°)", "Elevation (°)"


def write_location_report(path: Path) -> Path:
    folder = RunFolder.read(path, record.COMMAND)
    if not folder.finished:
        raise InputError(f"{path} holds an unfinished `locate`: run the same command with `--out {path}` to finish it")
    stored = folder.record(record.LocateRecord)
    settings, found, waves = stored.settings, stored.location, stored.wavefronts()
    readings = record.stored_readings(folder, stored.layout, np.array(stored.offsets_hz))
    paths = map_paths(readings, waves, found.place() if found else find_peaks(readings, waves)[0].place)
    sections = [_paths_section(paths, waves, settings.bandwidth_hz, is_trusted=found is not None)]
    if found:
        sweep = folder.table(record.SWEEP_FILE, numbers=["azimuth_deg", "elevation_deg", "power"])
        sections.insert(0, _location_section(found, settings, sweep))
    conditions = [
        ("Devices", stored.rig["backend"]),
        ("Panel", stored.layout),
        ("Receiver", settings.receiver),
        ("Transmitter", f"at {list(settings.tx_m)} m, each with a standard deviation of {settings.tx_error_m:g} m"),
        ("Band", f"{settings.bandwidth_hz / 1e6:g} MHz at {settings.frequency_hz / 1e6:g} MHz"),
        ("Searched", f"within {settings.within_deg:g}° of the panel's normal"),
        ("Patterns", f"{len(readings)}, with seed {settings.seed}"),
    ]
    sections.append(Section("Conditions", [Table(["Setting", "Value"], conditions)]))
    summary = found.summary() if found else f"No direction is given, because {stored.refusal}"
    return write_report(folder.path, "Where the receiver is", summary, sections, next_steps=_next_steps(found))


def _next_steps(found: Location | None) -> list[str]:
    if found is None:
        return [
            "Check with `ris-testbed search` that the panel is in the path, then locate again with a larger --budget."
        ]
    if found.position_m is None:
        direction = "[{:z.3f}, {:z.3f}, {:z.3f}]".format(*found.direction)
        place = f"set `rx_m` in the rig file's `[bench]` to {direction} times the receiver's distance in metres"
    else:
        place = "put `rx_m = [{:z.2f}, {:z.2f}, {:z.2f}]` in the rig file's `[bench]`".format(*found.position_m)
    return [
        "Look along this direction from the panel. If the receiver is not there, the path is an echo, or the panel's "
        "wiring or the transmitter's position is not as stated.",
        f"To focus the panel on the receiver, {place}, and use the pattern `bench`.",
    ]


def _location_section(found: Location, settings: record.LocateSettings, sweep: pd.DataFrame) -> Section:
    angles = "{:z.2f}° to {:z.2f}°".format
    low_m, high_m = found.range_interval_m
    ranges = "not resolved", f"beyond {low_m:.1f} m"
    if found.range_m is not None:
        ranges = f"{found.range_m:.2f} m", f"{low_m:.2f} to {high_m:.2f} m"
    estimates = [
        ("Azimuth, to the right", f"{found.azimuth_deg:z.2f}°", angles(*found.azimuth_interval_deg)),
        ("Elevation, upward", f"{found.elevation_deg:z.2f}°", angles(*found.elevation_interval_deg)),
        (
            "Direction (right, up, out)",
            "({:z.4f}, {:z.4f}, {:z.4f})".format(*found.direction),
            f"{found.cone_deg:.2f}°",
        ),
        ("Range", *ranges),
    ]
    accuracy = [
        ("Cramér-Rao bound: one path, a perfect panel and the meter's errors", f"{found.cramer_rao_deg:.2f}° rms"),
        ("This fit, with the room's echoes and the panel's faults", f"{found.readings_cone_deg:.2f}° at 95%"),
        (f"This fit, with {100 * settings.tx_error_m:g} cm of error in tx_m too", f"{found.cone_deg:.2f}° at 95%"),
    ]
    blocks: list[str | Table | Plot] = [Table(["Quantity", "Estimate", "95% interval"], estimates)]
    if found.sweep_deg:
        apart_deg = separation_deg(direction_at(*found.sweep_deg), found.direction)
        accuracy.append((f"The strongest of a sweep of {len(sweep)} beams", f"{apart_deg:.2f}° from the fit"))
    blocks.append(Table(["Method", "Error of direction"], accuracy))
    if found.sweep_deg:
        caption = "A beam sweep of the same budget. With two states, each beam has a mirror beam of the same power."
        blocks.append(Plot("sweep", _sweep_figure(sweep, found), caption))
    return Section("Direction and range", blocks)


def _paths_section(paths: PathMap, waves: Wavefronts, bandwidth_hz: float, is_trusted: bool) -> Section:
    across_deg, up_deg = np.degrees(waves.beamwidths)
    limits = (
        f"The panel separates paths that are about {across_deg:.0f}° apart in azimuth or {up_deg:.0f}° in elevation, "
        f"and less well away from its normal. A band of {bandwidth_hz / 1e6:g} MHz separates delays "
        f"{1e9 / bandwidth_hz:.0f} ns apart, which is {SPEED_OF_LIGHT_M_S / bandwidth_hz:.0f} m of path, so a small "
        "room's echoes all lie within the main path's width in delay. Delays count from the main path, since the "
        "radios share no clock: the range comes from the wavefront's curvature alone. Each echo is drawn as if it had "
        "bounced after the panel. One that bounced before it appears at another angle than its own, and paths that "
        "miss the panel do not appear."
    )
    caption = (
        "Power relative to the main path: on the left at each direction's strongest delay, and on the right at the "
        "strongest elevation. Only the numbered peaks are paths. The speckle around them falls with a larger budget."
    )
    if not is_trusted:
        caption = f"The fit was refused, so this only shows what the readings hold. {caption}"
    rows = [
        (
            number,
            round(path.azimuth_deg),
            round(path.elevation_deg),
            round(1e9 * path.delay_s),
            round(path.level_db),
        )
        for number, path in enumerate(paths.paths, 1)
    ]
    table = Table(["Path", _AZIMUTH, _ELEVATION, "Delay (ns)", "Level (dB)"], rows)
    figure = Plot("paths", _paths_figure(paths, is_trusted), caption)
    return Section("Paths by angle and delay", [figure, table, limits] if is_trusted else [figure, limits])


@paper_style()
def _paths_figure(paths: PathMap, is_trusted: bool) -> Figure:
    figure = new_figure(PAGE_IN, 2.9)
    by_angle, by_delay = figure.subplots(1, 2)
    _draw_map(by_angle, ELEVATIONS_DEG, paths.powers.max(axis=2), _ELEVATION)
    mesh = _draw_map(by_delay, 1e9 * paths.delays_s, paths.powers.max(axis=0).T, "Delay after the main path (ns)")
    for number, path in enumerate(paths.paths if is_trusted else [], 1):
        for axes, height in ((by_angle, path.elevation_deg), (by_delay, 1e9 * path.delay_s)):
            circle = {"boxstyle": "circle,pad=0.1", "facecolor": "white", "linewidth": 0.4}
            axes.text(path.azimuth_deg, height, str(number), ha="center", va="center", size=6.5, bbox=circle)
    figure.colorbar(mesh, ax=by_delay, label="Power (dB)")
    return figure


def _draw_map(axes: Axes, heights: Real, powers: Real, label: str) -> QuadMesh:
    axes.set(xlabel=_AZIMUTH, ylabel=label)
    axes.grid(False)
    return axes.pcolormesh(AZIMUTHS_DEG, heights, decibels(powers), vmin=WEAKEST_DB, vmax=0, rasterized=True)


@paper_style()
def _sweep_figure(sweep: pd.DataFrame, found: Location) -> Figure:
    figure = new_figure(4.2, 3.2)
    axes = figure.subplots()
    levels_db = 10 * np.log10(sweep["power"] / sweep["power"].max())
    dots = axes.scatter(sweep["azimuth_deg"], sweep["elevation_deg"], c=levels_db, s=30, vmin=-25, vmax=0)
    strongest = sweep.loc[sweep["power"].idxmax()]
    azimuth_deg, elevation_deg = strongest[["azimuth_deg", "elevation_deg"]].to_numpy(float)
    axes.plot(azimuth_deg, elevation_deg, "ko", markersize=9, fillstyle="none", label="Strongest beam")
    axes.plot(found.azimuth_deg, found.elevation_deg, "+", markersize=16, color=COLOURS[0], label="Fit")
    axes.set(xlabel=_AZIMUTH, ylabel=_ELEVATION)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.colorbar(dots, ax=axes, label="Power (dB)")
    return figure
