"""What all variables of a data set share: the dimensions of its points, and the way that units are stated."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from testbed.experiments.columns import split_unit


@dataclass(frozen=True)
class PointGrid:
    sizes: dict[str, int]
    cells: Callable[[ArrayLike], NDArray[np.int64]]
    """The flat index of each of these point numbers."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes.values())


def with_units(name: str, variable: xr.Variable, stated_units: str = "") -> xr.Variable:
    if (units := stated_units or split_unit(name)[1]) and variable.dtype.kind in "iufc":
        variable.attrs["units"] = units
    return variable
