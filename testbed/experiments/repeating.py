"""Copies into a run folder all that repeats the run and rebuilds its report."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tomli_w

from testbed.experiments.job import Input, Job
from testbed.store.folders import write_atomically
from testbed.store.run_record import INPUTS_FOLDER, RunRecord
from testbed.surface.pattern_files import keep_pattern_file


def copy_inputs(folder: Path, job: Job, record: RunRecord) -> None:
    """Writes `inputs/`, `experiment.toml`, `rig.toml` and any `profile.json`."""
    paths = {label: _copy(folder, label, item).relative_to(folder).as_posix() for label, item in job.inputs.items()}
    experiment = _with_paths(record.experiment, paths) | {"rig": "rig.toml"}
    write_atomically(folder / "experiment.toml", tomli_w.dumps(experiment).encode())
    rig = job.rig.to_table()
    if profile := record.rig.get("profile"):
        write_atomically(folder / "profile.json", msgspec.json.encode(profile["content"]))
        rig["profile"] = "profile.json"
    write_atomically(folder / "rig.toml", tomli_w.dumps(rig).encode())


def _copy(folder: Path, label: str, item: Input) -> Path:
    path = folder / INPUTS_FOLDER / (f"{label}.csv" if isinstance(item, np.ndarray) else label)
    path.parent.mkdir(exist_ok=True)
    if isinstance(item, np.ndarray):
        keep_pattern_file(path, item)
    elif not path.exists():
        partial = path.with_name(f".{label}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        item.save(partial)
        partial.rename(path)
    return path


def _with_paths(experiment: dict[str, Any], paths: dict[str, str]) -> dict[str, Any]:
    def renamed(table: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
        return table | {key: [paths.get(label, label) for label in table[key]] for key in keys if key in table}

    if "scenario_model" in experiment:
        experiment = experiment | {"scenario_model": paths[experiment["scenario_model"]]}
    return renamed(experiment, ["compare"]) | {"grid": renamed(experiment["grid"], ["scheme", "pattern"])}
