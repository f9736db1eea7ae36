"""Nodes on an emulated poor network: python -m tests.benchmarks.bench_nodes [drops] [transfers] [faults]"""

import sys
import threading
import time
from contextlib import closing, contextmanager

import numpy as np

import testbed
from firmware_interface.samples import MAX_CAPTURE_SAMPLES, MAX_WAVEFORM_SAMPLES
from testbed.rig.nodes.client import NodeClient, NodeRejoinedError
from testbed.rig.nodes.device_services import ReceiverService, TransmitterService
from testbed.rig.nodes.server import Node
from tests.testbed.rig.nodes.relay import Relay

REPEATS = 10


@contextmanager
def through_relay(rate_bit_s=None):
    with (
        testbed.open_rig() as rig,
        Node({"tx": rig.tx, "rx": rig.rx}, rig.clock, "tcp://127.0.0.1:0") as node,
        Relay(node.address, rate_bit_s) as relay,
        closing(NodeClient("the node", relay.address)) as client,
    ):
        yield relay, client


def drops():
    with through_relay() as (relay, client):
        for duration_s in (0.3, 0.5, 0.8):
            ended = 0
            for _ in range(REPEATS):
                relay.drop(duration_s)
                time.sleep(1.2)
                try:
                    client.ping()
                except NodeRejoinedError:
                    ended += 1
            print(f"{ended} of {REPEATS} idle drops of {duration_s} s ended the lease")


def transfers():
    with through_relay(10e6) as (_, client):
        started_s = time.perf_counter()
        client.service(ReceiverService, "rx").capture(MAX_CAPTURE_SAMPLES)
        print(f"the longest capture at 10 Mbit/s: {time.perf_counter() - started_s:.0f} s")
    with through_relay(2e6) as (_, client):
        started_s = time.perf_counter()
        client.service(TransmitterService, "tx").transmit(np.full(MAX_WAVEFORM_SAMPLES, 0.5, np.complex64))
        print(f"the longest waveform at 2 Mbit/s: {time.perf_counter() - started_s:.0f} s")


def faults():
    for rate_bit_s, dies_after_s in ((10e6, 1.0), (0.5e6, None)):
        with through_relay(rate_bit_s) as (relay, client):
            started_s = time.perf_counter() + (dies_after_s or 0)
            if dies_after_s:
                threading.Timer(dies_after_s, relay.go_dead).start()
            try:
                client.service(ReceiverService, "rx").capture(1 << 21)
            except testbed.DeviceError as error:
                print(f"after {time.perf_counter() - started_s:.1f} s: {error}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (drops, transfers, faults)}
    for name in sys.argv[1:] or parts:
        parts[name]()
