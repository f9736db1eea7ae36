import msgspec
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout, check_same_panel
from firmware_interface.tiles import TilePlace

PAIR = [TilePlace((-0.18, 0, 0)), TilePlace((0.18, 0, 0))]


def random_panel(rng):
    return PanelLayout(*rng.integers(1, 8, 2), *rng.uniform(0.005, 0.03, 2), states=rng.integers(2, 9))


def random_places(rng):
    """Each in a cell of its own, half a metre wide, and turned any way."""
    cells = rng.permutation(list(np.ndindex(3, 3, 2)))[: rng.integers(1, 7)]
    return [TilePlace(0.5 * cell + rng.uniform(-0.05, 0.05, 3), rng.uniform(-180, 180, 3)) for cell in cells]


def test_a_one_bit_panel_is_stored_and_drawn_as_it_always_was():
    layout = PanelLayout()
    assert msgspec.json.encode(layout) == b'{"rows":16,"columns":16,"pitch_x_m":0.02,"pitch_y_m":0.013}'
    pattern = layout.random_pattern(np.random.default_rng(3))
    assert pattern.dtype == bool and (pattern == (np.random.default_rng(3).random((16, 16)) < 0.5)).all()


@pytest.mark.parametrize(
    ("states", "pattern", "text"),
    [(2, [[1, 0, 0], [1, 1, 1]], "0x9C"), (4, [[3, 0, 1], [2, 2, 1]], "0xC69"), (5, [[4, 0, 1], [2, 3, 4]], "0x80A70")],
)
def test_hex_worked_by_hand(states, pattern, text):
    layout = PanelLayout(2, 3, states=states)
    assert layout.pattern_to_hex(layout.check_pattern(pattern)) == text


def test_any_pattern_and_layout_come_back_from_their_stored_form():
    rng = np.random.default_rng(0)
    for trial in range(200):
        layout = random_panel(rng).tiled(random_places(rng)) if trial % 2 else random_panel(rng)
        pattern = layout.random_pattern(rng)
        back = layout.pattern_from_hex(layout.pattern_to_hex(pattern).lower())
        assert back.dtype == pattern.dtype == layout.dtype and (back == pattern).all()
        stored = msgspec.json.encode(layout)
        assert msgspec.json.decode(stored, type=PanelLayout) == layout


@pytest.mark.parametrize("states", range(2, 9))
def test_random_states_are_equally_likely_and_nominal_ones_equally_spaced(states):
    layout = PanelLayout(states=states)
    shares = np.bincount(layout.random_patterns(np.random.default_rng(0), 100).ravel()) / 25_600
    assert shares == pytest.approx([1 / states] * states, abs=0.01)
    assert layout.state_reflections() == pytest.approx([-np.exp(2j * np.pi * k / states) for k in range(states)])


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ([[0, 3]], "0 to 2"),
        ([[0, -1]], "0 to 2"),
        ([[0, 256]], "0 to 2"),
        ([[0.5, 1]], "0 to 2"),
        ([[True, False]], "ambiguous"),
    ],
)
def test_a_value_that_is_no_state_is_refused(pattern, message):
    with pytest.raises(InputError, match=message):
        PanelLayout(1, 2, states=3).check_pattern(pattern)


def test_hex_of_a_state_that_the_panel_lacks_is_refused():
    with pytest.raises(InputError, match="0 to 2"):
        PanelLayout(1, 2, states=3).pattern_from_hex("0x7")


def test_every_tiles_elements_are_where_scipy_turns_them():
    rng = np.random.default_rng(1)
    for _ in range(100):
        panel, places = random_panel(rng), random_places(rng)
        surface = panel.tiled(places)
        positions_m = surface.element_positions_m().reshape(*surface.shape, 3)
        normals = surface.element_normals().reshape(*surface.shape, 3)
        covered = np.zeros(surface.shape, int)
        for place, block in zip(places, surface.tile_blocks(), strict=True):
            turn = Rotation.from_euler("YXZ", place.rotation_deg, degrees=True)
            assert np.allclose(
                positions_m[block].reshape(-1, 3), turn.apply(panel.element_positions_m()) + place.position_m
            )
            assert np.allclose(normals[block], turn.apply([0, 0, 1]))
            covered[block] += 1
        assert (covered == 1).all() and surface.tile_layout == panel
        shuffled = panel.tiled([places[index] for index in rng.permutation(len(places))])
        assert (shuffled.element_positions_m() == surface.element_positions_m()).all()


def test_tiles_that_touch_are_one_large_panel():
    rng = np.random.default_rng(2)
    for _ in range(30):
        panel, (down, across) = random_panel(rng), rng.integers(1, 5, 2)
        centres_m = PanelLayout(down, across, *panel.aperture_m()).element_positions_m()
        surface = panel.tiled([TilePlace(centre_m) for centre_m in rng.permutation(centres_m)])
        whole = PanelLayout(down * panel.rows, across * panel.columns, panel.pitch_x_m, panel.pitch_y_m)
        assert np.allclose(surface.element_positions_m(), whole.element_positions_m())
        assert surface.aperture_m() == pytest.approx(whole.aperture_m())


@pytest.mark.parametrize("spacing_m", [0.21, 0.247, 0.312, 0.52])
def test_rows_of_tiles_stay_rows_at_any_spacing_and_with_tape_error(spacing_m):
    errors_m = np.random.default_rng(0).uniform(-0.001, 0.001, (3, 2))
    places = [
        TilePlace((0.36 * column, errors_m[row, column] - spacing_m * row, 0)) for row, column in np.ndindex(3, 2)
    ]
    assert [(tile.first_row, tile.first_column) for tile in PanelLayout().tiled(places).tiles] == [
        (16 * row, 16 * column) for row, column in np.ndindex(3, 2)
    ]


@pytest.mark.parametrize(
    ("other", "overlaps"),
    [
        (TilePlace((0, 0, 0)), True),
        (TilePlace((0.31, 0.2, 0.001)), True),
        (TilePlace((0.319, 0, 0)), False),
        (TilePlace((0, 0.208, 0)), False),
        (TilePlace((0, 0.25, 0), (0, 0, 90)), True),
        (TilePlace((0.27, 0, 0), (0, 0, 90)), False),
        (TilePlace((0.1, 0, 0), (90, 0, 0)), True),
        (TilePlace((0.16, 0, 0.16), (-90, 0, 0)), False),
        (TilePlace((0, 0, -0.01), (180, 0, 0)), False),
    ],
)
def test_tiles_may_touch_but_not_overlap(other, overlaps):
    places = [TilePlace((0, 0, 0)), other]
    if overlaps:
        with pytest.raises(InputError, match="tiles 1 and 2 overlap"):
            PanelLayout().tiled(places)
    else:
        assert PanelLayout().tiled(places).size == 512


def test_equal_numbers_of_any_type_give_one_stored_layout():
    def stored(kind):
        panel = PanelLayout(reflections=kind([[-5, 0], [-2, 180]]))
        surface = panel.tiled([TilePlace(kind([right, 0, 0]), kind([10, 0, 0])) for right in (-1, 1)])
        return msgspec.json.encode(surface), hash(surface)

    assert stored(list) == stored(np.float32) == stored(np.int16) == stored(np.array)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: PanelLayout(states=9), "from 2 to 8"),
        (lambda: PanelLayout(states=4, reflections=[[0, 0], [0, 180]]), "each of the 4 states"),
        (lambda: PanelLayout(reflections=[[0, 0], [0]]), "each of the 2 states"),
        (lambda: PanelLayout(reflections=[1, -1 + 0j]), "dB, degrees"),
        (lambda: PanelLayout(reflections=[[0, -1], [180, -2]]), "in that order"),
        (lambda: PanelLayout(reflections=[[0, 0], [0, 360]]), "all the same"),
        (lambda: TilePlace((0, 0)), "three finite numbers"),
        (lambda: TilePlace((0, 0, 0), ("a", 0, 0)), "three finite numbers"),
        (lambda: TilePlace((0, np.nan, 0)), "three finite numbers"),
        (lambda: PanelLayout().tiled([]), "1 to 64"),
        (lambda: PanelLayout().tiled([(0, 0, 0)]), "TilePlace"),
        (lambda: PanelLayout(tiles=PAIR), "tiled"),
        (lambda: PanelLayout().tiled(PAIR).tiled(PAIR), "already has tiles"),
        (lambda: PanelLayout(256, 256, 1e-3, 1e-3).tiled(PAIR), "at most 65536"),
    ],
)
def test_bad_input_is_refused_by_name(make, message):
    with pytest.raises(InputError, match=message):
        make()


@pytest.mark.parametrize(
    "damage", [{"first_column": 0}, {"first_column": -16}, {"first_column": 15}, {"first_column": 32}, {"first_row": 8}]
)
def test_a_stored_layout_whose_blocks_do_not_fit_is_refused(damage):
    table = msgspec.to_builtins(PanelLayout().tiled(PAIR))
    table["tiles"][1].update(damage)
    with pytest.raises(msgspec.ValidationError, match="do not fill"):
        msgspec.convert(table, PanelLayout)


def test_a_surface_is_the_same_while_its_tiles_stay_where_they_are():
    surface = PanelLayout().tiled(PAIR)
    check_same_panel(surface, PanelLayout().tiled([TilePlace((0.1805, 0, 0), (360, 0, 0)), PAIR[0]]), "it")
    for moved in (TilePlace((0.18, 0, 0.005)), TilePlace((0.18, 0, 0), (0, 1, 0))):
        with pytest.raises(InputError, match="which is now at"):
            check_same_panel(surface, PanelLayout().tiled([PAIR[0], moved]), "it")
    for other in (PanelLayout(16, 32), PanelLayout(states=4).tiled(PAIR)):
        with pytest.raises(InputError, match="another panel"):
            check_same_panel(surface, other, "it")
