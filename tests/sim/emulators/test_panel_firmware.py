"""The firmware's published behaviour, byte for byte. No driver code takes part."""

import numpy as np
import pytest
import serial

from firmware_interface.layout import PanelLayout
from sim.emulators.panel_firmware import BYTE_S, PanelFirmware
from sim.emulators.serial_port import SerialPort

LEFT_HALF = b"!0x" + b"FF00" * 16 + b"\n"
BANNER = b"\nOpen Source RIS\nFirmware version: 1.1\nSerial no.:   0\nRow count: 16\nColumn count: 16\n\n#READY!\n"


class Wire:
    def __init__(self):
        self.firmware = PanelFirmware(PanelLayout(), lambda pattern: None)
        self.time_s = 0.0

    def say(self, text, wait_s=5.0):
        for byte in text:
            self.time_s += BYTE_S
            self.firmware.receive(byte, self.time_s)
        self.time_s += wait_s
        return self.firmware.advance(self.time_s)


@pytest.mark.parametrize(
    ("sent", "reply"),
    [
        (LEFT_HALF, b"#OK\n"),
        (LEFT_HALF.lower(), b"#OK\n"),
        (b"?Pattern\n", b"#0X" + b"0" * 64 + b"\n"),
        (b"?Vext\n", b"#09.14 V\n"),
        (b"?SerialNo\n", b"#SerNo:   0\n"),
        (b"!Reset\n", BANNER),
        (b"!BT-Key=000111\n", b"#OK\n"),
        (b"\r\nnoise ?Vext\n", b"#09.14 V\n"),
    ],
)
def test_replies(sent, reply):
    assert Wire().say(sent) == reply


@pytest.mark.parametrize(
    "sent",
    [
        LEFT_HALF[:-1] + b"\r\n",
        b"!0x " + LEFT_HALF[3:],
        b"!0xFF\n",
        b"!0x" + b"F" * 65 + b"\n",
        b"!0x" + b"G" * 64 + b"\n",
        b"!0x" + b"F" * 200 + b"\n",
        b"!0xFF" + LEFT_HALF,
        b"?Pat?Pattern\n",
        b"?Pattern1\n",
        b"!BT-Key=12345\n",
    ],
)
def test_a_malformed_command_is_ignored_and_harms_no_later_one(sent):
    wire = Wire()
    assert wire.say(sent) == b""
    assert not wire.firmware.pattern.any()
    assert wire.say(LEFT_HALF) == b"#OK\n"


@pytest.mark.parametrize(
    ("digits", "lit"),
    [(b"8000" + b"0" * 60, np.s_[0, 0]), (b"FF00" * 16, np.s_[:, :8]), (b"F" * 32 + b"0" * 32, np.s_[:8])],
)
def test_bit_order(digits, lit):
    wire, expected = Wire(), np.zeros((16, 16), bool)
    expected[lit] = True
    wire.say(b"!0x" + digits + b"\n")
    assert (wire.firmware.pattern == expected).all()
    assert wire.say(b"?Pattern\n") == b"#0X" + digits + b"\n"


def test_a_pipelined_command_vanishes():
    wire = Wire()
    assert wire.say(LEFT_HALF + b"!0x" + b"F" * 64 + b"\n") == b"#OK\n"
    assert wire.firmware.pattern.sum() == 128


def test_a_second_newline_spoils_the_next_command():
    wire = Wire()
    assert wire.say(LEFT_HALF + b"\n") == b"#OK\n"
    assert wire.say(b"?Vext\n") == b""
    assert wire.say(b"?Vext\n") == b"#09.14 V\n"


def test_a_pattern_takes_6_35_ms_and_latches_before_its_acknowledgement():
    wire = Wire()
    assert wire.say(LEFT_HALF, wait_s=0) == b""
    assert not wire.firmware.pattern.any()
    assert wire.firmware.advance(6.3e-3) == b""
    assert wire.firmware.pattern.any()
    assert wire.firmware.advance(6.4e-3) == b"#OK\n"


def test_reset_clears_and_hears_nothing_before_the_banner():
    wire = Wire()
    wire.say(LEFT_HALF)
    assert wire.say(b"!Reset\n", wait_s=0.5) == b""
    assert wire.say(LEFT_HALF) == BANNER
    assert not wire.firmware.pattern.any()


def test_pyserial_gets_no_banner_the_old_pattern_and_nothing_at_the_wrong_speed():
    port = SerialPort(PanelFirmware(PanelLayout(), lambda pattern: None))
    try:
        with serial.Serial(port.path, 115200, timeout=30) as line:
            line.write(LEFT_HALF)
            assert line.readline() == b"#OK\n"
        with serial.Serial(port.path, 115200, timeout=30) as line:
            line.write(b"?Pattern\n")
            assert line.readline() == b"#0X" + b"FF00" * 16 + b"\n"
        with serial.Serial(port.path, 9600, timeout=0.1) as line:
            line.write(b"?Pattern\n")
            assert line.readline() == b""
    finally:
        port.close()


def test_after_any_garbled_bytes_a_carriage_return_restores_order():
    rng = np.random.default_rng(0)
    for _ in range(200):
        wire, garbled = Wire(), bytearray(LEFT_HALF + b"?Pattern\n!Reset\n?Vext\n")
        for place in rng.integers(len(garbled), size=rng.integers(1, 8)):
            garbled[place] = rng.integers(256)
        wire.say(garbled[: rng.integers(len(garbled))])
        assert wire.say(b"\r" + LEFT_HALF) == b"#OK\n"
        assert wire.say(b"?Pattern\n") == b"#0X" + LEFT_HALF[3:]
