"""The page's text panels, as HTML by the id of their place. Jinja escapes whatever a user or a device named."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import jinja2
import numpy as np

from firmware_interface.layout import PanelLayout, Pattern
from testbed.apps.monitor.view import HISTORY_S, Moment, doubt, level_dbfs
from testbed.experiments.live_feed import Reading, Snapshot

METER_RANGE_DB = 20.0
DEVICE_KEYS = {"tx": "tx", "rx": "rx", "ris": "panel"}


@dataclass(frozen=True)
class NodeHealth:
    role: str
    kind: str
    state: str
    device: str
    place: str


def panel_html(moment: Moment) -> dict[str, str]:
    snapshot, reading = moment.snapshot, moment.snapshot.reading or Reading(0.0)
    panels: Any = _template().module
    level = level_dbfs(reading)
    below_db = math.nan if doubt(reading) else moment.peak_dbfs - level
    filled = 0.0 if math.isnan(below_db) else float(np.clip(1 - below_db / METER_RANGE_DB, 0, 1))
    html = {
        "heading": panels.heading(snapshot.title, snapshot.rig.get("backend")),
        "status": panels.status(moment.status),
        "reading": panels.level(level, moment.peak_dbfs, below_db, filled, HISTORY_S, METER_RANGE_DB),
        "counts": panels.counts(reading),
        "pattern": _pattern_html(snapshot),
        "nodes": panels.nodes(node_health(moment)),
        "scenario": panels.scenario(reading, snapshot.scenario_note),
        "sweep": panels.sweep(snapshot),
    }
    return {place: str(fragment) for place, fragment in html.items()}


def node_health(moment: Moment) -> list[NodeHealth]:
    """A node is known to be well only while requests succeed."""
    snapshot, rig, nodes = moment.snapshot, moment.snapshot.rig, []
    for role, key in DEVICE_KEYS.items():
        if not moment.is_running:
            kind, state = "waiting", "not in use" if moment.status.kind == "ended" else "not known"
        elif snapshot.fault and snapshot.failed_device == key:
            kind, state = "fault", "failed"
        else:
            kind, state = ("live", "working") if moment.is_fresh else ("waiting", "not known")
        stated = rig.get("settings", {}).get(key, {})
        place = next((stated[name] for name in ("node", "uri", "port") if stated.get(name)), "")
        nodes.append(NodeHealth(role, kind, state, rig.get("devices", {}).get(key, {}).get("model", ""), place))
    return nodes


def _pattern_html(snapshot: Snapshot) -> str:
    panels: Any = _template().module
    if snapshot.pattern is None:
        return panels.absent("No pattern yet")
    layout = PanelLayout(**snapshot.rig.get("layout", {}))
    return panels.pattern(snapshot.pattern, layout.pitch_y_m / layout.pitch_x_m, _outline(snapshot.pattern))


def _outline(pattern: Pattern) -> str:
    """An SVG path over the ON elements, a rectangle per run of them in a row."""
    rows, edges = np.nonzero(np.diff(pattern, prepend=False, append=False))
    runs = zip(rows[::2].tolist(), edges[::2].tolist(), edges[1::2].tolist(), strict=True)
    return "".join(f"M{start} {row}H{end}v1H{start}z" for row, start, end in runs)


def _figure(value: float | None, style: str = ".1f") -> str:
    return "–" if value is None or not math.isfinite(value) else format(value, style).replace("-", "−")


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader(__package__, "page")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters["figure"] = _figure
    return environment.get_template("panels.html")
