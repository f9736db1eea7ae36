"""Sounding through the nodes, on simulated and emulated rigs."""

import json

import numpy as np
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from firmware_interface.errors import InputError, MeasurementError
from sim.truth import hidden_truth
from testbed.apps.cli.commands.scenario import app
from testbed.learn.scenario.builtin import builtin_classifier
from testbed.learn.scenario.generate import generate_scenarios
from testbed.learn.scenario.live import Sounder
from testbed.learn.scenario.sound_folder import load_sounding
from testbed.learn.scenario.sound_report import write_sound_report
from testbed.learn.scenario.sound_run import sound_rig
from testbed.learn.scenario.table_jobs import train_from_table
from testbed.measure.sounding.features import PATH_FEATURES
from testbed.measure.sounding.tones import frequency_response, sounded_features
from testbed.rig import RigSettings, load_rig, open_rig
from testbed.store.run_folder import RunFolder
from testbed.store.tables import read_table, write_table

REFERENCE_DB = 33.0
"""Of the simulated radios and antennas: 3 dBm full scale out, -10 dBm in, and 10 dBi each."""


def sound_once(rig, model=None):
    with Sounder(rig, model) as sounder:
        return sounder.snapshot()


def outdoors(scenario, external_gain_db=35, **keys):
    return RigSettings().with_keys(
        {"level_reference_db": REFERENCE_DB + external_gain_db, "sim.tx.external_gain_db": external_gain_db}
        | {"sim.channel.scenario": scenario, "outdoors": True}
        | keys
    )


@pytest.mark.parametrize(("scenario", "seed"), [("rma_los", 1), ("rma_nlos", 2), ("uma_los", 3), ("uma_nlos", 4)])
def test_the_radios_measure_the_airs_features(scenario, seed):
    with open_rig(outdoors(scenario, **{"sim.seed": seed, "sim.tx.clock_ppm": 25, "sim.rx.clock_ppm": -25})) as rig:
        snapshot = sound_once(rig)
        delays_s, gains = hidden_truth(rig).paths()
    expected = sounded_features(frequency_response(delays_s, gains / 10, 20e6), 20e6)
    assert snapshot.features["ds20_ns"] == pytest.approx(expected["ds20_ns"], rel=0.05)
    assert snapshot.features["pl20_db"] == pytest.approx(expected["pl20_db"], abs=0.4)
    assert snapshot.features["kf20_db"] == pytest.approx(expected["kf20_db"], abs=0.3)
    assert (snapshot.clock_offset_ppm, snapshot.cfo_hz / 5530) == pytest.approx((50, 50), abs=1)
    assert np.argmax(abs(snapshot.impulse_response)) == 128
    assert sum(snapshot.probabilities.values()) == pytest.approx(1)


def test_a_change_of_gain_does_not_change_the_answer():
    snapshots = []
    for external_gain_db, tx_gain_db, rx_gain_db in [(35, -20, 40), (35, -10, 62), (35, -40, -10), (0, -20, 20)]:
        settings = outdoors("uma_los", external_gain_db, tx_gain_db=tx_gain_db, rx_gain_db=rx_gain_db)
        with open_rig(settings) as rig:
            snapshots.append(sound_once(rig))
    assert np.ptp([snapshot.snr_db for snapshot in snapshots]) > 20
    for snapshot in snapshots[1:]:
        assert snapshot.label == snapshots[0].label
        assert snapshot.probabilities == pytest.approx(snapshots[0].probabilities, abs=0.04)


LONG_BENCH = {"bench": {"tx_m": [0, 0, 1], "rx_m": [0, 0, 150]}}
SHORT_BENCH = {"bench": {"tx_m": [0, 0, 1], "rx_m": [0, 0, 3]}}


@pytest.mark.parametrize(
    ("stated", "built_in", "outdoor_model"),
    [
        ({}, "los", "unknown"),
        (SHORT_BENCH, "los", "unknown"),
        (LONG_BENCH | {"outdoors": False}, "los", "unknown"),
        (LONG_BENCH, "rma_los", "RMa LoS"),
        ({"outdoors": True}, "rma_los", "RMa LoS"),
    ],
)
def test_only_a_rig_that_says_it_is_outdoors_gets_an_outdoor_class(stated, built_in, outdoor_model):
    bare_link = {"level_reference_db": 13, "tx_gain_db": -10, "sim.channel.static_path": [6e-5, 0]}
    model = replace(builtin_classifier(20e6, 5.53e9), classes=["RMa LoS", "RMa NLoS", "UMa LoS", "UMa NLoS"])
    with open_rig(RigSettings().with_keys(bare_link | stated)) as rig:
        snapshot = sound_once(rig)
        assert snapshot.label == built_in and "pl20_db" in snapshot.features
        assert sound_once(rig, model).label == outdoor_model
        assert any("outdoors = true" in note for note in Sounder(rig).notes) == (built_in == "los")


def test_the_rig_is_left_silent_and_as_it_was_even_when_nothing_is_heard():
    with open_rig(outdoors("uma_nlos", -60)) as rig:
        before = rig.tx.settings(), rig.rx.settings()
        with pytest.raises(MeasurementError, match="too weakly"):
            sound_once(rig)
        assert (rig.tx.settings(), rig.rx.settings()) == before
        assert not hidden_truth(rig).air.tx.lo_on


def test_a_narrow_band_names_the_bandwidth_that_fits():
    with open_rig(load_rig("sim").with_keys({"allowed_band_hz": [5.52e9, 5.55e9]})) as rig:
        with pytest.raises(InputError, match=r"--bandwidth-hz 13\.3e6"), Sounder(rig):
            pass
        with Sounder(rig, bandwidth_hz=13.3e6) as sounder:
            assert "kf13p3_db" in sounder.snapshot().features


def test_a_model_that_needs_what_the_rig_cannot_measure_is_refused():
    with_path_loss = builtin_classifier(20e6, 5.53e9)
    with open_rig(RigSettings()) as rig:
        with pytest.raises(InputError, match="no level_reference_db"):
            Sounder(rig, with_path_loss)
        with pytest.raises(InputError, match=r"uses ds_ns, pl_db, kf_db, esa_deg.*one antenna"):
            Sounder(rig, replace(with_path_loss, features=list(PATH_FEATURES)))


def test_path_loss_learnt_at_another_carrier_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("testbed.learn.scenario.training_report.write_classifier_report", lambda folder: None)
    write_table(tmp_path / "links.csv", generate_scenarios(60, 3.5e9, bandwidth_hz=20e6))
    model, _ = train_from_table(tmp_path / "links.csv", tmp_path / "model")
    with open_rig(outdoors("rma_los")) as rig, pytest.raises(InputError, match=r"at 3\.5 GHz, and the rig is at 5\.53"):
        Sounder(rig, model)
    with open_rig(outdoors("rma_los", frequency_hz=3.6e9)) as rig:
        assert Sounder(rig, model).classifier.carriers_hz == (3.5e9, 3.5e9)


def test_a_run_follows_a_change_of_scenario(tmp_path):
    schedule = [{"start_s": 1.0, "scenario": "uma_nlos", "distance_m": 300}]
    settings = outdoors("rma_los", 45, **{"sim.channel.schedule": schedule, "sim.channel.redraw": True})
    with open_rig(settings) as rig:
        summary = load_sounding(sound_rig(rig, snapshots=20, out=tmp_path)).summary()
    fused = read_table(tmp_path / "results.csv").texts("fused")
    assert len(fused) == 20 and all(label.endswith("_los") for label in fused[4:9])
    assert set(fused[15:]) == {"uma_nlos"} == {summary["predicted"]}
    assert 0.9 < summary["changes"][-1]["time_s"] < 1.5


def test_a_fade_is_counted_and_a_dead_link_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr("testbed.learn.scenario.sound_report.write_report", lambda *_, **__: None)
    fade = {
        "sim.channel.distance_m": 35,
        "sim.channel.schedule": [{"start_s": 0.25, "scenario": "uma_nlos", "distance_m": 500}],
    }
    with open_rig(outdoors("uma_los", -5, **fade)) as rig:
        assert load_sounding(sound_rig(rig, snapshots=4, out=tmp_path / "faded")).lost == 1
        with pytest.raises(MeasurementError, match="too weakly"):
            sound_rig(rig, snapshots=1, out=tmp_path / "dead")
    predicted = read_table(tmp_path / "faded/results.csv").texts("predicted", allow_empty=True)
    assert list(map(bool, predicted)) == [True, True, True, False]
    assert not (tmp_path / "dead").exists()


def test_an_interrupted_run_keeps_its_snapshots_and_gets_its_report_later(tmp_path):
    def interrupt(task, done, total):
        if done == 3:
            raise KeyboardInterrupt

    with open_rig("sim") as rig, pytest.raises(KeyboardInterrupt, match="ris-testbed report"):
        sound_rig(rig, out=tmp_path, progress=interrupt)
    page = write_sound_report(tmp_path).read_text(encoding="utf-8")
    assert "3 read los." in page and "delay spread 28.9 ns (a single path reads 28.9 ns)" in page
    assert (tmp_path / "figures/delay-profile.png").exists()


def test_a_stopped_series_resumes_on_the_same_rig_with_the_same_pattern(tmp_path, monkeypatch):
    monkeypatch.setattr("testbed.learn.scenario.sound_report.write_report", lambda *_, **__: None)

    def interrupt(task, done, total):
        if done == 2:
            raise KeyboardInterrupt

    def sound(name, keys=None, pattern=None, **options):
        with open_rig(load_rig("sim").with_keys(keys or {})) as rig:
            if pattern is not None:
                rig.panel.set_pattern(pattern)
            return RunFolder.read(sound_rig(rig, snapshots=4, out=tmp_path / name, **options))

    with pytest.raises(KeyboardInterrupt):
        sound("stopped", progress=interrupt)
    with (tmp_path / "stopped/results.csv").open("ab") as file:
        file.write(b"2,0.2,los,l")
    assert len(load_sounding(tmp_path / "stopped").fused) == 2
    for change, message in [
        ({"window": 3}, "window was 5 and is now 3"),
        ({"keys": {"sim.seed": 7}}, r"settings\.sim\.seed was"),
        ({"pattern": np.eye(16, dtype=bool)}, "pattern_hex was 0x0000"),
    ]:
        with pytest.raises(InputError, match=message):
            sound("stopped", **change)
    resumed, unbroken = sound("stopped"), sound("unbroken")
    columns = ["ds20_ns", "kf20_db", "snr_db"]
    assert resumed.table()["time_s"].tolist() == unbroken.table()["time_s"].tolist() == [0, 0.1, 0.2, 0.3]
    assert resumed.finished and len(resumed.starts) == 2
    assert resumed.table()[columns].to_numpy() == pytest.approx(unbroken.table()[columns].to_numpy(), abs=0.5)
    with pytest.raises(InputError, match="never overwritten"):
        sound("stopped")


def test_own_rooms_are_recorded_learnt_and_recognised(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in ("sound_report", "training_report"):  # saving figures is slow, and other tests do it
        monkeypatch.setattr(f"testbed.learn.scenario.{module}.write_report", lambda *_, **__: None)

    def run(*arguments):
        result = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
        return json.loads(result.stdout)

    for room, echo in {"office": 1e-5, "hall": 1e-4}.items():
        (tmp_path / room).write_text(f"sim.channel = {{static_path = [2e-4, 0], echoes = [[2e-7, {echo}, 0]]}}")
        recorded = run("sound", "--rig", room, "--label", room, "--record", "rooms.csv")["recorded"]
    assert recorded == {room: {"snapshots": 10, "sites": 1} for room in ("hall", "office")}
    trained = run("train", "rooms.csv", "--out", "model")
    assert (trained["rows"], trained["features"]) == (20, ["ds20_ns", "kf20_db"])
    assert "only one site" in trained["split"]
    assert run("sound", "--rig", "hall", "--model", "model", "--seed", "1")["predicted"] == "hall"

    unmoved = run("sound", "--rig", "hall", "--label", "Hall", "--record", "rooms.csv", "--seed", "2")["recorded"]
    assert unmoved["hall"] == {"snapshots": 20, "sites": 1}
    assert run("sound", "--rig", "office", "--label", "hall", "--record", "rooms.csv")["recorded"]["hall"]["sites"] == 2

    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match="does not start with this rig's header"):
        run("sound", "--label", "hall", "--record", "other.csv")
    assert (tmp_path / "other.csv").read_text() == "a,b\n1,2\n"


def test_the_real_drivers_see_the_same_channel():
    with open_rig("sim") as simulated, open_rig("emulated") as emulated:
        assert sound_once(emulated).features == pytest.approx(sound_once(simulated).features, abs=0.5)
        assert emulated.rx.settings().sample_rate_hz == pytest.approx(4e6, abs=5)


@pytest.mark.parametrize("label", ["N/A", "nan"])
def test_a_label_that_would_spoil_the_table_is_refused_before_recording(label, tmp_path):
    with open_rig("sim") as rig, pytest.raises(InputError, match="missing value"):
        sound_rig(rig, snapshots=1, label=label, record=tmp_path / "scenes.csv", out=tmp_path / "out")
    assert not any(tmp_path.iterdir())


def test_a_resumed_sounding_is_still_one_site(tmp_path, monkeypatch):
    monkeypatch.setattr("testbed.learn.scenario.sound_report.write_sound_report", lambda folder: None)

    def interrupt(task, done, total):
        if (task, done) == ("Sounding", 1):
            raise KeyboardInterrupt

    with open_rig("sim") as rig, pytest.raises(KeyboardInterrupt):
        sound_rig(rig, snapshots=2, label="hall", out=tmp_path, progress=interrupt)
    with open_rig("sim") as rig:
        sound_rig(rig, snapshots=2, label="hall", out=tmp_path)
    first, second = RunFolder.read(tmp_path).table()["site"]
    assert first == second
