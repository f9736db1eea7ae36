"""A node behind a relay that is slow, drops its connections, or goes dead."""

import threading
import time
from contextlib import ExitStack, closing

import numpy as np
import pytest

from testbed import DeviceError, open_rig
from testbed.rig.nodes import client as client_module
from testbed.rig.nodes import lease, messages
from testbed.rig.nodes.client import Call, NodeClient, NodeRejoinedError
from testbed.rig.nodes.device_services import ReceiverService, TransmitterService
from testbed.rig.nodes.keys import make_keys
from testbed.rig.nodes.server import Node
from testbed.rig.nodes.service import Service
from tests.testbed.rig.nodes.relay import Relay
from tests.tones import read_tone, tone

PAST_THE_GRACE_S = lease.RECONNECT_GRACE_S + 0.4


class Worker(Service):
    role = "rx"
    count = 0
    may_finish = threading.Event()

    def work(self, duration_s: float, load: bytes = b"") -> int:
        self.may_finish.wait(duration_s)
        self.count += 1
        return self.count


@pytest.fixture
def rig():
    with open_rig("sim") as rig:
        yield rig


@pytest.fixture
def connect(rig, tmp_path):
    """Returns a relay, and a client through it whose transmitter is on the air."""
    Worker.may_finish.clear()
    with ExitStack() as stack:

        def through_relay(rate_bit_s=None, encrypted=False):
            node_keys, keys = make_keys(tmp_path) if encrypted else (None, None)
            node = stack.enter_context(Node({"tx": rig.tx, "rx": rig.rx}, rig.clock, "tcp://127.0.0.1:0", node_keys))
            relay = stack.enter_context(Relay(node.address, rate_bit_s))
            client = stack.enter_context(closing(NodeClient("the node", relay.address, keys)))
            stack.callback(Worker.may_finish.set)
            client.service(TransmitterService, "tx").set_gain(-20)
            client.service(TransmitterService, "tx").transmit(tone())
            return relay, client

        yield through_relay


def on_air(rig):
    return read_tone(rig.rx.capture(4096)).detected


def wait_until(condition):
    while not condition():  # the suite's time-out ends a failure
        time.sleep(0.02)


def once_carried(relay, size_bytes, action):
    threading.Thread(target=lambda: (wait_until(lambda: relay.carried_bytes > size_bytes), action())).start()


@pytest.mark.parametrize("encrypted", [False, True])
def test_a_short_drop_of_an_idle_link_changes_nothing(rig, connect, encrypted):
    relay, client = connect(encrypted=encrypted)
    worker = client.service(Worker, "rx")
    assert worker.work(0) == 1
    relay.drop(0.3)
    time.sleep(PAST_THE_GRACE_S)
    assert on_air(rig)
    assert worker.work(0) == 2


def test_a_short_drop_during_a_long_request_changes_nothing(rig, connect):
    relay, client = connect()
    threading.Timer(0.1, relay.drop, [0.3]).start()
    assert client.service(Worker, "rx").work(0.1 + PAST_THE_GRACE_S) == 1
    assert on_air(rig)


def test_a_short_drop_during_a_long_upload_changes_nothing(rig, connect):
    relay, client = connect(10e6)
    once_carried(relay, 200_000, lambda: relay.drop(0.3))
    assert client.service(Worker, "rx").work(0, bytes(1_000_000)) == 1
    assert on_air(rig)


@pytest.mark.parametrize("work_s", [0, 0.2 + PAST_THE_GRACE_S])
def test_what_follows_or_spans_a_drop_that_silenced_the_transmitter_is_an_error(rig, connect, work_s):
    relay, client = connect()
    if work_s:
        threading.Timer(0.1, relay.drop, [PAST_THE_GRACE_S]).start()
    else:
        relay.drop(PAST_THE_GRACE_S)
        time.sleep(PAST_THE_GRACE_S + 0.3)  # long enough to reconnect, which must not bring the lease back
    with pytest.raises(NodeRejoinedError, match="sends nothing"):
        client.service(Worker, "rx").work(work_s)
    assert not on_air(rig)


def test_a_paused_coordinator_keeps_its_session_until_another_takes_the_node(rig, connect):
    relay, client = connect()
    worker, pause = client.service(Worker, "rx"), Call(None, messages.SESSION, "pause")
    assert worker.work(0) == 1
    client.call(pause)
    assert not on_air(rig)
    relay.drop(PAST_THE_GRACE_S)
    assert worker.work(0) == 2
    client.service(TransmitterService, "tx").resume()
    assert on_air(rig)
    client.call(pause)
    relay.drop(100)
    NodeClient("the node", relay.node_address).close()
    relay.drop(0)
    with pytest.raises(NodeRejoinedError):
        worker.work(0)


def test_the_time_that_samples_travel_is_not_the_devices(connect):
    _, client = connect(10e6, encrypted=True)
    samples, deadline_s = 200_000, 0.7  # they travel for 1.3 s
    assert len(client.service(ReceiverService, "rx", deadline_s).capture(samples).iq) == samples
    client.service(TransmitterService, "tx", deadline_s).transmit(np.full(samples, 0.5, np.complex64))


def test_a_hung_device_is_named_after_a_long_upload_and_its_node_falls_silent(rig, connect):
    _, client = connect()
    started_s = time.monotonic()
    with pytest.raises(DeviceError, match=r"did not answer work within 0.2 s: check its device") as caught:
        client.service(Worker, "rx", 0.2).work(100, bytes(8_000_000))
    assert time.monotonic() - started_s < 10  # the upload alone was allowed a minute
    assert caught.value.device == "rx"
    wait_until(lambda: not on_air(rig))


def test_a_link_that_dies_during_a_long_capture_is_named_at_once(rig, connect, monkeypatch):
    relay, client = connect(10e6)
    monkeypatch.setattr(client_module, "CONNECT_DEADLINE_S", 0.2)
    once_carried(relay, 400_000, relay.go_dead)
    started_s = time.monotonic()
    with pytest.raises(DeviceError, match=r"the node does not answer: .* network"):
        client.service(ReceiverService, "rx").capture(1 << 20)
    assert time.monotonic() - started_s < 15
    wait_until(lambda: not on_air(rig))


def test_a_tunnel_whose_far_end_is_down_is_not_taken_for_a_wrong_key(connect, monkeypatch):
    relay, client = connect()
    monkeypatch.setattr(client_module, "CONNECT_DEADLINE_S", 0.3)
    threading.Timer(0.1, relay.drop, [100]).start()
    with pytest.raises(DeviceError, match="does not answer"):
        client.service(Worker, "rx").work(100)


def test_a_link_too_slow_for_heartbeats_is_blamed_and_not_the_device(connect, monkeypatch):
    relay, first = connect(2e6)
    first.close()
    monkeypatch.setattr(messages, "HEARTBEAT_INTERVAL_MS", 50)
    monkeypatch.setattr(messages, "HEARTBEAT_TIMEOUT_MS", 150)  # a part takes 1 s
    with (
        closing(NodeClient("the node", relay.address)) as client,
        pytest.raises(DeviceError, match=r"lost its connection 5 times during capture: check the network"),
    ):
        client.service(ReceiverService, "rx").capture(1 << 17)
