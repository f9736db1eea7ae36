"""An RTL-SDR with an R820T tuner behind `rtl_tcp`: a stream of 8-bit samples, and commands that get no answer."""

import socket
import socketserver
import struct
import threading
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np

from sim.emulators.loopback_server import LoopbackServer
from sim.emulators.shared_air import DONGLE, SharedAir
from sim.radios import RadioState
from sim.timeline import Timeline

BLOCK_SAMPLES = 1 << 13
QUEUED_S = 0.5
"""How long samples wait for a slow client, beyond what the sockets hold. Older ones are lost."""
HIGHEST_GAIN_DB = 49.6

_GREETING = struct.pack(">4sII", b"RTL0", 5, 29)  # the tuner's type, and how many gains it has
_COMMAND = struct.Struct(">BI")
_FREQUENCY, _SAMPLE_RATE, _GAIN, _TEST_MODE = 1, 2, 4, 7
_COUNTER = np.arange(2 * BLOCK_SAMPLES).astype(np.uint8).tobytes()


class RtlTcpServer(LoopbackServer):
    """Serves one client at a time, at `host` and `port`. The tuner keeps its settings for the next one."""

    def __init__(self, air: SharedAir) -> None:
        self.in_use = threading.Lock()
        self._air = air
        self._state = RadioState(100e6, 2.048e6, 0.0)
        self._in_test_mode = Timeline(0.0, False)
        air.set_rx(DONGLE, time.monotonic(), self._state)
        super().__init__(_Client)

    @property
    def block_s(self) -> float:
        return BLOCK_SAMPLES / self._state.sample_rate_hz

    def obey(self, code: int, value: int) -> None:
        """A value that the dongle cannot take changes nothing."""
        with self._air.lock:
            if code == _FREQUENCY and 24e6 <= value <= 1766e6:
                self._state = replace(self._state, frequency_hz=value)
            elif code == _SAMPLE_RATE and (225e3 < value <= 300e3 or 900e3 < value <= 3.2e6):
                self._state = replace(self._state, sample_rate_hz=value)
            elif code == _GAIN:
                self._state = replace(self._state, gain_db=min(value / 10, HIGHEST_GAIN_DB))
            elif code == _TEST_MODE:
                self._in_test_mode.set(time.monotonic(), bool(value))
            self._air.set_rx(DONGLE, time.monotonic(), self._state)

    def block(self, start_s: float) -> bytes:
        """In test mode the chip sends a counter in place of samples."""
        with self._air.lock:
            if self._in_test_mode.at(start_s)[0]:
                return _COUNTER
            parts = self._air.hear(DONGLE, start_s, BLOCK_SAMPLES).view(np.float32)
        return np.rint(127.5 * (parts + 1)).astype(np.uint8).tobytes()


class _Client(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    server: RtlTcpServer

    def handle(self) -> None:
        with self.server.in_use:
            self.request.sendall(_GREETING)
            commands = threading.Thread(target=self._take_commands, daemon=True)
            commands.start()
            try:
                self._stream()
            finally:
                with suppress(OSError):
                    self.request.shutdown(socket.SHUT_RDWR)
                commands.join()

    def _stream(self) -> None:
        start_s = time.monotonic()
        while True:
            start_s = max(start_s, time.monotonic() - QUEUED_S)
            end_s = start_s + self.server.block_s
            time.sleep(max(end_s - time.monotonic(), 0))
            self.request.sendall(self.server.block(start_s))
            start_s = end_s

    def _take_commands(self) -> None:
        with suppress(ConnectionError):
            while len(command := self.rfile.read(_COMMAND.size)) == _COMMAND.size:
                self.server.obey(*_COMMAND.unpack(command))
