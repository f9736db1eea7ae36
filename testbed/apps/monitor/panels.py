"""The page's text panels, as HTML by the id of their place. Jinja escapes whatever a user or a device named."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import jinja2
import msgspec
import numpy as np

from firmware_interface.layout import MAX_STATES, PanelLayout
from testbed.apps.monitor.pattern_picture import pattern_picture
from testbed.apps.monitor.sweep_curves import MAX_CURVES, main_results
from testbed.apps.monitor.view import HISTORY_S, Moment, is_doubtful, level_dbfs
from testbed.rig.live.snapshot import Reading, Snapshot

METER_RANGE_DB = 20.0
MAX_VALUES = 12


@dataclass(frozen=True)
class DeviceHealth:
    name: str
    kind: str
    state: str
    model: str
    place: str


def panel_html(moment: Moment) -> dict[str, str]:
    snapshot, reading = moment.snapshot, moment.snapshot.reading or Reading(0.0)
    panels: Any = _template().module
    level = level_dbfs(reading)
    below_db = math.nan if is_doubtful(reading) else moment.peak_dbfs - level
    filled = 0.0 if math.isnan(below_db) else float(np.clip(1 - below_db / METER_RANGE_DB, 0, 1))
    title, unit = _level_title(snapshot)
    names = main_results(snapshot.values) if snapshot.values_point else snapshot.values
    html = {
        "heading": panels.heading(snapshot.title, snapshot.rig.get("backend")),
        "status": panels.status(moment.status),
        "alerts": panels.alerts(snapshot.warnings, moment.has_report and not moment.is_running),
        "reading": panels.level(
            title, unit, reading, level, moment.peak_dbfs, below_db, filled, HISTORY_S, METER_RANGE_DB
        ),
        "level-unit": unit,
        "counts": panels.counts(reading, "coded" in moment.measured),
        "values": panels.values({name: snapshot.values[name] for name in names}, MAX_VALUES, snapshot.values_point),
        "rows": panels.rows(moment.last_rows) if moment.last_rows else "",
        "pattern": _pattern_html(snapshot),
        "devices": panels.devices(device_health(moment)),
        "scenario": panels.scenario(reading, snapshot.scenario_note),
        "sweep": panels.sweep(snapshot),
        **{f"curve-{index}-title": panels.curve_title(curve) for index, curve in enumerate(moment.curves)},
    }
    return {place: str(fragment) for place, fragment in html.items()}


def shown_places(moment: Moment) -> dict[str, bool]:
    """Say for each place whether its section is on the page, which it is once it has had something to show."""
    snapshot, measured = moment.snapshot, moment.measured
    if snapshot.reading is None and not moment.is_running:
        measured = frozenset()  # no more is to come, so there would be only dashes
    has_level = bool(measured & {"iq", "power_dbfs"})
    return {
        "reading": has_level,
        "level": has_level,
        "counts": bool(measured & {"esn0_db", "ser"}),
        "snr": "esn0_db" in measured,
        "errors": "ser" in measured,
        "spectrum": "iq" in measured,
        "constellation": "symbols" in measured,
        "scenario": "scenario" in measured or bool(snapshot.scenario_note),
        "values": bool(snapshot.values),
        "rows": moment.last_rows is not None,
        "pattern": snapshot.pattern is not None,
        "devices": bool(snapshot.rig.get("devices")),
        "sweep": bool(snapshot.points or snapshot.point),
        **{f"curve-{index}": index < len(moment.curves) for index in range(MAX_CURVES)},
    }


def device_health(moment: Moment) -> list[DeviceHealth]:
    """List each device's state. A device is known to be well only while requests succeed."""
    snapshot, devices = moment.snapshot, []
    for name, identity in snapshot.rig.get("devices", {}).items():
        if not moment.is_running:
            kind, state = "waiting", "not in use" if moment.status.kind == "ended" else "not known"
        elif snapshot.fault and snapshot.failed_device == name:
            kind, state = "fault", "failed"
        else:
            kind, state = ("live", "working") if moment.is_fresh else ("waiting", "not known")
        devices.append(DeviceHealth(name, kind, state, identity.get("model", ""), _place(snapshot, name)))
    return devices


def _place(snapshot: Snapshot, name: str) -> str:
    settings = snapshot.rig.get("settings", {})
    groups = [settings.get(group, {}) for group in ("transmitters", "receivers", "instruments")]
    stated: dict[str, Any] = next((group[name] for group in (*groups, settings) if name in group), {})
    tiles = stated.get("tiles") if name == "panel" else None
    places = [table.get(key) for table in (stated, *(tiles or ())) for key in ("node", "uri", "port")]
    return ", ".join(dict.fromkeys(str(place) for place in places if place))


def _level_title(snapshot: Snapshot) -> tuple[str, str]:
    """Return the level's title and its unit, which for an analyser is no fraction of a full scale."""
    if snapshot.level_name:
        return snapshot.level_name, "dB"
    source, devices = snapshot.level_source, snapshot.rig.get("devices", {})
    settings = snapshot.rig.get("settings", {})
    has_receiver = "rx" in devices or settings.get("receivers")
    if source in settings.get("instruments", {}):
        return f"|S21| at {source}", "dB"
    if settings.get("instruments") and not has_receiver:
        return "|S21|", "dB"
    return f"Level at {source}" if settings.get("receivers") and source in devices else "Level", "dBFS"


def _pattern_html(snapshot: Snapshot) -> str:
    panels: Any = _template().module
    if (pattern := snapshot.pattern) is None:
        return ""
    layout = msgspec.convert(snapshot.rig.get("layout") or {}, PanelLayout)
    if pattern.shape != layout.shape or pattern.max() >= layout.states:  # a script need not show its rig
        states = int(np.clip(pattern.max() + 1, 2, MAX_STATES))
        layout = PanelLayout(pattern.shape[0], pattern.shape[1], layout.pitch_x_m, layout.pitch_y_m, states)
    return panels.pattern(pattern_picture(pattern, layout), np.count_nonzero(pattern))


def _figure(value: float | None, style: str = ".1f") -> str:
    return "–" if value is None or not math.isfinite(value) else format(value, style).replace("-", "−")


def _value(value: object) -> str:
    """Write a number to at least four figures, and a count in full."""
    if not isinstance(value, int | float):
        return str(value)[:40]
    return _figure(value, ",.0f" if 1e4 <= abs(value) < 1e12 else ".4g")


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader(__package__, "page")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters["figure"] = _figure
    environment.filters["value"] = _value
    return environment.get_template("panels.html")
