"""The errors a user can act on. Each message names the cause and the remedy."""

import operator
from contextlib import suppress
from typing import Any


class RisTestbedError(Exception):
    """Base of every error that is not a bug. The command line prints these without a traceback."""


class InputError(RisTestbedError, ValueError):
    """A setting, argument or file is wrong. Trying again unchanged will not help."""


class DeviceError(RisTestbedError, RuntimeError):
    """A device or node failed, or did not answer in time. Trying again may help."""

    def __init__(self, message: str, device: str | None = None) -> None:
        super().__init__(message)
        self.device = device
        """Which of the rig's devices failed, by its name. None if the fault is not one device's."""


class MeasurementError(RisTestbedError, RuntimeError):
    """The devices work but the signal does not support an answer: absent, clipped, or not through the panel."""


def check_whole_number(name: str, value: Any, low: int, high: int) -> int:
    """Returns Python's own integer, for numpy's too."""
    with suppress(TypeError):
        if low <= (number := operator.index(value)) <= high:
            return int(number)
    raise InputError(f"{name} = {value} is not valid: give a whole number from {low:,} to {high:,}")
