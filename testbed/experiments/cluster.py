"""Measures a simulated run's points on a Dask cluster, whose workers must run this very code."""

import logging
import pickle
import queue
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from firmware_interface.errors import DeviceError, InputError
from testbed.experiments.batches import Task
from testbed.experiments.bench import FIRST_RETRY_WAIT_S, LONGEST_RETRY_WAIT_S, PointOutcome
from testbed.experiments.job import Job
from testbed.experiments.workers import Measure, adopt, adopted_bench
from testbed.store.run_record import RECORDINGS_FOLDER
from testbed.store.versions import code_digest, name_code, versions

if TYPE_CHECKING:
    from distributed import Client, Future

CONNECT_DEADLINE_S = 10
WORKER_START_S = 15.0
"""How long a run waits for a first worker, before the waits of its `retries`."""
POLL_S = 0.5
POINTS_PER_THREAD = 2

Versions = dict[str, str]
NoteWorkers = Callable[[Mapping[str, Versions]], None]

_log = logging.getLogger(__name__)


@contextmanager
def measuring_on_cluster(job: Job, address: str, note_workers: NoteWorkers) -> Iterator[Measure]:
    """Dask runs a dead worker's points again elsewhere. `note_workers` hears of a worker before its outcomes."""
    try:
        import distributed
    except ImportError:
        raise InputError("--cluster needs Dask: install ris-testbed with its [cluster] extra") from None
    try:
        client = distributed.Client(address, timeout=CONNECT_DEADLINE_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DeviceError(f"no Dask scheduler answers at {address}: {error}") from None
    with ThreadPoolExecutor(1) as fetcher, client:  # closing the client ends a fetch that still waits
        yield _Cluster(client, fetcher, address, job, note_workers).measure


class _Cluster:
    """Refuses the workers that are there at once, and each later one as it joins."""

    def __init__(self, client: "Client", fetcher: Executor, address: str, job: Job, note_workers: NoteWorkers) -> None:
        self._client, self._fetcher, self._address = client, fetcher, address
        self._job, self._note_workers = job, note_workers
        self._gate = _make_gate()
        self._admitted: dict[str, Versions] = {}
        self._noted: dict[str, Versions] = {}
        self._empty_since_s: float | None = None
        with self._as_device_errors():
            self._count_threads()

    def measure(self, tasks: Iterator[Task]) -> Iterator[PointOutcome]:
        finished: queue.SimpleQueue[Future] = queue.SimpleQueue()
        running: set[Future] = set()
        with self._as_device_errors():
            shared_job = self._client.submit(bytes, self._job.pickled(), pure=False)
            while True:
                # An empty cluster gets points too, since an adaptive one starts its workers only for work.
                places = POINTS_PER_THREAD * max(1, self._watch_workers())
                while len(running) < places and (task := next(tasks, None)):
                    call = pickle.dumps(partial(_measure_afar, self._job.identity, task))
                    running.add(future := self._client.submit(self._gate, code_digest(), call, shared_job, pure=False))
                    future.add_done_callback(finished.put)
                if not running:
                    return
                for future in _next_batch(finished):
                    yield from self._fetch(future)
                    running.remove(future)

    def _fetch(self, future: "Future") -> list[PointOutcome]:
        """An outcome that is lost with its worker is measured again, so fetching it may wait for workers too."""
        fetching = self._fetcher.submit(future.result)
        while not wait([fetching], POLL_S).done:
            self._watch_workers()
        worker, found, outcomes = fetching.result()
        self._admit(worker, found)
        if self._noted != self._admitted:
            self._noted = dict(self._admitted)
            self._note_workers(self._noted)
        return outcomes

    def _count_threads(self) -> int:
        threads = self._client.nthreads()
        if joining := [worker for worker in threads if worker not in self._admitted]:
            answers = self._client.run(self._gate, code_digest(), workers=joining, on_error="return")
            for worker, answer in answers.items():
                if not isinstance(answer, Exception):
                    self._admit(worker, answer[1])
                elif not isinstance(answer, OSError):  # which only says that it has left again
                    self._admit(worker, repr(answer))
        return sum(threads.values())

    def _admit(self, worker: str, found: Versions | str) -> None:
        """`found` is the worker's versions, or the error that kept it from telling them."""
        ours = versions()
        if isinstance(found, str):
            fault = f"cannot run this ris-testbed ({found[:200]})"
        elif "code" not in found:
            fault = f"runs other code, the earlier release {found.get('ris-testbed')}"
        elif found["code"] != ours["code"]:
            fault = f"runs other code, {name_code(found)}"
        else:
            self._admitted[worker] = found
            return
        raise InputError(
            f"the Dask worker {worker} {fault}. This is {name_code(ours)}, on Python {ours['python']}: install the "
            "same there and restart the worker, or stop it. It measured no point, and the same command resumes."
        )

    def _watch_workers(self) -> int:
        """Returns their number of threads."""
        if threads := self._count_threads():
            self._empty_since_s = None
        else:
            self._give_up_in_time()
        return threads

    def _give_up_in_time(self) -> None:
        retry_waits_s = (FIRST_RETRY_WAIT_S * 2**retry for retry in range(self._job.experiment.retries))
        limit_s = WORKER_START_S + sum(min(wait_s, LONGEST_RETRY_WAIT_S) for wait_s in retry_waits_s)
        if self._empty_since_s is None:
            self._empty_since_s = time.monotonic()
            _log.warning("the cluster at %s has no workers: waiting up to %g s for one", self._address, limit_s)
        elif time.monotonic() - self._empty_since_s > limit_s:
            raise DeviceError(
                f"the cluster at {self._address} has had no workers for {limit_s:g} s: start some with "
                f"`dask worker {self._address}`, or raise `retries` to wait longer for a batch queue"
            )

    @contextmanager
    def _as_device_errors(self) -> Iterator[None]:
        import distributed

        try:
            yield
        except (distributed.KilledWorker, distributed.CancelledError, distributed.comm.CommClosedError) as error:
            raise DeviceError(f"the cluster at {self._address} failed ({error})") from None


def _next_batch(finished: "queue.SimpleQueue[Future]") -> list["Future"]:
    """All that have finished, or none after `POLL_S`."""
    batch = []
    with suppress(queue.Empty):
        batch.append(finished.get(timeout=POLL_S))
        while True:
            batch.append(finished.get_nowait())
    return batch


def _make_gate() -> Callable[..., tuple[str, Versions | str, Any]]:
    """What a worker runs first. It may be handed a point before this process has seen it join.

    A nested function travels as its code and not by name, and its arguments are bytes. So neither the scheduler nor a
    worker with other code has to load anything of ours, which could fail inside Dask.
    """

    def gate(code: str, call: bytes | None = None, *arguments: bytes) -> tuple[str, Versions | str, Any]:
        import distributed

        worker = distributed.get_worker().address if call else ""
        try:
            from testbed.store.versions import versions

            found = versions()
            function = pickle.loads(call) if call and found.get("code") == code else None
        except Exception as error:  # another installation can fail in any way
            return worker, repr(error), None
        return worker, found, function(*arguments) if function else None

    return gate


def _measure_afar(job_identity: str, task: Task, pickled_job: bytes) -> list[PointOutcome]:
    """On a host that cannot reach the run folder."""
    bench = adopted_bench()
    if bench is None or bench.job.identity != job_identity:
        bench = adopt(_unpickled_job(pickled_job), None)
    with tempfile.TemporaryDirectory() as scratch:
        bench.folder, outcomes = Path(scratch), []
        for outcome in bench.measure_task(task):
            for path in sorted(Path(scratch, RECORDINGS_FOLDER).glob("*")):
                outcome.recordings[path.name] = path.read_bytes()
                path.unlink()
            outcomes.append(outcome)
    return outcomes


def _unpickled_job(pickled_job: bytes) -> Job:
    import distributed

    try:
        return pickle.loads(pickled_job)
    except Exception as error:  # a library of another version can fail in any way
        raise InputError(
            f"the Dask worker {distributed.get_worker().address} cannot read the experiment ({error!r}): install the "
            f"same libraries there as here, and restart it. It has {versions()}."
        ) from None
