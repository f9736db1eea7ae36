"""A simulated rig that behaves as a profile says a bench does."""

import re
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tomli_w
from msgspec.structs import replace

from calibration.elements import ElementResponses
from calibration.estimates import Curve, decibels, rounded
from calibration.iq import gain_and_phase
from calibration.measure.channel.comb import RATE_PER_BANDWIDTH
from calibration.profile import Gains, Identity, Profile, RadioSetup
from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout
from firmware_interface.radio_keys import Converter, RadioKeys
from sim.radios import ROUNDING_NOISE, Frontend, RadioState, ReceiveFrontend
from sim.settings import SimRadio, SimReceiver, SimTransmitter
from testbed.apps.calibrate.record import CORRECTED_RIG_FILE, TWIN_RIG_FILE
from testbed.apps.calibrate.twin_channel import TwinChannel, panel_faults
from testbed.rig import RigSettings, open_rig
from testbed.store.run_folder import RunFolder

TWIN_PROFILE_FILE = "twin-profile.json"
STATED_KEYS = ("frequency_hz", "sample_rate_hz", "tx_gain_db", "rx_gain_db", "max_tx_gain_db", "bench")
NEEDED = ("clock", "gains", "iq", "phase_noise")
STAND_IN_RADIO_HZ = 3e9
"""Where a twin's radio is tuned behind a converter that the profile does not name."""

Keys = dict[str, Any]


def twin_settings(profile: Profile) -> RigSettings:
    """The bench as it is with no profile applied. `open_rig` takes the result."""
    return RigSettings.from_table(_twin_table(profile), "the twin, whose radios are simulated Plutos")


def write_twin_files(profile: Profile, digest: str, folder: RunFolder) -> tuple[Path, Path]:
    """Write two rig files: the bench as measured, and as it is when its rig file names `profile`."""
    with open_rig(twin_settings(profile)) as twin:
        # Without dates, since a twin's crystals do not age.
        setup = profile.setup if profile.setup.analyser else replace(profile.setup, **_radio_setups(profile))
        identity = Identity.of(twin, setup.analyser)
        own = replace(profile, devices=identity, setup=setup, measured_at={}, transmitters={}, receivers={})
    folder.write(TWIN_PROFILE_FILE, own.to_json())
    table = _twin_table(profile)
    heading = f"# A simulated twin of the bench in the profile with SHA-256 {digest}.\n"
    heading += "# Its channel holds only around this carrier, which is why allowed_band_hz is so narrow.\n"
    folder.write(TWIN_RIG_FILE, (heading + _toml(table)).encode())
    folder.write(CORRECTED_RIG_FILE, (heading + _toml({"profile": TWIN_PROFILE_FILE} | table)).encode())
    return folder.path / TWIN_RIG_FILE, folder.path / CORRECTED_RIG_FILE


def _toml(table: Keys) -> str:
    """With each list of numbers on one line, where the writer would give each number its own."""
    return re.sub(r"\[\s+([-+.\de,\s]+),\s+\]", lambda found: f"[{' '.join(found[1].split())}]", tomli_w.dumps(table))


def shortcomings(profile: Profile) -> list[str]:
    """A sentence for each thing of the bench that its twin lacks."""
    notes = []
    if profile.devices.panel and profile.elements is None:
        notes.append("The profile has no element responses, so the twin's panel does nothing: calibrate the panel too.")
    if profile.setup.analyser:
        notes.append("The twin's analyser has no noise. Without radios there are no costs.")
    if profile.elements and not profile.elements.echoes:
        notes.append("The profile's elements were measured by power alone, so the twin's channel has no echoes.")
    echoes = profile.elements and profile.elements.echoes
    if echoes and not profile.setup.analyser and profile.setup.sample_rate_hz > 2 * echoes.bandwidth_hz:
        notes.append(
            f"The channel was measured over {echoes.bandwidth_hz / 1e6:g} MHz, and the twin's signals are wider: "
            "calibrate with a larger `--bandwidth-hz`."
        )
    if profile.named:
        notes.append(
            f"A twin has one link, so it lacks {', '.join(profile.named)}. `--radio NAME` makes the twin of that one."
        )
    return notes


def _twin_table(profile: Profile) -> Keys:
    setup, layout = profile.setup, profile.devices.layout
    table = {
        key: value for key, value in msgspec.to_builtins(setup).items() if key in STATED_KEYS and value is not None
    }
    echoes = profile.elements and profile.elements.echoes
    band_hz = max(setup.sample_rate_hz, RATE_PER_BANDWIDTH * echoes.bandwidth_hz if echoes else 0)
    table["allowed_band_hz"] = [setup.frequency_hz + side * band_hz / 2 for side in (-1, 1)]
    table["panel"] = _panel_table(layout) if layout else {"device": "none"}
    table |= _analyser_tables(profile, setup.analyser) if setup.analyser else _radio_tables(profile)
    if profile.speed:
        table["sim"]["panel"] = {"update_s": round(1 / profile.speed.value, 6), "settling_s": 0.0}
    if profile.elements and (faults := panel_faults(profile.elements, profile.layout)):
        table["sim"].setdefault("panel", {}).update(faults)
    return table


def _panel_table(layout: PanelLayout) -> Keys:
    """As the bench's rig file states it, so that algorithms are told the same."""
    tiles = [{"position_m": tile.position_m, "rotation_deg": tile.rotation_deg} for tile in layout.tiles]
    return {"device": "sim", **msgspec.to_builtins(layout.tile_layout), **({"tiles": tiles} if tiles else {})}


def _analyser_tables(profile: Profile, name: str) -> Keys:
    if (elements := profile.elements) is None:
        raise InputError("the profile lacks elements, which a twin needs: calibrate with `--only panel`")
    return {
        "tx": {"device": "none"},
        "rx": {"device": "none"},
        "instruments": {name: {"device": "sim", "model": "analyser"}},
        "sim": {"analyser": {"noise": False}, "channel": TwinChannel.of(elements).table(1.0)},
    }


def _radio_tables(profile: Profile) -> Keys:
    if not (profile.devices.tx and profile.devices.rx):
        raise InputError("a twin needs a transmitter and a receiver, or an analyser, and the profile's rig had neither")
    if missing := [name for name in NEEDED if getattr(profile, name) is None]:
        raise InputError(
            f"the profile lacks {', '.join(missing)}, which a twin needs: name it in the rig file, and calibrate with "
            "`--only radios`"
        )
    assert profile.gains
    setup, radios = profile.setup, _radio_setups(profile)
    tx, rx = _transmitter(profile, radios["tx"]), _receiver(profile, radios["rx"])
    reference_db = setup.level_reference_db
    if reference_db is None and profile.level:
        reference_db = profile.level.reference_db
    # Only the product of the two radios' levels and the channel was measured, unless a reference splits it.
    tx["full_scale_dbm"] = (
        SimTransmitter().full_scale_dbm if reference_db is None else rx["full_scale_dbm"] + reference_db
    )
    tx |= _amplifier(profile.gains, tx["full_scale_dbm"])
    if profile.elements:
        channel, scale = TwinChannel.of(profile.elements), _channel_scale(profile.elements, profile.gains)
    else:
        channel, scale = TwinChannel.flat(), 10 ** (profile.gains.errors.link_db / 20)
    scale *= 10 ** ((rx["full_scale_dbm"] - tx["full_scale_dbm"]) / 20) / (_mixer_gain(tx) * _mixer_gain(rx))
    tx["external_gain_db"] = max(float(np.ceil(decibels((scale * channel.largest_gain()) ** 2))), 0.0)
    table: Keys = {"sim": {"tx": tx, "rx": rx, "channel": channel.table(scale / 10 ** (tx["external_gain_db"] / 20))}}
    if reference_db is not None:
        table["level_reference_db"] = reference_db
    for role, radio in radios.items():
        table["sim"][role] |= _gain_range(radio, role, setup.frequency_hz)
        if radio.converter:
            table[role] = {"device": "sim", "converter": msgspec.to_builtins(radio.converter)}
            table["sim"][role] |= _converter_truth(profile, radios, role)
    return table


def _radio_setups(profile: Profile) -> dict[str, RadioSetup]:
    """A converter is added where a Pluto lacks the carrier, or the carrier has an offset that its crystal has not."""
    radios, carrier_hz = {"tx": profile.setup.tx, "rx": profile.setup.rx}, profile.setup.frequency_hz
    stand_in = Converter(carrier_hz - min(STAND_IN_RADIO_HZ, carrier_hz / 2))
    plutos = RigSettings().nominal_ranges("rx")
    assert plutos
    if carrier_hz > plutos.frequency_hz.high:
        return {role: replace(radio, converter=radio.converter or stand_in) for role, radio in radios.items()}
    if profile.sample_clock and not any(radio.converter for radio in radios.values()):
        radios["tx"] = replace(radios["tx"], converter=stand_in)
    return radios


def _converter_truth(profile: Profile, radios: dict[str, RadioSetup], role: str) -> Keys:
    """The first converter takes all of the carrier's offset that the crystals do not explain."""
    assert profile.clock
    ideal = dict.fromkeys(("converter_lo_ppm", "converter_lo_phase_noise_deg", "converter_lo_linewidth_hz"), 0.0)
    converter, carrier_hz = radios[role].converter, profile.setup.frequency_hz
    if converter is None or (role == "rx" and radios["tx"].converter):
        return ideal
    crystal_ppm = (profile.sample_clock or profile.clock).value
    unexplained = profile.clock.value * carrier_hz - crystal_ppm * _from_crystal_hz(radios["tx"], carrier_hz)
    return ideal | {"converter_lo_ppm": round((1 if role == "tx" else -1) * unexplained / converter.lo_hz, 6)}


def _from_crystal_hz(radio: RadioSetup, carrier_hz: float) -> float:
    """The part of the carrier on the air that the radio's own crystal makes. It is negative in the lower sideband."""
    return carrier_hz - (radio.converter.lo_hz if radio.converter else 0.0)


def _gain_range(radio: RadioSetup, role: str, carrier_hz: float) -> Keys:
    plutos = RigSettings().nominal_ranges(role, RadioKeys(converter=radio.converter).radio_hz(carrier_hz))
    if radio.gains_db is None or (plutos and radio.gains_db == plutos.gain_db):
        return {}
    return {"gain_range_db": list(msgspec.structs.astuple(radio.gains_db))}


def _in_the_radio(fault: complex, radio: RadioSetup) -> complex:
    """A fault was measured on the unmirrored spectrum, and acts before the converter mirrors it."""
    return fault.conjugate() if radio.converter and radio.converter.mirrors else fault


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


def _transmitter(profile: Profile, radio: RadioSetup) -> Keys:
    """The keys of `[sim.tx]`. It is given all of each fault that can only be measured for both radios together."""
    assert profile.clock and profile.iq and profile.gains and profile.phase_noise
    image, leakage = (_in_the_radio(fault.if_clear, radio) for fault in (profile.iq.tx_image, profile.iq.tx_leakage))
    noise, carrier_hz = profile.phase_noise, profile.setup.frequency_hz
    drift = (
        profile.drift.ppm_per_hour.if_clear * carrier_hz / _from_crystal_hz(radio, carrier_hz) if profile.drift else 0.0
    )
    leaked = leakage + image * leakage.conjugate()
    return _radio(
        (profile.sample_clock or profile.clock).value, gain_and_phase(image, True), profile.gains.errors.tx_db
    ) | {
        "drift_ppm_per_hour": round(drift, 4),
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


def _receiver(profile: Profile, radio: RadioSetup) -> Keys:
    """The converter's noise is that at the lowest gain, and the thermal noise at the highest sets the full scale."""
    assert profile.iq and profile.gains
    image, dc = (_in_the_radio(fault.if_clear, radio) for fault in (profile.iq.rx_image, profile.iq.rx_dc))
    keys = _radio(0.0, gain_and_phase(image, False), profile.gains.errors.rx_db)
    keys["dc_offset"] = rounded([dc.real, dc.imag], 6)
    gains_db = profile.gains.noise_dbfs.x
    # A signal meets the rounding noise even where a silence is too faint to.
    noise_dbfs = np.maximum(profile.gains.noise_dbfs.y, profile.gains.errors.rounding_dbfs)
    noise = np.maximum(10 ** (noise_dbfs / 10) - ROUNDING_NOISE, 1e-12)

    def simulated(**more: float) -> np.ndarray:
        frontend = ReceiveFrontend(msgspec.convert(keys | more, SimReceiver), 0)
        states = (RadioState(profile.setup.frequency_hz, profile.setup.sample_rate_hz, gain) for gain in gains_db)
        return np.array([frontend.noise_power(state, 0) for state in states])

    thermal = simulated(full_scale_dbm=0.0, converter_noise_dbfs=-200.0)[-1]
    keys["full_scale_dbm"] = round(float(decibels(thermal / max(noise[-1] - noise[0], noise[-1] / 100))), 2)
    keys["converter_noise_dbfs"] = round(float(decibels(noise[0])), 2)
    return keys | {"noise_errors_db": np.column_stack([gains_db, rounded(decibels(noise / simulated()), 3)]).tolist()}


def _channel_scale(elements: ElementResponses, gains: Gains) -> float:
    """From the weights to gains between the transmitter's full scale at gain 0 and the receiver's."""
    input_db, amplifier = elements.sent_dbfs + elements.tx_gain_db, gains.compression.amplifier()
    tx_db = input_db + gains.errors.tx_db.at(elements.tx_gain_db) - (amplifier.loss_db(input_db) if amplifier else 0)
    rx_db = elements.rx_gain_db + gains.errors.rx_db.at(elements.rx_gain_db)
    return float(10 ** (-(tx_db + rx_db) / 20))
