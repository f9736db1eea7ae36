"""What a rig file may say of any radio, whatever its kind: its place, its gains and its frequency converter."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from firmware_interface.errors import InputError
from firmware_interface.layout import check_in_front
from firmware_interface.settings import Range, TransmitLimits
from firmware_interface.tiles import Position

Gain = Annotated[float, Meta(ge=-200, le=200)]


class Converter(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A mixer between a radio and its antenna. The lower sideband mirrors the spectrum."""

    lo_hz: Annotated[float, Meta(ge=1e6, le=1e12)]
    """The frequency that mixes, after any multiplier."""
    sideband: Literal["upper", "lower"] = "upper"
    """The sideband that is on the air. The lower one mirrors the spectrum, and the rig mirrors it back."""

    @property
    def mirrors(self) -> bool:
        return self.sideband == "lower"

    def on_air_hz(self, radio_hz: float) -> float:
        return self.lo_hz - radio_hz if self.mirrors else self.lo_hz + radio_hz

    def radio_hz(self, on_air_hz: float) -> float:
        return self.lo_hz - on_air_hz if self.mirrors else on_air_hz - self.lo_hz

    def on_air_range(self, radio_hz: Range) -> Range:
        low_hz, high_hz = sorted(map(self.on_air_hz, (radio_hz.low, radio_hz.high)))
        return Range(max(low_hz, 0.0), high_hz, radio_hz.step)


class RadioKeys(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """The base of every radio's table."""

    position_m: Position | None = None
    """The position of a named radio's antenna, which a simulated one needs. Those of tx and rx are in `[bench]`."""
    gain_db: Gain | None = None
    """The gain that a named radio's measurements start from, by default the rig's `tx_gain_db` or `rx_gain_db`."""
    max_gain_db: Gain | None = None
    """A named transmitter's own ceiling, by default the rig's `max_tx_gain_db`."""
    converter: Converter | None = None
    """A mixer between the radio and its antenna. The rig's frequencies are then those on the air."""

    def __post_init__(self) -> None:
        if self.position_m is not None:
            check_in_front("position_m", self.position_m)

    def radio_hz(self, on_air_hz: float) -> float:
        """What the radio itself is tuned to, for this carrier."""
        if self.converter is None:
            return on_air_hz
        if (radio_hz := self.converter.radio_hz(on_air_hz)) <= 0:
            other = "upper" if self.converter.mirrors else "lower"
            raise InputError(
                f"{on_air_hz / 1e9:g} GHz is not in the {self.converter.sideband} sideband of a converter with lo_hz = "
                f'{self.converter.lo_hz / 1e9:g} GHz: give the carrier on the air, or sideband = "{other}"'
            )
        return radio_hz

    def radio_limits(self, on_air: TransmitLimits) -> TransmitLimits:
        """The rig's limits for this transmitter, in the frequencies that the radio itself is tuned to."""
        edges_hz = map(self.converter.radio_hz, on_air.allowed_band_hz) if self.converter else on_air.allowed_band_hz
        low_hz, high_hz = sorted(edges_hz)
        return TransmitLimits(on_air.max_gain_db if self.max_gain_db is None else self.max_gain_db, (low_hz, high_hz))
