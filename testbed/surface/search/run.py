"""Runs one search: checks the request, runs the method, verifies its pattern, and keeps what was read."""

import math
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from calibration.channel_fit.unit_check import SCORE_REMEDY, check_readings_unit, looks_like_a_score
from calibration.reading_units import POWER, unit_named
from calibration.wiring_faults import Wiring
from firmware_interface.layout import BenchGeometry, PanelLayout, Pattern
from testbed.measure import PowerMeter
from testbed.measure.channel.meter import ChannelMeter
from testbed.measure.units import unit_of
from testbed.rig.found_pattern import recorded_wiring, watching_wirings
from testbed.rig.live.publishing import publishing, show
from testbed.rig.live.snapshot import is_rig_description
from testbed.store.progress import Progress, no_progress
from testbed.store.run_folder import RunFolder
from testbed.surface.objectives.named import GivenObjective
from testbed.surface.objectives.scoring import Scoring
from testbed.surface.search import verdict
from testbed.surface.search.aim import benches_of, take_aim
from testbed.surface.search.blocks import Blocks, Group, block_shape
from testbed.surface.search.budgets import budget_cap, was_begun_with
from testbed.surface.search.fitting import channel_fit
from testbed.surface.search.journal import Journal
from testbed.surface.search.metered_channels import MeteredChannels
from testbed.surface.search.methods import DEFAULT_METHOD, GivenMethod, Method, search_method
from testbed.surface.search.opening import search_folder
from testbed.surface.search.outcomes import measure_scores, read_narrowband
from testbed.surface.search.readings import (
    Measure,
    SearchReading,
    most_varying,
    remedies,
    strongest,
    usable_readings,
)
from testbed.surface.search.recording_meter import RecordingMeter
from testbed.surface.search.request import check_bench, check_measure, check_request, clip_ceiling, load_start
from testbed.surface.search.result import SearchResult, best_pattern_read
from testbed.surface.search.search_meter import Findings, SearchMeter
from testbed.surface.search.settings import SearchSettings
from testbed.surface.search.shortfall import verified_left_db

_KILLED = "it was killed, or is still running"
_NOT_A_POWER = (
    "the readings do not follow the patterns as one power does, so the pattern may be poor. If they are a capacity, a "
    f"rate, or a sum over tones or receivers, {SCORE_REMEDY}. Otherwise check the meter for compression or a floor"
)


def search_pattern(
    measure: Measure,
    layout: PanelLayout,
    frequency_hz: float,
    *,
    unit: str = "power",
    check_unit: bool = True,
    budget: int | None = None,
    seed: int = 0,
    method: GivenMethod = DEFAULT_METHOD,
    objective: GivenObjective | None = None,
    noise_power: ArrayLike | None = None,
    minimise: bool = False,
    group: Group = "element",
    start: SearchResult | str | Path | None = None,
    bench: BenchGeometry | None = None,
    clip_power: float | None = None,
    out: str | Path | None = None,
    progress: Progress = no_progress,
    rig_record: dict[str, Any] | None = None,
) -> SearchResult:
    """Find the pattern with the most received power, with `minimise` the least, or with the best `objective`.

    Args:
        measure: shows a pattern, (rows, columns), and returns one reading: a level in `unit`, or the complex channel
            at one tone or at several, whose mean power is then the aim. A `ChannelMeter` is read in batches.
        layout: the panel's grid, such as `rig.panel.layout`.
        frequency_hz: the carrier.
        unit: what a real reading is: "power" (linear, at any scale), "amplitude", "db" or "dbm", or "loss-db", which
            falls as the signal grows.
        check_unit: refuse readings that another unit explains far better.
        budget: the most calls of `measure`, those that verify the gain included. Without one, the default
            method takes 64, and goes on until its fit says that little is left to gain, up to a cap that suits the
            panel: 320 for 16 x 16 elements. Other methods and a null then take 64.
        method: the name of one of ours, a function `(measure, layout, frequency_hz, budget, rng) -> pattern`, or
            "file.py:name". See `SearchMeter` for what its `measure` does.
        objective: `measure` then returns a level or a complex channel for each receiver or tone, and this scores their
            linear powers: "weakest", "sum-rate", "secrecy-rate", "capacity", "worst-tone", a function from
            (..., powers) to (...), or "file.py:name". Without a budget, it then takes 128 or more.
        noise_power: for a named objective, in `unit`: one for all receivers or tones, or one for each. A rig's own
            meter measures it on radios.
        group: what switches as one: "element", "column", "row", or a block as (rows, columns).
        start: an earlier result or its folder, to follow a receiver that has moved.
        bench: antenna positions, where the default method looks first, and at which "near-field" aims.
        clip_power: readings of this level, in `unit`, or of a stronger one are rejected as clipped.
        out: a folder, which receives each reading as it is taken, and then the result. A search that stopped there
            is resumed, after up to 12 readings beyond the budget that check that the link has not changed.
        rig_record: a description of the equipment, stored with the result. If `measure` shows its patterns on a rig's
            panel, give `rig.describe()`, which lets the result follow a change of profile. A `PowerMeter` needs none.

    Raises:
        InputError: an argument is wrong. No reading has been taken.
        MeasurementError: the readings are unusable or in another unit, or the panel has no effect. This and any other
            exception that stops the search, KeyboardInterrupt too, carries the readings and the best pattern as
            `.search_result`.
    """
    check_measure(measure)
    check_bench(bench)
    reading_unit = unit_of(measure, unit)
    ceiling = clip_ceiling(clip_power, reading_unit)
    aim, scoring = take_aim(measure, objective, noise_power, reading_unit, minimise)
    is_open_ended, budget = budget is None, check_request(layout, frequency_hz, budget, seed, bool(aim))
    chosen, least_readings = search_method(method), None
    if is_open_ended and chosen.function is channel_fit and not (minimise or was_begun_with(budget, out)):
        least_readings, budget = budget, budget_cap(layout, frequency_hz, bool(aim))
    meters_rig = rig_record_of(measure)
    measure = MeteredChannels(measure) if isinstance(measure, ChannelMeter) else measure
    rig_record = rig_record or meters_rig
    settings = SearchSettings(
        layout=layout,
        frequency_hz=float(frequency_hz),
        method=chosen.name,
        budget=budget,
        seed=int(seed),
        minimise=bool(minimise),
        block=block_shape(group, layout),
        warm_start=start is not None,
        bench=bench,
        wiring=recorded_wiring(meters_rig or rig_record),
        unit=reading_unit.name,
        code=chosen.code.record if chosen.code else None,
        objective=aim,
        least_readings=least_readings,
    )
    earlier = None if start is None else load_start(start, settings)
    sources = chosen.code.files if chosen.code else {}
    unfinished = SearchResult(settings, layout.plain_reflector(), (), stopped=_KILLED, rig=rig_record, sources=sources)
    if scoring and scoring.objective.code:
        unfinished = replace(unfinished, objective_sources=scoring.objective.code.files)
    with (
        search_folder(out, "search", settings, rig_record) as folder,
        publishing(folder, "Pattern search", progress) as progress,
        watching_wirings() as wirings,
    ):
        search = _Search(unfinished, measure, ceiling, folder, wirings, progress, scoring)
        show(level_name="Reading")
        if is_rig_description(rig_record):  # otherwise a command of which this search is a step keeps its own on show
            show(rig=rig_record)
        result = search.run(chosen, earlier, check_unit and meters_rig is None)
        show(pattern=np.array(result.pattern), reading=None)
    if result.rejected:
        message = f"some readings were left out of the search ({remedies(result.rejected)}): {result.summary()}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)  # past the wrapper of public functions
    if _NOT_A_POWER in str(result.notes.get("warning")):
        warnings.warn(_NOT_A_POWER, RuntimeWarning, stacklevel=3)
    return result


def rig_record_of(measure: Measure) -> dict[str, Any] | None:
    """The description of the rig that `measure` reads, if it is one of a rig's own meters."""
    return measure.rig.describe() if isinstance(measure, PowerMeter | ChannelMeter) else None


class _Search:
    """One run of a method, with its verification and its records.

    `wirings` collects the correction of each rig on whose panel `measure` shows a pattern.
    """

    def __init__(
        self,
        unfinished: SearchResult,
        measure: Measure,
        ceiling: float,
        folder: RunFolder | None,
        wirings: set[Wiring],
        progress: Progress,
        scoring: Scoring | None,
    ) -> None:
        self._unfinished, self._folder, self._wirings, self._progress = unfinished, folder, wirings, progress
        self._settings = settings = unfinished.settings
        reserved = 2 * verdict.verification_pairs(settings.least_readings or settings.budget)
        unit = unit_named(settings.unit)
        self._meter = RecordingMeter(measure, settings.budget, reserved, ceiling, self._record, unit, scoring)
        self._journal = folder and Journal(folder, settings.layout)
        self._findings = Findings()
        self._other_benches = benches_of(measure)[1:] if settings.bench else ()
        self._counter = measure if isinstance(measure, MeteredChannels) else None
        self._shown_before = self._counter.patterns_shown if self._counter else 0

    def run(self, method: Method, earlier: SearchResult | None, check_unit: bool) -> SearchResult:
        try:
            if self._journal:
                self._journal.take_up(self._meter)
            pattern = self._choose(method, earlier)
            self._judge(pattern, check_unit)
        except BaseException as error:
            self._keep_readings(error)
            raise
        gain = verdict.measure_gain(self._meter.readings)
        left_db = verified_left_db(self._findings.shortfall, self._findings.channel, self._meter.readings)
        result = self._outcome(pattern=pattern, gain=gain, channel=self._findings.channel, stopped="", left_db=left_db)
        if self._meter.scoring:
            result = replace(result, scores=measure_scores(self._meter.readings, self._meter.scoring))
        if self._journal:
            self._journal.end(result)
        return result

    def _choose(self, method: Method, earlier: SearchResult | None) -> Pattern:
        settings, meter = self._settings, self._meter
        blocks, rng = Blocks(settings.layout, settings.block), np.random.default_rng(settings.seed)
        measure = SearchMeter(
            meter.read_all,
            meter.left,
            blocks,
            minimise=settings.minimise,
            bench=settings.bench,
            start=earlier,
            reserved=meter.reserved,
            findings=self._findings,
            objective=meter.scoring,
            other_benches=self._other_benches,
            least=settings.least_readings and settings.least_readings - meter.reserved,
        )
        return blocks.allowed(method(measure, settings.layout, settings.frequency_hz, measure.budget, rng))

    def _judge(self, pattern: Pattern, check_unit: bool) -> None:
        """Verify `pattern` with the reserved readings, and refuse the search if its readings cannot be trusted."""
        settings, meter, channel = self._settings, self._meter, self._findings.channel
        if meter.scoring and self._findings.narrowband is not None:
            read_narrowband(meter, self._findings.narrowband)
        verdict.verify(meter, pattern)
        if settings.objective and (doubt := settings.objective.doubt_about_noise(meter.readings)):
            self._findings.warn(doubt)
        verdict.check_not_saturated(strongest(meter.readings))
        if any(reading.channel is not None for reading in meter.readings):
            if channel or (meter.scoring and settings.method == DEFAULT_METHOD):  # others may have used only powers
                verdict.check_phase_holds(meter.readings)
        elif check_unit:  # first, since the wrong unit can hide the panel's effect
            patterns, values = usable_readings(meter.readings)[0], meter.usable_values()
            main_phase = channel.main_phase if channel else None
            check_readings_unit(patterns, values, meter.unit, settings.layout, settings.frequency_hz, main_phase)
            is_fitted = meter.unit == POWER and settings.method == DEFAULT_METHOD
            if is_fitted and looks_like_a_score(patterns, values, settings.layout, settings.frequency_hz, main_phase):
                self._findings.warn(_NOT_A_POWER)
                self._findings.shortfall = None  # it comes from a fit that does not hold
        verdict.check_panel_has_effect(most_varying(meter.readings), self._findings.thorough)

    def _record(self, reading: SearchReading) -> None:
        if self._unfinished.settings.wiring is None and len(self._wirings) == 1:
            settings = msgspec.structs.replace(self._settings, wiring=next(iter(self._wirings)))
            self._unfinished = replace(self._unfinished, settings=settings)
        if (scoring := self._meter.scoring) and scoring.noise_powers is not None:
            self._unfinished = replace(self._unfinished, noise_power=tuple(scoring.noise_powers.tolist()))
        if self._journal:
            self._journal.add(reading, self._unfinished)
        self._show(reading)
        self._progress("Searching", len(self._meter.readings), self._settings.budget)

    def _show(self, reading: SearchReading) -> None:
        level_db = 10 * math.log10(reading.usable_power) if reading.usable_power > 0 else math.nan
        values = {"score": reading.score} if self._meter.scoring else {}
        show(pattern=reading.pattern, power_dbfs=level_db, values=values, point={"stage": reading.stage})

    def _keep_readings(self, error: BaseException) -> None:
        reason = (str(error) or repr(error)) if isinstance(error, Exception) else "it was interrupted"
        kept = self._outcome(pattern=best_pattern_read(self._meter.readings, self._settings), stopped=reason)
        error.search_result = kept  # type: ignore[attr-defined]
        if kept.readings:
            place = self._folder.path if self._folder else "this exception's .search_result"
            error.add_note(f"The {len(kept.readings)} readings, and the best pattern among them, are in {place}")
        if self._journal:
            self._journal.end(kept)

    def _outcome(self, **found: Any) -> SearchResult:
        resumption = self._journal.resumption if self._journal else ""
        readings, notes = tuple(self._meter.readings), self._findings.notes
        shown = self._counter.patterns_shown - self._shown_before if self._counter else None
        return replace(
            self._unfinished, readings=readings, notes=notes, resumption=resumption, patterns_shown=shown, **found
        )
