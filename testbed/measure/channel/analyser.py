"""Channels from an instrument with `s21`, which has a phase of its own and needs no reference."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from calibration.estimates import decibels
from calibration.measure.borrowed_panel import borrowed_panel
from calibration.measure.channel import refusals
from calibration.measure.channel.alignment import power_of
from calibration.measure.channel.comb import Floats, Response
from calibration.measure.channel.link import PATTERNS_BETWEEN_CHECKS, Channels
from calibration.measure.channel.references import RANDOM_CANDIDATES
from calibration.measure.channel.rounds import AIM, MOST_SHOWINGS
from firmware_interface.errors import InputError, MeasurementError
from testbed.rig import Rig

LEAST_PANEL_EFFECT = 2.0
"""Patterns must differ by so many times the power by which repeats of one do."""


class AnalyserChannels:
    """What `ChannelMeter` does with an analyser. Its error is the scatter of repeated patterns."""

    def __init__(self, rig: Rig, name: str, offsets_hz: Floats, max_error_db: float) -> None:
        self._rig, self._name, self._offsets_hz = rig, name, offsets_hz
        self._allowed_error = 10 ** (max_error_db / 10)
        self._patterns = rig.panel.layout.random_patterns(np.random.default_rng(0), RANDOM_CANDIDATES)
        self._frequency_hz: float | None = None
        self.typical_power: float

    def __enter__(self) -> Self:
        self.new_set()
        return self

    def __exit__(self, *_: object) -> None:
        """It holds nothing."""

    def check_band(self, frequency_hz: float) -> None:
        """An analyser refuses a frequency when it is asked for it."""

    def new_set(self) -> None:
        self._frequency_hz = None
        with borrowed_panel(self._rig.panel) as show:
            show(self._patterns[0])
            rounds = [[self._read(pattern, 1) for pattern in self._patterns] for _ in range(2)]
        first, second = np.array(rounds, complex)
        noise, responses = power_of(first - second) / 2, (first + second) / 2
        self.typical_power = max(power_of(responses) - noise / 2, 1e-300)
        self._sweeps = max(int(np.ceil(noise / (AIM * self._allowed_error * self.typical_power))), 1)
        if self._sweeps > MOST_SHOWINGS:
            raise MeasurementError(
                f"{self._name} repeats a pattern's channel only to {decibels(noise / self.typical_power):.0f} dB. "
                "Either the signal is too weak, so raise its power or narrow its IF bandwidth, or something is "
                "moving in the room."
            )
        if np.var(responses, axis=0, ddof=1).mean() <= LEAST_PANEL_EFFECT * noise:
            raise MeasurementError(
                f"the panel does nothing to the signal: {len(responses)} patterns differ no more than repeats of one. "
                "Check its power supply, and aim both antennas at it."
            )
        self._noise, self._first = noise, responses[0]
        self._frequency_hz = self._rig.settings.frequency_hz

    def measure(self, patterns: Sequence[ArrayLike], skip_refused: bool) -> Channels:
        """No pattern is refused by itself, since all have the same noise."""
        if self._frequency_hz != self._rig.settings.frequency_hz:
            self.new_set()
        channels = Channels(np.empty((len(patterns), len(self._offsets_hz)), complex), np.empty(len(patterns)))
        for first in range(0, len(patterns), PATTERNS_BETWEEN_CHECKS):
            numbers = range(first, min(first + PATTERNS_BETWEEN_CHECKS, len(patterns)))
            channels.responses[numbers] = [self._read(patterns[number], self._sweeps) for number in numbers]
            channels.errors[numbers] = self._noise / self._sweeps + self._change_of_room()
        return channels

    def _change_of_room(self) -> float:
        """The power by which the first pattern's channel has moved, beyond what noise explains."""
        noise = self._noise * (1 / self._sweeps + 1 / 2)
        change = max(power_of(self._read(self._patterns[0], self._sweeps) - self._first) - 2 * noise, 0)
        if change > self._allowed_error * max(self.typical_power, power_of(self._first)):
            raise MeasurementError(f"{refusals.CHANGED}.")
        return change

    def _read(self, pattern: ArrayLike, sweeps: int) -> Response:
        self._rig.panel.set_pattern(pattern)
        return np.mean([self._sweep() for _ in range(sweeps)], axis=0, dtype=complex)

    def _sweep(self) -> Response:
        analyser: Any = self._rig.instruments[self._name]
        gains = np.asarray(analyser.s21(self._rig.settings.frequency_hz + self._offsets_hz))
        if gains.shape != self._offsets_hz.shape or gains.dtype.kind not in "fc":
            raise InputError(
                f"{self._name}.s21 gave {gains.dtype} of shape {gains.shape} for {len(self._offsets_hz)} frequencies: "
                "return one complex gain for each"
            )
        if not np.isfinite(gains).all():
            raise MeasurementError(f"{self._name} read NaN or infinity: check its calibration and its cables")
        return gains
