"""Turns what an experiment names or holds into labelled inputs."""

import re
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from firmware_interface.errors import InputError
from firmware_interface.layout import MAX_STATES
from firmware_interface.user_code import anchored, load_reference
from testbed.experiments.axes import NO_PANEL, as_list
from testbed.experiments.built_in_measurements import BUILT_IN as BUILT_IN_MEASUREMENTS
from testbed.experiments.inputs import Input, Inputs, OwnPart
from testbed.experiments.patterns import takes_arguments
from testbed.experiments.settings import MAX_POINTS, MODEM_PARTS, Experiment
from testbed.learn.scenario.classifier import Classifier, load_classifier
from testbed.phy.codes import Code, LdpcCode
from testbed.phy.models import LinkModel, load_model
from testbed.phy.models.standard import STANDARD_BITS
from testbed.phy.modem import Waveform, waveforms
from testbed.phy.modem.coding import code_name, load_optional_code
from testbed.phy.parts import NO_CODE, settings_of, settings_text, split_settings
from testbed.store.own_code import OwnCode, is_reference, own_code
from testbed.surface.named_patterns import BUILT_IN, VALID_PATTERNS, built_in_name
from testbed.surface.pattern_files import load_pattern_sources
from testbed.surface.selector import ProbeSelector

INSTRUMENT_CALL = re.compile(r"(?P<instrument>[\w-]+)\.(?P<call>\w+)")

_RANDOM_SPAN = re.compile(r"random:(?P<first>\d+)-(?P<last>\d+)", re.IGNORECASE)
_OBJECT = "\0"  # marks the label of a Python object, which no path can be mistaken for
_FUNCTION = "\1"  # likewise marks the number of a function, a waveform or a code
_KINDS: dict[str, Any] = {"scheme": LinkModel, "pattern": (ProbeSelector, np.ndarray), "scenario_model": Classifier}
_PATTERN_KEYS = ("pattern", "compare")


class Loader:
    """Call `take_objects` on the table, and `take_files` on the experiment made of that. `inputs` then has it all."""

    def __init__(self, folder: Path) -> None:
        self.inputs = Inputs()
        self._folder = folder
        self._labels: dict[tuple[str, Path], list[str]] = {}
        self._functions: list[Any] = []
        self._taken = {*STANDARD_BITS, NO_PANEL}  # in lower case, as some file systems see them
        self._numbers: dict[str, int] = {}

    def take_objects(self, value: Any, key: str = "", takes_functions: bool = False) -> Any:
        """Turn what Python can put in an experiment into what TOML can."""
        takes_functions |= key in ("measure", "set", *_PATTERN_KEYS)
        if isinstance(value, Mapping):
            table: dict[str, Any] = {}
            for name, item in value.items():
                # A quoted "sim.rx.position_m" means what the bare dotted key does.
                parent, dot, rest = str(name).partition(".")
                plain = self.take_objects({rest: item} if dot else item, parent.lower(), takes_functions)
                table[parent] = _merged(table.get(parent), plain)
            return table
        if isinstance(value, LinkModel):
            return _OBJECT + self._add(value.name, value)
        if isinstance(value, ProbeSelector):
            return _OBJECT + self._add("selector", value)
        if isinstance(value, Classifier):
            return _OBJECT + self._add("classifier", value)
        if value is None and key == "code":
            return NO_CODE
        is_part = issubclass(value if isinstance(value, type) else type(value), Waveform | Code)
        if is_part or (callable(value) and takes_functions):
            self._functions.append(value)
            return f"{_FUNCTION}{len(self._functions) - 1}"
        if isinstance(value, np.ndarray) and value.ndim in (2, 3) and key in _PATTERN_KEYS:
            if value.ndim == 2:
                return _OBJECT + self._add("pattern", _as_states(value))
            return [_OBJECT + label for label in self._add_codebook("pattern", list(_as_states(value)))]
        if isinstance(value, np.generic | np.ndarray) and not value.ndim:
            return value.item()
        if hasattr(value, "to_numpy"):  # a column of pandas or a coordinate of xarray
            return self.take_objects(value.to_numpy(), key)
        if isinstance(value, list | tuple | range | np.ndarray):
            if len(value) > MAX_POINTS:
                raise InputError(f"{key} has {len(value)} values, and the limit is {MAX_POINTS}")
            items = [self.take_objects(item, key, takes_functions) for item in value]
            if key in _PATTERN_KEYS:  # a codebook may stand among other patterns
                return [label for item in items for label in as_list(item)]
            return items
        return str(value) if isinstance(value, Path) else value

    def take_files(self, experiment: Experiment) -> Experiment:
        grid, measure = experiment.grid, tuple(map(self._measurement, as_list(experiment.measure)))
        if len(set(measure)) < len(measure):
            raise InputError("measure names one measurement twice: for more readings, give grid.repeats")
        if grid.scheme is not None and any("grid.scheme" in kind.keys for kind in _built_in_among(measure)):
            grid = msgspec.structs.replace(grid, scheme=tuple(map(self._scheme, as_list(grid.scheme))))
        if "errors" in measure:
            stated = [key for key in MODEM_PARTS if key in grid.others]
            parts = {key: [self._modem_part(key, name) for name in as_list(grid.others[key])] for key in stated}
            grid = msgspec.structs.replace(grid, others=grid.others | parts)
        if grid.pattern is not None:
            grid = msgspec.structs.replace(grid, pattern=self._patterns(grid.pattern))
        compare, classifier = self._patterns(experiment.compare), experiment.scenario_model
        if classifier is not None:
            (classifier,) = self._load("scenario_model", classifier, "a folder from `scenario train`", load_classifier)
            self.inputs.classifier = self.inputs.items[classifier]  # type: ignore[assignment]
        self.inputs.seed = experiment.seed
        return msgspec.structs.replace(
            experiment,
            measure=measure if len(measure) > 1 else measure[0],
            grid=grid,
            compare=compare,
            scenario_model=classifier,
            set={axis: self._setter(axis, name) for axis, name in sorted(experiment.set.items())},
        )

    def _measurement(self, name: str) -> str:
        if name.lower() in BUILT_IN_MEASUREMENTS:
            return name.lower()
        if not _is_function(name):
            built_in = ", ".join(map(repr, BUILT_IN_MEASUREMENTS))
            raise InputError(f'measure = {name!r} is not valid: use one of {built_in}, or a function, "file.py:name"')
        return self._function(name, "measure", "(rig, point)", "(rig, points, patterns)")

    def _setter(self, axis: str, name: str) -> str:
        if _is_function(name):
            return self._function(name, f"set.{axis}", "(rig, value)")
        if not INSTRUMENT_CALL.fullmatch(name) or name.endswith(".py"):
            raise InputError(
                f'set.{axis} = {name!r} is not valid: use a function, "file.py:name", or a call of one of the '
                'rig\'s instruments, such as "turntable.turn"'
            )
        return name

    def _scheme(self, name: str) -> str:
        if name.lower() in STANDARD_BITS:
            return name.lower()
        return self._load("scheme", name, f"{', '.join(STANDARD_BITS)}, or a model folder", load_model)[0]

    def _modem_part(self, key: str, name: Any) -> str:
        """Ours is labelled with the text that loads it, and the user's with its class and settings."""
        reference = None
        if isinstance(name, str) and name.startswith(_FUNCTION):
            name = self._functions[int(name[1:])]
        elif isinstance(name, str) and is_reference(stem := split_settings(name)[0]):
            reference = anchored(stem, self._folder)
            name = reference + name.removeprefix(stem)
        part = waveforms.load_waveform(name) if key == "waveform" else load_optional_code(name)
        if part is None or type(part) is LdpcCode:
            return code_name(part)
        if isinstance(part, Waveform) and waveforms.built_in_name(type(part)):
            return waveforms.waveform_name(part)
        is_class = reference is not None and isinstance(load_reference(reference, key), type)
        class_label = self._function_label(own_code(reference if reference and is_class else type(part), key))
        label = class_label + settings_text(settings_of(part))
        self.inputs.own_parts[label] = OwnPart(part, class_label)
        return label

    def _patterns(self, names: Any) -> tuple[str, ...]:
        return tuple(label for name in as_list(names) for label in self._pattern(name))

    def _pattern(self, name: str) -> list[str]:
        if name.lower() == NO_PANEL:
            return [NO_PANEL]
        if span := _RANDOM_SPAN.fullmatch(name):
            first, last = int(span["first"]), int(span["last"])
            if not 0 <= last - first < MAX_POINTS:
                raise InputError(f"pattern = {name!r} is not valid: name 1 to {MAX_POINTS} patterns, the lowest first")
            return [f"random:{number}" for number in range(first, last + 1)]
        if name.lower().startswith("search:") and _is_function(method := name.partition(":")[2]):
            return [self._function(method, "pattern")]
        if built_in := built_in_name(name):
            return [built_in]
        if _is_function(name):
            return [self._function(name, "pattern")]
        valid = f'{NO_PANEL}, random:FIRST-LAST, a function ("file.py:name"), a codebook\'s file, {VALID_PATTERNS}'
        return self._load("pattern", name, valid, load_pattern_sources)

    def _function(self, name: str, key: str, *signatures: str) -> str:
        given = self._functions[int(name[1:])] if name.startswith(_FUNCTION) else name
        code: OwnCode = own_code(given, key, self._folder)
        if signatures and not any(takes_arguments(code, len(each.split(","))) for each in signatures):
            raise InputError(f"{key}: {code.name} has to take {' or '.join(signatures)}")
        return self._function_label(code)

    def _function_label(self, code: OwnCode) -> str:
        for label, earlier in self.inputs.code.items():
            if earlier.function is code.function:
                return label
        self.inputs.code[label := self._new_label(code.name, BUILT_IN_MEASUREMENTS)] = code
        return label

    def _load(self, key: str, name: str, valid: str, load: Callable[[Path], Input | Sequence[Input]]) -> list[str]:
        if name.startswith(_OBJECT):
            label = name.removeprefix(_OBJECT)
            if not isinstance(self.inputs.items.get(label), _KINDS[key]):
                raise InputError(f"{key} cannot be {label}: use {valid}")
            return [label]
        path = (self._folder / Path(name).expanduser()).resolve()
        if not path.exists():
            raise InputError(f"{key} = {name!r} is not valid, and {path} does not exist: use {valid}")
        if (key, path) not in self._labels:
            stem, loaded = path.stem if path.is_file() else path.name, load(path)
            items: Sequence[Any] = loaded if isinstance(loaded, list) else [loaded]
            labels = self._add_codebook(stem, items) if len(items) > 1 else [self._add(stem, items[0])]
            self._labels[key, path], self.inputs.sources[labels[0]] = labels, name
        return self._labels[key, path]

    def _add_codebook(self, name: str, patterns: Sequence[Input]) -> list[str]:
        if not 0 < len(patterns) <= MAX_POINTS:
            raise InputError(f"the codebook has {len(patterns)} patterns, and the limit is {MAX_POINTS}, from 1")
        labels = [self._add(name, pattern) for pattern in patterns]
        if labels[0] == name:  # otherwise a file of that name would give other labels
            self.inputs.codebooks[name] = labels
        return labels

    def _add(self, name: str, item: Input) -> str:
        self.inputs.items[label := self._new_label(name)] = item
        return label

    def _new_label(self, name: str, reserved: Container[str] = ()) -> str:
        stem = label = re.sub(r"[^\w.+=-]+", "-", name).strip(".") or "input"
        while label.lower() in self._taken or label.lower() in reserved or BUILT_IN.fullmatch(label):
            self._numbers[stem] = self._numbers.get(stem, 1) + 1
            label = f"{stem}-{self._numbers[stem]}"
        self._taken.add(label.lower())
        return label


def _built_in_among(labels: tuple[str, ...]) -> list[Any]:
    return [BUILT_IN_MEASUREMENTS[label] for label in labels if label in BUILT_IN_MEASUREMENTS]


def _is_function(name: str) -> bool:
    return name.startswith(_FUNCTION) or is_reference(name)


def _as_states(values: np.ndarray) -> np.ndarray:
    """Whether the panel has these states is checked against its layout."""
    if not np.isin(values, range(MAX_STATES)).all():
        raise InputError("a pattern holds only False and True, or 0 and 1, or the states of a panel that has more")
    return values.astype(bool if values.dtype == bool else np.int8)


def _merged(first: Any, second: Any) -> Any:
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return second
    return first | {key: _merged(first.get(key), value) for key, value in second.items()}
