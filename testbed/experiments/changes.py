"""What has changed since a run began, so that new rows would not belong with its own."""

from typing import Any

import msgspec

from firmware_interface.layout import PanelLayout
from firmware_interface.settings import DeviceInfo
from sim.serials import unmarked
from testbed.experiments.settings import Experiment
from testbed.rig import RigSettings
from testbed.store.run_record import RECORD_FILE, RunRecord, flattened
from testbed.store.settings_files import convert, to_table

_FREE_EXPERIMENT_KEYS = ("title", "rig", "retries")
# Where a device or a profile is found may change. Which one it is, by serial number or hash, may not.
_ADDRESS_KEYS = ("uri", "port", "node", "keys", "timeout_s", "profile")


def changes(earlier: RunRecord, now: RunRecord) -> list[str]:
    """A phrase for each key that differs. Until the rig of `now` is open, only its settings are compared."""
    is_open = "devices" in now.rig
    before, after = (_identity(record, is_open) for record in (earlier, now))
    if not earlier.serials_cover_faults:  # its `sim` settings tell the faults
        after |= {key: unmarked(after[key]) for key in after if key.startswith("devices.") and key.endswith(".serial")}
    return [
        f"{key} was {str(before.get(key, 'not set'))[:60]} and is now {str(after.get(key, 'not set'))[:60]}"
        for key in before | after
        if before.get(key) != after.get(key) and not _is_address(key)
    ]


def _identity(record: RunRecord, with_devices: bool) -> dict[str, Any]:
    """Each table is read as today's type, which gives the keys that its release lacked their defaults.

    The software is no part of it: a run may resume after an upgrade, and records the versions at each start.
    """
    experiment = to_table(convert(record.experiment, Experiment, RECORD_FILE))
    identity = {
        "experiment": {key: value for key, value in experiment.items() if key not in _FREE_EXPERIMENT_KEYS},
        "input_digests": record.input_digests,
        "settings": RigSettings.from_table(record.rig["settings"], RECORD_FILE).to_table(),
    }
    if with_devices:
        identity |= {
            "devices": {
                role: to_table(msgspec.convert(info, DeviceInfo)) for role, info in record.rig["devices"].items()
            },
            "layout": to_table(convert(record.rig["layout"], PanelLayout, RECORD_FILE)),
        }
        if profile := record.rig["profile"]:
            identity["profile"] = {"sha256": _profile_digest(profile["content"])}
    return dict(flattened(identity))


def _profile_digest(content: dict[str, Any]) -> str:
    """Not the recorded one, which another release may have taken of the same profile in another form."""
    from calibration.profile import decode_profile  # it brings in scipy, which other runs resume without

    return decode_profile(msgspec.json.encode(content), f"the profile in {RECORD_FILE}").digest


def _is_address(key: str) -> bool:
    return key.startswith("settings.") and key.rpartition(".")[2] in _ADDRESS_KEYS
