"""A numba type for 96 int16 values that stay in vector registers, with +, -, ^, &, >>, min and max.

numba widens small integers to 64 bits and cannot rule out that two arrays overlap, which stands in the way of
vectorising short loops over int16. These are LLVM's own vectors, which it maps to whatever the processor has.
Nothing here checks bounds.
"""

import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 96

# Three vectors and not one, since LLVM takes a vector apart unless its length is a power of two.
_VECTOR = ir.VectorType(ir.IntType(16), 32)
_VECTORS = ir.ArrayType(_VECTOR, LANES // _VECTOR.count)
_INDEX = ir.IntType(32)
_compiled_only: Callable[..., Any] = intrinsic  # whose own type has the first argument, which callers do not pass


class _LanesType(types.Type):
    pass


_lanes = _LanesType("lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTORS))


def _addresses(context: Any, builder: Any, kind: Any, array: Any, start: Any) -> list[Any]:
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [start])
    return [builder.gep(builder.bitcast(first, _VECTOR.as_pointer()), [_INDEX(k)]) for k in range(_VECTORS.count)]


def _split(builder: Any, value: Any) -> list[Any]:
    """The vectors of some lanes, or of an integer, which stands for itself in every lane."""
    if value.type == _VECTORS:
        return [builder.extract_value(value, k) for k in range(_VECTORS.count)]
    first = builder.insert_element(_VECTOR(None), builder.trunc(value, _VECTOR.element), _INDEX(0))
    return [builder.shuffle_vector(first, first, ir.VectorType(_INDEX, _VECTOR.count)(None))] * _VECTORS.count


def _join(builder: Any, vectors: Iterable[Any]) -> Any:
    joined = _VECTORS(None)
    for k, vector in enumerate(vectors):
        joined = builder.insert_value(joined, vector, k)
    return joined


@_compiled_only
def load(_typing: Any, array: Any, start: Any) -> Any:
    """array[start : start + LANES], of a contiguous int16 array."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        addresses = _addresses(context, builder, array, *values)
        return _join(builder, [builder.load(address, align=2) for address in addresses])

    return _lanes(array, types.intp), generate


@_compiled_only
def store(_typing: Any, array: Any, start: Any, lanes: Any) -> Any:
    """array[start : start + LANES] = lanes."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        addresses = _addresses(context, builder, array, *values[:2])
        for vector, address in zip(_split(builder, values[2]), addresses, strict=True):
            builder.store(vector, address, align=2)

    return types.void(array, types.intp, lanes), generate


@_compiled_only
def any_negative(_typing: Any, lanes: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        negative = builder.icmp_signed("<", reduce(builder.or_, _split(builder, values[0])), _VECTOR(None))
        flags = builder.bitcast(negative, ir.IntType(_VECTOR.count))
        return builder.icmp_unsigned("!=", flags, flags.type(0))

    return types.boolean(lanes), generate


def _define(function: Any, instruction: Callable[[Any, Any, Any], Any]) -> None:
    """Let `function` take two operands in compiled code, of which one may be an integer."""

    @type_callable(function)
    def _(_context: Any) -> Any:
        return lambda left, right=None: _lanes if _lanes in (left, right) else None

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        pairs = zip(_split(builder, values[0]), _split(builder, values[1]), strict=True)
        return _join(builder, [instruction(builder, left, right) for left, right in pairs])

    for operands in ((_lanes, _lanes), (_lanes, types.Integer), (types.Integer, _lanes)):
        lower_builtin(function, *operands)(generate)


_define(operator.add, ir.IRBuilder.add)
_define(operator.sub, ir.IRBuilder.sub)
_define(operator.xor, ir.IRBuilder.xor)
_define(operator.and_, ir.IRBuilder.and_)
_define(operator.rshift, ir.IRBuilder.ashr)
_define(min, lambda builder, a, b: builder.select(builder.icmp_signed("<", a, b), a, b))
_define(max, lambda builder, a, b: builder.select(builder.icmp_signed(">", a, b), a, b))
