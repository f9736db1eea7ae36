"""What a rig file may name as each kind of device."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from firmware_interface.layout import PanelLayout
from firmware_interface.panel.settings import SerialPanelSettings
from firmware_interface.pluto.settings import PlutoSettings
from firmware_interface.radio_keys import RadioKeys
from firmware_interface.tiles import TilePlace
from testbed.rig.nodes.addresses import is_loopback

OWN_CLASS = "file.py:class"
"""The tag of a user's class, as errors list it among the valid devices."""


class ChoiceSection(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag_field="device"):
    """The base of the choices that are no radio."""


class NoDevice(ChoiceSection, frozen=True, tag="none"):
    """In place of tx, rx or the panel."""


class SimulatedRadioSettings(RadioKeys, frozen=True, tag_field="device", tag="sim"):
    """A radio whose properties are in `[sim]`."""


class EmulatedRadioSettings(SimulatedRadioSettings, frozen=True, tag="emulated"):
    """The same, behind the real driver."""


class SimulatedPanelSettings(ChoiceSection, frozen=True, tag="sim"):
    """The size is that of one tile."""

    rows: int = 16
    """The rows of one tile. A panel has up to 65,536 elements."""
    columns: int = 16
    """The columns of one tile."""
    pitch_x_m: float = 0.020
    """The distance from one column to the next."""
    pitch_y_m: float = 0.013
    """The distance from one row to the next."""
    states: int | None = None
    """The states of each element, from 2 to 8. By default there are as many as `reflections` has, or else 2."""
    reflections: tuple[tuple[float, float], ...] | None = None
    """Each state's measured `[dB, degrees]`. Without them, algorithms take the states to be equal steps of phase."""
    tiles: tuple[TilePlace, ...] | None = None
    """The places of up to 64 equal panels that form one surface. By default there is one."""

    def __post_init__(self) -> None:
        self.layout  # noqa: B018  (checks every key)

    @property
    def layout(self) -> PanelLayout:
        states = (len(self.reflections) if self.reflections else 2) if self.states is None else self.states
        tile = PanelLayout(self.rows, self.columns, self.pitch_x_m, self.pitch_y_m, states, self.reflections or ())
        return tile if self.tiles is None else tile.tiled(self.tiles)


class EmulatedPanelSettings(SimulatedPanelSettings, frozen=True, tag="emulated"):
    """The same, behind the real driver."""


class SimulatedInstrument(ChoiceSection, frozen=True, tag="sim"):
    """One of `sim.instruments.MODELS`. It serves a simulated and an emulated rig alike."""

    model: str | None = None
    """Which instrument is simulated. By default it is the one that has this instrument's name."""
    options: dict[str, Any] = {}
    """The table's other keys, which are passed to the model's constructor."""


class RemoteDevice(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag_field="device", tag="node"):
    """A device that `ris-testbed node` hosts."""

    node: str
    """The address of the node that hosts the device, as `tcp://host:port`."""
    keys: str | None = None
    """The coordinator's folder from `ris-testbed keys`, for a node that listens on a network."""

    def __post_init__(self) -> None:
        is_loopback(self.node)  # checks the address's form


class RemoteRadioSettings(RemoteDevice, frozen=True, tag="node"):
    """A converter belongs in the node's own rig file, since the node keeps to limits of its own."""

    position_m: tuple[float, float, float] | None = None
    """The position of a named radio's antenna. Those of tx and rx are in `[bench]`."""
    gain_db: float | None = None
    """The gain that a named radio's measurements start from, by default the rig's `tx_gain_db` or `rx_gain_db`."""
    max_gain_db: float | None = None
    """A named transmitter's own ceiling, by default the rig's `max_tx_gain_db`."""


class OwnDevice(ChoiceSection, frozen=True, tag=OWN_CLASS):
    """A class of the user's, and the keyword arguments of its constructor."""

    reference: Annotated[str, Meta(pattern=".:.")]
    """The class, as the table's `device` names it."""
    options: dict[str, Any] = {}
    """The table's other keys, which are passed to the class's constructor."""


class OwnRadio(RadioKeys, frozen=True, kw_only=True, tag_field="device", tag=OWN_CLASS):
    reference: Annotated[str, Meta(pattern=".:.")]
    """The class, as the table's `device` names it."""
    options: dict[str, Any] = msgspec.field(default_factory=dict)
    """The table's other keys, which are passed to the class's constructor."""


RadioChoice = SimulatedRadioSettings | EmulatedRadioSettings | PlutoSettings | RemoteRadioSettings | OwnRadio
PanelChoice = SimulatedPanelSettings | EmulatedPanelSettings | SerialPanelSettings | RemoteDevice | OwnDevice
InstrumentChoice = SimulatedInstrument | RemoteDevice | OwnDevice
DeviceChoice = RadioChoice | PanelChoice | InstrumentChoice


def tag_of(device: DeviceChoice) -> str:
    return str(device.__struct_config__.tag)


def radio_keys_of(radio: RadioChoice) -> RadioKeys:
    return RadioKeys(**{key: getattr(radio, key, None) for key in RadioKeys.__struct_fields__})
