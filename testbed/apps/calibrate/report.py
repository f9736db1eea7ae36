"""The tables and the page of a calibration's folder or a twin's, from its record alone."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from calibration.profile import Profile
from testbed.apps.calibrate import plots
from testbed.apps.calibrate.findings import findings, left_out_rows, verdicts
from testbed.apps.calibrate.panel_findings import has_known_places
from testbed.apps.calibrate.record import (
    CORRECTED_RIG_FILE,
    COST_RESOLUTION_DB,
    PROFILE_FILE,
    TWIN_RIG_FILE,
    CalibrationRecord,
    Costs,
    LinkTrial,
    TwinRecord,
)
from testbed.apps.calibrate.verdicts import Finding, actions, corrected_faults, headline, listed
from testbed.store.folders import write_atomically
from testbed.store.reports.page import Mark, Plot, Section, Table, write_report
from testbed.store.run_folder import RunFolder
from testbed.store.tables import csv_blocks, write_rows


def write_calibration_report(folder: str | Path) -> Path:
    """Write the page, its figures and the tables from the folder's record. Returns the page's path."""
    folder = Path(folder)
    record = RunFolder.read(folder, "calibrate").record(CalibrationRecord)
    profile = record.profile.of_radio(record.radio)
    _write_tables(profile, folder)
    dates = [(routine, f"{date:%Y-%m-%d %H:%M}") for routine, date in profile.measured_at.items()]
    caption = (
        "Each ± is half of a 95% interval. What is usual comes from the Pluto's documentation and from what 64-QAM "
        "tolerates. A row without a verdict depends on the bench, and has no right value."
    )
    rows = [_finding_row(finding) for finding in findings(profile)]
    rows += [(quantity, "", reason, "") for quantity, reason in left_out_rows(record.left_out)]
    devices = [(role, *msgspec.structs.astuple(info)) for role, info in profile.devices.infos.items()]
    sections = [
        Section("Findings", [Table(("Quantity", "Verdict", "Result", "Usual"), rows, caption)]),
        Section("64-QAM before and after", list(_trial_blocks(record.trials))),
        Section("Radios", list(_radio_plots(profile))),
        Section("Panel", list(_panel_plots(profile))),
        Section(
            "Devices",
            [
                Table(("Role", "Model", "Serial number", "Backend"), devices),
                Table(("Routine", "Measured (UTC)"), dates),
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
        f"{headline(verdicts(profile))} Calibrated at {profile.setup.frequency_hz / 1e9:g} GHz {how}, on "
        f"{record.rig['backend']} devices."
    )
    steps = actions(verdicts(profile))
    if corrected := list(corrected_faults(profile)):
        line = f'profile = "{folder.resolve().name}/{PROFILE_FILE}"'
        steps.insert(
            0, f"Put `{line}`, with this folder's path, at the top of the rig file. It corrects {listed(corrected)}."
        )
    steps = steps or [f"`ris-testbed twin {folder.resolve().name}` makes a simulated rig that behaves like this one."]
    shown = [section for section in sections if section.blocks]
    return write_report(folder, "Calibration", summary, shown, next_steps=steps)


def _finding_row(finding: Finding) -> tuple[object, ...]:
    if (verdict := finding.verdict) is None:
        return finding.quantity, "", finding.text, ""
    return finding.quantity, Mark(verdict.grade, verdict.word), finding.text, verdict.typical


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
    steps = [f"Give {TWIN_RIG_FILE} in this folder to any command as --rig, in place of the bench."]
    if record.costs:
        costs = record.costs.reconciled()
        write_rows(folder / "results.csv", msgspec.to_builtins(costs.every))
        sections.insert(0, _costs_section(costs, record.setup.tx_gain_db))
        summary = f"{costs.finding} {summary}"
    return write_report(folder, "Twin", summary, sections, next_steps=steps)


def _costs_section(costs: Costs, tx_gain_db: float) -> Section:
    advised = "that the calibration advises" if costs.advised_tx_gain_db is None else f"{costs.advised_tx_gain_db:g} dB"
    caption = (
        f"Blue bars are each impairment alone, on otherwise ideal radios. With the grey one they add up to All. Each "
        f"is good to about {COST_RESOLUTION_DB:g} dB. The last bar is at the tx gain {advised}, and all others at the "
        f"rig file's {tx_gain_db:g} dB."
    )
    table = Table(("Impairment", "Extra Es/N0"), [(cost.cause, str(cost)) for cost in costs.adding_up])
    return Section("What each impairment costs", [Plot("costs", plots.costs_figure(costs), caption), table])


def _write_tables(profile: Profile, folder: Path) -> None:
    rows = [
        {
            "routine": row.routine,
            "quantity": row.quantity,
            "value": row.estimate and row.estimate.value,
            "margin": row.estimate and row.estimate.margin,
            "unit": row.unit,
            "note": row.note,
            "verdict": row.verdict and row.verdict.word,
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


def _trial_blocks(trials: list[LinkTrial]) -> Iterator[Table | Plot]:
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
        order = (
            "seen from the front"
            if has_known_places(profile)
            else "in the rows and columns that address it. The wiring is not settled, so on the board the map may be "
            "mirrored or transposed"
        )
        caption = f"Each element's response, {order}. × is dead, and ? too faint to tell."
        yield Plot("panel", plots.panel_figure(profile), caption)
    if profile.contrast:
        caption = "Contrast is the field that the panel switches. The best pattern's power also has the room's part."
        yield Plot("contrast", plots.contrast_figure(profile.contrast), caption)
