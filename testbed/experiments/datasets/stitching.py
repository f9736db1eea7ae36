"""A data set's channels at several carriers, as magnitudes along one axis of frequencies on the air."""

from collections.abc import Iterator

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.interpolate import make_interp_spline

from firmware_interface.errors import InputError
from testbed.measure.channel.stitching import stitch

Floats = NDArray[np.float64]


def stitched_magnitudes(dataset: xr.Dataset, name: str) -> xr.DataArray:
    _check_can_be_stitched(dataset, name)
    dataset = dataset[[name, "pattern_hex"]].sortby("frequency_hz")
    others = [key for key in dataset[name].dims if key not in ("frequency_hz", "pattern", "offset_hz")]
    outer = [*others, *(["pattern"] if "pattern" in dataset.dims else [])]
    magnitudes = abs(dataset[name]).transpose(*outer, "frequency_hz", "offset_hz")
    shown = dataset["pattern_hex"].transpose(*outer, "frequency_hz").values
    is_whole = np.isfinite(magnitudes.values).all(axis=(-2, -1)) & (shown == shown[..., :1]).all(axis=-1)
    if not is_whole.any():
        raise InputError(
            "no pattern has been measured at every carrier: finish the run, or, for a pattern that is chosen or aimed "
            "anew at each carrier, keep one across the band with hold.frequency_hz"
        )
    carriers_hz, offsets_hz = dataset["frequency_hz"].values, dataset["offset_hz"].values
    by_set = magnitudes.values.reshape(-1, dataset.sizes.get("pattern", 1), len(carriers_hz), len(offsets_hz))
    frequencies_hz, joined = np.empty(0), {}
    for number, (values, rows) in enumerate(zip(by_set, is_whole.reshape(by_set.shape[:2]), strict=True)):
        if rows.any():
            frequencies_hz, joined[number] = _joined(carriers_hz, offsets_hz, values[rows])
    result = np.full((*by_set.shape[:2], len(frequencies_hz)), np.nan)
    result[is_whole.reshape(by_set.shape[:2])] = np.concatenate(list(joined.values()))
    kept = {key: each for key, each in magnitudes.coords.items() if set(each.dims) <= set(outer)}
    coordinates = kept | {"frequency_hz": xr.Variable("frequency_hz", frequencies_hz, {"units": "Hz"})}
    shape = (*magnitudes.shape[:-2], -1)
    return xr.DataArray(result.reshape(shape), coordinates, [*outer, "frequency_hz"], name, dataset[name].attrs)


def _check_can_be_stitched(dataset: xr.Dataset, name: str) -> None:
    if name not in dataset.data_vars or "offset_hz" not in dataset[name].dims:
        names = [str(key) for key, each in dataset.data_vars.items() if "offset_hz" in each.dims]
        remedy = f"use {' or '.join(names)}" if names else 'it takes measure = "channel" at one bandwidth_hz and tones'
        raise InputError(f"this run has no array {name!r} along offset_hz to stitch: {remedy}")
    if "frequency_hz" not in dataset[name].dims:
        raise InputError("this run has one carrier, so there is nothing to stitch: sweep grid.frequency_hz")


def _joined(carriers_hz: Floats, offsets_hz: Floats, magnitudes: Floats) -> tuple[Floats, Floats]:
    """`magnitudes` is (patterns, carriers, tones). No frequency lies in a gap between two bands."""
    parts = []
    for group in _overlapping(carriers_hz, offsets_hz):
        # Each band is moved onto the tones of the group's first, by at most half their spacing.
        resampled = [
            make_interp_spline(offsets_hz, magnitudes[:, place], 1, axis=1)(
                np.clip(offsets_hz + moved_hz - carriers_hz[place], offsets_hz[0], offsets_hz[-1])
            )
            for moved_hz, place in group.items()
        ]
        parts.append(stitch(np.array(list(group)), offsets_hz, resampled))
    return np.concatenate([part.frequencies_hz for part in parts]), np.hstack([part.magnitudes for part in parts])


def _overlapping(carriers_hz: Floats, offsets_hz: Floats) -> Iterator[dict[float, int]]:
    """Runs of carriers whose bands share tones: each one's place, by the nearest carrier a whole number of tones up."""
    spacing_hz = offsets_hz[1] - offsets_hz[0]
    group = {float(carriers_hz[0]): 0}
    for place, carrier_hz in enumerate(carriers_hz):
        moved_hz = min(group) + spacing_hz * round((carrier_hz - min(group)) / spacing_hz)
        if round((moved_hz - max(group)) / spacing_hz) >= len(offsets_hz):
            yield group
            group, moved_hz = {}, float(carrier_hz)
        group.setdefault(moved_hz, place)
    yield group
