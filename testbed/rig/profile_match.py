"""Whether a profile was measured on a rig's devices."""

import logging
import math

import numpy as np
from msgspec.structs import replace

from calibration.profile import Identity, Profile
from calibration.wiring_faults import command_of_element
from sim.serials import DEVICES, emulated_serial, simulated_serial, unmarked
from sim.settings import SimSettings
from testbed.rig.settings import RigSettings

# How far a measured fault may lie from the stated one: this many of its margins, and what does a link no harm.
MARGINS = 3
HARMLESS_CLOCK_PPM = 0.1
HARMLESS_MIXER_FAULT = 0.003  # -50 dBc

_log = logging.getLogger(__name__)


def mismatches(profile: Profile, identity: Identity, settings: RigSettings) -> list[str]:
    """A phrase for each sign that `identity`, the devices of `settings`, are not the profile's."""
    if profile.devices.serials_cover_faults:
        return profile.devices.differences(identity)
    # Version 1 gave simulated devices the same numbers whatever their faults, so what it measured has to tell.
    infos = {device: getattr(identity, device) for device in DEVICES}
    plain = replace(identity, **{device: replace(info, serial=unmarked(info.serial)) for device, info in infos.items()})
    if (differences := profile.devices.differences(plain)) or identity.tx.backend == "hardware":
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


def simulated_mismatches(profile: Profile, settings: RigSettings) -> list[str]:
    """The same for a simulated or emulated rig that is not open. Its panel's size is left to the opening."""
    if settings.is_simulated:
        serials = {device: simulated_serial(settings.sim, device) for device in DEVICES}
    else:
        serials = {device: emulated_serial(settings.sim, radio) for radio, device in enumerate(DEVICES[:2])}
    infos = {device: replace(getattr(profile.devices, device), serial=serial) for device, serial in serials.items()}
    return mismatches(profile, replace(profile.devices, **infos), settings)


def _other_faults(profile: Profile, sim: SimSettings) -> list[str]:
    """Of those that a profile corrects. This only refuses: no correction is ever taken from `sim`."""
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

    decided, layout = profile.wiring and profile.wiring.decided, profile.devices.layout
    # A twin holds its bench's wiring in its stated channel, and a turned panel looks like one wired otherwise.
    if not decided or sim.channel.is_stated or any(sim.panel.rotation_deg):
        return []
    if np.array_equal(command_of_element(layout, decided), Surface(sim.panel, layout, sim.seed).commands):
        return []
    return [f"a panel wired {decided}, not {'+'.join(sim.panel.wiring) or 'straight'}"]
