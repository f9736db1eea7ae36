"""Keeps the first release's simulated panel for the runs that were begun on it, since the defaults have changed."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from sim.settings import SimPanel
from testbed.rig.settings import RigSettings
from testbed.store.marker import MARKER_FILE
from testbed.store.run_folder import RunFolder

_RELEASED_DEFAULTS = {
    "static_reflection": [0.0, 0.5],
    "coupling_in_column": [0.0, 0.0],
    "coupling_in_row": [0.0, 0.0],
    "wideband": False,
}


def recorded_rig(table: dict[str, Any]) -> RigSettings:
    """From the settings in a run's record. It holds every key of its time, so one that it lacks did not act."""
    if "sim" in table:
        table = table | {"sim": table["sim"] | {"panel": _RELEASED_DEFAULTS | table["sim"].get("panel", {})}}
    return RigSettings.from_table(table, MARKER_FILE)


def as_begun(rig: RigSettings, out: Path | None) -> RigSettings:
    """`rig`, with the recorded panel in place of today's defaults if the run in `out` was begun on that release.

    A value that the rig states otherwise is left, to be refused as a change.
    """
    if out is None or not RunFolder.is_one(out.expanduser()):
        return rig
    folder = RunFolder.read(out)
    table = (folder.get("rig") or {}).get("settings", {})
    if "sim" not in table or not folder.starts or "code" in folder.starts[0].versions:
        return rig
    recorded, panel, default = recorded_rig(table).sim.panel, rig.sim.panel, SimPanel()
    kept = {key: getattr(recorded, key) for key in _RELEASED_DEFAULTS if getattr(panel, key) == getattr(default, key)}
    return rig.as_in_force(sim=replace(rig.sim, panel=replace(panel, **kept)))
