"""Decides which of a table's columns are the label, the groups and the features, and reads them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from firmware_interface.errors import InputError
from firmware_interface.tiles import Position
from testbed.learn.scenario.classifier import check_pattern_hex
from testbed.learn.scenario.responses import RESPONSE_FEATURES, read_response_features, tap_columns
from testbed.measure.sounding.features import PATH_FEATURES, Floats, sounded_bandwidth_hz
from testbed.store.tables import TextTable, column_name

LABEL_COLUMNS = ("label", "class", "scenario", "room", "nlos", "los")
GROUP_COLUMNS = ("group", "site", "site_id", "link", "link_id")
PATTERN_COLUMN = "sent_pattern_hex"
CARRIER_COLUMN = "frequency_hz"
FEED_COLUMNS = ("feed_right_m", "feed_up_m", "feed_out_m")

_WHOLE_NUMBER_AS_FLOAT = re.compile(r"-?\d+[.,]0+|-?\d([.,]\d+)?[eE]\+\d\d")
_MISSING = re.compile(r"nan|#?n/a|#(div/0|value|ref|num)!|#name\?", re.IGNORECASE)
_DISTANCE = re.compile(r"(^|_)(distance|dist|d[23]d)(_|$)|^(d|range)$|_k?m$")
_BOOKKEEPING = re.compile(
    r"(^|_)(label|class|target|id|idx|index|timestamp|seed|unnamed)(_|$)|^(row|line|time|time_s|date|no|nr)$"
    r"|^(group|site|link|room|scenario|run|session|snapshot|frame|sample)(_?(no|nr|num|number|code))?$"
)


def first_present(table: TextTable, names: Sequence[str]) -> str | None:
    return next((name for name in names if name in table.names), None)


def label_key(label: str) -> str:
    """Return a key that is the same for "RMa LoS", "rma-los." and "rma_los", and for "1" and "1.0"."""
    if _WHOLE_NUMBER_AS_FLOAT.fullmatch(label):
        return f"{float(label.replace(',', '.')):.17g}"
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", "_", unicodedata.normalize("NFKC", label).casefold()).rstrip(".")


def stands_for_missing(label: str) -> bool:
    """Whether a cell is one that a program or a spreadsheet writes for a missing value, such as "N/A"."""
    return bool(_MISSING.fullmatch(label))


def read_labels(table: TextTable, name: str) -> list[str]:
    """Read a column of class or group names. Spellings with one `label_key` become the commonest of them."""
    labels = table.texts(name)
    if missing := set(filter(stands_for_missing, set(labels))):
        table.refuse_any(np.array([label in missing for label in labels]), name, "stands for a missing value")
    commonest: dict[str, str] = {}
    spelling = {label: commonest.setdefault(label_key(label), label) for label, _ in Counter(labels).most_common()}
    return [spelling[label] for label in labels]


def read_pattern_hex(table: TextTable) -> str | None:
    """Return the one pattern that the table was recorded with, if it says. Empty cells agree with the others."""
    if PATTERN_COLUMN not in table.names:
        return None
    cells = table.texts(PATTERN_COLUMN, allow_empty=True)
    first_rows: dict[str, int] = {}
    for cell in filter(None, dict.fromkeys(cells)):
        row = int(table.row_numbers[cells.index(cell)])
        first_rows.setdefault(check_pattern_hex(cell, f"{table.path}, row {row}, column {PATTERN_COLUMN}"), row)
        if len(first_rows) > 1:
            raise InputError(
                f"{table.path}: rows {min(first_rows.values())} and {row} were recorded with different patterns on "
                f"the panel, which is part of the channel. Keep the rows of one pattern, or remove the column "
                f"{PATTERN_COLUMN} if the model is meant to hold under all of them."
            )
    return next(iter(first_rows), None)


def stated_range(table: TextTable, name: str) -> tuple[float, float] | None:
    """The lowest and highest number of a column, if the table has it."""
    if name not in table.names or not table.holds_numbers(name):
        return None
    stated = table.numbers([name], allow_empty=True)
    return float(np.nanmin(stated)), float(np.nanmax(stated))


def read_feed_range_m(table: TextTable) -> tuple[Position, Position] | None:
    """The lowest and highest coordinates of the panel's feed, if the table states them."""
    right, up, out = (stated_range(table, name) for name in FEED_COLUMNS)
    return ((right[0], up[0], out[0]), (right[1], up[1], out[1])) if right and up and out else None


def groups_by_class(labels: Sequence[str], groups: Sequence[str]) -> dict[str, int]:
    """How many groups each class has rows in."""
    return dict(Counter(label for label, _ in sorted(set(zip(labels, groups, strict=True)))))


def choose_features(table: TextTable, labels: Sequence[str], taken: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The features to learn from, and the reason for each other column that is not `taken` as label or group."""
    standard = _standard_features(table)
    skipped = {"", PATTERN_COLUMN, *FEED_COLUMNS, *taken, *standard, *tap_columns(table)}
    reasons = {name: _objection(table, name, labels) for name in table.names if name not in skipped}
    features = standard or [name for name, reason in reasons.items() if reason is None]
    ignored = {name: reason or "not a standard feature" for name, reason in reasons.items() if name not in features}
    if not features:
        passed_over = "; ".join(f"{name}: {reason}" for name, reason in ignored.items())
        raise InputError(f"{table.path} has no feature columns ({passed_over}): name some with --features")
    return features, ignored


def read_features(table: TextTable, features: Sequence[str]) -> Floats:
    """Read (rows, features). Any `RESPONSE_FEATURES` that the table lacks are computed from its responses."""
    derived = set(features) & set(RESPONSE_FEATURES) - set(table.names)
    if not derived:
        return table.numbers(features)
    computed = dict(zip(RESPONSE_FEATURES, read_response_features(table), strict=True))
    return np.column_stack([computed[name] if name in derived else table.numbers([name]) for name in features])


def parse_names(text: str) -> list[str]:
    """Split a comma-separated list of columns, and drop its repeats."""
    return list(dict.fromkeys(filter(None, map(column_name, text.split(",")))))


def _standard_features(table: TextTable) -> list[str]:
    """Return a complete set of features that this package knows, if the table has one."""
    if set(PATH_FEATURES) <= set(table.names):
        return list(PATH_FEATURES)
    sounded = sorted(name for name in table.names if sounded_bandwidth_hz(name))
    if len(sounded) > 1:
        return sounded
    spread, loss, k_factor = RESPONSE_FEATURES
    # Radios scale their responses by their own gain control, so a stated power is the better level.
    level = first_present(table, ("rx_power_dbm", "pl_db")) or loss
    if tap_columns(table):
        return [spread, k_factor, level]
    return ["cir_ds_ns", k_factor, level] if {"cir_ds_ns", k_factor, level} <= set(table.names) else []


def _objection(table: TextTable, name: str, labels: Sequence[str]) -> str | None:
    """Say why a column should not be learnt from, or return None if it may be."""
    if _DISTANCE.search(name):
        return "a distance, which a receiver does not know"
    if _BOOKKEEPING.search(name):
        return "an identifier"
    if not table.holds_numbers(name):
        text = table.first_text(name)
        return f"not numbers, such as {text[1][:30]!r} in row {text[0]}" if text else "empty"
    cells = table.texts(name, allow_empty=True)
    if len(set(cells)) == 1:
        return "constant"
    if len(set(cells)) <= len(set(labels)) and len(set(zip(cells, labels, strict=True))) == len(set(labels)):
        return "the same within each class, so it gives the label away"
    if all(map(str.isdecimal, cells)) and (np.diff(table.numbers([name])[:, 0]) == 1).all():
        return "a row counter"
    return None
