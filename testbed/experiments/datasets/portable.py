"""What netCDF and MATLAB files both need: names that they allow, plain types, and values a block at a time."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import product

import numpy as np
import xarray as xr

from testbed.experiments.columns import free_name

BLOCK_BYTES = 16 << 20
_TIME_UNITS = "milliseconds since 1970-01-01 00:00:00"


def allowed_names(dataset: xr.Dataset, allowed: Callable[[str], str], reserved: Iterable[str]) -> dict[Hashable, str]:
    """A distinct name for each variable and dimension. A name that is allowed as it is stays with its owner."""
    stated = [str(name) for name in dict.fromkeys([*dataset.dims, *dataset.variables])]
    names: dict[Hashable, str] = {}
    for name in sorted(stated, key=lambda name: allowed(name) != name):
        names[name] = free_name(allowed(name), {*reserved, *names.values()})
    return names


def portable(variable: xr.Variable) -> xr.Variable:
    """Times become numbers with a unit, and any other variable stays as it is."""
    if variable.dtype.kind != "M":
        return variable
    since_epoch = variable.values - np.datetime64(0, "ms")
    return xr.Variable(variable.dims, since_epoch / np.timedelta64(1, "ms"), {"units": _TIME_UNITS})


def portable_dtype(variable: xr.Variable) -> np.dtype:
    """Neither format has half-precision numbers."""
    return np.dtype(np.float32) if variable.dtype == np.float16 else variable.dtype


def is_text(variable: xr.Variable) -> bool:
    return variable.dtype.kind in "OUT"


def blocks(variable: xr.Variable) -> Iterator[tuple[slice, ...]]:
    """Indices that cover the variable in order, each with at most `BLOCK_BYTES` of it."""
    shape, most = variable.shape, max(1, BLOCK_BYTES // variable.dtype.itemsize)
    steps = [max(1, most // max(1, math.prod(shape[axis + 1 :]))) for axis in range(len(shape))]
    for starts in product(*(range(0, size, step) for size, step in zip(shape, steps, strict=True))):
        yield tuple(
            slice(start, min(start + step, size)) for start, step, size in zip(starts, steps, shape, strict=True)
        )
