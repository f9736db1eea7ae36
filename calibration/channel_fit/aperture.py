"""Waves across a panel: plane waves on a grid, and the curved front of an antenna in the near field."""

import msgspec
import numpy as np
from scipy import fft

from calibration.channel_fit.sheet import Sheet, sheet_of
from calibration.channel_fit.states import state_factors
from calibration.estimates import Complex, Real
from firmware_interface.layout import PanelLayout, wavelength_m

MAX_ELEMENTS = 4096
"""The largest panel that a channel is fitted for."""
CACHED_VALUES = 1 << 15
# Powers of (right, up) in a wavefront's phase: the constant, tilt, focus and astigmatism, then coma.
_POWERS = np.array([(0, 0), (1, 0), (0, 1), (2, 0), (0, 2), (1, 1), (3, 0), (2, 1), (1, 2), (0, 3)])
STEP_DEGREE = 2
"""A tile that is a millimetre from its stated place turns its phase by about as much as an error of focus does."""
USUAL_OUTWARD_TILT = 1.7
"""The sum of both antennas' cosines from the normal, when each is 30° off it."""


def cached_parts(count: int, values_each: int) -> list[slice]:
    """Cuts `count` items into parts that fit the processor's cache, which also bounds the memory."""
    step = max(CACHED_VALUES // values_each, 1)
    return [slice(first, first + step) for first in range(0, count, step)]


class Aperture:
    """A layout at a carrier. A path's `tilt` is the sum of both antennas' direction cosines, (right, up).

    Tiles that form one flat sheet are taken where they stand. Any others are taken as they lie in the pattern, so a
    path appears as a wave or more for each tile, and needs more readings.
    """

    def __init__(self, layout: PanelLayout, frequency_hz: float) -> None:
        self.layout, self.frequency_hz = layout, frequency_hz
        self.wavelength_m = wavelength_m(frequency_hz)
        self.factors = state_factors(layout)
        self._sheet: Sheet | None = sheet_of(layout, self.wavelength_m) if layout.tiles else None
        self.has_directions = self._sheet is not None or not layout.tiles
        """Whether a tilt is a direction in the room."""
        if self._sheet:
            self.right_m, self.up_m, out_m = self._sheet.positions_m.T
            self.width_m, lines = self._sheet.width_m, self._sheet.shape[::-1]
        else:
            self.right_m, self.up_m, out_m = msgspec.structs.replace(layout, tiles=()).element_positions_m().T
            self.width_m = max(layout.columns * layout.pitch_x_m, layout.rows * layout.pitch_y_m)
            lines = layout.columns, layout.rows
        self.depth_phase: Real = 2 * np.pi / self.wavelength_m * USUAL_OUTWARD_TILT * out_m
        """The phase in radians that each element gains by standing before or behind the others."""
        powers = _POWERS[(lines > _POWERS).all(axis=1)]
        right, up = self.right_m[:, None] / self.width_m, self.up_m[:, None] / self.width_m
        monomials = right ** powers[:, 0] * up ** powers[:, 1]
        steps = _tile_steps(layout)[:, : layout.size - len(powers)]
        self.shapes: Real = np.linalg.qr(np.hstack([monomials, steps]))[0].T
        """Orthonormal polynomials, then steps between tiles, (shapes, elements). The first is constant."""
        self.shape_degrees = np.append(powers.sum(axis=1), np.full(steps.shape[1], STEP_DEGREE))

    def grid_shape(self, oversampling: int) -> tuple[int, int]:
        if self._sheet:
            right, up = self._sheet.tilts(oversampling)
            return len(up), len(right)
        rows, columns = (1 if count == 1 else count * oversampling for count in self.layout.shape)
        return rows, columns

    def tilts(self, oversampling: int) -> tuple[Real, Real]:
        """The (right, up) tilt of each plane wave of the grid, of all its aliases the one nearest zero."""
        rows, columns = self.grid_shape(oversampling)
        if self._sheet:
            right, up = self._sheet.tilts(oversampling)
        else:
            right = -fft.fftfreq(columns, self.layout.pitch_x_m / self.wavelength_m)
            up = fft.fftfreq(rows, self.layout.pitch_y_m / self.wavelength_m)
        return np.tile(right, rows), np.repeat(up, columns)

    def respond(self, rows: Complex, oversampling: int) -> Complex:
        """`rows @ wave` for each plane wave of the grid: (n, elements) -> (n, waves)."""
        if self._sheet:
            return self._sheet.respond(rows, oversampling)
        grid_rows, grid_columns = self.grid_shape(oversampling)
        across = fft.fft(rows.reshape(-1, *self.layout.shape), grid_columns, axis=2)
        return fft.fft(across, grid_rows, axis=1, overwrite_x=True).reshape(len(rows), -1)

    def superpose(self, amounts: Complex, oversampling: int) -> Complex:
        """The sum of the grid's conjugated plane waves, which is the adjoint of `respond`."""
        if self._sheet:
            return self._sheet.superpose(amounts, oversampling)
        rows, columns = self.layout.shape
        down = fft.ifft(amounts.reshape(-1, *self.grid_shape(oversampling)), axis=1, norm="forward")[:, :rows]
        return fft.ifft(down, axis=2, norm="forward")[:, :, :columns].reshape(len(amounts), -1)

    def plane_phase(self, tilt_right: Real, tilt_up: Real) -> Real:
        """Phase in radians of plane waves, (n, elements), from the top-left element as in `respond`."""
        path_m = np.outer(tilt_right, self.right_m - self.right_m[0]) + np.outer(tilt_up, self.up_m - self.up_m[0])
        return 2 * np.pi / self.wavelength_m * path_m

    def focus_phase(self, curvature_per_m: Real, flattening: Real | float = 1.0) -> Real:
        """Phase in radians, (n, elements), that antennas with this sum of 1 / distance add.

        An antenna off to one side sees the panel foreshortened, which scales the horizontal curvature by `flattening`:
        the squared cosine of its azimuth.
        """
        bowl_m = np.outer(curvature_per_m * flattening, self.right_m**2) + np.outer(curvature_per_m, self.up_m**2)
        return -np.pi / self.wavelength_m * bowl_m


def _tile_steps(layout: PanelLayout) -> Real:
    """(elements, tiles - 1), with 1 on each tile but the first."""
    steps = np.zeros((*layout.shape, len(layout.tile_blocks())))
    for index, block in enumerate(layout.tile_blocks()):
        steps[(*block, index)] = 1
    return steps.reshape(layout.size, -1)[:, 1:]
