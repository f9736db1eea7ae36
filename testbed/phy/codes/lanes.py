"""A numba type for 96 int16 values that stay in vector registers, with +, -, ^, &, >>, min and max.

numba widens small integers to 64 bits and cannot rule out that two arrays overlap, so it vectorises short loops over
int16 poorly. These are LLVM's own vectors, which it maps to whatever the processor has. Nothing checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 96

_VECTOR = ir.VectorType(ir.IntType(16), LANES)


class _LanesType(types.Type):
    pass


_lanes = _LanesType("lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, kind: Any, array: Any, start: Any) -> Any:
    first = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(first, [start]), _VECTOR.as_pointer())


def _as_vector(builder: Any, value: Any) -> Any:
    """An integer stands for itself in every lane."""
    if value.type == _VECTOR:
        return value
    zero = ir.IntType(32)(0)
    first = builder.insert_element(_VECTOR(None), builder.trunc(value, _VECTOR.element), zero)
    return builder.shuffle_vector(first, first, ir.VectorType(zero.type, LANES)(None))


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """array[start : start + LANES], of a contiguous int16 array."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=2, typ=_VECTOR)

    return _lanes(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """array[start : start + LANES] = lanes."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(_as_vector(builder, values[2]), _address(context, builder, array, *values[:2]), align=2)

    return types.void(array, types.intp, lanes), generate


@intrinsic
def any_negative(_: Any, lanes: Any) -> Any:
    def generate(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        flags = builder.bitcast(builder.icmp_signed("<", values[0], _VECTOR(None)), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", flags, flags.type(0))

    return types.boolean(lanes), generate


def _define(function: Any, instruction: Callable[[Any, Any, Any], Any]) -> None:
    """Let `function` take two operands in compiled code, of which one may be an integer."""

    @type_callable(function)
    def _(_context: Any) -> Any:
        return lambda left, right=None: _lanes if _lanes in (left, right) else None

    def generate(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        return instruction(builder, *(_as_vector(builder, value) for value in values))

    for operands in ((_lanes, _lanes), (_lanes, types.Integer), (types.Integer, _lanes)):
        lower_builtin(function, *operands)(generate)


_define(operator.add, ir.IRBuilder.add)
_define(operator.sub, ir.IRBuilder.sub)
_define(operator.xor, ir.IRBuilder.xor)
_define(operator.and_, ir.IRBuilder.and_)
_define(operator.rshift, ir.IRBuilder.ashr)
_define(min, lambda builder, a, b: builder.select(builder.icmp_signed("<", a, b), a, b))
_define(max, lambda builder, a, b: builder.select(builder.icmp_signed(">", a, b), a, b))
