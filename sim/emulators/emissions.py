"""A record of everything that an emulated Pluto puts on the air."""

import time
from collections import deque
from dataclasses import dataclass, field
from typing import Literal

Source = Literal["boot", "leakage", "tones", "waveform", "calibration"]
"""`boot` is the leakage that a radio starts with, and that no program can prevent."""

_KEPT_EMISSIONS = 100_000


@dataclass(frozen=True)
class Emission:
    """What one transmit chain began to send at `time_s`, on the monotonic clock."""

    source: Source
    chain: int
    frequency_hz: float
    gain_db: float
    time_s: float = field(default_factory=time.monotonic, compare=False)


class EmissionLog(deque[Emission]):
    """Gains an entry whenever a chain starts to send, or changes its source, carrier or gain."""

    def __init__(self) -> None:
        super().__init__(maxlen=_KEPT_EMISSIONS)
        self._on_air: list[Emission] = []

    def note(self, on_air: list[Emission], booting: bool = False) -> None:
        """`on_air` is all that the radio sends from now on."""
        if booting:
            self.extend(Emission("boot", each.chain, each.frequency_hz, each.gain_db) for each in on_air)
        else:
            self.extend(each for each in on_air if each not in self._on_air)
        self._on_air = on_air
