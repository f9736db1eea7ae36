import threading
import time

import numpy as np
import pandas as pd
import pytest
import zmq

import testbed
from firmware_interface.errors import InputError
from testbed.experiments import live_feed
from testbed.experiments.live_feed import ADDRESS_FILE, Address, LiveFeed, Snapshot, dropping_socket

EXPERIMENT = {"grid": {"scheme": ["qpsk", "16qam"], "tx_gain_db": [-30, -24]}, "stop": {"symbols": 20_000}}


def stalled_viewer(folder):
    """Takes one message, to be sure that the run feeds it, and never another."""
    address = Address.read(folder)
    viewer = dropping_socket(zmq.SUB, 1)
    viewer.rcvbuf, viewer.rcvtimeo = 4096, 60_000
    viewer.subscribe(address.topic)
    viewer.connect(f"tcp://127.0.0.1:{address.port}")
    viewer.recv()
    return viewer


def test_a_reading_replaces_the_last_one_whole_and_leaves_the_rest():
    first = Snapshot().updated(title="sweep", esn0_db=12.0, ser=0.1)
    assert first.updated(points_done=3).reading is first.reading
    second = first.updated(power_dbfs=-30.0)
    assert (second.title, second.reading.power_dbfs, second.reading.esn0_db) == ("sweep", -30.0, None)


def test_a_stalled_viewer_leaves_a_runs_counts_identical(tmp_path, monkeypatch):
    monkeypatch.setattr(live_feed, "INTERVAL_S", 0.001)
    monkeypatch.setattr(live_feed, "HEARTBEAT_S", 0.0)
    viewers = []

    def attach(task, done, total):
        viewers[:] = viewers or [stalled_viewer(tmp_path / "watched")]

    alone = testbed.run_experiment(EXPERIMENT, tmp_path / "alone", workers=1, report=False)
    watched = testbed.run_experiment(EXPERIMENT, tmp_path / "watched", workers=1, report=False, progress=attach)
    viewers[0].close()
    assert alone.results.symbol_errors.sum() > 0
    pd.testing.assert_frame_equal(*(run.results.drop(columns="finished_at") for run in (alone, watched)))


def test_what_a_stalled_viewer_has_not_taken_is_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(live_feed, "INTERVAL_S", 0.0)
    encoded, encode = threading.Semaphore(0), live_feed.encode
    monkeypatch.setattr(live_feed, "encode", lambda snapshot: (encoded.release(), encode(snapshot))[1])
    with LiveFeed(tmp_path) as feed, stalled_viewer(tmp_path) as viewer:
        for _ in range(60):  # 60 MB, far past what the sockets hold
            feed.show(iq=np.zeros(1 << 17, np.complex64))
            assert encoded.acquire(timeout=60)
        monkeypatch.setattr(live_feed, "INTERVAL_S", 60.0)
        viewer.rcvbuf, kept = 1 << 20, 0
        while viewer.poll(100):
            kept += len(viewer.recv())
    assert kept < 20 << 20
    assert not (tmp_path / ADDRESS_FILE).exists()


def test_nothing_is_encoded_while_nobody_watches(tmp_path, monkeypatch):
    encoded = []
    monkeypatch.setattr(live_feed, "encode", encoded.append)
    with LiveFeed(tmp_path) as feed:
        feed.show(power_dbfs=-30.0)
        time.sleep(2 * live_feed.INTERVAL_S)
    assert encoded == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"kind": "live feed", "version": 2}', "format version 2"),
        (b"", "damaged"),
        (b'{"kind": "live feed", "version": 1, "port": "a:1", "topic": ""}', "damaged"),
    ],
)
def test_an_address_file_of_another_form_is_refused(tmp_path, content, message):
    (tmp_path / ADDRESS_FILE).write_bytes(content)
    with pytest.raises(InputError, match=message):
        Address.read(tmp_path)
