"""Where a panel's elements and the antennas are. Coordinates are (right, up, out) from the panel's centre."""

import re
from numbers import Integral

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_interface.errors import InputError
from firmware_interface.plain_numbers import make_fields_plain

SPEED_OF_LIGHT_M_S = 299_792_458.0
MAX_ELEMENTS = 65_536
FIT_TOLERANCE = 0.002
"""Of carrier and pitch. It is 11 MHz at 5.53 GHz, which turns a beam by about 0.1°."""

Pattern = NDArray[np.bool_]
"""Element states, bool (rows, columns), as seen from the front: [0, 0] is top-left and True is ON."""

Position = tuple[float, float, float]


def wavelength_m(frequency_hz: float) -> float:
    if not 1e7 <= frequency_hz <= 1e12:
        raise InputError(f"frequency_hz = {frequency_hz:g} is outside 1e7 to 1e12: give the carrier in hertz")
    return SPEED_OF_LIGHT_M_S / float(frequency_hz)


class PanelLayout(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A rectangular grid of elements. The default is the OpenSourceRIS panel."""

    rows: int = 16
    columns: int = 16
    pitch_x_m: float = 0.020
    pitch_y_m: float = 0.013

    def __post_init__(self) -> None:
        make_fields_plain(self)
        if not all(isinstance(n, Integral) and n >= 1 for n in self.shape) or self.size > MAX_ELEMENTS:
            raise InputError(
                f"a panel of {self.rows} rows and {self.columns} columns is not possible: "
                f"use whole numbers from 1, with at most {MAX_ELEMENTS} elements"
            )
        if not (0 < self.pitch_x_m <= 1 and 0 < self.pitch_y_m <= 1):
            raise InputError(
                f"pitch_x_m = {self.pitch_x_m} and pitch_y_m = {self.pitch_y_m} must be above 0 and at most 1: "
                "they are in metres"
            )

    def __str__(self) -> str:
        return f"{self.rows} x {self.columns} at a pitch of {1e3 * self.pitch_x_m:g} x {1e3 * self.pitch_y_m:g} mm"

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    @property
    def size(self) -> int:
        return self.rows * self.columns

    def element_positions_m(self) -> NDArray[np.float64]:
        """Element centres, (rows * columns, 3), in the order of `pattern.ravel()`."""
        row, column = np.divmod(np.arange(self.size), self.columns)
        right_m = (column - (self.columns - 1) / 2) * self.pitch_x_m
        up_m = ((self.rows - 1) / 2 - row) * self.pitch_y_m
        return np.column_stack([right_m, up_m, np.zeros(self.size)])

    def plain_reflector(self) -> Pattern:
        """The all-OFF pattern, against which gains are stated."""
        return np.zeros(self.shape, bool)

    def check_pattern(self, pattern: ArrayLike) -> Pattern:
        """Return a bool copy of `pattern`, refusing another shape and values other than 0 and 1."""
        states = np.asarray(pattern)
        if states.shape != self.shape:
            raise InputError(
                f"the pattern has shape {states.shape}, but the panel needs (rows, columns) = {self.shape}"
            )
        if states.dtype != bool and not np.isin(states, (0, 1)).all():
            raise InputError("a pattern holds only False and True, or 0 and 1; for ±1 states pass `states > 0`")
        return states.astype(bool)

    def pattern_from_hex(self, text: str) -> Pattern:
        """The inverse of `pattern_to_hex`."""
        digits = -(-self.size // 4)
        if not re.fullmatch(f"0x[0-9a-f]{{{digits}}}", text, re.IGNORECASE):
            raise InputError(f"{text[:20]}... is not a pattern for this panel: give 0x and {digits} hex digits")
        packed = np.frombuffer(bytes.fromhex(text[2:] + "0" * (digits % 2)), np.uint8)
        return np.unpackbits(packed, count=self.size).astype(bool).reshape(self.shape)


def check_same_panel(own: PanelLayout, layout: PanelLayout, what: str) -> None:
    """Refuse a `layout` other than the one that `what` was made for."""
    # The pitch along an axis with a single element means nothing.
    pitch_errors = (
        abs(layout.pitch_x_m / own.pitch_x_m - 1) * (layout.columns > 1),
        abs(layout.pitch_y_m / own.pitch_y_m - 1) * (layout.rows > 1),
    )
    if layout.shape != own.shape or max(pitch_errors) > FIT_TOLERANCE:
        raise InputError(f"{what} was made for another panel, {own}, not {layout}: make one for this panel")


def pattern_to_hex(pattern: Pattern) -> str:
    """Row after row, the top-left element as the most significant bit: the OpenSourceRIS panel's own notation."""
    return "0x" + np.packbits(pattern).tobytes().hex()[: -(-pattern.size // 4)].upper()


class BenchGeometry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Antenna positions as a tape measure gives them: the rig file's `[bench]`, which algorithms may use."""

    tx_m: Position
    rx_m: Position

    def __post_init__(self) -> None:
        make_fields_plain(self)
        for key, position_m in (("tx_m", self.tx_m), ("rx_m", self.rx_m)):
            if not (np.isfinite(position_m).all() and position_m[2] > 0):
                raise InputError(
                    f"{key} = {list(position_m)} is not in front of the panel: "
                    "give [right, up, out] in metres, with out above 0"
                )

    def __str__(self) -> str:
        return f"tx_m = {list(self.tx_m)} and rx_m = {list(self.rx_m)}"
