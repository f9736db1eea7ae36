"""Tiles that lie close together in one plane, so that a single wave crosses them all."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from calibration.estimates import Complex, Real
from firmware_interface.layout import PanelLayout

MOST_DEPTH_WAVELENGTHS = 0.5
"""The most from the foremost element to the hindmost. Beyond it, the phase depends on more than a path's tilt."""
LINE_WAVELENGTHS = 1 / 16
"""Elements that are this nearly in line are taken to be in one row or column."""
LEAST_FILL = 0.6
"""The share of the sheet's area that is elements. An emptier one has too many beams that look alike."""
LEAST_CROSSINGS_USED = 0.3
"""The share of the crossings of rows and columns that must hold an element. Askew tiles have too many, and are slow."""
HIGHEST_TILT = 1.8


class Sheet:
    """Elements at crossings of rows and columns that are not evenly spaced, as gaps between tiles leave them.

    It gives `Aperture` its plane waves, by two products of matrices in place of a Fourier transform.
    """

    def __init__(self, layout: PanelLayout, wavelength_m: float) -> None:
        positions_m = layout.element_positions_m()
        positions_m -= positions_m.mean(axis=0)
        self._wavelength_m, self._pitches_m = wavelength_m, (layout.pitch_x_m, layout.pitch_y_m)
        tolerance_m = min(LINE_WAVELENGTHS * wavelength_m, min(self._pitches_m) / 2)
        (columns_m, column), (rows_m, row) = (_lines(positions_m[:, axis], tolerance_m) for axis in (0, 1))
        self.positions_m = np.column_stack([columns_m[column], rows_m[row], positions_m[:, 2]])
        self.shape = len(rows_m), len(columns_m)
        self.cells = row * len(columns_m) + column
        self.sides_m = np.ptp(self.positions_m[:, :2], axis=0) + self._pitches_m
        self.width_m = float(self.sides_m.max())
        self._lines_m = columns_m - columns_m[column[0]], rows_m - rows_m[row[0]]
        self._waves: dict[int, list[Complex]] = {}

    def tilts(self, oversampling: int) -> list[Real]:
        """To the right, and upward. Gaps break the repeats of an even grid, so these cover every direction."""
        counts = [
            1 if len(lines_m) == 1 else int(np.ceil(2 * HIGHEST_TILT * oversampling * side_m / self._wavelength_m))
            for lines_m, side_m in zip(self._lines_m, self.sides_m, strict=True)
        ]
        return [2 * HIGHEST_TILT * fft.fftfreq(count) for count in counts]

    def respond(self, rows: Complex, oversampling: int) -> Complex:
        across, down = (waves.astype(rows.dtype) for waves in self._waves_along(oversampling))
        grid = np.zeros((len(rows), self.shape[0] * self.shape[1]), rows.dtype)
        grid[:, self.cells] = rows
        return (down.T @ grid.reshape(-1, *self.shape) @ across).reshape(len(rows), -1)

    def superpose(self, amounts: Complex, oversampling: int) -> Complex:
        across, down = (waves.conj() for waves in self._waves_along(oversampling))
        grid = down @ (amounts.reshape(-1, down.shape[1], across.shape[1]) @ across.T)
        return grid.reshape(len(amounts), -1)[:, self.cells]

    def _waves_along(self, oversampling: int) -> list[Complex]:
        """(columns, tilts to the right) and (rows, tilts upward)."""
        if oversampling not in self._waves:
            self._waves[oversampling] = [
                np.exp(2j * np.pi / self._wavelength_m * np.outer(lines_m, tilts))
                for lines_m, tilts in zip(self._lines_m, self.tilts(oversampling), strict=True)
            ]
        return self._waves[oversampling]


def sheet_of(layout: PanelLayout, wavelength_m: float) -> Sheet | None:
    """None for tiles that are turned against each other, far apart, or not in one plane that faces out."""
    sheet = Sheet(layout, wavelength_m)
    is_flat = np.ptp(sheet.positions_m[:, 2]) <= MOST_DEPTH_WAVELENGTHS * wavelength_m
    is_full = layout.size * layout.pitch_x_m * layout.pitch_y_m >= LEAST_FILL * sheet.sides_m.prod()
    is_in_lines = (
        layout.size >= LEAST_CROSSINGS_USED * np.prod(sheet.shape) and len(np.unique(sheet.cells)) == layout.size
    )
    return sheet if is_flat and is_full and is_in_lines else None


def _lines(places_m: Real, tolerance_m: float) -> tuple[Real, NDArray[np.intp]]:
    """The lines on which the places lie, in rising order, and each one's line."""
    starts_m = [places_m.min()]
    for place_m in np.unique(places_m):
        if place_m > starts_m[-1] + tolerance_m:
            starts_m.append(place_m)
    line = np.searchsorted(starts_m, places_m, side="right") - 1
    return np.bincount(line, places_m) / np.bincount(line), line
