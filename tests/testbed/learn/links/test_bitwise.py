import json

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

from testbed.apps.cli.app import app
from testbed.learn.links import coded_assessment
from testbed.learn.links.bitwise import bit_cross_entropies
from testbed.learn.links.impairments import Impairments
from testbed.learn.links.training import train_model
from testbed.phy.codes import packet_error_rate
from testbed.phy.models import LinkModel, load_model
from testbed.phy.models.soft_bits import bitwise_losses


def test_the_loss_in_training_is_that_of_the_deployed_soft_bits():
    model, rng = load_model("16qam"), np.random.default_rng(0)
    messages, symbols = rng.integers(16, size=50), rng.normal(size=50) + 1j * rng.normal(size=50)
    logits = torch.tensor(-(abs(symbols[:, None] - model.points.T) ** 2) / 0.8, dtype=torch.float32)
    deployed_bits = bitwise_losses(model.soft_bits(symbols, 0.8), messages)
    np.testing.assert_allclose(bit_cross_entropies(logits, torch.tensor(messages)), deployed_bits * np.log(2), 1e-4)


def test_the_command_trains_64_points_that_beat_qam_under_the_code(tmp_path, monkeypatch):
    monkeypatch.setattr(coded_assessment, "_MOST_PACKETS", 200)
    arguments = ["train", "--bits", "6", "--code", "ldpc-1/2", "--out", str(tmp_path), "--json"]
    result = json.loads(CliRunner().invoke(app, arguments).stdout)
    assert result["gain_db"] > 0.35 and result["training"]["code"] == "ldpc-1/2"
    assert result["training"]["esn0_db"] == pytest.approx(result["esn0_db_for_per_0.1"], abs=0.3)
    assert "over 64qam under the same code" in (tmp_path / "report.html").read_text()
    assert set(pd.read_csv(tmp_path / "packet_error_rates.csv").scheme) == {"learned-6x1", "64qam"}


def test_training_through_a_channel_follows_the_threshold_of_the_code():
    channel = Impairments(backoff_db=0, phase_noise_deg=8)
    model = LinkModel.from_bytes(train_model(4, code="ldpc-3/4", channel=channel, steps=250).to_bytes())
    esn0_db = model.record["esn0_db"] + 0.3
    ours, qam = (packet_error_rate(one, "ldpc-3/4", esn0_db, 26, distort=channel.distort) for one in (model, "16qam"))
    assert ours.rate < 0.2 and qam.rate > 0.4


def test_networks_of_your_own_work_at_the_threshold_and_far_above_it():
    torch.manual_seed(0)
    decoder = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 16))
    model = train_model(4, code="ldpc-1/2", encoder=nn.Embedding(16, 2), decoder=decoder, steps=400, learning_rate=0.03)
    assert [packet_error_rate(model, "ldpc-1/2", esn0_db, 13).errors for esn0_db in (7.3, 15, 40)] == [0, 0, 0]
