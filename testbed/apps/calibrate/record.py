"""What a calibration's folder and a twin's store, from which their reports are drawn."""

from typing import Any

import msgspec

from calibration.profile import Profile, Setup
from testbed.measure import Tally

PROFILE_FILE = "profile.json"
TWIN_RIG_FILE, CORRECTED_RIG_FILE = "twin.toml", "twin-corrected.toml"
MOST_COST_DB = 15.0


class Trial(msgspec.Struct, frozen=True):
    """64-QAM across the rig, in one state of its calibration."""

    label: str
    tx_gain_db: float
    rx_gain_db: float
    tally: Tally
    symbols: list[tuple[float, float]]
    """Some of those received, for showing."""

    def __str__(self) -> str:
        tally = self.tally
        low, high = tally.ser_interval
        found = f"Es/N0 {tally.esn0_db:.1f} dB" if tally.frames_found else "no frame found"
        return (
            f"SER {tally.ser:.1e} ({low:.1e} to {high:.1e}), {found}, {tally.frames_lost} of {tally.frames_sent} "
            f"frames lost, at gains {self.tx_gain_db:g} and {self.rx_gain_db:g} dB"
        )


class CalibrationRecord(msgspec.Struct, kw_only=True):
    routines: list[str]
    """Those that have ended in this folder. The profile may keep others from an earlier calibration."""
    seed: int
    rig: dict[str, Any]
    """`Rig.describe`."""
    profile: Profile
    """As measured. A later calibration replaces the folder's profile.json, if a rig file names that."""
    trials: list[Trial] = []
    radio: str | None = None
    """The named radio or analyser that was measured, if not the rig's main devices."""
    left_out: dict[str, str] = {}
    """The reason for each routine or radio that was not measured."""


class Cost(msgspec.Struct, frozen=True):
    cause: str
    cost_db: float | None
    """The extra Es/N0 that reaches the target. None if `MOST_COST_DB` more does not: the errors have a floor."""

    def __str__(self) -> str:
        if self.cost_db is None:
            return f"over {MOST_COST_DB:g} dB: an error floor"
        return f"{self.cost_db:z.1f} dB"


class Costs(msgspec.Struct, frozen=True):
    scheme: str
    ser: float
    ideal_esn0_db: float
    """What the modem needs with ideal radios."""
    alone: list[Cost]
    together: list[Cost]

    @property
    def every(self) -> list[Cost]:
        return [*self.alone, *self.together]


class TwinRecord(msgspec.Struct, kw_only=True):
    profile_sha256: str
    setup: Setup
    seed: int
    costs: Costs | None = None
    notes: list[str] = []
    """Where the twin falls short of its bench."""
