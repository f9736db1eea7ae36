import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest

from firmware_interface.errors import DeviceError, InputError
from firmware_interface.panel.driver import open_panel
from firmware_interface.panel.payload import PayloadFormat
from firmware_interface.panel.settings import PanelDescription, SerialPanelSettings

PATTERN = np.array([[1, 1, 0, 1, 0], [0, 0, 0, 1, 1]], bool)
GRID = {"rows": 2, "columns": 5, "pitch_x_m": 0.02, "pitch_y_m": 0.02}


def settings(port, timeout_s=30, **keys):
    return SerialPanelSettings(port=port, model=PanelDescription(**GRID, **keys), timeout_s=timeout_s)


@pytest.mark.parametrize(
    ("keys", "payload"),
    [
        ({}, b"D0C0"),
        ({"separator": " "}, b"D0 C0"),
        ({"bit_order": "lsb"}, b"0B03"),
        ({"payload": "packed"}, b"\xd0\xc0"),
        ({"payload": "bits"}, b"1101000011"),
        ({"payload": "bits", "separator": ";"}, b"1;1;0;1;0;0;0;0;1;1"),
        ({"payload": "bits", "invert": True}, b"0010111100"),
        ({"payload": "bits", "flip_horizontal": True}, b"0101111000"),
        ({"payload": "bits", "flip_vertical": True}, b"0001111010"),
        ({"payload": "bits", "transpose": True}, b"1010001101"),
        ({"payload": "bits", "transpose": True, "flip_horizontal": True}, b"0111001010"),
    ],
)
def test_payloads_worked_by_hand(keys, payload):
    assert PayloadFormat(PanelDescription(**GRID, delay_s=0, **keys)).encode(PATTERN) == payload


@pytest.mark.parametrize(
    ("keys", "payload"),
    [
        ({"states": 4}, b"1B93E0"),
        ({"states": 4, "payload": "bits", "flip_vertical": True}, b"01001111100001101110"),
        ({"codes": ("00", "01", "11", "10")}, b"1ED2B0"),
        ({"codes": ("0000", "0001", "0010", "0100"), "invert": True}, b"FEDBDEFBBD"),
        (
            {"codes": ("00000000", "01010101", "10101010", "11111111"), "payload": "packed"},
            b"\0U\xaa\xff\xaaU\0\xff\xff\xaa",
        ),
    ],
)
def test_payloads_of_four_states_worked_by_hand(keys, payload):
    pattern = np.array([[0, 1, 2, 3, 2], [1, 0, 3, 3, 2]], np.int8)
    assert PayloadFormat(PanelDescription(**GRID, delay_s=0, **keys)).encode(pattern) == payload


def test_any_description_reads_back_what_it_wrote():
    rng = np.random.default_rng(0)
    for _ in range(200):
        payload = str(rng.choice(["hex", "bits", "packed"]))
        states, width = rng.integers(2, 9), rng.integers(3, 10)
        codes = tuple(f"{code:0{width}b}" for code in rng.permutation(2**width)[:states])
        description = PanelDescription(
            **({"codes": codes} if rng.random() < 0.5 else {"states": int(states)}),
            **GRID | {"rows": int(rng.integers(1, 12)), "columns": int(rng.integers(1, 12))},
            **{key: rng.random() < 0.5 for key in ("flip_horizontal", "flip_vertical", "transpose", "invert")},
            payload=payload,
            separator="" if payload == "packed" else str(rng.choice(["", ".", "0", ", "])),
            bit_order="msb" if payload == "bits" else str(rng.choice(["msb", "lsb"])),
            delay_s=0,
        )
        form, pattern = PayloadFormat(description), description.layout.random_pattern(rng)
        assert re.fullmatch(form.expression(), form.encode(pattern))
        assert (form.decode(form.encode(pattern)) == pattern).all()


def test_a_refusal_is_retried_and_chatter_ignored(controller):
    port = controller((b"P0000\r\n", b"ACK\r\n"), (b"PD0C0\r\n", b"NACK\r\n"), (b"PD0C0\r\n", b"done: ACK\r\n"))
    with open_panel(settings(port, 1, prefix="P", terminator="\r\n", ok_reply="ACK", error_reply="NACK")) as panel:
        panel.set_pattern(PATTERN)
        assert (panel.read_pattern() == PATTERN).all()


def test_a_late_acknowledgement_does_not_hide_the_next_attempts_refusal(controller):
    port = controller((b"0000\n", b"a"), (b"D0C0\n", b""), (b"D0C0\n", b"ab"), (b"D0C0\n", b"a"))
    with open_panel(settings(port, 0.3, ok_reply="a", error_reply="b")) as panel:
        panel.set_pattern(PATTERN)


def test_a_read_back_that_is_no_state_is_asked_for_again(controller):
    port = controller((b"R", b"FFFFF0\n"), *[(b"R", b"1A9260\n")] * 3)
    with open_panel(settings(port, states=3, ok_reply="k", read_command="R")) as panel:
        assert panel.read_pattern().tolist() == [[0, 1, 2, 2, 2], [1, 0, 2, 1, 2]]


def test_a_pattern_that_is_always_refused_is_not_reported_as_shown(controller):
    port = controller((b"0000\n", b"a"), *[(b"D0C0\n", b"b")] * 4)
    with open_panel(settings(port, ok_reply="a", error_reply="b")) as panel:
        with pytest.raises(DeviceError, match="refused"):
            panel.set_pattern(PATTERN)
        with pytest.raises(DeviceError, match="not accepted"):
            panel.read_pattern()


def test_a_silent_controller_gets_its_wire_time_and_delay(controller):
    port = controller((b"\xaa\0\0", b""), (b"\xaa\xd0\xc0", b""))
    with open_panel(settings(port, baud=1200, prefix="\xaa", terminator="", payload="packed", delay_s=0.02)) as panel:
        start_s = time.monotonic()
        panel.set_pattern(PATTERN)
        assert time.monotonic() - start_s >= 3 * 10 / 1200 + 0.02


def test_read_back_of_a_payload_that_holds_the_terminator(controller):
    port = controller(*[(b"R", b"=\n\x40\n")] * 3)
    with open_panel(settings(port, payload="packed", ok_reply="k", read_command="R", read_prefix="=")) as panel:
        assert panel.read_pattern().tolist() == [[0, 0, 0, 0, 1], [0, 1, 0, 0, 1]]


def test_a_controller_on_tcp():
    def serve(server):
        with server.accept()[0] as client, client.makefile("rb") as stream:
            return [(stream.read(21), client.sendall(b"a"))[0] for _ in range(2)], stream.read()

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        frames = pool.submit(serve, server)
        port = f"socket://127.0.0.1:{server.getsockname()[1]}"
        keys = {"prefix": "01", "terminator": "", "payload": "bits", "separator": " ", "ok_reply": "a"}
        with open_panel(settings(port, **keys)) as panel:
            panel.set_pattern(PATTERN)
        assert frames.result() == ([b"010 0 0 0 0 0 0 0 0 0", b"011 1 0 1 0 0 0 0 1 1"], b"")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("openris", "not known"),
        (GRID, "exactly one of ok_reply"),
        (GRID | {"ok_reply": "k", "delay_s": 0.1}, "exactly one of ok_reply"),
        (GRID | {"delay_s": 0, "pitch_x_m": 20}, "in metres"),
        (GRID | {"delay_s": 0, "prefix": "€"}, "not made of bytes"),
        (GRID | {"delay_s": 0, "payload": "bits", "bit_order": "lsb"}, "has no bytes"),
        (GRID | {"delay_s": 0, "codes": ["0", "10"]}, "one length"),
        (GRID | {"delay_s": 0, "codes": ["01", "01"]}, "a text of its own"),
        (GRID | {"delay_s": 0, "codes": ["0", "2"]}, "such as"),
        (GRID | {"delay_s": 0, "codes": ["00", "01"], "states": 4}, "each of the 4 states"),
    ],
)
def test_a_wrong_description_is_explained(model, message):
    with pytest.raises(msgspec.ValidationError, match=message):
        msgspec.convert({"port": "x", "model": model}, SerialPanelSettings)


PLUGIN = """
from pathlib import Path
from firmware_interface.layout import PanelLayout
from firmware_interface.panel.plugin import PanelPlugin

class Mine(PanelPlugin):
    layout = PanelLayout(2, 5, 0.02, 0.02)

    def show(self, pattern):
        if pattern.all():
            raise TimeoutError("too much current")
        Path(self.port).write_text(str(pattern.sum()))

    def close(self):
        Path(self.port).unlink()
"""


def test_a_plug_in(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    state = tmp_path / "state"
    with open_panel(SerialPanelSettings(port=str(state), model=f"{tmp_path}/mine.py:Mine")) as panel:
        panel.set_pattern(PATTERN)
        assert state.read_text() == "5"
        assert (panel.read_pattern() == PATTERN).all()
        with pytest.raises(InputError, match="shape"):
            panel.set_pattern(PATTERN.T)
        with pytest.raises(DeviceError, match=r"state\).*too much current"):
            panel.set_pattern(np.ones((2, 5)))
    assert not state.exists()


@pytest.mark.parametrize(
    ("model", "message"), [("absent.py:Mine", "cannot be loaded"), ("json:Mine", "Mine"), ("json:loads", "subclass")]
)
def test_a_wrong_plug_in_is_explained(model, message):
    with pytest.raises(InputError, match=message):
        open_panel(SerialPanelSettings(port="x", model=model))
