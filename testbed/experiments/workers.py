"""Spreads a simulated run's points over this machine's cores or a Dask cluster. The results do not depend on how."""

import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path

import loky

from firmware_interface.errors import DeviceError, InputError
from testbed.experiments.bench import Bench, Outcome
from testbed.experiments.job import Job
from testbed.experiments.plan import Point
from testbed.experiments.record import Choice

CLUSTER_DEADLINE_S = 10
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

Task = tuple[Point, Choice | None]

_worker = threading.local()


def on_local_cores(bench: Bench, tasks: Iterator[Task], workers: int) -> Iterator[Outcome]:
    """This process is one of the workers and starts at once, so a short run never waits for the others to load."""
    with ExitStack() as stack:
        here = stack.enter_context(ThreadPoolExecutor(1))
        stack.callback(bench.cancelled.set)
        pool = loky.ProcessPoolExecutor(
            workers - 1, initializer=_start_worker, initargs=(bench.job, bench.folder, os.getpid()), env=ONE_THREAD
        )
        stack.callback(pool.shutdown, kill_workers=True)
        # Each finished future frees its place for the next task. These stand for workers getting ready.
        places: dict[Future, Executor] = {pool.submit(_nothing): pool for _ in range(workers - 1)}
        places[here.submit(_nothing)] = here
        running: set[Future] = set()
        exhausted = False
        while running or not exhausted:
            for future in wait(places, return_when=FIRST_COMPLETED).done:
                executor, outcome = places.pop(future), _result(future)
                running.discard(future)
                if (task := next(tasks, None)) is None:
                    exhausted = True
                else:
                    following = executor.submit(bench.measure if executor is here else _measure, *task)
                    places[following] = executor
                    running.add(following)
                if outcome is not None:
                    yield outcome


def on_cluster(job: Job, tasks: Iterator[Task], address: str) -> Iterator[Outcome]:
    """Dask runs a dead worker's points again elsewhere."""
    try:
        import distributed
    except ImportError:
        raise InputError("--cluster needs Dask: install ris-testbed with its [cluster] extra") from None
    try:
        client = distributed.Client(address, timeout=CLUSTER_DEADLINE_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DeviceError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        shared_job = client.submit(_same, job, pure=False)
        finishing = distributed.as_completed(loop=client.loop)
        while True:
            places = 2 * max(1, sum(client.nthreads().values()))
            while finishing.count() < places and (task := next(tasks, None)):
                finishing.add(client.submit(_measure_job, shared_job, *task, pure=False))
            if finishing.is_empty():
                return
            for future in finishing.next_batch():
                try:
                    yield future.result()
                except (distributed.KilledWorker, distributed.CancelledError) as error:
                    raise DeviceError(f"the cluster at {address} failed ({error})") from None


def _result(future: Future) -> Outcome | None:
    try:
        return future.result()
    except loky.BrokenProcessPool:
        raise DeviceError("a worker process died, perhaps for lack of memory") from None


def _nothing() -> None:
    pass


def _same(job: Job) -> Job:
    return job


def _start_worker(job: Job, folder: Path | None, parent: int) -> None:
    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    _worker.bench = Bench(job, folder)


def _measure(point: Point, choice: Choice | None) -> Outcome:
    return _worker.bench.measure(point, choice)


def _measure_job(job: Job, point: Point, choice: Choice | None) -> Outcome:
    earlier = getattr(_worker, "bench", None)
    if earlier is None or earlier.job.identity != job.identity:
        if earlier is not None:
            earlier.close()
        _worker.bench = Bench(job)
    return _measure(point, choice)
