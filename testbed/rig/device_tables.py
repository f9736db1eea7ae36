"""A device's table as users write it, with a class's own keys beside ours, and as the settings hold it."""

from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

from firmware_interface.contract import Kind
from firmware_interface.radio_keys import RadioKeys
from firmware_interface.user_code import anchored
from testbed.rig.choices import OWN_CLASS

KIND_OF_MAIN: dict[str, Kind] = {"tx": "transmitter", "rx": "receiver", "panel": "panel"}
KIND_OF_GROUP: dict[str, Kind] = {"transmitters": "transmitter", "receivers": "receiver", "instruments": "instrument"}

Table = dict[str, Any]


def as_held(rig: Table) -> Table:
    """A copy in which the keys of a class are under `options`."""
    rig = _copy_tables(rig)
    tables = list(device_tables(rig))
    is_emulated = any(_device_of(table) == "emulated" for _, _, table in tables)
    for name, kind, table in tables:
        if is_emulated and name not in KIND_OF_MAIN and not {"device", "node"} & set(map(str.lower, table)):
            table["device"] = "emulated"
        _gather_options(table, kind)
    return rig


def as_written(rig: Table) -> Table:
    """The inverse of `as_held`. Groups without a device are left out."""
    rig = {key: value for key, value in _copy_tables(rig).items() if value or key not in KIND_OF_GROUP}
    for _, _, table in device_tables(rig):
        if "reference" in table:
            table["device"] = table.pop("reference")
        table.update(table.pop("options", {}))
    return rig


def anchor_paths(rig: Table, folder: Path) -> None:
    """A path in a rig file is relative to that file, wherever the command runs."""
    _anchor_key(rig, "profile", folder)
    for _, _, table in device_tables(rig):
        if ":" not in _device_of(table):
            _anchor_key(table, "keys", folder)
        for key, value in table.items():
            if isinstance(value, str):
                table[key] = anchored(value, folder)


def _anchor_key(table: Table, wanted: str, folder: Path) -> None:
    for key, value in table.items():
        if key.lower() == wanted and isinstance(value, str):
            table[key] = str((folder / Path(value).expanduser()).absolute())


def _gather_options(table: Table, kind: Kind) -> None:
    device = _device_of(table)
    is_own_class = ":" in device
    is_node = device == "node" or (not device and "node" in map(str.lower, table))
    if not is_own_class and (kind != "instrument" or is_node or device not in ("", "sim", "emulated")):
        return
    stated = {key.lower(): table.pop(key) for key in list(table)}
    stated |= {key: str(value) for key, value in stated.items() if isinstance(value, PurePath)}  # for a run's record
    reference = stated.pop("device", None)
    if is_own_class:
        table.update(device=OWN_CLASS, reference=reference)
        ours = RadioKeys.__struct_fields__ if kind in ("transmitter", "receiver") else ()
    else:
        table.update(device="sim")
        ours = ("model",)
    table.update({key: stated.pop(key) for key in ours if key in stated}, options=stated)


def _device_of(table: Table) -> str:
    return str(next((value for key, value in table.items() if key.lower() == "device"), "")).lower()


def device_tables(rig: Table) -> Iterator[tuple[str, Kind, Table]]:
    for key, value in rig.items():
        if isinstance(value, dict) and key.lower() in KIND_OF_MAIN:
            yield key.lower(), KIND_OF_MAIN[key.lower()], value
        elif isinstance(value, dict) and key.lower() in KIND_OF_GROUP:
            kind = KIND_OF_GROUP[key.lower()]
            yield from ((name, kind, table) for name, table in value.items() if isinstance(table, dict))


def _copy_tables(table: Table) -> Table:
    return {key: _copy_tables(value) if isinstance(value, dict) else value for key, value in table.items()}
