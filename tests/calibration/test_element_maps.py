"""Maps of the elements and their echoes, against channels that are written out here."""

import numpy as np
import pytest

from calibration.echoes import fit_taps
from calibration.element_maps import fit_maps, mapping_patterns
from firmware_interface.layout import PanelLayout

OFFSETS_HZ = (np.arange(32) - 16 + 1 / 3) * 625e3


def complex_normal(rng, *shape):
    return rng.standard_normal((*shape, 2)) @ [1, 1j] / np.sqrt(2)


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (7, 9), (16, 16)])
def test_no_coupling_between_any_two_elements_biases_a_response(shape):
    rng, layout = np.random.default_rng(0), PanelLayout(*shape)
    patterns, responses = mapping_patterns(layout, rng), complex_normal(rng, layout.size, 2)
    signs = 2.0 * patterns.reshape(len(patterns), -1) - 1
    by_pairs = ((signs @ complex_normal(rng, layout.size, layout.size)) * signs).sum(axis=1)
    maps = fit_maps(layout, patterns, 5 + signs @ responses + by_pairs[:, None], OFFSETS_HZ[:2])
    assert maps.responses.reshape(-1, 2) == pytest.approx(responses, abs=1e-9)
    assert len(patterns) <= 2.2 * max(layout.size, 32)


def test_the_coupling_is_measured_and_the_errors_are_honest():
    rng, layout = np.random.default_rng(1), PanelLayout(12, 12)
    patterns, responses = mapping_patterns(layout, rng), np.exp(1j * rng.uniform(0, 7, layout.shape))
    unlike_below, unlike_right = patterns[:, 1:] != patterns[:, :-1], patterns[..., 1:] != patterns[..., :-1]
    channels = (
        ((2.0 * patterns - 1) * responses).sum(axis=(1, 2))
        - 0.3j * (unlike_below * (responses[1:] + responses[:-1])).sum(axis=(1, 2))
        + 0.1 * (unlike_right * (responses[:, 1:] + responses[:, :-1])).sum(axis=(1, 2))
    )[:, None] * np.ones(4)
    maps = fit_maps(layout, patterns, channels + 0.5 * complex_normal(rng, *channels.shape), OFFSETS_HZ[:4])
    assert np.mean(np.abs(maps.responses - responses[..., None]) ** 2 / maps.errors) == pytest.approx(1, abs=0.2)
    for found, true in ((maps.coupling.in_column, -0.3j), (maps.coupling.in_row, 0.1)):
        assert abs(found.value - true) < 1.5 * found.margin < 0.01
    assert np.abs(maps.channels(patterns) - channels).std() < 0.5


def test_a_few_taps_give_the_responses_between_the_tones_without_their_noise():
    rng, delays_s = np.random.default_rng(2), np.array([-20e-9, 3e-9, 131e-9, 402e-9])
    gains = complex_normal(rng, 100, 4) * [0.3, 1, 0.3, 0.1]

    def responses(offsets_hz):
        return gains @ np.exp(-2j * np.pi * np.outer(delays_s, offsets_hz))

    taps = fit_taps(responses(OFFSETS_HZ) + 0.05 * complex_normal(rng, 100, 32), OFFSETS_HZ)
    assert len(taps.delays_s) <= 9
    for offset_hz in (0.0, -7.7e6, 5.1e6):
        assert np.std(taps.at(offset_hz) - responses([offset_hz])[:, 0]) < 0.035
