"""The profile that a rig file names: checked against the open devices, then put in front of each."""

import logging
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import msgspec

from calibration.corrections import Corrections, corrected
from calibration.profile import Identity, Profile, decode_profile, load_profile
from firmware_interface.contract import Device
from firmware_interface.devices import Devices
from firmware_interface.errors import InputError
from testbed.rig.nodes.client import Call
from testbed.rig.nodes.messages import SESSION
from testbed.rig.opened import OpenDevices
from testbed.rig.profile_match import mismatches, named_mismatches
from testbed.rig.settings import RigSettings, RigWithProfile

STALE_AFTER = timedelta(days=30)

_log = logging.getLogger(__name__)


def profile_of(settings: RigSettings) -> Profile:
    if isinstance(settings, RigWithProfile):
        return decode_profile(settings.profile_json, str(settings.profile))
    return load_profile(str(settings.profile))


class RigProfile:
    """Read before any device opens, so that a bad file is refused first."""

    def __init__(self, settings: RigSettings) -> None:
        self._path, self._settings = str(settings.profile), settings
        self.profile = profile_of(settings)
        self._corrections: Corrections = self.profile.corrections()
        is_level_wanted = self.profile.level and settings.level_reference_db is None
        if is_level_wanted and self.level_reference_db(settings.frequency_hz) is None:
            _log.warning(
                "%s: its level is for %g MHz, so it is not used", self._path, self._corrections.frequency_hz / 1e6
            )

    def apply(self, opened: OpenDevices, stack: ExitStack) -> dict[str, Device]:
        """The devices to use from now on. Each is corrected in the process that holds it, where its services run."""
        uncorrected = Devices(opened.devices, opened.clock)
        self._check(uncorrected)
        devices = dict(opened.devices)
        for name, corrections in self._corrections_by_device(uncorrected).items():
            if client := opened.clients.get(name):
                correct = partial(client.call, Call(name, SESSION, "correct", corrections))
                correct()
                client.after_rejoin.insert(0, correct)  # so that the pattern and tuning are restored through it
            else:
                devices[name] = stack.enter_context(corrected(devices[name], corrections))
        return devices

    def level_reference_db(self, frequency_hz: float) -> float | None:
        """The profile's, if it was measured near this carrier."""
        level = self.profile.level
        return level.reference_db if level and self._corrections.hold_at(frequency_hz) else None

    def describe(self) -> dict[str, Any]:
        return {"sha256": self.profile.digest, "content": msgspec.json.decode(self.profile.to_json())}

    def _corrections_by_device(self, devices: Devices) -> dict[str, Corrections]:
        """Each gets only what was measured on it. The transmitters come last, so that they close first."""
        profile = self.profile
        own = {name: profile for name in profile.devices.infos if name != "analyser"}
        own |= {name: part for name, part in profile.receivers.items() if name in devices.receivers and part.devices.rx}
        own |= {name: part for name, part in profile.transmitters.items() if name in devices.transmitters}
        # A receiver's clock is corrected towards that of tx.
        untrimmed = {} if devices.has("tx") else {"clock_offset_ppm": 0.0, "converter_offset_hz": 0.0}
        return {
            name: msgspec.structs.replace(own[name].corrections(), **untrimmed)
            for name in ("panel", *devices.receivers, *devices.transmitters)
            if name in own and devices.has(name)
        }

    def _check(self, devices: Devices) -> None:
        differences = mismatches(self.profile, Identity.of(devices), self._settings)
        if not (differences or self._corrections_by_device(devices)):
            differences = [f"{', '.join(self.profile.devices.infos)}, and this rig has {', '.join(devices.devices)}"]
        if differences:
            raise InputError(
                f"{self._path} is a profile for other devices: {'; '.join(differences)}. Run `ris-testbed calibrate` "
                "on this rig, or take `profile` out of the rig file."
            )
        infos = {name: device.info() for name, device in devices.devices.items() if name in self.profile.named}
        for name, differences in named_mismatches(self.profile, infos, self._settings).items():
            option = "--tx" if name in self.profile.transmitters else "--rx"
            raise InputError(
                f"{self._path} is a profile for another {name}: {'; '.join(differences)}. Run `ris-testbed calibrate "
                f"{option} {name}` on this rig, or take `profile` out of the rig file."
            )
        dates = [date for part in (self.profile, *self.profile.named.values()) for date in part.measured_at.values()]
        oldest = min(dates, default=datetime.now(UTC)).astimezone(UTC)
        if datetime.now(UTC) - oldest > STALE_AFTER:
            _log.warning("%s holds measurements from %s: crystals age, so calibrate again", self._path, oldest.date())
