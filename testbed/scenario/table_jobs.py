"""The classifier's work on files: tables in, and models or tables out. Each job returns a summary for JSON."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from firmware_interface.errors import InputError
from testbed.folders import check_unused, new_folder, write_atomically
from testbed.progress import Progress, no_progress
from testbed.scenario import columns
from testbed.scenario.classifier import Classifier
from testbed.tables import Table, column_name, csv_blocks, read_table

_DECIMALS = 6


def write_table(path: str | Path, table: Mapping[str, ArrayLike]) -> None:
    """Write columns as CSV. A file that holds anything else is never replaced."""
    path = Path(path)
    rounded = {
        name: column.round(_DECIMALS) if isinstance(column, np.ndarray) and column.dtype.kind == "f" else column
        for name, column in table.items()
    }
    content = b"".join(csv_blocks(rounded))
    if path.exists() and not (
        path.is_file() and path.stat().st_size in (0, len(content)) and content.startswith(path.read_bytes())
    ):
        raise InputError(f"{path} already exists and is never overwritten: choose another --out, or move it away")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)


def train_from_table(
    path: str | Path,
    out: str | Path | None = None,
    label: str | None = None,
    group: str | None = None,
    features: Sequence[str] | None = None,
    seed: int = 0,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Train on a labelled table, and write the model with a report. Columns not named are found; see the docs."""
    # Only training needs scikit-learn and matplotlib, which take over a second to load.
    from testbed.scenario.plots import write_training_report
    from testbed.scenario.training import train_classifier

    if out is not None:
        check_unused(out)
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
    values = columns.read_features(table, features)
    summary: dict[str, Any] = {"table": str(path), "rows": len(table), "blank_rows": table.blank_rows}
    del table  # its text is most of the memory

    training = train_classifier(values, labels, features, groups, seed, progress)
    summary |= {
        "fitted_rows": len(training.truth),
        "classes": dict(sorted(Counter(labels).items())),
        "features": features,
        "ignored_columns": ignored,
        "group": group,
        "split": split,
        "seed": seed,
        "accuracy": training.accuracy,
        "unknown_rate": float(np.average(~training.held_out.known, weights=training.row_weights)),
        "folder": new_folder(out, "scenario", "models"),
    }
    training.classifier.save(summary["folder"])
    write_training_report(summary["folder"], training, describe_training(summary))
    return summary


def describe_training(summary: Mapping[str, Any]) -> list[str]:
    """The summary of `train_from_table`, in sentences."""
    rows, fitted_rows = summary["rows"], summary["fitted_rows"]
    return [
        f"Accuracy {summary['accuracy']:.1%}, cross-validated {summary['split']}; "
        f"{summary['unknown_rate']:.2%} unknown.",
        f"Read {rows} rows{describe_blanks(summary)}"
        + (f", and fitted a random {fitted_rows} of them." if fitted_rows < rows else "."),
        "Classes: " + ", ".join(f"{name} ({count})" for name, count in summary["classes"].items()) + ".",
        "Features: " + ", ".join(summary["features"]) + ".",
        *(f"Not used: {name} ({reason})." for name, reason in summary["ignored_columns"].items()),
    ]


def describe_blanks(summary: Mapping[str, Any]) -> str:
    return f" (blank rows passed over: {summary['blank_rows']})" if summary["blank_rows"] else ""


def predict_table(
    classifier: Classifier, path: str | Path, out: str | Path, fuse: str | None = None, independent: bool = False
) -> dict[str, Any]:
    """Write a row of predictions for each of the table's. Rows with the same value in column `fuse` share one."""
    if independent and fuse is None:
        raise InputError("--independent says how to fuse rows: name the column that groups them with --fuse")
    table = read_table(path)
    predictions = classifier.predict_rows(columns.read_features(table, classifier.features))
    result: dict[str, Any] = {"input_row": table.row_numbers}
    if fuse is not None:
        result["fused_group"] = columns.read_labels(table, fuse)
        predictions = classifier.fuse(predictions, np.array(result["fused_group"], object), independent)
    label = columns.first_present(table, columns.LABEL_COLUMNS)
    truth = table.texts(label, allow_empty=True) if label else []
    summary: dict[str, Any] = {"file": Path(out), "rows": len(table), "blank_rows": table.blank_rows}
    del table

    probabilities, predicted = predictions.probabilities, predictions.labels
    result |= {"predicted": predicted, "probability": np.where(predictions.known, probabilities.max(axis=1), np.nan)}
    result |= {f"p_{name}": probabilities[:, index] for index, name in enumerate(classifier.classes)}
    write_table(out, result)
    classes = {columns.label_key(name): name for name in classifier.classes}
    scored = right = 0
    for (true, said), count in Counter(zip(truth, predicted, strict=False)).items():
        scored += count * (columns.label_key(true) in classes)
        right += count * (classes.get(columns.label_key(true)) == said)
    counts = dict(sorted(Counter(predicted).items()))
    return summary | {"predicted": counts, "scored_rows": scored, "accuracy": right / scored if scored else None}


def extract_features(path: str | Path, out: str | Path, sample_period_ns: float) -> dict[str, Any]:
    """Copy a table, with three features in place of its impulse responses."""
    if not 0 < sample_period_ns < np.inf:
        raise InputError(f"the sample period is {sample_period_ns:g} ns: give the time between taps, above 0")
    table = read_table(path)
    spread, loss_db, k_factor_db = columns.read_response_features(table)
    dropped = {"", *columns.tap_columns(table)}
    kept = {name: _copy_column(table, name) for name in table.names if name not in dropped}
    write_table(out, kept | {"cir_ds_ns": spread * sample_period_ns, "cir_loss_db": loss_db, "cir_kf_db": k_factor_db})
    return {"file": Path(out), "rows": len(table), "blank_rows": table.blank_rows}


def _copy_column(table: Table, name: str) -> list[str]:
    cells = table.texts(name, allow_empty=True)
    if table.decimal_mark == "," and table.holds_numbers(name):  # the copy has decimal points throughout
        return [cell.translate(str.maketrans(",.", ".,")) for cell in cells]
    return cells


def _read_groups(table: Table, group: str | None, labels: list[str]) -> tuple[str | None, list[str] | None, str]:
    """The group column, its cells, and how the rows will be split, in words."""
    name = column_name(group) if group else columns.first_present(table, columns.GROUP_COLUMNS)
    if name is None or name == "none":
        return None, None, "by row"
    groups = columns.read_labels(table, name)
    groups_per_class = Counter(label for label, _ in set(zip(labels, groups, strict=True)))
    if group is None and min(groups_per_class.values()) < 2:
        return None, None, f"by row, which flatters it, because a class has only one {name}"
    return name, groups, f"with each of the {len(set(groups))} values of {name} held out whole"
