"""A surface of several panels, whose ports are all written at the same time."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import msgspec
import numpy as np

from firmware_interface.call_thread import CallThread
from firmware_interface.contract import Panel, blames_device
from firmware_interface.errors import DeviceError, RisTestbedError
from firmware_interface.layout import Pattern
from firmware_interface.panel.controller import Controller, PatternLostError
from firmware_interface.panel.line import PortBusyError
from firmware_interface.panel.settings import SerialPanelSettings
from firmware_interface.settings import Backend, DeviceInfo

T = TypeVar("T")

_WORST_OF_TILES = {"supply_v": min, "fastest_pattern_s": max, "pattern_line_s": max}
_WAKE_S = 0.1
"""On Windows, Ctrl-C does not end a wait that has no timeout."""


class _Port:
    """One controller, and the thread that opens, uses and closes it."""

    def __init__(self, controller: Controller, tile_indices: list[int]) -> None:
        self.controller = controller
        self.tile_indices = tile_indices
        self.panel: Panel
        self.thread = CallThread(controller.name)

    def open(self, driver: Callable[[Controller], Panel]) -> None:
        self.panel = driver(self.controller)

    def finish(self) -> Future[None]:
        """Close the controller after the calls so far, and end the thread."""
        closed = self.thread.submit(self._close)
        self.thread.retire()
        return closed

    def _close(self) -> None:
        if hasattr(self, "panel"):
            self.panel.close()


class TiledPanel(Panel):
    """A call returns once every tile has answered, and raises if any has failed."""

    def __init__(self, settings: SerialPanelSettings, driver: Callable[[Controller], Panel]) -> None:
        super().__init__(f"panel ({', '.join(settings.ports)})", settings.layout)
        self._blocks = self.layout.tile_blocks()
        self._lock = threading.RLock()
        self._closing = threading.Event()
        self._unseen: list[Future[Any]] = []
        """The outcomes of the current call, and of any that Ctrl-C has left running."""
        self._ports: list[_Port] = []
        try:
            for port, indices in settings.tiles_by_port().items():
                self._ports.append(_Port(self._controller(settings, port, indices), indices))
            self._on_every_port(lambda port: port.open(driver))
        except BaseException:
            with suppress(RisTestbedError):  # the first error is the cause
                self.close()
            raise
        by_index = {index: port.panel for port in self._ports for index in port.tile_indices}
        self.tiles = tuple(by_index[index] for index in sorted(by_index))
        """Each tile's own driver, in the rig file's order, as for `tiles[0].reset()`. Addressed tiles share one."""

    def _controller(self, settings: SerialPanelSettings, port: str, indices: list[int]) -> Controller:
        assert settings.tiles
        numbers = ", ".join(str(index + 1) for index in indices)
        tile = self.layout.tile_layout
        return Controller(
            name=f"panel {'tile' if len(indices) == 1 else 'tiles'} {numbers} ({port})",
            port=port,
            layout=msgspec.structs.replace(tile, rows=tile.rows * len(indices)),
            timeout_s=settings.timeout_s,
            prefixes=tuple(settings.tiles[index].prefix for index in indices),
            closing=self._closing,
        )

    def info(self) -> DeviceInfo:
        """The serial numbers are in the tiles' order, so that a run notices two cables that have changed places."""
        tiles = [tile.info() for tile in self.tiles]
        serials = [tile.serial for tile in tiles]
        backend: Backend = next((tile.backend for tile in tiles if tile.backend != "hardware"), "hardware")
        return DeviceInfo(f"{len(tiles)} x {tiles[0].model}", "+".join(serials) if any(serials) else "", backend)

    @blames_device
    def status(self) -> dict[str, str | float]:
        """Each tile's, as "tile1.supply_v" and so on, and under the plain name the worst of them."""
        statuses = self._on_every_port(lambda port: port.panel.status())
        whole: dict[str, str | float] = {}
        for key, worst in _WORST_OF_TILES.items():
            if all(key in status for status in statuses):
                whole[key] = worst(float(status[key]) for status in statuses)
        for port, status in zip(self._ports, statuses, strict=True):
            whole |= {f"tile{index + 1}.{key}": status[key] for index in port.tile_indices for key in status}
        return whole

    def _set_pattern(self, pattern: Pattern) -> None:
        def show(port: _Port) -> None:
            port.panel.set_pattern(np.concatenate([pattern[self._blocks[index]] for index in port.tile_indices]))

        self._on_every_port(show)

    def _read_pattern(self) -> Pattern:
        pattern = self.layout.plain_reflector()
        for port, held in zip(self._ports, self._on_every_port(lambda port: port.panel.read_pattern()), strict=True):
            for index, part in zip(port.tile_indices, np.split(held, len(port.tile_indices)), strict=True):
                pattern[self._blocks[index]] = part
        return pattern

    def _close(self) -> None:
        self._closing.set()
        with self._lock:
            try:
                self._collect([port.finish() for port in self._ports])
            except RisTestbedError:
                self._join()
                raise
            self._join()

    def _join(self) -> None:
        for port in self._ports:
            port.thread.join()

    def _on_every_port(self, call: Callable[[_Port], T]) -> list[T]:
        with self._lock:
            self._require_open()
            return self._collect([port.thread.submit(partial(call, port)) for port in self._ports])

    def _collect(self, outcomes: list[Future[T]]) -> list[T]:
        """Wait for all, even once one has failed, so that no tile changes after the call."""
        interrupted = self._unseen
        self._unseen = interrupted + outcomes
        errors = [error for error in map(_error_of, interrupted) if isinstance(error, PatternLostError)]
        failures = [error for error in map(_error_of, outcomes) if error]
        self._unseen = []
        if errors or failures:
            raise _as_one([*errors, *failures])
        return [outcome.result() for outcome in outcomes]


def _error_of(outcome: Future[Any]) -> BaseException | None:
    while True:
        with suppress(TimeoutError):
            return outcome.exception(_WAKE_S)


def _as_one(errors: list[BaseException]) -> BaseException:
    """Names every tile that failed. A bug or a wrong setting goes before the devices' faults."""
    if other := next((error for error in errors if not isinstance(error, DeviceError)), None):
        return other
    if len(errors) == 1:
        return errors[0]
    kind = PortBusyError if any(isinstance(error, PortBusyError) for error in errors) else DeviceError
    return kind(" ".join(f"{str(error).rstrip('.')}." for error in errors), "panel")
