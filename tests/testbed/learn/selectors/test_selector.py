import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

from firmware_interface.errors import InputError, MeasurementError
from firmware_interface.layout import BenchGeometry, PanelLayout
from testbed.apps.cli.app import app
from testbed.learn.links.training import TrainingDiverged
from testbed.learn.selectors.scenes import draw_receivers, paper_scenes, rig_scenes
from testbed.learn.selectors.scoring import sweep_losses_db
from testbed.learn.selectors.training import fit_channel_selector, fit_probe_selector, train_selector
from testbed.measure import PowerMeter
from testbed.rig import load_rig, open_rig
from testbed.surface import codebooks
from testbed.surface.beam_choice import choose_beam, choose_beam_from_channel
from testbed.surface.selector import ChannelSelector, ProbeSelector, Selector

SIM = load_rig("sim")
LAYOUT, FREQUENCY_HZ, BENCH = SIM.panel.layout, SIM.frequency_hz, SIM.bench


@pytest.fixture(scope="module")
def selector():
    return train_selector(LAYOUT, FREQUENCY_HZ, BENCH, steps=400)


@pytest.fixture(scope="module")
def channel_selector():
    return fit_channel_selector(paper_scenes(), steps=200)


def test_eight_probes_at_20_db_match_the_papers_sweep_at_unseen_angles():
    selector, rng = fit_probe_selector(paper_scenes(snr_db=(28, 34)), 8, steps=400), np.random.default_rng(1)
    channels = np.exp(1j * np.pi * np.outer(np.cos(np.radians(rng.uniform(100, 160, 1000))), np.arange(32)))
    readings = channels @ codebooks.signs(selector.probes).T
    noise = rng.normal(size=(*readings.shape, 2)) @ [1, 1j] * np.sqrt(np.mean(abs(readings) ** 2) / 100 / 2)
    chosen = [selector.choose(powers) for powers in abs(readings + noise) ** 2]
    sweep_db = 20 * np.log10(abs(channels @ codebooks.signs(selector.codebook.patterns).T))
    assert np.mean(sweep_db.max(axis=1) - sweep_db[np.arange(1000), chosen] <= 1) >= 0.98


def test_channel_knowledge_serves_unseen_angles_at_any_scale_and_phase(channel_selector):
    assert np.mean(sweep_losses_db(channel_selector, paper_scenes(), 500, np.random.default_rng(1)) <= 1) >= 0.98
    assert channel_selector.choose(codebooks.paper_channels(110)[0].astype(complex) * -3e-30j) == 5


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_chosen_beam_matches_a_measured_sweep_after_the_receiver_moves(selector, seed):
    rng = np.random.default_rng(seed)
    rx_m = draw_receivers(rng, 1, LAYOUT, FREQUENCY_HZ, BENCH)[0].tolist()
    with open_rig(SIM.with_keys({"sim.seed": seed, "sim.rx.position_m": rx_m})) as rig, PowerMeter(rig) as measure:
        choice = choose_beam(rig, selector, measure)
        assert (rig.panel.read_pattern() == choice.pattern).all()
        sweep = [measure(pattern) for pattern in selector.codebook.patterns]
        random = np.mean([measure(pattern) for pattern in rng.random((8, *LAYOUT.shape)) < 0.5])
    assert choice.index == selector.choose(choice.probe_powers)
    assert 10 * np.log10(max(sweep) / sweep[choice.index]) < 1
    assert 10 * np.log10(sweep[choice.index] / random) > 3


@pytest.mark.parametrize(
    ("layout", "bench"),
    [
        (PanelLayout(4, 8), None),
        (PanelLayout(2, 400), None),
        (PanelLayout(2, 400, 0.005, 0.005), BenchGeometry((-10, 0, 17), (3, 0, 20))),
        (PanelLayout(1, 1), BENCH),
    ],
)
def test_any_panel_trains_with_or_without_a_bench(layout, bench, monkeypatch):
    monkeypatch.setattr("testbed.learn.selectors.training._pool_size", lambda scenes: 1024)
    assert train_selector(layout, FREQUENCY_HZ, bench, steps=150).record["mean_loss_db"] < 2


def test_the_choice_does_not_depend_on_the_unit_of_power(selector):
    for powers in np.random.default_rng(0).exponential(size=(20, len(selector.probes))):
        assert selector.choose(powers * 1e-300) == selector.choose(powers) == selector.choose(powers * 1e300)


def test_a_seed_fixes_the_selector_and_leaves_torchs_stream_alone():
    state = torch.get_rng_state()
    digests = [fit_probe_selector(paper_scenes(), 4, steps=3, seed=seed).digest for seed in (1, 1, 2)]
    assert digests[0] == digests[1] != digests[2]
    assert torch.equal(state, torch.get_rng_state())


def test_a_saved_selector_deploys_from_the_command_line_without_torch(selector, tmp_path):
    folder = selector.save(tmp_path / "selector")
    assert Selector.load(folder).digest == Selector.from_bytes(selector.to_bytes()).digest == selector.digest
    script = "import sys; sys.modules['torch'] = None; from testbed.apps.cli.app import main; main()"
    output = subprocess.check_output([sys.executable, "-c", script, "beam", folder, "--json"])
    result = json.loads(output)
    assert result["index"] == selector.choose(result["probe_powers"])
    assert result["gain_over_plain_db"] > 3


def test_the_command_trains_and_saves_but_never_overwrites(tmp_path):
    command = ["selector", "--probes", "5", "--steps", "2", "--out", str(tmp_path / "new"), "--json"]
    result = json.loads(CliRunner().invoke(app, command).stdout)
    assert "never overwritten" in str(CliRunner().invoke(app, command).exception)
    saved = ProbeSelector.load(tmp_path / "new")
    assert (saved.digest, len(saved.probes)) == (result["digest"], 5)


def test_the_example_deploys_a_users_own_network(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert runpy.run_path(Path(__file__).parents[4] / "docs/examples/own_selector.py")["gain_db"] > 3


def test_another_panel_carrier_codebook_or_kind_is_refused_by_name(selector, channel_selector):
    selector.check_fits(LAYOUT, FREQUENCY_HZ + 4, selector.codebook)
    for layout in (PanelLayout(8, 32), PanelLayout(pitch_x_m=0.013, pitch_y_m=0.020)):
        with pytest.raises(InputError, match="another panel"):
            selector.check_fits(layout, FREQUENCY_HZ)
    with pytest.raises(InputError, match="another codebook"):
        selector.check_fits(LAYOUT, FREQUENCY_HZ, codebooks.far_field_codebook(LAYOUT, FREQUENCY_HZ))
    with pytest.raises(InputError, match="the codebook was made for another panel"):
        rig_scenes(LAYOUT, FREQUENCY_HZ, BENCH, codebooks.paper_codebook())
    with pytest.raises(InputError, match="chooses from probe powers"):
        ChannelSelector.from_bytes(selector.to_bytes())
    with open_rig(SIM) as rig:
        with pytest.raises(InputError, match="another panel"):
            choose_beam_from_channel(rig, channel_selector)
        rig.set_frequency(5.8e9)
        with pytest.raises(InputError, match="another carrier, 5530 MHz, not 5800 MHz"):
            choose_beam(rig, selector, measure=pytest.fail)


def test_a_bench_that_the_codebook_does_not_reach_is_refused_by_name(selector):
    saved = Selector.from_bytes(selector.to_bytes())
    for rx_m in draw_receivers(np.random.default_rng(0), 100, LAYOUT, FREQUENCY_HZ, BENCH):
        saved.codebook.check_serves(BenchGeometry(BENCH.tx_m, tuple(rx_m)), "the selector")
    with (
        open_rig(SIM.with_keys({"bench.rx_m": [0.2, 1.5, 2]})) as rig,
        pytest.raises(InputError, match="another bench"),
    ):
        choose_beam(rig, saved, measure=pytest.fail)


def test_damage_and_bad_readings_are_refused_by_name(selector, channel_selector):
    with pytest.raises(InputError, match="damaged"):
        Selector.from_bytes(selector.to_bytes()[:-1])
    count = len(selector.probes)
    for powers, message in [
        ([1, 2], f"needs {count}"),
        (-np.arange(count), "not decibels"),
        ([np.nan] * count, "finite"),
    ]:
        with pytest.raises(InputError, match=message):
            selector.choose(powers)
    with pytest.raises(MeasurementError, match="same power"):
        selector.choose(np.zeros(count))
    with pytest.raises(InputError, match="not all zero"):
        channel_selector.choose(np.zeros(32))


def test_training_that_cannot_work_stops_and_says_so():
    class Diverging(nn.Linear):
        def forward(self, x):
            return super().forward(x) * (float("inf") if self.training else 1)

    with pytest.raises(TrainingDiverged, match="diverged at step 1"):
        fit_probe_selector(paper_scenes(), 4, network=Diverging)
    with pytest.raises(InputError, match="a logit for each beam"):
        fit_probe_selector(paper_scenes(), 4, network=lambda inputs, beams: nn.Linear(inputs, 3))
    with pytest.raises(InputError, match=r"probes = 1 .* from 2 to 256"):
        train_selector(LAYOUT, FREQUENCY_HZ, BENCH, probes=1)


def test_a_choice_takes_the_unit_of_its_readings_and_refuses_another(selector):
    with open_rig(SIM) as rig:
        with PowerMeter(rig) as meter:
            measured = choose_beam(rig, selector, meter)
            with pytest.raises(InputError, match="returns linear power"):
                choose_beam(rig, selector, meter, unit="db")
        powers = measured.probe_powers

        def choose(values, **options):
            readings = iter(values)
            return choose_beam(rig, selector, lambda probe: next(readings), **options)

        levels_db = 10 * np.log10(powers)
        for unit, values in {
            "power": powers,
            "amplitude": powers**0.5,
            "dBm": levels_db,
            "loss-db": -levels_db,
        }.items():
            choice = choose(values, unit=unit)
            assert choice.index == measured.index and np.allclose(choice.probe_powers, powers, atol=0)
        rig.panel.set_pattern(LAYOUT.plain_reflector())
        for unit, values in {"db": levels_db + 107, "loss-db": -levels_db}.items():
            with pytest.raises(MeasurementError, match=f'pass unit="{unit}"'):
                choose(values)
        with pytest.raises(InputError, match='unit="db"'):
            choose(levels_db)
        assert not rig.panel.read_pattern().any()


def test_a_selector_trained_before_calibration_serves_the_corrected_panel():
    """It learned from geometry, as seen from the front, so converting it as a search is converted would spoil it."""
    corrected = load_rig(Path(__file__).parents[3] / "released" / "0.1.0" / "poor-radios-corrected.toml")
    selector = train_selector(corrected.panel.layout, corrected.frequency_hz, corrected.bench, steps=100)
    with open_rig(corrected) as rig, PowerMeter(rig) as meter:
        beam = choose_beam(rig, selector, meter).pattern
        assert 10 * np.log10(meter(beam) / meter(np.fliplr(beam))) > 6
