"""Tracking while frames flow: across a node, after a stop, and with a receiver that clips."""

import numpy as np
import pytest

import testbed
from testbed.apps.cli.commands.track import track
from testbed.apps.rebuilding import rebuild_report
from testbed.apps.track.running_link import RunningLink
from testbed.rig.nodes.server import Node
from tests.sim.benches import db
from tests.testbed.surface.tracking.test_tracking import crossing

QUICK = {"payload_bytes": 32, "opening_readings": 48, "held_every": 5}


def test_frames_get_through_across_a_node_where_the_held_pattern_loses_them(tmp_path):
    bench = crossing()
    with (
        testbed.open_rig(bench) as hosted,
        Node({"tx": hosted.tx, "rx": hosted.rx, "panel": hosted.panel}, hosted.clock, "tcp://127.0.0.1:0") as node,
        testbed.open_rig(
            testbed.load_rig("sim").with_keys({name: {"node": node.address} for name in hosted.devices})
        ) as rig,
    ):
        run = testbed.track_receiver(rig, 1.6, scheme="16qam", out=tmp_path, **QUICK)
        rows = run.results
        assert rig.panel.layout.pattern_to_hex(rig.panel.read_pattern()) == rows["pattern"].iloc[-1]
        assert not testbed.hidden_truth(hosted).air.tx.lo_on
    assert run.gain_db > 4 and run.summary() in run.report.read_text()
    assert run.held.frames_failed / run.held.frames_sent > 0.2 > run.tracked.frames_failed / run.tracked.frames_sent
    assert rows["pattern"][rows["stage"] == "held"].nunique() == 1
    assert sum(part.frames_sent for part in (run.opening, run.tracked, run.held)) == 2 * len(rows)


def test_a_stopped_run_has_a_report_and_goes_on_for_the_time_that_it_lacks(tmp_path):
    calls = iter(range(10))

    def stop_soon(task, done, total):
        if next(calls) == 6:
            raise KeyboardInterrupt

    with testbed.open_rig(crossing()) as rig:
        with pytest.raises(KeyboardInterrupt):
            testbed.track_receiver(rig, 0.1, out=tmp_path, progress=stop_soon, **QUICK)
        assert "ended during the opening" in rebuild_report(tmp_path).read_text()
    with pytest.raises(testbed.MeasurementError, match="longer duration"):
        track(crossing(), 0.1, out=tmp_path, **QUICK)
    times_s = testbed.load_track(tmp_path).results["time_s"]
    assert times_s.is_monotonic_increasing and times_s.iloc[-2] < 0.1 <= times_s.iloc[-1]


@pytest.mark.parametrize("keys", [{"tx_gain_db": -32}, {"rx_gain_db": 60, "tx_gain_db": -10}], ids=["weak", "clipping"])
def test_a_look_gives_the_frames_own_power(keys):
    bursts = {"sim.interference.bursts": [{"power_dbm": -85}], "sim.rx.walk_start_s": 100}
    with testbed.open_rig(crossing(**keys, **bursts)) as rig, RunningLink(rig, "qpsk", 256) as link:
        truth, first_gain_db = testbed.hidden_truth(rig), rig.settings.rx_gain_db
        rig.panel.set_pattern(
            testbed.search_pattern(lambda p: abs(truth.channel(p)) ** 2, rig.panel.layout, 5.53e9, budget=24).pattern
        )
        looks = [link.look() for _ in range(8)]
        sent = np.mean(abs(link.modem.modulate(np.random.default_rng(0).bytes(256))) ** 2)
        expected_db = db(sent * truth.power_gain()) + first_gain_db - link.hold.rx_gain_db
    assert looks[0].clipped == ("rx_gain_db" in keys) and not looks[-1].clipped
    assert db(np.median([look.power for look in looks[3:]])) == pytest.approx(expected_db, abs=0.6)


def test_a_held_pattern_may_not_take_every_reading():
    with testbed.open_rig("walk") as rig, pytest.raises(testbed.InputError, match="leaves the tracker no reading"):
        testbed.track_receiver(rig, held_every=1)


def test_frames_flow_behind_the_real_drivers(libiio):
    with testbed.open_rig("walk-emulated") as rig, RunningLink(rig, "qpsk", 32) as link:
        look = link.look()
    assert (look.reception.tally.frames_sent, look.reception.tally.frames_lost) == (2, 0)
    assert -60 < db(look.power) < -10
