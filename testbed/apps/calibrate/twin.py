"""A simulated rig that behaves as a profile says a bench does."""

import re
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tomli_w
from msgspec.structs import replace

from calibration.estimates import Curve, decibels, rounded
from calibration.iq import gain_and_phase
from calibration.profile import Gains, Identity, Profile
from firmware_interface.errors import InputError
from sim.radios import CODES, Frontend, RadioState, ReceiveFrontend
from sim.settings import SimRadio, SimReceiver, SimTransmitter
from testbed.apps.calibrate.record import CORRECTED_RIG_FILE, TWIN_RIG_FILE
from testbed.rig import RigSettings, open_rig
from testbed.store.run_folder import RunFolder

TWIN_PROFILE_FILE = "twin-profile.json"
NEEDED = ("clock", "gains", "iq", "phase_noise")
ROUNDING_NOISE = 1 / (6 * CODES**2)

Keys = dict[str, Any]


def twin_settings(profile: Profile) -> RigSettings:
    """The bench as it is with no profile applied. `open_rig` takes the result."""
    return RigSettings.from_table(_twin_table(profile), "the twin")


def write_twin_files(profile: Profile, folder: RunFolder) -> tuple[Path, Path]:
    """Write two rig files: the bench as measured, and as it is when its rig file names `profile`."""
    with open_rig(twin_settings(profile)) as twin:
        # Without dates, since a twin's crystals do not age.
        own = replace(profile, devices=Identity.of(twin), measured_at={})
    folder.write(TWIN_PROFILE_FILE, own.to_json())
    table = _twin_table(profile)
    heading = f"# A simulated twin of the bench in the profile with SHA-256 {profile.digest}.\n"
    heading += "# Its channel holds at this one carrier, which is why allowed_band_hz is so narrow.\n"
    folder.write(TWIN_RIG_FILE, (heading + _toml(table)).encode())
    folder.write(CORRECTED_RIG_FILE, (heading + _toml({"profile": TWIN_PROFILE_FILE} | table)).encode())
    return folder.path / TWIN_RIG_FILE, folder.path / CORRECTED_RIG_FILE


def _toml(table: Keys) -> str:
    """With each list of numbers on one line, where the writer would give each number its own."""
    return re.sub(r"\[\s+([-+.\de,\s]+),\s+\]", lambda found: f"[{' '.join(found[1].split())}]", tomli_w.dumps(table))


def _twin_table(profile: Profile) -> Keys:
    if missing := [name for name in NEEDED if getattr(profile, name) is None]:
        raise InputError(
            f"the profile lacks {', '.join(missing)}, which a twin needs: name it in the rig file, and calibrate with "
            "`--only radios`"
        )
    assert profile.gains
    setup, tx, rx = profile.setup, _transmitter(profile), _receiver(profile)
    reference_db = setup.level_reference_db
    if reference_db is None and profile.level:
        reference_db = profile.level.reference_db
    # Only the product of the two radios' levels and the channel was measured, unless a reference splits it.
    tx["full_scale_dbm"] = (
        SimTransmitter().full_scale_dbm if reference_db is None else rx["full_scale_dbm"] + reference_db
    )
    tx |= _amplifier(profile.gains, tx["full_scale_dbm"])
    terms = _channel_terms(profile, profile.gains) * 10 ** ((rx["full_scale_dbm"] - tx["full_scale_dbm"]) / 20)
    terms /= _mixer_gain(tx) * _mixer_gain(rx)
    tx["external_gain_db"] = max(float(np.ceil(decibels(np.abs(terms).sum() ** 2))), 0.0)
    static, *responses = (
        [float(f"{x:.6g}") for x in (z.real, z.imag)] for z in terms / 10 ** (tx["external_gain_db"] / 20)
    )
    table = {
        **{key: value for key, value in msgspec.to_builtins(setup).items() if value is not None},
        **({} if reference_db is None else {"level_reference_db": reference_db}),
        "allowed_band_hz": [setup.frequency_hz + side * setup.sample_rate_hz / 2 for side in (-1, 1)],
        "panel": {"device": "sim", **msgspec.to_builtins(profile.devices.layout)},
        "sim": {"tx": tx, "rx": rx, "channel": {"static_path": static, "element_responses": responses}},
    }
    if profile.speed:
        table["sim"]["panel"] = {"update_s": round(1 / profile.speed.value, 6), "settling_s": 0.0}
    return table


def _mixer_gain(radio: Keys) -> float:
    """What the twin's imbalance adds to the level, which the measured channel holds already."""
    imbalance = SimRadio(iq_gain_db=radio["iq_gain_db"], iq_phase_deg=radio["iq_phase_deg"])
    return abs(Frontend(imbalance, "tx", 0).iq_terms()[0])


def _pairs(curve: Curve) -> list[list[float]]:
    return np.column_stack([curve.x, curve.y]).tolist()


def _radio(clock_ppm: float, image: tuple[float, float], errors_db: Curve) -> Keys:
    ideal = ("drift_ppm_per_hour", "phase_noise_deg", "linewidth_hz", "gain_step_error_db", "gain_drift_db")
    measured = dict(zip(("clock_ppm", "iq_gain_db", "iq_phase_deg"), rounded([clock_ppm, *image], 5), strict=True))
    return dict.fromkeys(ideal, 0.0) | measured | {"gain_errors_db": _pairs(errors_db)}


def _transmitter(profile: Profile) -> Keys:
    """It takes the whole of what can only be measured for both radios together."""
    assert profile.clock and profile.iq and profile.gains and profile.phase_noise
    image, leakage, noise = profile.iq.tx_image.if_clear, profile.iq.tx_leakage.if_clear, profile.phase_noise
    leaked = leakage + image * leakage.conjugate()
    return _radio(profile.clock.value, gain_and_phase(image, True), profile.gains.errors.tx_db) | {
        "drift_ppm_per_hour": round(profile.drift.ppm_per_hour.if_clear, 4) if profile.drift else 0.0,
        "phase_noise_deg": round(noise.jitter_deg.if_clear, 4),
        "phase_noise_bandwidth_hz": round(noise.corner_hz.value),
        "linewidth_hz": round(noise.linewidth_hz.if_clear, 4),
        "lo_leakage": rounded([leaked.real, leaked.imag], 6),
    }


def _amplifier(gains: Gains, full_scale_dbm: float) -> Keys:
    if (amplifier := gains.compression.amplifier()) is None:
        return {"saturation_dbm": 200.0}
    level_dbm = full_scale_dbm + float(gains.errors.tx_db.at(gains.compression.highest_drive_db))
    return {
        "saturation_dbm": round(level_dbm + amplifier.saturation_db, 3),
        "smoothness": round(amplifier.smoothness, 3),
    }


def _receiver(profile: Profile) -> Keys:
    """The converter's noise is that at the lowest gain, and the thermal noise at the highest sets the full scale."""
    assert profile.iq and profile.gains
    keys = _radio(0.0, gain_and_phase(profile.iq.rx_image.if_clear, False), profile.gains.errors.rx_db)
    keys["dc_offset"] = rounded(profile.iq.rx_dc.pair, 6)
    gains_db = profile.gains.noise_dbfs.x
    noise = np.maximum(10 ** (np.array(profile.gains.noise_dbfs.y) / 10) - ROUNDING_NOISE, 1e-12)

    def simulated(**more: float) -> np.ndarray:
        frontend = ReceiveFrontend(msgspec.convert(keys | more, SimReceiver), 0)
        states = (RadioState(profile.setup.frequency_hz, profile.setup.sample_rate_hz, gain) for gain in gains_db)
        return np.array([frontend.noise_power(state, 0) for state in states])

    thermal = simulated(full_scale_dbm=0.0, converter_noise_dbfs=-200.0)[-1]
    keys["full_scale_dbm"] = round(float(decibels(thermal / max(noise[-1] - noise[0], noise[-1] / 100))), 2)
    keys["converter_noise_dbfs"] = round(float(decibels(noise[0])), 2)
    return keys | {"noise_errors_db": np.column_stack([gains_db, rounded(decibels(noise / simulated()), 3)]).tolist()}


def _channel_terms(profile: Profile, gains: Gains) -> np.ndarray:
    """The static path and each element's weight, from the transmitter's full scale at gain 0 to the receiver's."""
    if (elements := profile.elements) is None:
        return np.array([10 ** (gains.errors.link_db / 20)], complex)
    drive_db, amplifier = elements.sent_dbfs + elements.tx_gain_db, gains.compression.amplifier()
    tx_db = drive_db + gains.errors.tx_db.at(elements.tx_gain_db) - (amplifier.loss_db(drive_db) if amplifier else 0)
    rx_db = elements.rx_gain_db + gains.errors.rx_db.at(elements.rx_gain_db)
    return np.append(elements.static, np.where(elements.dead(), 0, elements.weights)) / 10 ** ((tx_db + rx_db) / 20)
