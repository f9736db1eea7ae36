"""A table and its model keep the pattern that they were recorded with, whatever the panel shows later."""

import json
from hashlib import sha256

import numpy as np
import pytest
from msgspec.structs import replace

from calibration.profile import Identity, Profile, Setup
from calibration.wiring import WiringCheck
from calibration.wiring_faults import WIRINGS
from firmware_interface.errors import InputError, MeasurementError
from firmware_interface.layout import PanelLayout
from sim.truth import hidden_truth
from testbed import run_experiment
from testbed.learn.scenario.classifier import decode_classifier, load_classifier
from testbed.learn.scenario.live import Sounder
from testbed.learn.scenario.sound_folder import load_sounding
from testbed.learn.scenario.sound_run import sound_rig
from testbed.learn.scenario.table_jobs import predict_table, train_from_table
from testbed.rig import RigSettings, open_rig
from testbed.store.tables import read_table

OBSTRUCTIONS_DB = {"open": 0, "blocked": 30}
RECORDED = np.random.default_rng(0).random((16, 16)) < 0.5
RECORDED_HEX = PanelLayout().pattern_to_hex(RECORDED)


def scene(label, site, **keys):
    antennas = {"sim.tx.antenna_gain_dbi": 2, "sim.rx.antenna_gain_dbi": 2}
    room = {"sim.room.obstruction_db": OBSTRUCTIONS_DB[label], "sim.rx.position_m": [0.2 + 0.2 * site, 0, 2.5]}
    return RigSettings().with_keys({"level_reference_db": 17, "tx_gain_db": -10} | antennas | room | keys)


def focus(rig):
    """Leave the strongest pattern on the panel, as a search does."""
    static, elements = hidden_truth(rig).linear_model()
    rig.panel.set_pattern(pattern := (elements * np.conj(static)).real > 0)
    return pattern


@pytest.fixture(scope="module", autouse=True)
def no_reports():
    with pytest.MonkeyPatch.context() as patch:
        for module in ("sound_report", "training_report"):  # saving figures is slow, and other tests do it
            patch.setattr(f"testbed.learn.scenario.{module}.write_report", lambda *_, **__: None)
        yield


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Five sites of each class. Only the first had `RECORDED` on the panel beforehand."""
    folder = tmp_path_factory.mktemp("scenes")
    for label in OBSTRUCTIONS_DB:
        for site in range(5):
            with open_rig(scene(label, site)) as rig:
                rig.panel.set_pattern(RECORDED if (label, site) == ("open", 0) else focus(rig))
                sound_rig(rig, snapshots=2, label=label, record=folder / "scenes.csv", out=folder / f"{label}{site}")
    train_from_table(folder / "scenes.csv", folder / "model")
    return folder


@pytest.fixture(scope="module")
def model(recorded):
    return load_classifier(recorded / "model")


def test_every_site_is_recorded_under_the_pattern_of_the_first(recorded, model):
    table = read_table(recorded / "scenes.csv")
    assert set(table.texts("sent_pattern_hex")) == {RECORDED_HEX} == {model.sent_pattern_hex}
    assert load_sounding(recorded / "blocked4").record.pattern_hex == RECORDED_HEX
    with open_rig(scene("blocked", 4)) as rig, Sounder(rig) as sounder:
        rig.panel.set_pattern(RECORDED)
        assert table.numbers(["pl20_db"])[-1] == pytest.approx(sounder.snapshot().features["pl20_db"], abs=0.2)


def test_blocked_sites_stay_blocked_after_a_search_and_the_panel_is_put_back(model):
    without_pattern = []
    for site in range(5):
        with open_rig(scene("blocked", site)) as rig:
            with Sounder(rig, model) as sounder:
                searched = focus(rig)
                assert sounder.snapshot().label == "blocked"
                assert (rig.panel.read_pattern() == searched).all()
            with Sounder(rig, replace(model, sent_pattern_hex=None)) as sounder:
                without_pattern.append(sounder.snapshot().label)
    assert "open" in without_pattern and "does not know" in sounder.notes[0]


def test_the_panel_is_put_back_when_nothing_is_heard(model):
    with open_rig(scene("blocked", 0, **{"sim.tx.external_gain_db": -90})) as rig:
        with pytest.raises(MeasurementError), Sounder(rig, model) as sounder:
            sounder.snapshot()
        assert not rig.panel.read_pattern().any()


@pytest.mark.parametrize("wiring", WIRINGS)
def test_a_wiring_correction_changes_neither_the_stored_pattern_nor_the_channel(model, wiring, tmp_path):
    settings = scene("blocked", 1)
    with open_rig(settings) as rig, Sounder(rig, model) as sounder:
        expected = sounder.snapshot().features
        setup = Setup(settings.frequency_hz, settings.sample_rate_hz, -10, 40, -10, None, None)
        profile = Profile(devices=Identity.of(rig), setup=setup, measured_at={}, wiring=WiringCheck((wiring,), {}))
    (tmp_path / "profile.json").write_bytes(profile.to_json())
    with open_rig(settings.with_keys({"profile": str(tmp_path / "profile.json")})) as rig:
        with Sounder(rig, model) as sounder:
            assert sounder.snapshot().features == pytest.approx(expected, abs=0.1)
        rig.panel.set_pattern(sounder.pattern)
        assert (hidden_truth(rig).air.pattern == RECORDED).all()
        assert Sounder(rig, replace(model, sent_pattern_hex=None)).sent_pattern_hex() == RECORDED_HEX


def test_rows_of_another_pattern_are_refused(recorded, model, tmp_path):
    text, plain_hex = (
        (recorded / "scenes.csv").read_text(),
        PanelLayout().pattern_to_hex(PanelLayout().plain_reflector()),
    )
    (tmp_path / "mixed.csv").write_text(text.replace(RECORDED_HEX, plain_hex, 3))
    with pytest.raises(InputError, match="rows 2 and 5 were recorded with different patterns"):
        train_from_table(tmp_path / "mixed.csv", tmp_path / "model")
    (tmp_path / "garbled.csv").write_text(text.replace(RECORDED_HEX, "1E+99", 1))
    with pytest.raises(InputError, match=r"row 2, column sent_pattern_hex holds '1E\+99'"):
        train_from_table(tmp_path / "garbled.csv", tmp_path / "model")
    (other := tmp_path / "other.csv").write_text(text.replace(RECORDED_HEX, plain_hex))
    with pytest.raises(InputError, match="another pattern on the panel than the model"):
        predict_table(model, other, tmp_path / "answers.csv")
    with open_rig(scene("open", 0)) as rig, pytest.raises(InputError, match="leave out --model"):
        sound_rig(rig, model, label="open", record=other, out=tmp_path / "run")
    assert predict_table(model, recorded / "scenes.csv", tmp_path / "answers.csv")["accuracy"] == 1


def test_a_panel_of_another_size_is_refused(model):
    with open_rig(scene("open", 0)) as rig, pytest.raises(InputError, match="about 64 bits, and this one has 256"):
        Sounder(rig, replace(model, sent_pattern_hex="0x" + 16 * "F"))


def test_a_table_without_the_column_gains_it_and_loses_nothing(recorded, tmp_path):
    lines = [line.rpartition(",")[0] for line in (recorded / "scenes.csv").read_text().splitlines()]
    (path := tmp_path / "old.csv").write_text("\n".join([*lines, ""]) + "\n")
    assert load_classifier(train_from_table(path, tmp_path / "before")[0]).sent_pattern_hex is None
    with open_rig(scene("open", 5)) as rig:
        rig.panel.set_pattern(RECORDED)
        sound_rig(rig, snapshots=2, label="open", record=path, out=tmp_path / "run")
    assert path.read_text().splitlines()[1 : len(lines)] == [f"{line}," for line in lines[1:]]
    folder, record = train_from_table(path, tmp_path / "after")
    assert (record.rows, load_classifier(folder).sent_pattern_hex) == (22, RECORDED_HEX)


def test_a_model_of_version_1_keeps_its_bytes_and_one_with_a_pattern_is_version_2(model):
    stored = json.loads(model.to_bytes())
    assert (stored["version"], stored.pop("sent_pattern_hex")) == (2, RECORDED_HEX)
    content = replace(model, sent_pattern_hex=None, carriers_hz=None).to_bytes()
    assert json.loads(content) == stored | {"version": 1, "carriers_hz": None}
    assert decode_classifier(content).digest == sha256(content).hexdigest()


def test_an_experiment_takes_the_models_pattern_and_refuses_any_other(model, tmp_path):
    def run(name, experiment):
        return run_experiment(experiment, tmp_path / name, rig=scene("blocked", 0), workers=1, report=False).results

    experiment = {"measure": "scenario", "scenario_model": model, "stop": {"readings": 1}}
    (row,) = run("default", experiment).itertuples()
    assert (row.pattern, row.pattern_hex, row.predicted) == ("as-recorded", RECORDED_HEX, "blocked")
    assert list(run("repeated", tmp_path / "default/experiment.toml").pattern_hex) == [RECORDED_HEX]
    assert list(run("stated", experiment | {"grid": {"pattern": RECORDED_HEX}}).predicted) == ["blocked"]
    for pattern in ("plain", "search", ["as-recorded", "random"]):
        with pytest.raises(InputError, match="only under the pattern that it was recorded with"):
            run("refused", experiment | {"grid": {"pattern": pattern}})
    with pytest.raises(InputError, match="needs a scenario_model"):
        run("refused", {"measure": "scenario", "grid": {"pattern": "as-recorded"}})
