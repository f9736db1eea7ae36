"""The serial numbers of simulated and emulated devices. Devices with other faults are other devices."""

import hashlib
import re
from typing import Any, Literal

import msgspec

from firmware_interface.contract import Kind
from sim.named_radios import receiver_truth, transmitter_truth
from sim.settings import SimSettings

Device = Literal["tx", "rx", "panel"]
DEVICES: tuple[Device, ...] = ("tx", "rx", "panel")

_NO_FAULTS = {
    # Where a device stands or is carried, and what it is connected to.
    "position_m",
    "waypoints_m",
    "speed_m_per_s",
    "walk_start_s",
    "walk_repeats",
    "turn_s",
    "rotation_deg",
    "far_field",
    "wideband",
    "antenna_gain_dbi",
    "external_gain_db",
    "present",
    "tile_offsets_m",
    "converter_lo_ppm",
    "converter_lo_phase_noise_deg",
    "converter_lo_linewidth_hz",
    # The noise floor, which sets the SNR as interference does. No correction depends on it.
    "noise",
    "noise_figure_db",
    "converter_noise_dbfs",
    "noise_errors_db",
}
"""Every other key of a device's table is a fault."""
_UNORDERED = {"gain_errors_db", "stuck", "stuck_on", "stuck_at", "dead_columns"}
_DEFAULTS = SimSettings()
_MARKED = re.compile(r"(sim-(?:tx|rx|panel)-\d+|emulated-\d{4})-[0-9a-f]{8}")


def simulated_serial(settings: SimSettings, name: str, kind: Kind = "receiver") -> str:
    """`kind` matters only for a named radio."""
    return f"sim-{name}-{settings.seed}{_mark(_faults(settings, name, kind))}"


def emulated_named_serial(settings: SimSettings, name: str, kind: Kind) -> str:
    """The serial number of a radio other than tx and rx. Adding such a radio renames no other device."""
    return f"emulated-{name}-{settings.seed}{_mark(_faults(settings, name, kind))}"


def emulated_serial(settings: SimSettings, radio: int) -> str:
    """`radio` is 0 for the rig's transmitter and 1 for its receiver.

    Either can send and receive, and the panel's firmware has a fixed number, so both bear the whole bench's faults.
    """
    faults = {f"{device}.{key}": value for device in DEVICES for key, value in _faults(settings, device).items()}
    if settings.seed != _DEFAULTS.seed:
        faults["seed"] = int(settings.seed)
    return f"emulated-{radio + 1:04}{_mark(faults)}"


def unmarked(serial: str) -> str:
    """Without the mark of the faults, as version 1 of profiles and runs holds it. A real serial number has none."""
    return found[1] if (found := _MARKED.fullmatch(serial)) else serial


def _faults(settings: SimSettings, name: str, kind: Kind = "receiver") -> dict[str, Any]:
    """The faults that differ from their defaults, so that adding a key to `[sim]` renames no device."""
    stated, default = (_table(each, name, kind) for each in (settings, SimSettings(seed=settings.seed)))
    return {
        key: _canonical(sorted(value) if key in _UNORDERED else value)
        for key, value in stated.items()
        if key not in _NO_FAULTS and value != default[key]
    }


def _table(settings: SimSettings, name: str, kind: Kind) -> dict[str, Any]:
    if name in DEVICES:
        return msgspec.structs.asdict(getattr(settings.without(), name))
    truth = transmitter_truth if kind == "transmitter" else receiver_truth
    return msgspec.structs.asdict(truth(settings, name))


def _canonical(value: Any) -> Any:
    """One form for 1 and 1.0, and for 0.0 and -0.0."""
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    return float(value) + 0.0 if isinstance(value, int | float) else value


def _mark(faults: dict[str, Any]) -> str:
    return "-" + hashlib.sha256(msgspec.json.encode(faults, order="sorted")).hexdigest()[:8] if faults else ""
