"""`reproduce scenario`: the scenario paper's tables and figures beside ours."""

import time
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from threadpoolctl import threadpool_limits

from firmware_interface.errors import InputError
from sim.tr38901 import SCENARIOS
from testbed.folders import check_unused, new_folder, write_atomically
from testbed.progress import Progress, no_progress
from testbed.reports.page import Plot, Section, Table, write_report
from testbed.reproduce import scenario_figures as figures
from testbed.reproduce.scenario_pipeline import (
    PENALTY,
    Outcome,
    PipelineRun,
    Rows,
    Selection,
    lasso_by_numbering,
    run_pipeline,
    select_features,
)
from testbed.scenario.columns import label_key
from testbed.scenario.features import PATH_FEATURES
from testbed.scenario.generate import generate_table
from testbed.scenario.table_jobs import write_table
from testbed.scenario.training import train_classifier
from testbed.tables import read_table

CLASSES = list(SCENARIOS)
GENERATED_ROWS = 2000
MIN_CLASS_ROWS = 10
MAX_ROWS = {"train": 6000, "test": 200_000}
"""Kernel PCA's memory grows as the square of the training rows."""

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


def reproduce_scenario(
    out: Path | None = None,
    seed: int = 0,
    progress: Progress = no_progress,
    train: Path | None = None,
    test: Path | None = None,
) -> dict[str, Any]:
    """Run the paper's pipeline and our default on two tables of the seven features, by default generated ones."""
    if out is not None:
        check_unused(out)
    train_rows, test_rows = _rows(train, "train", 2 * seed), _rows(test, "test", 2 * seed + 1)
    _check_separate(train_rows, test_rows)
    with threadpool_limits(1):
        selections, numberings = select_features(train_rows), lasso_by_numbering(train_rows)
        if not selections["LASSO"].kept:
            raise InputError(f"LASSO keeps no feature of {train}: check that its labels belong to its rows")
        variants = {
            AS_DESCRIBED: (train_rows, test_rows, selections["LASSO"].kept),
            "The paper's four": (train_rows, test_rows, PAPER_FEATURES),
            "Those four, log spreads": (train_rows.with_log_spreads(), test_rows.with_log_spreads(), PAPER_FEATURES),
        }
        runs = {}
        for name, arguments in variants.items():
            runs[name] = run_pipeline(*arguments, seed)
            progress("Running the paper's pipeline", len(runs), len(variants))
        default = _run_default(train_rows, test_rows, seed, progress)

    described = runs[AS_DESCRIBED].outcomes
    accuracies = [outcome.accuracy for outcome in described.values()]
    summary = (
        f"The paper's pipeline scores {min(accuracies):.1%} to {max(accuracies):.1%} here, where the paper reports 97% "
        f"to 99%; expect about 80% from its best classifier on TR 38.901 links. Our default scores "
        f"{default.accuracy:.1%}. Renumbering the classes leads LASSO to {len(numberings)} sets of features."
    )
    scored = [(variant, *item) for variant, run in runs.items() for item in run.outcomes.items()]
    results: list[dict[str, Any]] = [
        {"features": variant, "classifier": name, "accuracy": one.accuracy, "auc": one.auc, "seconds": one.seconds}
        for variant, name, one in [*scored, ("All seven", DEFAULT, default)]
    ]
    record = {
        "summary": summary,
        "seed": seed,
        "train": str(train or "generated"),
        "test": str(test or "generated"),
        "versions": {name: version(name) for name in ("ris-testbed", "numpy", "scikit-learn")},
        "kept": {name: selection.kept for name, selection in selections.items()},
        "lasso_feature_sets": len(numberings),
        "results": results,
    }
    data = (
        f"Trained on {len(train_rows.classes)} rows ({record['train']}) and scored on {len(test_rows.classes)} others "
        f"({record['test']}). Generated rows are simulated TR 38.901 links at 3.5 GHz, 35 to 500 m from the mast. The "
        "paper's own rows are not available to us, so this tests its method and not its data."
    )
    sections = [
        Section("Data", [data, _plot_correlations(train_rows)]),
        _selection_section(selections, numberings),
        _classifier_section(runs, default),
    ]
    folder = new_folder(out, "reproduce-scenario")
    write_table(folder / "results.csv", {key: [row[key] for row in results] for key in results[0]})
    write_atomically(folder / "settings.json", msgspec.json.format(msgspec.json.encode(record)))
    write_report(folder, "Scenario identification: the paper beside our results", summary, sections)
    return {"folder": folder, **record}


def _rows(path: Path | None, use: str, seed: int) -> Rows:
    if path is None:
        generated = generate_table(GENERATED_ROWS, seed=seed)
        classes = [CLASSES.index(label) for label in generated["label"]]
        return Rows(np.column_stack([generated[name] for name in PATH_FEATURES]), np.array(classes))
    table = read_table(path)
    if len(table) > MAX_ROWS[use]:
        raise InputError(f"{path} has {len(table)} rows, and the paper's pipeline takes {MAX_ROWS[use]}: use fewer")
    labels = [label_key(label) for label in table.texts("label")]
    for row, label in zip(table.row_numbers, labels, strict=True):
        if label not in CLASSES:
            raise InputError(
                f"{path}, row {row}: {label!r} is none of {', '.join(CLASSES)}. `scenario train` takes any classes."
            )
    for name in CLASSES:
        if labels.count(name) < MIN_CLASS_ROWS:
            raise InputError(f"{path} has {labels.count(name)} rows of {name}: give at least {MIN_CLASS_ROWS}")
    return Rows(table.numbers(PATH_FEATURES), np.array([CLASSES.index(label) for label in labels]))


def _check_separate(train: Rows, test: Rows) -> None:
    shared = set(map(tuple, train.values.round(3))) & set(map(tuple, test.values.round(3)))
    if shared:
        raise InputError(
            f"{len(shared)} test rows are training rows too: give two separate tables, generated with different seeds"
        )


def _run_default(train: Rows, test: Rows, seed: int, progress: Progress) -> Outcome:
    started = time.process_time()
    labels = [CLASSES[index] for index in train.classes]
    classifier = train_classifier(train.values, labels, PATH_FEATURES, seed=seed, progress=progress).classifier
    predictions = classifier.predict_rows(test.values)
    return Outcome(test.classes, predictions.choices, predictions.log_probabilities, time.process_time() - started)


def _plot_correlations(train: Rows) -> Plot:
    caption = "Correlations within each class (the paper's Figure 5). A z-score cannot change them."
    return Plot("correlations", figures.correlation_figure(train, CLASSES), caption)


def _selection_section(
    selections: Mapping[str, Selection], numberings: Mapping[tuple[str, ...], list[tuple[int, ...]]]
) -> Section:
    def cell(coefficient: float) -> str:
        return f"{coefficient:.3f}" if coefficient else "dropped"

    rows = []
    for name, selection in selections.items():
        paper = [cell(PAPER_COEFFICIENTS.get(feature, 0)) for feature in PATH_FEATURES]
        rows.append([f"{name}, paper", *paper, f"{1e3 * PAPER_SELECTION_S[name]:.0f}"])
        rows.append([f"{name}, ours", *map(cell, selection.coefficients), f"{1e3 * selection.seconds:.2f}"])
    by_numbering = [
        [", ".join(kept) + " (the paper's)" * (kept == PAPER_FEATURES), len(found), " ".join(map(str, found[0]))]
        for kept, found in sorted(numberings.items(), key=lambda item: -len(item[1]))
    ]
    caption = (
        f"Coefficients at a penalty of {PENALTY}, and the mean of ten fits (the paper's Tables 1 and 2). "
        "The paper timed a 1.4 GHz Core i3, so compare only the ratio."
    )
    return Section(
        "Feature selection",
        [
            Table(["Method", *figures.SHORT_NAMES, "Fit, ms"], rows, caption),
            "Both methods regress on the class number, as if scenarios were quantities. The numbering is arbitrary, "
            f"and the choice of features follows it. Above, {', '.join(CLASSES)} are 0, 1, 2, 3.",
            Table(["LASSO keeps", "Numberings", "For example"], by_numbering, "All 24 numberings of the classes."),
        ],
    )


def _classifier_section(runs: Mapping[str, PipelineRun], default: Outcome) -> Section:
    def cell(accuracy: float, auc: float, seconds: float) -> str:
        return f"{accuracy:.1%}, AUC {auc:.3f}, {1e3 * seconds:.0f} ms"

    rows = [["The paper reports", *(cell(*result) for result in PAPER_RESULTS.values())]]
    for name, run in runs.items():
        rows.append([name, *(cell(one.accuracy, one.auc, one.seconds) for one in run.outcomes.values())])
    described = runs[AS_DESCRIBED]
    outcomes = {**described.outcomes, DEFAULT: default}
    densities = figures.density_figure(described.components, default.truth, CLASSES)
    return Section(
        "Classification",
        [
            Table(["Features", *PAPER_RESULTS], rows, "Accuracy, mean AUC, and time to fit and predict (its Table 3)."),
            f"Our default, on all seven features: {cell(default.accuracy, default.auc, default.seconds)}, "
            "cross-validation included.",
            f"Kernel PCA (two components, gamma 1 / features) took {1e3 * described.projection_seconds:.0f} ms more. "
            "KNN uses five neighbours, and the SVM is linear with C = 1. The paper clusters training and test rows "
            "together; here clusters are fitted and named on training rows only. The figures use LASSO's choice.",
            Plot("components", densities, "Density of the test rows' components (the paper's Figure 6)."),
            Plot("roc", figures.roc_figure(outcomes, CLASSES), "ROC of each class (the paper's Figure 7)."),
            Plot("confusion", figures.confusion_figure(outcomes, CLASSES), "Percent of each true class."),
        ],
    )
