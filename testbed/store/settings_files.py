"""Reads TOML into typed settings. An error names the file, the key and the valid values."""

import difflib
import re
import tomllib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import inspect as types

from firmware_interface.errors import InputError
from firmware_interface.plain_numbers import plain_values
from firmware_interface.saved_text import decode_text

MAX_FILE_BYTES = 16 << 20

T = TypeVar("T")

_type_info: Callable[[type], types.Type] = cache(types.type_info)  # a geometry sweep converts a rig per point


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES >> 20} MB, so it is not a settings file")
        text = decode_text(path.read_bytes(), str(path)).replace("\u00a0", " ")  # as pasted from a page or a PDF
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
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
        # msgspec says where the fault is only in its error's text, so each part is converted alone to find it.
        faults = (part.fault() for part in walk.parts)
        raise InputError(f"{source}: {next(filter(None, faults), error)}") from None


def to_table(settings: msgspec.Struct) -> dict[str, Any]:
    """The inverse of `convert`. TOML has no None, so such keys are left out."""
    return _without_none(msgspec.to_builtins(settings))


def _without_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_none(item) for key, item in value.items() if item is not None}
    return [_without_none(item) for item in value] if isinstance(value, list | tuple) else value


class _KeyTable(NamedTuple):
    key: str
    value: dict[str, Any]
    struct: types.StructType

    def fault(self) -> str | None:
        """What is wrong with the table as a whole, if each of its keys is valid."""
        for field in self.struct.fields:
            if field.required and field.encode_name not in self.value:
                return f"{self.key + '.' if self.key else ''}{field.encode_name} is required"
        if error := _refusal(self.value, self.struct.cls):
            cause = error.__cause__ or error  # the settings' own checks explain themselves
            return f"in {self.key}, {cause}" if self.key else str(cause)
        return None


class _Entry(NamedTuple):
    """One key of a table, and its value."""

    key: str
    value: Any
    struct: types.StructType
    field: types.Field

    def fault(self) -> str | None:
        """What is wrong with the value. In a list, it names the first item that is at fault."""
        annotation = next(each.type for each in msgspec.structs.fields(self.struct.cls) if each.name == self.field.name)
        if not _refusal(self.value, annotation):
            return None
        for option in _options(self.field.type):
            if isinstance(option, types.VarTupleType | types.ListType) and isinstance(self.value, list):
                for index, item in enumerate(self.value):
                    shortest_list = [item] * (option.min_length or 1)
                    if _refusal(shortest_list, annotation):
                        return _not_valid(f"{self.key}[{index}]", item, option.item_type)
        return _not_valid(self.key, self.value, self.field.type)


def _refusal(value: Any, annotation: Any) -> msgspec.ValidationError | None:
    try:
        msgspec.convert(value, annotation, strict=False)
    except msgspec.ValidationError as error:
        return error
    return None


def _not_valid(key: str, value: Any, kind: types.Type) -> str:
    return f"{key} = {str(value)[:80]} is not valid: use {_describe(kind)}"


class _Walk:
    """One pass over a table beside its type, which fixes letter case and refuses unknown keys."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._top_keys: set[str] = set()
        self.parts: list[_KeyTable | _Entry] = []
        """Each comes after the parts that it holds, so the first one with a fault is the cause."""

    def tidy(self, value: Any, kind: types.Type, key: str) -> Any:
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
        fields = {field.encode_name: field for field in struct.fields}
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
            tidied[name] = self.tidy(value, fields[name].type, prefix + name)
            self.parts.append(_Entry(prefix + name, tidied[name], struct, fields[name]))
        self.parts.append(_KeyTable(key, tidied, struct))
        return tidied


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
