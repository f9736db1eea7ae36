"""Fine-tuning and sounding on rigs other than two Plutos and one 1-bit panel."""

import numpy as np
import pytest
from msgspec.structs import replace

from firmware_interface.errors import InputError
from testbed.learn.finetune import finetune_model
from testbed.learn.finetune.result import FinetuneSettings
from testbed.learn.finetune.run import finetune_into_folder
from testbed.learn.scenario.live import Sounder
from testbed.learn.scenario.sound_folder import load_sounding
from testbed.learn.scenario.sound_run import sound_rig
from testbed.learn.selectors.run import train_selector_into_folder
from testbed.rig import RigSettings, open_rig
from testbed.store.tables import read_table

SIM, NONE = {"device": "sim"}, {"device": "none"}
CONVERTED = SIM | {"converter": {"lo_hz": 32e9, "sideband": "lower"}}
TILES = [{"position_m": [right_m, 0, 0]} for right_m in (-0.17, 0.17)]
RIGS = {
    "no panel": {"panel": NONE},
    "2-bit tiles": {"panel": SIM | {"states": 4, "tiles": TILES}},
    "converters": {"tx": CONVERTED, "rx": CONVERTED, "frequency_hz": 28e9, "allowed_band_hz": [27.9e9, 28.1e9]},
    "eve alone": {"rx": NONE, "receivers": {"eve": {"position_m": [-0.6, 0, 2.5]}}},
}


def settings_of(name, **keys):
    table = {"tx": SIM, "rx": SIM, "panel": SIM, "frequency_hz": 5.53e9, "sim": {"room": {"obstruction_db": 0}}}
    return RigSettings.from_table(table | RIGS.get(name, {}) | keys, name)


def pair(rig):
    return rig.using(rx="eve") if "eve" in rig.receivers else rig


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("testbed.learn.scenario.sound_report.write_report", lambda *_, **__: None)


@pytest.mark.parametrize("name", RIGS)
def test_a_scene_is_sounded_and_recorded_with_the_pattern_that_was_shown(name, tmp_path):
    with open_rig(settings_of(name)) as rig:
        shown_hex = "no-panel"
        if rig.has("panel"):
            rig.panel.set_pattern(pattern := rig.panel.layout.random_pattern(np.random.default_rng(0)))
            shown_hex = rig.panel.layout.pattern_to_hex(pattern)
        for site in "ab":
            folder = sound_rig(pair(rig), snapshots=1, label="open", record=tmp_path / "t.csv", out=tmp_path / site)
    sounding = load_sounding(folder)
    assert sounding.predicted == ["los"] and sounding.measured["snr_db"][0] > 0
    assert read_table(tmp_path / "t.csv").texts("sent_pattern_hex") == [shown_hex] * 2


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("no panel", "plain", "recorded without a panel"),
        ("plain", "no panel", "needs a panel"),
        ("plain", "2-bit tiles", "512 elements of 4 states"),
    ],
)
def test_scenes_of_rigs_with_other_panels_never_share_a_table(first, second, message, tmp_path):
    options = {"snapshots": 1, "label": "open", "record": tmp_path / "t.csv"}
    with open_rig(settings_of(first)) as rig:
        sound_rig(rig, out=tmp_path / "first", **options)
    with open_rig(settings_of(second)) as rig, pytest.raises(InputError, match=message):
        sound_rig(rig, out=tmp_path / "second", **options)
    assert not (tmp_path / "second").exists()


def test_the_default_band_is_one_that_the_radios_reach(monkeypatch):
    with open_rig("sim") as rig:
        ranges = rig.rx.ranges()
        slower = replace(ranges, sample_rate_hz=replace(ranges.sample_rate_hz, high=6.1e6))
        monkeypatch.setattr(rig.rx, "ranges", lambda: slower)
        with Sounder(rig) as sounder:
            assert sounder.snapshot().features.keys() == {"ds4_ns", "kf4_db"}


@pytest.mark.parametrize("name", RIGS)
def test_fine_tuning_judges_its_start(name):
    with open_rig(settings_of(name)) as rig:
        result = finetune_model(pair(rig), "bpsk", rounds=1, tx_gain_db=-10, baselines=False)
        assert ("pattern_hex" in result.rig) == rig.has("panel")
    tally = result.contenders["start"].tally
    assert tally.symbols > 100_000 and tally.ser < 0.01


def test_both_ends_learn_between_named_radios_without_a_panel(tmp_path, monkeypatch):
    monkeypatch.setattr("testbed.learn.finetune.run.write_finetune_report", lambda folder: folder)
    rig = settings_of("eve alone", panel=NONE, tx=NONE, transmitters={"alice": {"position_m": [0.5, 0, 1]}})
    settings = FinetuneSettings(rounds=1, tx_gain_db=-32, baselines=False)
    result, _ = finetune_into_folder(tmp_path, rig, settings, model="qpsk", tx="alice", rx="eve")
    assert result.rig["using"] == {"tx": "alice", "rx": "eve"}
    assert 0 < result.contenders["learned"].tally.ser < 2 * result.contenders["start"].tally.ser < 1


def test_each_feature_names_the_device_that_it_lacks_and_leaves_no_folder(tmp_path):
    out = tmp_path / "out"
    with pytest.raises(InputError, match="fine-tuning needs a receiver `rx`"):
        finetune_into_folder(out, settings_of("eve alone"), FinetuneSettings(), model="qpsk")
    with pytest.raises(InputError, match="--pattern needs a panel"):
        finetune_into_folder(out, settings_of("no panel"), FinetuneSettings(), model="qpsk", pattern="plain")
    with pytest.raises(InputError, match="a selector needs a panel"):
        train_selector_into_folder(out, settings_of("no panel"))
    with open_rig(settings_of("eve alone")) as rig, pytest.raises(InputError, match="sounding needs a receiver `rx`"):
        sound_rig(rig, out=out)
    assert not out.exists()
