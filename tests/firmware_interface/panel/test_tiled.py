import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import msgspec
import numpy as np
import pytest

from firmware_interface.errors import DeviceError
from firmware_interface.layout import PanelLayout
from firmware_interface.panel.driver import open_panel
from firmware_interface.panel.line import PortBusyError
from firmware_interface.panel.settings import SerialPanelSettings, SerialTile
from firmware_interface.user_code import load_reference
from sim.emulators.panel_firmware import PanelFirmware
from sim.emulators.serial_port import SerialPort

# Bottom right, top left, top right, bottom left.
CENTRES_M = [(0.18, -0.125, 0), (-0.18, 0.125, 0), (0.18, 0.125, 0), (-0.18, -0.125, 0)]
BLOCKS = [np.s_[16:, 16:], np.s_[:16, :16], np.s_[:16, 16:], np.s_[16:, :16]]
PATTERNS = np.random.default_rng(0).random((2, 32, 32)) < 0.5
DESCRIBED = {"rows": 2, "columns": 2, "pitch_x_m": 0.02, "pitch_y_m": 0.02, "ok_reply": "k"}


def tiled(paths, **keys):
    tiles = tuple(SerialTile(centre_m, port=path) for centre_m, path in zip(CENTRES_M, paths, strict=False))
    return SerialPanelSettings(tiles=tiles, **keys)


def tile_threads():
    return [thread.name for thread in threading.enumerate() if thread.name.startswith("panel tile")]


@pytest.fixture
def ports():
    with ExitStack() as stack:
        made = [SerialPort(PanelFirmware(PanelLayout(), lambda pattern: None)) for _ in CENTRES_M]
        for port in made:
            stack.callback(port.close)
        yield made
    assert not tile_threads()


@pytest.fixture
def paths(ports):
    return [port.path for port in ports]


def shows(ports, pattern):
    return [bool((port.firmware.pattern == pattern[block]).all()) for port, block in zip(ports, BLOCKS, strict=True)]


def test_each_tile_shows_its_block_and_answers_for_itself(ports, paths):
    with open_panel(tiled(paths, reflections=((-5.1, 0), (-1.8, 179)))) as panel:
        panel.set_pattern(PATTERNS[0])
        assert all(shows(ports, PATTERNS[0])) and (panel.read_pattern() == PATTERNS[0]).all()
        assert msgspec.structs.astuple(panel.info()) == ("4 x OpenSourceRIS 16 x 16", "0+0+0+0", "emulated")
        assert panel.layout.reflections == ((-5.1, 0), (-1.8, 179))
        status = panel.status()
        assert status["supply_v"] == status["tile4.supply_v"] == 9.14
        assert status["fastest_pattern_s"] == max(status[f"tile{n}.fastest_pattern_s"] for n in range(1, 5))
        panel.tiles[2].reset()
        assert shows(ports, panel.read_pattern()) == [True] * 4
        assert shows(ports, PATTERNS[0]) == [True, True, False, True]
    with pytest.raises(DeviceError, match="is closed"):
        panel.status()


def test_a_tile_that_restarts_is_named_and_its_block_put_back(ports, paths):
    with open_panel(tiled(paths)) as panel:
        panel.set_pattern(PATTERNS[0])
        ports[1].reboot()
        with pytest.raises(DeviceError, match=rf"^panel tile 2 \({paths[1]}\) restarted") as raised:
            panel.read_pattern()
        assert raised.value.device == "panel" and all(shows(ports, PATTERNS[0]))


def test_every_failed_tile_is_named_and_the_surface_never_reads_as_written(ports, paths):
    with open_panel(tiled(paths)) as panel:
        ports[0].close()
        ports[3].close()
        for call in (lambda: panel.set_pattern(PATTERNS[0]), panel.read_pattern):
            with pytest.raises(DeviceError, match=r"tile 1 .* tile 4 ") as raised:
                call()
            assert "tile 2" not in str(raised.value)


def test_a_tile_that_does_not_open_leaves_the_others_closed(paths, tmp_path):
    with pytest.raises(DeviceError, match=r"tile 3 \(.*absent\) does not open"):
        open_panel(tiled([*paths[:2], str(tmp_path / "absent"), paths[3]]))
    assert not tile_threads()
    with open_panel(tiled(paths)), pytest.raises(PortBusyError, match=r"tile 1 .* in use"):
        open_panel(tiled(paths))


def interrupt_once(condition):
    def watch():
        while not condition():
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=watch, daemon=True).start()


INTERRUPTED = """
import sys, pytest
from tests.firmware_interface.panel.test_tiled import *

ports = [SerialPort(PanelFirmware(PanelLayout(), lambda pattern: None)) for _ in range(4)]
settings = tiled([port.path for port in ports], timeout_s=60)
signal.signal(signal.SIGINT, signal.default_int_handler)

ports[2].faults.inject("lost_reply", "?SerialNo")
interrupt_once(lambda: not ports[2].faults.pending)
with pytest.raises(KeyboardInterrupt):
    open_panel(settings)
assert not tile_threads()

with open_panel(settings) as panel:
    ports[2].faults.inject("late_reply", "!0x", 1.0)
    interrupt_once(lambda: not ports[2].faults.pending)
    with pytest.raises(KeyboardInterrupt):
        panel.set_pattern(PATTERNS[0])
    panel.set_pattern(PATTERNS[1])
    assert all(shows(ports, PATTERNS[1]))

    ports[2].faults.inject("lost_reply", "!0x")
    interrupt_once(lambda: not ports[2].faults.pending)
    with pytest.raises(KeyboardInterrupt):
        panel.set_pattern(PATTERNS[0])
assert not tile_threads()

import atexit
forgotten = open_panel(settings)
atexit.register(lambda: print(forgotten.close(), tile_threads()))
"""


def test_ctrl_c_leaves_nothing_waiting_and_a_forgotten_surface_closes_at_exit(request):
    """The tiles' timeout is longer than the test's, so a close that waited for a reply would fail it."""
    command = [sys.executable, "-c", INTERRUPTED]
    result = subprocess.run(command, capture_output=True, text=True, timeout=50, cwd=request.config.rootpath)
    assert (result.stdout, result.stderr) == ("None []\n", "")


PLUGIN = """
import threading
from firmware_interface.layout import PanelLayout
from firmware_interface.panel.plugin import PanelPlugin

together, shown, closed = threading.Barrier(2, timeout=30), {}, []

class Mine(PanelPlugin):
    layout = PanelLayout(1, 2, states=4)

    def __init__(self, port):
        self.port, self.thread = port, threading.current_thread()

    def show(self, pattern):
        assert threading.current_thread() is self.thread
        together.wait()
        if (pattern == 3).all():
            raise OSError("too much current")
        shown[self.port] = pattern.tolist()

    def close(self):
        closed.append(threading.current_thread() is self.thread)
"""


def test_plug_in_tiles_are_written_at_the_same_time_each_in_its_own_thread(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    shown, closed = (load_reference(f"{tmp_path}/mine.py:{name}", "test") for name in ("shown", "closed"))
    with open_panel(tiled(["low", "high"], model=f"{tmp_path}/mine.py:Mine")) as panel:
        panel.set_pattern([[1, 2], [3, 0]])
        assert shown == {"high": [[1, 2]], "low": [[3, 0]]}
        assert panel.read_pattern().tolist() == [[1, 2], [3, 0]]
        with pytest.raises(DeviceError, match=r"tile 1 \(low\).*too much current"):
            panel.set_pattern([[0, 0], [3, 3]])
        with pytest.raises(DeviceError, match=r"tile 1 \(low\).*not accepted"):
            panel.read_pattern()
    assert closed == [True, True]


def at(right_m, port, **keys):
    return {"port": port, "position_m": [right_m, 0, 0], **keys}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({}, "exactly one of port"),
        ({"port": "a", "tiles": [at(0, "b")]}, "exactly one of port"),
        ({"tiles": []}, "1 to 64"),
        ({"tiles": [at(0, "a"), at(0.1, "b")]}, "tiles 1 and 2 overlap"),
        ({"tiles": [at(0, "a"), at(1, "b"), at(2, "a")]}, "tiles 1 and 3 name one port, a"),
        ({"tiles": [at(0, "a", prefix="1")]}, "only to a model that is described"),
        ({"tiles": [at(0, "a", prefix="1"), at(1, "a", prefix="1")], "model": DESCRIBED}, "its own prefix"),
        ({"tiles": [at(0, "a", prefix="€")], "model": DESCRIBED}, "not made of bytes"),
        (
            {"tiles": [at(0, "a", prefix="1"), at(1, "a", prefix="2")], "model": DESCRIBED | {"read_command": "?"}},
            "which of them",
        ),
        ({"port": "a", "grid": {"states": 4}}, "with 2 states"),
        ({"port": "a", "reflections": [[0, 0]]}, "each of the 2 states"),
    ],
)
def test_wrong_tiles_are_explained(table, message):
    with pytest.raises(msgspec.ValidationError, match=message):
        msgspec.convert(table, SerialPanelSettings)


def test_a_link_to_a_port_is_that_port(tmp_path):
    (tmp_path / "by-id").symlink_to(tmp_path / "ttyUSB0")
    with pytest.raises(ValueError, match="name one port"):
        tiled([str(tmp_path / "ttyUSB0"), str(tmp_path / "by-id")])
