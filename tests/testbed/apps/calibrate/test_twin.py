"""The twin against the bench whose profile made it."""

import json
from datetime import UTC, datetime

import numpy as np
import pytest
from msgspec.structs import replace

from calibration.estimates import Estimate
from calibration.level import Level
from sim.truth import hidden_truth
from testbed import FrameLink, InputError, PowerMeter, calibrate_rig, open_rig
from testbed.apps.calibrate.costs import crossing_db
from testbed.apps.calibrate.report import write_twin_report
from testbed.apps.calibrate.twin import twin_settings
from testbed.apps.calibrate.twin_run import make_twin
from testbed.apps.cli.commands.twin import twin as twin_command
from testbed.phy.statistics import qam_symbol_error_rate
from tests.benchmarks.calibration_rigs import r_squared, true_iq


def behaviour(rig_file, pattern):
    """Powers of unseen patterns, and 64-QAM's Es/N0 where noise and where the amplifier limits it."""
    with open_rig(rig_file) as rig:
        with PowerMeter(rig) as measure:
            powers = [measure(pattern) for pattern in np.random.default_rng(5).random((40, 8, 8)) < 0.5]
        rig.panel.set_pattern(pattern)
        with FrameLink(rig, "64qam") as link:
            esn0s_db = [(rig.tx.set_gain(gain_db), link.count(10**6, 60_000).esn0_db)[1] for gain_db in (-26, -10)]
    return powers, esn0s_db


@pytest.mark.parametrize("corrected", [False, True])
def test_the_twin_behaves_like_the_bench(poor, profile, rig_file, tmp_path, corrected):
    made, pattern = make_twin(rig_file.parent, tmp_path / "twin", scheme=None), profile.best_pattern(corrected)
    twin_powers, twin_esn0s_db = behaviour(made.corrected_rig_file if corrected else made.rig_file, pattern)
    powers, esn0s_db = behaviour(rig_file if corrected else poor, pattern)
    assert r_squared(twin_powers, powers) > 0.99
    assert twin_esn0s_db == pytest.approx(esn0s_db, abs=0.3)


def test_calibrating_part_of_a_twin_keeps_the_rest_of_its_profile(profile, tmp_path):
    made = make_twin(profile, tmp_path / "twin", scheme=None)
    again = calibrate_rig(made.corrected_rig_file, tmp_path / "again", only=["clock"]).profile
    assert (again.iq, again.gains) == (profile.iq, profile.gains)


def test_the_twin_has_the_benchs_faults_and_noise_at_every_gain(poor, profile):
    with_level = replace(profile, level=Level(Estimate(1, 0.1), 20, -20, 40))
    with open_rig(poor) as bench, open_rig(twin_settings(with_level)) as twin:
        assert true_iq(twin) == pytest.approx(true_iq(bench), abs=1e-3)
        assert twin.settings.level_reference_db == 21 == pytest.approx(hidden_truth(twin).level_reference_db())
        for gain_db in (-10, 20, 21, 45, 62):
            bench.rx.set_gain(gain_db), twin.rx.set_gain(gain_db)
            assert hidden_truth(twin).noise_power() == pytest.approx(hidden_truth(bench).noise_power(), rel=0.06)
        with pytest.raises(InputError, match="allowed_band_hz"):
            twin.set_frequency(5.6e9)


def test_a_twin_needs_the_radios_but_not_the_panel(poor, profile, tmp_path, caplog):
    with pytest.raises(InputError, match=r"lacks iq.*--only radios"):
        make_twin(replace(profile, iq=None), tmp_path / "twin")
    assert not (tmp_path / "twin").exists()
    made = make_twin(replace(profile, elements=None), tmp_path / "twin", scheme=None)
    assert "panel does nothing" in caplog.text
    with open_rig(poor) as bench, open_rig(made.rig_file) as twin:
        bench.tx.set_gain(-20), twin.tx.set_gain(-20)
        strongest = hidden_truth(bench).power_gain(profile.best_pattern(corrected=False))
        assert hidden_truth(twin).power_gain() == pytest.approx(strongest, rel=0.03)


def test_the_costs_single_out_the_impairment_that_hurts(profile, tmp_path, capsys):
    jittery = replace(profile, phase_noise=replace(profile.phase_noise, jitter_deg=Estimate(6, 0.1)))
    (tmp_path / "profile.json").write_bytes(jittery.to_json())
    twin_command(tmp_path / "profile.json", scheme="16qam", ser=0.05, out=tmp_path / "twin", as_json=True)
    result = json.loads(capsys.readouterr().out)["costs"]
    assert qam_symbol_error_rate(result["ideal_esn0_db"], 4) == pytest.approx(0.05, rel=0.15)
    alone = {cost["cause"]: cost["cost_db"] for cost in result["alone"]}
    assert result["together"][0]["cost_db"] > alone.pop("Phase noise") > 0.5 > max(map(abs, alone.values()))
    kept = {path: path.read_bytes() for path in (tmp_path / "twin" / name for name in ("results.csv", "report.html"))}
    for path in (*kept, tmp_path / "twin" / "figures" / "costs.png"):
        path.unlink()
    write_twin_report(tmp_path / "twin")
    assert all(path.read_bytes() == content for path, content in kept.items())


def test_the_twin_of_an_old_profile_does_not_age(profile, tmp_path, caplog):
    old = replace(profile, measured_at={"clock": datetime(2020, 1, 2, tzinfo=UTC)})
    open_rig(make_twin(old, tmp_path, scheme=None).corrected_rig_file).close()
    assert not caplog.text


@pytest.mark.parametrize("start_db", [14, 24, 30])
def test_crossing(start_db):
    crossing = crossing_db(lambda db: qam_symbol_error_rate(db, 6) + 1e-9, 1e-3, start_db)
    assert qam_symbol_error_rate(crossing, 6) == pytest.approx(1e-3, rel=0.03)
    assert crossing_db(lambda db: qam_symbol_error_rate(db, 6) + 2e-3, 1e-3, start_db) is None
