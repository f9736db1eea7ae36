"""A settings struct as a Markdown definition list: each key's TOML name, type, default and attribute docstring."""

import functools
import inspect
import json

import griffe
import msgspec
from msgspec import inspect as types

PLAIN_TYPES = {
    types.AnyType: "any",
    types.BoolType: "true or false",
    types.StrType: "text",
    types.StructType: "table",
    types.DictType: "table",
}


def key_list(struct: type[msgspec.Struct]) -> str:
    entries = []
    for field in msgspec.structs.fields(struct):
        kind = _type_in_words(types.type_info(field.type))
        term = f"**`{field.encode_name}`**{_default_in_toml(field)}"
        entries.append(f"{term}\n:   {meaning(struct, field.name)}<br><small>Type: {kind}.</small>")
    return "\n\n".join(entries)


def meaning(struct: type[msgspec.Struct], attribute: str) -> str:
    """The attribute's docstring on one line, from the nearest class that gives it one. Empty if none does."""
    for base in struct.__mro__[: struct.__mro__.index(msgspec.Struct)]:
        member = _source_of(base)[base.__name__].members.get(attribute)
        if member and member.docstring:
            return " ".join(member.docstring.value.split())
    return ""


@functools.cache
def _source_of(struct: type) -> griffe.Module:
    return griffe.visit(struct.__module__, filepath=None, code=inspect.getsource(struct))


def _type_in_words(kind: types.Type) -> str:
    match kind:
        case types.UnionType():
            choices = [_type_in_words(choice) for choice in kind.types if not isinstance(choice, types.NoneType)]
            return "; or ".join(dict.fromkeys(choices))
        case types.LiteralType():
            return ", ".join(f"`{json.dumps(value)}`" for value in kind.values)
        case types.IntType() | types.FloatType():
            return ("integer" if isinstance(kind, types.IntType) else "number") + _bounds(kind)
        case types.TupleType():
            items = [_type_in_words(item) for item in kind.item_types]
            return f"[{len(items)} × {items[0]}]" if len(set(items)) == 1 else f"[{', '.join(items)}]"
        case types.VarTupleType():
            limit = f"up to {kind.max_length} × " if kind.max_length else ""
            return f"list of {limit}{_type_in_words(kind.item_type)}"
    return PLAIN_TYPES[type(kind)]


def _bounds(kind: types.IntType | types.FloatType) -> str:
    limits = {"from": kind.ge, "above": kind.gt, "to": kind.le, "below": kind.lt}
    return "".join(f" {word} {_number(limit)}" for word, limit in limits.items() if limit is not None)


def _default_in_toml(field: msgspec.structs.FieldInfo) -> str:
    if field.required:
        return " (required)"
    value = field.default
    if value is None or value is msgspec.NODEFAULT or isinstance(value, msgspec.Struct):
        return ""
    return f" = `{_number(value) if type(value) in (int, float) else json.dumps(value)}`"


def _number(value: float) -> str:
    return f"{value:_}" if isinstance(value, int) else f"{value:g}".replace("e+0", "e").replace("e+", "e")
