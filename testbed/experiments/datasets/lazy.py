"""Stored arrays as one xarray variable that reads only the points asked for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

from testbed.store.arrays import StoredArrays


def with_gaps(dtype: DTypeLike) -> tuple[np.dtype, Any]:
    """A type that holds these values and gaps, and what stands in a gap."""
    dtype = np.dtype(dtype)
    gaps = {"f": np.nan, "c": complex(np.nan, np.nan), "U": "", "O": "", "M": np.datetime64("NaT", "ms")}
    return (dtype, gaps[dtype.kind]) if dtype.kind in gaps else (np.dtype(float), np.nan)


class PointArrays(BackendArray):
    """The shape is the grid's, and then the largest array's. Shorter and missing ones are filled up with gaps."""

    def __init__(
        self, files: Sequence[StoredArrays], cells: Sequence[NDArray[np.int64]], grid: tuple[int, ...]
    ) -> None:
        """`cells` has, for each file, the flat index into the grid of each of its points."""
        self._files = files
        self._file_at, self._entry_at = np.full(grid, -1), np.zeros(grid, int)
        largest = np.max([file.shapes.max(axis=0) for file in files], axis=0)
        self.lengths = np.zeros((*grid, len(largest)), int)
        """Of each point's array along each of its dimensions."""
        for number, (file, places) in enumerate(zip(files, cells, strict=True)):
            self._file_at.flat[places], self._entry_at.flat[places] = number, np.arange(len(places))
            self.lengths.reshape(self._file_at.size, len(largest))[places] = file.shapes
        self.shape = (*grid, *largest.tolist())
        self._is_whole = bool((self._file_at >= 0).all() and (self.lengths == largest).all())
        stored = np.result_type(*(file.variable.dtype for file in files))
        self.dtype = stored if self._is_whole else with_gaps(stored)[0]

    def lazily(self) -> Any:
        """Wrapped as xarray wraps a variable of a file that it opens."""
        unread: Any = indexing.LazilyIndexedArray(self)
        return indexing.MemoryCachedArray(indexing.CopyOnWriteArray(unread))

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        picks = [np.arange(size)[part] for size, part in zip(self.shape, key, strict=True)]
        rank = self._file_at.ndim
        in_grid = np.ix_(*map(np.atleast_1d, picks[:rank]))
        files, entries = self._file_at[in_grid].ravel(), self._entry_at[in_grid].ravel()
        wanted = [np.atleast_1d(pick) for pick in picks[rank:]]
        values = np.empty((len(files), *map(len, wanted)), self.dtype)
        if not self._is_whole:
            values[...] = with_gaps(self.dtype)[1]
        for number, stored in enumerate(self._files):
            shape = None
            with stored.path.open("rb") as file:
                for place in np.flatnonzero(files == number).tolist():
                    array = stored.read(file, entries[place])
                    if array.shape != shape:
                        shape, (source, target) = array.shape, _overlap(wanted, array.shape)
                    values[place, *target] = array[source]
        return values.reshape([pick.size for pick in picks if pick.ndim])


def _overlap(wanted: Sequence[NDArray[np.int64]], shape: tuple[int, ...]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Indices of what an array of this shape holds of the wanted values: in the array, and among those values."""
    if all(np.array_equal(pick, np.arange(size)) for pick, size in zip(wanted, shape, strict=True)):
        return (), ()
    held = [np.flatnonzero(pick < size) for pick, size in zip(wanted, shape, strict=True)]
    return np.ix_(*(pick[places] for pick, places in zip(wanted, held, strict=True))), np.ix_(*held)
