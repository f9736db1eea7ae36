"""A rig file's `{ device = "serial", ... }`."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout
from firmware_interface.panel.plugin import load_plugin
from firmware_interface.tiles import TilePlace

Seconds = Annotated[float, msgspec.Meta(ge=0, le=60)]
Port = Annotated[str, msgspec.Meta(min_length=1)]
Reflections = tuple[tuple[float, float], ...]
MAX_CODE_BITS = 32

# Stored settings leave out a key that is None, so those of a single 1-bit panel say nothing of tiles or states.


class PanelDescription(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A controller that takes one frame per pattern: `prefix`, the elements, `terminator`.

    Each character of a text stands for one byte, so "\\u00aa" is 0xAA.
    """

    rows: int
    """The rows of the grid, which has at most 65,536 elements."""
    columns: int
    """The columns of the grid."""
    pitch_x_m: float
    """The distance from one column to the next."""
    pitch_y_m: float
    """The distance from one row to the next."""
    states: int | None = None
    """The states of each element, from 2 to 8. By default there are as many as `codes` or `reflections` has, or else 2.
    With more than two, a pattern holds whole numbers from 0."""
    codes: tuple[str, ...] | None = None
    """The bits of each state in the order sent, such as `["00", "01", "11", "10"]`, all of one length up to 32. By
    default a state is sent as its number in binary."""
    reflections: Reflections | None = None
    """Each state's measured `[dB, degrees]`. By default the phase advances in equal steps with the state's number, so
    give these if yours fall or are in another order."""

    baud: Annotated[int, msgspec.Meta(ge=50, le=20_000_000)] = 115_200
    """The speed of the serial line, which has 8 data bits."""
    parity: Literal["none", "even", "odd"] = "none"
    """The parity of the serial line."""
    stop_bits: Literal[1, 2] = 1
    """The stop bits of the serial line."""
    rtscts: bool = False
    """Whether the line uses RTS/CTS flow control."""

    prefix: str = ""
    """The text that is sent before the elements."""
    terminator: str = "\n"
    """The text that is sent after the elements."""
    payload: Literal["hex", "bits", "packed"] = "hex"
    """How the elements are sent: as hex digits, as the characters 0 and 1, or as packed bytes. Zeros fill the last
    byte."""
    separator: str = ""
    """The text between bits, or between pairs of hex digits."""
    bit_order: Literal["msb", "lsb"] = "msb"
    """Whether the first bit of each eight is the byte's most or least significant bit."""
    flip_horizontal: bool = False
    """Whether the elements are sent from the right."""
    flip_vertical: bool = False
    """Whether the elements are sent from the bottom."""
    transpose: bool = False
    """Whether the elements are sent column by column, after any flips."""
    invert: bool = False
    """Whether every bit of the elements is sent inverted."""

    ok_reply: str | None = None
    """The text in the controller's answer to a good pattern. Other output is ignored."""
    error_reply: str | None = None
    """The text in the controller's answer to a pattern that it refuses."""
    delay_s: Seconds | None = None
    """In place of `ok_reply`, for a controller that never replies: how long it needs once the frame has left."""
    settle_s: Seconds = 0.0
    """How long the elements need once the controller is done."""
    startup_s: Seconds = 0.0
    """How long to wait for a controller that restarts when its port opens, as most Arduinos do."""
    resync: str = ""
    """The text that makes the controller forget half a frame."""
    read_command: str | None = None
    """The command that reads the pattern back. Its reply is `read_prefix`, the elements and `terminator`."""
    read_prefix: str = ""
    """The text before the elements in the reply to `read_command`."""

    def __post_init__(self) -> None:
        codes, states = self.state_codes, self.layout.states
        is_binary = all(re.fullmatch(f"[01]{{1,{MAX_CODE_BITS}}}", code) for code in codes)
        if not (is_binary and len(codes) == len(set(codes)) == states and len(set(map(len, codes))) == 1):
            raise InputError(
                f"codes = {list(codes)} is not valid: give each of the {states} states a text of its own, all of "
                f'one length of 1 to {MAX_CODE_BITS} bits, such as "01"'
            )
        if bool(self.ok_reply) == (self.delay_s is not None):
            raise InputError(
                "give exactly one of ok_reply (what the controller answers to a pattern) "
                "and delay_s (how long one that never answers needs)"
            )
        if self.error_reply and not self.ok_reply:
            raise InputError("error_reply needs ok_reply: a controller described by delay_s is never listened to")
        if self.payload == "packed" and self.separator:
            raise InputError('separator applies to payload = "hex" or "bits", not to "packed": remove it')
        if self.payload == "bits" and self.bit_order == "lsb":
            raise InputError(
                'bit_order orders the bits of a byte, and payload = "bits" has no bytes: '
                "use flip_horizontal and flip_vertical to reverse the elements"
            )
        for key, text in msgspec.structs.asdict(self).items():
            if isinstance(text, str):
                _check_bytes(key, text)

    @property
    def layout(self) -> PanelLayout:
        listed = self.codes or self.reflections
        states = self.states
        if states is None:
            states = len(listed) if listed else 2
        return PanelLayout(self.rows, self.columns, self.pitch_x_m, self.pitch_y_m, states, self.reflections or ())

    @property
    def state_codes(self) -> tuple[str, ...]:
        layout = self.layout
        return self.codes or tuple(f"{state:0{layout.bits}b}" for state in range(layout.states))


class SerialTile(TilePlace, frozen=True, kw_only=True):
    """One of a surface's equal panels."""

    port: Port
    """The tile's serial port. On Linux, a name in `/dev/serial/by-id` stays with its panel when the numbers of `ttyUSB`
    change."""
    prefix: str | None = None
    """The tile's address, in place of the description's `prefix`. Described tiles with different addresses may share a
    port, if they have no `read_command`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_bytes("prefix", self.prefix or "")


class SerialPanelSettings(
    msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True, tag_field="device", tag="serial"
):
    """Where a panel is, and what it speaks."""

    port: Port | None = None
    """The serial port, such as `/dev/ttyUSB0` on Linux, `/dev/cu.usbserial-…` on macOS or `COM3` on Windows, or a
    pyserial URL such as `socket://host:port`. Give either this or `tiles`."""
    tiles: tuple[SerialTile, ...] | None = None
    """Several panels of one model that form one surface, in place of `port`."""
    model: str | PanelDescription = "opensourceris"
    """The controller: `"opensourceris"`, a table that describes it, or a plug-in class as `"module:Class"` or
    `"file.py:Class"`."""
    grid: PanelLayout | None = None
    """The `rows`, `columns`, `pitch_x_m` and `pitch_y_m` of OpenSourceRIS firmware on another grid than 16 × 16."""
    reflections: Reflections | None = None
    """Each state's measured `[dB, degrees]`, such as `[[-5.1, 0], [-1.8, 179]]`, in place of the model's."""
    timeout_s: Annotated[float, msgspec.Meta(ge=0.01, le=60)] = 0.5
    """How long the controller may take to answer, beyond the time the bytes need."""

    def __post_init__(self) -> None:
        if isinstance(self.model, str) and not self.is_opensourceris and ":" not in self.model:
            raise InputError(
                f'model = "{self.model}" is not known: use "opensourceris", a table that describes the panel, '
                'or a plug-in class such as "my_panel.py:MyPanel" (see docs/drivers.md)'
            )
        if self.grid and not self.is_opensourceris:
            raise InputError('grid applies only to model = "opensourceris": any other model states its own size')
        if self.grid and (self.grid.states != 2 or self.grid.tiles):
            raise InputError(
                "grid is one OpenSourceRIS panel, with 2 states: put tiles beside it, and describe a panel that has "
                "more states (see docs/drivers.md)"
            )
        if (self.port is None) == (self.tiles is None):
            raise InputError("give exactly one of port (for one panel) and tiles (each with its port and position_m)")
        self._check_addresses()
        if self.is_opensourceris or isinstance(self.model, PanelDescription):  # a plug-in's code runs only when needed
            self.layout  # noqa: B018  (checks the reflections and the tiles' places)

    def _check_addresses(self) -> None:
        tiles = self.tiles or ()
        description = self.model if isinstance(self.model, PanelDescription) else None
        if not description and any(tile.prefix is not None for tile in tiles):
            raise InputError("a tile's prefix applies only to a model that is described in the rig file: remove it")
        for port, indices in self.tiles_by_port().items():
            if len(indices) == 1:
                continue
            sharing = f"tiles {' and '.join(str(index + 1) for index in indices)} name one port, {port}"
            if not description:
                raise InputError(f"{sharing}: give each its own")
            prefixes = {tiles[index].prefix for index in indices}
            if None in prefixes or len(prefixes) < len(indices):
                raise InputError(f"{sharing}: give each its own port, or its own prefix as an address")
            if description.read_command:
                raise InputError(f"{sharing}, and read_command cannot say which of them it asks: remove it")

    def tiles_by_port(self) -> dict[str, list[int]]:
        """The indices in `tiles` that each port serves. A link to a port, as in /dev/serial/by-id, is that port."""
        spellings: dict[str, str] = {}
        served: dict[str, list[int]] = {}
        for index, tile in enumerate(self.tiles or ()):
            device = os.path.realpath(tile.port) if Path(tile.port).is_absolute() else tile.port
            served.setdefault(spellings.setdefault(device, tile.port), []).append(index)
        return served

    @property
    def ports(self) -> tuple[str, ...]:
        """Every port, once."""
        return tuple(self.tiles_by_port()) if self.port is None else (self.port,)

    @property
    def is_opensourceris(self) -> bool:
        return isinstance(self.model, str) and self.model.lower() == "opensourceris"

    @property
    def tile_layout(self) -> PanelLayout:
        """The layout of one panel of this model."""
        if isinstance(self.model, PanelDescription):
            layout = self.model.layout
        else:
            layout = (self.grid or PanelLayout()) if self.is_opensourceris else load_plugin(self.model).layout
        if self.reflections is None:
            return layout
        return msgspec.structs.replace(layout, reflections=self.reflections)

    @property
    def layout(self) -> PanelLayout:
        """The layout of the whole surface."""
        return self.tile_layout if self.tiles is None else self.tile_layout.tiled(self.tiles)


def _check_bytes(key: str, text: str) -> None:
    if any(ord(character) > 0xFF for character in text):
        raise InputError(f'{key} = "{text}" is not made of bytes: write each as "\\u0000" to "\\u00ff"')
