"""The commands other than sweeps, as the monitor shows them."""

import numpy as np
import pytest
import segno
from typer.testing import CliRunner

import testbed
from firmware_interface.errors import DeviceError
from testbed.apps.cli.app import app
from testbed.apps.monitor import session
from testbed.apps.monitor.folder_state import folder_state
from testbed.apps.monitor.following import Follower
from testbed.rig.live.feed import LiveFeed
from testbed.rig.live.publishing import publishing
from testbed.rig.live.snapshot import Snapshot
from testbed.store.run_folder import RunFolder


@pytest.fixture
def shown(monkeypatch):
    snapshots, show = [], LiveFeed.show
    monkeypatch.setattr(LiveFeed, "show", lambda feed, **new: (show(feed, **new), snapshots.append(feed._snapshot)))
    return snapshots


def test_a_search_shows_each_reading_and_ends_on_the_pattern_that_it_found(tmp_path, watching, shown):
    def look(task, done, total):
        if done == 5:
            assert until(lambda now: now.is_fresh and now.snapshot.points_done == 5).snapshot.task == "Searching"

    with watching(Follower(tmp_path)) as until, testbed.open_rig("sim") as rig:
        found = testbed.search_rig(rig, budget=40, out=tmp_path, progress=look)
        ended = until(lambda now: now.status.text == "Finished").snapshot
    read = {snapshot.points_done: snapshot for snapshot in reversed(shown) if snapshot.reading}
    for number, reading in enumerate(found.readings, 1):
        assert read[number].reading.power_dbfs == pytest.approx(10 * np.log10(reading.power))
        assert np.array_equal(read[number].pattern, reading.pattern)
    assert np.array_equal(ended.pattern, found.pattern) and ended.rig["backend"] == "simulated"


def test_a_track_still_shows_its_rig_and_its_level_after_the_opening_search(tmp_path, shown):
    with testbed.open_rig("sim") as rig:
        testbed.track_receiver(rig, duration_s=0.6, opening_readings=32, out=tmp_path)
    following = next(snapshot for snapshot in shown if snapshot.point.get("tracker") == "following")
    assert (following.rig["backend"], following.level_name) == ("simulated", "")


@pytest.mark.parametrize(
    ("arguments", "title", "field"),
    [
        (["calibrate", "--only", "clock"], "Calibration", "iq"),
        (["scenario", "sound", "--snapshots", "2"], "Sounding", "scenario_label"),
        (["track", "--duration-s", "1"], "Tracking", "esn0_db"),
        (["finetune", "--model", "64qam", "--tx-gain-db", "-40"], "Fine-tuning", "ser"),
        (["locate"], "Locating", "power_dbfs"),
    ],
)
def test_a_command_shows_its_rig_its_progress_and_its_readings(tmp_path, monkeypatch, arguments, title, field):
    snapshots, show = [], LiveFeed.show

    def stop_at_a_reading(feed, **new):
        show(feed, **new)
        if (now := feed._snapshot).reading and now.task:
            snapshots.append(now)
            raise DeviceError("rx was unplugged", "rx")

    monkeypatch.setattr(LiveFeed, "show", stop_at_a_reading)
    CliRunner().invoke(app, [*arguments, "--out", str(tmp_path)])
    assert (snapshots[0].title, snapshots[0].rig["backend"]) == (title, "simulated")
    assert snapshots[0].points and getattr(snapshots[0].reading, field) is not None
    status = folder_state(tmp_path, Snapshot(), has_feed=False)[1]
    assert status.text == "Stopped by a fault" and "rx was unplugged" in status.detail


@pytest.mark.parametrize("command", ["demo", "search", "locate", "track", "calibrate", "scenario sound"])
def test_a_command_whose_rig_cannot_open_says_why(tmp_path, unplugged, command):
    CliRunner().invoke(app, [*command.split(), "--out", str(tmp_path / "out")])
    status = folder_state(tmp_path / "out", Snapshot(), has_feed=False)[1]
    assert status.text == "Could not start" and "not plugged in" in status.detail


def test_a_fault_shows_even_where_the_command_finished_its_folder(tmp_path):
    with pytest.raises(DeviceError), RunFolder.open(tmp_path, "finetune", {}) as folder, publishing(folder, "Tuning"):
        folder.finish()
        raise DeviceError("rx was unplugged", "rx")
    assert folder_state(tmp_path, Snapshot(), has_feed=False)[1].text == "Stopped by a fault"


def test_a_sweep_whose_rig_file_is_missing_says_so(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sweep.toml").write_text("measure = 'power'")
    CliRunner().invoke(app, ["run", "sweep.toml", "--rig", "lab.toml"])
    assert "lab.toml" in folder_state(tmp_path / "runs" / "sweep", Snapshot(), has_feed=False)[1].detail


def test_listen_prints_the_address_as_a_qr_code(tmp_path, monkeypatch):
    monkeypatch.setattr(session.Follower, "run", lambda *_: None)
    lines = (
        CliRunner().invoke(app, ["monitor", str(tmp_path), "--listen", "127.0.0.2", "--port", "0"]).stdout.split("\n")
    )
    url = next(word for word in lines[0].split() if word.startswith("http://127.0.0.2:"))
    dark = [[mark not in light for mark in line] for line in lines[2:] if line for light in ("█▀", "█▄")]
    modules = np.array(segno.make_qr(url).matrix, bool)
    assert np.array_equal(np.array(dark)[4 : 4 + len(modules), 4:-4], modules)
