"""A trained scenario classifier: its stored form, its predictions and their fusion. Needs only numpy."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_interface.errors import InputError
from firmware_interface.json_format import JsonFormat
from firmware_interface.tiles import Position
from testbed.store.folders import write_atomically

MODEL_FILE = "scenario-model.json"
NO_PANEL = "no-panel"
"""Stands for the pattern of scenes that were recorded on a rig without a panel."""
UNKNOWN = "unknown"

_LOG_FLOOR = np.log(1e-6)  # no one expert can rule a class out more firmly than this
_FEED_TOLERANCE_M = 0.03  # an error of this much in the feed's place costs no accuracy
_BLOCK_VALUES = 100_000  # stays in the processor's cache

Array = np.ndarray


def log_softmax(scores: Array) -> Array:
    """Over the last axis. For one row, SciPy's takes ten times as long."""
    return scores - np.logaddexp.reduce(scores, axis=-1, keepdims=True)


class Scaling(msgspec.Struct, frozen=True):
    """Brings each feature near a unit normal. All arrays are (features,)."""

    knee: Array
    """A feature enters as asinh(value / knee): like a logarithm above the knee, and linear below it."""
    mean: Array
    deviation: Array

    def __call__(self, values: Array) -> Array:
        return (np.arcsinh(values / self.knee) - self.mean) / self.deviation


class Mixtures(msgspec.Struct, frozen=True):
    """A Gaussian mixture for each class."""

    whitening: Array
    """(features, classes * components * features)"""
    centres: Array
    """(classes * components * features,), after whitening."""
    log_heights: Array
    """(classes, components)"""

    def log_densities(self, scaled: Array) -> Array:
        """(rows, features) to (rows, classes)."""
        offsets = (scaled @ self.whitening - self.centres).reshape(len(scaled), *self.log_heights.shape, -1)
        return np.logaddexp.reduce(self.log_heights - 0.5 * np.vecdot(offsets, offsets), axis=-1)


class Network(msgspec.Struct, frozen=True):
    """Affine layers with tanh between them. One layer is a logistic regression."""

    layers: list[tuple[Array, Array]]

    def scores(self, values: Array) -> Array:
        for weights, bias in self.layers[:-1]:
            values = np.tanh(values @ weights + bias)
        weights, bias = self.layers[-1]
        return values @ weights + bias


class Experts(msgspec.Struct, frozen=True):
    """Classifiers that each take all classes as equally likely."""

    scaling: Scaling
    mixtures: Mixtures
    networks: list[Network]

    def assess(self, values: Array) -> tuple[Array, Array]:
        """Log probabilities (experts, rows, classes), and each row's novelty: minus its best class's log density."""
        scaled = self.scaling(values)
        log_densities = self.mixtures.log_densities(scaled)
        scores = np.array([log_densities, *(network.scores(scaled) for network in self.networks)])
        return np.maximum(log_softmax(scores), _LOG_FLOOR), -log_densities.max(axis=-1)


class Prediction(msgspec.Struct, frozen=True):
    label: str
    """The likeliest class, or "unknown" for a channel unlike the training data."""
    probabilities: dict[str, float]
    """By class, given that the channel is one of them."""


@dataclass(frozen=True)
class Predictions:
    classes: list[str]
    log_probabilities: NDArray[np.float64]
    """(rows, classes)"""
    known: NDArray[np.bool_]

    @property
    def probabilities(self) -> NDArray[np.float64]:
        return np.exp(self.log_probabilities)

    @property
    def choices(self) -> NDArray[np.int64]:
        """Indices of `classes`, and one past the last for "unknown"."""
        return np.where(self.known, self.log_probabilities.argmax(axis=1), len(self.classes))

    @property
    def labels(self) -> NDArray[np.object_]:
        return np.array([*self.classes, UNKNOWN], object)[self.choices]

    def __getitem__(self, row: int) -> Prediction:
        probabilities = np.exp(self.log_probabilities[row])
        label = self.classes[probabilities.argmax()] if self.known[row] else UNKNOWN
        return Prediction(label, dict(zip(self.classes, probabilities.tolist(), strict=True)))


class Classifier(msgspec.Struct, frozen=True, omit_defaults=True):
    """Made by `train_classifier`. The experts' log probabilities are weighted, added to the prior and normalised."""

    features: list[str]
    classes: list[str]
    experts: Experts
    expert_weights: Array
    log_prior: Array
    novelty_limit: float | None
    """A row more novel than this is "unknown". With None, none is."""
    floors: dict[str, float]
    """A row is "unknown" too if one of these features lies under its floor."""
    carriers_hz: tuple[float, float] | None
    """The lowest and highest carrier of the training table's path losses or angles, if it stated them."""
    sent_pattern_hex: str | None = None
    """What the panel was sent while the training rows were recorded, if they stated it. A `Sounder` shows it again."""
    feed_range_m: tuple[Position, Position] | None = None
    """The lowest and highest coordinates of the feed through which the table's angles were measured."""

    def __post_init__(self) -> None:
        if self.sent_pattern_hex is not None:
            check_pattern_hex(self.sent_pattern_hex, "sent_pattern_hex")

    def predict(self, features: Mapping[str, float]) -> Prediction:
        """Classify one channel, given its features by name. Others than `self.features` are ignored."""
        try:
            row = [features[name] for name in self.features]
        except KeyError as missing:
            raise InputError(f"feature {missing} is missing: the model needs {', '.join(self.features)}") from None
        return Predictions(self.classes, *self._assess(check_rows([row], self.features)))[0]

    def predict_rows(self, values: ArrayLike) -> Predictions:
        """Classify (rows, features), with columns in the order of `self.features`."""
        rows = check_rows(values, self.features)
        blocks = np.array_split(rows, len(rows) // max(64, _BLOCK_VALUES // self.experts.mixtures.centres.size) + 1)
        log_probabilities, known = map(np.concatenate, zip(*map(self._assess, blocks), strict=True))
        return Predictions(self.classes, log_probabilities, known)

    def _assess(self, rows: Array) -> tuple[Array, Array]:
        opinions, novelty = self.experts.assess(rows)
        return blend(opinions, self.expert_weights, self.log_prior), self.recognises(rows, novelty)

    def recognises(self, rows: Array, novelty: Array) -> Array:
        known = novelty <= (np.inf if self.novelty_limit is None else self.novelty_limit)
        for name, floor in self.floors.items():
            known &= rows[:, self.features.index(name)] >= floor
        return known

    def check_feed(self, feed_m: Position, owner: str) -> None:
        """Refuse angles that `owner` measures through a feed in another place than the training rows'."""
        if self.feed_range_m is None:
            return
        nearest_m = np.clip(feed_m, *self.feed_range_m)
        if np.linalg.norm(nearest_m - feed_m) > _FEED_TOLERANCE_M:
            raise InputError(
                f"the model learnt angles with the panel's feed at {nearest_m.tolist()} m, and {owner} has it at "
                f"{list(feed_m)}: put the receiver's antenna back, or record the scenes again from its new place"
            )

    def fuse(
        self, predictions: Predictions, groups: Sequence[Any] | Array | None = None, independent: bool = False
    ) -> Predictions:
        """Give each row the joint answer of its group, by default of all rows.

        Snapshots of one site are near copies, so their evidence is averaged; that of `independent` ones is added.
        Unknown rows give no evidence, and a group is unknown unless at least half of it is known.
        """
        known = predictions.known
        group = np.zeros(len(known), int) if groups is None else np.unique(groups, return_inverse=True)[1]
        known_rows = np.bincount(group, known)
        evidence = np.zeros((len(known_rows), len(self.classes)))
        np.add.at(evidence, group[known], predictions.log_probabilities[known] - self.log_prior)
        if not independent:
            evidence /= np.maximum(known_rows, 1)[:, None]
        mostly_known = 2 * known_rows >= np.bincount(group)
        return Predictions(self.classes, log_softmax(evidence + self.log_prior)[group], mostly_known[group])

    def to_bytes(self) -> bytes:
        """A model without a pattern or a feed stays at version 1, so it keeps the digest by which runs know it."""
        return (_FORMAT if self.sent_pattern_hex or self.feed_range_m else _FORMAT_WITHOUT_PATTERN).encode(self)

    @property
    def digest(self) -> str:
        """SHA-256 of the stored form, for a run's record."""
        return sha256(self.to_bytes()).hexdigest()

    def save(self, folder: str | Path) -> None:
        """Write the model into `folder`, for `load_classifier`."""
        path = Path(folder, MODEL_FILE)
        if path.exists():
            raise InputError(f"{folder} already holds a model, which is never overwritten: choose another folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, self.to_bytes())


_FORMAT_WITHOUT_PATTERN = JsonFormat("scenario model", 1, Classifier)
_FORMAT = JsonFormat("scenario model", 2, Classifier, migrations={1: lambda table: {"carriers_hz": None} | table})


def decode_classifier(content: bytes, source: str = "the model") -> Classifier:
    """The inverse of `Classifier.to_bytes`."""
    return _tried(_FORMAT.decode(content, source), source)


def load_classifier(folder: str | Path) -> Classifier:
    """Load the folder that `scenario train` wrote, or the model file in it."""
    path = Path(folder) if Path(folder).suffix == ".json" and Path(folder).is_file() else Path(folder, MODEL_FILE)
    if not path.is_file():
        raise InputError(f"{folder} is not a scenario model: give a folder made by `ris-testbed scenario train`")
    return _tried(_FORMAT.read(path), str(path))


def _tried(classifier: Classifier, source: str) -> Classifier:
    """Arrays that do not fit together fail here, and not in use."""
    try:
        with np.errstate(all="raise", under="ignore"):
            classifier.predict(dict.fromkeys(classifier.features, 1.0))
    except (ValueError, ArithmeticError, IndexError) as error:
        raise InputError(f"{source} is damaged ({error}): restore it from a copy, or train it again") from None
    return classifier


def blend(opinions: Array, weights: Array, log_prior: Array) -> Array:
    """Log probabilities (rows, classes) from the experts' (experts, rows, classes)."""
    return log_softmax((opinions.T @ weights).T + log_prior)


def confusion_counts(truth: Array, choices: Array, classes: int) -> NDArray[np.int64]:
    """(classes, classes + 1): how often each true class got each answer, with "unknown" last."""
    return np.bincount(truth * (classes + 1) + choices, minlength=classes * (classes + 1)).reshape(classes, -1)


def check_pattern_hex(text: str, name: str) -> str:
    """Returns `text` as `PanelLayout.pattern_to_hex` spells it."""
    if text == NO_PANEL:
        return text
    if not (isinstance(text, str) and re.fullmatch("0x[0-9a-f]+", text, re.IGNORECASE)):
        raise InputError(f"{name} holds {str(text)[:20]!r}, which is no pattern: give 0x and hex digits, as recorded")
    return "0x" + text[2:].upper()


def check_rows(values: ArrayLike, features: Sequence[str]) -> NDArray[np.float64]:
    rows = np.asarray(values, float)
    if rows.shape[1:] != (len(features),) or not rows.size:
        raise InputError(f"the features have shape {rows.shape}: give one row each, with columns {', '.join(features)}")
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise InputError(f"{features[column]} is {rows[row, column]} at index {row}: features must be finite")
    return rows
