"""Trains a classifier. Cross-validation chooses its shape, calibrates it and sets its limit for "unknown"."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from firmware_interface.errors import InputError, check_whole_number
from testbed.learn.scenario.classifier import (
    UNKNOWN,
    Array,
    Classifier,
    Experts,
    Mixtures,
    Predictions,
    blend,
    check_pattern_hex,
    check_rows,
)
from testbed.learn.scenario.expert_weights import fit_expert_weights
from testbed.learn.scenario.fit_mixtures import MixtureShape, fit_mixtures
from testbed.learn.scenario.fit_networks import fit_networks, supports_perceptron
from testbed.learn.scenario.fit_scaling import fit_scaling
from testbed.learn.scenario.novelty import novelty_limit, path_loss_floors
from testbed.learn.scenario.sites import accuracy_interval, independent_shares
from testbed.measure.sounding.features import sounded_bandwidth_hz
from testbed.store.progress import Progress, no_progress

MAX_CLASSES = 100
MAX_FEATURES = 64
MAX_VALUE = 1e30
MIN_CLASS_ROWS = 5
FITTED_ROWS = 20_000
"""About this many rows are drawn from a larger table. The experts are small, and gain nothing from more."""
MIXTURE_SHAPES = ((1, 0.3), (1, 0.03), (1, 1e-3), (2, 1e-3), (4, 1e-3))
"""The numbers of components and the added variances that cross-validation chooses from, simplest first."""

_FOLDS = 5
_AMPLE_GROUPS = 1500
"""With so many groups in each class, half of them train nearly as good a model as all, so two folds are enough."""
_ROWS_PER_COMPONENT = 5
"""A mixture's component needs so many independent rows for each feature."""
_LOWEST_LOG_DENSITY = -50
"""A held-out row scores at least this for each feature, so that one mistyped cell cannot choose the mixtures."""
_DRIFT_DB, _DRIFT_OF_SPREAD = 0.5, 0.005
"""The standard deviations by which sounded levels, and sounded spreads as a share of themselves, drift between runs."""
_ROWS_PER_RELIABILITY_BIN, _MOST_RELIABILITY_BINS = 50, 20


@dataclass(frozen=True)
class Training:
    """A trained classifier, with the evidence of its cross-validation."""

    classifier: Classifier
    held_out: Predictions
    """Each fitted row, as predicted by experts that saw neither it nor its group."""
    truth: Array
    """The true class of each fitted row, as an index of the classifier's classes."""
    row_weights: Array
    """How many of the table's rows each fitted row stands for."""
    groups: Array
    """Each row's group index. Without groups, each row has its own."""

    @property
    def accuracy(self) -> float:
        """The share of the held-out rows that were answered rightly. "unknown" counts as wrong."""
        return float(np.average(self.held_out.choices == self.truth, weights=self.row_weights))

    @property
    def accuracy_interval(self) -> tuple[float, float]:
        """The 95% interval of the accuracy at new sites. Each group is one observation, whatever its size."""
        return accuracy_interval(self.held_out.choices == self.truth, self.groups, self.row_weights)

    @property
    def unknown_rate(self) -> float:
        return float(np.average(~self.held_out.known, weights=self.row_weights))

    def reliability(self) -> list[tuple[float, float]]:
        """For bins of held-out rows, the likeliest class's mean probability and the share that was right."""
        probabilities = self.held_out.probabilities
        stated, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == self.truth
        bins = min(len(stated) // _ROWS_PER_RELIABILITY_BIN + 1, _MOST_RELIABILITY_BINS)
        return [
            tuple(np.average([stated[rows], right[rows]], axis=1, weights=self.row_weights[rows]).tolist())
            for rows in np.array_split(np.argsort(stated), bins)
        ]


def train_classifier(
    values: ArrayLike,
    labels: Sequence[str] | Array,
    features: Sequence[str],
    groups: Sequence[object] | Array | None = None,
    seed: int = 0,
    progress: Progress = no_progress,
    mixture_shapes: Sequence[tuple[int, float]] = MIXTURE_SHAPES,
    sent_pattern_hex: str | None = None,
) -> Training:
    """Learn `labels` (rows,) from `values` (rows, features), whose columns `features` names.

    Rows that share one of `groups` (rows,) are never split apart in the cross-validation, and as far as they are copies
    of each other they count as one. For rows that a `Sounder` measured, pass on its `sent_pattern_hex()`, so that the
    model is always used under that pattern.
    """
    if sent_pattern_hex is not None:
        sent_pattern_hex = check_pattern_hex(sent_pattern_hex, "sent_pattern_hex")
    check_whole_number("seed", seed, 0, 2**32 - 1)
    rows = check_rows(values, features)
    if len(labels) != len(rows) or (groups is not None and len(groups) != len(rows)):
        raise InputError(f"there are {len(rows)} rows of features: give one label, and any group, for each")
    for name, largest in zip(features, np.abs(rows).max(axis=0), strict=True):
        if largest > MAX_VALUE:
            raise InputError(f"{name} reaches {largest:g}: remove the rows where that stands for a missing reading")
    names, classes = _index(labels)
    group = np.arange(len(rows)) if groups is None else _index(groups)[1]
    _check_size(names, classes, features)
    rng = np.random.default_rng(seed)
    class_rows = np.bincount(classes)
    prior = class_rows / len(classes)
    kept = _draw_rows(classes, rng)
    rows, classes, group = rows[kept], classes[kept], np.unique(group[kept], return_inverse=True)[1]
    measured = rows.copy()
    _add_drift(rows, features, rng)
    row_weights = (class_rows / np.bincount(classes))[classes]
    held_out = _split(names, classes, group, rng)

    with threadpool_limits(1):
        scaling = fit_scaling(rows, classes)
        scaled = scaling(rows)
        shares = independent_shares(scaled, classes, group)
        with_perceptron = supports_perceptron(classes, shares, len(features))
        shapes = [MixtureShape(*shape) for shape in mixture_shapes]
        shape, fold_mixtures = _choose_mixtures(scaled, classes, shares, held_out, shapes, seed, progress)
        networks = fit_networks(scaled, classes, shares, with_perceptron, seed)
        experts = Experts(scaling, fit_mixtures(scaled, classes, shares, shape, seed), networks)
        opinions, novelty = np.empty((1 + len(networks), len(rows), len(names))), np.empty(len(rows))
        measured_opinions, measured_novelty = np.empty_like(opinions), np.empty_like(novelty)
        for done, (test, mixtures) in enumerate(zip(held_out, fold_mixtures, strict=True), 1):
            networks = fit_networks(scaled[~test], classes[~test], shares[~test], with_perceptron, seed)
            fold_experts = Experts(scaling, mixtures, networks)
            opinions[:, test], novelty[test] = fold_experts.assess(rows[test])
            measured_opinions[:, test], measured_novelty[test] = fold_experts.assess(measured[test])
            progress("Cross-validating", done, len(held_out))
        weights = fit_expert_weights(opinions, classes, prior, shares)

    classifier = Classifier(
        features=list(features),
        classes=names,
        experts=experts,
        expert_weights=weights,
        log_prior=np.log(prior),
        novelty_limit=novelty_limit(novelty, group),
        floors=path_loss_floors(rows, features, group.max() + 1),
        carriers_hz=None,
        sent_pattern_hex=sent_pattern_hex,
    )
    known = classifier.recognises(measured, measured_novelty)  # the score is of the user's rows, without the drift
    predictions = Predictions(names, blend(measured_opinions, weights, np.log(prior)), known)
    return Training(classifier, predictions, classes, row_weights, group)


def _index(items: Sequence[object] | Array) -> tuple[list[str], Array]:
    """Return the distinct items as sorted text, and each item's place among them."""
    texts = list(map(str, items))
    names = sorted(set(texts))
    place = {name: index for index, name in enumerate(names)}
    return names, np.array([place[text] for text in texts])


def _check_size(names: list[str], classes: Array, features: Sequence[str]) -> None:
    if not 2 <= len(names) <= MAX_CLASSES:
        raise InputError(
            f"the labels name {len(names)} classes ({', '.join(names[:5])}): "
            f"training needs 2 to {MAX_CLASSES}. Check that the label column is the right one."
        )
    if not 1 <= len(features) <= MAX_FEATURES:
        raise InputError(f"there are {len(features)} features: choose 1 to {MAX_FEATURES} with --features")
    for name, count in zip(names, np.bincount(classes), strict=True):
        if name.casefold() == UNKNOWN:
            raise InputError(f"the class name {name!r} is kept for channels unlike any class: rename or remove it")
        if count < MIN_CLASS_ROWS:
            raise InputError(
                f"class {name!r} has only {count} of the {MIN_CLASS_ROWS} rows it needs: "
                "correct its spelling, record more, or remove it"
            )


def _draw_rows(classes: Array, rng: np.random.Generator) -> Array:
    """Take all of a small table. Of a large one, take as many of each class, so that rare ones keep all theirs."""
    if len(classes) <= FITTED_ROWS:
        return np.arange(len(classes))
    count = classes.max() + 1
    drawn = [rng.permutation(np.flatnonzero(classes == index))[: FITTED_ROWS // count] for index in range(count)]
    return np.sort(np.concatenate(drawn))


def _add_drift(rows: Array, features: Sequence[str], rng: np.random.Generator) -> None:
    """A sounding repeats to 0.01 dB within a run, but radios drift: the next run must not be "unknown" for that."""
    for column, name in zip(rows.T, features, strict=True):
        if sounded_bandwidth_hz(name):
            column += rng.normal(size=len(rows)) * (_DRIFT_DB if name.endswith("_db") else _DRIFT_OF_SPREAD * column)


def _split(names: list[str], classes: Array, group: Array, rng: np.random.Generator) -> list[Array]:
    """Return a mask of the held-out rows for each fold.

    Groups are dealt out class by class, rarest first, so that no fold takes a whole class.
    scikit-learn's grouped splitters do not promise that, and take quadratic time over many groups.
    """
    fold_of_group = np.full(group.max() + 1, -1)
    groups_by_class = [np.unique(group[classes == index]) for index in range(len(names))]
    folds = 2 if min(map(len, groups_by_class)) >= _AMPLE_GROUPS else _FOLDS
    dealt = 0
    for members in sorted(groups_by_class, key=len):
        waiting = rng.permutation(members[fold_of_group[members] < 0])
        fold_of_group[waiting] = (dealt + np.arange(len(waiting))) % folds
        dealt += len(waiting)
    masks = [fold_of_group[group] == fold for fold in np.unique(fold_of_group)]
    left = np.min([np.bincount(classes[~test], minlength=len(names)) for test in masks], axis=0)
    if left.min() < 2:
        raise InputError(
            f"class {names[left.argmin()]!r} has too few groups to hold one out and still learn it: "
            "record it at more sites, or split by rows with --group none"
        )
    return masks


def _choose_mixtures(
    scaled: Array,
    classes: Array,
    shares: Array,
    held_out: list[Array],
    shapes: list[MixtureShape],
    seed: int,
    progress: Progress,
) -> tuple[MixtureShape, list[Mixtures]]:
    """Return the shape that best explains held-out rows, and its mixtures for each fold."""
    fewest_rows = min(np.bincount(classes[~test], shares[~test]).min() for test in held_out)
    features = scaled.shape[1]
    supported = [count for count, _ in shapes if fewest_rows >= _ROWS_PER_COMPONENT * count * features]
    # Where the rows support more components, fewer classify no better.
    shapes = [shape for shape in shapes if shape.components in (1, max(supported, default=1))] or shapes[:1]
    mixtures: dict[MixtureShape, list[Mixtures]] = {shape: [] for shape in shapes}
    scores = dict.fromkeys(shapes, 0.0)
    for done, test in enumerate(held_out, 1):
        for shape in shapes:
            mixtures[shape].append(fit_mixtures(scaled[~test], classes[~test], shares[~test], shape, seed))
            own = mixtures[shape][-1].log_densities(scaled[test])[np.arange(test.sum()), classes[test]]
            scores[shape] += np.maximum(own, _LOWEST_LOG_DENSITY * features) @ shares[test]
        progress("Choosing the model", done, len(held_out))
    best = max(shapes, key=scores.__getitem__)
    return best, mixtures[best]
