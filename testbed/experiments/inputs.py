"""The models, patterns and functions that an experiment brings, each under a label fit for a table and a file."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from testbed.experiments.patterns import PatternRule, rule_for
from testbed.experiments.settings import MODEM_PARTS
from testbed.learn.scenario.classifier import Classifier
from testbed.phy.codes import Code
from testbed.phy.models import LinkModel, load_model
from testbed.phy.modem import Waveform
from testbed.store.own_code import OwnCode
from testbed.surface.pattern_files import pattern_text
from testbed.surface.pattern_reading import FilePattern
from testbed.surface.selector import ProbeSelector

Input = LinkModel | ProbeSelector | Classifier | FilePattern

_standard_model = cache(load_model)  # a model keeps its digest, which every point asks for


@dataclass(frozen=True)
class OwnPart:
    part: Waveform | Code
    class_label: str
    """The label under which `Inputs.code` has its class."""

    @property
    def digest(self) -> str:
        """Covers the class's plain attributes, such as a dataclass's defaults, which its methods' digest omits."""
        attributes = {name: value for name, value in vars(type(self.part)).items() if not name.startswith("__")}
        plain = {name: value for name, value in attributes.items() if isinstance(value, int | float | str | tuple)}
        return hashlib.sha256(repr(sorted(plain.items())).encode()).hexdigest()[:16]


@dataclass
class Inputs:
    items: dict[str, Input] = field(default_factory=dict)
    code: dict[str, OwnCode] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    """The path that each item was loaded from, as written."""
    codebooks: dict[str, list[str]] = field(default_factory=dict)
    """The labels of each codebook's patterns, by the label of its first."""
    own_parts: dict[str, OwnPart] = field(default_factory=dict)
    """The user's waveforms and codes."""
    classifier: Classifier | None = None
    """None stands for the built-in one."""
    seed: int = 0
    """The seed of the random patterns."""

    def model(self, scheme: str) -> LinkModel:
        model = self.items.get(scheme)
        return model if isinstance(model, LinkModel) else _standard_model(scheme)

    def modem_parts(self, point: Mapping[str, Any]) -> dict[str, Any]:
        """The point's `waveform` and `code`, if it has them, as a modem takes them."""
        labels = {key: point[key] for key in MODEM_PARTS if key in point}
        return {key: self.own_parts[label].part if label in self.own_parts else label for key, label in labels.items()}

    def rule(self, label: str) -> PatternRule:
        source = self.code.get(label) or self.items.get(label)
        is_own = isinstance(source, np.ndarray | str | ProbeSelector | OwnCode)
        return rule_for(label, source if is_own else label, self.seed, self.classifier)  # type: ignore[arg-type]

    def digests(self) -> dict[str, str]:
        return {
            label: pattern_text(item) if isinstance(item, np.ndarray | str) else item.digest
            for label, item in self.items.items()
        } | {label: own.digest for label, own in self.own_parts.items() if self.code[own.class_label].missing}
