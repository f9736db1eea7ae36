"""The table that `scenario sound --record` adds labelled snapshots to."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from firmware_interface.errors import InputError
from testbed.scenario.columns import groups_by_class, read_labels
from testbed.scenario.features import is_path_loss
from testbed.tables import read_table

ADVISED_SITES = 5


def prepare_table(path: Path, columns: Sequence[str]) -> None:
    """Rows are added only under the very header that they would have started, and to a table that still reads."""
    lines = path.read_bytes().decode("utf-8-sig", "replace").splitlines(keepends=True) if path.exists() else []
    if lines and lines[0].rstrip() != ",".join(columns):
        raise InputError(
            f"{path} does not start with this rig's header, {','.join(columns)}: record to another file, or sound "
            "with the bandwidth and the level reference that it was made with"
        )
    if "".join(lines[1:]).strip(", \r\n"):
        count_classes(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if lines and not lines[-1].endswith("\n"):
        with path.open("a") as file:
            file.write("\n")


def count_classes(path: Path) -> dict[str, dict[str, int]]:
    """The snapshots and sites of each class."""
    table = read_table(path)
    labels = read_labels(table, "label")
    snapshots = Counter(labels)
    sites = groups_by_class(labels, read_labels(table, "site"))
    return {name: {"snapshots": snapshots[name], "sites": count} for name, count in sites.items()}


def describe_table(path: Path, classes: Mapping[str, Mapping[str, int]], features: Sequence[str]) -> list[str]:
    """What `count_classes` found, and what to do next."""
    held = ", ".join(
        f"{name} (snapshots {count['snapshots']}, sites {count['sites']})" for name, count in classes.items()
    )
    few = [name for name, count in classes.items() if count["sites"] < ADVISED_SITES]
    if few:
        advice = f"Move an antenna and record again: aim for {ADVISED_SITES} sites or more of {', '.join(few)}."
    elif len(classes) < 2:
        advice = "Record a second class, with another --label."
    else:
        advice = f"Next: ris-testbed scenario train {path} --out {path.stem}-model"
    lines = [f"{path} now holds {held}.", advice]
    if not any(map(is_path_loss, features)):
        lines.append(
            "Path loss is not recorded, and small rooms differ in little else. To have it, state level_reference_db "
            "in the rig file (for your own classes any fixed value will do), and start a new table."
        )
    return lines
