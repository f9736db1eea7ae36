import numpy as np
import pytest

from firmware_interface.errors import InputError
from firmware_interface.layout import SPEED_OF_LIGHT_M_S, BenchGeometry, PanelLayout
from firmware_interface.tiles import TilePlace
from testbed.surface import codebooks
from testbed.surface.codebooks import Codebook, far_field_codebook, near_field_codebook, signs

FREQUENCY_HZ = 5.53e9
ONE_BIT_LOSS_DB = 20 * np.log10(2 / np.pi)


def levels_db(codebook, channel):
    """Each beam's power relative to a panel with continuous phases."""
    return 20 * np.log10(abs(signs(codebook.patterns) @ channel) / len(channel) + 1e-9)


def line_of_sight(layout, *antennas_m):
    length_m = sum(np.linalg.norm(layout.element_positions_m() - antenna_m, axis=1) for antenna_m in antennas_m)
    return np.exp(-2j * np.pi * length_m * FREQUENCY_HZ / SPEED_OF_LIGHT_M_S)


@pytest.mark.parametrize("angle_deg", [110, 70])
def test_the_papers_best_codewords_at_the_receiver_and_its_mirror_image(angle_deg):
    levels = levels_db(codebooks.paper_codebook(), np.exp(1j * np.pi * np.arange(32) * np.cos(np.radians(angle_deg))))
    assert list(np.argsort(-levels)[:3]) == [5, 6, 4]
    assert levels[[5, 6, 4]] == pytest.approx([-3.78, -6.60, -10.50], abs=0.01)


def test_a_near_field_beam_loses_only_the_one_bit_loss_where_far_field_beams_lose_more():
    layout, bench = PanelLayout(), BenchGeometry((-0.4, 0.1, 0.6), (0.1, -0.1, 0.7))
    channel = line_of_sight(layout, bench.tx_m, bench.rx_m)
    near = levels_db(near_field_codebook(layout, FREQUENCY_HZ, bench), channel)
    assert near[:4].mean() == pytest.approx(ONE_BIT_LOSS_DB, abs=0.2)
    assert levels_db(far_field_codebook(layout, FREQUENCY_HZ), channel).max() < ONE_BIT_LOSS_DB - 3


def test_a_beams_phases_are_a_quarter_turn_apart():
    layout, bench = PanelLayout(), BenchGeometry((-1, 0, 1.7), (0.3, 0.2, 2))
    codebook = near_field_codebook(layout, FREQUENCY_HZ, bench, reach=(0, 0))
    gains = signs(codebook.patterns) @ line_of_sight(layout, bench.tx_m, bench.rx_m)
    assert abs(np.angle(gains[1:] / gains[:-1], deg=True)) == pytest.approx([90] * 3, abs=6)
    assert (codebook[0] == ~codebook[2]).all()


@pytest.mark.parametrize("shape", [(16, 16), (1, 32), (9, 1), (5, 12), (2, 2), (1, 1)])
def test_far_field_beams_leave_no_direction_unserved(shape):
    layout, rng = PanelLayout(*shape, 0.027, 0.02), np.random.default_rng(shape)
    codebook = far_field_codebook(layout, FREQUENCY_HZ, phases=4)
    for _ in range(30):
        antennas_m = np.column_stack([rng.uniform(-2000, 2000, (2, 2)), [1000, 1000]])
        assert levels_db(codebook, line_of_sight(layout, *antennas_m)).max() > ONE_BIT_LOSS_DB - 2.2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: far_field_codebook(PanelLayout(), 5.53), "in hertz"),
        (lambda: far_field_codebook(PanelLayout(), FREQUENCY_HZ, step=0), "step = 0"),
        (lambda: far_field_codebook(PanelLayout(), FREQUENCY_HZ, phases=0), "phases = 0"),
        (lambda: far_field_codebook(PanelLayout(256, 256), FREQUENCY_HZ), "smaller reach"),
        (lambda: Codebook(PanelLayout(), FREQUENCY_HZ, np.zeros((16, 16))), "count, rows, columns"),
        (lambda: Codebook(PanelLayout(), FREQUENCY_HZ, -np.ones((2, 16, 16))), "states > 0"),
    ],
)
def test_bad_input_is_refused_by_name(make, message):
    with pytest.raises(InputError, match=message):
        make()


FOLDED = [TilePlace((-0.18, 0, 0.06), (20, 0, 0)), TilePlace((0.18, 0, 0.06), (-20, 0, 0))]


def best_level_db(codebook, *antennas_m):
    layout = codebook.layout
    reflections = layout.state_reflections()[codebook.patterns.astype(int)].reshape(len(codebook), -1)
    return 20 * np.log10(abs(reflections @ line_of_sight(layout, *antennas_m)).max() / layout.size)


@pytest.mark.parametrize("states", [3, 4, 8])
@pytest.mark.parametrize("places", [[], [TilePlace((-0.15, 0, 0)), TilePlace((0.15, 0.02, 0), (0, 0, 180))]])
def test_far_field_beams_of_more_states_and_of_flat_tiles_serve_both_sides(states, places):
    layout, rng = PanelLayout(4, 8, 0.027, 0.027, states), np.random.default_rng(states)
    codebook = far_field_codebook(layout.tiled(places) if places else layout, FREQUENCY_HZ)
    for _ in range(20):
        antennas_m = np.column_stack([rng.uniform(-450, 450, (2, 2)), [1000, 1000]])
        assert best_level_db(codebook, *antennas_m) > 20 * np.log10(np.sinc(1 / states)) - 2.2


def test_turned_tiles_are_steered_around_the_receiver_and_have_no_far_field_codebook():
    layout, bench = PanelLayout(states=4).tiled(FOLDED), BenchGeometry((-0.7, 0, 1.2), (0.9, 0.2, 1.2))
    codebook, rng = near_field_codebook(layout, FREQUENCY_HZ, bench), np.random.default_rng(0)
    for rx_m in bench.rx_m + rng.uniform(-0.15, 0.15, (20, 3)):
        assert best_level_db(codebook, bench.tx_m, rx_m * np.linalg.norm(bench.rx_m) / np.linalg.norm(rx_m)) > -2.5
    with pytest.raises(InputError, match="not in one plane"):
        far_field_codebook(layout, FREQUENCY_HZ)


def test_a_codebooks_digest_tells_every_state_apart():
    layout = PanelLayout(1, 1, states=8)
    assert len({Codebook(layout, FREQUENCY_HZ, [[[state]]]).digest for state in range(8)}) == 8
