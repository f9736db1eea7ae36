"""`ris-testbed calibrate`, and the functions behind it."""

import csv
import json

import pytest
from msgspec.structs import replace

from calibration.profile import load_profile
from testbed import InputError, MeasurementError, open_rig
from testbed.apps.calibrate import run
from testbed.apps.calibrate.comparison import compare_link
from testbed.apps.calibrate.findings import findings, summary
from testbed.apps.calibrate.plan import TASKS, CalibrationPlan
from testbed.apps.calibrate.report import write_calibration_report
from testbed.apps.calibrate.routines import measure_profile
from testbed.apps.calibrate.run import calibrate_rig
from testbed.rig import load_rig


def test_the_command_replaces_the_named_profile_and_reports(cli, rig_file, profile, tmp_path):
    done = cli("calibrate", "--rig", rig_file, "--only", "Clock,iq", "--drift-minutes", 10, "--out", "new", "--json")
    result, folder = json.loads(done.stdout), tmp_path / "new"
    assert result["clock_offset_ppm"] == pytest.approx(47.001, abs=0.01)  # of the uncorrected radios
    assert result["drift_ppm_per_hour"] == pytest.approx(0.2, abs=0.05)
    assert result["dead_elements"] == sorted([[3, 1], *([row, 5] for row in range(8))])
    assert (result["dead_columns"], result["wiring"], result["backend"]) == ([5], "transposed", "simulated")
    assert result["corrected_image_dbc"] < -55 < -25 < result["image_dbc"]
    assert result["level_reference_db"] is result["compression_above_db"] is None
    assert "Clock offset" in done.stderr

    named = load_profile(rig_file.with_name("profile.json"))
    assert named == load_profile(folder / "profile.json") and named.elements == profile.elements
    assert load_profile(folder / "previous-profile.json") == profile
    figures = {path.stem for path in (folder / "figures").glob("*.png")}
    assert figures == {"spectrum", "gains", "phase-noise", "drift", "panel", "contrast"}
    assert named.digest in (folder / "report.html").read_text(encoding="utf-8")
    with (folder / "elements.csv").open() as table:
        dead = [[int(row["row"]), int(row["column"])] for row in csv.DictReader(table) if row["state"] == "dead"]
    assert dead == result["dead_elements"]


def test_the_profile_cuts_the_errors_of_64qam(poor, rig_file):
    before, after, advised = compare_link(poor.with_keys({"tx_gain_db": -18}), rig_file.with_name("profile.json"))
    assert advised.tally.ser_interval[1] < after.tally.ser_interval[0] < after.tally.ser_interval[1]
    assert after.tally.ser_interval[1] < before.tally.ser_interval[0]
    assert abs(after.tally.cfo_hz) < 60 and before.tally.cfo_hz == pytest.approx(260e3, rel=0.01)


def test_a_level_from_a_cable_joins_the_profile_and_lapses_with_the_carrier(poor, profile, caplog):
    with open_rig(poor.with_keys({"sim.channel.cable_loss_db": 30})) as rig:
        joined = measure_profile(rig, CalibrationPlan(cable_loss_db=30, antenna_gains_dbi=20), profile)
    assert joined.level.reference_db == pytest.approx(21, abs=0.5) and joined.gains == profile.gains
    with open_rig(poor.with_keys({"frequency_hz": 5.6e9})) as rig:
        moved = measure_profile(rig, CalibrationPlan(only=["speed"]), joined)
    assert set(moved.measured_at) == {"speed", "clock", "wiring"} and moved.iq is moved.level is None
    assert "level" in caplog.text and summary(moved)["dead_elements"] is None
    with open_rig(poor.with_keys({"sim.seed": 2})) as rig:
        assert set(measure_profile(rig, CalibrationPlan(only=["speed"]), joined).measured_at) == {"speed"}


def test_a_bound_is_no_number_and_gains_that_clip_are_named():
    with open_rig(load_rig("sim").with_keys({"sim.channel.cable_loss_db": 10})) as rig:
        profile = measure_profile(rig, CalibrationPlan(only=["gains"]))
    assert (summary(profile)["compression_drive_db"], summary(profile)["compression_above_db"]) == (None, -10)
    texts = {row.quantity: row.text for row in findings(profile)}
    assert texts["1 dB compression"] == "not reached: it lies above an input level of -10 dB"
    assert texts["Gains in the rig file"].endswith("they clip the receiver")


@pytest.mark.parametrize(
    ("keys", "diagnosis"),
    [
        ({"sim.tx.external_gain_db": -150}, "no signal"),
        ({"sim.tx.external_gain_db": 190}, "clips"),
        ({"sim.channel.cable_loss_db": 40}, "panel is not in the path"),
    ],
)
def test_a_failure_leaves_the_old_profile_and_no_folder(rig_file, profile, tmp_path, keys, diagnosis):
    with pytest.raises(MeasurementError, match=diagnosis):
        calibrate_rig(load_rig(rig_file).with_keys(keys), tmp_path / "new")
    assert rig_file.with_name("profile.json").read_bytes() == profile.to_json() and not (tmp_path / "new").exists()


def test_ctrl_c_leaves_the_old_profile_and_the_transmitter_off(rig_file, profile, tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr(run, "open_rig", lambda settings: opened.append(open_rig(settings)) or opened[0])

    def interrupt(task, done, total):
        if task == TASKS["elements"] and done:
            assert opened[0].clock.air.tx.lo_on
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        calibrate_rig(rig_file, tmp_path / "new", progress=interrupt)
    assert not opened[0].clock.air.tx.lo_on
    assert rig_file.with_name("profile.json").read_bytes() == profile.to_json()


def test_the_same_command_resumes_after_ctrl_c_but_not_on_another_rig(rig_file, profile, tmp_path):
    def interrupt(task, done, total):
        if task == TASKS["drift"]:
            raise KeyboardInterrupt

    folder, choices = tmp_path / "new", {"only": ["clock"], "drift_s": 60}
    with pytest.raises(KeyboardInterrupt) as caught:
        calibrate_rig(rig_file, folder, progress=interrupt, **choices)
    assert f"the same command with `--out {folder}` resumes" in caught.value.__notes__[0]
    assert rig_file.with_name("profile.json").read_bytes() == profile.to_json()
    kept = load_profile(folder / "profile.json")
    assert kept.clock != profile.clock and kept.clock.value == pytest.approx(47, abs=0.01)
    for key, value in {"frequency_hz": 5.6e9, "sim.rx.clock_ppm": 3}.items():
        with pytest.raises(InputError, match=f"{key} was"):
            calibrate_rig(load_rig(rig_file).with_keys({key: value}), folder, **choices)
    with pytest.raises(InputError, match="routines was"):
        calibrate_rig(rig_file, folder, only=["iq"], drift_s=60)

    tasks = set()
    resumed = calibrate_rig(rig_file, folder, progress=lambda task, *_: tasks.add(task), **choices).profile
    assert tasks == {TASKS["drift"]} and resumed.drift and (resumed.clock, resumed.iq) == (kept.clock, profile.iq)
    assert load_profile(rig_file.with_name("profile.json")) == resumed
    assert load_profile(folder / "previous-profile.json") == profile
    with pytest.raises(InputError, match="finished `calibrate`"):
        calibrate_rig(rig_file, folder, **choices)


def test_ctrl_c_in_the_comparison_leaves_the_old_profile_too(rig_file, profile, tmp_path):
    def interrupt(task, done, total):
        if task.startswith("64-QAM"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        calibrate_rig(rig_file, tmp_path / "new", only=["clock"], seed=1, compare=True, progress=interrupt)
    assert rig_file.with_name("profile.json").read_bytes() == profile.to_json()
    assert load_profile(tmp_path / "new" / "profile.json") != profile


def test_a_folder_rebuilds_its_own_report_after_a_later_calibration_replaced_its_profile(poor, tmp_path):
    first = calibrate_rig(poor, tmp_path / "first", only=["speed"])
    table = (first.folder / "results.csv").read_bytes()
    calibrate_rig(replace(poor, profile=str(first.profile_path)), tmp_path / "second", only=["clock"])
    assert load_profile(first.profile_path).clock
    assert first.profile.digest in write_calibration_report(first.folder).read_text(encoding="utf-8")
    assert (first.folder / "results.csv").read_bytes() == table


def test_a_result_deleted_by_hand_stays_out(poor, profile, caplog):
    with open_rig(poor) as rig:
        again = measure_profile(rig, CalibrationPlan(only=["clock"]), replace(profile, elements=None))
    assert again.iq == profile.iq and "elements" not in again.measured_at and not caplog.text


def test_a_wiring_correction_does_not_lapse_in_silence(poor, profile, caplog):
    with open_rig(poor.with_keys({"bench": {"tx_m": [-0.3, 0, 0.4], "rx_m": [0.3, 0, 0.4]}})) as rig:
        again = measure_profile(rig, CalibrationPlan(only=["elements"]), profile)
    assert again.wiring.decided is None and "corrected the wiring as transposed" in caplog.text


def test_what_would_be_lost_or_cannot_be_saved_is_refused_before_measuring(rig_file, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "open_rig", pytest.fail)
    with pytest.raises(InputError, match="never overwritten"):
        calibrate_rig(rig_file, rig_file.parent)
    with pytest.raises(InputError, match="cannot write"):
        calibrate_rig(load_rig(rig_file).with_keys({"profile": str(rig_file / "new.json")}), tmp_path / "new")
    with pytest.raises(InputError, match="damaged"):
        calibrate_rig(load_rig(rig_file).with_keys({"profile": str(rig_file)}), tmp_path / "new")


@pytest.mark.parametrize(
    ("plan", "routines"),
    [
        (CalibrationPlan(), "speed elements wiring contrast clock gains iq phase_noise"),
        (CalibrationPlan(only=["phase-noise", "contrast"]), "elements wiring contrast phase_noise"),
        (CalibrationPlan(skip=["radios", "elements"], drift_s=60), "speed drift"),
        (CalibrationPlan(cable_loss_db=0), "level"),
    ],
)
def test_plans(plan, routines):
    assert plan.routines() == routines.split()


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        (CalibrationPlan(only=["clocks"]), "no routine 'clocks': choose from"),
        (CalibrationPlan(only=["level"]), "--cable-loss-db"),
        (CalibrationPlan(only=["panel"], cable_loss_db=30), "two calibrations"),
        (CalibrationPlan(only=["iq"], skip=["radios"]), "nothing to measure"),
        (CalibrationPlan(drift_s=float("nan")), "1 s to 24 hours"),
    ],
)
def test_impossible_plans(plan, words):
    with pytest.raises(InputError, match=words):
        plan.routines()
