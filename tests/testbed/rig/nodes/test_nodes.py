"""Nodes on real sockets, with the node in this process so that its devices can be watched."""

import shutil
import socket
import threading
import time

import msgspec
import numba
import numpy as np
import pytest
import zmq

from testbed import DeviceError, InputError, RisTestbedError, open_rig
from testbed.rig.hosting import host_roles
from testbed.rig.nodes import client as client_module
from testbed.rig.nodes import messages
from testbed.rig.nodes.client import NodeClient
from testbed.rig.nodes.deadline import Deadline
from testbed.rig.nodes.device_services import DeviceService, ReceiverService, TransmitterService
from testbed.rig.nodes.keys import make_keys
from testbed.rig.nodes.server import Node
from testbed.rig.nodes.service import Service, service_name
from tests.tones import read_tone, tone

ANY_PORT = "tcp://127.0.0.1:0"


class Counter(Service):
    role = "rx"
    count = 0

    def add(self, wait_s: float = 0.0) -> int:
        time.sleep(wait_s)
        self.count += 1
        return self.count

    def echo(self, values: np.ndarray, gain: complex) -> tuple[np.ndarray, complex]:
        return values, gain

    def echo_all(self, arrays: list[np.ndarray], padding: bytes) -> tuple[list[np.ndarray], bytes]:
        return arrays, padding

    def total(self, whole: int, real: float, wave: complex, several: list[float], maybe: int | None) -> complex:
        return whole + real + wave + sum(several) + maybe

    def add_compiled(self, value: int) -> int:
        return numba.njit(lambda value: value + 1)(value)

    def misannotated(self) -> int:
        return "a word"

    def untyped(self, value) -> None: ...

    def fail(self) -> None:
        raise KeyError("a bug")

    def blame(self, device: str | None) -> None:
        raise DeviceError("it fell over", device)


@pytest.fixture(autouse=True)
def short_connect_deadline(monkeypatch):
    monkeypatch.setattr(client_module, "CONNECT_DEADLINE_S", 1.0)


@pytest.fixture
def rig():
    with open_rig("sim") as rig:
        yield rig


def serve(rig, bind=ANY_PORT, keys=None):
    return Node({"tx": rig.tx, "rx": rig.rx, "panel": rig.panel}, rig.clock, bind, keys)


@pytest.fixture
def node(rig):
    with serve(rig) as node:
        yield node


@pytest.fixture
def client(node):
    client = NodeClient("the node", node.address)
    yield client
    client.close()


@pytest.fixture
def raw(node):
    """Sends any bytes, and returns the decoded reply."""
    with zmq.Context.instance().socket(zmq.DEALER) as dealer:
        dealer.rcvtimeo, dealer.linger = 20_000, 0
        dealer.connect(node.address)

        def exchange(message):
            dealer.send(message)
            return msgspec.msgpack.decode(b"".join(dealer.recv_multipart()))

        yield exchange


def request(number, service, method, arguments=None, **changes):
    fields = {"version": 2, "number": number, "coordinator": "raw", "role": None, "service": service, "method": method}
    return msgspec.msgpack.encode(fields | {"arguments": arguments or {}} | changes)


def on_air(rig):
    return read_tone(rig.rx.capture(4096)).detected


@pytest.mark.parametrize("shape", [(0,), (), (3, 5), (300_000,)])
@pytest.mark.parametrize("dtype", [bool, np.int32, np.complex64, ">f8"])
def test_arrays_cross_unchanged(client, shape, dtype):
    values = np.asarray(np.random.default_rng(0).integers(2, size=shape)).astype(dtype).T
    echoed, gain = client.service(Counter, "rx").echo(values, 1 - 2j)
    assert (echoed.dtype, echoed.shape, gain) == (values.dtype, values.shape, 1 - 2j)
    assert np.array_equal(echoed, values)


def test_several_long_arrays_in_a_long_message_arrive_apart_and_as_copies(rig):
    rng = np.random.default_rng(0)
    sizes = [messages.PART_BYTES + 1, 0, 2 * messages.PART_BYTES, messages.PART_BYTES, 1_000_003]
    arrays, padding = [rng.integers(256, size=size, dtype=np.uint8) for size in sizes], rng.bytes(600_000)
    echoed, same_padding = rig.service(Counter).echo_all(arrays, padding)
    assert same_padding == padding
    for sent, back in zip(arrays, echoed, strict=True):
        assert np.array_equal(sent, back) and back.flags.writeable and not np.shares_memory(sent, back)


@pytest.mark.parametrize("whole", [np.uint8, np.int64, np.array])
@pytest.mark.parametrize("real", [int, np.int32, np.float16, np.float32, np.float64, np.longdouble, np.array])
def test_numpy_numbers_are_taken_wherever_a_number_is(rig, whole, real):
    counter = rig.service(Counter, deadline_s=real(30))
    for wave in (real(4), np.complex64(4j), np.complex128(4j), np.clongdouble(4j), np.array(4j)):
        for several in ([real(8), real(16)], np.array([8, 16])):
            assert counter.total(whole(1), real(2), wave, several, whole(32)) == 59 + complex(wave)


def test_a_result_that_is_not_as_annotated_says_so(rig):
    with pytest.raises(InputError, match=r"rx node: the result of misannotated is not of the type"):
        rig.service(Counter).misannotated()


def test_a_request_without_annotations_says_so(rig):
    with pytest.raises(InputError, match=r"Counter.untyped .* annotation for value"):
        rig.service(Counter).untyped(1)


def test_errors_keep_their_kind_and_name_the_node(client):
    with pytest.raises(InputError, match=r"the node: .*max_tx_gain_db"):
        client.service(TransmitterService, "tx").set_gain(0)
    with pytest.raises(RisTestbedError, match=r"the node: KeyError"):
        client.service(Counter, "rx").fail()
    assert client.service(Counter, "rx").add() == 1


@pytest.mark.parametrize("device", ["tx", "rx", "panel", None])
def test_an_error_keeps_its_device_across_a_node(client, device):
    with pytest.raises(DeviceError, match="fell over") as caught:
        client.service(Counter, "rx").blame(device)
    assert caught.value.device == device


@pytest.mark.parametrize(
    ("hosted", "asked", "device"),
    [("tx rx panel", "panel", "panel"), ("rx tx", None, "tx"), ("panel", None, "panel"), ("rx panel", None, None)],
)
def test_a_lost_node_is_put_down_to_the_device_asked_for_or_hosted(rig, monkeypatch, hosted, asked, device):
    devices = {"tx": rig.tx, "rx": rig.rx, "panel": rig.panel}
    with Node({role: devices[role] for role in hosted.split()}, rig.clock, ANY_PORT) as node:
        client = NodeClient("the node", node.address)
    monkeypatch.setattr(client_module, "CONNECT_DEADLINE_S", 0.05)
    ask = client.service(DeviceService, asked).info if asked else client.ping
    for cause in ("does not answer", "is closed"):
        with pytest.raises(DeviceError, match=cause) as caught:
            ask()
        assert caught.value.device == device
        client.close()


def test_joining_is_not_a_choice_of_gain(rig, client):
    assert (rig.tx.settings().gain_db, rig.tx.chosen_gain_db, rig.tx.gain_choices) == (-89.75, None, 0)


def test_a_late_reply_is_an_error_and_is_not_taken_for_the_next(rig):
    with pytest.raises(DeviceError, match=r"rx node did not answer add within 0.05 s"):
        rig.service(Counter, deadline_s=0.05).add(0.4)
    assert rig.service(Counter).add() == 2


def test_compiling_starts_the_deadline_again_so_that_a_slow_hosts_first_run_does_not_fail(rig, client, monkeypatch):
    starts, begin_work = [], Deadline.begin_work
    counters = rig.service(Counter), client.service(Counter, "rx")
    monkeypatch.setattr(Deadline, "begin_work", lambda self: (starts.append(self), begin_work(self)))
    for counter in counters:
        assert counter.add() == 1 and starts.count(starts[-1]) == 1
        assert counter.add_compiled(1) == 2 and starts.count(starts[-1]) == 2


def test_no_node_is_an_error_that_names_it():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(DeviceError, match=f"tx node {address} does not answer") as caught:
            NodeClient(f"tx node {address}", address, devices=["tx"])
    assert caught.value.device == "tx"


def test_a_repeated_request_acts_once(raw):
    raw(request(1, "session", "join"))
    add = [request(number, service_name(Counter), "add", {"wait_s": 0}) for number in (2, 2, 3)]
    assert [raw(message)["result"] for message in add] == [1, 1, 2]


def test_a_request_survives_a_dropped_connection_and_acts_once(node):
    host, port = node.address.removeprefix("tcp://").split(":")
    listener, links = socket.create_server(("127.0.0.1", 0)), []

    def copy(source, sink):
        try:
            while data := source.recv(65536):
                sink.sendall(data)
        except OSError:
            pass

    def relay():
        for _ in range(2):
            near, far = listener.accept()[0], socket.create_connection((host, int(port)))
            links.extend([near, far])
            for ends in ((near, far), (far, near)):
                threading.Thread(target=copy, args=ends, daemon=True).start()

    threading.Thread(target=relay, daemon=True).start()
    client = NodeClient("the node", f"tcp://127.0.0.1:{listener.getsockname()[1]}")
    threading.Timer(0.1, lambda: [link.shutdown(socket.SHUT_RDWR) for link in links[:2]]).start()
    counter = client.service(Counter, "rx")
    assert [counter.add(0.3), counter.add()] == [1, 2]
    assert len(links) == 4
    client.close()
    for opened in (listener, *links):
        opened.close()


def test_a_request_cut_off_by_a_restart_is_not_resent_into_the_dead_connection(rig, node, client, monkeypatch):
    """For a moment after a drop, ZeroMQ still takes messages on the old socket and loses them. Here it always does."""
    old_socket, send, restarted = client._connection._socket, messages.send_in_parts, []

    def send_or_lose(sender, *message):
        if sender is not old_socket:
            send(sender, *message)
        elif not restarted:
            node.close()
            restarted.append(serve(rig, node.address))

    monkeypatch.setattr(messages, "send_in_parts", send_or_lose)
    counter = client.service(Counter, "rx", deadline_s=10)
    try:
        with pytest.raises(DeviceError, match="restarted"):
            counter.add()
        assert counter.add() == 1
    finally:
        client.close()
        restarted[0].close()


def test_a_restoration_that_failed_is_finished_before_any_request(rig, node, client):
    receiver, faults = client.service(ReceiverService, "rx"), [DeviceError("the radio is still booting")]

    def restore():
        if faults:
            raise faults.pop()
        receiver.set_gain(12)

    client.after_rejoin.append(restore)
    node.close()
    with serve(rig, node.address):
        for message in ("still booting", "settings restored"):
            with pytest.raises(DeviceError, match=message):
                receiver.capture(16)
        assert receiver.capture(16).settings.gain_db == 12
        client.close()


def test_bad_messages_get_an_error_and_the_node_lives_on(raw):
    raw(request(1, "session", "join"))
    capture = service_name(ReceiverService)
    causes = {
        "malformed": [
            b"",
            b"\xc1",
            b"\x91" * 100_000,
            request(2, 5, "x"),
            request(3, capture, "capture", {"samples": "a"}),
        ],
        "version 3": [request(4, None, "info", version=3)],
        "version 1": [request(4, capture, "info", version=1)],
        "over the limit": [bytes(messages.MAX_REQUEST_BYTES + 1)],
        "no service": [request(5, "os:system", "x"), request(6, "testbed.nothing:X", "x")],
        "no request": [request(7, capture, "__init__"), request(8, capture, "rx")],
        "numbers only": [request(9, service_name(TransmitterService), "transmit", {"iq": ["O", [1], bytes(8)]})],
        "missing": [request(11, service_name(TransmitterService), "transmit", {"iq": ["<c8", [16], 0]})],
    }
    for cause, bad in causes.items():
        for message in bad:
            assert cause in raw(message)["message"]
    assert raw(request(10, capture, "capture", {"samples": 4}))["error"] is None


def test_damaged_requests_never_stop_the_node(raw):
    rng, valid = np.random.default_rng(0), request(1, service_name(ReceiverService), "set_gain", {"gain_db": 30.0})
    raw(request(0, "session", "join"))
    for _ in range(500):
        damaged = np.frombuffer(valid, np.uint8).copy()
        damaged[rng.integers(len(valid), size=rng.integers(1, 4))] = rng.integers(256)
        assert raw(damaged[: rng.integers(len(valid) // 2, 2 * len(valid))].tobytes())["error"] != "RisTestbedError"
    assert raw(request(10**6, service_name(ReceiverService), "set_gain", {"gain_db": 31.0}))["result"] == 31


def test_one_coordinator_at_a_time_and_each_starts_quiet(rig, node, client, raw):
    transmitter = client.service(TransmitterService, "tx")
    transmitter.set_gain(-20)
    transmitter.transmit(tone())
    with pytest.raises(DeviceError, match=r"second: it is held by .*process"):
        NodeClient("second", node.address)
    assert "does not hold it" in raw(request(1, service_name(TransmitterService), "stop"))["message"]
    assert on_air(rig)
    client.close()
    assert not on_air(rig)
    second = NodeClient("second", node.address)
    assert second.service(TransmitterService, "tx").settings().gain_db == -89.75
    second.close()


def test_other_addresses_need_keys(rig):
    # Refused before any socket is made.
    for address in ("tcp://*:5560", "tcp://0.0.0.0:5560", "tcp://example.invalid:5560"):
        with pytest.raises(InputError, match="ris-testbed keys"):
            serve(rig, address)


def damage_key(path):
    path.write_text(path.read_text().replace('-key = "', '-key = "x'))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda keys: shutil.rmtree(keys / "coordinators"), "coordinators is missing"),
        (lambda keys: (keys / "coordinators/coordinator.key").unlink(), "holds no .key file"),
        (lambda keys: (keys / "coordinators/laptop.key").write_text(""), "no readable laptop.key"),
        (lambda keys: damage_key(keys / "coordinators/coordinator.key"), "coordinator.key is damaged"),
        (lambda keys: damage_key(keys / "node.key_secret"), "node.key_secret is damaged"),
        (lambda keys: shutil.copy(keys / "node.key", keys / "node.key_secret"), "holds no secret key"),
    ],
)
def test_a_node_that_could_admit_nobody_does_not_start(tmp_path, spoil, cause):
    node_keys, _ = make_keys(tmp_path)
    spoil(node_keys)
    with pytest.raises(InputError, match=cause), host_roles("a rig that is never read", ["tx"], ANY_PORT, node_keys):
        pass


def test_keys_admit_known_coordinators_only(rig, tmp_path):
    node_keys, known = make_keys(tmp_path / "ours")
    _, also_known = make_keys(tmp_path / "ours", "laptop")
    _, stranger = make_keys(tmp_path / "theirs")
    (stranger / "node.key").write_bytes((known / "node.key").read_bytes())
    assert (known / "coordinator.key_secret").stat().st_mode & 0o077 == 0
    with pytest.raises(InputError, match="never overwritten"):
        make_keys(tmp_path / "ours")
    with serve(rig, keys=node_keys) as node:
        for keys in (None, stranger):
            with pytest.raises(DeviceError, match="refused the connection"):
                NodeClient("the node", node.address, keys)
        for keys in (known, also_known):
            client = NodeClient("the node", node.address, keys)
            assert client.service(Counter, "rx").add() == 1
            client.close()
