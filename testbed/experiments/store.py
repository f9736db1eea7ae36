"""Writes a run folder so that a kill or a full disk, at any moment, loses no finished point."""

import csv
import math
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self, TextIO

import filelock
import msgspec
import numpy as np
import tomli_w

from firmware_interface.errors import DeviceError, InputError
from testbed.experiments.bench import Outcome, timestamp
from testbed.experiments.job import Job
from testbed.experiments.measurements import Row
from testbed.experiments.plan import Plan
from testbed.experiments.record import FAULTS_FILE, RECORD_FILE, RESULTS_FILE, Choice, RunRecord, Start
from testbed.folders import write_atomically
from testbed.settings_files import to_table
from testbed.tables import csv_text
from testbed.versions import versions


class RunStore:
    """The one writer of a run folder. Rows go into `results.csv` in the plan's order, however workers finish.

    A row that is ready before its turn waits, just as safely, in `.waiting/`.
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
        if isinstance(error, OSError | DeviceError | KeyboardInterrupt) and (self.folder / RECORD_FILE).exists():
            error.add_note(f"The finished points are safe in {self.folder}, and the same command resumes the run.")

    @property
    def finished_points(self) -> int:
        return int(self._settled.sum()) + len(self._waiting)

    def unfinished(self) -> Iterator[int]:
        waiting = set(self._waiting)
        return (int(number) for number in np.flatnonzero(~self._settled) if number not in waiting)

    def begin(self, rig: dict[str, Any]) -> None:
        """Record a start on the rig with this description, which must have the devices of any earlier start."""
        earlier, self._record = self._record, msgspec.structs.replace(self._record, rig=rig)
        if self._is_resumed:
            self._refuse_changes(earlier, self._record)
        self._record.starts = [*earlier.starts, Start(timestamp(), versions())]
        write_atomically(self.folder / RECORD_FILE, msgspec.json.format(msgspec.json.encode(self._record)) + b"\n")
        self._copy_inputs()

    def choice(self, key: str) -> Choice | None:
        path = self.folder / "patterns" / f"{key}.json"
        return msgspec.json.decode(path.read_bytes(), type=Choice) if path.exists() else None

    def keep_choice(self, choice: Choice) -> None:
        path = self.folder / "patterns" / f"{choice.key}.json"
        if not path.exists():
            _write_json(path, choice)

    def note_fault(self, point: int, fault: str, recovered: bool) -> None:
        row = {"point": point, "at": timestamp(), "recovered": int(recovered), "fault": fault}
        _append_row(self.folder / FAULTS_FILE, row)

    def add(self, outcome: Outcome) -> None:
        if outcome.choice is not None:
            self.keep_choice(outcome.choice)
        for fault in outcome.faults:
            self.note_fault(outcome.number, fault, recovered=outcome.row is not None)
        if outcome.row is None:
            self._settled[outcome.number] = True
        else:
            self._keep_symbols(outcome, outcome.row)
            self._waiting[outcome.number] = outcome.row
            if outcome.number != self._turn:
                _write_json(self._waiting_path(outcome.number), outcome.row)
        self._write_rows_in_turn()

    def _resume(self) -> None:
        earlier = RunRecord.read(self.folder)
        self._refuse_changes(earlier, self._record)
        self._record = msgspec.structs.replace(self._record, rig=earlier.rig, starts=earlier.starts)
        self._is_resumed = True
        for name in (RESULTS_FILE, FAULTS_FILE):
            _cut_torn_line(self.folder / name)
        self._settled[np.fromiter(self._written_points(), int)] = True
        for path in self.folder.glob(".waiting/*.json"):
            if self._settled[int(path.stem)]:
                path.unlink()
            else:
                self._waiting[int(path.stem)] = msgspec.json.decode(path.read_bytes())
        self._write_rows_in_turn()

    def _refuse_changes(self, earlier: RunRecord, now: RunRecord) -> None:
        if changes := earlier.differences(now):
            raise InputError(
                f"{self.folder} holds a run of another experiment, and is never overwritten: {'; '.join(changes[:5])}. "
                "Undo the change to resume it, or choose another --out."
            )

    def _written_points(self) -> Iterator[int]:
        path = self.folder / RESULTS_FILE
        if not path.exists():
            return
        with _open_text(path) as file:
            for line, row in enumerate(csv.DictReader(file), 2):
                number = row.get("point") or ""
                if not (number.isdigit() and int(number) < len(self._settled) and row.get("finished_at")):
                    raise InputError(
                        f"{path}, line {line}, is not as the run wrote it, so the run cannot go on there: "
                        "restore the file, or choose another --out"
                    )
                yield int(number)

    def _write_rows_in_turn(self) -> None:
        while self._turn < len(self._settled) and (self._settled[self._turn] or self._turn in self._waiting):
            if not self._settled[self._turn]:
                _append_row(self.folder / RESULTS_FILE, self._waiting.pop(self._turn))
                self._settled[self._turn] = True
                self._waiting_path(self._turn).unlink(missing_ok=True)
            self._turn += 1

    def _waiting_path(self, number: int) -> Path:
        return self.folder / ".waiting" / f"{number}.json"

    def _keep_symbols(self, outcome: Outcome, row: Row) -> None:
        """For each scheme, a sample from its cleanest point."""
        if outcome.symbols is None or not outcome.symbols.size:
            return
        scheme, path = row["scheme"], self.folder / "constellations" / f"{row['scheme']}.json"
        if scheme not in self._shown_esn0_db:
            self._shown_esn0_db[scheme] = (
                msgspec.json.decode(path.read_bytes())["esn0_db"] if path.exists() else -math.inf
            )
        if row["esn0_db"] > self._shown_esn0_db[scheme]:
            rails = outcome.symbols.astype(complex).round(3)
            _write_json(path, {"esn0_db": row["esn0_db"], "i": rails.real.tolist(), "q": rails.imag.tolist()})
            self._shown_esn0_db[scheme] = row["esn0_db"]

    def _copy_inputs(self) -> None:
        """With these, the folder alone can repeat the run and rebuild its report."""
        names = {}
        for label, item in self._job.inputs.items():
            path = self.folder / "inputs" / (f"{label}.csv" if isinstance(item, np.ndarray) else label)
            names[label] = path.relative_to(self.folder).as_posix()
            path.parent.mkdir(exist_ok=True)
            if isinstance(item, np.ndarray):
                write_atomically(path, csv_text(item.astype(int).tolist()).encode())
            elif not path.exists():
                partial = path.with_name(f".{label}.partial")
                shutil.rmtree(partial, ignore_errors=True)
                item.save(partial)
                partial.rename(path)
        experiment = _with_paths(self._record.experiment, names) | {"rig": "rig.toml"}
        write_atomically(self.folder / "experiment.toml", tomli_w.dumps(experiment).encode())
        rig = self._job.rig.to_table()
        if profile := self._record.rig.get("profile"):
            _write_json(self.folder / "profile.json", profile["content"])
            rig["profile"] = "profile.json"
        write_atomically(self.folder / "rig.toml", tomli_w.dumps(rig).encode())


def _with_paths(experiment: dict[str, Any], paths: dict[str, str]) -> dict[str, Any]:
    def renamed(table: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
        return table | {key: [paths.get(label, label) for label in table[key]] for key in keys if key in table}

    if "scenario_model" in experiment:
        experiment = experiment | {"scenario_model": paths[experiment["scenario_model"]]}
    return renamed(experiment, ["compare"]) | {"grid": renamed(experiment["grid"], ["scheme", "pattern"])}


def _write_json(path: Path, content: Any) -> None:
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, msgspec.json.encode(content))


def _append_row(path: Path, row: Row) -> None:
    """Add one line, under the file's own header, and see it onto the disk. A write that fails is taken back."""
    if not path.exists():
        write_atomically(path, csv_text([row, map(_cell, row.values())]).encode())
        return
    with _open_text(path) as text:
        header = next(csv.reader(text), [])
    if missing := row.keys() - set(header):
        raise InputError(f"{path} has lost its column {min(missing)}, so the run cannot go on there: restore the file")
    cells = [_cell(row.get(name)) for name in header]
    size = path.stat().st_size
    try:
        with path.open("ab") as file:
            file.write(csv_text([cells]).encode())
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        os.truncate(path, size)
        raise


def _cell(value: Any) -> Any:
    """NaN is an empty cell, and a row is one line."""
    if isinstance(value, str):
        return " ".join(value.split())
    return None if value != value else value


def _open_text(path: Path) -> TextIO:
    return path.open(newline="", encoding="utf-8-sig", errors="replace")


def _cut_torn_line(path: Path) -> None:
    """A power cut can leave part of a line. Its point was never finished."""
    if path.exists():
        with path.open("rb") as file:
            whole_bytes = sum(len(line) for line in file if line.endswith(b"\n"))
        os.truncate(path, whole_bytes)
