from pathlib import Path

import numpy as np
import pytest
from scipy.special import logsumexp

from firmware_interface.errors import InputError
from sim.noise import complex_noise
from testbed.phy.models import LinkModel, load_model
from testbed.phy.models.decoders import DecisionTable, nearest_point_decoder
from testbed.phy.models.soft_bits import bitwise_losses, scatter_power
from testbed.phy.models.standard import STANDARD_BITS

RELEASED = Path(__file__).parents[3] / "released" / "0.1.0"


def random_model(bits, uses, record=None):
    points = complex_noise(np.random.default_rng(bits), 2**bits * uses, 1).reshape(-1, uses)
    points /= np.sqrt(np.mean(abs(points) ** 2))
    return LinkModel("random", points, nearest_point_decoder(points), record or {})


def received(centres, noise, count=400):
    rng = np.random.default_rng(0)
    messages = rng.integers(len(centres), size=count)
    white = complex_noise(rng, count * centres.shape[1], 1).reshape(count, -1)
    return messages, centres[messages] + np.sqrt(noise) * white


def exact_soft_bits(centres, symbols, noise):
    noise = np.broadcast_to(noise, symbols.shape)
    scores = -(abs(symbols[:, None] - centres) ** 2 / noise[:, None]).sum(axis=2)
    ones = np.unpackbits(np.arange(len(centres), dtype=np.uint8)[None], axis=0)[9 - len(centres).bit_length() :] == 1
    return np.column_stack([logsumexp(scores[:, ~one], axis=1) - logsumexp(scores[:, one], axis=1) for one in ones])


def assert_close(soft_bits, exact, tolerance=2e-3):
    np.testing.assert_allclose(np.clip(soft_bits, -40, 40), np.clip(exact, -40, 40), atol=tolerance, rtol=tolerance)


def test_the_digest_covers_the_scale_of_the_soft_bits():
    records = {}, {"seed": 1}, {"bitwise_noise": 2.0}, {"bitwise_noise": 1.0}
    plain, noted, *scaled = (random_model(4, 2, record).digest for record in records)
    assert plain == noted and len({plain, *scaled}) == 3


MODELS = [*map(load_model, STANDARD_BITS), random_model(5, 1), random_model(8, 4), random_model(1, 3)]
MODELS.append(random_model(4, 2, {"bitwise_noise": 2.0}))  # the nearest-point layer scores at this noise


@pytest.mark.parametrize("model", MODELS, ids=lambda model: f"{model.bits}x{model.uses}")
def test_soft_bits_are_exact_with_one_noise_or_one_for_each_symbol(model):
    fading = 0.1 / np.random.default_rng(1).exponential(size=(400, model.uses))
    for noise in (3.0, 0.1, 0.003, fading):
        symbols = received(model.points, noise)[1]
        assert_close(model.soft_bits(symbols, noise), exact_soft_bits(model.points, symbols, noise))
    np.testing.assert_array_equal(model.soft_bits(symbols.ravel(), fading.ravel()), model.soft_bits(symbols, fading))
    assert_close(model.soft_bits(symbols, fading[:, 0]), exact_soft_bits(model.points, symbols, fading[:, :1]))


@pytest.mark.parametrize("model", MODELS, ids=lambda model: f"{model.bits}x{model.uses}")
def test_extremes_stay_finite(model):
    decided = (model.soft_bits(model.points, 0) < 0) @ (1 << np.arange(model.bits)[::-1])
    np.testing.assert_array_equal(decided, np.arange(2**model.bits))
    assert abs(model.soft_bits(model.points, np.inf)).max() < 1e-6
    assert np.isfinite(model.soft_bits(model.points * np.float32(1e37), 0)).all()
    assert model.soft_bits([], 1).shape == model.soft_bits([], []).shape == (0, model.bits)


@pytest.mark.parametrize("form", ["table", "layers"])
def test_a_decoder_that_has_learned_a_distortion_gives_soft_bits_that_know_it(form):
    points = load_model("64qam").points
    arriving = (1.25 * points / np.sqrt(1 + abs(points) ** 2 / 2) * np.exp(0.1j * abs(points))).astype(np.complex64)
    model = LinkModel("tuned", points, nearest_point_decoder(arriving))
    if form == "table":
        axis = (np.arange(512) + 0.5) / 128 - 2
        cells = model.decode((axis[:, None] + 1j * axis).ravel()).reshape(512, 512)
        model = LinkModel("tuned", points, DecisionTable(cells.astype(np.uint8), 2.0))
    model = LinkModel.from_bytes(model.to_bytes())  # as a node has it
    messages, symbols = received(arriving, 0.02, 5000)
    best, ours, unaware = (
        bitwise_losses(soft_bits, messages).mean()
        for soft_bits in (
            exact_soft_bits(arriving, symbols, 0.02),
            model.soft_bits(symbols, 0.02),
            load_model("64qam").soft_bits(symbols, 0.02),
        )
    )
    assert unaware - best > 0.5 and ours - best < 0.02


@pytest.mark.parametrize("folder", ["trained-model", "traced-model", "finetuned-model/links/learned"])
def test_released_models_give_soft_bits_that_agree_with_their_decisions(folder):
    model = load_model(RELEASED / folder)
    symbols = received(model.points, 1e-3)[1]
    decided = (model.soft_bits(symbols, 1e-3) < 0) @ (1 << np.arange(model.bits)[::-1])
    assert np.mean(decided == model.decode(symbols)) > 0.99


def test_scatter_leaves_out_what_a_decoder_can_learn():
    messages, symbols = received(0.7 * random_model(4, 2).points + 0.2, 0.05, 10_000)
    assert scatter_power(symbols.astype(np.complex64), messages) == pytest.approx(0.05, rel=0.03)


@pytest.mark.parametrize(
    ("noise", "problem"), [(-3, "is a power"), (np.nan, "is a power"), ([1, 2], "each of the 4"), (1j, "real power")]
)
def test_a_wrong_noise_is_named(noise, problem):
    with pytest.raises(InputError, match=problem):
        load_model("qpsk").soft_bits(np.ones(4), noise)
