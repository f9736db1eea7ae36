"""Worker processes that share tasks with this one. This module is light, so they can start before the slow imports."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import TypeVar

import loky

from firmware_interface.errors import DeviceError
from testbed.store.garbage import collect_fully_less_often, import_uncollected

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

_SWITCH_INTERVAL_S = 0.0005
"""A result and the next task pass through several threads, and each waits this long for a thread that runs Python.
At Python's own 5 ms, a worker is idle for tens of milliseconds between tasks."""

T = TypeVar("T")

_started_early: list[loky.ProcessPoolExecutor] = []


@contextmanager
def worker_processes(count: int) -> Iterator[list[Executor]]:
    """They share work with this process, which takes tasks at once: a short job never waits for them to load."""
    with ExitStack() as stack:
        processes = [_take_early_process() if _started_early else _new_process(stack) for _ in range(count)]
        for process in processes:
            stack.callback(process.shutdown, kill_workers=True)
        _stop_unused()
        try:
            yield list(processes)
        except loky.BrokenProcessPool:
            raise DeviceError("a worker process died, perhaps for lack of memory") from None


@contextmanager
def worker_started_early(module: str) -> Iterator[None]:
    """For a command that will probably want a worker: one imports `module` while the command does the same.

    The next `worker_processes` inside the block takes it over, or stops it.
    """
    with ExitStack() as stack:
        if loky.cpu_count() > 1:
            _started_early.append(_new_process(stack))
            stack.callback(_stop_unused)
            _started_early[-1].submit(import_uncollected, module)
        yield


def _new_process(stack: ExitStack) -> loky.ProcessPoolExecutor:
    """It starts with its first task, and cannot outlive `stack`."""
    lifeline, _ = map(stack.enter_context, Pipe(duplex=False))
    return loky.ProcessPoolExecutor(1, initializer=_start_worker, initargs=[lifeline], env=ONE_THREAD)


def _take_early_process() -> loky.ProcessPoolExecutor:
    """A user's file, loaded since the process started, may have changed what a new process would inherit."""
    process = _started_early.pop()
    process.submit(_inherit, list(sys.path), os.environ | ONE_THREAD, Path.cwd())
    return process


def _inherit(import_path: list[str], environment: dict[str, str], working_folder: Path) -> None:
    sys.path[:] = import_path
    os.environ.update(environment)
    os.chdir(working_folder)


def _stop_unused() -> None:
    while _started_early:
        _started_early.pop().shutdown(kill_workers=True)


def shared_map(processes: Sequence[Executor], module: str) -> Callable[[Callable, Sequence], Iterable]:
    """A `map` over this process and the others, for work that needs `module`. They start importing it now."""
    loading = {process.submit(import_uncollected, module): process for process in processes}

    def spread(function: Callable, items: Sequence) -> list:
        futures = []

        def submit(executor: Executor, item: object) -> Future:
            futures.append(executor.submit(function, item))
            return futures[-1]

        with _switching_threads_often(), ThreadPoolExecutor(1) as here:
            for future in share(iter(items), submit, here, loading):
                future.result()
        return [future.result() for future in futures]

    return spread


def share(
    tasks: Iterator[T], submit: Callable[[Executor, T], Future], here: Executor, loading: dict[Future, Executor]
) -> Iterator[Future]:
    """Gives a task to each executor that is free, and yields the futures as they finish."""
    busy, free = dict(loading), [here]
    finished: list[Future] = []
    while True:
        busy |= {submit(executor, task): executor for executor, task in zip(free, tasks, strict=False)}
        yield from finished
        if busy.keys() <= loading.keys():
            return
        done = wait(busy, return_when=FIRST_COMPLETED).done
        for future in done & loading.keys():
            future.result()
        free, finished = [busy.pop(future) for future in done], [future for future in done if future not in loading]


@contextmanager
def _switching_threads_often() -> Iterator[None]:
    usual_s = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    try:
        yield
    finally:
        sys.setswitchinterval(usual_s)


def _start_worker(lifeline: Connection) -> None:
    collect_fully_less_often()
    _exit_with_parent(lifeline)


def _exit_with_parent(lifeline: Connection) -> None:
    """Only the parent holds the pipe's other end, so it closes however the parent dies."""

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
