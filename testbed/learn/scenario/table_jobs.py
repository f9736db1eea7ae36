"""The classifier's work on files: tables in, and models or tables out."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from firmware_interface.errors import InputError
from testbed.learn.scenario import columns, responses
from testbed.learn.scenario.classifier import Classifier, Predictions, confusion_counts
from testbed.learn.scenario.training_record import TrainingRecord
from testbed.measure.sounding.features import is_angle_feature, is_path_loss
from testbed.rig.live.publishing import publishing
from testbed.store.progress import Progress, no_progress
from testbed.store.run_folder import RunFolder
from testbed.store.tables import TextTable, column_name, read_table, write_table
from testbed.store.tables.cells import SWAP_MARKS


def train_from_table(
    path: str | Path,
    out: str | Path | None = None,
    label: str | None = None,
    group: str | None = None,
    features: Sequence[str] | None = None,
    seed: int = 0,
    progress: Progress = no_progress,
) -> tuple[Path, TrainingRecord]:
    """Train on a labelled table, and write the model, its record and a report. Columns not named are found."""
    settings = {"table": str(path), "label": label, "group": group, "features": features, "seed": seed}
    with (
        RunFolder.open(out, "scenario train", settings, name="scenario", parent="models") as folder,
        publishing(folder, "Training a classifier", progress) as progress,
    ):
        classifier, record = _train(path, label, group, features, seed, progress)
        folder.keep(classifier.save)
        folder.finish(record)
    from testbed.learn.scenario.training_report import write_classifier_report  # predicting needs no matplotlib

    write_classifier_report(folder.path)
    return folder.path, record


def _train(
    path: str | Path,
    label: str | None,
    group: str | None,
    features: Sequence[str] | None,
    seed: int,
    progress: Progress,
) -> tuple[Classifier, TrainingRecord]:
    table = read_table(path)
    label = column_name(label or columns.first_present(table, columns.LABEL_COLUMNS) or "label")
    labels = columns.read_labels(table, label)
    group, groups, split = _read_groups(table, group, labels)
    ignored: dict[str, str] = {}
    if features is None:
        features, ignored = columns.choose_features(table, labels, [label, group or ""])
    features = [column_name(name) for name in features]
    if label in features:
        raise InputError(f"column {label} is the label, so it cannot be a feature too: take it out of --features")
    values, blank_rows = columns.read_features(table, features), table.blank_rows
    carriers_hz = None
    uses_angles = any(map(is_angle_feature, features))
    if uses_angles or any(map(is_path_loss, features)):
        carriers_hz = columns.stated_range(table, columns.CARRIER_COLUMN)
    if carriers_hz:
        ignored.pop(columns.CARRIER_COLUMN, None)
    feed_range_m = columns.read_feed_range_m(table) if uses_angles else None
    pattern_hex = columns.read_pattern_hex(table)
    del table  # its text is most of the memory

    from testbed.learn.scenario.training import train_classifier  # predicting needs no optimiser

    training = train_classifier(values, labels, features, groups, seed, progress, sent_pattern_hex=pattern_hex)
    classifier = replace(training.classifier, carriers_hz=carriers_hz, feed_range_m=feed_range_m)
    return classifier, TrainingRecord(
        table=str(path),
        rows=len(labels),
        blank_rows=blank_rows,
        fitted_rows=len(training.truth),
        classes=dict(sorted(Counter(labels).items())),
        features=features,
        ignored_columns=ignored,
        group=group,
        split=split,
        seed=seed,
        accuracy=training.accuracy,
        accuracy_interval=training.accuracy_interval,
        unknown_rate=training.unknown_rate,
        confusion=confusion_counts(training.truth, training.held_out.choices, len(classifier.classes)).tolist(),
        reliability=training.reliability(),
        model_sha256=classifier.digest,
    )


def predict_table(
    classifier: Classifier, path: str | Path, out: str | Path, fuse: str | None = None, independent: bool = False
) -> dict[str, Any]:
    """Write a row of predictions for each of the table's. Rows with the same value in column `fuse` share one."""
    if independent and fuse is None:
        raise InputError("--independent says how to fuse rows: name the column that groups them with --fuse")
    table = read_table(path)
    if classifier.sent_pattern_hex and columns.read_pattern_hex(table) not in (None, classifier.sent_pattern_hex):
        raise InputError(
            f"{table.path} was recorded with another pattern on the panel than the model was, so the answers would be "
            "wrong: record a new table with `scenario sound --model`, which shows the model's pattern"
        )
    for carrier_hz in columns.stated_range(table, columns.CARRIER_COLUMN) or ():
        classifier.check_carrier(carrier_hz, str(table.path))
    for feed_m in columns.read_feed_range_m(table) or ():
        classifier.check_feed(feed_m, str(table.path))
    predictions = classifier.predict_rows(columns.read_features(table, classifier.features))
    result: dict[str, Any] = {"input_row": table.row_numbers}
    if fuse is not None:
        result["fused_group"] = columns.read_labels(table, fuse)
        predictions = classifier.fuse(predictions, np.array(result["fused_group"], object), independent)
    label = columns.first_present(table, columns.LABEL_COLUMNS)
    truth = table.texts(label, allow_empty=True) if label else []
    group = fuse or columns.first_present(table, columns.GROUP_COLUMNS)
    groups = table.texts(group, allow_empty=True) if group else None
    summary: dict[str, Any] = {"file": Path(out), "rows": len(table), "blank_rows": table.blank_rows}
    del table

    probabilities, predicted = predictions.probabilities, predictions.labels
    result |= {"predicted": predicted, "probability": np.where(predictions.known, probabilities.max(axis=1), np.nan)}
    result |= {f"p_{name}": probabilities[:, index] for index, name in enumerate(classifier.classes)}
    write_table(out, result)
    counts = dict(sorted(Counter(predicted).items()))
    return summary | {"predicted": counts} | _score(predictions, truth, groups)


def _score(predictions: Predictions, truth: list[str], groups: list[str] | None) -> dict[str, Any]:
    """Score the predictions on the rows that are labelled with one of the model's classes."""
    index = {columns.label_key(name): number for number, name in enumerate(predictions.classes)}
    index_of_label = {label: index.get(columns.label_key(label), -1) for label in set(truth)}
    classes = np.array([index_of_label[label] for label in truth])
    scored = np.flatnonzero(classes >= 0)
    if not len(scored):
        return {"scored_rows": 0, "accuracy": None, "accuracy_interval": None}
    from testbed.learn.scenario.sites import accuracy_interval  # a table without labels needs no SciPy

    right = predictions.choices[scored] == classes[scored]
    group = scored if groups is None else np.unique(groups, return_inverse=True)[1][scored]
    interval = accuracy_interval(right, group)
    return {"scored_rows": len(scored), "accuracy": float(right.mean()), "accuracy_interval": interval}


def extract_features(path: str | Path, out: str | Path, sample_period_ns: float) -> dict[str, Any]:
    """Copy a table, with three features in place of its impulse responses."""
    if not 0 < sample_period_ns < np.inf:
        raise InputError(f"the sample period is {sample_period_ns:g} ns: give the time between taps, above 0")
    table = read_table(path)
    spread, loss_db, k_factor_db = responses.read_response_features(table)
    dropped = {"", *responses.tap_columns(table)}
    kept = {name: _copy_column(table, name) for name in table.names if name not in dropped}
    write_table(out, kept | {"cir_ds_ns": spread * sample_period_ns, "cir_loss_db": loss_db, "cir_kf_db": k_factor_db})
    return {"file": Path(out), "rows": len(table), "blank_rows": table.blank_rows}


def _copy_column(table: TextTable, name: str) -> list[str]:
    cells = table.texts(name, allow_empty=True)
    if table.decimal_mark == "," and table.holds_numbers(name):  # the copy has decimal points throughout
        return [cell.translate(SWAP_MARKS) for cell in cells]
    return cells


def _read_groups(table: TextTable, group: str | None, labels: list[str]) -> tuple[str | None, list[str] | None, str]:
    """Return the group column, its cells, and how the rows will be split, in words."""
    name = column_name(group) if group else columns.first_present(table, columns.GROUP_COLUMNS)
    if name is None or name == "none":
        return None, None, "by row"
    groups = columns.read_labels(table, name)
    rarest, count = min(columns.groups_by_class(labels, groups).items(), key=lambda item: item[1])
    if group is None and count < 2:
        return None, None, f"by row, which flatters it, because {rarest} has only one {name}"
    return name, groups, f"with each of the {len(set(groups))} values of {name} held out whole"
