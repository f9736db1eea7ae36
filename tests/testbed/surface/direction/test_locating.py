"""`locate_receiver` and its command, through simulated radios."""

import json

import numpy as np
import pytest

import testbed
from testbed.apps.rebuilding import rebuild_report
from testbed.store.run_folder import RunFolder
from testbed.surface.direction.wavefronts import place_of, separation_deg

RX_M = [-0.5, 0.4, 2.2]
"""Far from where `[bench]` says."""
QUICK = {"budget": 16, "bandwidth_hz": 2e6}


def rig_with(keys=()):
    return testbed.load_rig("sim").with_keys({"sim.rx.position_m": RX_M, **dict(keys)})


def locate(settings, **options):
    with testbed.open_rig(settings) as rig:
        return testbed.locate_receiver(rig, **QUICK | options)


def assert_is_right(found):
    assert separation_deg(found.direction, place_of(RX_M)) < min(found.cone_deg, 1.0)
    assert np.linalg.norm(found.direction) == pytest.approx(1)


def test_the_command_keeps_its_readings_and_its_report_is_rebuilt(cli, tmp_path):
    printed = json.loads(cli("locate", "--budget", "16", "--bandwidth-hz", "2e6", "--out", "found", "--json").stdout)
    assert separation_deg(printed["direction"], place_of([0.2, 0, 2])) < printed["cone_deg"] < 1.5
    folder = tmp_path / "found"
    assert testbed.load_location(folder).direction.tolist() == printed["direction"]
    assert [len(RunFolder.read(folder).table(name)) for name in ("results.csv", "sweep.csv")] == [16, 16]
    page = (folder / "report.html").read_text("utf-8")
    assert "Cramér-Rao" in page and "sweep of 16 beams" in page and "500 ns" in page
    assert printed["wiring_checked"] is False and "wired mirrored" in page and "line of sight" in page
    (folder / "report.html").unlink()
    assert rebuild_report(folder).read_text("utf-8") == page


def test_a_named_receiver_needs_no_stated_place_and_the_rig_is_left_as_it_was(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keys = {"receivers.eve": {"device": "sim"}, "sim.receivers.eve.position_m": RX_M, "sim.rx.position_m": [1, 0, 2]}
    with testbed.open_rig(rig_with(keys)) as rig:
        rig.panel.set_pattern(pattern := rig.panel.layout.random_pattern(np.random.default_rng(5)))
        assert_is_right(testbed.locate_receiver(rig.using(rx="eve"), **QUICK))
        assert (rig.panel.read_pattern() == pattern).all() and not rig.tx.is_transmitting()
    assert not list(tmp_path.iterdir())


def test_converters_that_mirror_the_spectrum():
    keys = {"frequency_hz": 28e9, "panel.pitch_x_m": 0.005, "panel.pitch_y_m": 0.005, "tx_gain_db": -10}
    keys |= {"tx.converter": {"lo_hz": 25e9}, "rx.converter": {"lo_hz": 31e9, "sideband": "lower"}}
    assert_is_right(locate(rig_with(keys | {"sim.tx.external_gain_db": 20})))


def test_an_analyser():
    assert_is_right(locate(rig_with({"instruments.vna": {"model": "analyser"}}), receiver="vna"))


def test_a_profile_corrects_the_wiring(tmp_path):
    miswired = rig_with({"sim.panel.wiring": ["flipped_up_down"], "bench.rx_m": RX_M, "panel.rows": 8})
    profile = testbed.calibrate_rig(miswired, tmp_path / "calibration", only=["wiring"]).profile_path
    found = locate(miswired.with_keys({"profile": str(profile)}))
    assert_is_right(found)
    assert found.wiring_checked and "mirrored" not in found.summary() and "line of sight" in found.summary()


def test_an_interrupted_run_resumes_in_the_same_set(tmp_path):
    def interrupt(task, done, total):
        if done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        locate(rig_with(), out=tmp_path / "run", progress=interrupt)
    earlier = RunFolder.read(tmp_path / "run").table()
    with pytest.raises(testbed.InputError, match="unfinished"):
        rebuild_report(tmp_path / "run")
    with pytest.raises(testbed.InputError, match="budget was 16 and is now 20"):
        locate(rig_with(), out=tmp_path / "run", budget=20)
    assert_is_right(locate(rig_with(), out=tmp_path / "run"))
    table = RunFolder.read(tmp_path / "run").table()
    assert len(earlier) == 12 and len(table) == 16 and table[:12].equals(earlier)


def test_a_weak_fit_keeps_its_readings_and_gives_no_direction(tmp_path):
    with pytest.raises(testbed.MeasurementError, match="no single path"):
        locate(rig_with({"sim.panel.element_scatter_deg": 180}), out=tmp_path / "run")
    assert "No direction is given" in (tmp_path / "run" / "report.html").read_text("utf-8")
    with pytest.raises(testbed.MeasurementError, match="holds no direction"):
        testbed.load_location(tmp_path / "run")


def test_a_panel_that_does_nothing_is_named(tmp_path):
    with pytest.raises(testbed.MeasurementError, match="the panel does nothing"):
        locate(rig_with({"sim.panel.dead_columns": list(range(16))}), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_default_band_stays_within_the_rigs():
    assert_is_right(locate(rig_with({"allowed_band_hz": [5.528e9, 5.6e9]}), bandwidth_hz=None))


@pytest.mark.parametrize(
    ("keys", "options", "cause"),
    [
        ({"bench": None}, {}, r"where the transmitter is.*\[bench\]"),
        ({"panel": {"device": "none"}}, {}, "panel"),
        ({"panel.rows": 1}, {}, "at least 3 rows"),
        ({"panel.tiles": [{"position_m": [-2, 1, 0]}, {"position_m": [2, -1, 0]}]}, {}, "too many beams.*within_deg"),
        ({}, {"budget": 8}, "budget = 8.*from 16"),
        ({}, {"tx_error_m": 2}, "tx_error_m = 2.*metres"),
        ({}, {"within_deg": float("nan")}, "within_deg"),
        ({}, {"receiver": "eve"}, "eve"),
    ],
)
def test_bad_input_is_named(keys, options, cause):
    with pytest.raises(testbed.InputError, match=cause):
        locate(rig_with(keys), **options)
