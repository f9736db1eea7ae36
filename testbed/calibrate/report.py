"""A calibration's folder: the profile, its record, two tables and a report."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from calibration.profile import Profile
from firmware_interface.errors import InputError
from testbed.calibrate import plots
from testbed.calibrate.comparison import Trial
from testbed.calibrate.findings import findings
from testbed.folders import write_atomically
from testbed.reports.page import Plot, Section, Table, write_report
from testbed.tables import csv_blocks, csv_text

PROFILE_FILE, RECORD_FILE = "profile.json", "calibration.json"
VERSION = 1


class CalibrationRecord(msgspec.Struct, kw_only=True):
    kind: str = "calibration"
    version: int = VERSION
    routines: list[str]
    """Those run this time. The profile may keep others from an earlier calibration."""
    seed: int
    rig: dict[str, Any]
    """`Rig.describe`."""
    versions: dict[str, str]
    profile: Profile
    """As measured. A later calibration replaces the folder's profile.json, if a rig file names that."""
    trials: list[Trial] = []

    def save(self, folder: Path) -> None:
        write_atomically(folder / RECORD_FILE, msgspec.json.encode(self))

    @classmethod
    def read(cls, folder: Path) -> "CalibrationRecord":
        path = folder / RECORD_FILE
        try:
            table = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=dict[str, Any])
            if table.get("version") != VERSION:
                raise InputError(f"{path} has format version {table.get('version')}: upgrade ris-testbed to read it")
            return msgspec.convert(table, cls)
        except (FileNotFoundError, msgspec.DecodeError, msgspec.ValidationError, UnicodeDecodeError) as error:
            raise InputError(
                f"{path} is missing or damaged ({error}): give the folder that `calibrate` wrote"
            ) from None


def write_calibration_report(folder: str | Path) -> Path:
    """Write the page, its figures and the tables from the folder's record. Returns the page's path."""
    folder = Path(folder)
    record = CalibrationRecord.read(folder)
    profile = record.profile
    _write_tables(profile, folder)
    dates = {routine: f"{date:%Y-%m-%d %H:%M}" for routine, date in profile.measured_at.items()}
    rows = [(row.quantity, row.text, dates.get(row.routine, "")) for row in findings(profile)]
    devices = [(role, *msgspec.structs.astuple(getattr(profile.devices, role))) for role in ("tx", "rx", "panel")]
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
                f"SHA-256 of this profile: {profile.digest}",
            ],
        ),
    ]
    summary = (
        f"Calibrated at {profile.setup.frequency_hz / 1e9:g} GHz and {profile.setup.sample_rate_hz / 1e6:g} MS/s, on "
        f'{record.rig["backend"]} devices. A rig file with profile = "path/to/{PROFILE_FILE}" applies the corrections.'
    )
    return write_report(folder, "Calibration", summary, [section for section in sections if section.blocks])


def _write_tables(profile: Profile, folder: Path) -> None:
    rows: list[tuple[object, ...]] = [("routine", "quantity", "value", "margin", "unit", "note")]
    for row in findings(profile):
        numbers = (row.estimate.value, row.estimate.margin, row.unit) if row.estimate else ("", "", "")
        rows.append((row.routine, row.quantity, *numbers, row.note))
    write_atomically(folder / "results.csv", csv_text(rows).encode())
    if elements := profile.elements:
        state = np.select([elements.dead(), elements.undecided()], ["dead", "undecided"], "live")
        by_command = {name: getattr(elements, name) for name in ("real", "imag", "real_margins", "imag_margins")}
        by_command["state"] = state
        columns: dict[str, Any] = dict(zip(("row", "column"), np.indices(state.shape), strict=True))
        columns |= {name: profile.from_front(np.array(values)) for name, values in by_command.items()}
        write_atomically(
            folder / "elements.csv", b"".join(csv_blocks({name: cells.ravel() for name, cells in columns.items()}))
        )


def trial_text(trial: Trial) -> str:
    tally = trial.tally
    low, high = tally.ser_interval
    found = f"Es/N0 {tally.esn0_db:.1f} dB" if tally.frames_found else "no frame found"
    return (
        f"SER {tally.ser:.2g} ({low:.2g} to {high:.2g}), {found}, {tally.frames_lost} of {tally.frames_sent} frames "
        f"lost, at gains {trial.tx_gain_db:g} and {trial.rx_gain_db:g} dB"
    )


def _trial_blocks(trials: list[Trial]) -> Iterator[Table | Plot]:
    if trials:
        caption = "Across the rig itself. Es/N0 is the modem's, so it counts distortion as noise."
        yield Table(("Rig", "Result"), [(trial.label, trial_text(trial)) for trial in trials], caption)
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
