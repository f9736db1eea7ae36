"""Runs or resumes an experiment."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from firmware_interface.errors import DeviceError, MeasurementError
from testbed.experiments.batch_bench import BatchBench
from testbed.experiments.batches import Sets, Task, batches_of
from testbed.experiments.bench import Bench, PointOutcome
from testbed.experiments.choosing import choice_key
from testbed.experiments.cluster import measuring_on_cluster
from testbed.experiments.failure import Failure
from testbed.experiments.job import Job
from testbed.experiments.lending import borrowed
from testbed.experiments.plan import Plan, Point
from testbed.experiments.preparing import prepare_job
from testbed.experiments.run import Run, load_run
from testbed.experiments.store import RunStore, began_on_first_release
from testbed.experiments.workers import Measure, measuring_here, worker_count
from testbed.rig import Rig, RigSettings
from testbed.rig.live.feed import LiveFeed
from testbed.rig.released_panel import as_begun
from testbed.store.processes import shared_map, worker_processes
from testbed.store.progress import Progress, no_progress
from testbed.store.run_record import PatternChoice

MAX_FAILED_POINTS_IN_A_ROW = 3

_log = logging.getLogger(__name__)


def run_experiment(
    experiment: str | Path | Mapping[str, Any],
    out: str | Path | None = None,
    *,
    rig: str | Path | RigSettings | Rig | None = None,
    seed: int | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    report: bool = True,
    accept_changed_code: bool = False,
    progress: Progress = no_progress,
) -> Run:
    """Measure an experiment file, or a dict with its keys, into the run folder `out`. The same call resumes it.

    In a dict, numpy arrays may stand for lists, and models, selectors, patterns and functions for their files. `out`
    defaults to `runs/<file name>`. A simulated rig uses `workers` cores (by default all), or the Dask scheduler at
    `cluster`. A rig that is already open stays open, and gets its tuning, gains and pattern back.
    `accept_changed_code` resumes a run whose functions have been edited, and records that.
    """
    if out is None and not isinstance(experiment, Mapping):
        out = Path("runs", Path(experiment).stem)
    out = None if out is None else Path(out).expanduser()
    job, plan = prepare_job(experiment, rig, seed, bench_moves_antennas=began_on_first_release(out))
    job = replace(job, rig=as_begun(job.rig, out))
    workers = worker_count(job, plan, workers, cluster, is_lent=isinstance(rig, Rig))
    if job.inputs.code and (cluster or workers > 1):
        job.pickled()  # code that cannot travel is refused before the folder is made
    with RunStore(out, job, plan, accept_changed_code) as store:
        folder = store.folder
        points_left = len(plan) - store.finished_points
        with worker_processes(0 if cluster else min(workers, points_left) - 1) as processes:
            if points_left:
                # One thread, as in the workers: sums must not depend on how many there are.
                with (
                    threadpool_limits(1),
                    LiveFeed(folder) as feed,
                    borrowed(rig) if isinstance(rig, Rig) else nullcontext() as lent,
                    closing(BatchBench(job, folder, feed.show, lent)) as bench,
                    _measuring(bench, store, processes, cluster) as measure,
                ):
                    _measure_rest(bench, plan, store, feed, measure, progress)
            if report:
                _write_report(folder, processes, progress)
    return load_run(folder)


def _measuring(
    bench: BatchBench, store: RunStore, processes: Sequence[Executor], cluster: str | None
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
    job, failed_in_a_row = bench.job, 0
    feed.show(title=job.experiment.title, points_done=store.finished_points, points=len(plan))
    description = bench.check(plan)
    store.begin(description, bench.other_signals(plan[0]))
    feed.show(rig=description, sample_rate_hz=job.rig.sample_rate_hz)
    _choose_first(bench, plan, store, progress)
    progress("Measuring points", store.finished_points, len(plan))
    failures: list[Failure] = []
    # After an exception no point begins, and those that other workers have begun still get their rows.
    for outcome in measure(takewhile(lambda _: not failures, _tasks(job, plan, store))):
        store.add(outcome)
        if outcome.failure:
            outcome.failure.error.add_note(_where(plan[outcome.number], store.folder, bool(job.inputs.code)))
            failures.append(outcome.failure)
            continue
        progress("Measuring points", store.finished_points, len(plan))
        _show_outcome(feed, outcome, plan[outcome.number], store)
        if outcome.row is None and store.failed_points == 1:
            _log.warning("point %d failed (faults.csv lists all that do): %s", outcome.number, outcome.faults[-1])
        failed_in_a_row = failed_in_a_row + 1 if outcome.device_failed else 0
        if failed_in_a_row == MAX_FAILED_POINTS_IN_A_ROW:
            raise DeviceError(f"{failed_in_a_row} points in a row failed: {outcome.faults[-1]}", outcome.failed_device)
    if failures:
        failures[0].raise_again()
    store.finish()


def _show_outcome(feed: LiveFeed, outcome: PointOutcome, point: Point, store: RunStore) -> None:
    if outcome.row is None:
        feed.show(points_failed=store.failed_points, last_failure=outcome.faults[-1], fault="")
    else:
        feed.show(points_done=store.finished_points, values=outcome.measured.numbers, values_point=point.values)


def _where(point: Point, folder: Path, has_own_code: bool) -> str:
    values = ", ".join(f"{name} = {str(value)[:40]}" for name, value in point.values.items())
    note = f"This was at point {point.number} ({values}). The finished rows are safe in {folder}."
    remedy = "To resume after mending your code, add --accept-changed-code (in Python, accept_changed_code=True)."
    return f"{note} {remedy}" if has_own_code else note


def _choose_first(bench: Bench, plan: Plan, store: RunStore, progress: Progress) -> None:
    """The first point's pattern, which every worker would otherwise find again, and those to compare it with."""
    first, job = plan[0], bench.job
    labels = list(job.experiment.compare)
    if (rule := job.rule_at(first.values)) and rule.is_chosen:
        labels.insert(0, first.values["pattern"])
    for index, label in enumerate(labels):
        progress("Choosing panel patterns", index, len(labels))
        if store.choice(choice_key(job, label, first.values)) is None:
            try:
                store.keep_choice(bench.compare(label, first))
            except MeasurementError as error:  # other points may have a signal
                store.note_fault(first.number, f"pattern {label[:40]}: {error}", recovered=False)
            except Exception as error:  # the user's code can fail in any way
                Failure.of(error).raise_again()
        progress("Choosing panel patterns", index + 1, len(labels))


def _tasks(job: Job, plan: Plan, store: RunStore) -> Iterator[Task]:
    def choice(point: Point) -> PatternChoice | None:
        rule = job.rule_at(point.values)
        key = choice_key(job, point.values["pattern"], point.values) if rule and rule.is_chosen else None
        return store.choice(key) if key else None

    if not job.batch_measurements:
        yield from (Task([point := plan[number]], {number: choice(point)}) for number in store.unfinished())
        return
    sets, keeping = Sets(job, plan), [label for label, each in job.batch_measurements.items() if each.keeps_sets]
    for batch in batches_of(job, plan):
        number, starts = sets.add(batch)
        if choices := {point.number: choice(point) for point in batch if not store.has_row(point.number)}:
            records = {label: record for label in keeping if (record := store.set_record(label, number))}
            yield Task(batch, choices, number, records, starts[:-1] if len(records) < len(keeping) else [])
