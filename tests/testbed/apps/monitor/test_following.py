import shutil

import msgspec
import numpy as np
import pytest

import testbed
from firmware_interface.errors import DeviceError, InputError, MeasurementError
from testbed.apps.monitor import following, view
from testbed.apps.monitor.following import Follower
from testbed.apps.monitor.panels import panel_html, shown_places
from testbed.apps.monitor.view import Status, level_dbfs
from testbed.rig.live.feed import ADDRESS_FILE, ADDRESS_FORMAT, Address, LiveFeed

EXPERIMENT = {"title": "Levels", "measure": "power", "grid": {"tx_gain_db": [-30, -25, -20]}}


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(following, "STALE_S", 0.3)
    monkeypatch.setattr(view, "STALE_S", 1000.0)
    monkeypatch.setattr(following, "RETRY_WAIT_S", 0.01)


def test_follows_a_run_from_before_its_start_through_death_and_resumption_to_its_end(tmp_path, watching):
    folder, left_behind = tmp_path / "runs" / "levels", []

    def die_after_one_point(task, done, total):
        if task == "Measuring points" and done == 1:
            moment = until(lambda now: now.is_running and now.snapshot.reading)
            assert (moment.snapshot.title, moment.snapshot.rig["backend"]) == ("Levels", "simulated")
            left_behind.append((folder / ADDRESS_FILE).read_bytes())
            raise KeyboardInterrupt

    def see_it_resumed(task, done, total):
        if task == "Measuring points" and done == 3:
            written_dbfs = pytest.approx(testbed.load_run(folder).results.power_dbfs.iloc[-1], abs=0.5)
            until(lambda now: now.is_fresh and now.snapshot.reading.power_dbfs == written_dbfs)
            assert until(lambda now: now.is_fresh).snapshot.reading.iq.var() > 0

    with watching(Follower(folder)) as until:
        until(lambda now: now.status == Status("waiting", "Waiting for a run", f"In {folder}"))
        assert not folder.parent.exists()
        with pytest.raises(KeyboardInterrupt):
            testbed.run_experiment(EXPERIMENT, folder, workers=1, report=False, progress=die_after_one_point)
        assert not until(lambda now: now.status.text.startswith("Interrupted at 1 of 3")).is_fresh
        (folder / ADDRESS_FILE).write_bytes(left_behind[0])  # as a kill leaves it
        until(lambda now: now.status.text.startswith("Out of touch at 1 of 3"))
        testbed.run_experiment(EXPERIMENT, folder, workers=1, report=False, progress=see_it_resumed)
        moment = until(lambda now: now.status.kind == "ended")
    assert (moment.snapshot.points_done, moment.snapshot.points) == (3, 3)


def test_another_run_on_a_dead_runs_port_is_not_shown(tmp_path, watching):
    (other := tmp_path / "other").mkdir()
    with LiveFeed(other) as feed:
        feed.show(title="Another", power_dbfs=-30.0)
        dead = msgspec.structs.replace(Address.read(other), topic="0" * 16)
        (tmp_path / ADDRESS_FILE).write_bytes(ADDRESS_FORMAT.encode(dead))
        with watching(Follower(tmp_path)) as until:
            assert until(lambda now: now.status.text == "Out of touch").snapshot.reading is None


def test_a_damaged_folder_is_named_and_watched_on(tmp_path, watching):
    (tmp_path / "run.json").write_text("{")
    with watching(Follower(tmp_path)) as until:
        until(lambda now: "run.json is damaged" in now.status.detail)
        (tmp_path / "run.json").unlink()
        until(lambda now: now.status.kind == "waiting")


def test_a_file_is_refused(tmp_path):
    (tmp_path / "sweep.toml").touch()
    with pytest.raises(InputError, match="not a folder"):
        Follower(tmp_path / "sweep.toml")


def test_nothing_of_one_run_shows_in_the_next(tmp_path, watching):
    with watching(Follower(tmp_path)) as until:
        with LiveFeed(tmp_path) as feed:
            feed.show(title="first", power_dbfs=-10.0, ser=0.5, frames_sent=10, frames_lost=5, pattern=np.eye(4) > 0)
            until(lambda now: now.peak_dbfs == -10 and len(now.history))
        with LiveFeed(tmp_path) as feed:
            feed.show(title="second", power_dbfs=-40.0)
            moment = until(lambda now: now.snapshot.title == "second" and len(now.history))
    assert (moment.peak_dbfs, moment.status.text, moment.measured) == (-40, "Live", {"power_dbfs"})
    assert moment.history[:, 1].tolist() == [-40] and moment.snapshot.pattern is None


def test_a_deleted_run_is_forgotten(tmp_path, watching):
    testbed.run_experiment(EXPERIMENT, folder := tmp_path / "run", workers=1, report=False)
    with watching(Follower(folder)) as until:
        until(lambda now: now.status.text == "Finished" and now.curves)
        shutil.rmtree(folder)
        moment = until(lambda now: now.status.text == "Waiting for a run")
    assert not any(shown_places(moment).values())


def test_every_reading_on_show_is_that_of_its_point_in_the_results(tmp_path, monkeypatch):
    """What a viewer would get is taken after every change. Each point has one cycle, so its counts are whole."""
    on_show, show = [], LiveFeed.show
    monkeypatch.setattr(LiveFeed, "show", lambda feed, **new: (show(feed, **new), on_show.append(feed._on_show())))
    experiment = {"grid": {"scheme": "64qam", "tx_gain_db": [-10, -34, -20, -28]}, "stop": {"symbols": 3000}}
    rig = testbed.load_rig("sim").with_keys({"rx_gain_db": 62})
    rows = testbed.run_experiment(experiment, tmp_path, rig=rig, workers=1, report=False).results
    rows, levels_dbfs = rows.set_index("tx_gain_db"), {}
    for snapshot in on_show:
        if reading := snapshot.reading:
            row = rows.loc[float(snapshot.point["tx_gain_db"])]
            assert (reading.esn0_db, reading.ser) == pytest.approx((row.esn0_db, row.ser), rel=1e-3)
            levels_dbfs[row.name] = level_dbfs(reading)
        if snapshot.values:
            assert snapshot.values["ser"] == pytest.approx(rows.ser[float(snapshot.values_point["tx_gain_db"])])
    assert len(levels_dbfs) == 4 and np.ptp(rows.rx_gain_db) > 5
    assert levels_dbfs[-10] - levels_dbfs[-20] == pytest.approx(10, abs=1.5)


def fails_at_two(rig, point):
    if point["x"] == 2:
        raise MeasurementError("no signal at two")
    return {"y": point["x"]}


def test_a_failed_point_is_no_progress(tmp_path, watching):
    experiment, seen = {"measure": fails_at_two, "grid": {"x": [1, 2, 3]}}, []
    counts = []

    def look(task, done, total):
        counts.append(done)
        if done == 2:
            seen.append(until(lambda now: now.snapshot.points_failed))

    with watching(Follower(tmp_path)) as until:
        testbed.run_experiment(experiment, tmp_path, workers=1, report=False, progress=look)
        ended = until(lambda now: now.status.text == "Ended with 1 of 3 points failed")
    assert counts == [0, 1, 1, 2]
    assert (seen[0].snapshot.points_done, seen[0].status.kind) == (1, "warning")
    assert all(text in panel_html(ended)["sweep"] for text in ("2 of 3 points", "1 failed", "no signal at two"))


def test_a_rig_that_cannot_open_is_named_though_no_folder_is_left(tmp_path, watching, unplugged):
    with pytest.raises(DeviceError):
        testbed.run_experiment(EXPERIMENT, folder := tmp_path / "run")
    with watching(Follower(folder)) as until:
        assert "not plugged in" in until(lambda now: now.status.text == "Could not start").status.detail
    assert not folder.exists()


def test_a_spectrum_has_the_sample_rate_of_its_own_point(tmp_path, monkeypatch):
    rates_hz, show = {}, LiveFeed.show

    def note_rate(feed, **fields):
        show(feed, **fields)
        if "iq" in fields:
            rates_hz[float(feed._on_show().point["sample_rate_hz"])] = feed._on_show().sample_rate_hz

    monkeypatch.setattr(LiveFeed, "show", note_rate)
    experiment = {"grid": {"scheme": "qpsk", "sample_rate_hz": [2e6, 8e6]}, "stop": {"symbols": 1000}}
    testbed.run_experiment(experiment, tmp_path, workers=1, report=False)
    assert rates_hz == {2e6: 2e6, 8e6: 8e6}
