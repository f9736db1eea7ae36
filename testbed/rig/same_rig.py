"""Whether a rig is the one on which a run folder was begun, so that new readings belong with its own."""

from pathlib import PureWindowsPath
from typing import Any

import msgspec

from firmware_interface.layout import PanelLayout
from firmware_interface.settings import DeviceInfo
from sim.serials import unmarked
from testbed.rig.released_panel import recorded_rig
from testbed.store.marker import MARKER_FILE
from testbed.store.run_folder import RunFolder, flattened
from testbed.store.settings_files import convert, to_table

# Where a device or a profile is found may change. Which one it is, by serial number or hash, may not.
_ADDRESS_KEYS = ("uri", "port", "host", "resource", "node", "keys", "timeout_s")
_RIG_ADDRESS_KEYS = ("stage", "profile")


def check_same_rig(folder: RunFolder, description: dict[str, Any]) -> None:
    """Refuse, with the keys that differ, another rig than the one under `rig` in the folder's record.

    `description` is `Rig.describe()`, or only `{"settings": table}` while the rig is not yet open.
    """
    if not (earlier := folder.get("rig")):
        return
    with_devices = "devices" in earlier and "devices" in description
    before, now = _identity(earlier, with_devices), _identity(description, with_devices)
    if "code" not in folder.starts[0].versions:
        # The first release's simulated serial numbers had no mark of the faults. Its `sim` settings tell them.
        now |= {key: before[key] for key in now if key.endswith(".serial") and unmarked(now[key]) == before.get(key)}
    folder.refuse_changes(before, now)


def _identity(description: dict[str, Any], with_devices: bool) -> dict[str, Any]:
    """Each table is read as today's type, which gives the keys that its release lacked their defaults.

    The software is no part of it: a run may resume after an upgrade, and records the versions at each start.
    """
    settings = recorded_rig(description["settings"]).to_table()
    settings = {key: value for key, value in settings.items() if key not in _RIG_ADDRESS_KEYS}
    # Each tile's port must be a key of its own.
    if tiles := settings.get("panel", {}).get("tiles"):
        settings["panel"]["tiles"] = {str(number): tile for number, tile in enumerate(tiles, 1)}
    identity = {
        key: _without_folder(value)
        for key, value in flattened(settings, "settings.")
        if key.rpartition(".")[2] not in _ADDRESS_KEYS
    }
    if with_devices:
        layout, profile = description.get("layout"), description.get("profile")
        devices = {name: to_table(msgspec.convert(info, DeviceInfo)) for name, info in description["devices"].items()}
        identity |= flattened(devices, "devices.")
        identity |= flattened(description.get("using", {}), "using.")
        if layout:
            identity |= flattened(to_table(convert(layout, PanelLayout, MARKER_FILE)), "layout.")
        if profile:
            identity["profile.sha256"] = _profile_digest(profile["content"])
    return identity


def _without_folder(value: Any) -> Any:
    """A class is the same wherever its file has moved. A Windows path splits at either kind of slash."""
    return PureWindowsPath(value).name if isinstance(value, str) and ".py:" in value else value


def _profile_digest(content: dict[str, Any]) -> str:
    """Not the recorded one, which another release may have taken of the same profile in another form."""
    from calibration.profile import decode_profile  # it brings in scipy, which other runs resume without

    return decode_profile(msgspec.json.encode(content), f"the profile in {MARKER_FILE}").digest
