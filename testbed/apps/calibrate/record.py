"""What a calibration's folder and a twin's store, from which their reports are drawn."""

import math
from typing import Any

import msgspec
from msgspec.structs import replace

from calibration.profile import Profile, Setup
from testbed.measure import Tally

PROFILE_FILE = "profile.json"
TWIN_RIG_FILE, CORRECTED_RIG_FILE = "twin.toml", "twin-corrected.toml"
MOST_COST_DB = 15.0
COST_RESOLUTION_DB = 0.1


class LinkTrial(msgspec.Struct, frozen=True):
    """64-QAM across the rig, in one state of its calibration."""

    label: str
    tx_gain_db: float
    rx_gain_db: float
    tally: Tally
    symbols: list[tuple[float, float]]
    """Some of the received symbols, as (I, Q), for the constellation figure."""

    def __str__(self) -> str:
        tally = self.tally
        low, high = tally.ser_interval
        found = f"Es/N0 {tally.esn0_db:z.1f} dB" if tally.frames_found else "no frame found"
        return (
            f"SER {tally.ser:.1e} ({low:.1e} to {high:.1e}), {found}, {tally.frames_lost} of {tally.frames_sent} "
            f"frames lost, at gains {self.tx_gain_db:g} and {self.rx_gain_db:g} dB"
        )


class CalibrationRecord(msgspec.Struct, kw_only=True):
    routines: list[str]
    """Those that have ended in this folder. The profile may keep others from an earlier calibration."""
    seed: int
    rig: dict[str, Any]
    """What `Rig.describe` gave."""
    profile: Profile
    """As measured. A later calibration replaces the folder's profile.json, if a rig file names that."""
    trials: list[LinkTrial] = []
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
    """The first is all of `alone` at once."""
    advised_tx_gain_db: float | None = None
    """The tx gain at which the last of `together` was found."""

    @property
    def every(self) -> list[Cost]:
        return [*self.alone, *self.together]

    @property
    def adding_up(self) -> list[Cost]:
        """As `every`, with what the single costs, as they are shown, leave of the cost of all."""
        shown_db = [round(cost.cost_db, 1) for cost in (self.together[0], *self.alone) if cost.cost_db is not None]
        if len(shown_db) <= len(self.alone):  # one is an error floor
            return self.every
        rest = Cost("Their interplay, and rounding", round(shown_db[0] - sum(shown_db[1:]), 1))
        return [*self.alone, rest, *self.together]

    @property
    def finding(self) -> str:
        worst = max(self.alone, key=lambda cost: math.inf if cost.cost_db is None else cost.cost_db)
        is_clear = worst.cost_db is None or worst.cost_db > COST_RESOLUTION_DB
        return (
            f"This bench's impairments cost {self.scheme} {self.together[0]}, and {self.together[1]} with the profile. "
            + (f"The largest part is {worst.cause}, at {worst}. " if is_clear else "")
            + f"Ideal radios need an Es/N0 of {self.ideal_esn0_db:z.1f} dB for a symbol error rate of {self.ser:g}."
        )

    def reconciled(self) -> "Costs":
        """Counted errors scatter, so a cost may come out just below zero, or just above that of all. It is put there.

        One that lies further out is a real effect, and is kept.
        """
        together = [_just_inside(cost, math.inf) for cost in self.together]
        all_db = math.inf if together[0].cost_db is None else together[0].cost_db
        return replace(self, alone=[_just_inside(cost, all_db) for cost in self.alone], together=together)


def _just_inside(cost: Cost, most_db: float) -> Cost:
    if cost.cost_db is None:
        return cost
    inside_db = max(min(cost.cost_db, most_db), 0.0)
    return Cost(cost.cause, inside_db) if abs(inside_db - cost.cost_db) <= 2 * COST_RESOLUTION_DB else cost


class TwinRecord(msgspec.Struct, kw_only=True):
    profile_sha256: str
    setup: Setup
    seed: int
    costs: Costs | None = None
    notes: list[str] = []
    """Where the twin falls short of its bench."""
