import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

from firmware_interface.errors import InputError
from testbed.apps.cli.app import app
from testbed.learn.links.report import LinkTrainingRecord, write_training_report
from testbed.learn.links.run import train_into_folder
from testbed.learn.links.training import TrainingDiverged, train_model
from testbed.phy.models import load_model, symbol_error_rate
from testbed.phy.statistics import qam_symbol_error_rate
from testbed.store.run_folder import RunFolder

EXAMPLE = Path(__file__).parents[4] / "docs/examples/own_model.py"


def test_four_points_match_qpsk_and_a_seed_repeats_them():
    state = torch.get_rng_state()
    model = train_model(2, seed=4)
    assert torch.equal(state, torch.get_rng_state())
    count = symbol_error_rate(model, 9, 5 * 10**6)
    assert qam_symbol_error_rate(9.03, 2) < count.rate < qam_symbol_error_rate(8.97, 2)
    assert count.bit_errors < 1.01 * count.errors
    assert model.digest == train_model(2, seed=4).digest != train_model(2, seed=5).digest


def test_a_block_code_beats_bpsk_by_over_two_db():
    model = train_model(4, 4, seed=2)
    assert model.encode([0, 1, 2]).shape == (3, 4)
    assert symbol_error_rate(model, 7.9 - 2.2, 10**6).rate < 1 - (1 - qam_symbol_error_rate(7.9, 1)) ** 4


def test_a_training_that_is_stopped_while_it_counts_errors_goes_on_with_its_model(tmp_path, monkeypatch):
    def stop(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("testbed.learn.links.report.write_report", lambda *_, **__: None)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="resumes"):
        patch.setattr("testbed.learn.links.run.assess", stop)
        train_into_folder(tmp_path, 1, steps=20)
    digest = load_model(tmp_path).digest
    with pytest.raises(InputError, match="unfinished `train`"):
        write_training_report(tmp_path)
    with pytest.raises(InputError, match="steps was 20 and is now 30"):
        train_into_folder(tmp_path, 1, steps=30)
    monkeypatch.delattr("testbed.learn.links.run.train_model")
    assert train_into_folder(tmp_path, 1, steps=20)[0].digest == digest
    assert RunFolder.read(tmp_path).finished


def test_the_command_leaves_a_model_with_its_report(tmp_path, monkeypatch):
    def train(options):  # in this process, which has torch loaded already
        return CliRunner().invoke(app, f"train {options}")

    monkeypatch.chdir(tmp_path)
    result = json.loads(train("--bits 4 --seed 1 --name <mine> --out m --json").stdout)
    assert 0.3 < result["gain_db"] < 0.5
    assert load_model(tmp_path / "m").digest == result["digest"]
    assert "&lt;mine&gt;" in (tmp_path / "m/report.html").read_text()
    assert RunFolder.read(tmp_path / "m").record(LinkTrainingRecord).assessment.gain_db == result["gain_db"]
    row = pd.read_csv(tmp_path / "m/error_rates.csv", index_col="esn0_db").loc[16]
    assert row.ser < qam_symbol_error_rate(16.25, 4) and row.ser / 4 < row.ber < 1.4 * row.ser / 4
    assert "never overwritten" in str(train("--out m").exception)
    assert "needs --rig" in str(train("--tx-gain-db -20").exception)
    assert "not available" in str(train("--device cuda:99 --out failed").exception)
    assert not (tmp_path / "failed").exists()


def test_the_example_deploys_own_networks_that_then_run_without_torch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(str(EXAMPLE))
    model, tally = names["model"], names["tally"]
    white = symbol_error_rate(model, tally.esn0_db, 200_000).rate
    assert white < 1 - (1 - qam_symbol_error_rate(tally.esn0_db, 2)) ** 2
    assert tally.ser == pytest.approx(white, rel=0.3)
    saved = load_model("my-model").weights
    np.testing.assert_array_equal(saved["decoder.0.weight"], names["decoder"][0].weight.detach())
    script = (
        "import sys, testbed; m = testbed.load_model('my-model'); "
        "assert m.decode(m.encode(range(16))).tolist() == list(range(16)) and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("learning_rate", [1e3, 1e30])
def test_divergence_stops_and_says_so(learning_rate):
    decoder = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 4))
    torch.manual_seed(0)
    for layer in decoder[::2]:
        layer.reset_parameters()
    with pytest.raises(TrainingDiverged, match=r"diverged.*learning rate"):
        train_model(2, decoder=decoder, learning_rate=learning_rate, steps=40)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"bits": 9}, "bits.* from 1 to 8"),
        ({"uses": 0}, "uses.* from 1 to 8"),
        ({"steps": 0}, "steps = 0"),
        ({"esn0_db": np.nan}, "esn0_db must be"),
        ({"learning_rate": -1.0}, "learning_rate must be"),
        ({"device": "gpu"}, "cpu, cuda or cuda:N"),
        ({"device": "cuda:99"}, "not available"),
        ({"encoder": nn.Embedding(4, 3)}, r"encoder must map.*\(4, 2\).*gave.*\(4, 3\)"),
        ({"decoder": nn.Linear(5, 4)}, "decoder must map.*failed"),
    ],
)
def test_bad_arguments_are_named(bad, cause):
    with pytest.raises(InputError, match=cause):
        train_model(**{"bits": 2} | bad)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_training_on_cuda():
    assert symbol_error_rate(train_model(4, device="cuda"), 17, 10**6).rate < qam_symbol_error_rate(17.25, 4)
