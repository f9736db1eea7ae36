"""Writes a run folder so that a kill or a full disk, at any moment, loses no finished point."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import filelock
import msgspec
import numpy as np

from firmware_interface.errors import DeviceError, InputError
from testbed.experiments.bench import Outcome
from testbed.experiments.changes import changes
from testbed.experiments.job import Job
from testbed.experiments.journal import Row, append_row, mend_last_line, timestamp, whole_rows
from testbed.experiments.plan import Plan
from testbed.experiments.repeating import copy_inputs
from testbed.experiments.symbols import ReceivedSymbols, read_symbols, write_symbols
from testbed.store.folders import write_atomically
from testbed.store.run_record import (
    CHOICE_FORMAT,
    CHOICES_FOLDER,
    FAULTS_FILE,
    RECORD_FILE,
    RECORDINGS_FOLDER,
    RESULTS_FILE,
    RUN_FORMAT,
    WAITING_FOLDER,
    Choice,
    RunRecord,
    Start,
)
from testbed.store.settings_files import to_table
from testbed.store.versions import versions


class RunStore:
    """The one writer of a run folder. Rows go into `results.csv` in the plan's order, however workers finish.

    A row that is ready before its turn, or while a spreadsheet locks the file, waits just as safely in `.waiting/`.
    """

    def __init__(self, folder: Path, job: Job, plan: Plan) -> None:
        self.folder, self._job = folder, job
        self._record = RunRecord(
            experiment=to_table(job.experiment),
            axes=plan.axes,
            points=len(plan),
            input_digests=job.digests(),
            input_sources=job.sources,
            rig={"settings": job.rig.to_table()},
        )
        self._is_resumed = False
        self._settled = np.zeros(len(plan), bool)
        self._waiting: dict[int, Row] = {}
        self._unwritten_faults: deque[Row] = deque()
        self._turn = 0
        self._shown_esn0_db: dict[str, float] = {}
        self._lock = filelock.FileLock(folder / ".lock", blocking=False)

    def __enter__(self) -> Self:
        visible = self.folder.is_dir() and any(not path.name.startswith(".") for path in self.folder.iterdir())
        if self.folder.is_file() or (visible and not (self.folder / RECORD_FILE).exists()):
            raise InputError(f"{self.folder} exists, is not a run, and is never overwritten: choose another --out")
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"another process is writing {self.folder}: wait for it, or choose another --out"
            ) from None
        try:
            if (self.folder / RECORD_FILE).exists():
                self._resume()
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._lock.release()
        if not (self.folder / RECORD_FILE).exists():
            Path(self._lock.lock_file).unlink(missing_ok=True)
        elif isinstance(error, OSError | DeviceError | KeyboardInterrupt):
            error.add_note(f"The finished points are safe in {self.folder}, and the same command resumes the run.")

    @property
    def finished_points(self) -> int:
        return int(self._settled.sum()) + len(self._waiting)

    def unfinished(self) -> Iterator[int]:
        waiting = set(self._waiting)
        return (int(number) for number in np.flatnonzero(~self._settled) if number not in waiting)

    def begin(self, rig: dict[str, Any], other_signals: str = "") -> None:
        """Record a start on the rig with this description, which must have the devices of any earlier start."""
        earlier, self._record = self._record, msgspec.structs.replace(self._record, rig=rig, serials_cover_faults=True)
        if self._is_resumed:
            self._refuse_changes(earlier, self._record)
        start = Start(timestamp(), versions(), rig.get("nodes", {}), other_signals=other_signals)
        self._record.starts = [*earlier.starts, start]
        self._save_record()

    def note_workers(self, workers: Mapping[str, dict[str, str]]) -> None:
        """Add these workers' versions to the present start."""
        self._record.starts[-1].workers |= workers
        write_atomically(self.folder / RECORD_FILE, RUN_FORMAT.encode(self._record))

    def choice(self, key: str) -> Choice | None:
        path = self._choice_path(key)
        return CHOICE_FORMAT.read(path) if path.exists() else None

    def keep_choice(self, choice: Choice) -> None:
        if not (path := self._choice_path(choice.key)).exists():
            _write(path, CHOICE_FORMAT.encode(choice))

    def note_fault(self, point: int, fault: str, recovered: bool) -> None:
        self._unwritten_faults.append({"point": point, "at": timestamp(), "recovered": int(recovered), "fault": fault})
        with suppress(PermissionError):
            self._write_faults()

    def add(self, outcome: Outcome) -> None:
        if outcome.choice is not None:
            self.keep_choice(outcome.choice)
        for fault in outcome.faults:
            self.note_fault(outcome.number, fault, recovered=outcome.row is not None)
        if outcome.row is None:
            self._settled[outcome.number] = True
        else:
            for name, content in sorted(outcome.recordings.items()):  # the data before its metadata
                _write(self.folder / RECORDINGS_FOLDER / name, content)
            self._keep_symbols(outcome, outcome.row)
            self._waiting[outcome.number] = outcome.row
        with suppress(PermissionError):  # on Windows, a spreadsheet locks the file that it shows
            self._write_rows_in_turn()
        if outcome.number in self._waiting:
            _write(self._waiting_path(outcome.number), msgspec.json.encode(outcome.row))

    def finish(self) -> None:
        """Write what still waits, or raise PermissionError."""
        try:
            self._write_rows_in_turn()
            self._write_faults()
        except PermissionError as error:
            error.add_note("Close the program that has the file open.")
            raise

    def _resume(self) -> None:
        earlier = RunRecord.read(self.folder)
        self._refuse_changes(earlier, self._record)
        self._record = msgspec.structs.replace(
            self._record, rig=earlier.rig, serials_cover_faults=earlier.serials_cover_faults, starts=earlier.starts
        )
        self._is_resumed = True
        self._settled[np.fromiter(self._written_points(), int)] = True
        for path in (self.folder / RESULTS_FILE, self.folder / FAULTS_FILE):
            if path.exists():
                mend_last_line(path)
        if earlier.experiment["title"] != self._job.experiment.title:
            self._save_record()  # a finished run never begins again
        for path in self.folder.glob(f"{WAITING_FOLDER}/[0-9]*.json"):
            if self._settled[int(path.stem)]:
                path.unlink()
            else:
                self._waiting[int(path.stem)] = msgspec.json.decode(path.read_bytes())
        self._write_rows_in_turn()

    def _save_record(self) -> None:
        write_atomically(self.folder / RECORD_FILE, RUN_FORMAT.encode(self._record))
        copy_inputs(self.folder, self._job, self._record)

    def _refuse_changes(self, earlier: RunRecord, now: RunRecord) -> None:
        if changed := changes(earlier, now):
            raise InputError(
                f"{self.folder} holds a run of another experiment, and is never overwritten: {'; '.join(changed[:5])}. "
                "Undo the change to resume it, or choose another --out."
            )

    def _written_points(self) -> Iterator[int]:
        path = self.folder / RESULTS_FILE
        if not path.exists():
            return
        for line, row in enumerate(whole_rows(path), 2):
            number = row.get("point") or ""
            if not (number.isdecimal() and int(number) < len(self._settled) and row.get("finished_at")):
                raise InputError(
                    f"{path}, line {line}, is not as the run wrote it, so the run cannot go on there: "
                    "restore the file, or choose another --out"
                )
            yield int(number)

    def _write_faults(self) -> None:
        while self._unwritten_faults:
            append_row(self.folder / FAULTS_FILE, self._unwritten_faults[0])
            self._unwritten_faults.popleft()

    def _write_rows_in_turn(self) -> None:
        while self._turn < len(self._settled) and (self._settled[self._turn] or self._turn in self._waiting):
            if not self._settled[self._turn]:
                append_row(self.folder / RESULTS_FILE, self._waiting[self._turn])
                del self._waiting[self._turn]
                self._settled[self._turn] = True
                self._waiting_path(self._turn).unlink(missing_ok=True)
            self._turn += 1

    def _waiting_path(self, number: int) -> Path:
        return self.folder / WAITING_FOLDER / f"{number}.json"

    def _choice_path(self, key: str) -> Path:
        return self.folder / CHOICES_FOLDER / f"{key}.json"

    def _keep_symbols(self, outcome: Outcome, row: Row) -> None:
        if outcome.symbols is None or not outcome.symbols.size:
            return
        if (scheme := row["scheme"]) not in self._shown_esn0_db:
            kept = read_symbols(self.folder, scheme)
            self._shown_esn0_db[scheme] = kept.esn0_db if kept else -math.inf
        if row["esn0_db"] > self._shown_esn0_db[scheme]:
            write_symbols(self.folder, scheme, ReceivedSymbols(outcome.symbols.ravel(), row["esn0_db"]))
            self._shown_esn0_db[scheme] = row["esn0_db"]


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, content)
