"""Coupling between neighbours: against public measurements, its closed form, and every pattern of small panels."""

from itertools import product

import msgspec
import numpy as np
import pytest

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout
from firmware_interface.tiles import TilePlace
from sim.settings import SimSettings
from sim.truth import hidden_truth
from tests.sim.benches import CARRIER_HZ, PANEL, amplitude_db, open_bench, settings_with

ROW, COLUMN = np.indices(PANEL.shape)
RANDOM = [
    "3A7B2F4C6E8D1F0A2C4E6B8D1F2A3B5C7E9F0A2B4C6E8F1A3B5C7E9F0A2B4C6D",
    "9F8D6B5A3C2E1D0F9B7A5C3E1D0F9B7A5C3E1D0F9B7A5C3E1D0F9B7A5C3E1D0F",
    "D3E7F0A2B4C6E8D1F2A3B5C7E9F0A2B4C6E8D1F2A3B5C7E9F0A2B4C6E8D1F28C",
    "5A3C2E1D0F9B7A5C3E1D0F9B7A5C3E1D0F9B7A5C3E1D0F9B7A5C3E1D0F9B7AB3",
]
DARTBOARD = "00007FFE40025FFA500A57EA542A55AA55AA542A57EA500A5FFA40027FFE0000"


def both(pattern):
    return [pattern, ~pattern]


# In dB over stripes of single columns, at the mirror angle and 5.5 GHz, from github.com/RISurfaces/Python_RIS.
FITTED = {  # medians of 13 logs
    "rows": (both(ROW % 2 == 0), 4.9),
    "chessboard": (both((ROW + COLUMN) % 2 == 0), 5.1),
    "off": ([ROW < 0], 3.0),
    "on": ([ROW >= 0], 6.7),
}
NOT_FITTED = {  # medians of 4 logs
    "left and right half": (both(COLUMN < 8), -1.1),
    "upper and lower half": (both(ROW < 8), -0.2),
    "dartboard": ([PANEL.pattern_from_hex("0x" + DARTBOARD)], 2.1),
    "random": ([PANEL.pattern_from_hex("0x" + digits) for digits in RANDOM], 2.7),
}
FAULTS = {"stuck_on": [[0, 1]], "wiring": ["transposed", "inverted"], "coupling_in_row": [0.2, -0.3]}


def truth_of(layout=PANEL, frequency_hz=CARRIER_HZ, **tables):
    return hidden_truth(open_bench(msgspec.convert(tables, SimSettings), layout, frequency_hz=frequency_hz))


def every_pattern(layout):
    return np.array(list(product(range(layout.states), repeat=layout.size))).reshape(-1, *layout.shape)


@pytest.mark.parametrize("distance_m", [1.5, 2.0, 2.5])
def test_the_default_panel_reads_as_public_logs_do(distance_m):
    def levels_db(seed):
        ends = {"tx": {"position_m": [-0.3, 0, distance_m]}, "rx": {"position_m": [0.3, 0, distance_m]}}
        truth = truth_of(frequency_hz=5.5e9, seed=seed, **ends)
        groups = [both(COLUMN % 2 == 0), *(patterns for patterns, _ in (FITTED | NOT_FITTED).values())]
        columns_db, *others_db = (amplitude_db(truth.channels(patterns)).mean() for patterns in groups)
        return np.array(others_db) - columns_db

    logged_db = [level_db for _, level_db in (FITTED | NOT_FITTED).values()]
    assert np.median([levels_db(seed) for seed in range(13)], axis=0) == pytest.approx(logged_db, abs=1.2)


def test_a_stated_channel_adds_the_coupling_of_each_unlike_pair_but_none_across_tiles():
    layout = PanelLayout(3, 2).tiled([TilePlace((-0.02, 0, 0)), TilePlace((0.02, 0, 0))])
    rng = np.random.default_rng(0)
    first, echo = rng.normal(0, 1e-3, (2, layout.size, 2))
    channel = {
        "static_path": [1e-3, 0],
        "element_responses": first.tolist(),
        "element_echoes": [{"delay_s": 40e-9, "responses": echo.tolist()}],
        "coupling_in_column": [0.1, 0.3],
        "coupling_in_row": [-0.2, 0],
    }
    truth, pattern = truth_of(layout, channel=channel), rng.random(layout.shape) < 0.5
    pattern[:, 2] = ~pattern[:, 1]
    responses = (first.view(complex) + echo.view(complex) * np.exp(-2j * np.pi * 3e6 * 40e-9)).reshape(layout.shape)
    in_column = (responses[1:] + responses[:-1])[pattern[1:] != pattern[:-1]].sum()
    in_row = (responses[:, 1::2] + responses[:, ::2])[pattern[:, 1::2] != pattern[:, ::2]].sum()
    expected = 1e-3 + (responses * np.where(pattern, 1, -1)).sum() + (0.1 + 0.3j) * in_column - 0.2 * in_row
    assert truth.channel(pattern, 3e6) == pytest.approx(expected, rel=1e-9)


def test_a_stated_channel_refuses_responses_that_do_not_fit():
    with pytest.raises(msgspec.ValidationError, match="give its element_responses too"):
        truth_of(channel={"coupling_in_row": [0.1, 0]})
    channel = {"element_responses": [[1, 0]] * 2, "element_echoes": [{"delay_s": 0, "responses": [[1, 0]]}]}
    with pytest.raises(InputError, match=r"element_echoes\[0\].responses has 1 entries"):
        truth_of(PanelLayout(1, 2), channel=channel)


@pytest.mark.parametrize("states", [2, 3, 8])
def test_a_uniform_panel_and_an_ideal_one_have_no_coupling(states):
    layout = PanelLayout(4, 4, states=states)
    mixed = np.random.default_rng(0).integers(states, size=layout.shape)

    def channel(pattern, *impairments, **panel):
        return hidden_truth(open_bench(settings_with(*impairments, panel=panel), layout)).channel(pattern)

    for state in range(states):
        assert channel(np.full(layout.shape, state), "coupling") == channel(np.full(layout.shape, state))
    assert channel(mixed, "coupling") != pytest.approx(channel(mixed), rel=0.02)
    assert channel(mixed, "coupling", reflection="ideal") == channel(mixed, reflection="ideal")


def test_coupling_follows_the_states_that_the_elements_take():
    pattern = np.random.default_rng(0).random(PANEL.shape) < 0.5
    taken = ~pattern.T
    taken[0, 1] = True
    sound = truth_of(panel={"coupling_in_row": FAULTS["coupling_in_row"]})
    assert truth_of(panel=FAULTS).channel(pattern) == sound.channel(taken)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("layout", [PanelLayout(3, 4), PanelLayout(3, 2, states=4), PanelLayout(1, 5, states=3)])
def test_the_truth_agrees_with_trying_every_pattern(layout, seed):
    truth = truth_of(layout, seed=seed, panel=FAULTS, switched_off=["direct_path"], room={"scatterers": seed})
    patterns, offsets_hz = every_pattern(layout), [5e6, -11e6]
    gains = truth.channels(patterns, offsets_hz)
    singly = [[truth.channel(pattern, offset_hz) for offset_hz in offsets_hz] for pattern in patterns[::97]]
    np.testing.assert_allclose(gains[::97], singly, rtol=1e-9)
    assert abs(truth.channel(truth.best_pattern(5e6), 5e6)) == pytest.approx(abs(gains[:, 0]).max(), rel=1e-9)

    in_state = (patterns[:, None] == np.arange(layout.states)[:, None, None]).reshape(len(patterns), -1)
    fitted = in_state @ np.linalg.lstsq(in_state.astype(float), gains[:, 0], rcond=1e-9)[0]
    static, responses = truth.state_model(5e6)
    np.testing.assert_allclose(static + in_state @ responses.ravel(), fitted, rtol=1e-7)
    assert np.sum(~responses.any(axis=0)) == 1  # the stuck cell


def test_no_change_of_one_element_improves_the_best_pattern_of_a_large_panel():
    layout = PanelLayout(12, 10, states=4)
    truth = truth_of(layout)
    best = truth.best_pattern()
    changed = [(best + step * np.eye(layout.size, dtype=int).reshape(-1, *layout.shape)) % 4 for step in (1, 2, 3)]
    assert np.abs(truth.channels(changed)).max() < abs(truth.channel(best))


def test_the_analyser_reads_the_coupled_panel():
    devices = open_bench(SimSettings().without("noise"))
    devices.panel.set_pattern(ROW % 2 == 0)
    assert devices.stage.s21([CARRIER_HZ])[0] == pytest.approx(hidden_truth(devices).channel(), rel=1e-9)


def test_the_truth_refuses_what_is_no_pattern_or_offset():
    with pytest.raises(InputError, match=r"give \(\.\.\., 16, 16\)"):
        truth_of().channels(np.zeros((3, 4), bool))
    with pytest.raises(InputError, match="finite hertz"):
        truth_of().channels(ROW < 0, [np.nan])
