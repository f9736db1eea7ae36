"""An RTL-SDR with an R820T or R828D tuner, served by `rtl_tcp`, as a rig's receiver.

rx = { device = "rtl_sdr.py:RtlSdr", host = "127.0.0.1", port = 1234 }
"""

import socket
import struct

import numpy as np
from msgspec.structs import replace

from testbed import Capture, DeviceError, DeviceInfo, DeviceSetup, RadioRanges, RadioSettings, Range, Receiver

FREQUENCY, SAMPLE_RATE, MANUAL_GAIN, GAIN, TEST_MODE, DIGITAL_AGC = 1, 2, 3, 4, 7, 8
TUNERS = {5: "R820T", 6: "R828D"}
GAINS_DB = (0.0, 3.7, 7.7, 12.5, 15.7, 19.7, 22.9, 25.4, 29.7, 32.8, 36.4, 40.2, 43.4, 48.0, 49.6)  # of the tuner's 29
TIMEOUT_S = 10.0


class RtlSdr(Receiver):
    """The server queues samples without end and answers no command, so nothing says which samples are fresh.

    But in test mode the dongle sends a counter. Each capture switches that on and off, and takes what follows it.
    """

    def __init__(self, setup: DeviceSetup, host: str, port: int = 1234) -> None:
        super().__init__(f"{setup.name} (rtl_tcp at {host}:{port})")
        self._address, self._clock = (host, port), setup.clock
        self._settings = RadioSettings(setup.frequency_hz, setup.sample_rate_hz, gain_db=0.0)
        self._connect()

    def info(self) -> DeviceInfo:
        return DeviceInfo(f"RTL-SDR {self._tuner}", serial="", backend="hardware")

    def settings(self) -> RadioSettings:
        return self._settings

    def ranges(self) -> RadioRanges:
        # Above 2.4 MS/s a dongle may lose samples, and does not say so.
        return RadioRanges(Range(24e6, 1766e6, 1), Range(900_001, 2.4e6, 1), Range(GAINS_DB[0], GAINS_DB[-1]))

    def _set_gain(self, gain_db: float) -> None:
        self._settings = replace(self._settings, gain_db=min(GAINS_DB, key=lambda step_db: abs(step_db - gain_db)))

    def _set_frequency(self, frequency_hz: float) -> None:
        self._settings = replace(self._settings, frequency_hz=frequency_hz)

    def _set_sample_rate(self, sample_rate_hz: float) -> None:
        self._settings = replace(self._settings, sample_rate_hz=sample_rate_hz)

    def _capture(self, samples: int) -> Capture:
        if not self._in_step:  # a capture failed or was interrupted, and its counter may still be queued
            self._close()
            self._connect()
        self._in_step, settings = False, self._settings
        if settings != self._sent:
            self._send({SAMPLE_RATE: settings.sample_rate_hz, FREQUENCY: settings.frequency_hz})
            self._send({MANUAL_GAIN: 1, GAIN: 10 * settings.gain_db, DIGITAL_AGC: 0})
        self._switch_counter(True)
        asked_s = self._clock.now_s()
        self._switch_counter(False)
        doubt_s = (self._clock.now_s() - asked_s) / 2  # the first sample was taken between the two
        codes = self._read(2 * samples)
        self._in_step, self._sent = True, settings
        iq = (codes.astype(np.float32) / 127.5 - 1).view(np.complex64)
        clipped = bool(codes.min() == 0 or codes.max() == 255)
        return Capture(iq, clipped, overflowed=False, settings=settings, time_s=asked_s + doubt_s, time_error_s=doubt_s)

    def _switch_counter(self, on: bool) -> None:
        self._send({TEST_MODE: on})
        give_up_s = self._clock.now_s() + TIMEOUT_S
        while (np.mean(np.diff(self._read(4096)) == 1) > 0.75) != on:
            if self._clock.now_s() > give_up_s:
                raise DeviceError(f"{self.name} does not obey its test mode in time: check the server and the network")

    def _connect(self) -> None:
        self._socket = socket.create_connection(self._address, TIMEOUT_S)
        self._stream = self._socket.makefile("rb")
        magic, tuner = struct.unpack(">4sI4x", self._read(12))
        if magic != b"RTL0" or tuner not in TUNERS:
            self._close()
            raise DeviceError(f"{self.name} is no rtl_tcp with an R820T or R828D tuner: check host and port")
        self._tuner, self._in_step, self._sent = TUNERS[tuner], True, None

    def _send(self, commands: dict[int, float]) -> None:
        self._socket.sendall(b"".join(struct.pack(">BI", code, round(value)) for code, value in commands.items()))

    def _read(self, count: int) -> np.ndarray:
        if len(data := self._stream.read(count)) < count:
            raise DeviceError(f"{self.name} has hung up: check the server, and the dongle's USB plug")
        return np.frombuffer(data, np.uint8)

    def _close(self) -> None:
        self._stream.close()
        self._socket.close()
