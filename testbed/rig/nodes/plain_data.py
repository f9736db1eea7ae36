"""Values that no annotation describes, such as an instrument's, in a form that says what each is."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from firmware_interface.errors import InputError


class _Array(msgspec.Struct, tag="array"):
    values: np.ndarray


class _Complex(msgspec.Struct, tag="complex"):
    value: complex


class _Bytes(msgspec.Struct, tag="bytes"):
    content: bytes


class _List(msgspec.Struct, tag="list"):
    items: "list[Packed]"


class _Tuple(msgspec.Struct, tag="tuple"):
    items: "list[Packed]"


class _Dict(msgspec.Struct, tag="dict"):
    items: "list[tuple[Packed, Packed]]"


Packed = bool | int | float | str | _Array | _Complex | _Bytes | _List | _Tuple | _Dict | None


def pack(value: Any, what: str) -> Packed:
    """`what` names the value in the error for one that is not plain data."""
    match value:
        case np.ndarray() if value.dtype.kind in "biufc":
            return _Array(value)
        case None:
            return None
        case bool() | np.bool_():
            return bool(value)
        case int() | np.integer() if -(2**63) <= int(value) < 2**64:
            return int(value)
        case float() | np.floating():
            return float(value)
        case complex() | np.complexfloating():
            return _Complex(complex(value))
        case str():
            return str(value)
        case bytes() | bytearray():
            return _Bytes(bytes(value))
        case list() | range():
            return _List([pack(item, what) for item in value])
        case tuple():
            return _Tuple([pack(item, what) for item in value])
        case Mapping():
            return _Dict([(pack(key, what), pack(item, what)) for key, item in value.items()])
    raise InputError(
        f"{what} holds a value of type {type(value).__name__}, which cannot travel to or from a node: use numbers "
        "of up to 64 bits, text, bytes, None, numpy arrays of numbers, and lists, tuples and dicts of those"
    )


def unpack(packed: Packed) -> Any:
    match packed:
        case _Array(value) | _Complex(value) | _Bytes(value):
            return value
        case _List(items):
            return [unpack(item) for item in items]
        case _Tuple(items):
            return tuple(unpack(item) for item in items)
        case _Dict(pairs):
            return {unpack(key): unpack(item) for key, item in pairs}
    return packed
