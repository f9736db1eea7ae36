"""Runs or resumes an experiment."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import loky
from threadpoolctl import threadpool_limits

from firmware_interface.errors import DeviceError, InputError, MeasurementError
from testbed.experiments.bench import Bench, Outcome
from testbed.experiments.choosing import choice_key, is_measured
from testbed.experiments.job import Job, load_job
from testbed.experiments.plan import Plan
from testbed.experiments.results import Run, load_run
from testbed.experiments.store import RunStore
from testbed.experiments.workers import Task, on_cluster, on_local_cores
from testbed.folders import new_folder
from testbed.live_feed import LiveFeed
from testbed.progress import Progress, no_progress
from testbed.rig import RigSettings

MAX_FAILED_POINTS_IN_A_ROW = 3
MAX_WORKERS = 1024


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
    job, plan = load_job(experiment, rig, seed)
    workers = worker_count(job, workers, cluster)
    if out is None:
        out = new_folder(None, "run") if isinstance(experiment, Mapping) else Path("runs", Path(experiment).stem)
    with RunStore(Path(out), job, plan) as store:
        if store.finished_points < len(plan):
            # One thread, as in the workers: sums must not depend on how many there are.
            with threadpool_limits(1), LiveFeed(store.folder) as feed:
                _measure_rest(job, plan, store, feed, workers, cluster, progress)
        run = load_run(store.folder)
        if report:
            progress("Writing the report", 0, 1)
            run.write_report()
            progress("Writing the report", 1, 1)
    return run


def worker_count(job: Job, workers: int | None, cluster: str | None) -> int:
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise InputError(f"workers = {workers} is outside 1 to {MAX_WORKERS}")
    if not job.rig.is_simulated and (cluster or (workers or 1) > 1):
        raise InputError("only a simulated rig can be copied for several workers: leave out --workers and --cluster")
    if cluster and job.experiment.record:
        raise InputError("a cluster's workers cannot write recordings to this folder: run here, or set record = false")
    return workers or (loky.cpu_count() if job.rig.is_simulated else 1)


def _measure_rest(
    job: Job, plan: Plan, store: RunStore, feed: LiveFeed, workers: int, cluster: str | None, progress: Progress
) -> None:
    with closing(Bench(job, store.folder, feed.show)) as bench:
        description = bench.check(plan)
        store.begin(description)
        feed.show(rig=description, sample_rate_hz=job.rig.sample_rate_hz, title=job.experiment.title)
        feed.show(points_done=store.finished_points, points=len(plan))
        _choose_first(bench, plan, store, progress)
        tasks = _tasks(job, plan, store)
        done, failed_in_a_row = store.finished_points, 0
        outcomes: Iterator[Outcome]
        if cluster:
            outcomes = on_cluster(job, tasks, cluster)
        elif (workers := min(workers, len(plan) - done)) > 1:
            outcomes = on_local_cores(bench, tasks, workers)
        else:
            outcomes = (bench.measure(*task) for task in tasks)
        progress("Measuring points", done, len(plan))
        with closing(outcomes):  # type: ignore[type-var]
            for outcome in outcomes:
                store.add(outcome)
                done += 1
                progress("Measuring points", done, len(plan))
                feed.show(points_done=done)
                failed_in_a_row = failed_in_a_row + 1 if outcome.device_failed else 0
                if failed_in_a_row == MAX_FAILED_POINTS_IN_A_ROW:
                    raise DeviceError(f"{failed_in_a_row} points in a row failed: {outcome.faults[-1]}")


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
