"""What a device reports about itself, and the limits a transmitter is held to."""

from typing import Literal

import msgspec

from firmware_interface.errors import InputError
from firmware_interface.plain_numbers import make_fields_plain

Backend = Literal["simulated", "emulated", "hardware"]
BAND_EDGE_SLACK_HZ = 100
"""Read-backs differ from the request by a few hertz, which must not push a tuning at the band's edge out of it."""


class Range(msgspec.Struct, frozen=True):
    """The values that a setting may take, both ends included. A device rounds to `step`, unless that is 0."""

    low: float
    high: float
    step: float = 0.0

    def __post_init__(self) -> None:
        make_fields_plain(self)

    def check(self, value: float, what: str, remedy: str = "") -> float:
        """Return `value` as a float on the nearest step, or refuse it. `what` names the device, key and unit."""
        if not self.low <= value <= self.high:
            raise InputError(f"{what} = {value:g} is outside {self.low:g} to {self.high:g}. {remedy}".strip())
        return self.nearest(value)

    def nearest(self, value: float) -> float:
        """The valid value closest to `value`."""
        value = float(min(max(value, self.low), self.high))
        if not self.step:
            return value
        steps = min(round((value - self.low) / self.step), int((self.high - self.low) / self.step + 1e-9))
        return float(self.low + steps * self.step)


class DeviceInfo(msgspec.Struct, frozen=True):
    """A device's identity, which every run records. `backend` labels results, and never chooses behaviour."""

    model: str
    serial: str
    backend: Backend

    def __post_init__(self) -> None:
        # A user's class may give a number, with which no record could be read back.
        for name in ("model", "serial"):
            msgspec.structs.force_setattr(self, name, str(getattr(self, name)))


class RadioSettings(msgspec.Struct, frozen=True):
    """The tuning and the gain that a radio accepted, which may be rounded from those that it was asked for."""

    frequency_hz: float
    sample_rate_hz: float
    gain_db: float

    def __post_init__(self) -> None:
        make_fields_plain(self)


class RadioRanges(msgspec.Struct, frozen=True):
    """What a radio accepts now. The gain range depends on the band it is tuned to."""

    frequency_hz: Range
    sample_rate_hz: Range
    gain_db: Range


class TransmitLimits(msgspec.Struct, frozen=True):
    """What the rig file allows on the air."""

    max_gain_db: float = -10.0
    allowed_band_hz: tuple[float, float] = (5.15e9, 5.875e9)

    def within(self, other: "TransmitLimits") -> "TransmitLimits":
        """What both allow."""
        lows_hz, highs_hz = zip(self.allowed_band_hz, other.allowed_band_hz, strict=True)
        return TransmitLimits(min(self.max_gain_db, other.max_gain_db), (max(lows_hz), min(highs_hz)))

    def check_band(self, frequency_hz: float, sample_rate_hz: float) -> None:
        """Refuse a tuning at which any part of the sampled band lies outside the allowed one."""
        low_hz, high_hz = self.allowed_band_hz
        reach_hz = sample_rate_hz / 2 - BAND_EDGE_SLACK_HZ
        if not (low_hz <= frequency_hz - reach_hz and frequency_hz + reach_hz <= high_hz):
            raise InputError(
                f"{frequency_hz / 1e6:g} MHz ± {sample_rate_hz / 2e6:g} MHz is outside allowed_band_hz "
                f"({low_hz / 1e6:g} to {high_hz / 1e6:g} MHz). Tune inside it, or widen it in the rig file "
                "(and in a tx node's own) if you may transmit there."
            )
