"""Chooses routines and runs them in an order in which each helps the next."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from calibration.clock import USUAL_DRIFT_S, check_drift_duration, measure_clock_drift, measure_clock_offset
from calibration.compression import measure_compression
from calibration.contrast import measure_contrast
from calibration.elements import check_panel_size, measure_elements
from calibration.estimates import Steps
from calibration.gains import advise_gains, measure_gain_errors
from calibration.iq import measure_iq
from calibration.level import check_cable, measure_level
from calibration.measure.borrowed_panel import borrowed_panel
from calibration.noise_floor import measure_noise_floor
from calibration.pattern_rate import measure_pattern_rate
from calibration.phase_noise import measure_phase_noise
from calibration.profile import Gains, Identity, Profile, Setup
from calibration.wiring import check_wiring
from firmware_interface.errors import InputError, check_whole_number
from testbed.rig import Rig
from testbed.store.progress import Progress, no_progress

# The panel comes first, since its best pattern gives the radios' routines the most signal. A Pluto recalibrates its
# mixers after a wide retuning, so `iq` has to follow `contrast`.
TASKS = {
    "speed": "Patterns a second",
    "elements": "Each element's response",
    "wiring": "Panel wiring",
    "contrast": "Panel contrast across carriers",
    "clock": "Clock offset",
    "gains": "Noise, compression and gain steps",
    "iq": "DC, leakage and IQ imbalance",
    "phase_noise": "Phase noise",
    "level": "Absolute level",
    "drift": "Clock drift",
}
GROUPS = {"panel": ("speed", "elements", "wiring", "contrast"), "radios": ("clock", "gains", "iq", "phase_noise")}
NEED_ELEMENTS = ("wiring", "contrast")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """What to measure. `only` and `skip` take the names in `TASKS` and `GROUPS`."""

    only: Collection[str] = ()
    skip: Collection[str] = ()
    drift_s: float | None = None
    """Adds `drift`."""
    cable_loss_db: float | None = None
    """The radios are joined by this loss. `level` is then measured, and nothing else unless `only` says so."""
    antenna_gains_dbi: float = 0.0
    seed: int = 0

    def routines(self) -> list[str]:
        """In running order. Raises InputError for a plan that cannot be carried out."""
        check_whole_number("seed", self.seed, 0, 2**63 - 1)
        on_cable = self.cable_loss_db is not None
        chosen, skipped = _expand(self.only or (() if on_cable else GROUPS)), _expand(self.skip)
        if self.drift_s is not None:
            check_drift_duration(self.drift_s)
            chosen.add("drift")
        if self.cable_loss_db is not None:
            check_cable(self.cable_loss_db, self.antenna_gains_dbi)
            chosen.add("level")
        elif "level" in chosen or self.antenna_gains_dbi:
            raise InputError("the level needs a cable between the radios: give its loss with --cable-loss-db")
        chosen -= skipped | set(NEED_ELEMENTS if "elements" in skipped else ())
        if chosen & set(NEED_ELEMENTS):
            chosen.add("elements")
        if "elements" in chosen:
            if on_cable:
                raise InputError("a cable bypasses the panel: measure the level and the panel in two calibrations")
            chosen |= {"wiring"} - skipped  # it takes no readings, and an old verdict may not hold for new elements
        if not chosen:
            raise InputError("--only and --skip leave nothing to measure")
        return [name for name in TASKS if name in chosen]

    def as_settings(self) -> dict[str, Any]:
        """What must be the same for a calibration to resume."""
        return {key: value for key, value in vars(self).items() if key not in ("only", "skip")} | {
            "routines": self.routines()
        }


class Finished(NamedTuple):
    """The routines that an interrupted calibration had ended, and the profile that holds their results."""

    routines: list[str]
    profile: Profile


def _expand(names: Collection[str]) -> set[str]:
    tidy = [name.lower().replace("-", "_") for name in ([names] if isinstance(names, str) else names)]
    if unknown := [name for name in tidy if name not in TASKS | GROUPS]:
        raise InputError(f"there is no routine {unknown[0]!r}: choose from {', '.join(GROUPS | TASKS)}")
    return {routine for name in tidy for routine in GROUPS.get(name, (name,))}


def measure_profile(
    rig: Rig,
    plan: Plan,
    earlier: Profile | None = None,
    progress: Progress = no_progress,
    keep: Callable[[list[str], Profile], None] = lambda routines, profile: None,
    finished: Finished | None = None,
) -> Profile:
    """Run `plan` on `rig`. What it leaves out is kept from `earlier`, if that is for these devices and this tuning.

    `keep` is given the routines that have ended and the profile so far, after each. Those `finished` are not repeated.
    """
    if rig.settings.profile is not None:
        raise InputError("this rig applies a profile, so only what that leaves would be measured: open it without one")
    routines, identity, tuned, stated = plan.routines(), Identity.of(rig), rig.rx.settings(), rig.settings
    if "elements" in routines:
        check_panel_size(identity.layout)
    # A synthesiser reads back a few hertz off what it was asked for.
    tuning = round(tuned.frequency_hz, -2), round(tuned.sample_rate_hz, -2)
    gains_db = stated.tx_gain_db, stated.rx_gain_db, rig.tx.highest_gain_db()
    setup = Setup(*tuning, *gains_db, stated.level_reference_db, stated.bench)
    measured_at = _still_valid(earlier, identity, setup)
    results: dict[str, Any] = {name: getattr(earlier, name) for name in measured_at}
    old_wiring = results["wiring"].decided if "wiring" in results else None
    done = list(finished.routines) if finished else []
    if finished:
        measured_at |= {name: date for name, date in finished.profile.measured_at.items() if name in done}
        results |= {name: getattr(finished.profile, name) for name in done if name in measured_at}

    def so_far() -> Profile:
        return Profile(devices=identity, setup=setup, measured_at=dict(measured_at), **results)

    with borrowed_panel(rig.panel) as show:
        for name in routines[len(done) :]:
            if "elements" in results and name in (*GROUPS["radios"], "drift") and plan.cable_loss_db is None:
                show(results["elements"].best_pattern())
            steps = partial(_show_percent, progress, TASKS[name])
            steps(0, 1)
            if (result := _measure(name, rig, plan, setup, results, steps)) is not None:
                results[name], measured_at[name] = result, datetime.now(UTC).replace(microsecond=0)
            rig.check_nodes()
            done.append(name)
            if name != "speed" and done != routines:  # the speed alone is no calibration of a link that then fails
                keep(done, so_far())
            steps(1, 1)
        keep(done, so_far())
    if earlier and (dropped := [name for name in TASKS if getattr(earlier, name) and name not in results]):
        _log.warning("the old profile's %s held for other devices or another tuning: measure again", ", ".join(dropped))
    if old_wiring not in (None, "straight") and results["wiring"].decided is None:
        _log.warning(
            "the old profile corrected the wiring as %s, and this one does not, since these positions cannot decide "
            "it. If the panel is unchanged, restore the old profile and calibrate with `--skip wiring`",
            old_wiring,
        )
    return so_far()


def _show_percent(progress: Progress, task: str, done: int, total: int) -> None:
    progress(task, 100 * done // total, 100)


def _still_valid(earlier: Profile | None, identity: Identity, setup: Setup) -> dict[str, datetime]:
    """The dates of the earlier results that hold for this rig."""
    if earlier is None or earlier.devices.differences(identity):
        return {}
    lapsed = set()
    if earlier.setup.frequency_hz != setup.frequency_hz:
        lapsed |= {"elements", "contrast", "gains", "iq", "phase_noise", "level"}
    if earlier.setup.sample_rate_hz != setup.sample_rate_hz:
        lapsed |= {"gains", "iq", "phase_noise"}
    held = {name for name in TASKS.keys() - lapsed if getattr(earlier, name) is not None}
    now = datetime.now(UTC).replace(microsecond=0)  # a twin's profile has no dates
    return {name: earlier.measured_at.get(name, now) for name in TASKS if name in held}


def _measure(name: str, rig: Rig, plan: Plan, setup: Setup, results: dict[str, Any], steps: Steps) -> object:
    match name:
        case "speed":
            return measure_pattern_rate(rig)
        case "elements":
            return measure_elements(rig, plan.seed, steps)
        case "wiring" if setup.bench:
            return check_wiring(results["elements"], rig.panel.layout, setup.bench, setup.frequency_hz)
        case "contrast":
            wiring = results["wiring"].decided if "wiring" in results else None
            return measure_contrast(rig, results["elements"], wiring or "straight", plan.seed, steps)
        case "clock":
            return measure_clock_offset(rig)
        case "gains":
            return _measure_gains(rig, steps)
        case "iq":
            return measure_iq(rig)
        case "phase_noise":
            return measure_phase_noise(rig)
        case "level" if plan.cable_loss_db is not None:
            return measure_level(rig, plan.cable_loss_db, setup.tx_gain_db, plan.antenna_gains_dbi)
        case "drift":
            return measure_clock_drift(rig, plan.drift_s or USUAL_DRIFT_S, steps)
    return None


def _measure_gains(rig: Rig, steps: Steps) -> Gains:
    def third(index: int) -> Steps:
        return lambda done, total: steps(index * total + done, 3 * total)

    compression = measure_compression(rig, third(0))
    noise_dbfs = measure_noise_floor(rig, third(1))
    errors = measure_gain_errors(rig, noise_dbfs, compression, third(2))
    return Gains(noise_dbfs, compression, errors, advise_gains(noise_dbfs, compression, errors))
