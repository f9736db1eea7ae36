import numpy as np
import pytest
from scipy import stats

from sim.noise import box_muller, complex_noise, fill_noise, noise_key


@pytest.fixture(scope="module")
def noise():
    return complex_noise(np.random.default_rng(0), 1 << 22, power=2.0)


def test_the_distribution_is_gaussian_into_the_tails(noise):
    parts = noise.view(np.float32)
    assert stats.kstest(parts[:200_000], "norm").pvalue > 0.001
    assert parts.var(dtype=float) == pytest.approx(1, abs=0.002)
    for sigmas in (1, 2, 3, 4, 4.5):
        expected = parts.size * stats.norm.sf(sigmas)
        for count in (np.sum(parts > sigmas), np.sum(parts < -sigmas)):
            assert abs(count - expected) < 4 * np.sqrt(expected)


def test_the_noise_is_white_and_circular(noise):
    block = noise[: 1 << 18]
    correlation = np.abs(np.fft.ifft(np.abs(np.fft.fft(block)) ** 2))
    assert correlation[1:].max() / correlation[0] < 4.5 / np.sqrt(block.size)
    assert abs(np.mean(block**2)) < 10 / np.sqrt(block.size)


def test_the_transform_is_exact_as_far_as_its_bits_reach():
    """No sample of affordable size shows a tail of 1e-12, so feed the transform the bits that lie there."""
    rng = np.random.default_rng(1)
    for level in [0, 1, *np.geomspace(2, 2**39.9, 200).astype(int).tolist()]:
        angle = int(rng.integers(2**24))
        expected = np.sqrt(-np.log((level + 0.5) / 2**40)) * np.exp(2j * np.pi * angle / 2**24)
        assert complex(*box_muller(np.uint64(level << 24 | angle))) == pytest.approx(expected, rel=5e-6)
    assert np.isfinite(box_muller(np.uint64(2**64 - 1))).all()


def test_a_stream_does_not_depend_on_how_it_is_cut():
    key = noise_key(np.random.default_rng(2))
    whole, pieces = np.empty((2, 2000), np.float32)
    fill_noise(whole, key, 0, np.float32(1))
    for first, end in ((0, 3), (3, 500), (500, 1000)):
        fill_noise(pieces[2 * first : 2 * end], key, first, np.float32(1))
    assert np.array_equal(whole, pieces)


def test_each_draw_is_new_and_a_seed_repeats_it():
    rng = np.random.default_rng(3)
    first, second = complex_noise(rng, 1000), complex_noise(rng, 1000)
    assert not np.isin(first, second).any()
    assert np.array_equal(first, complex_noise(np.random.default_rng(3), 1000))
