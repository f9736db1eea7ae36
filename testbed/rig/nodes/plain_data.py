"""Values that no annotation describes, such as an instrument's, in a form that says what each is."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from firmware_interface.errors import InputError
from testbed.store.arrays import LabelledArray, labelled_array


class _Array(msgspec.Struct, tag="array"):
    values: np.ndarray


class _Texts(msgspec.Struct, tag="texts"):
    values: list[str]
    shape: tuple[int, ...]


class _Labelled(msgspec.Struct, tag="labelled"):
    fields: "Packed"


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


Packed = bool | int | float | str | _Array | _Texts | _Labelled | _Complex | _Bytes | _List | _Tuple | _Dict | None


def pack(value: Any, what: str) -> Packed:
    """`what` names the value in the error for one that is not plain data."""
    match value:
        case np.ndarray():
            values = labelled_array(what, value).values  # without a mask, and of a type that every host has
            return _Texts(values.ravel().tolist(), values.shape) if values.dtype.kind == "U" else _Array(values)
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
    if isinstance(value, LabelledArray) or hasattr(value, "coords"):
        return _Labelled(pack(msgspec.structs.astuple(labelled_array(what, value)), what))
    if hasattr(value, "__array__"):  # such as a column of pandas
        return pack(np.asarray(value), what)
    raise InputError(
        f"{what} holds a value of type {type(value).__name__}, which cannot travel to or from a node: use numbers "
        "of up to 64 bits, text, bytes, None, arrays, and lists, tuples and dicts of those"
    )


def unpack(packed: Packed) -> Any:
    match packed:
        case _Array(value) | _Complex(value) | _Bytes(value):
            return value
        case _Texts(values, shape):
            return np.array(values, str).reshape(shape)
        case _Labelled(fields):
            return LabelledArray(*unpack(fields))
        case _List(items):
            return [unpack(item) for item in items]
        case _Tuple(items):
            return tuple(unpack(item) for item in items)
        case _Dict(pairs):
            return {unpack(key): unpack(item) for key, item in pairs}
    return packed
