"""How many readings a search takes if it is given no budget."""

import math
from pathlib import Path

from calibration.channel_fit.fit import MAX_STATES as MAX_FITTED_STATES
from calibration.channel_fit.sheet import sheet_of
from firmware_interface.layout import PanelLayout, wavelength_m
from testbed.store.run_folder import RunFolder

USUAL_BUDGET = 64
THOROUGH_BUDGET = 48
"""With this many readings for each part, verification included, a working panel is sure to stand out."""
CAP_PER_DOUBLING = 32
"""What each doubling of the elements adds to the cap. A few paths hold the power, so large panels need little more."""
FACTOR_FOR_AN_OBJECTIVE = 2
"""Several channels need more readings than one."""


def count_parts(layout: PanelLayout, frequency_hz: float) -> int:
    """How many parts of the surface each have a main path of their own to be found."""
    return len(layout.tiles) if layout.tiles and sheet_of(layout, wavelength_m(frequency_hz)) is None else 1


def usual_budget(layout: PanelLayout, frequency_hz: float, has_objective: bool = False) -> int:
    """The budget of a method that cannot tell when it is done. The default method takes at least as many readings."""
    for_one_power = max(USUAL_BUDGET, THOROUGH_BUDGET * count_parts(layout, frequency_hz))
    return FACTOR_FOR_AN_OBJECTIVE * for_one_power if has_objective else for_one_power


def budget_cap(layout: PanelLayout, frequency_hz: float, has_objective: bool = False) -> int:
    """The most readings that the default method takes without a budget."""
    parts = count_parts(layout, frequency_hz)
    each = USUAL_BUDGET + CAP_PER_DOUBLING * round(math.log2(layout.size / parts))
    return max(min(parts * each, MAX_FITTED_STATES // layout.size), usual_budget(layout, frequency_hz, has_objective))


def was_begun_with(budget: int, out: str | Path | None) -> bool:
    """Whether `out` holds a search with that fixed budget. The first release gave it to one that asked for none."""
    if out is None or not RunFolder.is_one(path := Path(out).expanduser()):
        return False
    settings = RunFolder.read(path).settings
    return settings.get("budget") == budget and not settings.get("least_readings")
