"""Refuses, before any point is measured, an axis that a simulated or emulated rig would get wrong."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from firmware_interface.errors import InputError
from sim.equipment import Equipment
from sim.idle_keys import why_idle, why_not_modelled, why_nothing_to_switch_off, why_panel_is_idle
from testbed.experiments.job import Job
from testbed.experiments.plan import Plan
from testbed.rig import RigSettings
from testbed.store.run_folder import flattened

SAMPLED_POINTS = 256
"""Whether a key acts may depend on other axes. A larger grid is judged by this many of its points."""
PATTERNS_THAT_READ_BENCH = {"bench", "search:near-field"}


@dataclass(frozen=True)
class _Scene:
    swept: dict[str, Any]
    """By dotted key, also where an axis sweeps whole tables."""
    rig: RigSettings


def check_axes_act(job: Job, plan: Plan) -> None:
    """An axis has to act at some point of the grid, and to leave a profile's devices as they are."""
    if not (job.rig.is_simulated or job.rig.is_emulated):
        return
    scenes = list(_sampled_scenes(job, plan))
    reads_bench = not PATTERNS_THAT_READ_BENCH.isdisjoint([*plan.axes["pattern"], *job.experiment.compare])
    for key in dict.fromkeys(key for scene in scenes for key in scene.swept):
        _refuse_if_idle(
            f"grid.{key}", [_why_idle(scene.rig, key, reads_bench) for scene in scenes if key in scene.swept]
        )
    # On a cable, equal results are the truth, and a control that users run on their bench too.
    if len(set(plan.axes["pattern"])) > 1 and all(scene.rig.sim.channel.cable_loss_db is None for scene in scenes):
        _refuse_if_idle("grid.pattern", [why_panel_is_idle(scene.rig.sim) for scene in scenes])
    _check_switching_off(scenes)
    if job.rig.profile is not None and plan[0].rig_keys:
        _check_profile(job.rig, scenes)


def _sampled_scenes(job: Job, plan: Plan) -> Iterator[_Scene]:
    axes = {key: plan.axes[key] for key in plan[0].rig_keys}
    shape = [len(values) for values in axes.values()]
    count = int(np.prod(shape))
    for cell in np.sort(np.random.default_rng(0).choice(count, min(count, SAMPLED_POINTS), replace=False)):
        indices = np.unravel_index(cell, shape)
        keys = {key: values[index] for (key, values), index in zip(axes.items(), indices, strict=True)}
        yield _Scene({key.lower(): value for key, value in flattened(keys)}, job.rig.with_keys(keys, "grid"))


def _equipment(rig: RigSettings) -> Equipment:
    return Equipment(rig.layout, rig.transmitter_keys, rig.receiver_keys, rig.frequency_hz, bool(rig.instruments))


def _refuse_if_idle(what: str, reasons: list[str | None]) -> None:
    if all(reasons):
        raise InputError(
            f"{what} cannot act on this rig: {reasons[0]}. Every value would give the same result, so take it out of "
            "the grid, or use a rig on which it acts."
        )


def _why_idle(rig: RigSettings, key: str, reads_bench: bool) -> str | None:
    table, _, name = key.partition(".")
    if table == "sim":
        if rig.is_emulated and key == "sim.panel.update_s":
            return "an emulated panel takes the time of its serial line"
        return why_idle(rig.sim, name, _equipment(rig))
    if reads_bench:
        return None
    radio = name.removesuffix("_m")
    unmoved = why_not_modelled(rig.sim, f"{radio}.position_m")
    if unmoved is None and getattr(rig.sim, radio).position_m is not None:
        unmoved = f"sim.{radio}.position_m places the antenna"
    return unmoved and f"{unmoved}, and no pattern is aimed by [bench]"


def _check_switching_off(scenes: list[_Scene]) -> None:
    """An impairment that only some points switch off has to be there at some other point."""
    switched = [set(scene.rig.sim.switched_off) for scene in scenes]
    for impairment in sorted(set.union(*switched) - set.intersection(*switched)):
        having = [scene.rig for scene in scenes if impairment not in scene.rig.sim.switched_off]
        reasons = [why_nothing_to_switch_off(rig.sim, impairment, _equipment(rig)) for rig in having]
        _refuse_if_idle(f'"{impairment}" in grid.sim.switched_off', reasons)


def _check_profile(rig: RigSettings, scenes: list[_Scene]) -> None:
    from testbed.rig.profile import profile_of  # it brings in scipy, which other runs start without
    from testbed.rig.profile_match import simulated_mismatches

    profile = profile_of(rig)
    for scene in scenes:
        if found := simulated_mismatches(profile, scene.rig):
            values = ", ".join(f"{key} = {str(value)[:40]}" for key, value in scene.swept.items())
            raise InputError(
                f"{rig.profile} is a profile for other devices than those at the grid's {values}: {'; '.join(found)}. "
                "Another seed or other faults make other devices: take `profile` out of the rig file, or calibrate "
                "and run each of them apart."
            )
