"""What each of a bench's impairments costs, found by switching them on one at a time in its twin."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from calibration.estimates import decibels
from calibration.profile import Profile
from firmware_interface.errors import InputError
from firmware_interface.layout import Pattern
from sim.settings import Impairment
from sim.truth import hidden_truth
from testbed.apps.calibrate.record import MOST_COST_DB, Cost, Costs
from testbed.measure import FrameLink
from testbed.phy.models import LinkModel, load_model, symbol_error_rate
from testbed.rig import RigSettings, open_rig
from testbed.store.progress import Progress, no_progress

CAUSES: dict[str, tuple[Impairment, ...]] = {
    "Clock offset": ("clock_offset", "clock_drift"),
    "Phase noise": ("phase_noise",),
    "IQ imbalance": ("iq_imbalance",),
    "LO leakage": ("lo_leakage",),
    "DC offset": ("dc_offset",),
    "Compression": ("compression",),
    "Quantization": ("quantization",),
}
ERRORS = 600
"""The symbol errors counted at each point of a curve, which place its crossing to about 0.1 dB."""
SER_RANGE = (1e-4, 0.1)
WIDEST_BRACKET_DB = 0.8
"""A crossing is interpolated once the points on either side of it are this close."""


def check_target(ser: float) -> None:
    if not SER_RANGE[0] <= ser <= SER_RANGE[1]:
        raise InputError(
            f"costs are compared at a symbol error rate of {SER_RANGE[0]:g} to {SER_RANGE[1]:g}, not {ser:g}"
        )


def impairment_costs(
    profile: Profile,
    twin: RigSettings,
    corrected_twin: RigSettings,
    scheme: str | Path | LinkModel = "64qam",
    ser: float = 1e-3,
    seed: int = 0,
    progress: Progress = no_progress,
) -> Costs:
    """At the twin's working gains and best pattern. Only the noise varies, so the amplifier's input stays put."""
    check_target(ser)
    model = load_model(scheme)
    every = [name for names in CAUSES.values() for name in names]

    def only(*kept: Impairment) -> RigSettings:
        return replace(twin, sim=twin.sim.without(*(name for name in every if name not in kept)))

    assert profile.gains
    advice = profile.gains.advice
    advised = replace(corrected_twin, stated_tx_gain_db=advice.tx_gain_db, rx_gain_db=advice.rx_gain_db)
    together = {"All": twin, "All, with the profile": corrected_twin, "All, with the profile and its gains": advised}
    rigs = {"": only(), **{cause: only(*names) for cause, names in CAUSES.items()}, **together}
    unreached = InputError(f"{model.name} does not reach an error rate of {ser:g} even with ideal radios: raise --ser")
    reaching_db = (db for db in range(-10, 80) if symbol_error_rate(model, db, round(30 / ser), seed).rate < ser)
    if (start_db := next(reaching_db, None)) is None:
        raise unreached
    needed_db = {}
    for done, (cause, rig) in enumerate(rigs.items()):
        progress("Impairments, one by one", done, len(rigs))
        pattern = profile.best_pattern(rig.profile is not None) if rig.has("panel") else None
        ser_at = _error_curve(rig, pattern, model, ser, seed)
        needed_db[cause] = crossing_db(ser_at, ser, start_db)
    progress("Impairments, one by one", len(rigs), len(rigs))
    if (ideal_db := needed_db.pop("")) is None:
        raise unreached
    costs = [Cost(cause, None if db is None else round(db - ideal_db, 2)) for cause, db in needed_db.items()]
    return Costs(
        model.name, ser, round(ideal_db, 2), costs[: len(CAUSES)], costs[len(CAUSES) :], advice.tx_gain_db
    ).reconciled()


def _error_curve(
    settings: RigSettings, pattern: Pattern | None, model: LinkModel, ser: float, seed: int
) -> Callable[[float], float]:
    """The symbol error rate against the Es/N0 that a linear transmitter would give over white noise alone."""
    settings = _with_noise_shift(settings, 0.0)
    with open_rig(settings) as rig, FrameLink(rig, model) as link:
        if pattern is not None:
            rig.panel.set_pattern(pattern)
        settings = replace(settings, rx_gain_db=link.avoid_clipping())
        truth = hidden_truth(rig)
        signal = link.modem.rms_level**2 * link.modem.samples_per_symbol * truth.power_gain()
        unshifted_db = float(decibels(signal / truth.air.rx_frontend.noise_power(truth.air.rx, 0)))

    def ser_at(esn0_db: float) -> float:
        with (
            open_rig(_with_noise_shift(settings, unshifted_db - esn0_db)) as rig,
            FrameLink(rig, model, seed=seed) as link,
        ):
            if pattern is not None:
                rig.panel.set_pattern(pattern)
            rig.begin_point(seed, 0)
            tally = link.count(ERRORS, round(ERRORS / ser))
        return (tally.symbol_errors + 0.5) / tally.symbols

    return ser_at


def _with_noise_shift(settings: RigSettings, shift_db: float) -> RigSettings:
    rx = replace(settings.sim.rx, noise_errors_db=((0.0, shift_db),))
    return replace(settings, sim=replace(settings.sim, rx=rx))


def crossing_db(ser_at: Callable[[float], float], ser: float, start_db: float) -> float | None:
    """Where a falling error curve passes `ser`. None if not within `MOST_COST_DB` of `start_db`."""
    excess = {start_db: math.log(ser_at(start_db) / ser)}
    direction = math.copysign(1, excess[start_db])
    for distance_db in (0.75, 2, 4, 8, MOST_COST_DB):
        db = start_db + direction * distance_db
        excess[db] = math.log(ser_at(db) / ser)
        if excess[db] * direction <= 0:
            break
    else:
        return None
    low_db, high_db = sorted(list(excess)[-2:])
    while True:
        db = float(np.interp(0, [excess[high_db], excess[low_db]], [high_db, low_db]))
        if high_db - low_db <= WIDEST_BRACKET_DB:
            return db
        db = (db + (low_db + high_db) / 2) / 2
        excess[db] = math.log(ser_at(db) / ser)
        low_db, high_db = (db, high_db) if excess[db] > 0 else (low_db, db)
