"""What patterns gain over having no panel at all, where a run measured that."""

import math

import pandas as pd

from testbed.experiments.columns import grid_places, measured_columns, split_unit
from testbed.experiments.results import RunResults
from testbed.store.run_record import NO_PANEL, PatternChoice, StoredGain


def gain_over_no_panel(run: RunResults, choice: PatternChoice) -> StoredGain | None:
    """From the two gains over a plain reflector, whose readings are independent."""
    absent = next(
        (each for each in run.choices if (each.label, each.conditions) == (NO_PANEL, choice.conditions)), None
    )
    if absent is None or choice.label == NO_PANEL:
        return None
    with_panel, without = choice.over_plain, absent.over_plain
    return StoredGain(with_panel.db - without.db, math.hypot(with_panel.margin_db, without.margin_db))


def changes_from_no_panel(run: RunResults) -> tuple[str, dict[str, float]]:
    """The first column in decibels, and by pattern its median difference from `no-panel` at the same other settings."""
    patterns, rows = run.record.axes.get("pattern", []), run.results[run.results["reference"] == 0]
    in_decibels = (name for name in measured_columns(run) if split_unit(name)[1].startswith("dB"))
    column = next((name for name in in_decibels if rows[name].dtype.kind in "iuf"), "")
    if NO_PANEL not in patterns or not column:
        return column, {}
    places = pd.DataFrame(grid_places(run, rows), rows.index)
    settings = [places[key] for key in places if key != "pattern"]
    is_absent = places["pattern"] == patterns.index(NO_PANEL)
    without = rows[column].where(is_absent).groupby(settings).transform("median")
    changes = (rows[column] - without)[~is_absent].groupby(places["pattern"]).median().dropna()
    return column, {patterns[place]: change for place, change in changes.items()}
