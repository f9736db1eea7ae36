"""iiod's text protocol, byte for byte, over a bare socket. No driver code takes part."""

import socket
import time
from contextlib import ExitStack, suppress
from xml.etree import ElementTree

import numpy as np
import pytest

PHY, DAC, ADC = "iio:device0", "iio:device2", "iio:device3"


class Client:
    def __init__(self, server, stack):
        self.socket = stack.enter_context(socket.create_connection(server.server_address, timeout=60))
        self.replies = stack.enter_context(self.socket.makefile("rb"))

    def expect(self, request, reply):
        self.socket.sendall(request if isinstance(request, bytes) else f"{request}\r\n".encode())
        assert self.replies.read(len(reply)) == reply

    def write(self, target, value):
        self.socket.sendall(f"WRITE {target} {len(value) + 1}\r\n{value}\0".encode())
        return min(int(self.replies.readline()), 0)

    def read(self, target):
        self.socket.sendall(f"READ {target}\r\n".encode())
        return self.replies.read(int(self.replies.readline()) + 1).removesuffix(b"\0\n").decode()

    def hang_up(self):
        self.expect("\r\nEXIT", b"")
        assert self.replies.read() == b""


@pytest.fixture
def connect(bench):
    with ExitStack() as stack:
        yield lambda: Client(bench.rx, stack)


def test_attribute_transcript(connect):
    client = connect()
    for request, reply in [
        ("BINARY", b"-22\n"),
        ("ZPRINT", b"-22\n"),
        ("\r\nVERSION", b"0.24.emulate\n"),
        ("TIMEOUT 2500", b"0\n"),
        (f"SET {ADC} BUFFERS_COUNT 4", b"0\n"),
        (f"GETTRIG {ADC}", b"-2\n"),
        (f"READ {PHY} OUTPUT altvoltage1 frequency", b"11\n2450000000\0\n"),
        (f"READ {PHY} OUTPUT voltage0 hardwaregain", b"14\n-10.000000 dB\0\n"),
        (f"READ {PHY} INPUT voltage0 gain_control_mode", b"12\nslow_attack\0\n"),
        (f"READ {PHY} INPUT voltage0 hardwaregain_available", b"10\n[-3 1 71]\0\n"),
        (f"READ {PHY} DEBUG loopback", b"2\n0\0\n"),
        (f"READ {PHY} xo_correction", b"9\n40000000\0\n"),
        (f"READ {PHY} INPUT temp0", b"12\n\0\0\0\x0636000\0\0\0\n"),
        (f"READ {PHY} nothing", b"-2\n"),
        ("READ iio:device9 name", b"-19\n"),
        (b"WRITE iio:device0 INPUT voltage0 hardwaregain 3\r\n30\0", b"-95\n"),
        (b"WRITE iio:device0 INPUT voltage0 gain_control_mode 7\r\nmanual\0", b"7\n"),
        (b"WRITE iio:device0 INPUT voltage0 hardwaregain 3\r\n30\0", b"3\n"),
        (f"READBUF {ADC} 16", b"-9\n"),
        (f"OPEN {ADC} many 00000003", b"-22\n"),
    ]:
        client.expect(request, reply)
    client.hang_up()


def test_the_description_is_xml_without_values(connect):
    client = connect()
    client.expect("PRINT", b"")
    context = ElementTree.fromstring(client.replies.read(int(client.replies.readline())))
    assert client.replies.read(1) == b"\n"
    assert [device.get("name") for device in context.iter("device")] == [
        "ad9361-phy",
        "cf-ad9361-dds-core-lpc",
        "cf-ad9361-lpc",
    ]
    assert {element.get("format") for element in context.iter("scan-element")} == {"le:S16/16>>0", "le:S12/16>>0"}
    assert not any("value" in element.attrib for element in context.iter("attribute"))


def test_buffer_transcript_through_the_digital_loopback(connect):
    control, sender, rival, listener = connect(), connect(), connect(), connect()
    control.write(f"{PHY} DEBUG loopback", "1")
    sender.expect(f"OPEN {DAC} 2 00000003 CYCLIC", b"0\n")
    rival.expect(f"OPEN {DAC} 2 00000003", b"-16\n")
    sender.expect(f"WRITEBUF {DAC} 8", b"0\n")
    sender.expect(b"\xff\x7f\x00\x80" * 2, b"8\n")
    listener.expect(f"OPEN {ADC} 2 00000003", b"0\n")
    block = b"\xff\x07\x00\xf8" * 2
    listener.expect(f"READBUF {ADC} 8", b"8\n00000003\n" + block)
    listener.expect(f"READBUF {ADC} 16", b"8\n00000003\n" + block + b"8\n" + block)
    listener.expect(f"CLOSE {ADC}", b"0\n")
    listener.hang_up()
    sender.hang_up()
    rival.expect(f"OPEN {DAC} 2 00000003", b"0\n")


def test_a_short_read_ends_with_a_zero(bench, connect):
    client = connect()
    client.write(f"{PHY} DEBUG loopback", "1")
    client.expect(f"OPEN {ADC} 4 00000003", b"0\n")
    bench.rx.faults.inject("short_read")
    client.expect(f"READBUF {ADC} 16", b"8\n00000003\n" + bytes(8) + b"0\n")
    client.hang_up()


@pytest.mark.parametrize(
    ("target", "value", "result"),
    [
        ("OUTPUT altvoltage0 frequency", "69000000", -22),
        ("OUTPUT altvoltage1 frequency", "50000000", "50000000"),
        ("OUTPUT altvoltage0 frequency", "5.5e9", -22),
        ("OUTPUT voltage0 hardwaregain", "0.25", -22),
        ("OUTPUT voltage0 hardwaregain", "-20.3", "-20.250000 dB"),
        ("INPUT voltage0 hardwaregain", "72", -22),
        ("INPUT voltage0 hardwaregain", "-40", "-3.000000 dB"),
        ("INPUT voltage0 rf_bandwidth", "99000000", "56000000"),
        ("INPUT voltage0 sampling_frequency", "1000000", -22),
        ("INPUT voltage0 rssi", "1", -13),
    ],
)
def test_ranges(connect, target, value, result):
    client = connect()
    client.write(f"{PHY} INPUT voltage0 gain_control_mode", "manual")
    assert (client.write(f"{PHY} {target}", value) or client.read(f"{PHY} {target}")) == result


def test_a_stock_radio_stops_at_3800_mhz(bench, connect):
    bench.rx.pluto.unlocked = False
    bench.rx.reboot()
    client = connect()
    assert client.read(f"{PHY} OUTPUT altvoltage0 frequency_available") == "[325000000 1 3800000000]"
    assert client.write(f"{PHY} OUTPUT altvoltage0 frequency", "5530000000") == -22


def test_the_overflow_flag_is_set_once_the_blocks_are_full(connect):
    client, register = connect(), f"{ADC} DEBUG direct_reg_access"

    def flag_after_clearing():
        client.write(register, "0x80000088 0x4")
        client.write(register, str(0x80000088))
        return client.read(register)

    client.expect(f"SET {ADC} BUFFERS_COUNT 64", b"0\n")
    client.write(f"{PHY} INPUT voltage0 sampling_frequency", "2100000")
    client.expect(f"OPEN {ADC} 1000000 00000003", b"0\n")
    assert flag_after_clearing() == "0x0"
    client.expect(f"CLOSE {ADC}", b"0\n")
    client.expect(f"OPEN {ADC} 16 00000003", b"0\n")
    time.sleep(0.01)
    assert flag_after_clearing() == "0x4"


def test_a_block_longer_than_the_time_out_is_refused(connect):
    client = connect()
    client.expect("TIMEOUT 10", b"0\n")
    client.write(f"{PHY} INPUT voltage0 sampling_frequency", "2100000")
    client.expect(f"OPEN {ADC} 16000000 00000003", b"0\n")
    client.expect(f"READBUF {ADC} 64000000", b"-110\n")


def test_nonsense_never_stops_the_server(connect, capfd):
    rng = np.random.default_rng(0)
    words = [PHY, DAC, ADC, "INPUT", "DEBUG", "voltage0", "0", "-1", "2", "9" * 30, "00000003", "CYCLIC", "\xff"]
    client = connect()
    for _ in range(300):
        verb = rng.choice(["READ", "OPEN", "CLOSE", "SET", "TIMEOUT", "GETTRIG", "?"])
        client.socket.sendall(f"{verb} {' '.join(rng.choice(words, rng.integers(0, 5)))}\r\n".encode("latin-1"))
    client.socket.sendall(b"VERSION\r\nEXIT\r\n")
    assert client.replies.read().endswith(b"0.24.emulate\n")
    assert "Traceback" not in capfd.readouterr().err


def test_garbled_commands_crash_nothing(connect, capfd):
    rng = np.random.default_rng(0)
    valid = [
        f"READ {PHY} INPUT voltage0 hardwaregain",
        f"WRITE {PHY} OUTPUT voltage0 hardwaregain 4",
        f"OPEN {ADC} 1024 00000003",
        f"OPEN {DAC} 1024 00000003 CYCLIC",
        f"READBUF {ADC} 4096",
        f"WRITEBUF {DAC} 4096",
        f"SET {ADC} BUFFERS_COUNT 4",
        f"CLOSE {ADC}",
        "TIMEOUT 50",
    ]
    odd_words = ["", "-1", "0", "9" * 30, "nan", "\xff\0", "DEBUG", DAC]
    for _ in range(150):
        client, lines = connect(), []
        for command in rng.choice(valid, 4):
            words = command.split()
            if rng.random() < 0.7:
                words[rng.integers(len(words))] = odd_words[rng.integers(len(odd_words))]
            lines.append(f"{' '.join(words)}\r\n")
        client.socket.sendall("".join(lines).encode("latin-1"))
        # The server may hang up on nonsense first. A hang still fails, as a time-out of the read.
        with suppress(OSError):
            client.socket.shutdown(socket.SHUT_WR)
        with suppress(ConnectionResetError):
            client.replies.read()
    connect().expect("VERSION", b"0.24.emulate\n")
    assert "Traceback" not in capfd.readouterr().err


def restart(server, **traits):
    for name, value in traits.items():
        setattr(server.pluto, name, value)
    server.reboot()
    server.pluto.emissions.clear()


def test_queueing_a_block_clears_the_overflow_flag(connect):
    client, register = connect(), f"{ADC} DEBUG direct_reg_access"
    client.write(f"{PHY} INPUT voltage0 sampling_frequency", "2100000")
    client.expect(f"SET {ADC} BUFFERS_COUNT 2", b"0\n")
    client.expect(f"OPEN {ADC} 1500000 00000003", b"0\n")
    client.write(register, str(0x80000088))
    while client.read(register) != "0x4":
        time.sleep(0.05)
    for _ in range(2):  # the second read queues the first one's block again
        client.expect(f"READBUF {ADC} 4", b"4\n00000003\n")
        client.replies.read(4)
    assert client.read(register) == "0x0"


@pytest.mark.parametrize(("firmware", "iiod", "reply"), [("v0.33", b"0.21", b"-16\n"), ("v0.35", b"0.24", b"0\n")])
def test_the_block_count_is_not_taken_while_a_buffer_is_being_freed(bench, connect, firmware, iiod, reply):
    restart(bench.rx, firmware=firmware)
    bench.rx.pluto.freeing_s = 60
    client = connect()
    client.expect("VERSION", iiod + b".emulate\n")
    client.expect(f"OPEN {ADC} 16 00000003", b"0\n")
    client.expect(f"CLOSE {ADC}", b"0\n")
    client.expect(f"SET {ADC} BUFFERS_COUNT 1", reply)
    assert bench.rx.pluto.block_counts["cf-ad9361-lpc"] == 4


def test_old_firmware_lists_attenuation_and_cannot_calibrate_with_the_lo_down(bench, connect):
    restart(bench.rx, firmware="v0.29")
    client = connect()
    assert client.read(f"{PHY} OUTPUT voltage0 hardwaregain_available") == "[0 250 89750]"
    assert client.write(f"{PHY} INPUT voltage0 rf_bandwidth", "4000000") == 0
    client.write(f"{PHY} OUTPUT altvoltage1 powerdown", "1")
    assert client.write(f"{PHY} INPUT voltage0 rf_bandwidth", "5000000") == -14


@pytest.mark.parametrize(
    ("target", "value", "carriers_hz"),
    [
        ("INPUT voltage0 sampling_frequency", "4000000", [2.45e9]),
        ("INPUT voltage0 rf_bandwidth", "4000000", [2.45e9]),
        ("OUTPUT voltage0 rf_bandwidth", "4000000", [2.45e9]),
        ("INPUT out voltage_filter_fir_en", "0", [2.45e9]),
        ("OUTPUT altvoltage1 frequency", "2600000000", [2.6e9]),
        ("OUTPUT altvoltage1 frequency", "2500000000", []),
        ("OUTPUT altvoltage0 frequency", "5000000000", []),
    ],
)
def test_tuning_sends_a_tone_although_the_lo_is_down(bench, connect, target, value, carriers_hz):
    client, emissions = connect(), bench.rx.pluto.emissions
    client.write(f"{PHY} OUTPUT altvoltage1 powerdown", "1")
    assert client.write(f"{PHY} {target}", value) == 0
    boot, *later = emissions
    assert (boot.source, boot.frequency_hz, boot.gain_db) == ("boot", 2.45e9, -10)
    assert [each.frequency_hz for each in later] == pytest.approx(carriers_hz, abs=5)
    assert all((each.source, each.gain_db) == ("calibration", -10) for each in later)
    assert not bench.air.tx_state("rx").lo_on


def test_the_rate_reads_back_low_on_some_crystals(connect):
    client, rate = connect(), f"{PHY} INPUT voltage0 sampling_frequency"
    for crystal_hz, reported in (("40000000", "4000000"), ("39999872", "3999999")):
        client.write(f"{PHY} xo_correction", crystal_hz)
        client.write(rate, "4000000")
        assert client.read(rate) == reported


def test_shared_attributes_have_file_names_without_an_index(bench):
    names = {element.get("filename") for element in ElementTree.fromstring(bench.rx.pluto.description).iter()}
    trackers = [f"{name}_tracking_en" for name in ("quadrature", "rf_dc_offset", "bb_dc_offset")]
    for shared in ("sampling_frequency", "rf_bandwidth", *trackers):
        assert f"in_voltage_{shared}" in names
        assert f"in_voltage0_{shared}" not in names
    assert {"out_voltage_rf_bandwidth", "in_voltage0_hardwaregain", "out_altvoltage1_TX_LO_frequency"} <= names
