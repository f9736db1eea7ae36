"""The profile that a rig file names: checked against the open devices, then put in front of each."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, cast

import msgspec

from calibration.corrections import Corrections, corrected
from calibration.profile import Identity, Profile, decode_profile, load_profile
from firmware_interface.contract import Device, Panel
from firmware_interface.devices import require_devices
from firmware_interface.errors import InputError
from testbed.rig.nodes.client import Call, NodeClient
from testbed.rig.nodes.messages import SESSION
from testbed.rig.opened import OpenDevices
from testbed.rig.profile_match import mismatches
from testbed.rig.settings import RigSettings, RigWithProfile

STALE_AFTER = timedelta(days=30)

_log = logging.getLogger(__name__)


def profile_of(settings: RigSettings) -> Profile:
    if isinstance(settings, RigWithProfile):
        return decode_profile(settings.profile_json, str(settings.profile))
    return load_profile(str(settings.profile))


def identity_of(devices: Mapping[str, Device]) -> Identity:
    require_devices(devices, "a profile", "tx", "rx", "panel")
    tx, rx, panel = devices["tx"], devices["rx"], cast(Panel, devices["panel"])
    return Identity(tx.info(), rx.info(), panel.info(), panel.layout)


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
        self._check(identity_of(opened.devices))
        devices = dict(opened.devices)
        # The transmitter last, so that it closes first.
        for name in filter(devices.__contains__, ("panel", "rx", "tx")):
            if client := opened.clients.get(name):
                correct = partial(self._correct_in_node, client, name)
                correct()
                client.after_rejoin.insert(0, correct)  # so that the pattern and tuning are restored through it
            else:
                devices[name] = stack.enter_context(corrected(devices[name], self._corrections))
        return devices

    def level_reference_db(self, frequency_hz: float) -> float | None:
        """The profile's, if it was measured near this carrier."""
        level = self.profile.level
        return level.reference_db if level and self._corrections.hold_at(frequency_hz) else None

    def describe(self) -> dict[str, Any]:
        return {"sha256": self.profile.digest, "content": msgspec.json.decode(self.profile.to_json())}

    def _check(self, identity: Identity) -> None:
        if differences := mismatches(self.profile, identity, self._settings):
            raise InputError(
                f"{self._path} is a profile for other devices: {'; '.join(differences)}. Run `ris-testbed calibrate` "
                "on this rig, or take `profile` out of the rig file."
            )
        oldest = min(self.profile.measured_at.values(), default=datetime.now(UTC)).astimezone(UTC)
        if datetime.now(UTC) - oldest > STALE_AFTER:
            _log.warning("%s holds measurements from %s: crystals age, so calibrate again", self._path, oldest.date())

    def _correct_in_node(self, client: NodeClient, name: str) -> None:
        client.call(Call(name, SESSION, "correct", self._corrections))
