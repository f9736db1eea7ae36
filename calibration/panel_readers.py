"""What the panel's routines read powers with: the radios' tone, or an analyser."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from calibration.estimates import Real
from calibration.measure.analyser import s21_power
from calibration.measure.borrowed_panel import borrowed_panel
from calibration.measure.tone import PERIOD
from calibration.probe import Probe, probing
from firmware_interface.devices import Devices
from firmware_interface.errors import InputError
from firmware_interface.layout import Pattern


class AnalyserAtCarrier(NamedTuple):
    """An instrument with `s21`, the carrier at which to read it, and the band that it may be stepped across."""

    name: str
    frequency_hz: float
    band_hz: tuple[float, float]


class ReadingGains(NamedTuple):
    """The level and gains at which the powers were read. An analyser's are all 0, since it reads the gain itself."""

    sent_dbfs: float = 0.0
    tx_gain_db: float = 0.0
    rx_gain_db: float = 0.0


class PanelReader(ABC):
    """Shows patterns and reads their powers. `reading_panel` makes one."""

    frequency_hz: float
    """The carrier at the start."""
    band_hz: tuple[float, float]
    """The lowest and the highest carrier that may be tried."""

    @abstractmethod
    def power_of(self, pattern: Pattern, length: int = 1) -> float:
        """Show the pattern, and read for `length` times the shortest reading."""

    @abstractmethod
    def retune(self, frequency_hz: float) -> bool:
        """False if that carrier turns out to be beyond reach."""

    @abstractmethod
    def leave_room(self, patterns: Pattern, peak_dbfs: float) -> None:
        """Set linear gains at which the strongest of `patterns` peaks at this level, where there are gains to set."""

    @abstractmethod
    def levels(self) -> ReadingGains: ...

    def offset_hz(self) -> float:
        """From the carrier to where the powers are read."""
        return 0.0

    def amplitudes(self, patterns: Pattern, length: int = 1) -> Real:
        """The root of the power for each of `patterns`, (n, rows, columns)."""
        return np.sqrt(np.maximum([self.power_of(pattern, length) for pattern in patterns], 0))


class _ToneReader(PanelReader):
    def __init__(self, probe: Probe) -> None:
        self._probe, tuned = probe, probe.tx.settings()
        tunable = [radio.ranges().frequency_hz for radio in (probe.tx, probe.rx)]
        low_hz, high_hz = probe.tx.limits.allowed_band_hz
        self.frequency_hz = tuned.frequency_hz
        self.band_hz = (
            max(low_hz, *(reach.low for reach in tunable)) + tuned.sample_rate_hz / 2,
            min(high_hz, *(reach.high for reach in tunable)) - tuned.sample_rate_hz / 2,
        )

    def power_of(self, pattern: Pattern, length: int = 1) -> float:
        return self._probe.power_of(pattern, length * PERIOD)

    def retune(self, frequency_hz: float) -> bool:
        self._probe.retune(frequency_hz)
        return True

    def leave_room(self, patterns: Pattern, peak_dbfs: float) -> None:
        for tried, pattern in enumerate(patterns):
            self._probe.show(pattern)
            self._probe.level(peak_dbfs, only_down=tried > 0)
        self._probe.back_off()

    def offset_hz(self) -> float:
        return self._probe.spacing_hz

    def levels(self) -> ReadingGains:
        return ReadingGains(self._probe.sent_dbfs, self._probe.tx.settings().gain_db, self._probe.rx.settings().gain_db)


class _AnalyserReader(PanelReader):
    def __init__(self, devices: Devices, analyser: AnalyserAtCarrier, show: Callable[[Pattern], None]) -> None:
        self._instrument, self._show = devices.instruments[analyser.name], show
        self.frequency_hz = self._tuned_hz = analyser.frequency_hz
        self.band_hz = analyser.band_hz

    def power_of(self, pattern: Pattern, length: int = 1) -> float:
        self._show(pattern)
        return float(np.mean([s21_power(self._instrument, self._tuned_hz) for _ in range(length)]))

    def retune(self, frequency_hz: float) -> bool:
        try:
            s21_power(self._instrument, frequency_hz)
        except InputError:  # an instrument states its range only by refusing
            return False
        self._tuned_hz = frequency_hz
        return True

    def leave_room(self, patterns: Pattern, peak_dbfs: float) -> None:
        """An analyser keeps the levels that its user gave it."""

    def levels(self) -> ReadingGains:
        return ReadingGains()


@contextmanager
def reading_panel(devices: Devices, analyser: AnalyserAtCarrier | None) -> Iterator[PanelReader]:
    """With the radios, unless an analyser is given. The devices are left as found."""
    if analyser is None:
        with probing(devices) as probe:
            yield _ToneReader(probe)
    else:
        with borrowed_panel(devices.panel) as show:
            yield _AnalyserReader(devices, analyser, show)
