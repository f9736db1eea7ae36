"""netCDF-4, written a block at a time, where xarray would load each variable whole."""

import re
import unicodedata
from typing import BinaryIO

import h5netcdf
import h5py
import numpy as np
import xarray as xr

from testbed.experiments.datasets.portable import allowed_names, blocks, is_text, portable, portable_dtype
from testbed.store.progress import Progress

_REFERENCES = "references"
_LONGEST_NAME_BYTES = 240


def write_netcdf(file: BinaryIO, dataset: xr.Dataset, references: xr.Dataset | None, progress: Progress) -> None:
    with h5netcdf.File(file, "w") as root:
        _write_group(root, dataset, progress)
        if references is not None:
            # A group inherits the dimensions above it, so a single value cannot have the name of one.
            single = [name for name in dataset.dims if name in references.coords and not references[name].ndim]
            _write_group(root.create_group(_REFERENCES), references.drop_vars(single), progress)


def _write_group(group: h5netcdf.Group, dataset: xr.Dataset, progress: Progress) -> None:
    names = allowed_names(dataset, _allowed, [_REFERENCES])
    group.dimensions = {names[dimension]: size for dimension, size in dataset.sizes.items()}
    group.attrs.update({key: _storable(value) for key, value in dataset.attrs.items()})
    if auxiliary := [names[name] for name in dataset.coords if name not in dataset.dims]:
        group.attrs["coordinates"] = " ".join(auxiliary)
    for name, stated in dataset.variables.items():
        variable = portable(stated)
        is_bool, dtype = variable.dtype == bool, portable_dtype(variable)
        dtype = h5py.string_dtype() if is_text(variable) else np.dtype(np.int8) if is_bool else dtype
        stored = group.create_variable(names[name], [names[dimension] for dimension in variable.dims], dtype)
        stored.attrs.update({key: _storable(value) for key, value in variable.attrs.items()})
        if is_bool:
            stored.attrs["dtype"] = "bool"  # as xarray marks them
        if names[name] != name:
            stored.attrs["long_name"] = _storable(name)
        parts = list(blocks(variable))
        for done, part in enumerate(parts, 1):
            values = variable[part].values
            stored[part or ...] = (
                np.vectorize(_storable, [object])(values) if is_text(variable) else values.astype(dtype)
            )
            if len(parts) > 1:
                progress(f"Writing {name}", done, len(parts))


def _allowed(name: str) -> str:
    """netCDF allows a space within a name, but lists of coordinates are separated by spaces."""
    name = re.sub(r"[/\s\x00-\x1f\x7f]", "_", unicodedata.normalize("NFC", name))
    name = name if re.match(r"[A-Za-z0-9\x80-\U0010ffff]", name) else f"x{name}"
    return name.encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")


def _storable(value: object) -> object:
    """HDF5 ends a text at its first NUL."""
    return str(value).replace("\0", "\ufffd") if isinstance(value, str) else value
