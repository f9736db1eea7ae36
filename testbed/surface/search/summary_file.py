"""The record in a search's `search.json`, and its versions."""

from typing import Any

import msgspec

from firmware_interface.json_format import JsonFormat
from testbed.measure.pattern_gain import Gain
from testbed.rig.found_pattern import recorded_wiring
from testbed.surface.search.files import (
    StoredChannel,
)
from testbed.surface.search.outcomes import Score
from testbed.surface.search.readings import Stage
from testbed.surface.search.settings import SearchSettings

Note = bool | int | float | str


class StoredSummary(msgspec.Struct):
    settings: SearchSettings
    stopped: str
    gain: Gain | None
    pattern: list[str] | None
    """A digit for each state, in a string for each row, from the top. None while the search runs."""
    channel: StoredChannel | None
    rig: dict[str, Any] | None
    versions: dict[str, str]
    notes: dict[str, Note] = {}
    resumption: str = ""
    patterns_shown: int | None = None
    left_db: float | None = None
    scores: dict[Stage, Score] = {}
    noise_power: tuple[float, ...] | None = None


def _from_version_1(table: dict[str, Any]) -> dict[str, Any]:
    """The first release took only linear powers, and held the wiring correction only inside its rig's profile."""
    return table | {"settings": {**table["settings"], "wiring": recorded_wiring(table["rig"]), "unit": "power"}}


SUMMARY_FORMAT = JsonFormat("search", 2, StoredSummary, migrations={1: _from_version_1})
