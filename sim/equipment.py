"""What a rig file puts on a simulated bench, and whether its `[sim]` table fits that. Nothing here needs a compiler."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout
from firmware_interface.radio_keys import RadioKeys
from sim.settings import SimSettings

ONE_TRANSMITTER: Mapping[str, RadioKeys] = MappingProxyType({"tx": RadioKeys()})
ONE_RECEIVER: Mapping[str, RadioKeys] = MappingProxyType({"rx": RadioKeys()})
MAIN_PAIR = ("tx", "rx")


@dataclass(frozen=True)
class Equipment:
    """The simulated or emulated devices of a rig. The default is that of the built-in rig "sim"."""

    layout: PanelLayout | None = field(default_factory=PanelLayout)
    transmitters: Mapping[str, RadioKeys] = field(default_factory=lambda: ONE_TRANSMITTER)
    receivers: Mapping[str, RadioKeys] = field(default_factory=lambda: ONE_RECEIVER)
    frequency_hz: float = 5.53e9
    """The carrier on the air."""
    has_instruments: bool = False
    """Whether the rig has any instrument, since that may be an analyser."""

    def check(self, settings: SimSettings) -> None:
        """Refuse a table for a radio that is not there, and a named radio that the channel cannot place."""
        for kind, radios, tables, main in (
            ("transmitters", self.transmitters, settings.transmitters, "tx"),
            ("receivers", self.receivers, settings.receivers, "rx"),
        ):
            named = [name for name in radios if name != main]
            for name in tables:
                if name == main:
                    raise InputError(f"[sim.{kind}.{main}] is not the table of {main}: write [sim.{main}]")
                if name not in named:
                    raise InputError(
                        f"[sim.{kind}.{name}] names no simulated radio: add [{kind}.{name}] to the rig file, or "
                        f"correct the name (its named {kind} are: {', '.join(named) or 'none'})"
                    )
            for name in named:
                is_placed = radios[name].position_m or (name in tables and tables[name].position_m)
                is_on_mast = kind == "transmitters" and settings.channel.at_panel
                _check_named_radio(settings, f"{kind}.{name}", bool(is_placed) or is_on_mast)


def _check_named_radio(settings: SimSettings, table: str, is_placed: bool) -> None:
    channel = settings.without().channel
    if channel.is_stated:
        raise InputError(
            f"[{table}] cannot be simulated: [sim.channel] states the channel between tx and rx alone, as a twin's "
            "does. Remove that radio, or the stated channel."
        )
    if channel.has_geometry and not is_placed:
        raise InputError(
            f"[{table}] has no place on the simulated bench: give it position_m = [right, up, out] in metres, "
            f"there or in [sim.{table}]"
        )
