"""What an axis is, and the axes of an experiment. Ours and the user's are made of the same parts."""

import difflib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import msgspec

from firmware_interface.errors import InputError
from testbed.experiments.settings import GRID_KEYS, MODEM_PARTS, SWEPT_KEYS, Experiment, Span
from testbed.rig import Rig, RigSettings
from testbed.store.run_record import NO_PANEL
from testbed.store.settings_files import convert

Setter = Callable[[Rig, Any], object]

RIG_KEYS = tuple(field.encode_name for field in msgspec.structs.fields(RigSettings))
ROW_COLUMNS = ("point", "pattern_hex", "reference", "finished_at")
"""What every row has, whatever its axes and measurements."""

RADIO_GAIN = re.compile(r"(receivers|transmitters)\.(?P<radio>[^.]+)\.gain_db")
_COLUMN_OF_KEY = {"esn0_db": "target_esn0_db", "repeats": "repeat"}
_FIXED_KEYS = {"profile", "version", *Experiment.__struct_fields__} - {*SWEPT_KEYS, "receivers", "order", "seed"}


@dataclass(frozen=True)
class Axis:
    """A name, its values, and how to set one. Without a way to set it, only measurements and patterns read it."""

    name: str
    values: list[Any]
    set: Setter | None = None
    is_slow: bool = False
    """It is set only when its value changes. Any other is set at every point."""
    question: str | None = None
    """Asks a person to set it."""
    key_of: Literal["rig", "bench", "experiment"] | None = None
    """The settings that have a key of this name. Another value of a rig's key opens the rig again."""
    is_condition: bool = False
    """A pattern that was chosen at one value is chosen again at another."""


def as_list(values: Any) -> list[Any]:
    if isinstance(values, Span):
        return values.values()
    return list(values) if isinstance(values, list | tuple) else [values]


def axes_of(
    experiment: Experiment,
    rig: RigSettings,
    setters: Mapping[str, Setter],
    measured: Mapping[str, list[Any]],
    in_batches: bool = False,
) -> list[Axis]:
    """Slowest first: what costs most to change, changes least. `measured` holds the axes that measurements bring."""
    grid = experiment.grid
    stated = [_axis(*each) for each in _flat({"sim": grid.sim, "bench": grid.bench} | grid.others)]
    own_names = {axis.name for axis in stated if not _is_setting(axis.name)} - set(_modem_parts(experiment))
    # By name, since writing a table may change the order of its keys.
    settings = sorted((axis for axis in stated if _is_setting(axis.name)), key=lambda axis: axis.name)
    own = [axis for axis in stated if axis.name in own_names]
    tx_gain_db = grid.tx_gain_db
    if tx_gain_db is None and grid.esn0_db is None and _has_one_transmitter(experiment, rig):
        tx_gain_db = rig.gain_db_of(experiment.transmitter)
    axes = [
        *(axis for axis in settings if axis.key_of in ("rig", "bench")),
        *(axis for axis in own if axis.name in setters or axis.name in experiment.ask),
        *_if_given("sample_rate_hz", grid.sample_rate_hz, _set_sample_rate, is_condition=True),
        *_if_given("frequency_hz", _or(grid.frequency_hz, rig.frequency_hz), _set_frequency, is_condition=True),
        *(axis for axis in settings if axis.key_of == "experiment" and axis.is_condition),
        *_if_given("pattern", grid.pattern),
        *(Axis(name, values) for name, values in measured.items()),
        *(axis for axis in settings if axis.set),
        *_if_given("rx_gain_db", grid.rx_gain_db, partial(_set_gain, "rx")),
        # Unless the grid states it, each radio has the rig file's gain, or the nearest in its range.
        *_if_given("tx_gain_db", tx_gain_db, None if grid.tx_gain_db is None else partial(_set_gain, "tx")),
        *_if_given("target_esn0_db", grid.esn0_db),
        *(axis for axis in settings if axis.key_of == "experiment" and not axis.is_condition),
        *(axis for axis in own if axis.name not in setters and axis.name not in experiment.ask),
        *_if_given("repeat", list(range(grid.repeats)) if grid.repeats > 1 else None),
    ]
    if in_batches:  # a batch is of consecutive points that differ only in their pattern
        axes.sort(key=lambda axis: axis.name == "pattern")
    names = [axis.name for axis in axes]
    slowest = [_COLUMN_OF_KEY.get(name, name) for name in experiment.slowest]
    _check_are_axes("slowest", slowest, names)
    for key in ("set", "ask", "hold"):
        _check_are_axes(key, list(getattr(experiment, key)), names)
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"the grid has two axes named {twice[0]}: rename yours")
    axes = [_with_users_means(axis, setters.get(axis.name), experiment.ask.get(axis.name)) for axis in axes]
    by_hand = [axis.name for axis in axes if axis.question or (axis.name == "pattern" and NO_PANEL in axis.values)]
    order = list(dict.fromkeys([*slowest, *by_hand, *names]))
    return sorted(axes, key=lambda axis: order.index(axis.name))


def own_axes(experiment: Experiment) -> list[str]:
    others = [name for name in experiment.grid.others if name not in _modem_parts(experiment)]
    return [name for name in others if not _is_setting(name.lower())]


def _modem_parts(experiment: Experiment) -> tuple[str, ...]:
    return MODEM_PARTS if "errors" in as_list(experiment.measure) else ()


def check_is_no_slip(name: str, can_be_read: bool) -> None:
    """An own axis that nothing sets is for the user's functions to read, unless it is a misspelt one of ours."""
    if name.lower() == "seed" and not can_be_read:
        raise InputError("a run has one seed: sweep grid.repeats for other noise, or grid.sim.seed for other rooms")
    if name in MODEM_PARTS:
        if can_be_read:
            return
        raise InputError(f'{name} applies to measure = "errors", or to a function of yours that reads it: remove it')
    valid = [*GRID_KEYS, *MODEM_PARTS, *SWEPT_KEYS, "panel", "receivers", "transmitters", "instruments"]
    close = difflib.get_close_matches(name.lower(), valid, 1, 0.8 if can_be_read else 0.6)
    if close or not can_be_read:
        guess = f" Did you mean {close[0]}?" if close else ""
        raise InputError(
            f"unknown key grid.{name}.{guess} Valid keys: {', '.join(valid)}. An axis of your own needs a function "
            f"in `set`, a request in `ask`, or a function of yours that reads it and a name unlike these"
        )


def _has_one_transmitter(experiment: Experiment, rig: RigSettings) -> bool:
    is_swept = any(name.lower() == "transmitter" for name in experiment.grid.others)
    return experiment.transmitter in rig.transmitter_keys and not is_swept


def _or(value: Any, default: Any) -> Any:
    return default if value is None else value


def _if_given(name: str, values: Any, setter: Setter | None = None, is_condition: bool = False) -> list[Axis]:
    return [] if values is None else [Axis(name, as_list(values), setter, is_condition=is_condition)]


def _is_setting(name: str) -> bool:
    return name.partition(".")[0] in (*RIG_KEYS, *SWEPT_KEYS)


def _axis(name: str, values: list[Any]) -> Axis:
    table = name.partition(".")[0]
    if table in _FIXED_KEYS:
        raise InputError(f"{table} cannot be swept, since a run has only one: make a run for each, and overlay them")
    if gain := RADIO_GAIN.fullmatch(name):
        return Axis(name, values, partial(_set_gain, gain["radio"]))
    if table in RIG_KEYS:
        return Axis(name, values, key_of="bench" if table == "bench" else "rig", is_condition=True)
    if table in SWEPT_KEYS:
        return Axis(
            name, values, key_of="experiment", is_condition=table in ("transmitter", "receiver", "search_budget")
        )
    if not name.isidentifier() or name in ROW_COLUMNS:
        guess = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(table, RIG_KEYS, 1))
        raise InputError(
            f"unknown key grid.{name}.{guess} An axis of your own takes a list, and has a name of letters, digits "
            f"and _ other than {', '.join(ROW_COLUMNS)}"
        )
    return Axis(name, values)


def _with_users_means(axis: Axis, setter: Setter | None, question: str | None) -> Axis:
    if setter is None and question is None:
        return axis
    if axis.set or axis.name == "pattern":
        raise InputError(f"{axis.name} is set by the run itself: take it out of `set` and `ask`, or rename your axis")
    return replace(axis, set=setter, question=question, is_slow=True, is_condition=True)


def _check_are_axes(key: str, given: list[str], names: list[str]) -> None:
    for name in given:
        if name not in names:
            raise InputError(f"`{key}` names {name}, which is not an axis of the grid: use {', '.join(names)}")


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    for name, values in table.items():
        key = prefix + name
        key = key.lower() if _is_setting(key.lower()) else key
        if isinstance(values, dict) and ("start" in values or "step" in values):
            steps = convert(values, Span, f"grid.{key}").values()
            yield key, [int(step) if step.is_integer() else step for step in steps]
        elif isinstance(values, dict):
            yield from _flat(values, f"{key}.")
        elif not as_list(values):
            raise InputError(f"grid.{key} is empty: list its values, or remove it")
        else:
            yield key, as_stored(as_list(values), f"grid.{key}")


def as_stored(value: Any, key: str) -> Any:
    """As the run's record will give it back."""
    try:
        stored = msgspec.json.decode(msgspec.json.encode(value))
    except TypeError:
        stored = None
    if _holds_nothing(stored):
        raise InputError(
            f"{key} holds a value that a run cannot store: use finite real numbers, text, true and false, or lists "
            "of these. For any other object, sweep its name and look it up in your function"
        )
    return stored


def _holds_nothing(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value is None or any(map(_holds_nothing, items))


def _set_frequency(rig: Rig, frequency_hz: float) -> None:
    if frequency_hz != rig.settings.frequency_hz:  # retuning a real radio recalibrates it
        rig.set_frequency(frequency_hz)


def _set_sample_rate(rig: Rig, sample_rate_hz: float) -> None:
    if sample_rate_hz != rig.settings.sample_rate_hz:
        rig.set_sample_rate(sample_rate_hz)


def _set_gain(radio: str, rig: Rig, gain_db: float) -> None:
    (rig.transmitters | rig.receivers)[rig.resolve(radio)].set_gain(gain_db)
