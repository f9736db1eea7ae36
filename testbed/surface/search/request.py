"""Checks the arguments of a search, before any reading is taken."""

import math
from pathlib import Path

import numpy as np

from calibration.reading_units import Unit, linear_powers
from firmware_interface.errors import InputError, check_whole_number
from firmware_interface.layout import BenchGeometry, PanelLayout, check_same_panel, wavelength_m
from testbed.surface.search.budgets import usual_budget
from testbed.surface.search.result import SearchResult, load_search
from testbed.surface.search.settings import SearchSettings

MIN_BUDGET = 10
START_CARRIER_REACH = 0.15
"""How far an earlier search's carrier may lie from this one, as a share of it. Beams turn in proportion."""
MAX_BUDGET = 100_000
MAX_KEPT_STATES = 1 << 27
"""Every reading keeps its pattern in memory, so the budget times the number of elements may not exceed this."""


def clip_ceiling(clip_power: float | None, unit: Unit) -> float:
    """The linear power from which readings count as clipped, given `clip_power` in the readings' unit."""
    if clip_power is None or clip_power == math.inf:
        return math.inf
    ceiling = float(linear_powers(np.array(clip_power, float), unit))
    if not ceiling > 0:
        raise InputError(
            f"clip_power = {clip_power} must be a level that `measure` can return: one of its {unit.readings}"
        )
    return ceiling


def check_measure(measure: object) -> None:
    if not callable(measure):
        raise InputError(f"measure must be a function from a pattern to a power, not {measure!r:.60}")


def check_bench(bench: object) -> None:
    if not isinstance(bench, BenchGeometry | None):
        raise InputError(
            f"bench = {bench!r:.60} is not valid: give rig.settings.bench, or testbed.BenchGeometry(tx_m=(right, up, "
            "out), rx_m=(right, up, out)) in metres"
        )


def check_request(
    layout: PanelLayout, frequency_hz: float, budget: int | None, seed: int, has_objective: bool = False
) -> int:
    """Refuse a bad layout, carrier, seed or budget. Returns the budget, which is the usual one if None is given."""
    if not isinstance(layout, PanelLayout):
        raise InputError(f"layout must be a PanelLayout, such as rig.panel.layout, not {layout!r:.60}")
    wavelength_m(frequency_hz)
    check_whole_number("seed", seed, 0, 2**64 - 1)
    if budget is None:
        budget = usual_budget(layout, frequency_hz, has_objective)
    return check_whole_number("budget", budget, MIN_BUDGET, min(MAX_BUDGET, MAX_KEPT_STATES // layout.size))


def load_start(start: SearchResult | str | Path, settings: SearchSettings) -> SearchResult:
    if not isinstance(start, SearchResult | str | Path):
        raise InputError(f"start must be an earlier search's result or its folder, not {type(start).__name__}")
    earlier = start if isinstance(start, SearchResult) else load_search(start)
    before = earlier.settings
    check_same_panel(before.layout, settings.layout, "start")
    if abs(settings.frequency_hz / before.frequency_hz - 1) > START_CARRIER_REACH:
        raise InputError(
            f"start is from {before.frequency_hz / 1e6:g} MHz, too far from {settings.frequency_hz / 1e6:g} MHz for "
            "its beam to help: search without it"
        )
    return earlier.with_wiring(settings.wiring)
