import numpy as np
import pytest

from testbed.learn.links.labels import choose_labels
from testbed.phy.models import load_model


def bits_per_neighbour(rails, labels):
    distances = np.linalg.norm(rails[:, None] - rails, axis=2) + 9 * np.eye(len(rails))
    first, second = np.nonzero(distances < 1.01 * distances.min())
    return np.bitwise_count(labels[first] ^ labels[second]).mean()


@pytest.mark.parametrize(
    ("points", "sigma"),
    [
        (load_model("16qam").points * np.exp(0.6j), 0.1),
        (load_model("64qam").points, 0.05),
        (np.exp(2j * np.pi * np.arange(16) / 16)[:, None], 0.06),
        (np.array([[a, b, c] for a in (1, -1) for b in (1j, -1j) for c in (1, -1)]), 0.3),
    ],
)
def test_a_gray_labelling_is_found_where_there_is_one(points, sigma):
    rng = np.random.default_rng(0)
    rails = rng.permutation(points).astype(np.complex64).view(np.float32)
    labels = choose_labels(rails, sigma, rng)
    assert sorted(labels) == list(range(len(rails)))
    assert bits_per_neighbour(rails, labels) == 1
