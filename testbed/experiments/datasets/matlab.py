"""MATLAB's file format of version 5, which Octave and scipy read too."""

import re
import unicodedata
from collections.abc import Hashable
from typing import Any, BinaryIO

import numpy as np
import xarray as xr
from scipy.io import savemat

from firmware_interface.errors import InputError
from testbed.experiments.datasets.portable import allowed_names, is_text, portable, portable_dtype
from testbed.store.progress import Progress

MAX_VARIABLE_BYTES = 2 * 10**9
"""MATLAB reads under 2**31 bytes of a variable in this format."""

_LONGEST_NAME = 58
"""MATLAB allows 63 characters, of which a number that tells namesakes apart may need five."""
_RESERVED = (
    "info",
    "references",
    "break",
    "case",
    "catch",
    "classdef",
    "continue",
    "else",
    "elseif",
    "end",
    "for",
    "function",
    "global",
    "if",
    "otherwise",
    "parfor",
    "persistent",
    "return",
    "spmd",
    "switch",
    "try",
    "while",
)


def write_matlab(file: BinaryIO, dataset: xr.Dataset, references: xr.Dataset | None, progress: Progress) -> None:
    """One variable is in memory at a time."""
    sizes = {str(name): variable.nbytes for name, variable in dataset.variables.items()}
    for name, size_bytes in [*sizes.items(), ("references", 0 if references is None else references.nbytes)]:
        if size_bytes > MAX_VARIABLE_BYTES:
            raise InputError(
                f"'{name}' holds {size_bytes / 1e9:.1f} GB, and a variable of a .mat file holds at most "
                f"{MAX_VARIABLE_BYTES / 1e9:g} GB: export to .nc, which MATLAB reads with h5read"
            )
    names = allowed_names(dataset, _allowed, _RESERVED)
    _save(file, "info", dataset.attrs | {"variables": _describe(dataset, names)})
    for done, (key, variable) in enumerate(dataset.variables.items(), 1):
        _save(file, names[key], _values(variable))
        progress("Writing variables", done, len(sizes))
    if references is not None:
        names = allowed_names(references, _allowed, _RESERVED)
        values = {names[name]: _values(variable) for name, variable in references.variables.items()}
        _save(file, "references", values | {"info": {"variables": _describe(references, names)}})


def _save(file: BinaryIO, name: str, value: Any) -> None:
    """scipy writes the header only at the start of a file, and otherwise appends."""
    savemat(file, {name: value}, long_field_names=True, oned_as="column")


def _values(stated: xr.Variable) -> np.ndarray:
    variable = portable(stated)[...]  # a view, so that the data set does not keep what is read
    if is_text(variable):
        return variable.values.astype(object if variable.ndim else str)  # a cell array, or one text
    # MATLAB rounds whatever is computed from an integer, such as an angle in radians from whole degrees.
    is_exact = variable.dtype.kind in "iu" and np.abs(variable.values).max(initial=0) <= 2**53
    return variable.values.astype(float if is_exact else portable_dtype(variable), copy=False)


def _describe(dataset: xr.Dataset, names: dict[Hashable, str]) -> dict[str, Any]:
    return {
        names[name]: {
            "name": name,
            "dimensions": np.array([names[dimension] for dimension in variable.dims], object),
            "units": portable(variable).attrs.get("units", ""),
        }
        for name, variable in dataset.variables.items()
    }


def _allowed(name: str) -> str:
    without_accents = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    name = re.sub("[^A-Za-z0-9_]", "_", without_accents)
    return (name if name[:1].isalpha() else f"x{name}")[:_LONGEST_NAME]
