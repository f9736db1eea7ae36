"""The default method, against the true optimum of rooms it knows nothing about."""

import numpy as np
import pytest

from calibration.channel_fit import strongest_signs
from firmware_interface.layout import PanelLayout
from testbed.surface.rooms import Room
from testbed.surface.search import search_pattern
from tests.most_rooms import assert_holds_in_most_rooms

SMALL = PanelLayout(8, 8, 0.025, 0.025)
MISSED_DB = 1.5


def search(room, **options):
    result = search_pattern(room, room.layout, frequency_hz=room.frequency_hz, **options)
    assert room.calls == len(result.readings) <= result.settings.budget
    return result


@pytest.mark.parametrize(
    ("budget", "most_db", "kind"),
    [
        (64, 0.5, {}),
        (64, 0.5, {"distance_m": (0.4, 0.8)}),
        (64, 0.6, {"distance_m": (0.28, 0.33)}),
        (64, 0.2, {"static_db": (30, 30), "jitter_db": 0.01}),
        (64, 0.5, {"snr_db": 300, "jitter_db": 0}),
        (64, 0.5, {"static_db": (-40, -40)}),
        (64, 0.6, {"drift_db": 1}),
        (64, 0.6, {"glitch_chance": 0.04}),
        (64, 0.5, {"layout": PanelLayout(states=8)}),
        (96, 0.7, {"snr_db": 5}),
        (96, 0.5, {"layout": SMALL, "echo_db": 0}),
        (160, 0.3, {"layout": SMALL, "wiring": "shuffled"}),
        (48, 0.3, {"layout": PanelLayout(1, 32, 0.06, 0.06), "frequency_hz": 2.4e9, "distance_m": (5, 20)}),
        (48, 0.5, {"layout": PanelLayout(10, 7, 0.005, 0.005), "frequency_hz": 28e9}),
    ],
    ids=str,
)
def test_it_ends_close_to_the_optimum(budget, most_db, kind):
    def is_close(seed):
        room = Room(seed=seed, **kind)
        found = search(room, budget=budget, seed=seed)
        loss_db = room.loss_db(found.pattern)
        is_silent_miss = loss_db > MISSED_DB and found.converged
        return -3 if is_silent_miss else loss_db < most_db

    assert_holds_in_most_rooms(is_close)


def test_the_seed_fixes_the_result_and_the_unit_of_power_does_not_matter():
    def run(seed, unit):
        room = Room(layout=SMALL)
        result = search_pattern(lambda pattern: unit * room(pattern), SMALL, 5.53e9, budget=32, seed=seed)
        return [reading.pattern.tobytes() for reading in result.readings]

    assert run(0, 1.0) == run(0, 2.0**-200) == run(0, 2.0**200) != run(1, 1.0)


@pytest.mark.parametrize("first_method", ["channel-fit", "sample-mean"])
def test_it_follows_a_moved_receiver_in_24_readings(first_method):
    def follows(seed):
        earlier = search(Room(seed=seed, static_db=(0, 5)), method=first_method, budget=64)
        moved = Room(seed=seed, static_db=(0, 5), turn_deg=8)
        return moved.loss_db(search(moved, budget=24, start=earlier).pattern) < 1 < moved.loss_db(earlier.pattern) / 2

    assert_holds_in_most_rooms(follows)


def test_it_nulls():
    def nulls(seed):
        room = Room(seed=seed, static_db=(6, 6), snr_db=35)
        result = search(room, budget=128, minimise=True)
        assert result.left_db is None
        return room.gain_db(result.pattern) < -25 and result.gain_db < -20

    assert_holds_in_most_rooms(nulls)


@pytest.mark.parametrize(("group", "block"), [("column", (16, 1)), ("2x4", (2, 4)), ((3, 5), (3, 5))])
def test_it_finds_the_best_pattern_of_whole_blocks(group, block):
    row, column = np.indices((16, 16))
    labels = np.unique(row // block[0] * 16 + column // block[1], return_inverse=True)[1].ravel()

    def is_close(seed):
        room = Room(seed=seed, static_db=(3, 3))
        result = search(room, group=group, budget=80)
        for reading in result.readings:
            assert len(set(zip(labels, reading.pattern.ravel(), strict=True))) == labels.max() + 1
        weights = np.array([room.weights[labels == label].sum() for label in range(labels.max() + 1)])
        best = strongest_signs(room.static, weights)[labels] > 0
        return room.loss_db(result.pattern) - room.loss_db(best) < 0.5

    assert_holds_in_most_rooms(is_close)
