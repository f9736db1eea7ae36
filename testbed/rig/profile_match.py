"""Whether a profile was measured on a rig's devices."""

import logging
import math
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from calibration.profile import Identity, Profile
from calibration.wiring_faults import command_of_element
from firmware_interface.settings import DeviceInfo
from sim.serials import DEVICES, emulated_named_serial, emulated_serial, simulated_serial, unmarked
from sim.settings import SimSettings
from testbed.rig.choices import RemoteRadioSettings
from testbed.rig.settings import RigSettings

# How far a measured fault may lie from the stated one: this many of its margins, and what does a link no harm.
MARGINS = 3
HARMLESS_CLOCK_PPM = 0.1
HARMLESS_MIXER_FAULT = 0.003  # -50 dBc

_log = logging.getLogger(__name__)


def mismatches(profile: Profile, identity: Identity, settings: RigSettings) -> list[str]:
    """A phrase for each sign that `identity`, the devices of `settings`, are not the profile's."""
    converters = [phrase for role in ("tx", "rx") for phrase in _other_converter(profile, role, role, settings)]
    if profile.devices.serials_cover_faults:
        return profile.devices.differences(identity) + converters
    # Version 1 gave simulated devices the same numbers whatever their faults, so what it measured has to tell.
    infos = identity.infos
    plain = replace(identity, **{device: replace(info, serial=unmarked(info.serial)) for device, info in infos.items()})
    differences = profile.devices.differences(plain) + converters
    if differences or not {info.backend for role, info in infos.items() if role != "panel"} - {"hardware"}:
        return differences
    if settings.is_simulated or settings.is_emulated:
        return _other_faults(profile, settings.sim.without())
    if plain == identity:
        return _other_faults(profile, SimSettings())
    _log.warning(
        "%s does not say which faults its simulated devices had, and another process hosts these, so it cannot be "
        "checked against them: calibrate again to be sure",
        settings.profile or "the earlier profile",
    )
    return []


def named_mismatches(profile: Profile, infos: Mapping[str, DeviceInfo], settings: RigSettings) -> dict[str, list[str]]:
    """The phrases of `mismatches` for each named radio that is not the profile's. `infos` are by name."""
    found = {}
    for role, parts, radios in (
        ("tx", profile.transmitters, settings.transmitter_keys),
        ("rx", profile.receivers, settings.receiver_keys),
    ):
        for name in parts.keys() & radios.keys() & infos.keys():
            now = replace(parts[name].devices, **{role: infos[name]})
            if phrases := parts[name].devices.differences(now) + _other_converter(parts[name], role, name, settings):
                found[name] = phrases
    return found


def simulated_mismatches(profile: Profile, settings: RigSettings) -> list[str]:
    """The mismatches of all devices of a simulated or emulated rig that is not open, apart from its panel's size."""
    if settings.is_simulated:
        serials = {device: simulated_serial(settings.sim, device) for device in DEVICES}
    else:
        serials = {device: emulated_serial(settings.sim, radio) for radio, device in enumerate(DEVICES[:2])}
    infos = {
        role: replace(info, serial=serials[role]) for role, info in profile.devices.infos.items() if role in serials
    }
    serial_of = simulated_serial if settings.is_simulated else emulated_named_serial
    named = {
        name: DeviceInfo("", serial_of(settings.sim, name, settings.kinds[name]), "simulated")
        for name in profile.named
        if settings.has(name)
    }
    of_named = [f"{name}: {'; '.join(found)}" for name, found in named_mismatches(profile, named, settings).items()]
    return mismatches(profile, replace(profile.devices, **infos), settings) + of_named


def _other_converter(profile: Profile, role: str, name: str, settings: RigSettings) -> list[str]:
    """Another LO has another error, and the other sideband mirrors each fault. A node does not tell its converters."""
    if (
        role not in profile.devices.infos
        or not settings.has(name)
        or isinstance(settings.devices[name], RemoteRadioSettings)
    ):
        return []
    then, now = (
        f"the {converter.sideband} sideband of {converter.lo_hz / 1e9:.12g} GHz" if converter else "no converter"
        for converter in (getattr(profile.setup, role).converter, settings.radio_keys(name).converter)
    )
    return [] if then == now else [f"{name} with {then}, not {now}"]


def _other_faults(profile: Profile, sim: SimSettings) -> list[str]:
    """The faults that a profile corrects and `sim` states otherwise. No correction is ever taken from `sim`."""
    return [*_other_clocks(profile, sim), *_other_mixers(profile, sim), *_other_wiring(profile, sim)]


def _other_clocks(profile: Profile, sim: SimSettings) -> list[str]:
    if profile.clock is None:
        return []
    stated_ppm = sim.tx.clock_ppm - sim.rx.clock_ppm
    daily_swing_ppm = abs(sim.tx.drift_ppm_per_hour - sim.rx.drift_ppm_per_hour) * 24 / (2 * math.pi)
    if abs(profile.clock.value - stated_ppm) <= MARGINS * profile.clock.margin + daily_swing_ppm + HARMLESS_CLOCK_PPM:
        return []
    return [f"a clock offset of {profile.clock.value:.1f} ppm, not {stated_ppm:.1f}"]


def _other_mixers(profile: Profile, sim: SimSettings) -> list[str]:
    from sim.radios import Frontend  # it brings in numba, which real rigs open without

    if profile.iq is None:
        return []
    tx_direct, tx_mirrored = Frontend(sim.tx, "tx", sim.seed).iq_terms()
    rx_direct, rx_mirrored = Frontend(sim.rx, "rx", sim.seed).iq_terms()
    image, leaked = tx_mirrored / tx_direct, complex(*sim.tx.lo_leakage) / tx_direct
    faults = {
        "tx image": (profile.iq.tx_image, image),
        "LO leakage": (profile.iq.tx_leakage, (leaked - image * leaked.conjugate()) / (1 - abs(image) ** 2)),
        "rx image": (profile.iq.rx_image, rx_mirrored / rx_direct.conjugate()),
        "DC offset": (profile.iq.rx_dc, complex(*sim.rx.dc_offset)),
    }
    return [
        f"another {name}"
        for name, (measured, stated) in faults.items()
        if abs(measured.value - stated) > MARGINS * measured.margin + HARMLESS_MIXER_FAULT
    ]


def _other_wiring(profile: Profile, sim: SimSettings) -> list[str]:
    from sim.surface import Surface

    decided, layout = profile.wiring and profile.wiring.decided, profile.layout
    # A twin holds its bench's wiring in its stated channel, and a turned panel looks like one wired otherwise.
    if not decided or sim.channel.is_stated or any(sim.panel.rotation_deg):
        return []
    if np.array_equal(command_of_element(layout, decided), Surface(sim.panel, layout, sim.seed).commands):
        return []
    return [f"a panel wired {decided}, not {'+'.join(sim.panel.wiring) or 'straight'}"]
