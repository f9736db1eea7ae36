"""Puts a controller's firmware behind a pseudo-terminal, at the pace of its serial line."""

import errno
import fcntl
import os
import select
import termios
import threading
import time
import tty
from contextlib import suppress
from typing import Generic, Protocol, TypeVar

from sim.emulators.faults import Faults
from sim.emulators.pacing import WAKING_S, wait_until
from sim.emulators.panel_firmware import BYTE_S

_GARBLED = 0xFF
_CLIENT_CHECK_S = 0.01


class Firmware(Protocol):
    """A controller at 115,200 baud, as a state machine that is told the time."""

    faults: Faults

    @property
    def next_due_s(self) -> float | None: ...

    def receive(self, byte: int, time_s: float) -> None: ...

    def advance(self, time_s: float) -> bytes: ...

    def reboot(self, time_s: float) -> None: ...


AnyFirmware = TypeVar("AnyFirmware", bound=Firmware)


class SerialPort(Generic[AnyFirmware]):
    """Serves `firmware` at `path` until `close`."""

    def __init__(self, firmware: AnyFirmware) -> None:
        self.firmware = firmware
        self.faults = firmware.faults
        # Holding the client's end open too keeps the terminal alive between clients.
        self._device, self._client = os.openpty()
        self._woken, self._wake = os.pipe()
        tty.setraw(self._client)
        modes = termios.tcgetattr(self._client)
        modes[tty.ISPEED] = modes[tty.OSPEED] = termios.B115200
        termios.tcsetattr(self._client, termios.TCSANOW, modes)
        os.set_blocking(self._device, False)
        self.path = os.ttyname(self._client)
        self._lock = threading.Lock()
        self._closed = False
        self._line_free_s = 0.0
        self._may_be_held = False
        self._thread = threading.Thread(target=self._serve, name=f"emulated {self.path}", daemon=True)
        self._thread.start()

    def reboot(self) -> None:
        """Dip the supply: a panel's elements go OFF, and the banner follows."""
        with self._lock:
            self.firmware.reboot(time.monotonic())
            self.firmware.advance(time.monotonic())
        os.write(self._wake, b".")

    def close(self) -> None:
        """Pull the plug. Safe to repeat."""
        if not self._closed:
            self._closed = True
            os.write(self._wake, b".")
            self._thread.join()
            for descriptor in (self._device, self._client, self._woken, self._wake):
                os.close(descriptor)

    def _serve(self) -> None:
        while not self._closed:
            due_s = self.firmware.next_due_s
            idle_s = _CLIENT_CHECK_S if self._may_be_held else None
            wait_s = idle_s if due_s is None else max(due_s - time.monotonic() - WAKING_S, 0.0)
            ready, _, _ = select.select([self._device, self._woken], [], [], wait_s)
            if due_s is not None and not ready:
                wait_until(due_s)
            elif not ready:
                self._release_if_abandoned()
            if self._woken in ready:
                os.read(self._woken, 64)
            with self._lock:
                if self._device in ready:
                    self._deliver(os.read(self._device, 4096))
                if reply := self.firmware.advance(time.monotonic()):
                    with suppress(BlockingIOError):  # nobody is reading, and the bridge's buffer is full
                        os.write(self._device, reply)

    def _release_if_abandoned(self) -> None:
        """A real port stops being exclusive when its holder dies. A pseudo-terminal would stay so for good."""
        try:
            os.close(os.open(self.path, os.O_RDWR | os.O_NOCTTY))
            self._may_be_held = False
        except OSError as error:
            if error.errno == errno.EBUSY:
                with suppress(BlockingIOError):  # a live holder also has pyserial's lock
                    fcntl.flock(self._client, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    fcntl.ioctl(self._client, termios.TIOCNXCL)
                    fcntl.flock(self._client, fcntl.LOCK_UN)

    def _deliver(self, received: bytes) -> None:
        self._may_be_held = True
        start_s = max(time.monotonic(), self._line_free_s)
        right_speed = termios.tcgetattr(self._client)[tty.OSPEED] == termios.B115200
        for count, byte in enumerate(received, 1):
            self.firmware.receive(byte if right_speed else _GARBLED, start_s + count * BYTE_S)
        self._line_free_s = start_s + len(received) * BYTE_S
