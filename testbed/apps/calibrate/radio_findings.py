"""What a profile found of the radios, and whether it is good."""

import math
from collections.abc import Iterator

import numpy as np

from calibration.estimates import Curve, Estimate, Phasor, decibels
from calibration.gains import CREST_DB
from calibration.iq import IqFaults, gain_and_phase
from calibration.profile import Gains, Profile, Setup
from testbed.apps.calibrate.verdicts import Finding, Verdict, within

# Two Plutos' crystals are each within 25 ppm, and drift by about 0.2 ppm an hour once warm.
MOST_CLOCK_PPM = 50
MOST_DRIFT_PPM_PER_HOUR = 1.0
# About where each fault begins to matter to 64-QAM.
MOST_IMAGE_DBC = -35
MOST_LEAKAGE_DBFS = -35
MOST_JITTER_DEG = 1.3
MOST_LINEWIDTH_HZ = 30
MOST_GAIN_ERROR_DB = 1.0
"""With a larger error, a gain step is not what a sweep's axis says."""
MOST_UNUSED_DB = 15
"""How much more SNR the advised gains must offer before those of the rig file are worth a second look."""


def radio_findings(profile: Profile) -> list[Finding]:
    return [*_clock(profile), *_radios(profile)]


def estimate_at(curve: Curve, x: float) -> Estimate | None:
    if not curve.x[0] <= x <= curve.x[-1]:
        return None
    return Estimate(float(curve.at(x)), float(np.interp(x, curve.x, curve.margins)))


def level_reference(profile: Profile) -> Estimate | None:
    return Estimate(profile.level.reference_db, profile.level.at_ports_db.margin) if profile.level else None


def carrier_offset_hz(profile: Profile) -> Estimate | None:
    hz_per_ppm = 1e-6 * profile.setup.frequency_hz
    return profile.clock and Estimate(hz_per_ppm * profile.clock.value, hz_per_ppm * profile.clock.margin)


def _clock(profile: Profile) -> Iterator[Finding]:
    if profile.clock and (offset_hz := carrier_offset_hz(profile)):
        clock = profile.sample_clock or profile.clock
        verdict = within(abs(clock.value), MOST_CLOCK_PPM, "within ±50 ppm", "clocks far apart", is_corrected=True)
        note = "of the sample clocks" if profile.sample_clock else f"{offset_hz.value / 1e3:+z.1f} kHz"
        yield Finding("clock", "Clock offset, tx minus rx", clock, "ppm", note, verdict)
        if profile.sample_clock:
            note = f"{profile.clock.value:+z.2f} ppm of the carrier on the air"
            yield Finding("clock", "Carrier offset, tx minus rx", offset_hz, "Hz", note)
    if profile.drift:
        drift, note = profile.drift.ppm_per_hour, f"over {profile.drift.offsets_ppm.x[-1] / 60:.3g} min"
        action = "Let the radios warm up for half an hour, out of draughts, and calibrate again."
        least_drift = abs(drift.value) - drift.margin
        verdict = within(least_drift, MOST_DRIFT_PPM_PER_HOUR, "0.2 ppm an hour", "drifting clocks", action)
        drifting = "Carrier" if profile.sample_clock else "Clock"
        yield Finding("drift", f"{drifting} drift", drift, "ppm an hour", note, verdict)


def _radios(profile: Profile) -> Iterator[Finding]:
    if profile.gains:
        yield from _gains(profile.gains, profile.setup)
    if profile.iq:
        yield from _iq(profile.iq)
    if noise := profile.phase_noise:
        seen = noise.jitter_deg.if_clear and noise.corner_hz.if_clear
        corner = (
            f"corner near {noise.corner_hz.value / 1e3:.0f} kHz" if seen else "hard to tell from the receiver's noise"
        )
        action = "No profile can correct phase noise: check the radios' supplies, or use 16-QAM or less."
        for name, estimate, unit, note, limit in (
            ("Phase jitter", noise.jitter_deg, "degrees rms", corner, MOST_JITTER_DEG),
            ("Linewidth", noise.linewidth_hz, "Hz", "", MOST_LINEWIDTH_HZ),
        ):
            least = estimate.value - estimate.margin
            verdict = within(least, limit, f"under {limit:g} {unit}", "strong phase noise", action)
            yield Finding("phase_noise", f"{name}, both LOs", estimate, unit, note, verdict)
    if profile.level:
        note = f"includes {profile.level.antenna_gains_dbi:g} dBi for the antennas; add the attenuator's tolerance"
        yield Finding("level", "level_reference_db", level_reference(profile), "dB", note)


def _gains(gains: Gains, setup: Setup) -> Iterator[Finding]:
    noise = estimate_at(gains.noise_dbfs, setup.rx_gain_db)
    is_too_low = setup.rx_gain_db < gains.noise_dbfs.x[0]
    unread = "it lies below the last bit" if is_too_low else "it clips"
    yield Finding("gains", f"Noise floor at rx gain {setup.rx_gain_db:g} dB", noise, "dBFS", "" if noise else unread)
    for radio, curve in (("Tx", gains.errors.tx_db), ("Rx", gains.errors.rx_db)):
        worst = curve.x[int(np.argmax(np.abs(curve.y) - curve.margins))]
        note = f"at gain {worst:g} dB, of {curve.x[0]:g} to {curve.x[-1]:g}"
        action = "Gain errors are not corrected: plot results against the measured Es/N0, not against the gain."
        least_db = float(np.max(np.abs(curve.y) - curve.margins))
        verdict = within(least_db, MOST_GAIN_ERROR_DB, "within ±1 dB", "uneven gain steps", action)
        yield Finding("gains", f"{radio} gain, largest error", estimate_at(curve, worst), "dB", note, verdict)
    point = gains.compression.one_db_drive_db
    bound = f"not reached: it lies above an input level of {gains.compression.highest_drive_db:g} dB"
    yield Finding("gains", "1 dB compression", point, "dB", "of input level: dBFS + tx gain" if point else bound)
    yield from _working_gains(gains, setup, noise, is_too_low)


def _working_gains(gains: Gains, setup: Setup, noise: Estimate | None, is_too_low: bool) -> Iterator[Finding]:
    advice, stated_dbfs = gains.advice, float(gains.errors.level_dbfs(setup.tx_gain_db, setup.rx_gain_db))
    stated, advised = (
        f"tx_gain_db = {each.tx_gain_db:g}, rx_gain_db = {each.rx_gain_db:g}" for each in (setup, advice)
    )
    effect, fault = f"bursts at {stated_dbfs:z.0f} dBFS", ""
    if (noise is None and not is_too_low) or stated_dbfs > -CREST_DB:
        effect, fault = "they clip the receiver", "gains that clip the receiver"
    elif setup.tx_gain_db > advice.tx_gain_db and gains.compression.amplifier():
        effect, fault = f"{effect}, which compress the amplifier", "a gain that compresses the amplifier"
    else:
        snr_db = stated_dbfs - max(noise.value if noise else -math.inf, gains.errors.rounding_dbfs)
        effect += f", {snr_db:z.0f} dB over noise"
        if advice.snr_db - snr_db > MOST_UNUSED_DB:
            fault = f"gains that leave {advice.snr_db - snr_db:.0f} dB of SNR unused"
    typical = "no clipping or compression"
    verdict = Verdict("bad", typical, fault, f"Set {advised} in the rig file.") if fault else Verdict("good", typical)
    yield Finding("gains", "Gains in the rig file", note=f"{stated}: {effect}", verdict=verdict)
    effect = f"bursts at {advice.level_dbfs:z.0f} dBFS, {advice.snr_db:z.0f} dB over noise"
    yield Finding("gains", "Gains to use", note=f"{advised}: {effect}")


def _iq(iq: IqFaults) -> Iterator[Finding]:
    for radio, image, after_dbc in (
        ("Tx", iq.tx_image, iq.after.tx_image_dbc),
        ("Rx", iq.rx_image, iq.after.rx_image_dbc),
    ):
        gain_db, phase_deg = gain_and_phase(image.value, radio == "Tx")
        note = f"{gain_db:+z.3f} dB and {phase_deg:+z.2f} degrees; corrected, at most {after_dbc:z.0f} dBc"
        yield _line(f"{radio} image", image, "dBc", note, MOST_IMAGE_DBC, "IQ imbalance")
    yield _line(
        "Tx LO leakage",
        iq.tx_leakage,
        "dBFS",
        f"corrected, at most {iq.after.leakage_dbc:z.0f} dBc",
        MOST_LEAKAGE_DBFS,
        "LO leakage",
    )
    yield _line(
        "Rx DC", iq.rx_dc, "dBFS", f"corrected, at most {iq.after.dc_dbc:z.0f} dBc", MOST_LEAKAGE_DBFS, "a DC offset"
    )


def _line(quantity: str, phasor: Phasor, unit: str, note: str, limit_db: float, fault: str) -> Finding:
    size = abs(phasor.value)
    if size <= 2 * phasor.margin:
        bound_db = math.ceil(decibels((size + phasor.margin) ** 2))
        verdict = Verdict("good", f"under {limit_db:g} {unit}") if bound_db <= limit_db else None
        return Finding("iq", quantity, note=f"below {bound_db} {unit}", verdict=verdict)
    level = Estimate(20 * math.log10(size), -20 * math.log10(1 - phasor.margin / size))
    verdict = within(level.value, limit_db, f"under {limit_db:g} {unit}", fault, is_corrected=True)
    return Finding("iq", quantity, level, unit, note, verdict)
