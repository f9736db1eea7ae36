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
from testbed.measure.sounding.features import is_path_loss
from testbed.store.folders import write_atomically

MODEL_FILE = "scenario-model.json"
NO_PANEL = "no-panel"
"""This stands for the pattern of scenes that were recorded on a rig without a panel."""
UNKNOWN = "unknown"

_LOG_FLOOR = np.log(1e-6)  # no one expert can rule a class out more firmly than this
_FEED_TOLERANCE_M = 0.03  # an error of this much in the feed's place costs no accuracy
_CARRIER_TOLERANCE = 1.15  # a carrier that is off by this factor moves the path loss by 1.2 dB
_BLOCK_VALUES = 100_000  # so many stay in the processor's cache
_FEWEST_BLOCK_ROWS = 64

Array = np.ndarray


def log_softmax(scores: Array) -> Array:
    """Normalise log scores over their last axis. For one row, SciPy's function takes ten times as long."""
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
    """This maps a row to unit covariance for every component, (features, classes * components * features)."""
    centres: Array
    """The components' means after whitening, (classes * components * features,)."""
    log_heights: Array
    """The logarithm of each component's weighted density at its mean, up to a constant, (classes, components)."""

    def log_densities(self, scaled: Array) -> Array:
        """Return each class's log density (rows, classes) at the scaled rows (rows, features)."""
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
        """Return log probabilities (experts, rows, classes), and each row's novelty: minus its best log density."""
        scaled = self.scaling(values)
        log_densities = self.mixtures.log_densities(scaled)
        scores = np.array([log_densities, *(network.scores(scaled) for network in self.networks)])
        return np.maximum(log_softmax(scores), _LOG_FLOOR), -log_densities.max(axis=-1)


class Prediction(msgspec.Struct, frozen=True):
    """A classifier's answer for one channel."""

    label: str
    """The likeliest class, or "unknown" for a channel unlike the training data."""
    probabilities: dict[str, float]
    """The probability of each class, given that the channel is one of them."""


@dataclass(frozen=True)
class Predictions:
    """A classifier's answers for many rows. An index gives one row's `Prediction`."""

    classes: list[str]
    log_probabilities: NDArray[np.float64]
    """The natural logarithm of each class's probability, (rows, classes)."""
    known: NDArray[np.bool_]
    """Whether each row is like the training data. The others are answered "unknown"."""

    @property
    def probabilities(self) -> NDArray[np.float64]:
        return np.exp(self.log_probabilities)

    @property
    def choices(self) -> NDArray[np.int64]:
        """Each row's answer as an index of `classes`, or one past the last for "unknown"."""
        return np.where(self.known, self.log_probabilities.argmax(axis=1), len(self.classes))

    @property
    def labels(self) -> NDArray[np.object_]:
        return np.array([*self.classes, UNKNOWN], object)[self.choices]

    def __getitem__(self, row: int) -> Prediction:
        probabilities = np.exp(self.log_probabilities[row])
        label = self.classes[probabilities.argmax()] if self.known[row] else UNKNOWN
        return Prediction(label, dict(zip(self.classes, probabilities.tolist(), strict=True)))


class Classifier(msgspec.Struct, frozen=True, omit_defaults=True):
    """Tells the class of a channel from its features. `train_classifier` makes one.

    Its experts' log probabilities are weighted, added to those of the prior, and normalised.
    """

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
        block_rows = max(_BLOCK_VALUES // self.experts.mixtures.centres.size, _FEWEST_BLOCK_ROWS)
        assessed = [self._assess(block) for block in np.array_split(rows, len(rows) // block_rows + 1)]
        log_probabilities, known = zip(*assessed, strict=True)
        return Predictions(self.classes, np.concatenate(log_probabilities), np.concatenate(known))

    def _assess(self, rows: Array) -> tuple[Array, Array]:
        opinions, novelty = self.experts.assess(rows)
        return blend(opinions, self.expert_weights, self.log_prior), self.recognises(rows, novelty)

    def recognises(self, rows: Array, novelty: Array) -> Array:
        """Whether each row, which has this `novelty`, is like the training data."""
        known = novelty <= (np.inf if self.novelty_limit is None else self.novelty_limit)
        for name, floor in self.floors.items():
            known &= rows[:, self.features.index(name)] >= floor
        return known

    def check_carrier(self, frequency_hz: float, owner: str) -> None:
        """Refuse path losses or angles that `owner` measures at another carrier than the training rows'."""
        if self.carriers_hz is None:
            return
        nearest_hz = float(np.clip(frequency_hz, *self.carriers_hz))
        if not nearest_hz / _CARRIER_TOLERANCE <= frequency_hz <= nearest_hz * _CARRIER_TOLERANCE:
            learnt = "path loss" if any(map(is_path_loss, self.features)) else "angles"
            raise InputError(
                f"the model learnt {learnt} at {nearest_hz / 1e9:.3g} GHz, and {owner} is at {frequency_hz / 1e9:.3g} "
                "GHz: train on a table that was recorded at this carrier, or generated with "
                f"--frequency-hz {frequency_hz / 1e9:.3g}e9"
            )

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
        """Return the stored form. Without a pattern or a feed it is version 1, which keeps a saved model's digest."""
        return (_FORMAT if self.sent_pattern_hex or self.feed_range_m else _FORMAT_WITHOUT_PATTERN).encode(self)

    @property
    def digest(self) -> str:
        """The SHA-256 of the stored form, by which a run's record names the model."""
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
    """Read what `Classifier.to_bytes` gave. `source` names it in errors."""
    return _checked_by_use(_FORMAT.decode(content, source), source)


def load_classifier(folder: str | Path) -> Classifier:
    """Load the folder that `scenario train` wrote, or the model file in it."""
    path = Path(folder) if Path(folder).suffix == ".json" and Path(folder).is_file() else Path(folder, MODEL_FILE)
    if not path.is_file():
        raise InputError(f"{folder} is not a scenario model: give a folder made by `ris-testbed scenario train`")
    return _checked_by_use(_FORMAT.read(path), str(path))


def _checked_by_use(classifier: Classifier, source: str) -> Classifier:
    """Predict once, so that arrays which do not fit together fail on loading, and not in a measurement."""
    try:
        with np.errstate(all="raise", under="ignore"):
            classifier.predict(dict.fromkeys(classifier.features, 1.0))
    except (ValueError, ArithmeticError, IndexError) as error:
        raise InputError(f"{source} is damaged ({error}): restore it from a copy, or train it again") from None
    return classifier


def blend(opinions: Array, weights: Array, log_prior: Array) -> Array:
    """Return the joint log probabilities (rows, classes) of the experts' (experts, rows, classes)."""
    return log_softmax((opinions.T @ weights).T + log_prior)


def confusion_counts(truth: Array, choices: Array, classes: int) -> NDArray[np.int64]:
    """Count how often each true class got each answer, as (classes, classes + 1) with "unknown" last."""
    return np.bincount(truth * (classes + 1) + choices, minlength=classes * (classes + 1)).reshape(classes, -1)


def check_pattern_hex(text: str, name: str) -> str:
    """Return `text` as `PanelLayout.pattern_to_hex` spells it."""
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
