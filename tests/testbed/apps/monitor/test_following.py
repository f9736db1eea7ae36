import msgspec
import numpy as np
import pytest

import testbed
from firmware_interface.errors import InputError
from testbed.apps.monitor import following, view
from testbed.apps.monitor.following import Follower
from testbed.experiments.live_feed import ADDRESS_FILE, ADDRESS_FORMAT, Address, LiveFeed
from testbed.store.run_folder import RunFolder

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
        until(lambda now: now.status.text == f"Waiting for a run in {folder}")
        assert not folder.parent.exists()
        with pytest.raises(KeyboardInterrupt):
            testbed.run_experiment(EXPERIMENT, folder, workers=1, report=False, progress=die_after_one_point)
        assert not until(lambda now: now.status.text.startswith("Stopped at 1 of 3")).is_fresh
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
            assert until(lambda now: now.status.text != "Starting").snapshot.reading is None


def test_a_damaged_folder_is_named_and_watched_on(tmp_path, watching):
    (tmp_path / "run.json").write_text("{")
    with watching(Follower(tmp_path)) as until:
        until(lambda now: "run.json is damaged" in now.status.text)
        (tmp_path / "run.json").unlink()
        until(lambda now: now.status.kind == "waiting")


def test_a_file_is_refused(tmp_path):
    (tmp_path / "sweep.toml").touch()
    with pytest.raises(InputError, match="not a folder"):
        Follower(tmp_path / "sweep.toml")


def test_any_command_shows_its_pattern_and_level_and_then_that_it_has_ended(tmp_path, watching):
    with watching(Follower(tmp_path)) as until:
        with RunFolder.open(tmp_path, "track", {}) as folder:
            folder.save()
            until(lambda now: now.status.text.startswith("Stopped. The same command"))
            with LiveFeed(tmp_path) as feed:
                feed.show(pattern=np.eye(4, dtype=bool), power_dbfs=-30.0)
                until(lambda now: now.is_running and now.snapshot.reading)
            folder.finish()
        shown = until(lambda now: now.status.text == "Finished").snapshot
    assert shown.pattern.trace() == 4 and shown.reading.power_dbfs == -30
