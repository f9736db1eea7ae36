"""The tables and the page of a calibration's folder or a twin's, from its record alone."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from calibration.profile import Profile
from testbed.apps.calibrate import plots
from testbed.apps.calibrate.findings import findings, left_out_rows
from testbed.apps.calibrate.record import (
    CORRECTED_RIG_FILE,
    PROFILE_FILE,
    TWIN_RIG_FILE,
    CalibrationRecord,
    Trial,
    TwinRecord,
)
from testbed.store.folders import write_atomically
from testbed.store.reports.page import Plot, Section, Table, write_report
from testbed.store.run_folder import RunFolder
from testbed.store.tables import csv_blocks, write_rows


def write_calibration_report(folder: str | Path) -> Path:
    """Write the page, its figures and the tables from the folder's record. Returns the page's path."""
    folder = Path(folder)
    record = RunFolder.read(folder, "calibrate").record(CalibrationRecord)
    profile = record.profile.of_radio(record.radio)
    _write_tables(profile, folder)
    dates = {routine: f"{date:%Y-%m-%d %H:%M}" for routine, date in profile.measured_at.items()}
    rows = [(row.quantity, row.text, dates.get(row.routine, "")) for row in findings(profile)]
    rows += [(*row, "") for row in left_out_rows(record.left_out)]
    devices = [(role, *msgspec.structs.astuple(info)) for role, info in profile.devices.infos.items()]
    sections = [
        Section(
            "Findings", [Table(("Quantity", "Result", "Measured (UTC)"), rows, "Each ± is half of a 95% interval.")]
        ),
        Section("64-QAM before and after", list(_trial_blocks(record.trials))),
        Section("Radios", list(_radio_plots(profile))),
        Section("Panel", list(_panel_plots(profile))),
        Section(
            "Devices",
            [
                Table(("Role", "Model", "Serial number", "Backend"), devices),
                f"SHA-256 of this profile: {record.profile.digest}",
            ],
        ),
    ]
    how = (
        f"with {profile.setup.analyser}"
        if profile.setup.analyser
        else f"and {profile.setup.sample_rate_hz / 1e6:g} MS/s"
    )
    if record.radio and not profile.setup.analyser:
        how += f", with {record.radio} as {'tx' if record.radio in record.profile.transmitters else 'rx'}"
    summary = (
        f"Calibrated at {profile.setup.frequency_hz / 1e9:g} GHz {how}, on "
        f'{record.rig["backend"]} devices. A rig file with profile = "path/to/{PROFILE_FILE}" applies the corrections.'
    )
    return write_report(folder, "Calibration", summary, [section for section in sections if section.blocks])


def write_twin_report(folder: str | Path) -> Path:
    """Write the page and, if costs were found, their figure and table. Returns the page's path."""
    folder = Path(folder)
    record = RunFolder.read(folder, "twin").record(TwinRecord)
    rig_files = [
        (TWIN_RIG_FILE, "The bench with no profile"),
        (CORRECTED_RIG_FILE, "The bench whose rig file names the profile. Train on this if you will deploy that way"),
    ]
    sections = [Section("Rigs", [Table(("Give to --rig", "Behaves like"), rig_files), *record.notes])]
    summary = (
        f"Simulated at {record.setup.frequency_hz / 1e9:g} GHz, from the profile with SHA-256 "
        f"{record.profile_sha256[:12]}."
    )
    if costs := record.costs:
        write_rows(folder / "results.csv", msgspec.to_builtins(costs.every))
        caption = (
            f"At tx gain {record.setup.tx_gain_db:g} dB, to about 0.1 dB. Blue: each alone, on ideal radios. Together, "
            "they can cost more than their sum."
        )
        table = Table(("Impairment", "Cost"), [(cost.cause, str(cost)) for cost in costs.every])
        sections.append(
            Section("What each impairment costs", [Plot("costs", plots.costs_figure(costs), caption), table])
        )
        summary += (
            f" With ideal radios, {costs.scheme} needs an Es/N0 of {costs.ideal_esn0_db:.1f} dB for a symbol error "
            f"rate of {costs.ser:g}."
        )
    return write_report(folder, "Twin", summary, sections)


def _write_tables(profile: Profile, folder: Path) -> None:
    rows = [
        {
            "routine": row.routine,
            "quantity": row.quantity,
            "value": row.estimate and row.estimate.value,
            "margin": row.estimate and row.estimate.margin,
            "unit": row.unit,
            "note": row.note,
        }
        for row in findings(profile)
    ]
    write_rows(folder / "results.csv", rows)
    if elements := profile.elements:
        state = np.select([elements.dead(), elements.undecided()], ["dead", "undecided"], "live")
        by_command = {name: getattr(elements, name) for name in ("real", "imag", "real_margins", "imag_margins")}
        by_command["state"] = state
        columns: dict[str, Any] = dict(zip(("row", "column"), np.indices(state.shape), strict=True))
        columns |= {name: profile.from_front(np.array(values)) for name, values in by_command.items()}
        if profile.layout.tiles:
            columns["tile"] = np.empty(state.shape, int)
            for number, block in enumerate(profile.layout.tile_blocks(), 1):
                columns["tile"][block] = number
        write_atomically(
            folder / "elements.csv", b"".join(csv_blocks({name: cells.ravel() for name, cells in columns.items()}))
        )


def _trial_blocks(trials: list[Trial]) -> Iterator[Table | Plot]:
    if trials:
        caption = "Across the rig itself. Es/N0 is the modem's, so it counts distortion as noise."
        yield Table(("Rig", "Result"), [(trial.label, str(trial)) for trial in trials], caption)
        yield Plot("before-after", plots.constellations_figure(trials), "Symbols after the modem's equaliser.")


def _radio_plots(profile: Profile) -> Iterator[Plot]:
    rate_hz = profile.setup.sample_rate_hz
    if profile.iq:
        caption = "One tone, with the receiver tuned off the carrier so that each fault has a line of its own."
        yield Plot("spectrum", plots.spectrum_figure(profile.iq, rate_hz), caption)
    if profile.gains:
        caption = "Shaded: 95% intervals. A curve ends where the tone is too weak to read, or the rig allows no more."
        yield Plot("gains", plots.gains_figure(profile.gains), caption)
    if profile.phase_noise:
        yield Plot("phase-noise", plots.phase_noise_figure(profile.phase_noise, rate_hz), "Of both LOs together.")
    if profile.drift:
        yield Plot("drift", plots.drift_figure(profile.drift), "The transmitter's clock against the receiver's.")


def _panel_plots(profile: Profile) -> Iterator[Plot]:
    if profile.elements:
        caption = "Each element's response, seen from the front. × is dead, and ? too faint to tell."
        yield Plot("panel", plots.panel_figure(profile), caption)
    if profile.contrast:
        caption = "Contrast is the field that the panel switches. The best pattern's power also has the room's part."
        yield Plot("contrast", plots.contrast_figure(profile.contrast), caption)
