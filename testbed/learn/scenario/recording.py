"""The table that `scenario sound --record` adds labelled snapshots to."""

import csv
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path

import numpy as np

from firmware_interface.errors import InputError
from testbed.learn.scenario.columns import PATTERN_COLUMN, groups_by_class, label_key, read_labels, read_pattern_hex
from testbed.measure.sounding.features import is_angle_feature, is_path_loss
from testbed.store.folders import write_atomically
from testbed.store.tables import csv_text, read_table

ADVISED_SITES = 5
_SAME_SITE_DB, _SAME_SITE_SHARE = 0.15, 0.01
"""Two snapshots are of one site if their levels agree to so many dB, and their delay spreads to this share."""


def prepare_table(path: Path, columns: Sequence[str]) -> str | None:
    """Make a table ready for more rows, and return the pattern of those that it has, if they state one.

    A table that is damaged or has other columns is refused. One that lacks only the pattern's column gains it.
    """
    lines = path.read_bytes().decode("utf-8-sig", "replace").splitlines(keepends=True) if path.exists() else []
    header, header_without_pattern = ",".join(columns), ",".join(name for name in columns if name != PATTERN_COLUMN)
    if lines and lines[0].rstrip() not in (header, header_without_pattern):
        raise InputError(
            f"{path} does not start with this rig's header, {header}: record to another file, or sound "
            "with the bandwidth, the level reference and the --angles that it was made with"
        )
    pattern_hex = None
    if _has_rows(path):
        count_classes(path)  # this refuses a table whose labels or sites cannot be read
        pattern_hex = read_pattern_hex(read_table(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    if lines and lines[0].rstrip() == header_without_pattern:
        _add_last_column(path, columns)
    elif lines and not lines[-1].endswith("\n"):
        with path.open("a") as file:
            file.write("\n")
    return pattern_hex


def _add_last_column(path: Path, columns: Sequence[str]) -> None:
    with path.open(encoding="utf-8-sig", newline="") as file:
        _, *rows = csv.reader(file)
    write_atomically(path, csv_text([columns, *([*row, ""] for row in rows)]).encode())


def site_name(path: Path | None, label: str, features: Mapping[str, float]) -> str:
    """Name a new site, unless the class has one that reads the same: near copies must not be split in training."""
    if path is not None and _has_rows(path):
        # Angles repeat less closely than these tolerances, and the other features are enough to know a place by.
        features = {name: value for name, value in features.items() if not is_angle_feature(name)}
        table, now = read_table(path), np.array(list(features.values()))
        tolerances = np.where([name.endswith("_db") for name in features], _SAME_SITE_DB, _SAME_SITE_SHARE * now)
        alike = (abs(table.numbers(list(features)) - now) <= tolerances).all(axis=1)
        for is_alike, other, site in zip(alike, table.texts("label"), table.texts("site"), strict=True):
            if is_alike and label_key(other) == label_key(label):
                return site
    return f"site {datetime.now().isoformat()}"


def _has_rows(path: Path) -> bool:
    return path.exists() and any(line.strip(b", ") for line in path.read_bytes().splitlines()[1:])


def count_classes(path: Path) -> dict[str, dict[str, int]]:
    """Count the snapshots and sites of each class."""
    table = read_table(path)
    labels = read_labels(table, "label")
    snapshots = Counter(labels)
    sites = groups_by_class(labels, read_labels(table, "site"))
    return {name: {"snapshots": snapshots[name], "sites": count} for name, count in sites.items()}


def describe_table(path: Path, classes: Mapping[str, Mapping[str, int]], features: Sequence[str]) -> list[str]:
    """Say what `count_classes` found, and what to do next."""
    held = ", ".join(
        f"{name} (snapshots {count['snapshots']}, sites {count['sites']})" for name, count in classes.items()
    )
    few = [name for name, count in classes.items() if count["sites"] < ADVISED_SITES]
    has_angles = any(map(is_angle_feature, features))
    if few:
        moved = "the transmitter, or the panel together with its feed," if has_angles else "an antenna"
        advice = (
            f"Move {moved} and record again: aim for {ADVISED_SITES} sites or more of {', '.join(few)}. "
            "Positions that read alike count as one site."
        )
    elif len(classes) < 2:
        advice = "Record a second class, with another --label."
    else:
        advice = f"Next: ris-testbed scenario train {path} --out {path.stem}-model"
    lines = [f"{path} now holds {held}.", advice]
    if not has_angles and not any(map(is_path_loss, features)):
        lines.append(
            "Path loss is not recorded, and small rooms differ in little else. To have it, state level_reference_db "
            "in the rig file (for your own classes any fixed value will do), and start a new table."
        )
    return lines
