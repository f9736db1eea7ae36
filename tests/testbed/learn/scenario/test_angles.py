"""Soundings with angles, from the rig file to the answer, the report and a model of one's own rooms."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import testbed
from firmware_interface.errors import InputError
from testbed.learn.scenario import builtin
from testbed.learn.scenario.generate_fields import generate_fields
from testbed.learn.scenario.sound_folder import load_sounding
from testbed.learn.scenario.sound_run import sound_rig
from testbed.learn.scenario.table_jobs import train_from_table
from testbed.measure.sounding.aperture import FedAperture
from testbed.measure.sounding.field_meter import aperture_of
from testbed.rig import RigSettings, load_rig

OUTDOOR_RIG = Path(__file__).parents[4] / "docs" / "examples" / "outdoor-panel.toml"


@pytest.fixture(autouse=True, scope="module")
def quick_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(builtin, "_FIELD_LINKS", 800)
        patch.setattr(builtin, "_FIELD_LINKS_FOR_TWO_CLASSES", 60)
        yield
    builtin.builtin_angle_classifier.cache_clear()


def test_the_built_in_model_beats_one_antenna_and_is_as_right_as_it_says():
    with testbed.open_rig(OUTDOOR_RIG) as rig:
        classifier, aperture = testbed.Sounder(rig, angles=True).classifier, aperture_of(rig, 10e6)
    links = [(label, field.features()) for label, field in generate_fields(aperture, 400, seed=1)]
    found = classifier.predict_rows([[features[name] for name in classifier.features] for _, features in links])
    accuracy = np.mean(found.labels == np.array([label for label, _ in links]))
    assert accuracy > 0.77
    assert found.probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.06)


def test_a_series_answers_and_draws_where_the_power_comes_from(tmp_path):
    mast = {"sim.channel.mast_azimuth_deg": [-25, -25], "sim.channel.distance_m": 100}
    with testbed.open_rig(load_rig(OUTDOOR_RIG).with_keys(mast)) as rig:
        result = load_sounding(
            sound_rig(rig, snapshots=3, out=tmp_path / "out", angles=True, independent=True)
        ).summary()
    assert result["predicted"] == "uma_los"
    rows = pd.read_csv(tmp_path / "out" / "results.csv")
    assert rows["azimuth_deg"].tolist() == pytest.approx([-25] * 3, abs=2)
    assert rows["elevation_deg"].tolist() == pytest.approx([np.degrees(np.arctan(23.5 / 100))] * 3, abs=2)
    assert result["azimuth_deg"] == rows["azimuth_deg"].iloc[-1]
    assert f"from azimuth {result['azimuth_deg']:.1f}°" in (tmp_path / "out" / "report.html").read_text("utf-8")
    evidence = rows.filter(regex="^p_").prod()
    assert result["probability"] == pytest.approx(evidence.max() / evidence.sum(), abs=1e-3)
    assert pd.read_csv(tmp_path / "out" / "arriving-power.csv")["azimuth_deg"][0] == pytest.approx(-25, abs=2)
    assert (tmp_path / "out" / "figures" / "arriving-power.png").exists()


def test_recorded_rooms_are_told_apart_by_their_echoes_alone(tmp_path, monkeypatch):
    monkeypatch.setattr("testbed.learn.scenario.sound_report.write_sound_report", lambda folder: None)
    bench = {"bench.rx_m": [0, -0.15, 0.4], "sim.room.bounces": 2}
    rooms = {
        "bare": load_rig("office").with_keys(bench | {"sim.room.walls_m": [[-60, 60], [-40, 40], [-60, 60]]}),
        "corridor": load_rig("office").with_keys(bench | {"sim.room.walls_m": [[-2, 2], [-1.3, 1.5], [-9, 9]]}),
    }
    table = tmp_path / "rooms.csv"
    for label, settings in rooms.items():
        with testbed.open_rig(settings) as rig:
            for site, right_m in enumerate([-1.2, -0.7, 0.0, 0.5, 1.1]):
                rig.stage.move_antenna("tx", (right_m, 0.1, 3 + right_m / 2))
                out = tmp_path / f"{label}{site}"
                sound_rig(rig, snapshots=1, bandwidth_hz=2e6, label=label, record=table, out=out, angles=True)
    model, record = train_from_table(table, tmp_path / "model")
    assert "esa2_deg" in record.features and not any("pl" in name for name in record.features)
    for label, settings in rooms.items():
        moved = settings.with_keys({"sim.tx.position_m": [0.2, 0, 3.3]})
        with testbed.open_rig(moved) as rig, testbed.Sounder(rig, model) as sounder:
            assert sounder.snapshot().label == label
    for keys, message in (({"bench.rx_m": [0, -0.15, 0.5]}, "feed at"), ({"frequency_hz": 3.5e9}, "learnt angles")):
        with testbed.open_rig(rooms["bare"].with_keys(keys)) as rig, pytest.raises(InputError, match=message):
            testbed.Sounder(rig, model)


def test_the_built_in_model_is_trained_once_for_each_feed_and_again_if_its_file_is_damaged(state_folder, monkeypatch):
    trainings, train = [], builtin._train_on_fields
    monkeypatch.setattr(builtin, "_train_on_fields", lambda *recipe: trainings.append(recipe) or train(*recipe))

    def digest_in_a_new_process(out_m):
        builtin.builtin_angle_classifier.cache_clear()
        aperture = FedAperture(testbed.PanelLayout(rows=4, columns=4), 5.5e9, (0.0, 0.0, out_m), 10e6)
        return builtin.builtin_angle_classifier(aperture, False, False).digest

    first = digest_in_a_new_process(0.4)
    assert digest_in_a_new_process(0.4) == first and len(trainings) == 1
    next(state_folder.rglob("angles-*.json")).write_text("{")
    assert digest_in_a_new_process(0.4) == first and len(trainings) == 2
    assert digest_in_a_new_process(0.5) != first


@pytest.mark.parametrize(
    ("keys", "bandwidth_hz", "message"),
    [({}, None, r"rx_m in \[bench\]"), ({"panel": {"device": "none"}}, None, "panel"), ({}, 0.5e6, "angles")],
)
def test_a_rig_that_cannot_measure_angles_is_told_why(keys, bandwidth_hz, message):
    with testbed.open_rig(RigSettings().with_keys(keys)) as rig, pytest.raises(InputError, match=message):
        testbed.Sounder(rig, bandwidth_hz=bandwidth_hz, angles=True)
