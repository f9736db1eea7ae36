"""What a point costs when it is measured in a batch, with its share of what beginning a session costs."""

import math
import time
from dataclasses import dataclass, replace
from itertools import groupby, takewhile

import numpy as np

from testbed.experiments.batch_bench import BatchBench
from testbed.experiments.batch_measurement import BatchMeasurement
from testbed.experiments.batches import Task, apart_from_pattern, batches_of
from testbed.experiments.job import Job
from testbed.experiments.measurement import PointCost
from testbed.experiments.plan import Plan, Point

COUNTED_POINTS = 20_000
"""A longer plan is taken to go on as it begins."""
TIMED_BATCHES = 3
TIMED_POINTS = 25
_LEAST_SHARE_OF_MEAN = 0.25
"""A difference of two timings is noisy, so a pattern is taken to cost at least this share of a batch's mean."""


@dataclass(frozen=True)
class BatchCounts:
    points: int
    batches: float
    sessions: float


def batch_counts(job: Job, plan: Plan) -> BatchCounts:
    if not job.batch_measurements:
        return BatchCounts(len(plan), len(plan), 0)
    batches = list(takewhile(lambda batch: batch[0].number < COUNTED_POINTS, batches_of(job, plan)))
    scale, sessions = len(plan) / sum(map(len, batches)), len(batches)
    if not job.rig.is_simulated and len(job.measurements) == 1:
        sessions = len(list(groupby(apart_from_pattern(batch[0].values) for batch in batches)))
    return BatchCounts(len(plan), scale * len(batches), scale * sessions)


def with_sessions(costs: list[PointCost], measurement: BatchMeasurement, counts: BatchCounts) -> list[PointCost]:
    share_s = measurement.session_s * counts.sessions / counts.points
    return [replace(cost, seconds=(cost.seconds[0] + share_s, cost.seconds[1] + share_s)) for cost in costs]


def timed_batch_costs(bench: BatchBench, job: Job, points: list[Point], counts: BatchCounts) -> list[PointCost]:
    """A batch of one point and a longer one tell a session's cost from a pattern's."""
    costs, trial_job = [], bench.job
    for point in points[:: math.ceil(len(points) / TIMED_BATCHES)]:
        bench.job = replace(trial_job, experiment=job.experiment_at(point.values))
        # The first chooses the pattern and loads the kernels, which a run does once.
        _, (one_s, array_bytes), (many_s, _) = (_timed(bench, point, count) for count in (1, 1, TIMED_POINTS))
        least_s = _LEAST_SHARE_OF_MEAN * many_s / TIMED_POINTS
        point_s = float(np.clip((many_s - one_s) / (TIMED_POINTS - 1), least_s, one_s))
        seconds = point_s + (one_s - point_s) * counts.sessions / counts.points
        costs.append(PointCost((seconds, seconds), (array_bytes, array_bytes)))
    return costs


def _timed(bench: BatchBench, point: Point, count: int) -> tuple[float, int]:
    """The seconds for a batch that has this point so many times, and the bytes of its arrays."""
    started_s = time.perf_counter()
    outcome, *_ = bench.measure_task(Task([point] * count, {point.number: None}))
    if outcome.failure:
        outcome.failure.raise_again()
    return time.perf_counter() - started_s, sum(array.values.nbytes for array in outcome.measured.arrays.values())
