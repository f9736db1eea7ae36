"""A transmitter that drops out for a moment would pass for a weak link, so such a measurement is taken again."""

from collections.abc import Callable
from typing import TypeVar

from firmware_interface.contract import Transmitter
from firmware_interface.errors import DeviceError

ATTEMPTS = 3

T = TypeVar("T")


class OnAirWatch:
    def __init__(self, tx: Transmitter) -> None:
        self._tx = tx
        self._interruptions = tx.interruptions()

    def vouch_for(self, measure: Callable[[], T]) -> T:
        """The result of a call of `measure` during which the transmitter stayed on the air."""
        for _ in range(ATTEMPTS):
            result = measure()
            before, self._interruptions = self._interruptions, self._tx.interruptions()
            if self._interruptions == before:
                return result
        raise DeviceError(f"{self._tx.name} keeps losing its connection during captures: check its cable and power")
