import itertools

import numpy as np
import pytest

from firmware_interface.errors import InputError
from firmware_interface.layout import BenchGeometry, PanelLayout, wavelength_m
from firmware_interface.tiles import TilePlace
from testbed import hidden_truth
from testbed.rig import load_rig, open_rig
from testbed.rig.found_pattern import FoundPattern, Origin, origin_of
from testbed.surface.named_patterns import pattern_on_rig, pattern_source, stated_pattern
from testbed.surface.pattern_files import keep_pattern_file, load_pattern_source, pattern_text

FREQUENCY_HZ = 5.53e9
BENCH = BenchGeometry((-1.0, 0.1, 1.7), (0.3, -0.2, 2.0))


def named(name, layout, bench=BENCH):
    return stated_pattern(pattern_source(str(name)), layout, bench, FREQUENCY_HZ, seed=0)


def field(layout, patterns, bench=BENCH):
    """Over that of continuous phases."""
    length_m = sum(np.linalg.norm(layout.element_positions_m() - at_m, axis=1) for at_m in (bench.tx_m, bench.rx_m))
    channel = np.exp(-2j * np.pi * length_m / wavelength_m(FREQUENCY_HZ))
    return abs(layout.state_reflections()[np.asarray(patterns, int).reshape(-1, layout.size)] @ channel) / layout.size


@pytest.mark.parametrize("states", range(2, 9))
def test_every_name_gives_a_pattern_of_the_panels_states(states):
    layout = PanelLayout(4, 32, states=states).tiled([TilePlace((0, up_m, 0)) for up_m in (-0.1, 0.1)])
    expected = {"plain": {0}, "all-on": {states - 1}, "state:1": {1}, "stripes:4": {0, states // 2}}
    for name, used in (expected | {key: set(range(states)) for key in ["random:3", "bench"]}).items():
        pattern = named(name, layout)
        assert (pattern.dtype, pattern.shape, set(pattern.flat)) == (layout.dtype, (8, 32), used)
        assert (named(layout.pattern_to_hex(pattern), layout) == pattern).all()
    with pytest.raises(InputError, match=f"from 0 to {states - 1}"):
        named(f"state:{states}", layout)


@pytest.mark.parametrize("states", [2, 3, 4, 8])
def test_focusing_turned_tiles_loses_only_what_rounding_the_phase_does(states):
    places = [TilePlace((-0.3, 0.1, 0.08), (25, 5, 90)), TilePlace((0.25, 0, -0.03), (-10, -8, 0))]
    layout = PanelLayout(states=states).tiled(places)
    assert field(layout, named("bench", layout)) == pytest.approx(np.sinc(1 / states), rel=0.04)


@pytest.mark.parametrize("states", [2, 3, 4])
def test_focusing_with_measured_reflections_is_the_best_of_all_patterns(states):
    rng = np.random.default_rng(states)
    for _ in range(5):
        layout = PanelLayout(2, 3, 0.03, 0.03, states, rng.uniform((-6, 0), (0, 360), (states, 2)))
        every = list(itertools.product(range(states), repeat=6))
        assert field(layout, named("bench", layout)) == pytest.approx(field(layout, every).max())


@pytest.mark.parametrize(
    ("text", "rows", "dtype"),
    [
        ("3,0,2\n0,1,7\n", [[3, 0, 2], [0, 1, 7]], np.int8),
        ("Beam 3 of 4\n302\n017", [[3, 0, 2], [0, 1, 7]], np.int8),
        ("3.0e+00 2.0e+00\n2.0e+00 2.0e+00\n", [[3, 2], [2, 2]], np.int8),
        ("2 2 2\n0 1 1\n", [[2, 2, 2], [0, 1, 1]], np.int8),
        ("0,1,2\n0,1,2\n", [[0, 1, 2]] * 2, np.int8),
        ("# State numbers\n0,1,2\n0,1,1\n", [[0, 1, 2], [0, 1, 1]], np.int8),
        ("# state numbers\n1,0\n", [[1, 0]], np.int8),
        ("1,2,3\n1,0,0\n0,1,1\n", [[1, 0, 0], [0, 1, 1]], bool),
        ("2 3\n1 0 0\n0 1 1\n", [[1, 0, 0], [0, 1, 1]], bool),
        (",".join(map(str, range(10))) + "\n" + "0,3," * 5, [[0, 3] * 5], np.int8),
    ],
)
def test_files_with_more_states_are_told_from_one_bit_files_with_headings(tmp_path, text, rows, dtype):
    (tmp_path / "pattern.csv").write_text(text)
    pattern = load_pattern_source(tmp_path / "pattern.csv")
    assert (pattern.tolist(), pattern.dtype) == (rows, dtype)


@pytest.mark.parametrize(
    ("text", "states", "message"),
    [
        ("1,0,0\n0,1,1\n", 4, "write 2 for ON"),
        ("1,0,0\n0,2,1\n", 2, "2 in row 2, column 2"),
        ("3,0,0\n0,4,1\n", 4, "only the states 0 to 3"),
        ("3,2,2\n2,x,3\n", 4, "line 2, has 'x'"),
    ],
)
def test_a_file_for_other_states_is_refused(tmp_path, text, states, message):
    (tmp_path / "pattern.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        named(tmp_path / "pattern.csv", PanelLayout(2, 3, states=states))


def test_any_kept_pattern_is_read_back_as_it_was(tmp_path):
    rng = np.random.default_rng(0)
    for trial in range(200):
        layout = PanelLayout(*rng.integers(1, 5, 2), states=rng.integers(2, 9))
        pattern = layout.check_pattern(rng.integers(rng.integers(1, layout.states + 1), size=layout.shape))
        if trial % 2:
            pattern = FoundPattern.of(pattern, Origin(layout, FREQUENCY_HZ, "straight"))
        keep_pattern_file(tmp_path / f"{trial}.csv", pattern)
        back = load_pattern_source(tmp_path / f"{trial}.csv")
        assert (back.dtype, back.tolist(), origin_of(back)) == (pattern.dtype, pattern.tolist(), origin_of(pattern))
        assert pattern_text(back) == pattern_text(pattern)


def test_two_bits_focus_3_db_better_in_the_simulator_and_a_rig_without_a_panel_refuses():
    def focused_db(states):
        keys = {"panel.states": states, "sim.panel.reflection": "ideal"}
        with open_rig(load_rig("sim").with_keys(keys)) as rig:
            pattern = pattern_on_rig("bench", rig, seed=0)
            return 20 * np.log10(abs(np.choose(pattern, hidden_truth(rig).state_model()[1]).sum()))

    assert focused_db(4) - focused_db(2) == pytest.approx(3.0, abs=0.5)
    with (
        open_rig(load_rig("sim").with_keys({"panel": {"device": "none"}})) as rig,
        pytest.raises(InputError, match="panel"),
    ):
        pattern_on_rig("plain", rig, seed=0)
