"""A sweep's part of its run folder: its record, points, faults, chosen patterns and symbols."""

import math
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import msgspec

from firmware_interface.errors import InputError
from testbed.experiments.bench import PointOutcome
from testbed.experiments.columns import PACKET_COLUMNS
from testbed.experiments.device_code import device_code
from testbed.experiments.job import Job
from testbed.experiments.plan import Plan
from testbed.experiments.repeating import copy_inputs
from testbed.experiments.settings import Experiment
from testbed.experiments.symbols import ReceivedSymbols, read_symbols, write_symbols
from testbed.rig.same_rig import check_same_rig
from testbed.store.arrays import ArrayWriter
from testbed.store.marker import MARKER_FILE, timestamp
from testbed.store.own_code import CodeRecord
from testbed.store.rows import Row
from testbed.store.run_folder import RunFolder
from testbed.store.run_record import (
    CHOICE_FORMAT,
    CHOICES_FOLDER,
    FAULTS_FILE,
    RECORDINGS_FOLDER,
    SET_FORMAT,
    SETS_FOLDER,
    PatternChoice,
    RunRecord,
    SetRecord,
)

_FREE_EXPERIMENT_KEYS = ("title", "rig", "retries", "beside")


class RunStore:
    """Rows go into `results.csv` in the plan's order, however workers finish. `out` is as for `RunFolder.open`."""

    def __init__(self, out: Path | None, job: Job, plan: Plan, accept_changed_code: bool = False) -> None:
        self._out, self._job, self._accept_changed_code = out, job, accept_changed_code
        self._code = job.inputs.code | device_code(job.rig)
        self._record = RunRecord(
            experiment=job.experiment.to_table(),
            axes=plan.axes,
            points=len(plan),
            input_digests=job.inputs.digests(),
            input_sources=job.inputs.sources,
            code={label: code.record for label, code in self._code.items()},
            rig={"settings": job.rig.to_table()},
        )
        # A table that the first release began keeps its columns, and so its bytes.
        self._left_out = PACKET_COLUMNS if began_on_first_release(out) else ()
        self.failed_points = 0
        self._shown_esn0_db: dict[str, float] = {}

    def __enter__(self) -> Self:
        settings = {"experiment": self._record.experiment, "input_digests": self._record.input_digests}
        with ExitStack() as stack:
            opening = RunFolder.open(self._out, "run", settings, comparable=_comparable, accept_finished=True)
            self._folder = stack.enter_context(opening)
            self.folder = self._folder.path
            check_same_rig(self._folder, self._record.rig)
            self._rows, self._faults = self._folder.rows(key="point"), self._folder.rows(FAULTS_FILE)
            self._arrays = ArrayWriter(self.folder)
            if self._folder.is_resumed:
                self._resume()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    @property
    def finished_points(self) -> int:
        """How many points have a row. The rows' own count includes those that were skipped."""
        return len(self._rows) - self.failed_points

    def unfinished(self) -> Iterator[int]:
        return (number for number in range(self._record.points) if number not in self._rows)

    def begin(self, rig: dict[str, Any], other_signals: str = "") -> None:
        """Record a start on the rig with this description, which must have the devices of any earlier start."""
        check_same_rig(self._folder, rig)
        self._record.rig = rig
        self._folder.begin(
            self._record,
            nodes=rig.get("nodes", {}),
            other_signals=other_signals,
            code=self._record.code,
            finished_points=self.finished_points,
        )
        copy_inputs(self.folder, self._job, self._record, self._code)

    def note_workers(self, workers: Mapping[str, dict[str, str]]) -> None:
        """Add these workers' versions to the present start."""
        self._folder.starts[-1].workers |= workers
        self._folder.save()

    def choice(self, key: str) -> PatternChoice | None:
        path = self.folder / _choice_file(key)
        return CHOICE_FORMAT.read(path) if path.exists() else None

    def keep_choice(self, choice: PatternChoice) -> None:
        if not (self.folder / _choice_file(choice.key)).exists():
            self._folder.write(_choice_file(choice.key), CHOICE_FORMAT.encode(choice))

    def has_row(self, number: int) -> bool:
        return number in self._rows

    def set_record(self, label: str, number: int) -> SetRecord | None:
        path = self.folder / _set_file(label, number)
        return SET_FORMAT.read(path) if path.exists() else None

    def note_fault(self, point: int, fault: str, recovered: bool) -> None:
        self._faults.append({"point": point, "at": timestamp(), "recovered": int(recovered), "fault": fault})

    def add(self, outcome: PointOutcome) -> None:
        if outcome.choice is not None:
            self.keep_choice(outcome.choice)
        for record in outcome.set_records if outcome.row else ():  # a set without rows may begin afresh
            if not (self.folder / (file := _set_file(record.measurement, record.number))).exists():
                self._folder.write(file, SET_FORMAT.encode(record))
        for fault in outcome.faults:
            self.note_fault(outcome.number, fault, recovered=outcome.row is not None)
        if outcome.row is None:
            self.failed_points += 1
            self._rows.skip(outcome.number)
            return
        self._note_owners(outcome.measured.owners)
        for name, content in sorted(outcome.recordings.items()):  # the data before its metadata
            self._folder.write(f"{RECORDINGS_FOLDER}/{name}", content)
        self._keep_symbols(outcome.measured.symbols, outcome.row)
        self._arrays.write(outcome.number, outcome.measured.arrays)  # they count once their row is there
        self._rows.add(outcome.number, {name: cell for name, cell in outcome.row.items() if name not in self._left_out})

    def finish(self) -> None:
        """Write what still waits, or raise PermissionError. The folder is finished once every point has its row."""
        if self.finished_points < self._record.points:
            self._folder.flush()
        elif not self._folder.finished:
            self._folder.finish()

    def _resume(self) -> None:
        earlier = self._folder.record(RunRecord)
        self._record.rig, self._record.owners = earlier.rig, earlier.owners
        self._check_code(earlier.code)
        if earlier.experiment["title"] != self._job.experiment.title:  # a finished run never begins again
            self._folder.save({"experiment": self._record.experiment})
            copy_inputs(self.folder, self._job, msgspec.structs.replace(self._record, code=earlier.code), self._code)
        self.finish()

    def _check_code(self, earlier: dict[str, CodeRecord]) -> None:
        """Code that has given no row yet is free to change, and the patterns that were chosen with it go."""
        now = self._code  # the first release kept no plug-in's source
        changed = [label for label in now if label in earlier and now[label].digest != earlier[label].digest]
        if changed and not self.finished_points:
            shutil.rmtree(self.folder / CHOICES_FOLDER, ignore_errors=True)
        elif changed and not self._accept_changed_code:
            lines = now[changed[0]].difference_from(earlier[changed[0]], self.folder)
            raise InputError(
                f"the code of {', '.join(changed)} has changed since {self.folder} got its {self.finished_points} "
                "rows, so new rows may not belong with them. Undo the change, or choose another --out. If the finished "
                "rows are still right, go on with --accept-changed-code (in Python, accept_changed_code=True), which "
                f"the run records.\n{lines}".strip()
            )

    def _note_owners(self, owners: dict[str, str]) -> None:
        """A name that one measurement leaves out at a point must not be filled by another's value."""
        known = self._record.owners
        for name, label in owners.items():
            if known.get(name, label) != label:
                raise InputError(
                    f"{known[name]} and {label} both return {name}, but not both at every point, so its values would "
                    f"mix: give it another name in {label}, and resume with --accept-changed-code"
                )
        if owners.keys() - known.keys():
            known |= owners
            self._folder.save({"owners": known})

    def _keep_symbols(self, symbols: ReceivedSymbols | None, row: Row) -> None:
        if symbols is None or not symbols.iq.size:
            return
        if (scheme := row["scheme"]) not in self._shown_esn0_db:
            kept = read_symbols(self.folder, scheme)
            self._shown_esn0_db[scheme] = kept.esn0_db if kept else -math.inf
        if symbols.esn0_db > self._shown_esn0_db[scheme]:
            write_symbols(self.folder, scheme, symbols)
            self._shown_esn0_db[scheme] = symbols.esn0_db


def began_on_first_release(out: Path | None) -> bool:
    if out is None or not (out / MARKER_FILE).is_file():
        return False
    return any(start.is_of_first_release for start in RunFolder.read(out).starts[:1])


def _comparable(settings: dict[str, Any]) -> dict[str, Any]:
    """The experiment is read as today's type, which gives the keys that its release lacked their defaults."""
    experiment = Experiment.from_table(settings["experiment"], MARKER_FILE).to_table()
    fixed = {key: value for key, value in experiment.items() if key not in _FREE_EXPERIMENT_KEYS}
    return settings | {"experiment": fixed}


def _set_file(label: str, number: int) -> str:
    return f"{SETS_FOLDER}/{label}-{number}.json"


def _choice_file(key: str) -> str:
    return f"{CHOICES_FOLDER}/{key}.json"
