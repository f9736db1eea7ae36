"""Reads TOML into typed settings. An error names the file, the key and the valid values."""

import copy
import difflib
import operator
import re
import tomllib
from collections.abc import Callable
from functools import cache, reduce
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect as types

from firmware_interface.errors import InputError
from firmware_interface.plain_numbers import plain_values

MAX_FILE_BYTES = 16 << 20

T = TypeVar("T")

_type_info: Callable[[type], types.Type] = cache(types.type_info)  # a geometry sweep converts a rig per point


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES >> 20} MB, so it is not a settings file")
        text = path.read_text(encoding="utf-8-sig").replace("\u00a0", " ")  # as pasted from a page or a PDF
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        found = re.search(r"at line (\d+)", str(error))
        lines = text.split("\n")
        line = f" in `{lines[int(found[1]) - 1].strip()[:60]}`" if found else ""
        raise InputError(
            f"{path} is not valid TOML: {error}{line}. Text goes in straight quotes, numbers take a decimal point "
            "and no unit, and comments start with #."
        ) from None


def convert(table: dict[str, Any], kind: type[T], source: str) -> T:
    """Build `kind` from `table`, in which keys and named choices may be in any letter case, and values numpy's."""
    walk = _Walk(source)
    table = walk.tidy(plain_values(table), _type_info(kind), "")
    try:
        return msgspec.convert(table, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{source}: {walk.explain(error, _place_of(error, table, kind))}") from None


def _place_of(error: msgspec.ValidationError, table: dict[str, Any], kind: type) -> str:
    """The dotted key at fault, which msgspec gives only in its error's text.

    It writes `[...]` for a named table, so each is tried alone to find which.
    """
    place = str(error).partition(" - at `$")[2].strip(".`")
    group, is_named, rest = place.partition("[...]")
    if not is_named:
        return place
    alone = copy.deepcopy(table)
    tables = reduce(operator.getitem, group.split("."), alone)
    for name, named in list(tables.items()):
        tables.clear()
        tables[name] = named
        try:
            msgspec.convert(alone, kind, strict=False)
        except msgspec.ValidationError as own_error:
            if str(own_error) == str(error):
                return f"{group}.{name}{rest}"
    return group


def to_table(settings: msgspec.Struct) -> dict[str, Any]:
    """The inverse of `convert`. TOML has no None, so such keys are left out."""
    return _without_none(msgspec.to_builtins(settings))


def _without_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_none(item) for key, item in value.items() if item is not None}
    return [_without_none(item) for item in value] if isinstance(value, list | tuple) else value


class _Walk:
    """One pass over a table beside its type, which fixes letter case and notes what stands at each key."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._top_keys: set[str] = set()
        self._seen: dict[str, tuple[Any, types.Type]] = {}

    def tidy(self, value: Any, kind: types.Type, key: str) -> Any:
        self._seen[key] = value, kind
        for option in _options(kind):
            if isinstance(option, types.StructType) and isinstance(value, dict):
                return self._tidy_table(value, kind, key)
            if isinstance(option, types.VarTupleType | types.ListType) and isinstance(value, list | tuple):
                return [self.tidy(item, option.item_type, f"{key}[{index}]") for index, item in enumerate(value)]
            if isinstance(option, types.DictType) and isinstance(value, dict) and _is_table(option.value_type):
                return self._tidy_named_tables(value, option.value_type, key)
            if isinstance(option, types.LiteralType) and isinstance(value, str):
                return next((name for name in option.values if str(name).lower() == value.lower()), value)
        return value

    def _tidy_named_tables(self, tables: dict[str, Any], kind: types.Type, key: str) -> dict[str, Any]:
        tidied = {}
        for name, table in self._lowered(tables, key).items():
            if not isinstance(table, dict):
                raise InputError(f"{self._source}: {key}.{name} is not a table: write [{key}.NAME] above its keys")
            tidied[name] = self.tidy(table, kind, f"{key}.{name}")
        return tidied

    def _lowered(self, table: dict[str, Any], key: str) -> dict[str, Any]:
        lowered = {name.lower(): value for name, value in table.items()}
        if len(lowered) < len(table):
            raise InputError(f"{self._source}: {key or 'the file'} has one key twice, in different letter case")
        return lowered

    def _tidy_table(self, table: dict[str, Any], kind: types.Type, key: str) -> dict[str, Any]:
        prefix = f"{key}." if key else ""
        lowered = self._lowered(table, key)
        structs = [option for option in _options(kind) if isinstance(option, types.StructType)]
        struct, tidied = structs[0], {}
        if tag_key := struct.tag_field:
            tags = {str(option.tag): option for option in structs}
            tag = str(lowered.pop(tag_key, None) or next((name for name in tags if name in lowered), struct.tag))
            if tag.lower() not in tags:
                raise InputError(f"{self._source}: {prefix}{tag_key} = {tag!r} is not valid: use {_one_of(tags)}")
            struct, tidied = tags[tag.lower()], {tag_key: tag.lower()}
        fields = {field.encode_name: field.type for field in struct.fields}
        if not key:
            self._top_keys = set(fields)
        for name, value in lowered.items():
            if name not in fields:
                valid = [*([tag_key] if tag_key else []), *fields]
                guess = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, valid, 1))
                if key and name in self._top_keys:
                    guess = f" {name} belongs at the top of the file, above the first [table]."
                where = f" with {tag_key} = {struct.tag!r}" if tag_key else ""
                raise InputError(
                    f"{self._source}: unknown key {prefix}{name}.{guess} Valid keys{where}: {', '.join(valid)}"
                )
            tidied[name] = self.tidy(value, fields[name], prefix + name)
        return tidied

    def explain(self, error: msgspec.ValidationError, key: str) -> str:
        cause = str(error).partition(" - at `$")[0]
        if error.__cause__ is not None:  # raised by the settings' own checks, which explain themselves
            return f"in {key}, {cause}" if key else cause
        if missing := re.fullmatch(r"Object missing required field `(.*)`", cause):
            return f"{key + '.' if key else ''}{missing[1]} is required"
        key = max((seen for seen in self._seen if key == seen or key.startswith(f"{seen}[")), key=len, default="")
        value, kind = self._seen[key]
        return f"{key} = {str(value)[:80]} is not valid: use {_describe(kind)}"


def _options(kind: types.Type) -> list[types.Type]:
    if isinstance(kind, types.Metadata):
        return _options(kind.type)
    if isinstance(kind, types.UnionType):
        return [option for member in kind.types for option in _options(member)]
    return [] if isinstance(kind, types.NoneType) else [kind]


def _is_table(kind: types.Type) -> bool:
    return any(isinstance(option, types.StructType) for option in _options(kind))


def _one_of(names: Any) -> str:
    return "one of " + ", ".join(map(repr, names))


def _describe(kind: types.Type) -> str:
    return " or ".join(dict.fromkeys(map(_describe_option, _options(kind))))


def _describe_option(kind: types.Type) -> str:
    match kind:
        case types.IntType() | types.FloatType():
            bounds = {"from": kind.ge, "above": kind.gt, "up to": kind.le, "below": kind.lt}
            noun = "a whole number" if isinstance(kind, types.IntType) else "a number"
            return " ".join([noun, *(f"{word} {bound:g}" for word, bound in bounds.items() if bound is not None)])
        case types.LiteralType():
            return _one_of(kind.values)
        case types.BoolType():
            return "true or false"
        case types.StrType():
            return f"text that matches {kind.pattern}" if kind.pattern else "text in quotes"
        case types.TupleType():
            items = dict.fromkeys(map(_describe, kind.item_types))
            return f"a list of {len(kind.item_types)} values, each {' then '.join(items)}"
        case types.VarTupleType() | types.ListType():
            length = f" of {kind.min_length} or more" if kind.min_length else ""
            return f"a list{length} in [ ], each item {_describe(kind.item_type)}"
    return "a table of keys"
