"""A serial port, held exclusively and logged."""

import errno
import logging
import os
import re
import sys
import time
from contextlib import suppress

import serial

from firmware_interface.errors import DeviceError, InputError
from firmware_interface.panel.controller import Controller
from firmware_interface.panel.settings import PanelDescription

log = logging.getLogger(__name__)

_PARITIES = {"none": serial.PARITY_NONE, "even": serial.PARITY_EVEN, "odd": serial.PARITY_ODD}
_POLL_S = 0.01
_MAX_READ_BYTES = 1 << 16
# On Windows, pyserial gives the cause only as text, and a port that is in use is "access denied".
_ON_WINDOWS = {"PermissionError(": errno.EBUSY, "FileNotFoundError(": errno.ENOENT}
_REMEDIES = {
    errno.ENOENT: "Check the cable; `python -m serial.tools.list_ports -v` lists the ports",
    errno.EACCES: "Join the group that owns it (`sudo usermod -aG dialout $USER`) and log in again",
}


class PortBusyError(DeviceError):
    """Another program holds the port."""


def _set_exclusive(port: serial.SerialBase, exclusive: bool) -> None:
    """Have the kernel refuse other openers. pyserial's lock binds only programs that ask for it, except on Windows."""
    if sys.platform != "win32" and isinstance(port, serial.Serial):
        import fcntl
        import termios

        with suppress(OSError):  # a port that has gone says so at its next use
            fcntl.ioctl(port.fileno(), termios.TIOCEXCL if exclusive else termios.TIOCNXCL)


class Line:
    """Once open, its methods raise OSError when the port goes away."""

    def __init__(self, controller: Controller, description: PanelDescription, frame_bytes: int) -> None:
        name = self._name = controller.name
        self._timeout_s = controller.timeout_s
        self._closing = controller.closing
        self.byte_s = (9 + description.stop_bits + (description.parity != "none")) / description.baud
        self.heard = bytearray()
        """All that has arrived since its owner last cleared it."""
        try:
            # pyserial asserts RTS on opening, without which OpenSourceRIS loses its replies.
            self._port = serial.serial_for_url(
                controller.port,
                baudrate=description.baud,
                parity=_PARITIES[description.parity],
                stopbits=description.stop_bits,
                rtscts=description.rtscts,
                exclusive=True,
                timeout=_POLL_S,
                write_timeout=self._timeout_s + (2 * frame_bytes + 256) * self.byte_s,
            )
        except ValueError as error:
            raise InputError(f"{name}: {error}. Check port and baud in the rig file.") from error
        except OSError as error:
            number = error.errno or next((code for name, code in _ON_WINDOWS.items() if name in str(error)), 0)
            if number in (errno.EAGAIN, errno.EBUSY):
                raise PortBusyError(
                    f"{name} is in use. Another program has it open: stop that run or node.", "panel"
                ) from error
            remedy = _REMEDIES.get(number, "Check the cable, and port in the rig file")
            cause = os.strerror(number) if number else error
            raise DeviceError(f"{name} does not open: {cause}. {remedy}.", "panel") from error
        _set_exclusive(self._port, True)
        # An FTDI bridge otherwise holds each reply for 16 ms. Other ports and systems lack the setting.
        with suppress(AttributeError, NotImplementedError, ValueError):
            self._port.set_low_latency_mode(True)

    def send(self, frame: bytes) -> None:
        log.debug("%s: sent %r", self._name, frame)
        self._port.write(frame)

    def ask(self, frame: bytes, reply: re.Pattern[bytes], extra_s: float = 0.0) -> re.Match[bytes] | None:
        """Send `frame` and wait for `reply` among the bytes that follow. None means that it never came."""
        self.drain(0.0)
        start = len(self.heard)
        self.send(frame)
        deadline_s = time.perf_counter() + len(frame) * self.byte_s + extra_s + self._timeout_s
        while True:
            # Look once more after the deadline, in case it was this process that was held up.
            expired = time.perf_counter() > deadline_s or self._closing.is_set()
            self._receive()
            if (found := reply.search(bytes(self.heard), start)) or expired:
                return found

    def drain(self, quiet_s: float) -> None:
        """Take in what is waiting, and what comes until the line has been quiet for `quiet_s`."""
        quiet_at_s = time.perf_counter() + quiet_s
        give_up_s = quiet_at_s + self._timeout_s
        while (self._port.in_waiting or time.perf_counter() < quiet_at_s) and time.perf_counter() < give_up_s:
            if self._receive():
                quiet_at_s = time.perf_counter() + quiet_s
            elif self._closing.is_set():
                return

    def close(self) -> None:
        _set_exclusive(self._port, False)  # on a pseudo-terminal it would outlast the close
        self._port.close()

    def _receive(self) -> bytes:
        received = self._port.read(1)
        with suppress(OSError):  # keep what has come; the next call meets the error again
            while received and len(received) < _MAX_READ_BYTES and (waiting := self._port.in_waiting):
                received += self._port.read(waiting)
        if received:
            log.debug("%s: received %r", self._name, received)
            self.heard += received
        return received
