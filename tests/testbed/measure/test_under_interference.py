"""Sounding, calibration, frames and the doctor beside other signals. Power readings are in test_own_signal.py."""

import numpy as np
import pytest

from calibration.noise_floor import measure_noise_floor
from testbed import FrameLink, MeasurementError, load_rig, open_rig, run_experiment, search_rig
from testbed.apps.doctor.examine import examine_rig
from testbed.experiments.summary import summarise
from tests.benchmarks.bench_interference import calibration_errors, sounding_errors
from tests.benchmarks.calibration_rigs import true_noise_dbfs

CARRIER = {"sim.interference.carriers": [{"offset_hz": 615e3, "power_dbm": -78}]}


@pytest.mark.parametrize("kind", ["late carrier", "bursts", "all"])
def test_a_sounding_gives_the_channels_own_features(kind):
    errors = [sounding_errors(kind, np.random.default_rng(seed)) for seed in range(100, 105)]
    sizes = {name: sorted(abs(each[name][0]) for each in errors) for name in errors[0]}
    assert sizes["pl20_db"][-1] < 0.4 and sizes["kf20_db"][-1] < 0.2
    assert sizes["ds20_ns"][-2] < 2  # one link has a late tap on the threshold, which noise alone moves across


def test_calibration_finds_the_benchs_own_faults():
    errors = calibration_errors("all", np.random.default_rng(103))
    worst = {name: np.abs(each).max() for name, each in errors.items()}
    assert worst["cells misjudged"] == 0 and worst["clock_ppm"] < 0.01 and worst["iq"] < 10 ** (-55 / 20)
    assert worst["jitter_deg"] < 0.05 and worst["rx_gain_db"] < 0.5
    assert np.mean(np.abs(errors["noise over its margin"]) <= 1) > 0.85


def test_long_bursts_do_not_pass_for_the_noise_floor():
    bursts = {"sim.interference.bursts": [{"power_dbm": -60, "duty": 0.4, "duration_s": 5e-3}]}
    with open_rig(load_rig("sim").with_keys(bursts)) as rig:
        noise = measure_noise_floor(rig)
        assert np.abs(noise.y - true_noise_dbfs(rig, noise.x)).max() < 0.6


def test_a_noise_floor_hidden_by_a_strong_carrier_is_refused():
    strong = {"sim.interference.carriers": [{"offset_hz": 615e3, "power_dbm": -50}]}
    with (
        open_rig(load_rig("sim").with_keys(strong)) as rig,
        pytest.raises(MeasurementError, match=r"hidden.*\+615 kHz"),
    ):
        measure_noise_floor(rig)


def test_frames_that_a_carrier_drowns_name_it():
    settings = load_rig("sim").with_keys(CARRIER | {"sim.tx.external_gain_db": -30})
    with open_rig(settings) as rig, pytest.raises(MeasurementError, match="a carrier of -28 dBFS"):
        FrameLink(rig, "qpsk").aim_at(10)


def test_the_doctor_names_other_signals_and_still_judges_the_rig():
    bursts = {"sim.interference.bursts": [{"power_dbm": -70, "duty": 0.3}]}
    troubles = [each for each in examine_rig(load_rig("sim").with_keys(CARRIER | bursts)) if each.status != "ok"]
    assert [(each.check, each.status) for each in troubles] == [("noise", "warning")]
    assert "a carrier of -28 dBFS at +615 kHz and bursts" in troubles[0].seen


@pytest.mark.parametrize(("rate_hz", "ppm"), [(0.6e6, 47), (1e6, -45)])
def test_the_doctor_is_not_ready_where_the_clocks_move_frames_out_of_the_band(rate_hz, ppm):
    keys = {"sample_rate_hz": rate_hz, "sim.tx.clock_ppm": ppm, "sim.rx.clock_ppm": 0}
    [trouble] = [each for each in examine_rig(load_rig("sim").with_keys(keys)) if each.status != "ok"]
    assert trouble.status == "failed" and f"{ppm:+.1f} ppm" in trouble.seen and "sample_rate_hz" in trouble.fix


def test_a_sweeps_near_field_search_knows_the_bench(tmp_path):
    sweep = {"measure": "power", "grid": {"pattern": "search:near-field"}}
    [choice] = run_experiment(sweep, tmp_path, workers=1, report=False).choices
    with open_rig() as rig:
        assert choice.over_plain.db == pytest.approx(search_rig(rig, method="near-field").gain_db, abs=0.2)


def test_a_runs_summary_names_the_other_signals(tmp_path):
    sweep, disturbed = {"stop": {"symbols": 1}}, load_rig("sim").with_keys(CARRIER)
    for name, rig in {"quiet": "sim", "disturbed": disturbed}.items():
        summary = " ".join(summarise(run_experiment(sweep, tmp_path / name, rig=rig, workers=1, report=False)))
        assert ("heard a carrier of -28 dBFS at +615 kHz" in summary) == ("heard" in summary) == (name == "disturbed")
