"""Spreads a simulated run's points over this machine's cores. The results do not depend on how."""

import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import loky
from threadpoolctl import threadpool_limits

from firmware_interface.errors import InputError, check_whole_number
from testbed.experiments.batch_bench import BatchBench
from testbed.experiments.batches import Task, batch_size
from testbed.experiments.bench import PointOutcome
from testbed.experiments.job import Job
from testbed.experiments.plan import Plan, Point
from testbed.store.processes import share
from testbed.store.versions import code_digest

MAX_WORKERS = 1024
MAX_CLUSTER_RECORDING_BYTES = 500_000_000
"""Of one point, whose recording travels home through memory."""

Measure = Callable[[Iterator[Task]], Iterator[PointOutcome]]
"""Gives the outcomes of each task's points, in the order of finishing."""

_worker = threading.local()


def worker_count(job: Job, plan: Plan, workers: int | None, cluster: str | None, is_lent: bool = False) -> int:
    """Refuses workers that the job cannot use. A simulated rig has all cores by default.

    It has one if the user's code may reach something of which there is only one: a worker would move the same
    turntable, or append to a copy of the user's list.
    """
    if workers is not None:
        check_whole_number("workers", workers, 1, MAX_WORKERS)
    obstacle = _why_not_in_copies(job, is_lent)
    if obstacle and (cluster or (workers or 1) > 1):
        raise InputError(f"{obstacle}: leave out --workers and --cluster")
    if cluster and job.experiment.record:
        most_bytes = _most_disk_bytes(job, plan) * min(batch_size(job), len(plan))
        if most_bytes > MAX_CLUSTER_RECORDING_BYTES:
            raise InputError(
                f"a point may record {most_bytes / 1e6:,.0f} MB, and a cluster sends back at most "
                f"{MAX_CLUSTER_RECORDING_BYTES / 1e6:.0f} MB: lower stop.symbols and add grid.repeats, or run here"
            )
    setters = job.experiment.set.values()
    stays_here = any(code.keeps_state or label in setters for label, code in job.inputs.code.items())
    return workers or (1 if obstacle or stays_here else loky.cpu_count())


def _why_not_in_copies(job: Job, is_lent: bool) -> str | None:
    if not job.rig.runs_in_copies:
        return "only a simulated rig, with no device of your own, can be copied for several workers"
    if is_lent:
        return "a rig that is already open cannot be copied for several workers"
    return "only one worker can ask a person" if job.experiment.ask else None


def _most_disk_bytes(job: Job, plan: Plan) -> float:
    """Of one point."""
    names = [axis.name for axis in job.axes if not (axis.is_condition or axis.set or axis.name == "repeat")]
    points = (job.view(Point(0, values, False, 0)) for values in plan.variations(names))
    costs = (each.calculated_cost(job.rig, point) for point in points for each in job.measurements.values())
    return max(cost.disk_bytes[1] for cost in costs if cost)


@contextmanager
def measuring_here(bench: BatchBench, processes: Sequence[Executor]) -> Iterator[Measure]:
    """The processes start loading now."""
    if not processes:  # a rig with real devices stays in the thread that gets Ctrl-C
        yield lambda tasks: (outcome for task in tasks for outcome in bench.measure_task(task))
        return
    pickled_job = bench.job.pickled()
    loading = {process.submit(_join, code_digest(), pickled_job, bench.folder): process for process in processes}
    with ThreadPoolExecutor(1) as here:

        def submit(executor: Executor, task: Task) -> Future:
            return executor.submit(_measure, task, bench if executor is here else None)

        try:
            yield lambda tasks: (each for future in share(tasks, submit, here, loading) for each in future.result())
        finally:
            bench.cancelled.set()


def adopted_bench() -> BatchBench | None:
    """That of this worker's thread."""
    return getattr(_worker, "bench", None)


def adopt(job: Job, folder: Path | None) -> BatchBench:
    threadpool_limits(1)  # as in the coordinator: sums must not depend on how many threads there are
    if earlier := adopted_bench():
        earlier.close()
    _worker.bench = BatchBench(job, folder)
    return _worker.bench


def _join(code: str, pickled_job: bytes, folder: Path | None) -> None:
    """A worker process loads the package as it is on the disk now, which may not be as the command loaded it."""
    if code_digest() != code:
        raise InputError(
            f"the source of ris-testbed has changed since this program started, from {code} to {code_digest()}, so its "
            "worker processes would run other code: start the program again, and the run resumes"
        )
    adopt(pickle.loads(pickled_job), folder)


def _measure(task: Task, bench: BatchBench | None = None) -> list[PointOutcome]:
    return list((bench or _worker.bench).measure_task(task))
