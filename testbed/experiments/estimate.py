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

from testbed.experiments.bench import Bench
from testbed.experiments.choosing import GAIN_READINGS, check_patterns, is_measured
from testbed.experiments.job import Job
from testbed.experiments.measurements import SAMPLE_BYTES, TrainBudget, train_budget
from testbed.experiments.plan import Plan, Point
from testbed.experiments.preparing import prepare_job
from testbed.experiments.workers import worker_count
from testbed.rig.settings import RigSettings

SAMPLED_POINTS = 32
TIMING_SPREAD = (0.8, 1.25)
ROW_BYTES = 320
FOLDER_BYTES = 1_500_000
START_AND_REPORT_S = 3.0
# Of a bench, from the data sheets: USB carries about 5 MS/s, and a USB serial port answers within 22 ms.
USB_SAMPLES_PER_S = 5e6
READING_S = 0.025
POINT_S = 0.1


@dataclass(frozen=True)
class Estimate:
    points: int
    seconds: tuple[float, float]
    """Least and most: a point ends when it has its errors, which depends on the link."""
    disk_bytes: tuple[int, int]


def estimate_experiment(
    experiment: str | Path | Mapping[str, Any],
    *,
    rig: str | Path | RigSettings | None = None,
    seed: int | None = None,
    workers: int | None = None,
) -> Estimate:
    """The seconds and bytes that `run_experiment` would take. No device is opened, and nothing is written.

    A simulated rig is timed on the start of a few points. Any other is estimated from air time.
    """
    job, plan = prepare_job(experiment, rig, seed)
    if job.rig.layout:
        check_patterns(job, plan, job.rig.layout)
    workers = min(worker_count(job, plan, workers, None), len(plan))
    points = [plan[int(number)] for number in np.sort(np.random.default_rng(0).permutation(len(plan))[:SAMPLED_POINTS])]
    with closing(Bench(job)) as bench:
        costs = [_timed(job, bench, point) if job.rig.is_simulated else _calculated(job, point) for point in points]
    seconds, samples = np.mean(costs, axis=0) * len(plan)
    seconds = START_AND_REPORT_S + (seconds + _choosing_s(job, plan)) / workers
    disk_bytes = FOLDER_BYTES + ROW_BYTES * len(plan) + SAMPLE_BYTES * samples * job.experiment.record
    return Estimate(len(plan), (float(seconds[0]), float(seconds[1])), (int(disk_bytes[0]), int(disk_bytes[1])))


def _calculated(job: Job, point: Point) -> np.ndarray:
    """[[least, most seconds], [least, most samples]]"""
    if job.experiment.measure != "errors":
        return np.array([[POINT_S + READING_S * job.experiment.stop.readings] * 2, [0, 0]])
    budget = train_budget(job, point.values["scheme"])
    total = budget.samples * np.array([1, budget.trains])
    return np.array([POINT_S + total * (2 / USB_SAMPLES_PER_S + 1 / job.rig.sample_rate_hz), total])


def _timed(job: Job, bench: Bench, point: Point) -> np.ndarray:
    """As `_calculated`. One train and then three tell a point's fixed cost, a train's, and how many it needs."""
    stop = job.experiment.stop
    budget = train_budget(job, point.values["scheme"]) if "scheme" in point.values else TrainBudget(0, 1, 1)
    seconds = []
    for trains in (1, 1, 3):  # the first chooses the pattern and loads the kernels, which a run does once
        brief = msgspec.structs.replace(stop, symbols=trains * budget.symbols, errors=10**12)
        bench.job = replace(job, experiment=msgspec.structs.replace(job.experiment, stop=brief))
        started_s = time.perf_counter()
        row = bench.measure(point, None).row or {}
        seconds.append(time.perf_counter() - started_s)
    errors = budget.symbols * np.array([row.get("ser_high", 1.0), row.get("ser_low", 1.0)])
    needed = np.minimum(np.ceil(stop.errors / np.maximum(errors, 1e-9)), budget.trains)
    if row.get("frames_lost"):
        needed[1] = budget.trains
    train_s = np.clip((seconds[2] - seconds[1]) / 2, seconds[1] / 10, seconds[1])
    return np.array([(seconds[1] + (needed - 1) * train_s) * TIMING_SPREAD, needed * budget.samples])


def _choosing_s(job: Job, plan: Plan) -> float:
    conditions = math.prod(len(values) for key, values in plan.axes.items() if "." in key or key == "frequency_hz")
    choices = conditions * sum(is_measured(job, label) for label in plan.axes["pattern"]) + len(job.experiment.compare)
    readings = job.experiment.search_budget + GAIN_READINGS
    return choices * readings * (READING_S / 8 if job.rig.is_simulated else READING_S)
