"""Where a panel's elements and the antennas are. Coordinates are (right, up, out) from the panel's centre."""

import re
from collections.abc import Sequence
from numbers import Integral
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_interface.errors import InputError, check_whole_number
from firmware_interface.plain_numbers import make_fields_plain
from firmware_interface.tiles import Position, Tile, TilePlace, arrange, check_mosaic, finite_array, rotation_matrix

SPEED_OF_LIGHT_M_S = 299_792_458.0
MAX_ELEMENTS = 65_536
FIT_TOLERANCE = 0.002
"""The share by which two carriers or pitches may differ and count as equal. At 5.53 GHz it is 11 MHz, which turns a
beam by about 0.1°."""

MAX_STATES = 8
REFLECTION_DB = (-200.0, 40.0)
"""The levels that a state may have, from an absorbing state to an amplifying one."""
PLACE_TOLERANCE_M, ANGLE_TOLERANCE_DEG = 0.001, 0.1

Pattern = NDArray[Any]
"""Element states (rows, columns) as seen from the front, [0, 0] top-left: bool with two states, where True is ON, and
int8 from 0 with more."""


def wavelength_m(frequency_hz: float) -> float:
    if not 1e7 <= frequency_hz <= 1e12:
        raise InputError(f"frequency_hz = {frequency_hz:g} is outside 1e7 to 1e12: give the carrier in hertz")
    return SPEED_OF_LIGHT_M_S / float(frequency_hz)


class PanelLayout(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A grid of elements with 2 to 8 `states`. The default is the OpenSourceRIS panel, 16 x 16 at 20 x 13 mm.

    `reflections` may give each state's measured (dB, degrees). `tiled` makes a surface of several such panels.
    """

    # A field with a factory is always stored. The later ones are left out at their defaults, so the digest of a
    # stored 1-bit panel is the one that it has always had.
    rows: int = msgspec.field(default_factory=lambda: 16)
    columns: int = msgspec.field(default_factory=lambda: 16)
    pitch_x_m: float = msgspec.field(default_factory=lambda: 0.020)
    pitch_y_m: float = msgspec.field(default_factory=lambda: 0.013)
    states: int = 2
    reflections: tuple[tuple[float, float], ...] = ()
    tiles: tuple[Tile, ...] = ()
    """Empty for a single panel at the origin."""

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
        check_whole_number("states", self.states, 2, MAX_STATES)
        if self.reflections:
            msgspec.structs.force_setattr(self, "reflections", _checked_reflections(self.reflections, self.states))
        if self.tiles:
            check_mosaic(self.tiles, self.shape)

    def __str__(self) -> str:
        rows, columns = self.tile_shape
        grid = f"{rows} x {columns} at a pitch of {1e3 * self.pitch_x_m:g} x {1e3 * self.pitch_y_m:g} mm"
        if self.tiles:
            grid = f"{len(self.tiles)} tile{'s' if len(self.tiles) > 1 else ''} of {grid}"
        return grid if self.states == 2 else f"{grid} with {self.states} states"

    def tiled(self, places: Sequence[TilePlace]) -> "PanelLayout":
        """A surface with one such panel at each of `places`. Its pattern is the tiles' patterns as one picture."""
        if self.tiles:
            raise InputError("this layout already has tiles: tile its `tile_layout`, with every tile's place")
        tiles = arrange(places, self.shape, (self.columns * self.pitch_x_m, self.rows * self.pitch_y_m))
        rows = self.rows + max(tile.first_row for tile in tiles)
        columns = self.columns + max(tile.first_column for tile in tiles)
        return msgspec.structs.replace(self, rows=rows, columns=columns, tiles=tiles)

    @property
    def tile_shape(self) -> tuple[int, int]:
        last_row = max((tile.first_row for tile in self.tiles), default=0)
        last_column = max((tile.first_column for tile in self.tiles), default=0)
        return self.rows - last_row, self.columns - last_column

    @property
    def tile_layout(self) -> "PanelLayout":
        """The layout of one tile by itself."""
        rows, columns = self.tile_shape
        return msgspec.structs.replace(self, rows=rows, columns=columns, tiles=())

    def tile_blocks(self) -> list[tuple[slice, slice]]:
        """`pattern[block]` is what each tile shows, as seen from its own front. A single panel is one tile."""
        rows, columns = self.tile_shape
        corners = [(tile.first_row, tile.first_column) for tile in self.tiles] or [(0, 0)]
        return [(slice(row, row + rows), slice(column, column + columns)) for row, column in corners]

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    @property
    def size(self) -> int:
        return self.rows * self.columns

    def element_positions_m(self) -> NDArray[np.float64]:
        """Element centres, (rows * columns, 3), in the order of `pattern.ravel()`."""
        if self.tiles:
            own_m = self.tile_layout.element_positions_m().reshape(*self.tile_shape, 3)
            return self._by_tile(
                [own_m @ rotation_matrix(tile.rotation_deg).T + tile.position_m for tile in self.tiles]
            )
        row, column = np.divmod(np.arange(self.size), self.columns)
        right_m = (column - (self.columns - 1) / 2) * self.pitch_x_m
        up_m = ((self.rows - 1) / 2 - row) * self.pitch_y_m
        return np.column_stack([right_m, up_m, np.zeros(self.size)])

    def aperture_m(self) -> tuple[float, float]:
        """Width and height as seen from the front, with any gaps between tiles."""
        if not self.tiles:
            return self.columns * self.pitch_x_m, self.rows * self.pitch_y_m
        width_m, height_m, _ = np.ptp(self.element_positions_m(), axis=0).tolist()
        return width_m + self.pitch_x_m, height_m + self.pitch_y_m

    def element_normals(self) -> NDArray[np.float64]:
        """The unit vector that each element faces, (rows * columns, 3)."""
        rotations_deg = [tile.rotation_deg for tile in self.tiles] or [(0.0, 0.0, 0.0)]
        return self._by_tile([rotation_matrix(rotation_deg)[:, 2] for rotation_deg in rotations_deg])

    def _by_tile(self, vectors: list[NDArray[np.float64]]) -> NDArray[np.float64]:
        whole = np.empty((*self.shape, 3))
        for block, tile_vectors in zip(self.tile_blocks(), vectors, strict=True):
            whole[block] = tile_vectors
        return whole.reshape(-1, 3)

    def state_reflections(self) -> NDArray[np.complex128]:
        """(states,): those measured, or else nominal ones, which start at -1 and advance by equal steps of phase."""
        if self.reflections:
            levels_db, phases_deg = np.transpose(self.reflections)
            return 10 ** (levels_db / 20) * np.exp(1j * np.radians(phases_deg))
        return -np.exp(2j * np.pi * np.arange(self.states) / self.states)

    @property
    def bits(self) -> int:
        """The bits that one element takes in the hex notation."""
        return (self.states - 1).bit_length()

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of a pattern's entries: bool with two states, and int8 with more."""
        return np.dtype(bool if self.states == 2 else np.int8)

    def random_pattern(self, rng: np.random.Generator) -> Pattern:
        """Each element in any state, with equal chances."""
        return self.random_patterns(rng, 1)[0]

    def random_patterns(self, rng: np.random.Generator, count: int) -> Pattern:
        """`count` patterns like those of `random_pattern`, as (count, rows, columns)."""
        draws = rng.random((count, *self.shape))
        return draws < 0.5 if self.states == 2 else (draws * self.states).astype(self.dtype)

    def plain_reflector(self) -> Pattern:
        """All OFF, which is state 0: the pattern against which gains are stated."""
        return np.zeros(self.shape, self.dtype)

    def check_pattern(self, pattern: ArrayLike) -> Pattern:
        """Return a copy of `pattern` as `dtype`, refusing another shape and values that are no state."""
        states = np.asarray(pattern)
        if states.shape != self.shape:
            raise InputError(
                f"the pattern has shape {states.shape}, but the panel needs (rows, columns) = {self.shape}"
            )
        if states.dtype != bool and not np.isin(states, range(self.states)).all():
            if self.states == 2:
                raise InputError("a pattern holds only False and True, or 0 and 1; for ±1 states pass `states > 0`")
            raise InputError(f"a pattern for this panel holds only the whole numbers 0 to {self.states - 1}")
        if states.dtype == bool and self.states > 2:
            raise InputError(
                f"this panel has {self.states} states, so False and True are ambiguous: give whole numbers, such as "
                f"`pattern * {self.states // 2}` for the state furthest from OFF"
            )
        return states.astype(self.dtype)

    def pattern_to_hex(self, pattern: Pattern) -> str:
        """Row after row from the top left, `bits` to an element and the most significant first.

        With one bit, this is the OpenSourceRIS panel's own notation.
        """
        bits = pattern if self.states == 2 else np.asarray(pattern)[..., None] >> np.arange(self.bits)[::-1] & 1
        return "0x" + np.packbits(bits).tobytes().hex()[: self._hex_digits].upper()

    def pattern_from_hex(self, text: str) -> Pattern:
        """The inverse of `pattern_to_hex`."""
        digits = self._hex_digits
        if not re.fullmatch(f"0x[0-9a-f]{{{digits}}}", text, re.IGNORECASE):
            raise InputError(f"{text[:20]}... is not a pattern for this panel: give 0x and {digits} hex digits")
        packed = np.frombuffer(bytes.fromhex(text[2:] + "0" * (digits % 2)), np.uint8)
        bits = np.unpackbits(packed, count=self.size * self.bits).reshape(*self.shape, self.bits)
        if self.states == 2:
            return bits[..., 0].astype(bool)
        return self.check_pattern(bits @ (1 << np.arange(self.bits)[::-1]))

    @property
    def _hex_digits(self) -> int:
        return -(-self.size * self.bits // 4)


def _checked_reflections(reflections: object, states: int) -> tuple[tuple[float, float], ...]:
    if (pairs := finite_array(reflections, (states, 2))) is None:
        raise InputError(f"reflections needs one [dB, degrees] pair for each of the {states} states")
    low_db, high_db = REFLECTION_DB
    if not low_db <= pairs[:, 0].min() <= pairs[:, 0].max() <= high_db:
        raise InputError(
            f"reflections = {pairs.tolist()} has a level outside {low_db:g} to {high_db:g} dB: "
            "each pair is [dB, degrees], in that order"
        )
    if len({(level_db, phase_deg % 360) for level_db, phase_deg in pairs.tolist()}) == 1:
        raise InputError("reflections are all the same, so no pattern would change anything: give each state's own")
    return tuple((level_db, phase_deg) for level_db, phase_deg in pairs.tolist())


def check_same_panel(own: PanelLayout, layout: PanelLayout, what: str) -> None:
    """Refuse a `layout` other than the one that `what` was made for."""
    # The pitch along an axis with a single element means nothing.
    pitch_errors = (
        abs(layout.pitch_x_m / own.pitch_x_m - 1) if layout.columns > 1 else 0.0,
        abs(layout.pitch_y_m / own.pitch_y_m - 1) if layout.rows > 1 else 0.0,
    )
    sizes = {(one.shape, one.tile_shape, one.states, bool(one.tiles)) for one in (own, layout)}
    if len(sizes) > 1 or max(pitch_errors) > FIT_TOLERANCE:
        raise InputError(f"{what} was made for another panel, {own}, not {layout}: make one for this panel")
    by_block = attrgetter("first_row", "first_column")
    for then, now in zip(sorted(own.tiles, key=by_block), sorted(layout.tiles, key=by_block), strict=True):
        moved = not np.allclose(then.position_m, now.position_m, rtol=0, atol=PLACE_TOLERANCE_M)
        turn = rotation_matrix(then.rotation_deg) - rotation_matrix(now.rotation_deg)
        if moved or abs(turn).max() > np.radians(ANGLE_TOLERANCE_DEG):
            raise InputError(
                f"{what} was made with a tile at {list(then.position_m)}, turned by {list(then.rotation_deg)}, which "
                f"is now at {list(now.position_m)}, turned by {list(now.rotation_deg)}: make one for this surface"
            )


def check_in_front(key: str, position_m: Position) -> None:
    if not (np.isfinite(position_m).all() and position_m[2] > 0):
        raise InputError(
            f"{key} = {list(position_m)} is not in front of the panel: "
            "give [right, up, out] in metres, with out above 0"
        )


class BenchGeometry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Antenna positions as a tape measure gives them: the rig file's `[bench]`, which algorithms may use."""

    tx_m: Position
    """The position of the transmitter's antenna, as `[right, up, out]` from the panel's centre."""
    rx_m: Position
    """The position of the receiver's antenna, as `[right, up, out]` from the panel's centre."""

    def __post_init__(self) -> None:
        make_fields_plain(self)
        check_in_front("tx_m", self.tx_m)
        check_in_front("rx_m", self.rx_m)

    def __str__(self) -> str:
        return f"tx_m = {list(self.tx_m)} and rx_m = {list(self.rx_m)}"
