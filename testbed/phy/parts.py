"""A waveform or a code as text: the default names, and the settings, which are the constructor's parameters."""

import ast
import hashlib
import inspect
import re
from typing import Any, TypeVar

import numpy as np

from firmware_interface.errors import InputError
from firmware_interface.plain_numbers import plain_number

Part = TypeVar("Part")

DEFAULT_WAVEFORM = "single-carrier"
NO_CODE = "none"

_WITH_SETTINGS = re.compile(r"(.*?\w)\s*(\((?:\s*\w+\s*=.*|\s*)\))", re.DOTALL)
_LONGEST_VALUE = 60  # characters, beyond which a name holds a digest of the value


def split_settings(text: str) -> tuple[str, dict[str, Any]]:
    """The name and the settings of text such as "ofdm(subcarriers=256, prefix=32)". Nothing in it runs."""
    if not (match := _WITH_SETTINGS.fullmatch(text)):
        return text, {}
    try:
        call: Any = ast.parse(f"_{match[2]}", mode="eval").body
        return match[1], {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError, TypeError, AttributeError, MemoryError, RecursionError):
        raise InputError(f'{text[:80]!r} has no readable settings: write them as in "name(size=8, gain=0.5)"') from None


def make_part(kind: type[Part], settings: dict[str, Any]) -> Part:
    if inspect.isabstract(kind):
        raise InputError(f"{kind.__name__} lacks {' and '.join(sorted(kind.__abstractmethods__))}: write that too")  # type: ignore[attr-defined]
    try:
        inspect.signature(kind).bind(**settings)
    except TypeError as error:
        known = ", ".join(_defaults(kind)) or "none"
        raise InputError(
            f"{kind.__name__} cannot be made ({error}). Its settings are: {known}. State them as in "
            '"name(size=8)", or give an instance'
        ) from None
    return kind(**settings)


def settings_of(part: object, kind: type | None = None) -> dict[str, Any]:
    """The settings of its class, or of `kind`, that differ from their defaults. Each is the attribute of its name."""
    kind = kind or type(part)
    settings = {}
    for name, default in _defaults(kind).items():
        if not hasattr(part, name):
            raise InputError(
                f"{kind.__name__} takes `{name}` but keeps no attribute of that name, so its results could not say "
                f"how it was made: write self.{name} = {name}, or make it a dataclass"
            )
        if repr(plain_number(value := getattr(part, name))) != repr(default):
            settings[name] = value
    return settings


def settings_text(settings: dict[str, Any], brief: bool = True) -> str:
    """The settings in brackets, if any. `split_settings` reads them, unless `brief` put a digest for a long value."""
    stated = [f"{name}={_value_text(value, brief)}" for name, value in settings.items()]
    return f"({', '.join(stated)})" if stated else ""


def _value_text(value: Any, brief: bool) -> str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    # An object's address would differ between the two ends of a link.
    text = re.sub(r"<.*?([\w<>]+)(?: object)? at 0x\w+>", r"\1", repr(value))
    return f"#{hashlib.sha256(text.encode()).hexdigest()[:8]}" if brief and len(text) > _LONGEST_VALUE else text


def _defaults(kind: type) -> dict[str, Any]:
    parameters = inspect.signature(kind).parameters.values()
    return {each.name: each.default for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
