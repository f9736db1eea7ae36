"""Runs a calibration's routines, in an order in which each helps the next."""

import logging
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import astuple, replace

from calibration.clock import USUAL_DRIFT_S, measure_clock_drift, measure_clock_offset, measure_sample_clock_offset
from calibration.compression import measure_compression
from calibration.contrast import measure_contrast
from calibration.estimates import Estimate, Steps
from calibration.gains import advise_gains, measure_gain_errors
from calibration.iq import measure_iq
from calibration.level import measure_level
from calibration.measure.borrowed_panel import borrowed_panel
from calibration.noise_floor import measure_noise_floor
from calibration.pattern_rate import measure_pattern_rate
from calibration.phase_noise import measure_phase_noise
from calibration.profile import Gains, Identity, Profile, RadioSetup, Setup
from calibration.wiring import check_wiring, oriented
from firmware_interface.errors import InputError
from firmware_interface.settings import Range
from testbed.apps.calibrate.elements import calibrate_elements
from testbed.apps.calibrate.keeping import now, results_of, still_valid
from testbed.apps.calibrate.plan import GROUPS, TASKS, CalibrationPlan, Schedule, schedule
from testbed.rig import Rig
from testbed.store.progress import Progress, no_progress

SAME_CLOCK_MARGINS = 3
"""A carrier's offset within so many margins of the sample clocks' comes from the same crystals."""

_log = logging.getLogger(__name__)


class FinishedRoutines(NamedTuple):
    """The routines that an interrupted calibration had ended, and the profile that holds their results."""

    routines: list[str]
    profile: Profile


def measure_profile(
    rig: Rig,
    plan: CalibrationPlan,
    earlier: Profile | None = None,
    progress: Progress = no_progress,
    keep: Callable[[list[str], Profile], None] = lambda routines, profile: None,
    finished: FinishedRoutines | None = None,
) -> Profile:
    """Run `plan` on `rig`. What it leaves out is kept from `earlier`, if that is for these devices and this tuning.

    `keep` is given the routines that have ended and the profile so far, after each. Those `finished` are not repeated.
    """
    if rig.settings.profile is not None:
        raise InputError("this rig applies a profile, so only what that leaves would be measured: open it without one")
    work = schedule(rig, plan)
    own, as_whole = _starting_point(rig, work, earlier)
    old_wiring, done = own.known_wiring, list(finished.routines) if finished else []
    if finished:
        own = replace(own, **results_of(finished.profile.of_radio(work.radio), done, own.measured_at))
    with borrowed_panel(rig.panel if rig.has("panel") else None) as show:
        for name in work.routines[len(done) :]:
            if own.elements and name in (*GROUPS["radios"], "drift") and plan.cable_loss_db is None:
                show(own.elements.best_pattern())
            steps = partial(_show_percent, progress, TASKS[name])
            steps(0, 1)
            results = _measure(name, work, plan, own, steps)
            own = replace(own, **results, measured_at=own.measured_at | {name: now()})
            rig.check_nodes()
            done.append(name)
            if name != "speed" and done != work.routines:  # the speed alone is no calibration of a link that then fails
                keep(done, as_whole(own))
            steps(1, 1)
        keep(done, whole := as_whole(own))
    if old_wiring != "straight" and not (whole.wiring and whole.wiring.decided):
        _log.warning(
            "the old profile corrected the wiring as %s, and this one does not, since these positions cannot decide "
            "it. If the panel is unchanged, restore the old profile and calibrate with `--skip wiring`",
            old_wiring,
        )
    return whole


def _starting_point(rig: Rig, work: Schedule, earlier: Profile | None) -> tuple[Profile, Callable[[Profile], Profile]]:
    """The profile of the devices that are measured, with what is kept, and how it becomes that of the whole rig."""
    blank = _blank_profile(work.rig, work.analyser and work.analyser.name)
    if (name := work.radio) is None:
        return still_valid(earlier, blank), lambda own: own
    main = _blank_profile(rig, None)
    # The main devices' results hold for the tuning that they state, so only other devices make them lapse.
    if earlier and earlier.devices.infos.keys() - {"analyser"} == main.devices.infos.keys():
        main = main if earlier.devices.differences(main.devices) else earlier
    else:
        main = still_valid(earlier, main)
    own = still_valid(main.of_radio(name) if name in main.named else None, blank)
    return own, partial(main.with_radio, name, is_transmitter=name in rig.transmitters)


def _blank_profile(rig: Rig, analyser: str | None) -> Profile:
    stated, identity = rig.settings, Identity.of(rig, analyser)
    tuning, ceiling_db = (stated.frequency_hz, stated.sample_rate_hz), stated.max_tx_gain_db
    if rig.has("rx") and not analyser:
        tuned = rig.rx.settings()
        # A synthesiser reads back a few hertz off what it was asked for.
        tuning = round(tuned.frequency_hz, -2), round(tuned.sample_rate_hz, -2)
    gains_db, radios = {"tx": stated.tx_gain_db, "rx": stated.rx_gain_db}, {"tx": RadioSetup(), "rx": RadioSetup()}
    for role in filter(rig.has, ("tx", "rx")):
        radio = rig.tx if role == "tx" else rig.rx
        range_db = Range(*map(float, astuple(radio.ranges().gain_db)))  # as it is read back, to keep the digest
        radios[role] = RadioSetup(stated.radio_keys(radio.key).converter, range_db)
        gains_db[role] = range_db.nearest(gains_db[role])
    if rig.has("tx"):
        ceiling_db = rig.tx.highest_gain_db()
    setup = Setup(
        *tuning,
        tx_gain_db=min(gains_db["tx"], ceiling_db),
        rx_gain_db=gains_db["rx"],
        max_tx_gain_db=ceiling_db,
        level_reference_db=stated.level_reference_db,
        bench=stated.bench,
        tx=radios["tx"],
        rx=radios["rx"],
        analyser=analyser,
    )
    return Profile(devices=identity, setup=setup, measured_at={})


def _show_percent(progress: Progress, task: str, done: int, total: int) -> None:
    progress(task, 100 * done // total, 100)


def _measure(name: str, work: Schedule, plan: CalibrationPlan, known: Profile, steps: Steps) -> dict[str, Any]:
    """The profile's fields that this routine gives."""
    rig, setup = work.rig, known.setup
    match name:
        case "speed":
            return {name: measure_pattern_rate(rig)}
        case "elements":
            return {name: calibrate_elements(rig, work.analyser, plan.bandwidth_hz, plan.seed, steps)}
        case "wiring":
            assert known.elements and setup.bench
            scene = known.layout, setup.bench, setup.frequency_hz
            elements = oriented(known.elements, *scene) if known.layout.states > 2 else known.elements
            return {name: check_wiring(elements, *scene), "elements": elements}
        case "contrast":
            assert known.elements
            return {name: measure_contrast(rig, known.elements, known.known_wiring, plan.seed, steps, work.analyser)}
        case "clock":
            carrier = measure_clock_offset(rig)
            return {name: carrier, "sample_clock": _other_sample_clock(rig, carrier)}
        case "gains":
            return {name: _measure_gains(rig, steps)}
        case "iq":
            return {name: measure_iq(rig)}
        case "phase_noise":
            return {name: measure_phase_noise(rig)}
        case "level":
            assert plan.cable_loss_db is not None
            return {name: measure_level(rig, plan.cable_loss_db, setup.tx_gain_db, plan.antenna_gains_dbi)}
    return {name: measure_clock_drift(rig, plan.drift_s or USUAL_DRIFT_S, steps)}


def _other_sample_clock(rig: Rig, carrier: Estimate) -> Estimate | None:
    """None if the carrier's offset is the sample clocks' too. A node or a user's class may hide a converter."""
    names, stated = (rig.tx_name, rig.rx_name), rig.settings
    has_converter = any(stated.radio_keys(name).converter for name in names)
    if not has_converter and all(map(stated.nominal_ranges, names)):
        return None
    samples = measure_sample_clock_offset(rig)
    differs = abs(samples.value - carrier.value) > SAME_CLOCK_MARGINS * math.hypot(samples.margin, carrier.margin)
    return samples if has_converter or differs else None


def _measure_gains(rig: Rig, steps: Steps) -> Gains:
    def third(index: int) -> Steps:
        return lambda done, total: steps(index * total + done, 3 * total)

    compression = measure_compression(rig, third(0))
    noise_dbfs = measure_noise_floor(rig, third(1))
    errors = measure_gain_errors(rig, noise_dbfs, compression, third(2))
    return Gains(
        noise_dbfs, compression, errors, advise_gains(noise_dbfs, compression, errors, rig.tx.ranges().gain_db)
    )
