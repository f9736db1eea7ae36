import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import serial

from firmware_interface.errors import DeviceError
from firmware_interface.layout import PanelLayout
from firmware_interface.panel.driver import open_panel
from firmware_interface.panel.settings import SerialPanelSettings
from sim.emulators.panel_firmware import PanelFirmware
from sim.emulators.serial_port import SerialPort

PATTERNS = np.random.default_rng(0).random((3, 16, 16)) < 0.5
BLANK = (b"?Pattern\n", b"#0X" + b"0" * 64 + b"\n")


@pytest.fixture
def port():
    port = SerialPort(PanelFirmware(PanelLayout(), lambda pattern: None))
    yield port
    port.close()


@pytest.fixture
def panel(port):
    with open_panel(SerialPanelSettings(port=port.path, timeout_s=0.3)) as panel:
        yield panel


def test_the_bytes_are_the_published_ones(controller):
    banner = b"\nOpen Source RIS\nFirmware version: 1.1\nSerial no.:   7\nRow count: 16\nColumn count: 16\n\n#READY!\n"
    port = controller(
        (b"\r", b""),
        BLANK,
        (b"?Emulated\n", b""),
        BLANK,
        (b"?SerialNo\n", b"#SerNo:   7\n"),
        (b"!0x8000" + b"0" * 60 + b"\n", b"#OK\n"),
        (b"!0x" + b"FF00" * 16 + b"\n", b"#OK\n"),
        (b"?Pattern\n", b"#0X" + b"F" * 32 + b"0" * 32 + b"\n"),
        (b"?Vext\n", b"#09.14 V\n"),
        (b"!Reset\n", banner),
    )
    row, column = np.indices((16, 16))
    with open_panel(SerialPanelSettings(port=port, timeout_s=30)) as panel:
        assert (panel.info().serial, panel.info().backend) == ("7", "hardware")
        panel.set_pattern((row == 0) & (column == 0))
        panel.set_pattern(column < 8)
        assert (panel.read_pattern() == (row < 8)).all()
        assert panel.supply_v() == 9.14
        panel.reset()


def test_patterns_are_latched_on_return_and_reset_clears_them(port, panel):
    assert panel.info().backend == "emulated"
    for pattern in PATTERNS:
        panel.set_pattern(pattern)
        assert (port.firmware.pattern == pattern).all()
        assert (panel.read_pattern() == pattern).all()
    panel.reset()
    assert not panel.read_pattern().any()


def test_another_grid():
    layout = PanelLayout(rows=21, columns=27)
    port = SerialPort(PanelFirmware(layout, lambda pattern: None))
    pattern = np.random.default_rng(1).random(layout.shape) < 0.5
    with open_panel(SerialPanelSettings(port=port.path, grid=layout)) as panel:
        panel.set_pattern(pattern)
        assert (port.firmware.pattern == pattern).all()
        assert (panel.read_pattern() == pattern).all()
    port.close()


def test_opens_after_a_killed_program_left_half_a_command(port):
    descriptor = os.open(port.path, os.O_WRONLY | os.O_NOCTTY)
    os.write(descriptor, b"!0xFF00")
    os.close(descriptor)
    with open_panel(SerialPanelSettings(port=port.path)) as panel:
        assert not panel.read_pattern().any()


@pytest.mark.parametrize(("kind", "delay_s"), [("lost_reply", 0), ("late_reply", 0.35), ("late_reply", 0.8)])
def test_no_reply_is_taken_for_a_later_commands(port, panel, kind, delay_s):
    port.faults.inject(kind, "!0x", delay_s)
    for pattern in PATTERNS:
        panel.set_pattern(pattern)
        assert (port.firmware.pattern == pattern).all()
    assert not port.faults.pending


def test_a_reboot_between_calls_is_reported_and_the_pattern_put_back(port, panel):
    panel.set_pattern(PATTERNS[0])
    port.reboot()
    with pytest.raises(DeviceError, match=f"{port.path}.* restarted"):
        panel.read_pattern()
    assert (panel.read_pattern() == PATTERNS[0]).all()


def test_a_reboot_during_a_command_is_reported_once(port, panel):
    panel.set_pattern(PATTERNS[0])
    port.faults.inject("reboot", "!0x")
    with pytest.raises(DeviceError, match="restarted"):
        panel.set_pattern(PATTERNS[1])
    assert (panel.read_pattern() == PATTERNS[1]).all()


def test_a_reboot_after_the_last_call_is_reported_by_close(port, panel):
    panel.set_pattern(PATTERNS[0])
    port.reboot()
    while port.firmware.next_due_s is not None:
        time.sleep(0.05)
    with port._lock, pytest.raises(DeviceError, match="restarted"):
        panel.close()
    open_panel(SerialPanelSettings(port=port.path)).close()


def test_a_mute_panel_is_named_and_its_port_released(port):
    port.faults.inject("lost_reply", times=4)
    with pytest.raises(DeviceError, match=f"{port.path}.*has power"):
        open_panel(SerialPanelSettings(port=port.path, timeout_s=0.05))
    open_panel(SerialPanelSettings(port=port.path)).close()


def test_an_unplugged_panel_is_named(tmp_path, port):
    (tmp_path / "ris").symlink_to(port.path)
    with open_panel(SerialPanelSettings(port=str(tmp_path / "ris"))) as panel:
        (tmp_path / "ris").unlink()
        port.close()
        with pytest.raises(DeviceError, match=r"ris\) does not open.*list_ports"):
            panel.set_pattern(PATTERNS[0])


def test_the_port_is_exclusive(port, panel):
    with pytest.raises(DeviceError, match="Another program") as raised:
        open_panel(SerialPanelSettings(port=port.path))
    assert raised.value.device == "panel"
    panel.set_pattern(PATTERNS[0])


AS_AN_ORDINARY_USER = """
import errno, os, time, serial
from firmware_interface.layout import PanelLayout
from firmware_interface.panel.driver import open_panel
from firmware_interface.panel.settings import SerialPanelSettings
from sim.emulators.panel_firmware import PanelFirmware
from sim.emulators.serial_port import SerialPort

def a_plain_script_gets_in():
    try:
        serial.Serial(port.path, 115200).close()
    except serial.SerialException as error:
        assert error.errno == errno.EBUSY
        return False
    return True

if os.getuid() == 0:  # the kernel lets root into any port
    os.setuid(65534)
port = SerialPort(PanelFirmware(PanelLayout(), lambda pattern: None))
settings = SerialPanelSettings(port=port.path, timeout_s=10)
with open_panel(settings):
    time.sleep(0.1)
    assert not a_plain_script_gets_in()
assert a_plain_script_gets_in()

if os.fork() == 0:
    panel = open_panel(settings)
    os._exit(0)  # as if killed
assert os.wait()[1] == 0
while not a_plain_script_gets_in():
    time.sleep(0.01)
"""


def test_a_plain_script_is_kept_out_until_the_holder_closes_or_dies():
    subprocess.run([sys.executable, "-c", AS_AN_ORDINARY_USER], check=True, timeout=120)


@pytest.mark.parametrize("call", ["read_pattern", "close"])
def test_a_pattern_from_a_program_that_had_the_port_first_is_reported(port, call):
    with (
        serial.Serial(port.path, 115200) as script,
        open_panel(SerialPanelSettings(port=port.path, timeout_s=10)) as panel,
    ):
        panel.set_pattern(PATTERNS[0])
        script.write(b"!0x" + b"F" * 64 + b"\n")
        while script.in_waiting < len("#OK\n"):
            time.sleep(0.01)
        with pytest.raises(DeviceError, match="pattern from another program") as raised:
            getattr(panel, call)()
    assert raised.value.device == "panel"
    assert call == "close" or (port.firmware.pattern == PATTERNS[0]).all()


def test_threads_take_turns(port, caplog):
    with open_panel(SerialPanelSettings(port=port.path, timeout_s=10)) as panel:
        caplog.clear()
        threads = [threading.Thread(target=panel.set_pattern, args=[pattern]) for pattern in PATTERNS]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert any((port.firmware.pattern == pattern).all() for pattern in PATTERNS)
    assert not caplog.records


@pytest.mark.parametrize(
    ("cause", "message"),
    [
        ("PermissionError(13, 'Zugriff verweigert', None, 5)", "is in use"),
        ("FileNotFoundError(2, 'The system cannot find the file specified.', None, 2)", "list_ports"),
    ],
)
def test_the_errors_of_a_windows_port_get_their_remedies(monkeypatch, cause, message):
    def refuse(port, **_):
        raise serial.SerialException(f"could not open port {port!r}: {cause}")  # as serialwin32 words it

    monkeypatch.setattr(serial, "serial_for_url", refuse)
    with pytest.raises(DeviceError, match=message):
        open_panel(SerialPanelSettings(port="COM3"))
