"""Selectors with more states, tiles, named receivers and analysers."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from calibration.channel_fit.states import state_factors
from firmware_interface.errors import InputError
from testbed import hidden_truth
from testbed.apps.cli.app import app
from testbed.learn.selectors.run import train_selector_into_folder
from testbed.learn.selectors.scenes import rig_scenes
from testbed.learn.selectors.training import fit_channel_selector, train_selector
from testbed.measure import PowerMeter
from testbed.rig import load_rig, open_rig
from testbed.surface.beam_choice import choose_beam, choose_beam_from_channel, deploy_selector
from testbed.surface.named_patterns import pattern_on_rig
from testbed.surface.selector import Selector

SURFACE = {
    "device": "sim",
    "rows": 8,
    "columns": 8,
    # Not in the order of their phases, and unevenly spaced.
    "reflections": [[-1, 0], [-2, 170], [-3, 75], [-1, -100]],
    "tiles": [{"position_m": [-0.1, 0, 0.02], "rotation_deg": [-10, 0, 180]}, {"position_m": [0.1, 0, 0]}],
}
RIG = load_rig("sim").with_keys({"panel": SURFACE})
HIGH_UP = {"receivers.eve": {"position_m": [0.2, 1.6, 1.5]}}


@pytest.fixture(scope="module")
def selector():
    return train_selector(RIG.layout, RIG.frequency_hz, RIG.bench, steps=200)


def loss_db(rig, selector, index):
    sweep = np.abs(hidden_truth(rig).channels(selector.codebook.patterns))
    return 20 * np.log10(max(sweep) / sweep[index])


def test_a_stored_selector_finds_the_beam_of_two_tiles_with_four_measured_states(selector, tmp_path):
    stored = Selector.load(selector.save(tmp_path / "selector"))
    assert (stored.digest, stored.codebook.layout) == (selector.digest, RIG.layout)
    assert set(stored.probes.flat) == {0, 1, 2, 3} and stored.record["within_1_db"] > 0.8
    for seed in (1, 2, 3):
        with open_rig(RIG.with_keys({"sim.seed": seed})) as rig:
            choice, _ = deploy_selector(rig, stored)
            assert (rig.panel.read_pattern() == choice.pattern).all()
            assert loss_db(rig, stored, choice.index) < 1


def test_a_channel_selector_takes_the_weights_of_a_channel_fit():
    selector = fit_channel_selector(rig_scenes(RIG.layout, RIG.frequency_hz, RIG.bench), steps=200)
    with open_rig(RIG) as rig:
        static, added = hidden_truth(rig).state_model()
        weights = np.tensordot(state_factors(RIG.layout).conj(), added, 1) / 4
        assert loss_db(rig, selector, choose_beam_from_channel(rig, selector, weights, static).index) < 1


def test_an_analyser_serves_in_place_of_the_radios(selector):
    absent = {"device": "none"}
    with open_rig(RIG.with_keys({"tx": absent, "rx": absent, "instruments.analyser": {"device": "sim"}})) as rig:
        choice, gain_db = deploy_selector(rig, selector)
        assert (pattern_on_rig(selector, rig, seed=0) == choice.pattern).all()
    with open_rig(RIG) as rig:
        assert loss_db(rig, selector, choice.index) < 1
        assert gain_db == pytest.approx(deploy_selector(rig, selector)[1], abs=1)


def test_a_selector_is_checked_against_the_receiver_that_the_meter_reads(selector):
    with open_rig(RIG.with_keys(HIGH_UP)) as rig:
        with PowerMeter(rig, receivers="eve") as meter, pytest.raises(InputError, match="another bench"):
            choose_beam(rig, selector, meter)
        with PowerMeter(rig, receivers=["rx", "eve"]) as meter, pytest.raises(InputError, match="one receiver"):
            choose_beam(rig, selector, meter)
        towards_eve = rig.using(rx="eve")
        for_eve = train_selector(RIG.layout, RIG.frequency_hz, towards_eve.settings.bench, steps=200)
        with PowerMeter(rig, receivers=["eve"]) as meter:
            assert loss_db(towards_eve, for_eve, choose_beam(rig, for_eve, meter).index) < 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"panel": {"device": "none"}}, "a selector needs .*panel"),
        ({"rx": {"device": "none"}}, "a selector's gain needs"),
        ({"panel": SURFACE | {"reflections": SURFACE["reflections"][:2]}}, "another panel"),
        ({"panel": SURFACE | {"reflections": SURFACE["reflections"][::-1]}}, "other reflections"),
        ({"panel": SURFACE | {"tiles": [{"position_m": [x_m, 0, 0]} for x_m in (-0.1, 0.1)]}}, "is now at"),
    ],
)
def test_a_rig_that_cannot_serve_it_is_refused_by_name(selector, keys, message):
    with open_rig(RIG.with_keys(keys)) as rig, pytest.raises(InputError, match=message):
        deploy_selector(rig, selector)


def test_tiles_need_a_bench():
    with pytest.raises(InputError, match="tiles needs the antennas' positions"):
        train_selector(RIG.layout, RIG.frequency_hz, None)


def test_the_commands_serve_named_radios(tmp_path):
    (path := tmp_path / "rig.toml").write_text("""
        tx = { device = "none" }
        rx = { device = "none" }
        panel = { device = "sim", rows = 8, columns = 8 }
        transmitters.alice = { device = "sim", position_m = [-1, 0, 1.7] }
        receivers.bob = { device = "sim", position_m = [0.2, 0, 2] }
        receivers.eve = { device = "sim", position_m = [0.2, 1.6, 1.5] }
    """)
    folder, pair = str(tmp_path / "selector"), ["--rig", str(path), "--tx", "alice", "--rx", "eve"]
    CliRunner().invoke(app, ["selector", *pair, "--steps", "200", "--out", folder], catch_exceptions=False)
    chosen = json.loads(CliRunner().invoke(app, ["beam", folder, *pair, "--json"], catch_exceptions=False).stdout)
    stored = Selector.load(folder)
    assert stored.codebook.bench.rx_m == (0.2, 1.6, 1.5)
    with open_rig(path) as rig:
        assert loss_db(rig.using("alice", "eve"), stored, chosen["index"]) < 1


def test_an_analyser_beside_radios_is_read_when_named(selector):
    with open_rig(RIG.with_keys({"instruments.analyser": {}, "sim.rx.external_gain_db": -120})) as rig:
        assert loss_db(rig, selector, deploy_selector(rig, selector, "analyser")[0].index) < 1


@pytest.mark.parametrize(
    ("names", "message"),
    [({"tx": "eve"}, "no transmitter `eve`: use tx"), ({"rx": "panel"}, "analyser `panel`: use rx or eve")],
)
def test_training_for_a_device_of_another_kind_is_refused(names, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train_selector_into_folder(tmp_path, RIG.with_keys(HIGH_UP), **names)


def test_a_folder_in_place_of_a_selector_is_refused():
    with open_rig(RIG) as rig, pytest.raises(InputError, match="load_selector"):
        deploy_selector(rig, "my-selector")
