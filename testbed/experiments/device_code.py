"""The user's classes that a rig names, which a run keeps and compares as it does their functions."""

from collections.abc import Iterator, Mapping
from typing import Any

from testbed.rig import RigSettings
from testbed.rig.device_tables import device_tables
from testbed.store.own_code import CodeRecord, OwnCode, is_reference, own_code


def device_code(rig: RigSettings) -> dict[str, OwnCode]:
    """By the key that names each, such as "rx.device". This runs their files."""
    return {label: own_code(table[key], label) for label, table, key in _references(rig.to_table())}


def name_kept_copies(rig: dict[str, Any], records: Mapping[str, CodeRecord]) -> None:
    """Change a rig's table, so that it finds its files in the run folder. A module has to be installed, as before."""
    for label, table, key in _references(rig):
        if ".py:" in table[key] and label in records:
            table[key] = records[label].reference


def _references(rig: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any], str]]:
    for name, _, table in device_tables(rig):
        key = "model" if table.get("device") == "serial" else "device"
        if is_reference(table.get(key)):
            yield f"{name}.{key}", table, key
