"""The scenario paper's figures, and what `reproduce scenario` keeps to set beside them."""

import msgspec

from sim.tr38901 import SCENARIOS

ARRAYS_FILE = "rows.safetensors"

CLASSES = list(SCENARIOS)
PAPER_COEFFICIENTS = {"pl_db": 0.25, "kf_db": 0.37, "esa_deg": 0.72, "asa_deg": 0.12}
PAPER_FEATURES = tuple(PAPER_COEFFICIENTS)
PAPER_SELECTION_S = {"LASSO": 0.33, "ElasticNet": 0.67}
PAPER_RESULTS = {
    "KNN": (0.99, 0.998, 0.181),
    "SVM": (0.99, 0.994, 0.155),
    "k-Means": (0.97, 0.983, 0.26),
    "GMM": (0.98, 0.989, 0.087),
}
"""Accuracy, mean AUC, and seconds to fit and predict."""

AS_DESCRIBED, DEFAULT = "LASSO's choice", "Our default"


class Result(msgspec.Struct, frozen=True):
    features: str
    classifier: str
    accuracy: float
    auc: float
    seconds: float
    """To fit and predict."""


class FeatureSet(msgspec.Struct, frozen=True):
    kept: tuple[str, ...]
    numberings: list[tuple[int, ...]]
    """The numberings of `CLASSES` under which LASSO keeps just those."""


class PaperRecord(msgspec.Struct, frozen=True):
    seed: int
    train: str
    test: str
    coefficients: dict[str, list[float]]
    """By method of selection, one for each of the seven features."""
    selection_s: dict[str, float]
    lasso_feature_sets: list[FeatureSet]
    projection_s: float
    results: list[Result]
    """Our default comes last."""

    @property
    def summary(self) -> str:
        accuracies = [result.accuracy for result in self.results if result.features == AS_DESCRIBED]
        return (
            f"The paper's four classifiers score {min(accuracies):.1%} to {max(accuracies):.1%} here, where the paper "
            "reports 97% to 99% on data of its own. On TR 38.901 links, expect about 80% from the best of them. Our "
            f"default classifier scores {self.results[-1].accuracy:.1%} on the same test rows."
        )
