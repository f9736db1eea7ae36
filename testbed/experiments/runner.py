"""Runs or resumes an experiment."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from firmware_interface.errors import DeviceError, MeasurementError
from testbed.experiments.bench import Bench
from testbed.experiments.choosing import choice_key, is_measured
from testbed.experiments.cluster import measuring_on_cluster
from testbed.experiments.job import Job
from testbed.experiments.live_feed import LiveFeed
from testbed.experiments.plan import Plan
from testbed.experiments.preparing import prepare_job
from testbed.experiments.run import Run, load_run
from testbed.experiments.store import RunStore
from testbed.experiments.workers import (
    Measure,
    Task,
    measuring_here,
    shared_map,
    worker_count,
    worker_processes,
)
from testbed.rig import RigSettings
from testbed.store.progress import Progress, no_progress

MAX_FAILED_POINTS_IN_A_ROW = 3


def run_experiment(
    experiment: str | Path | Mapping[str, Any],
    out: str | Path | None = None,
    *,
    rig: str | Path | RigSettings | None = None,
    seed: int | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    report: bool = True,
    progress: Progress = no_progress,
) -> Run:
    """Measure an experiment file, or a dict with its keys, into the run folder `out`. The same call resumes it.

    In a dict, numpy arrays may stand for lists, and models, selectors and patterns for their files. `out` defaults to
    `runs/<file name>`. A simulated rig uses `workers` cores (by default all), or the Dask scheduler at `cluster`.
    """
    job, plan = prepare_job(experiment, rig, seed)
    workers = worker_count(job, plan, workers, cluster)
    if out is None and not isinstance(experiment, Mapping):
        out = Path("runs", Path(experiment).stem)
    out = None if out is None else Path(out).expanduser()
    with RunStore(out, job, plan) as store:
        folder = store.folder
        points_left = len(plan) - store.finished_points
        with worker_processes(0 if cluster else min(workers, points_left) - 1) as processes:
            if points_left:
                # One thread, as in the workers: sums must not depend on how many there are.
                with (
                    threadpool_limits(1),
                    LiveFeed(folder) as feed,
                    closing(Bench(job, folder, feed.show)) as bench,
                    _measuring(bench, store, processes, cluster) as measure,
                ):
                    _measure_rest(bench, plan, store, feed, measure, progress)
            if report:
                _write_report(folder, processes, progress)
    return load_run(folder)


def _measuring(
    bench: Bench, store: RunStore, processes: Sequence[Executor], cluster: str | None
) -> AbstractContextManager[Measure]:
    if cluster:
        return measuring_on_cluster(bench.job, cluster, store.note_workers)
    return measuring_here(bench, processes)


def _write_report(folder: Path, processes: Sequence[Executor], progress: Progress) -> None:
    progress("Writing the report", 0, 1)
    spread = shared_map(processes, "testbed.experiments.report")
    from testbed.experiments.report import write_run_report

    write_run_report(folder, spread)
    progress("Writing the report", 1, 1)


def _measure_rest(
    bench: Bench, plan: Plan, store: RunStore, feed: LiveFeed, measure: Measure, progress: Progress
) -> None:
    job, done, failed_in_a_row = bench.job, store.finished_points, 0
    description = bench.check(plan)
    store.begin(description, bench.other_signals(plan[0]))
    feed.show(rig=description, sample_rate_hz=job.rig.sample_rate_hz, title=job.experiment.title)
    feed.show(points_done=done, points=len(plan))
    _choose_first(bench, plan, store, progress)
    progress("Measuring points", done, len(plan))
    for outcome in measure(_tasks(job, plan, store)):
        store.add(outcome)
        done += 1
        progress("Measuring points", done, len(plan))
        feed.show(points_done=done)
        failed_in_a_row = failed_in_a_row + 1 if outcome.device_failed else 0
        if failed_in_a_row == MAX_FAILED_POINTS_IN_A_ROW:
            raise DeviceError(f"{failed_in_a_row} points in a row failed: {outcome.faults[-1]}", outcome.failed_device)
    store.finish()


def _choose_first(bench: Bench, plan: Plan, store: RunStore, progress: Progress) -> None:
    """The first point's pattern, which every worker would otherwise find again, and those to compare it with."""
    first, job = plan[0], bench.job
    labels = [first.values["pattern"]] * is_measured(job, first.values["pattern"]) + list(job.experiment.compare)
    for index, label in enumerate(labels):
        progress("Choosing panel patterns", index, len(labels))
        if store.choice(choice_key(label, first)) is None:
            try:
                store.keep_choice(bench.compare(label, first))
            except MeasurementError as error:  # other points may have a signal
                store.note_fault(first.number, f"pattern {label[:40]}: {error}", recovered=False)
        progress("Choosing panel patterns", index + 1, len(labels))


def _tasks(job: Job, plan: Plan, store: RunStore) -> Iterator[Task]:
    for number in store.unfinished():
        point = plan[number]
        label = point.values["pattern"]
        yield point, store.choice(choice_key(label, point)) if is_measured(job, label) else None
