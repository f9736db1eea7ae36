"""An experiment with all that it names loaded and checked: everything a worker needs."""

import re
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, cast

import msgspec
import numpy as np

from firmware_interface import pluto_ranges
from firmware_interface.errors import InputError
from firmware_interface.layout import Pattern, pattern_to_hex
from testbed.experiments.plan import Plan, as_list
from testbed.experiments.settings import MAX_POINTS, Experiment
from testbed.learn.scenario.classifier import Classifier, load_classifier
from testbed.phy.models import LinkModel, load_model
from testbed.phy.models.standard import STANDARD_BITS
from testbed.rig import RigSettings, load_rig
from testbed.rig.found_pattern import for_panel, origin_of
from testbed.store.settings_files import convert, read_toml
from testbed.surface.named_patterns import AS_RECORDED, BUILT_IN, VALID_PATTERNS, PatternSource, built_in_name
from testbed.surface.pattern_files import load_pattern_source
from testbed.surface.selector import ProbeSelector

_OBJECT = "\0"  # marks the label of a Python object, which no path can be mistaken for
_standard_model = cache(load_model)  # a model keeps its digest, which every point asks for

Input = LinkModel | ProbeSelector | Classifier | Pattern
_KINDS: dict[str, Any] = {"scheme": LinkModel, "pattern": (ProbeSelector, np.ndarray), "scenario_model": Classifier}


@dataclass(frozen=True)
class Job:
    experiment: Experiment
    """Its schemes and patterns are labels: built-in names, or keys of `inputs`."""
    rig: RigSettings
    inputs: dict[str, Input]
    sources: dict[str, str]
    """The path that each input was loaded from, as written."""
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)

    def model(self, scheme: str) -> LinkModel:
        model = self.inputs.get(scheme)
        return model if isinstance(model, LinkModel) else _standard_model(scheme)

    def pattern_source(self, label: str) -> PatternSource:
        source = self.inputs.get(label)
        return source if isinstance(source, np.ndarray | ProbeSelector) else label

    def classifier(self) -> Classifier | None:
        """None stands for the built-in one."""
        model = self.inputs.get(self.experiment.scenario_model or "")
        return model if isinstance(model, Classifier) else None

    def digests(self) -> dict[str, str]:
        return {
            label: pattern_to_hex(item) if isinstance(item, np.ndarray) else item.digest
            for label, item in self.inputs.items()
        }


def load_job(
    experiment: str | Path | Mapping[str, Any],
    rig: str | Path | RigSettings | None = None,
    seed: int | None = None,
    source: str = "experiment",
) -> tuple[Job, Plan]:
    """`rig` and `seed` replace the experiment's own. Paths in a file are relative to that file.

    `source` is what errors call a dict.
    """
    if isinstance(experiment, Mapping):
        table, folder = dict(experiment), Path()
    elif Path(experiment).is_dir():
        raise InputError(f"{experiment} is a folder: to resume a run, give its experiment file with --out {experiment}")
    else:
        table, source, folder = read_toml(Path(experiment)), str(experiment), Path(experiment).parent
    inputs = _Inputs(folder, source)
    table = inputs.take_objects(table) | ({} if seed is None else {"seed": seed})
    settings = inputs.take_files(convert(table, Experiment, source))
    classifier = inputs.by_label.get(settings.scenario_model or "")
    names_pattern = any(key.lower() == "pattern" for name in table if name.lower() == "grid" for key in table[name])
    if isinstance(classifier, Classifier) and classifier.sent_pattern_hex and not names_pattern:
        grid = msgspec.structs.replace(settings.grid, pattern=(AS_RECORDED,))
        settings = msgspec.structs.replace(settings, grid=grid)
    rig_settings = load_rig(settings.rig, folder) if rig is None else load_rig(rig)
    plan = Plan(settings, rig_settings, source)
    try:
        _check_axes(plan, rig_settings)
        converted = _found_patterns_for_rig(inputs.by_label, plan, rig_settings)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    return Job(settings, rig_settings, inputs.by_label | converted, inputs.sources), plan


class _Inputs:
    """Replaces each model, selector and pattern that an experiment brings by a label fit for a table and a file."""

    def __init__(self, folder: Path, source: str) -> None:
        self._folder, self._source = folder, source
        self.by_label: dict[str, Input] = {}
        self.sources: dict[str, str] = {}
        self._labels: dict[tuple[str, Path], str] = {}
        self._taken = set(STANDARD_BITS)  # in lower case, as some file systems see them
        self._numbers: dict[str, int] = {}

    def take_objects(self, value: Any, key: str = "") -> Any:
        """Turn what Python can put in an experiment into what TOML can."""
        if isinstance(value, Mapping):
            table: dict[str, Any] = {}
            for name, item in value.items():
                # A quoted "sim.rx.position_m" means what the bare dotted key does.
                parent, dot, rest = str(name).partition(".")
                plain = {rest: item} if dot else item
                plain = self.take_objects(plain, parent.lower())
                table[parent] = _merged(table.get(parent), plain)
            return table
        if isinstance(value, LinkModel):
            return _OBJECT + self._add(value.name, value)
        if isinstance(value, ProbeSelector):
            return _OBJECT + self._add("selector", value)
        if isinstance(value, Classifier):
            return _OBJECT + self._add("classifier", value)
        if isinstance(value, np.ndarray) and value.ndim == 2 and key in ("pattern", "compare"):
            if not np.isin(value, (0, 1)).all():
                raise InputError(f"{self._source}: a pattern holds only False and True, or 0 and 1")
            return _OBJECT + self._add("pattern", value.astype(bool))
        if isinstance(value, np.generic | np.ndarray) and not value.ndim:
            return value.item()
        if isinstance(value, list | tuple | range | np.ndarray):
            if len(value) > MAX_POINTS:
                raise InputError(f"{self._source}: {key} has {len(value)} values, and the limit is {MAX_POINTS}")
            return [self.take_objects(item, key) for item in value]
        return str(value) if isinstance(value, Path) else value

    def take_files(self, experiment: Experiment) -> Experiment:
        grid = experiment.grid
        schemes = None if grid.scheme is None else tuple(map(self._scheme, as_list(grid.scheme)))
        grid = msgspec.structs.replace(grid, scheme=schemes, pattern=tuple(map(self._pattern, as_list(grid.pattern))))
        compare, classifier = tuple(map(self._pattern, experiment.compare)), experiment.scenario_model
        if classifier is not None:
            classifier = self._load("scenario_model", classifier, "a folder from `scenario train`", load_classifier)
        return msgspec.structs.replace(experiment, grid=grid, compare=compare, scenario_model=classifier)

    def _scheme(self, name: str) -> str:
        if name.lower() in STANDARD_BITS:
            return name.lower()
        return self._load("scheme", name, f"{', '.join(STANDARD_BITS)}, or a model folder", load_model)

    def _pattern(self, name: str) -> str:
        try:
            built_in = built_in_name(name)
        except InputError as error:
            raise InputError(f"{self._source}: {error}") from None
        return built_in or self._load("pattern", name, VALID_PATTERNS, load_pattern_source)

    def _load(self, key: str, name: str, valid: str, load: Callable[[Path], Input]) -> str:
        if name.startswith(_OBJECT):
            label = name.removeprefix(_OBJECT)
            if not isinstance(self.by_label.get(label), _KINDS[key]):
                raise InputError(f"{self._source}: {key} cannot be {label}: use {valid}")
            return label
        path = (self._folder / Path(name).expanduser()).resolve()
        if not path.exists():
            raise InputError(f"{self._source}: {key} = {name!r} is not valid, and {path} does not exist: use {valid}")
        if (key, path) not in self._labels:
            self._labels[key, path] = self._add(path.stem if path.is_file() else path.name, load(path))
            self.sources[self._labels[key, path]] = name
        return self._labels[key, path]

    def _add(self, name: str, item: Input) -> str:
        stem = label = re.sub(r"[^\w.+=-]+", "-", name).strip(".") or "input"
        while label.lower() in self._taken or BUILT_IN.fullmatch(label):
            self._numbers[stem] = self._numbers.get(stem, 1) + 1
            label = f"{stem}-{self._numbers[stem]}"
        self._taken.add(label.lower())
        self.by_label[label] = item
        return label


def _merged(first: Any, second: Any) -> Any:
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return second
    return first | {key: _merged(first.get(key), value) for key, value in second.items()}


def _found_patterns_for_rig(inputs: dict[str, Input], plan: Plan, rig: RigSettings) -> dict[str, Input]:
    """Those inputs that a search found, each converted to the rig's wiring correction, or refused."""
    origins = {label: origin for label, item in inputs.items() if (origin := origin_of(item))}
    if not origins:
        return {}
    from testbed.rig.profile import profile_of  # slow to import, and seldom needed

    wiring = "straight" if rig.profile is None else profile_of(rig).known_wiring
    converted = {}
    for label, origin in origins.items():
        # Only a node knows the layout of its panel, which is then checked once the rig is open.
        layout = rig.layout or origin.layout
        try:
            origin.check_carriers(plan.axes["frequency_hz"])
            converted[label] = for_panel(cast(Pattern, inputs[label]), layout, wiring)
        except InputError as error:
            raise InputError(f"pattern {label[:40]}: {error}") from None
    return converted


def _check_axes(plan: Plan, rig: RigSettings) -> None:
    """Refuse now what the rig would refuse in the middle of the night."""
    first = plan[0].rig_keys
    if first and not (rig.is_simulated or rig.is_emulated):
        raise InputError(f"grid.{next(iter(first))} needs a simulated or emulated rig: this one cannot be moved")
    for key in first:
        for value in plan.axes[key]:
            rig.with_keys(first | {key: value}, "grid (each key takes a list of its values)")
    for frequency_hz in plan.axes["frequency_hz"]:
        pluto_ranges.RX_FREQUENCY_HZ.check(frequency_hz, "grid.frequency_hz")
    for gains_db in set(map(pluto_ranges.rx_gain_db, plan.axes["frequency_hz"])):
        for gain_db in plan.axes.get("rx_gain_db", ()):
            gains_db.check(gain_db, "grid.rx_gain_db")
    plan.check_limits(rig.limits, rig.sample_rate_hz)
