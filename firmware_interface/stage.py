"""The bench of a simulated or emulated rig, as an instrument or a person's hands reach it."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_interface.tiles import Position, Rotation


class Stage(ABC):
    """Simulated instruments, ours and the user's, act through this. Each change holds for all later captures."""

    @abstractmethod
    def turn_panel(self, rotation_deg: Rotation) -> None:
        """Turn the whole surface to this orientation, counted from the one that the rig file gives it."""

    @abstractmethod
    def move_antenna(self, name: str, position_m: Position) -> None:
        """Put the antenna of the radio `name` there. Nothing that algorithms are told changes."""

    @abstractmethod
    def set_panel_present(self, present: bool) -> None:
        """Carry the surface out of the room, or back."""

    @abstractmethod
    def s21(self, frequencies_hz: ArrayLike, source: str = "tx", sink: str = "rx") -> NDArray[np.complex128]:
        """What a network analyser between these two antennas reads now, with its noise. The radios may be absent."""
