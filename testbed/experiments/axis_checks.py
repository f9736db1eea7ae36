"""Refuses, before any point is measured, an axis that would give a flat curve, or that the rig would get wrong."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from firmware_interface.errors import InputError
from sim.equipment import Equipment
from sim.idle_keys import why_idle, why_nothing_to_switch_off, why_panel_is_idle
from testbed.experiments.axes import check_is_no_slip, own_axes
from testbed.experiments.columns import split_unit
from testbed.experiments.job import Job, is_stated_position
from testbed.experiments.plan import Plan
from testbed.rig import RigSettings
from testbed.store.run_folder import flattened

SAMPLED_POINTS = 256
"""Whether a key acts may depend on other axes. A larger grid is judged by this many of its points."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _SweptRig:
    swept: dict[str, Any]
    """By dotted key, also where an axis sweeps whole tables."""
    rig: RigSettings


def check_axes_act(job: Job, plan: Plan) -> None:
    """An axis has to act at some point of the grid, and to leave a profile's devices as they are."""
    _check_own_axes(job)
    _check_stated_positions(job)
    if not (job.rig.is_simulated or job.rig.is_emulated):
        return
    scenes = list(_sampled_scenes(job, plan))
    for key in dict.fromkeys(key for scene in scenes for key in scene.swept):
        _refuse_if_idle(f"grid.{key}", [_why_idle(scene.rig, key) for scene in scenes if key in scene.swept])
    # On a cable, equal results are the truth, and a control that users run on their bench too.
    has_several_patterns = len(set(plan.axes.get("pattern", ()))) > 1
    if has_several_patterns and all(scene.rig.sim.channel.cable_loss_db is None for scene in scenes):
        _refuse_if_idle("grid.pattern", [why_panel_is_idle(scene.rig.sim) for scene in scenes])
    _check_switching_off(scenes)
    if job.rig.profile is not None and scenes[0].swept:
        _check_profile(job.rig, scenes)


def _check_own_axes(job: Job) -> None:
    can_be_read = any(label in job.inputs.code for label in (*job.measurements, *job.pattern_labels))
    for axis in job.axes:
        if axis.name in own_axes(job.experiment) and not axis.is_slow:
            check_is_no_slip(axis.name, can_be_read)
            if len(axis.values) > 1 and _seems_forgotten(job, axis.name):
                _log.warning(
                    'Nothing sets %s, and your code has no point["%s"], so every value may give the same result. '
                    "To move the bench, give this axis a function in `set` or a request in `ask`.",
                    axis.name,
                    axis.name,
                )


def _seems_forgotten(job: Job, name: str) -> bool:
    """It has a unit, unlike a count of trials. It is not refused, since a function can read a point in other ways."""
    texts = [text for code in job.inputs.code.values() for text in code.files.values()]
    is_named = any(re.search(f"[\"']{name}[\"']", text) for text in texts)
    return bool(split_unit(name)[1]) and not (is_named or name in job.experiment.set)


def _check_stated_positions(job: Job) -> None:
    """They move nothing on any rig, so something has to read them."""
    is_aimed = any(job.inputs.rule(label).reads_bench for label in job.pattern_labels)
    has_own_measurement = not job.inputs.code.keys().isdisjoint(job.measurements)
    for axis in job.axes:
        is_unread_bench = axis.key_of == "bench" and not (has_own_measurement or job.bench_moves_antennas)
        if (is_unread_bench or is_stated_position(axis.name)) and not (is_aimed or axis.is_slow):
            radio = re.sub(r"^bench\.?|\.position_m$|_m$", "", axis.name) or "rx"
            raise InputError(
                f"grid.{axis.name} cannot act: it only tells algorithms where an antenna is, and no pattern is aimed "
                'by that, as "bench" is. To move the antenna, give this axis a setter in `set`, such as '
                f'"positioner.move", or a request in `ask`; or sweep sim.{radio}.position_m on a simulated rig.'
            )


def _sampled_scenes(job: Job, plan: Plan) -> Iterator[_SweptRig]:
    axes = {key: plan.axes[key] for key in job.keys_of("rig", plan[0].values)}
    shape = [len(values) for values in axes.values()]
    count = int(np.prod(shape))
    for cell in np.sort(np.random.default_rng(0).choice(count, min(count, SAMPLED_POINTS), replace=False)):
        indices = np.unravel_index(cell, shape)
        keys = {key: values[index] for (key, values), index in zip(axes.items(), indices, strict=True)}
        yield _SweptRig({key.lower(): value for key, value in flattened(keys)}, job.rig_at(keys))


def _equipment(rig: RigSettings) -> Equipment:
    return Equipment(rig.layout, rig.transmitter_keys, rig.receiver_keys, rig.frequency_hz, bool(rig.instruments))


def _refuse_if_idle(what: str, reasons: list[str | None]) -> None:
    if all(reasons):
        raise InputError(
            f"{what} cannot act on this rig: {reasons[0]}. Every value would give the same result, so take it out of "
            "the grid, or use a rig on which it acts."
        )


def _why_idle(rig: RigSettings, key: str) -> str | None:
    table, _, name = key.partition(".")
    if rig.is_emulated and key == "sim.panel.update_s":
        return "an emulated panel takes the time of its serial line"
    return why_idle(rig.sim, name, _equipment(rig)) if table == "sim" else None


def _check_switching_off(scenes: list[_SweptRig]) -> None:
    """An impairment that only some points switch off has to be there at some other point."""
    switched = [set(scene.rig.sim.switched_off) for scene in scenes]
    for impairment in sorted(set.union(*switched) - set.intersection(*switched)):
        having = [scene.rig for scene in scenes if impairment not in scene.rig.sim.switched_off]
        reasons = [why_nothing_to_switch_off(rig.sim, impairment, _equipment(rig)) for rig in having]
        _refuse_if_idle(f'"{impairment}" in grid.sim.switched_off', reasons)


def _check_profile(rig: RigSettings, scenes: list[_SweptRig]) -> None:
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
