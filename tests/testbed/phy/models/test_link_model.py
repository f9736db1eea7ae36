import numpy as np
import pytest

from firmware_interface.errors import InputError
from testbed.phy.models import LinkModel, load_model
from testbed.phy.models.decoders import DenseDecoder, nearest_point_decoder
from testbed.phy.models.standard import STANDARD_BITS


def noise(rng, *shape):
    return rng.standard_normal((*shape, 2)).astype(np.float32).view(np.complex64)[..., 0]


def nearest(points, received):
    return np.linalg.norm(received[:, None] - points, axis=2).argmin(axis=1)


@pytest.mark.parametrize("name", STANDARD_BITS)
def test_standard_schemes_are_gray_labelled_and_sliced_exactly(name):
    model = load_model(name.upper())
    assert (model.bits, model.uses) == (STANDARD_BITS[name], 1)
    distances = abs(model.points - model.points.T) + 9 * np.eye(2**model.bits)
    first, second = np.nonzero(distances < 1.01 * distances.min())
    assert (np.bitwise_count(first ^ second) == 1).all()
    received = noise(np.random.default_rng(0), 2001, 1)
    assert (model.decode(received) == nearest(model.points, received)).all()
    corner = model.decode([3e38 + 3e38j])[0]
    assert model.points[corner, 0] == model.points[np.argmax(model.points.real + model.points.imag), 0]


@pytest.mark.parametrize("seed", range(12))
def test_dense_decoders_of_any_shape_take_the_largest_output(seed):
    rng = np.random.default_rng(seed)
    order, uses, hidden, count = 2 ** rng.integers(1, 9), rng.integers(1, 9), rng.integers(1, 40), rng.integers(5000)
    points, received = noise(rng, order, uses), noise(rng, count, uses)
    points /= np.sqrt(np.mean(abs(points) ** 2))
    plain = LinkModel("plain", points, nearest_point_decoder(points))
    assert (plain.decode(received[:300]) == nearest(points, received[:300])).all()
    first, last = (rng.standard_normal(shape, np.float32) for shape in ((hidden, 2 * uses + 1), (order, hidden + 1)))
    scores = np.maximum(received.view(np.float32) @ first[:, :-1].T + first[:, -1], 0) @ last[:, :-1].T + last[:, -1]
    decided = LinkModel("deep", points, DenseDecoder((first, last))).decode(received)
    np.testing.assert_allclose(scores[np.arange(count), decided], scores.max(axis=1), atol=1e-3)


def test_lists_views_and_empty_input_are_taken():
    model = load_model("16qam")
    assert model.decode(model.encode(list(range(16)))[::-2].astype(complex)).tolist() == list(range(15, 0, -2))
    assert model.encode([]).shape == (0, 1) and model.decode([]).shape == (0,)


@pytest.mark.parametrize("messages", [[4], [-1], [0.5]])
def test_messages_out_of_range_are_refused(messages):
    with pytest.raises(InputError, match="integers from 0 to 3"):
        load_model("qpsk").encode(messages)


@pytest.mark.parametrize(("symbols", "cause"), [([np.nan], "NaN"), ([np.inf], "infinite"), (np.ones((3, 2)), "shape")])
def test_bad_symbols_are_refused(symbols, cause):
    with pytest.raises(InputError, match=cause):
        load_model("qpsk").decode(symbols)


def test_parts_that_do_not_fit_are_refused():
    qpsk, qam = load_model("qpsk"), load_model("16qam")
    for points, decoder, cause in [
        (2 * qpsk.points, qpsk.decoder, "unit mean power"),
        (qpsk.points[:3], qpsk.decoder, "shape"),
        (qpsk.points, qam.decoder, "not one for 2 bits"),
        (qpsk.points, nearest_point_decoder(qam.points), "not one for 2 bits"),
    ]:
        with pytest.raises(InputError, match=cause):
            LinkModel("odd", points, decoder)


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(InputError, match=r"'8psk'.*bpsk, qpsk, 16qam"):
        load_model("8psk")
