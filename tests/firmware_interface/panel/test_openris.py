"""The description of Glasgow's OpenRIS in docs/drivers.md, against a stand-in for its tile server.

The stand-in follows github.com/jimrains/OpenRIS, control/socket-server-tiles.py, and the expected bits follow
control/examples/mapbits_singletile.m, as sendset.m calls it.
"""

import re
import socket
import threading
import tomllib
from pathlib import Path

import msgspec
import numpy as np
import pytest

from firmware_interface.errors import DeviceError
from firmware_interface.panel.driver import open_panel
from firmware_interface.panel.settings import SerialPanelSettings

FRAME_BYTES = 1025
MANUAL = Path(__file__).parents[3] / "docs" / "drivers.md"


class TileServer:
    """Serves one client at a time. It ignores a read that is no whole frame, and hangs up after refusing one."""

    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = self._listener.getsockname()
        self.bits = {}
        self.connections = 0
        self.frames_to_split = 0
        self.mute_tile = None
        self._stopping = False
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def _serve(self):
        while True:
            with self._listener.accept()[0] as client:
                if self._stopping:
                    return
                self.connections += 1
                while (frame := self._read(client)) and self._answer(client, frame):
                    pass

    def _read(self, client):
        frame = client.recv(FRAME_BYTES)
        if self.frames_to_split:
            self.frames_to_split -= 1
            return frame[:500]
        return frame

    def _answer(self, client, frame):
        if len(frame) != FRAME_BYTES or (tile := int(frame[:2])) == self.mute_tile:
            return True
        bits = [int(word) for word in re.findall(rb"[^ ;]+", frame[2:])]
        if is_whole := len(bits) >= 512:
            self.bits[tile] = bits
        client.sendall(b"a" if is_whole else b"b")
        return is_whole

    def close(self):
        self._stopping = True
        socket.create_connection(self.address).close()
        self._thread.join()
        self._listener.close()


@pytest.fixture
def server():
    server = TileServer()
    yield server
    server.close()


def documented(server, timeout_s=30, **model_keys):
    (block,) = (text for text in re.findall(r"```toml\n(.*?)```", MANUAL.read_text(), re.DOTALL) if ":13591" in text)
    table = tomllib.loads(block)["panel"] | {"timeout_s": timeout_s}
    table["model"] |= model_keys
    for tile in table["tiles"]:
        tile["port"] = "socket://{}:{}".format(*server.address)
    return msgspec.convert(table, SerialPanelSettings)


def bits_from_matlab(configuration):
    """`configuration` is (16, 16) of 1 to 4."""
    numbers = np.array([0, 0, 2, 1, 3])[np.fliplr(configuration)].T
    matrix = np.zeros((16, 32), int)
    matrix[:, 0::2], matrix[:, 1::2] = divmod(numbers, 2)
    return np.rot90(matrix, 2).ravel().tolist()


@pytest.mark.parametrize(
    ("keys", "configurations"), [({}, [1, 4]), ({"codes": ["00", "01", "10", "11"]}, [1, 2, 3, 4])]
)
def test_two_tiles_get_the_bits_that_the_makers_client_sends(server, keys, configurations):
    with open_panel(documented(server, **keys)) as panel:
        for pattern in panel.layout.random_patterns(np.random.default_rng(0), 3):
            panel.set_pattern(pattern)
            left, right = np.hsplit(np.take(configurations, pattern), 2)
            assert server.bits == {1: bits_from_matlab(left), 2: bits_from_matlab(right)}
            assert (panel.read_pattern() == pattern).all()
    assert server.connections == 1


def test_a_frame_that_the_network_splits_is_sent_again(server):
    with open_panel(documented(server, timeout_s=0.5)) as panel:
        server.frames_to_split = 1
        panel.set_pattern(np.ones((16, 32), bool))
        assert server.bits == {1: [1] * 512, 2: [1] * 512}


def test_an_addressed_tile_that_is_mute_is_named_and_the_surface_not_reported_as_shown(server):
    with open_panel(documented(server, timeout_s=0.3)) as panel:
        server.mute_tile = 2
        with pytest.raises(DeviceError, match="tile with prefix '02' was not acknowledged"):
            panel.set_pattern(np.ones((16, 32), bool))
        with pytest.raises(DeviceError, match="not accepted"):
            panel.read_pattern()
