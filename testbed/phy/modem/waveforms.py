"""Waveforms by name: ours, or a user's class, with any settings in brackets."""

import ast
import dataclasses
import re
from typing import Any

from firmware_interface.errors import InputError
from firmware_interface.plain_numbers import plain_number
from firmware_interface.user_code import load_reference
from testbed.phy.modem.waveform import Waveform
from testbed.store.own_code import is_reference

DEFAULT_WAVEFORM = "single-carrier"
BUILT_IN = {
    DEFAULT_WAVEFORM: "testbed.phy.modem.single_carrier:SingleCarrier",
}

_WITH_SETTINGS = re.compile(r"(.*\w)\s*(\((?:\s*\w+\s*=.*|\s*)\))", re.DOTALL)


def load_waveform(waveform: str | Waveform | type[Waveform]) -> Waveform:
    """From a name, "file.py:Name", either with settings as in "ofdm(subcarriers=256)", a class or an instance."""
    if isinstance(waveform, Waveform):
        return waveform
    found: Any = waveform
    settings: dict[str, Any] = {}
    if isinstance(waveform, str):
        name, settings = split_settings(waveform)
        if name not in BUILT_IN and not is_reference(name):
            raise InputError(
                f"waveform = {waveform[:80]!r} is unknown: choose {', '.join(BUILT_IN)}, with any settings as in "
                '"single-carrier(samples_per_symbol=4)", or name a class of your own as "file.py:Name"'
            )
        found = load_reference(BUILT_IN.get(name, name), "waveform")
    if isinstance(found, Waveform) and not settings:
        return found
    if not (isinstance(found, type) and issubclass(found, Waveform)):
        raise InputError(f"waveform = {waveform!r:.80} is no waveform: give a name, or a subclass of testbed.Waveform")
    try:
        return found(**settings)
    except TypeError as error:
        fields = [field.name for field in dataclasses.fields(found)] if dataclasses.is_dataclass(found) else []
        remedy = f". Its settings are {', '.join(fields)}" if fields else ""
        raise InputError(f"waveform = {waveform!r:.80} cannot be made: {error}{remedy}") from error


def split_settings(text: str) -> tuple[str, dict[str, Any]]:
    """The name and the settings of text such as "ofdm(subcarriers=256, prefix=32)". Nothing in it runs."""
    if not (match := _WITH_SETTINGS.fullmatch(text)):
        return text, {}
    try:
        call: Any = ast.parse(f"_{match[2]}", mode="eval").body
        return match[1], {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError, TypeError, AttributeError, MemoryError, RecursionError):
        raise InputError(f'{text[:80]!r} has no readable settings: write them as in "name(size=8, gain=0.5)"') from None


def waveform_name(waveform: Waveform) -> str:
    """Its own name with the settings that differ from their defaults. `load_waveform` reads that of a built-in."""
    kind = type(waveform)
    for name, reference in BUILT_IN.items():
        package, _, class_name = reference.partition(":")
        if kind.__name__ == class_name and kind.__module__.startswith(package):
            return name + settings_text(waveform)
    return kind.__name__ + settings_text(waveform)


def settings_text(part: object) -> str:
    """The fields of a dataclass that differ from their defaults, in brackets, or nothing."""
    fields = dataclasses.fields(part) if dataclasses.is_dataclass(part) else ()
    values = [(field, repr(plain_number(getattr(part, field.name)))) for field in fields if field.init]
    changed = [f"{field.name}={value}" for field, value in values if value != repr(field.default)]
    return f"({', '.join(changed)})" if changed else ""
