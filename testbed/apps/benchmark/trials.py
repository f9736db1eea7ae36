"""A benchmark's trials, each one search in one room, and how they are spread over the cores."""

import pickle
from collections.abc import Generator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from firmware_interface.errors import InputError
from testbed.store.own_code import OwnCode, pickle_for_workers
from testbed.store.processes import share, worker_processes
from testbed.store.seeds import derived_seed
from testbed.store.versions import code_digest
from testbed.surface.rooms import Room, RoomFamily
from testbed.surface.search import NoEffectError, search_pattern
from testbed.surface.search.methods import Method

Row = dict[str, Any]


@dataclass(frozen=True)
class Trials:
    """They are numbered room by room, so a stopped benchmark has tried all methods alike, and more rooms can follow."""

    methods: list[Method]
    families: dict[str, RoomFamily]
    budgets: list[int]
    rooms: int
    seed: int
    codes: list[OwnCode]
    """All of the user's that the methods and the families hold."""

    def __len__(self) -> int:
        return int(np.prod(self._shape))

    def run(self, number: int) -> Row:
        """Every method meets the same room with the same noise, and its own seed says nothing of that room."""
        index, *places = map(int, np.unravel_index(number, self._shape))
        family, budget, method = list(self.families)[places[0]], self.budgets[places[1]], self.methods[places[2]]
        room = Room(self.families[family], derived_seed(self.seed, "room", index))
        options: dict[str, Any] = {
            "budget": budget,
            "seed": derived_seed(self.seed, "method", index),
            "bench": room.bench,
        }
        try:
            found = search_pattern(room, room.layout, room.frequency_hz, method=method, check_unit=False, **options)
        except NoEffectError as error:  # its choice counts all the same, or a method would gain by failing
            found = error.search_result  # type: ignore[attr-defined]
        except Exception as error:
            error.__notes__ = [note for note in getattr(error, "__notes__", ()) if ".search_result" not in note]
            error.add_note(f"This was {method.name} with {budget} readings, in room {index} of the family {family}.")
            raise
        return {
            "trial": number,
            "method": method.name,
            "budget": budget,
            "room": index,
            "loss_db": room.loss_db(found.pattern),
            "family": family,
            "readings": len(found.readings),
        }

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.rooms, len(self.families), len(self.budgets), len(self.methods)


_adopted: list[Trials] = []
"""In a worker, the benchmark that it serves."""


def run_trials(trials: Trials, numbers: Sequence[int], workers: int) -> Generator[Row, None, None]:
    """In the order of finishing. The results do not depend on `workers`."""
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1))
        if (others := min(workers, len(numbers)) - 1) < 1:
            yield from map(trials.run, numbers)
            return
        pickled = pickle_for_workers(trials, trials.codes)
        processes = stack.enter_context(worker_processes(others))
        loading = {process.submit(_adopt, code_digest(), pickled): process for process in processes}
        here = stack.enter_context(ThreadPoolExecutor(1))

        def submit(executor: Executor, number: int) -> Future:
            return executor.submit(trials.run if executor is here else _run_adopted, number)

        for future in share(iter(numbers), submit, here, loading):
            outcome = future.result()
            yield here.submit(trials.run, outcome).result() if isinstance(outcome, int) else outcome


def _adopt(digest: str, pickled: bytes) -> None:
    if code_digest() != digest:
        raise InputError(
            "the source of ris-testbed has changed since this program started, so its worker processes would run "
            "other code: start the program again"
        )
    _adopted[:] = [pickle.loads(pickled)]


def _run_adopted(number: int) -> Row | int:
    """A trial that fails is handed back, to fail again where a notebook's source and a debugger are."""
    try:
        return _adopted[0].run(number)
    except Exception:
        return number
