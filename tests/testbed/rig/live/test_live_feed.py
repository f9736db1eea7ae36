import os
import threading

import numpy as np
import pandas as pd
import pytest
import zmq

import testbed
from firmware_interface.errors import InputError
from testbed.rig.live import endings
from testbed.rig.live import feed as live_feed
from testbed.rig.live.feed import ADDRESS_FILE, Address, LiveFeed, dropping_socket
from testbed.rig.live.snapshot import Snapshot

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
    monkeypatch.setattr(live_feed, "INTERVAL_S", 0.001)
    monkeypatch.setattr(live_feed, "LINGER_S", 0.0)
    encoded, encode = threading.Semaphore(0), live_feed.encode
    monkeypatch.setattr(live_feed, "encode", lambda snapshot: (encoded.release(), encode(snapshot))[1])
    with LiveFeed(tmp_path) as feed, stalled_viewer(tmp_path) as viewer:
        for _ in range(60):  # 60 MB, far past what the sockets hold
            feed.show(iq=np.zeros(1 << 17, np.complex64))
            assert encoded.acquire(timeout=60)
        viewer.rcvbuf, kept = 1 << 20, 0
        feed.show(title="the last", reading=None)
        while b"the last" not in (message := viewer.recv()):
            kept += len(message)
    assert 1 << 20 < kept < 20 << 20
    assert not (tmp_path / ADDRESS_FILE).exists()


def test_nothing_is_encoded_until_someone_watches(tmp_path, monkeypatch):
    encoded, encode, rounds = [], live_feed.encode, threading.Semaphore(0)
    monkeypatch.setattr(live_feed, "encode", lambda snapshot: (encoded.append(snapshot), encode(snapshot))[1])
    feed = LiveFeed(tmp_path)
    feed.show(power_dbfs=-30.0)
    wait = feed._closing.wait
    monkeypatch.setattr(feed._closing, "wait", lambda seconds: (rounds.release(), wait(0.001))[1])
    with feed:
        assert all(rounds.acquire(timeout=60) for _ in range(3))  # the sender has had two whole turns
        assert encoded == []
        stalled_viewer(tmp_path).close()
    assert encoded[0].reading.power_dbfs == -30


def test_a_point_without_a_reading_never_shows_with_the_last_points(tmp_path, monkeypatch):
    feed = LiveFeed(tmp_path)
    feed.show(point={"x": 1}, esn0_db=22.1)
    feed.show(point={"x": 2}, reading=None)
    monkeypatch.setattr(live_feed, "LINGER_S", 1e6)
    assert (feed._on_show().point, feed._on_show().reading.esn0_db) == ({"x": "1"}, 22.1)
    monkeypatch.setattr(live_feed, "LINGER_S", 0.0)
    assert (feed._on_show().point, feed._on_show().reading) == ({"x": "2"}, None)


def test_only_the_latest_endings_are_kept_and_a_damaged_one_is_none(tmp_path, monkeypatch):
    monkeypatch.setattr(endings, "MOST_KEPT", 2)
    for name in "abc":
        endings.note_ending(tmp_path / name, ValueError(name), Snapshot())
        os.utime(path := endings.ending_file(tmp_path / name), (ord(name), ord(name)))
    assert len(list(path.parent.iterdir())) == 2 and endings.read_ending(path).error == "ValueError: c"
    path.write_bytes(path.read_bytes()[:-3])
    assert endings.read_ending(path) is None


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
