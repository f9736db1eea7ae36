"""How long an experiment will take and how much it will write, without touching its devices."""

import math
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from testbed.experiments.batch_bench import BatchBench
from testbed.experiments.batch_costs import BatchCounts, batch_counts, timed_batch_costs, with_sessions
from testbed.experiments.built_in_measurements import READING_S
from testbed.experiments.choosing import GAIN_READINGS
from testbed.experiments.job import Job
from testbed.experiments.measurement import Measured, Measurement, PointCost
from testbed.experiments.plan import Plan, Point
from testbed.experiments.preparing import prepare_job
from testbed.experiments.settings import Stop
from testbed.experiments.workers import worker_count
from testbed.rig import Rig, RigSettings

SAMPLED_POINTS = 32
TIMING_SPREAD = (0.8, 1.25)
"""The least and the most that a run is taken to need, as factors of what its timed points suggest."""
ROW_BYTES = 320
FOLDER_BYTES = 1_500_000
START_AND_REPORT_S = 3.0
SIMULATED_READING_S = READING_S / 8
"""A simulated reading waits for no serial port."""


@dataclass(frozen=True)
class RunEstimate:
    points: int
    seconds: tuple[float, float]
    """Least and most: a point ends when it has its errors, which depends on the link."""
    disk_bytes: tuple[int, int]
    left_out: tuple[str, ...] = ()
    """What only the run itself can time: setters, people, and measurements of the user's on real devices."""


def estimate_experiment(
    experiment: str | Path | Mapping[str, Any],
    *,
    rig: str | Path | RigSettings | Rig | None = None,
    seed: int | None = None,
    workers: int | None = None,
) -> RunEstimate:
    """The seconds and bytes that `run_experiment` would take. No device is opened, and nothing is written.

    A simulated rig is timed on the start of a few points. Any other is estimated from air time. No setter is called.
    """
    job, plan = prepare_job(experiment, rig, seed)
    counts = batch_counts(job, plan)
    workers = min(worker_count(job, plan, workers, None, isinstance(rig, Rig)), math.ceil(counts.batches))
    points = [plan[int(number)] for number in np.sort(np.random.default_rng(0).permutation(len(plan))[:SAMPLED_POINTS])]
    left_out = [f"setting {axis.name}" for axis in job.axes if axis.is_slow]
    seconds, disk_bytes = np.zeros(2), np.zeros(2)
    for label, measurement in job.measurements.items():
        if costs := _costs(job, label, measurement, points, counts):
            seconds += np.mean([cost.seconds for cost in costs], axis=0) * len(plan)
            disk_bytes += np.mean([cost.disk_bytes for cost in costs], axis=0) * len(plan)
        else:
            left_out.append(f"measuring with {label}")
    spread = TIMING_SPREAD if job.rig.runs_in_copies else 1
    least_s, most_s = START_AND_REPORT_S + (seconds * spread + _choosing_s(job, plan)) / workers
    least_bytes, most_bytes = FOLDER_BYTES + ROW_BYTES * len(plan) + disk_bytes
    return RunEstimate(len(plan), (float(least_s), float(most_s)), (int(least_bytes), int(most_bytes)), tuple(left_out))


def _costs(job: Job, label: str, measurement: Measurement, points: list[Point], counts: BatchCounts) -> list[PointCost]:
    """Empty if they cannot be known."""
    # An object that the user's code uses may stand for a real instrument, which an estimate must not touch.
    if not job.rig.runs_in_copies or any(code.keeps_state for code in job.inputs.code.values()):
        costs = [cost for point in points if (cost := measurement.calculated_cost(job.rig, job.view(point)))]
        return with_sessions(costs, job.batch_measurements[label], counts) if label in job.batch_measurements else costs
    axes = [replace(axis, set=None, question=None) if axis.is_slow else axis for axis in job.axes]
    # Each trial has an experiment of its own, with the point's values in it.
    axes = [replace(axis, key_of=None) if axis.key_of == "experiment" else axis for axis in axes]
    trial_job = replace(job, axes=axes, measurements={label: measurement})
    with closing(BatchBench(trial_job)) as bench:

        def timed(point: Point) -> PointCost:
            def trial(stop: Stop) -> tuple[float, Measured]:
                experiment = msgspec.structs.replace(job.experiment_at(point.values), stop=stop)
                bench.job = replace(trial_job, experiment=experiment)
                started_s = time.perf_counter()
                outcome = bench.measure(point, None)
                if outcome.failure:
                    outcome.failure.raise_again()
                return time.perf_counter() - started_s, outcome.measured

            return measurement.timed_cost(job.rig, job.view(point), trial)

        try:
            if label in job.batch_measurements:
                return timed_batch_costs(bench, job, points, counts)
            return [timed(point) for point in points]
        except Exception:  # the user's code may count on a setter that was not called, and fail in any way
            if job.inputs.code and any(axis.is_slow for axis in job.axes):
                return []
            raise


def _choosing_s(job: Job, plan: Plan) -> float:
    conditions = math.prod(len(plan.axes[name]) for name in job.conditions(plan[0].values))
    chosen = sum(job.inputs.rule(label).is_chosen for label in plan.axes.get("pattern", ()))
    readings = np.mean(plan.axes.get("search_budget", job.experiment.search_budget)) + GAIN_READINGS
    reading_s = SIMULATED_READING_S if job.rig.is_simulated else READING_S
    return float((conditions * chosen + len(job.experiment.compare)) * readings * reading_s)
