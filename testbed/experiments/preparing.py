"""Makes an experiment ready to run: checked against its rig, and independent of every file."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from testbed.experiments.axis_checks import check_axes_act
from testbed.experiments.job import Job, load_job
from testbed.experiments.plan import Plan
from testbed.rig.settings import RigSettings, RigWithProfile


def prepare_job(
    experiment: str | Path | Mapping[str, Any], rig: str | Path | RigSettings | None, seed: int | None
) -> tuple[Job, Plan]:
    """As `load_job`. The rig's profile is read once, here, for every worker and every reopening of the rig."""
    job, plan = load_job(experiment, rig, seed)
    if job.rig.profile is not None:
        from testbed.rig.profile import profile_of  # it brings in scipy, which other runs start without

        job = replace(job, rig=RigWithProfile.of(job.rig, profile_of(job.rig).to_json()))
    check_axes_act(job, plan)
    return job, plan
