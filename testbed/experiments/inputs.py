"""The models, patterns and functions that an experiment brings, each under a label fit for a table and a file."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np

from testbed.experiments.patterns import PatternRule, rule_for
from testbed.learn.scenario.classifier import Classifier
from testbed.phy.models import LinkModel, load_model
from testbed.store.own_code import OwnCode
from testbed.surface.pattern_files import pattern_text
from testbed.surface.pattern_reading import FilePattern
from testbed.surface.selector import ProbeSelector

Input = LinkModel | ProbeSelector | Classifier | FilePattern

_standard_model = cache(load_model)  # a model keeps its digest, which every point asks for


@dataclass
class Inputs:
    items: dict[str, Input] = field(default_factory=dict)
    code: dict[str, OwnCode] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    """The path that each item was loaded from, as written."""
    codebooks: dict[str, list[str]] = field(default_factory=dict)
    """The labels of each codebook's patterns, by the label of its first."""
    classifier: Classifier | None = None
    """None stands for the built-in one."""
    seed: int = 0
    """Of the random patterns."""

    def model(self, scheme: str) -> LinkModel:
        model = self.items.get(scheme)
        return model if isinstance(model, LinkModel) else _standard_model(scheme)

    def rule(self, label: str) -> PatternRule:
        source = self.code.get(label) or self.items.get(label)
        is_own = isinstance(source, np.ndarray | str | ProbeSelector | OwnCode)
        return rule_for(label, source if is_own else label, self.seed, self.classifier)  # type: ignore[arg-type]

    def digests(self) -> dict[str, str]:
        return {
            label: pattern_text(item) if isinstance(item, np.ndarray | str) else item.digest
            for label, item in self.items.items()
        }
