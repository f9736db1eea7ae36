"""The bench of a simulated or emulated rig that a node hosts whole."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_interface.errors import InputError
from firmware_interface.stage import Stage
from firmware_interface.tiles import Position, Rotation
from testbed.rig.nodes.client import NodeClient
from testbed.rig.nodes.service import WholeNodeService


class StageService(WholeNodeService):
    @property
    def _stage(self) -> Stage:
        if self.node.devices.stage is None:
            raise InputError("it hosts no whole simulated or emulated rig, so nothing on its bench can be moved")
        return self.node.devices.stage

    def turn_panel(self, rotation_deg: Rotation) -> None:
        self._stage.turn_panel(rotation_deg)

    def move_antenna(self, name: str, position_m: Position) -> None:
        self._stage.move_antenna(name, position_m)

    def set_panel_present(self, present: bool) -> None:
        self._stage.set_panel_present(present)

    def s21(self, frequencies_hz: np.ndarray, source: str, sink: str) -> np.ndarray:
        return self._stage.s21(frequencies_hz, source, sink)


class NodeStage(Stage):
    """Remembers where it has put things, to put them there again on a restarted node."""

    def __init__(self, client: NodeClient) -> None:
        self._node = client.service(StageService, next(iter(client.devices)))
        self._last_moves: dict[tuple[str, ...], Callable[[], None]] = {}
        client.after_rejoin.append(self._restore)

    def turn_panel(self, rotation_deg: Rotation) -> None:
        self._move(partial(self._node.turn_panel, rotation_deg), "rotation")

    def move_antenna(self, name: str, position_m: Position) -> None:
        self._move(partial(self._node.move_antenna, name, position_m), "antenna", name)

    def set_panel_present(self, present: bool) -> None:
        self._move(partial(self._node.set_panel_present, present), "presence")

    def s21(self, frequencies_hz: ArrayLike, source: str = "tx", sink: str = "rx") -> NDArray[np.complex128]:
        return self._node.s21(np.asarray(frequencies_hz, float), source, sink)

    def _move(self, move: Callable[[], None], *what: str) -> None:
        move()
        self._last_moves[what] = move

    def _restore(self) -> None:
        for move in self._last_moves.values():
            move()
