"""Gives the tracker its readings from a running link, and gives some turns to a held pattern in between."""

import math
from collections.abc import Callable
from typing import Any

from calibration.estimates import decibels
from firmware_interface.layout import Pattern
from testbed.apps.track.record import HELD
from testbed.apps.track.running_link import Look, RunningLink
from testbed.measure.live_fields import reception_fields
from testbed.measure.tally import Tally
from testbed.rig.live.publishing import show
from testbed.surface.tracking.readings import TrackReading

READINGS_BEFORE_HOLDING = 10
"""The held pattern is the strongest one read until the tracker has followed the receiver for so many in a row."""


class TrackingSession:
    """`measure` and `note` are the tracker's `measure` and `on_reading`. Times count on from `first_s`."""

    def __init__(
        self,
        link: RunningLink,
        held_every: int,
        first_s: float,
        keep: Callable[[dict[str, Any]], None],
    ) -> None:
        self._link, self._held_every, self._keep = link, held_every, keep
        self._panel, self._clock = link.rig.panel, link.rig.clock
        self._origin_s = self._clock.now_s() - first_s
        self._held, self._held_power = self._panel.layout.plain_reflector(), 0.0
        self._followed = self._turns = 0
        self._is_held_turn = self._is_opening = False
        self._total = Tally()
        self.time_s = first_s
        """The time of the last reading."""

    def measure(self, pattern: Pattern) -> float:
        """NaN tells the tracker that time has passed with no reading of its pattern."""
        if self._held_every and self._followed >= READINGS_BEFORE_HOLDING and not self._is_opening:
            self._turns += 1
            self._is_held_turn = self._turns % self._held_every == 0
        else:
            self._is_held_turn = False
        self._panel.set_pattern(self._held if self._is_held_turn else pattern)
        # The capture follows at once, so this is its time, however long the frames then take to decode.
        self.time_s = self._clock.now_s() - self._origin_s
        self._look: Look = self._link.look()
        return math.nan if self._is_held_turn or self._look.clipped else self._look.power

    def note(self, reading: TrackReading) -> None:
        look, tally = self._look, self._look.reception.tally
        level_dbfs = round(float(decibels(look.power)), 2)
        self._keep(
            {
                "time_s": round(self.time_s, 4),
                "stage": HELD if self._is_held_turn else reading.stage,
                "power_dbfs": level_dbfs,
                "esn0_db": round(float(tally.esn0_db), 2),
                "frames_sent": tally.frames_sent,
                "frames_lost": tally.frames_lost,
                "frames_bad_crc": tally.frames_bad_crc,
                "clipped": look.clipped,
                "pattern": self._panel.layout.pattern_to_hex(self._held if self._is_held_turn else reading.pattern),
            }
        )
        self._is_opening = reading.stage == "opening"
        if self._is_held_turn:
            show(values={"held pattern (dBFS)": level_dbfs})
            return
        if self._followed < READINGS_BEFORE_HOLDING:
            self._followed = self._followed + 1 if reading.stage == "following" else 0
            if reading.power > self._held_power:
                self._held, self._held_power = reading.pattern, reading.power
        if self._followed:
            self._total += tally
        shown = reception_fields(look.reception, self._total if self._followed else tally, self._link.modem.model)
        # The opening search knows no unit of its readings, and has named the level so.
        show(**shown, power_dbfs=level_dbfs, level_name="", pattern=reading.pattern, point={"tracker": reading.stage})
