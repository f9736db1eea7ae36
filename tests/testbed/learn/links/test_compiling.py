import numpy as np
import pytest
import torch
from torch import nn

from firmware_interface.errors import InputError
from sim.noise import complex_noise
from testbed.learn.links import compiling
from testbed.learn.links.compiling import compile_model
from testbed.learn.links.fidelity import RaySet
from testbed.learn.links.networks import PointDecoder, PointEncoder, as_coordinates, seeded, unit_power
from testbed.phy.models import LinkModel, load_model
from testbed.phy.models.decoders import DecisionTable, DenseDecoder, TracedDecoder
from testbed.phy.statistics import qam_symbol_error_rate

QAM = as_coordinates(load_model("16qam").points)
CODE = unit_power(torch.cat([torch.eye(4), -torch.eye(4)]))


class Warped(nn.Module):
    """Nearest-point decisions after a warp, so the borders are curved."""

    def __init__(self, rails, warp):
        super().__init__()
        self.nearest, self.warp = PointDecoder(rails, 0.2), warp

    def forward(self, rails):
        return self.nearest(self.warp(rails))


def bent(rails):
    with seeded(0, torch.device("cpu")):
        decoder = PointDecoder(rails, 0.2, hidden=8)
        nn.init.normal_(decoder.bends, std=0.1)
    return decoder


@pytest.mark.parametrize(
    ("rails", "decoder", "form", "most_changed"),
    [
        (QAM, Warped(QAM, lambda x: x + 0.08 * torch.sin(7 * x.flip(1))), DecisionTable, 3e-3),
        (CODE, bent(CODE), DenseDecoder, 1e-4),
        (CODE, Warped(CODE, lambda x: x + 0.2 * torch.sin(5 * x)), TracedDecoder, 1e-4),
        (CODE, Warped(CODE, lambda x: x + 0.1 * x.roll(1, 1)), DenseDecoder, 3e-3),
    ],
    ids=["curved borders", "hidden layer", "own operations", "untraceable"],
)
def test_the_compiled_decoder_decides_as_the_network_does(rails, decoder, form, most_changed):
    bits, uses = len(rails).bit_length() - 1, rails.shape[1] // 2
    compiled = compile_model(PointEncoder(rails), decoder, bits, uses)
    model, labels = LinkModel.from_bytes(compiled.to_bytes()), compiled.weights["labels"]
    assert isinstance(model.decoder, form) and abs(model.record["compile_loss_db"]) < 0.02
    np.testing.assert_allclose(as_coordinates(model.points[labels]), rails, atol=1e-6)
    rng = np.random.default_rng(1)
    sent = rng.integers(len(rails), size=100_003)
    received = model.encode(sent) + complex_noise(rng, sent.size * uses, 0.04 * uses**3).reshape(-1, uses)
    by_network, decided = labels[decoder(as_coordinates(received)).argmax(1)], model.decode(received)
    assert np.mean(decided != by_network) < most_changed
    assert np.mean(by_network != sent) > 0.01
    assert np.mean(decided != sent) == pytest.approx(np.mean(by_network != sent), rel=0.02)


def test_the_measured_loss_is_that_of_theory():
    qpsk, shift = load_model("qpsk"), 0.05
    rails = as_coordinates(qpsk.points)
    with seeded(0, torch.device("cpu")), torch.no_grad():
        shifted = compiling._dense(PointDecoder(rails + shift, 0.2).dense_layers())
        measured_db = [RaySet(rails, PointDecoder(rails, 0.2), None).losses_db(shifted) for _ in range(4)]
    esn0_db = np.linspace(0, 16, 500)
    nearer_db, further_db = (20 * np.log10(1 + sign * shift * np.sqrt(2)) for sign in (-1, 1))
    ideal = qam_symbol_error_rate(esn0_db, 2)
    lossy = (qam_symbol_error_rate(esn0_db + nearer_db, 2) + qam_symbol_error_rate(esn0_db + further_db, 2)) / 2
    needed_db = [np.interp(np.log(10) * np.arange(1, 5), -np.log(curve), esn0_db) for curve in (ideal, lossy)]
    np.testing.assert_allclose(np.mean(measured_db, axis=0), needed_db[1] - needed_db[0], atol=0.02)
    assert needed_db[1][-1] - needed_db[0][-1] > 0.2


def test_a_form_that_loses_too_much_is_refused(monkeypatch):
    monkeypatch.setattr(compiling, "_TABLE_SIZES", (128, 128))
    rails = as_coordinates(load_model("256qam").points)
    monkeypatch.setattr(compiling, "choose_labels", lambda *_: np.arange(256))
    with pytest.raises(InputError, match=r"cannot be compiled.*loses 0\.\d+ dB"):
        compile_model(PointEncoder(rails), Warped(rails, lambda x: x.flip(1).flip(1)), 8)


def test_untrained_networks_are_refused():
    with pytest.raises(InputError, match="encoder's outputs"):
        compile_model(PointEncoder(0 * QAM), PointDecoder(QAM, 0.1), 4)
    with pytest.raises(InputError, match="decoder's outputs"):
        compile_model(PointEncoder(QAM), PointDecoder(QAM * np.nan, 0.1), 4)
