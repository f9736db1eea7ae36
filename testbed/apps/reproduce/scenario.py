"""`reproduce scenario`: the scenario paper's tables and figures beside ours."""

import time
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from threadpoolctl import threadpool_limits

from firmware_interface.errors import InputError
from testbed.apps.reproduce.scenario_pipeline import (
    ClassifierScore,
    LabelledRows,
    lasso_by_numbering,
    run_pipeline,
    select_features,
)
from testbed.apps.reproduce.scenario_record import (
    ARRAYS_FILE,
    AS_DESCRIBED,
    CLASSES,
    DEFAULT,
    PAPER_FEATURES,
    FeatureSet,
    PaperRecord,
    Result,
)
from testbed.apps.reproduce.scenario_report import write_scenario_paper_report
from testbed.learn.scenario.classifier import Array
from testbed.learn.scenario.columns import label_key
from testbed.learn.scenario.generate import generate_scenarios
from testbed.learn.scenario.training import train_classifier
from testbed.measure.sounding.features import PATH_FEATURES
from testbed.phy.models.storage import array_bytes
from testbed.rig.live.publishing import publishing
from testbed.store.progress import Progress, no_progress
from testbed.store.rows import RESULTS_FILE
from testbed.store.run_folder import RunFolder
from testbed.store.tables import read_table
from testbed.store.versions import versions

GENERATED_ROWS = 2000
MIN_CLASS_ROWS = 10
MAX_ROWS = {"train": 6000, "test": 200_000}
"""Kernel PCA's memory grows as the square of the training rows."""


def reproduce_scenario(
    out: Path | None = None,
    seed: int = 0,
    progress: Progress = no_progress,
    train: Path | None = None,
    test: Path | None = None,
) -> dict[str, Any]:
    """Run the paper's pipeline and our default on two tables of the seven features, by default generated ones."""
    with (
        RunFolder.open(out, "reproduce scenario", {"seed": seed, "train": train, "test": test}) as folder,
        publishing(folder, "Reproducing the scenario paper", progress) as progress,
    ):
        record, arrays = _run(train, test, seed, progress)
        folder.write(ARRAYS_FILE, array_bytes(arrays))
        folder.write_table(RESULTS_FILE, msgspec.to_builtins(record.results))
        folder.finish(record)
    write_scenario_paper_report(folder.path)
    return {"folder": folder.path, "summary": record.summary, **msgspec.structs.asdict(record), "versions": versions()}


def _run(train: Path | None, test: Path | None, seed: int, progress: Progress) -> tuple[PaperRecord, dict[str, Array]]:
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

    described = runs[AS_DESCRIBED]
    scored = [(variant, *item) for variant, run in runs.items() for item in run.outcomes.items()]
    scored.append(("All seven", DEFAULT, default))
    record = PaperRecord(
        seed=seed,
        train=str(train or "generated"),
        test=str(test or "generated"),
        coefficients={name: selection.coefficients.tolist() for name, selection in selections.items()},
        selection_s={name: selection.seconds for name, selection in selections.items()},
        lasso_feature_sets=[FeatureSet(*item) for item in sorted(numberings.items(), key=lambda item: -len(item[1]))],
        projection_s=described.projection_seconds,
        results=[Result(variant, name, one.accuracy, one.auc, one.seconds) for variant, name, one in scored],
    )
    arrays = {
        "train_values": train_rows.values,
        "train_classes": train_rows.classes,
        "test_classes": test_rows.classes,
        "test_components": described.components,
    }
    for name, outcome in {**described.outcomes, DEFAULT: default}.items():
        arrays |= {f"{name} answers": outcome.answers, f"{name} scores": outcome.scores}
    return record, arrays


def _rows(path: Path | None, use: str, seed: int) -> LabelledRows:
    if path is None:
        generated = generate_scenarios(GENERATED_ROWS, seed=seed)
        classes = [CLASSES.index(label) for label in generated["label"]]
        return LabelledRows(np.column_stack([generated[name] for name in PATH_FEATURES]), np.array(classes))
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
    return LabelledRows(table.numbers(PATH_FEATURES), np.array([CLASSES.index(label) for label in labels]))


def _check_separate(train: LabelledRows, test: LabelledRows) -> None:
    shared = set(map(tuple, train.values.round(3))) & set(map(tuple, test.values.round(3)))
    if shared:
        raise InputError(
            f"{len(shared)} test rows are training rows too: give two separate tables, generated with different seeds"
        )


def _run_default(train: LabelledRows, test: LabelledRows, seed: int, progress: Progress) -> ClassifierScore:
    started = time.process_time()
    labels = [CLASSES[index] for index in train.classes]
    classifier = train_classifier(train.values, labels, PATH_FEATURES, seed=seed, progress=progress).classifier
    predictions = classifier.predict_rows(test.values)
    return ClassifierScore(
        test.classes, predictions.choices, predictions.log_probabilities, time.process_time() - started
    )
