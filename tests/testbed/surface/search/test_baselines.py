import numpy as np
import pytest

from firmware_interface.layout import SPEED_OF_LIGHT_M_S, BenchGeometry, PanelLayout
from testbed.surface.rooms import Room
from testbed.surface.search import METHODS, search_pattern

SMALL = PanelLayout(6, 6, 0.025, 0.025)
CLEAN = {"snr_db": 300, "jitter_db": 0}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("layout", [PanelLayout(1, 1), PanelLayout(1, 9), PanelLayout(5, 3)], ids=str)
@pytest.mark.parametrize("minimise", [False, True])
def test_every_method_keeps_to_the_budget_on_any_panel(method, layout, minimise):
    room = Room(seed=3, layout=layout, dead_share=0, **CLEAN)
    result = search_pattern(room, layout, 5.53e9, budget=17, method=method, minimise=minimise)
    assert room.calls == len(result.readings) <= 17
    assert (result.pattern.shape, result.pattern.dtype) == (layout.shape, bool)
    assert result.gain_db == pytest.approx(room.gain_db(result.pattern), abs=1e-6)


@pytest.mark.parametrize("method", ["far-field", "near-field", "greedy", "row-column", "random"])
@pytest.mark.parametrize("minimise", [False, True])
def test_these_return_their_best_reading_and_respect_columns(method, minimise):
    room = Room(layout=SMALL, **CLEAN)
    result = search_pattern(room, SMALL, 5.53e9, method=method, minimise=minimise, group="column")
    best = (min if minimise else max)(reading.power for reading in result.readings if reading.stage == "search")
    assert room(result.pattern) == pytest.approx(best, rel=1e-9, abs=0)
    assert all((reading.pattern == reading.pattern[0]).all() for reading in result.readings)


@pytest.mark.parametrize(("method", "budget"), [("greedy", 128), ("sample-mean", 2000)])
def test_these_converge_when_the_static_path_is_strong(method, budget):
    room = Room(layout=SMALL, static_db=(20, 20), **CLEAN)
    assert room.loss_db(search_pattern(room, SMALL, 5.53e9, budget=budget, method=method).pattern) < 0.15


def test_focused_codebooks_beat_plane_waves_close_to_the_panel():
    layout, bench = PanelLayout(), BenchGeometry((-0.3, 0, 0.6), (0.05, 0, 0.6))
    path_m = sum(np.linalg.norm(layout.element_positions_m() - end_m, axis=1) for end_m in (bench.tx_m, bench.rx_m))
    weights = np.exp(-2j * np.pi * path_m * 5.53e9 / SPEED_OF_LIGHT_M_S)

    def measure(pattern):
        return abs(weights @ (2.0 * pattern.ravel() - 1)) ** 2

    def loss_db(**options):
        found = search_pattern(measure, layout, 5.53e9, budget=200, **options).pattern
        return 10 * np.log10((256 * 2 / np.pi) ** 2 / measure(found))

    assert loss_db(method="near-field", bench=bench) < 0.3
    assert loss_db(method="near-field") < loss_db(method="far-field") - 1


def test_greedy_starts_from_an_earlier_result():
    earlier = search_pattern(Room(layout=SMALL), SMALL, 5.53e9, method="random")
    result = search_pattern(Room(layout=SMALL), SMALL, 5.53e9, method="greedy", start=earlier)
    assert np.array_equal(result.readings[0].pattern, earlier.pattern)
