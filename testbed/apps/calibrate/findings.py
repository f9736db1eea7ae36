"""A profile in brief: rows for a person or a spreadsheet, and keys for a script."""

from typing import Any

import numpy as np

from calibration.profile import Profile
from testbed.apps.calibrate.panel_findings import full_lines, panel_findings, reflection_pairs
from testbed.apps.calibrate.radio_findings import carrier_offset_hz, estimate_at, level_reference, radio_findings
from testbed.apps.calibrate.verdicts import Finding, Verdict


def findings(profile: Profile) -> list[Finding]:
    return [*radio_findings(profile), *panel_findings(profile)]


def verdicts(profile: Profile) -> list[Verdict]:
    return [finding.verdict for finding in findings(profile) if finding.verdict]


def left_out_rows(left_out: dict[str, str]) -> list[tuple[str, str]]:
    """A row for each reason, which names all that was left out for it."""
    return [
        ("Left out", f"{', '.join(name for name in left_out if left_out[name] == reason)}: {reason}")
        for reason in dict.fromkeys(left_out.values())
    ]


def summary(profile: Profile) -> dict[str, Any]:
    """What `calibrate --json` prints of the profile. A key is None where there is no measurement to give."""
    gains, elements, iq, noise = profile.gains, profile.elements, profile.iq, profile.phase_noise
    compression = gains and gains.compression
    estimates = {
        ("clock_offset", "ppm"): profile.sample_clock or profile.clock,
        ("carrier_offset", "hz"): carrier_offset_hz(profile),
        ("drift", "ppm_per_hour"): profile.drift and profile.drift.ppm_per_hour,
        ("noise_floor", "dbfs"): gains and estimate_at(gains.noise_dbfs, profile.setup.rx_gain_db),
        ("compression_drive", "db"): compression and compression.one_db_drive_db,
        ("phase_jitter", "deg"): noise and noise.jitter_deg,
        ("linewidth", "hz"): noise and noise.linewidth_hz,
        ("level_reference", "db"): level_reference(profile),
        ("patterns", "per_s"): profile.speed,
    }
    result: dict[str, Any] = {}
    for (name, unit), estimate in estimates.items():
        result[f"{name}_{unit}"], result[f"{name}_margin_{unit}"] = (
            estimate and estimate.value,
            estimate and estimate.margin,
        )
    return result | {
        "compression_above_db": compression.highest_drive_db
        if compression and not compression.one_db_drive_db
        else None,
        "advised_tx_gain_db": gains and gains.advice.tx_gain_db,
        "advised_rx_gain_db": gains and gains.advice.rx_gain_db,
        "image_dbc": iq and max(iq.before.tx_image_dbc, iq.before.rx_image_dbc),
        "corrected_image_dbc": iq and max(iq.after.tx_image_dbc, iq.after.rx_image_dbc),
        "dead_elements": elements and np.argwhere(profile.from_front(elements.dead())).tolist(),
        "dead_columns": elements and full_lines(profile.from_front(elements.dead())),
        "undecided_elements": elements and np.argwhere(profile.from_front(elements.undecided())).tolist(),
        "reflections": reflection_pairs(profile) or None,
        "wiring": profile.wiring and (profile.wiring.decided or "cannot tell"),
        "possible_wirings": profile.wiring and profile.wiring.possible,
        "advised_frequency_hz": profile.contrast and profile.contrast.carrier_hz,
    }
