"""A sweep that the rig would get wrong is refused before it starts, and one that it can model is not."""

from pathlib import Path

import pytest

from testbed import InputError, calibrate_rig, estimate_experiment, load_rig, run_experiment
from testbed.experiments.preparing import prepare_job

RELEASED = Path(__file__).parents[2] / "released" / "0.1.0"
TWIN, SIM = load_rig(RELEASED / "twin" / "twin.toml"), load_rig("sim")
CABLE = SIM.with_keys({"sim.channel.cable_loss_db": 40})
SCENARIO = SIM.with_keys({"sim.channel.scenario": "uma_los"})
QUIET = SIM.with_keys({"sim.switched_off": ["phase_noise"]})
PLACES = [[0, 0, 1], [1, 0, 2]]


@pytest.mark.parametrize(
    ("rig", "grid", "words"),
    [
        (TWIN, {"sim.rx.position_m": PLACES}, "sim.rx.position_m cannot act.*twin"),
        (TWIN, {"sim.rx.position_m": PLACES[:1]}, "sim.rx.position_m cannot act"),
        (TWIN, {"sim.rx": [{"position_m": place} for place in PLACES]}, "sim.rx.position_m cannot act"),
        (TWIN, {"bench.rx_m": PLACES}, "bench.rx_m cannot act.*no pattern is aimed"),
        (TWIN, {"sim.room.obstruction_db": [0, 30]}, "obstruction_db cannot act"),
        (TWIN, {"sim.tx.gain_drift_period_s": [1, 2]}, "gain_drift_db is 0"),
        (TWIN, {"sim.switched_off": [[], ["noise"], ["direct_path"]]}, '"direct_path" in grid.sim.switched_off'),
        (CABLE, {"sim.tx.antenna_gain_dbi": [0, 10]}, "a cable, which models no antennas"),
        (SCENARIO, {"pattern": ["plain", "all-on"]}, "grid.pattern cannot act.*TR 38.901"),
        (SCENARIO, {"sim.panel.stuck": [[], [[0, 0]]]}, "TR 38.901 link, and no path of it passes the panel"),
        (SIM, {"sim.channel.cable_loss_db": [30, 40], "sim.rx.position_m": PLACES}, "position_m cannot act.*a cable"),
        (SIM, {"bench.rx_m": PLACES, "sim.rx.position_m": PLACES}, "bench.rx_m cannot act.*sweep sim.rx.pos"),
        (QUIET, {"sim.tx.phase_noise_deg": [0, 5]}, 'switched_off holds "phase_noise"'),
        (load_rig("emulated"), {"sim.panel.update_s": [0.1, 0.2]}, "its serial line"),
    ],
)
def test_an_axis_that_cannot_act_is_refused(rig, grid, words, tmp_path):
    with pytest.raises(InputError, match=words):
        run_experiment({"grid": grid}, tmp_path / "run", rig=rig)
    with pytest.raises(InputError, match=words):
        estimate_experiment({"grid": grid}, rig=rig)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("rig", "grid"),
    [
        (TWIN, {"sim.tx.external_gain_db": [-10, 0]}),
        (TWIN, {"pattern": "bench", "bench.rx_m": [[0.2, 0.3, 2], [1, 0, 2]]}),
        (TWIN, {"pattern": "bench", "sim.panel.wiring": [[], ["flipped_left_right"]]}),
        (SCENARIO, {"sim.rx.antenna_gain_dbi": [20, 30], "sim.tx.external_gain_db": 30}),
        (SIM, {"sim.switched_off": [["static_reflection"], []], "sim.panel.static_reflection": [[0, 1], [0, 3]]}),
        (SIM, {"sim.channel": [{"cable_loss_db": 70}, {}], "sim.rx.position_m": PLACES}),
    ],
)
def test_an_axis_that_acts_at_some_point_moves_the_power(rig, grid, tmp_path):
    run = run_experiment({"measure": "power", "grid": grid}, tmp_path, rig=rig, workers=1, report=False)
    assert abs(run.results.power_dbfs.diff().iloc[-1]) > 1


def test_a_script_cannot_move_a_twins_antennas_either():
    with pytest.raises(InputError, match=r"sim\.rx\.position_m cannot act"):
        TWIN.with_keys({"sim.rx.position_m": PLACES[0]})
    assert TWIN.with_keys({"sim.channel": {}, "sim.rx.position_m": PLACES[0]}).sim.rx.position_m == (0, 0, 1)


def test_a_sweep_may_change_a_profiles_surroundings_but_not_its_devices(tmp_path):
    path = calibrate_rig(SIM, tmp_path / "calibration", only=["clock"]).profile_path
    for rig in (SIM.with_keys({"profile": str(path)}), load_rig(RELEASED / "poor-radios-corrected.toml")):
        assert len(prepare_job({"grid": {"sim.rx.position_m": PLACES}}, rig, None)[1]) == 2
        for key, values in {"sim.tx.clock_ppm": [rig.sim.tx.clock_ppm, -5], "sim.seed": [1, 2]}.items():
            with pytest.raises(InputError, match=f"other devices than those at the grid's {key} = {values[1]}"):
                run_experiment({"grid": {key: values}}, tmp_path / "run", rig=rig)
    assert not (tmp_path / "run").exists()


def test_patterns_on_a_cable_are_a_control_and_give_one_level(tmp_path):
    control = {"measure": "power", "grid": {"pattern": ["plain", "all-on"]}}
    plain, all_on = run_experiment(control, tmp_path, rig=CABLE, workers=1, report=False).results.power_dbfs
    assert plain == pytest.approx(all_on, abs=0.05)
