"""Runs one search: checks the request, runs the method, verifies its pattern, and keeps what was read."""

import math
import warnings
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from calibration.channel_fit.unit_check import check_readings_unit
from calibration.reading_units import Unit, linear_powers
from firmware_interface.errors import InputError, check_whole_number
from firmware_interface.layout import BenchGeometry, PanelLayout, Pattern, wavelength_m
from testbed.measure import PowerMeter
from testbed.measure.units import unit_of
from testbed.rig.found_pattern import recorded_wiring, watching_wirings
from testbed.store.folders import output_folder
from testbed.store.progress import Progress, no_progress
from testbed.surface.search import verdict
from testbed.surface.search.blocks import Blocks, Group, block_shape
from testbed.surface.search.methods import DEFAULT_METHOD, GivenMethod, Method, search_method
from testbed.surface.search.readings import Measure, Meter, Reading, remedies, usable_readings
from testbed.surface.search.result import (
    SearchResult,
    SearchSettings,
    append_readings,
    best_pattern_read,
    load_search,
    write_summary,
)
from testbed.surface.search.search_meter import SearchMeter

MIN_BUDGET = 10
START_CARRIER_REACH = 0.15
"""How far an earlier search's carrier may lie from this one, as a share of it. Beams turn in proportion."""
MAX_BUDGET = 100_000
MAX_STATES = 1 << 27
"""Readings times elements."""
_KILLED = "it was killed, or is still running"


def search_pattern(
    measure: Measure,
    layout: PanelLayout,
    frequency_hz: float,
    *,
    unit: str = "power",
    check_unit: bool = True,
    budget: int = 64,
    seed: int = 0,
    method: GivenMethod = DEFAULT_METHOD,
    minimise: bool = False,
    group: Group = "element",
    start: SearchResult | str | Path | None = None,
    bench: BenchGeometry | None = None,
    clip_power: float | None = None,
    out: str | Path | None = None,
    progress: Progress = no_progress,
    rig_record: dict[str, Any] | None = None,
) -> SearchResult:
    """Find the pattern with the most received power, or with `minimise` the least.

    Args:
        measure: shows a pattern, bool (rows, columns), and returns one reading.
        layout: the panel's grid, such as `rig.panel.layout`.
        frequency_hz: the carrier.
        unit: what a reading is: "power" (linear, at any scale), "amplitude", "db" or "dbm", or "loss-db", which falls
            as the signal grows.
        check_unit: refuse readings that another unit explains far better.
        budget: the most calls of `measure`, those that verify the gain included.
        method: one of `METHODS`.
        group: what switches as one: "element", "column", "row", or a block as (rows, columns).
        start: an earlier result or its folder, to follow a receiver that has moved.
        bench: antenna positions. Only the "near-field" codebook uses them.
        clip_power: readings of this level, in `unit`, or of a stronger one are rejected as clipped.
        out: a new folder, which receives each reading as it is taken, and then the result.
        rig_record: a description of the equipment, stored with the result. If `measure` shows its patterns on a rig's
            panel, give `rig.describe()`, which lets the result follow a change of profile. A `PowerMeter` needs none.

    Raises:
        InputError: an argument is wrong. No reading has been taken.
        MeasurementError: the readings are unusable or in another unit, or the panel has no effect. This and any other
            exception that stops the search, KeyboardInterrupt too, carries the readings and the best pattern as
            `.search_result`.
    """
    if not callable(measure):
        raise InputError(f"measure must be a function from a pattern to a power, not {measure!r:.60}")
    named = unit_of(measure, unit)
    ceiling = _ceiling(clip_power, named)
    _check_request(layout, frequency_hz, budget, seed)
    chosen = search_method(method)
    meters_rig = measure.rig.describe() if isinstance(measure, PowerMeter) else None
    rig_record = rig_record or meters_rig
    settings = SearchSettings(
        layout=layout,
        frequency_hz=float(frequency_hz),
        method=chosen.name,
        budget=int(budget),
        seed=int(seed),
        minimise=bool(minimise),
        block=block_shape(group, layout),
        warm_start=start is not None,
        bench=bench,
        wiring=recorded_wiring(meters_rig or rig_record),
        unit=named.name,
        code=chosen.code and chosen.code.record,
    )
    earlier = None if start is None else _load_start(start, settings)
    with nullcontext() if out is None else output_folder(out, "search") as folder, watching_wirings() as wirings:
        unfinished = SearchResult(settings, layout.plain_reflector(), (), stopped=_KILLED, rig=rig_record)

        def record(reading: Reading) -> None:
            nonlocal unfinished
            if unfinished.settings.wiring is None and len(wirings) == 1:  # the caller's `measure` uses a rig's panel
                unfinished = replace(unfinished, settings=msgspec.structs.replace(settings, wiring=next(iter(wirings))))
            if folder:
                if len(meter.readings) == 1:
                    write_summary(folder, unfinished)
                    if chosen.code:
                        chosen.code.keep(folder)
                append_readings(folder, layout, len(meter.readings), [reading])
            progress("Searching", len(meter.readings), budget)

        def outcome(**found: Any) -> SearchResult:
            return replace(unfinished, readings=tuple(meter.readings), notes=given.findings.notes, **found)

        meter = Meter(measure, settings.budget, 2 * verdict.verification_pairs(budget), ceiling, record, named)
        blocks = Blocks(layout, settings.block)
        given = SearchMeter(meter.read, meter.left, blocks, settings.minimise, bench, earlier, meter.reserved)
        try:
            pattern = _search(chosen, settings, given, meter, check_unit and meters_rig is None)
        except BaseException as error:
            reason = (str(error) or repr(error)) if isinstance(error, Exception) else "it was interrupted"
            kept = outcome(pattern=best_pattern_read(meter.readings, settings), stopped=reason)
            error.search_result = kept  # type: ignore[attr-defined]
            if kept.readings:
                place = folder or "this exception's .search_result"
                error.add_note(f"The {len(kept.readings)} readings, and the best pattern among them, are in {place}")
                if folder:
                    write_summary(folder, kept)
            raise
        result = outcome(
            pattern=pattern, gain=verdict.measure_gain(meter.readings), channel=given.findings.channel, stopped=""
        )
        if folder:
            write_summary(folder, result)
    if result.rejected:
        message = f"some readings were left out of the search ({remedies(result.rejected)}): {result.summary()}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)  # past the wrapper of public functions
    return result


def _search(method: Method, settings: SearchSettings, measure: SearchMeter, meter: Meter, check_unit: bool) -> Pattern:
    layout, frequency_hz, findings = settings.layout, settings.frequency_hz, measure.findings
    rng = np.random.default_rng(settings.seed)
    pattern = measure.blocks.allowed(method(measure, layout, frequency_hz, measure.budget, rng))
    verdict.verify(meter, pattern)
    verdict.check_not_saturated(meter.readings)
    if check_unit:  # first, since the wrong unit can hide the panel's effect
        used = [not reading.fault for reading in meter.readings]
        patterns, values = usable_readings(meter.readings)[0], np.array(meter.values)[used]
        main_phase = findings.channel.main_phase if findings.channel else None
        check_readings_unit(patterns, values, meter.unit, layout, frequency_hz, main_phase)
    verdict.check_panel_has_effect(meter.readings, findings.thorough)
    return pattern


def _ceiling(clip_power: float | None, unit: Unit) -> float:
    """As a linear power."""
    if clip_power is None or clip_power == math.inf:
        return math.inf
    ceiling = float(linear_powers(np.array(clip_power, float), unit))
    if not ceiling > 0:
        raise InputError(
            f"clip_power = {clip_power} must be a level that `measure` can return: one of its {unit.readings}"
        )
    return ceiling


def _check_request(layout: PanelLayout, frequency_hz: float, budget: int, seed: int) -> None:
    if not isinstance(layout, PanelLayout):
        raise InputError(f"layout must be a PanelLayout, such as rig.panel.layout, not {layout!r:.60}")
    wavelength_m(frequency_hz)
    check_whole_number("budget", budget, MIN_BUDGET, min(MAX_BUDGET, MAX_STATES // layout.size))
    check_whole_number("seed", seed, 0, 2**64 - 1)


def _load_start(start: SearchResult | str | Path, settings: SearchSettings) -> SearchResult:
    if not isinstance(start, SearchResult | str | Path):
        raise InputError(f"start must be an earlier search's result or its folder, not {type(start).__name__}")
    earlier = start if isinstance(start, SearchResult) else load_search(start)
    before = earlier.settings
    if before.layout != settings.layout:
        raise InputError(f"start is from {before.layout}, but this panel is {settings.layout}: search without it")
    if abs(settings.frequency_hz / before.frequency_hz - 1) > START_CARRIER_REACH:
        raise InputError(
            f"start is from {before.frequency_hz / 1e6:g} MHz, too far from {settings.frequency_hz / 1e6:g} MHz for "
            "its beam to help: search without it"
        )
    return earlier.with_wiring(settings.wiring)
