"""Copies into a run folder all that repeats the run and rebuilds its report."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tomli_w

from testbed.experiments.axes import as_list
from testbed.experiments.device_code import name_kept_copies
from testbed.experiments.inputs import Input
from testbed.experiments.job import Job
from testbed.experiments.settings import MODEM_PARTS
from testbed.phy.parts import settings_of, settings_text
from testbed.store.folders import open_atomically, write_atomically
from testbed.store.own_code import OwnCode
from testbed.store.run_record import INPUTS_FOLDER, RunRecord
from testbed.surface.pattern_files import keep_pattern_file


def copy_inputs(folder: Path, job: Job, record: RunRecord, codes: Mapping[str, OwnCode]) -> None:
    """Writes `inputs/`, `code/`, `experiment.toml`, `rig.toml` and any `profile.json`."""
    inputs, experiment = job.inputs, record.experiment
    in_codebooks: set[str] = set()
    for name, labels in inputs.codebooks.items():
        patterns = [*experiment["grid"].get("pattern", ())]
        if place := _place_of(labels, patterns):
            patterns[place] = [_copy_codebook(folder, name, [inputs.items[label] for label in labels])]
            experiment = experiment | {"grid": experiment["grid"] | {"pattern": patterns}}
            in_codebooks |= set(labels).difference(experiment["compare"])
    paths = {
        label: _copy(folder, label, item).relative_to(folder).as_posix()
        for label, item in inputs.items.items()
        if label not in in_codebooks
    }
    for label, code in codes.items():
        if code.record == record.code.get(label):
            code.keep(folder)
    references = {label: code.reference for label, code in record.code.items()}
    for label, own in inputs.own_parts.items():
        paths[label] = references[own.class_label] + settings_text(settings_of(own.part), brief=False)
    experiment = _with_paths(experiment, paths, references) | {"rig": "rig.toml"}
    write_atomically(folder / "experiment.toml", tomli_w.dumps(experiment).encode())
    rig = job.rig.to_table()
    name_kept_copies(rig, record.code)
    if profile := record.rig.get("profile"):
        write_atomically(folder / "profile.json", msgspec.json.encode(profile["content"]))
        rig["profile"] = "profile.json"
    write_atomically(folder / "rig.toml", tomli_w.dumps(rig).encode())


def _copy(folder: Path, label: str, item: Input) -> Path:
    if isinstance(item, str):
        return _copy_hex(folder, label, [item])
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


def _place_of(labels: list[str], patterns: list[str]) -> slice | None:
    """Where the grid has this whole codebook, if it has it just once."""
    if patterns.count(labels[0]) != 1:
        return None
    start = patterns.index(labels[0])
    return slice(start, start + len(labels)) if patterns[start : start + len(labels)] == labels else None


def _copy_codebook(folder: Path, name: str, patterns: list[Any]) -> str:
    if isinstance(patterns[0], str):
        return _copy_hex(folder, name, patterns).relative_to(folder).as_posix()
    path = folder / INPUTS_FOLDER / f"{name}.npy"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        with open_atomically(path) as file:
            np.save(file, np.array(patterns))
    return path.relative_to(folder).as_posix()


def _copy_hex(folder: Path, name: str, patterns: list[str]) -> Path:
    path = folder / INPUTS_FOLDER / f"{name}.txt"
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, "".join(f"{pattern}\n" for pattern in patterns).encode())
    return path


def _with_paths(experiment: dict[str, Any], paths: dict[str, str], references: dict[str, str]) -> dict[str, Any]:
    parts = MODEM_PARTS if "errors" in as_list(experiment["measure"]) else ()
    return {
        **_renamed(experiment, ["compare", "scenario_model"], paths | references),
        "measure": _renamed(experiment, ["measure"], references)["measure"],
        "grid": _renamed(experiment["grid"], ["scheme", "pattern", *parts], references | paths),
        "set": _renamed(experiment["set"], experiment["set"], references),
    }


def _renamed(table: dict[str, Any], keys: Iterable[str], names: dict[str, str]) -> dict[str, Any]:
    def renamed(labels: str | list[str]) -> str | list[str]:
        return names.get(labels, labels) if isinstance(labels, str) else [names.get(each, each) for each in labels]

    return table | {key: renamed(table[key]) for key in keys if key in table}
