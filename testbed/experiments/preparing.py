"""Makes an experiment ready to run: checked against its rig, and independent of every file."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from firmware_interface.errors import InputError
from testbed.experiments.axis_checks import check_axes_act
from testbed.experiments.job import Job, load_job, naming
from testbed.experiments.lending import radios_in_use, settings_in_force
from testbed.experiments.plan import Plan
from testbed.experiments.rig_checks import check_before_opening
from testbed.rig import Rig
from testbed.rig.settings import RigSettings, RigWithProfile


def prepare_job(
    experiment: str | Path | Mapping[str, Any],
    rig: str | Path | RigSettings | Rig | None,
    seed: int | None,
    bench_moves_antennas: bool = False,
) -> tuple[Job, Plan]:
    """As `load_job`. The rig's profile is read once, here, for every worker and every reopening of the rig."""
    if isinstance(rig, Rig):
        job, plan = load_job(experiment, settings_in_force(rig), seed, radios_in_use(rig))
    else:
        job, plan = load_job(experiment, rig, seed)
    job = replace(job, bench_moves_antennas=bench_moves_antennas)
    if job.rig.profile is not None:
        from testbed.rig.profile import profile_of  # it brings in scipy, which other runs start without

        job = replace(job, rig=RigWithProfile.of(job.rig, profile_of(job.rig).to_json()))
    with naming("experiment" if isinstance(experiment, Mapping) else str(experiment)):
        if isinstance(rig, Rig) and (keys := job.keys_of("rig", plan[0].values)):
            raise InputError(f"grid.{min(keys)} opens the rig anew for each value: close the rig, and give its file")
        check_before_opening(job, plan)
        check_axes_act(job, plan)
    return job, plan
