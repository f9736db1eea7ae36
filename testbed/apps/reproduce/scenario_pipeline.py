"""The pipeline of "Wireless Communication Channel Scenarios: Machine-Learning-Based Identification and Performance
Enhancement", on scikit-learn. The paper gives no hyperparameters. Nothing here is fitted on test rows."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax
from sklearn.cluster import KMeans
from sklearn.decomposition import KernelPCA
from sklearn.linear_model import ElasticNet, Lasso
from sklearn.metrics import confusion_matrix, roc_auc_score
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from testbed.learn.scenario.classifier import Array
from testbed.measure.sounding.features import PATH_FEATURES

PENALTY = 0.05
TIMING_REPEATS = 10
SELECTORS = {"LASSO": Lasso, "ElasticNet": ElasticNet}

_PROJECTION_ROWS = 2000


@dataclass(frozen=True)
class LabelledRows:
    values: Array
    """(rows, 7), in the order of `PATH_FEATURES`."""
    classes: Array

    def with_log_spreads(self) -> "LabelledRows":
        is_spread = np.array([not name.endswith("_db") for name in PATH_FEATURES])
        return LabelledRows(np.where(is_spread, np.log10(np.maximum(self.values, 1e-3)), self.values), self.classes)


@dataclass(frozen=True)
class Selection:
    coefficients: Array
    seconds: float

    @property
    def kept(self) -> tuple[str, ...]:
        return _kept(self.coefficients)


@dataclass(frozen=True)
class ClassifierScore:
    """One classifier on the test rows."""

    truth: Array
    answers: Array
    scores: Array
    """(rows, classes); higher is likelier."""
    seconds: float
    """To fit and predict."""

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.answers == self.truth))

    @cached_property
    def class_aucs(self) -> list[float]:
        """Each class against the rest."""
        return [float(roc_auc_score(self.truth == index, scores)) for index, scores in enumerate(self.scores.T)]

    @property
    def auc(self) -> float:
        return float(np.mean(self.class_aucs))


@dataclass(frozen=True)
class PipelineRun:
    components: Array
    """The test rows' two kernel principal components."""
    projection_seconds: float
    outcomes: dict[str, ClassifierScore]


def select_features(train: LabelledRows) -> dict[str, Selection]:
    """Regress the class number on the z-scored features, as the paper does."""
    scaled, selections = StandardScaler().fit_transform(train.values), {}
    for name, selector in SELECTORS.items():
        regression = selector(alpha=PENALTY).fit(scaled, train.classes)  # the first fit also loads code
        started = time.process_time()
        for _ in range(TIMING_REPEATS):
            regression.fit(scaled, train.classes)
        selections[name] = Selection(regression.coef_, (time.process_time() - started) / TIMING_REPEATS)
    return selections


def lasso_by_numbering(train: LabelledRows) -> dict[tuple[str, ...], list[tuple[int, ...]]]:
    """Each set of features that LASSO keeps, with the numberings of the classes that lead to it."""
    scaled = StandardScaler().fit_transform(train.values)
    found: dict[tuple[str, ...], list[tuple[int, ...]]] = {}
    for numbering in permutations(range(train.classes.max() + 1)):
        regression = Lasso(alpha=PENALTY).fit(scaled, np.take(numbering, train.classes))
        found.setdefault(_kept(regression.coef_), []).append(numbering)
    return found


def run_pipeline(train: LabelledRows, test: LabelledRows, features: Sequence[str], seed: int) -> PipelineRun:
    """z-score `features`, reduce them to two RBF kernel components, and try the four classifiers on those."""
    columns = [PATH_FEATURES.index(name) for name in features]
    scaler = StandardScaler().fit(train.values[:, columns])
    projection = KernelPCA(2, kernel="rbf", random_state=seed)
    started = time.process_time()
    train_components = projection.fit_transform(scaler.transform(train.values[:, columns]))
    projection_seconds = time.process_time() - started
    blocks = np.array_split(scaler.transform(test.values[:, columns]), len(test.values) // _PROJECTION_ROWS + 1)
    components = np.vstack([projection.transform(block) for block in blocks])

    count = train.classes.max() + 1
    classifiers: dict[str, tuple[Any, Callable[[Any], Array]]] = {
        "KNN": (KNeighborsClassifier(5), lambda knn: knn.predict_proba(components)),
        "SVM": (SVC(kernel="linear", break_ties=True), lambda svm: svm.decision_function(components)),
        "k-Means": (
            KMeans(count, n_init=10, random_state=seed),
            lambda means: softmax(-means.transform(components), 1),
        ),
        "GMM": (GaussianMixture(count, random_state=seed), lambda mixture: mixture.predict_proba(components)),
    }
    outcomes = {}
    for name, (classifier, score) in classifiers.items():
        started = time.process_time()
        scores = score(classifier.fit(train_components, train.classes))
        if not hasattr(classifier, "classes_"):  # clusters have no names: match them one to one on the training rows
            overlap = confusion_matrix(train.classes, classifier.predict(train_components))
            scores = scores[:, linear_sum_assignment(overlap, maximize=True)[1]]
        outcomes[name] = ClassifierScore(test.classes, scores.argmax(axis=1), scores, time.process_time() - started)
    return PipelineRun(components, projection_seconds, outcomes)


def _kept(coefficients: Array) -> tuple[str, ...]:
    return tuple(name for name, coefficient in zip(PATH_FEATURES, coefficients, strict=True) if coefficient)
