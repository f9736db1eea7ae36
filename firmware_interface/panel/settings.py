"""A rig file's `{ device = "serial", ... }`."""

from typing import Annotated, Literal

import msgspec

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout
from firmware_interface.panel.plugin import load_plugin

Seconds = Annotated[float, msgspec.Meta(ge=0, le=60)]


class PanelDescription(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A controller that takes one frame per pattern: `prefix`, the elements, `terminator`.

    Each character of a text stands for one byte, so "\\u00aa" is 0xAA.
    """

    rows: int
    columns: int
    pitch_x_m: float
    pitch_y_m: float

    baud: Annotated[int, msgspec.Meta(ge=50, le=20_000_000)] = 115_200
    parity: Literal["none", "even", "odd"] = "none"
    stop_bits: Literal[1, 2] = 1
    rtscts: bool = False

    prefix: str = ""
    terminator: str = "\n"
    payload: Literal["hex", "bits", "packed"] = "hex"
    separator: str = ""
    bit_order: Literal["msb", "lsb"] = "msb"
    """Whether the first element of each eight is the byte's most or least significant bit."""
    flip_horizontal: bool = False
    flip_vertical: bool = False
    transpose: bool = False
    """Send column after column, once any flips are done."""
    invert: bool = False

    ok_reply: str | None = None
    error_reply: str | None = None
    delay_s: Seconds | None = None
    """For a controller that never replies: how long it needs once the frame has left."""
    settle_s: Seconds = 0.0
    """How long the elements need once the controller is done."""
    startup_s: Seconds = 0.0
    """For a controller that restarts when its port opens, as most Arduinos do."""
    resync: str = ""
    """What makes the controller forget half a frame."""
    read_command: str | None = None
    read_prefix: str = ""
    """`read_command` is answered by `read_prefix`, the elements and `terminator`."""

    def __post_init__(self) -> None:
        self.layout  # noqa: B018  (checks size and pitch)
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
            if isinstance(text, str) and any(ord(character) > 0xFF for character in text):
                raise InputError(f'{key} = "{text}" is not made of bytes: write each as "\\u0000" to "\\u00ff"')

    @property
    def layout(self) -> PanelLayout:
        return PanelLayout(self.rows, self.columns, self.pitch_x_m, self.pitch_y_m)


class SerialPanelSettings(
    msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True, tag_field="device", tag="serial"
):
    """Where a panel is, and what it speaks."""

    port: Annotated[str, msgspec.Meta(min_length=1)]
    """A serial port, or a pyserial URL such as "socket://host:port"."""
    model: str | PanelDescription = "opensourceris"
    """"opensourceris", a description, or a plug-in class as "module:Class" or "file.py:Class"."""
    grid: PanelLayout | None = None
    """For OpenSourceRIS firmware that drives another grid than 16 x 16."""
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

    @property
    def is_opensourceris(self) -> bool:
        return isinstance(self.model, str) and self.model.lower() == "opensourceris"

    @property
    def layout(self) -> PanelLayout:
        if isinstance(self.model, PanelDescription):
            return self.model.layout
        return (self.grid or PanelLayout()) if self.is_opensourceris else load_plugin(self.model).layout
