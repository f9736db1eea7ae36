from itertools import product

import numpy as np
import pytest

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout, wavelength_m
from testbed.surface.rooms import FAMILIES, Room, RoomFamily, room_family


@pytest.mark.parametrize("layout", [PanelLayout(4, 2), PanelLayout(1, 5), PanelLayout(3, 2, states=3)], ids=str)
@pytest.mark.parametrize("coupling", [0, 0.3, 2])
def test_the_optimum_equals_exhaustive_search(layout, coupling):
    every = list(product(range(layout.states), repeat=layout.size))
    for seed in range(4):
        room = Room(seed=seed, layout=layout, coupling=coupling)
        assert room.best_power == pytest.approx(max(abs(room.field(p)) ** 2 for p in every), rel=3e-5, abs=0)


def test_the_noise_is_as_stated():
    room = Room(snr_db=10, jitter_db=0)
    fields = [room.field(pattern) for pattern in room.layout.random_patterns(np.random.default_rng(0), 2000)]
    assert np.var(fields) / room.noise_power == pytest.approx(10, rel=0.1)
    amplitudes = np.sqrt([room(room.best_pattern) for _ in range(2000)])
    assert amplitudes.var() == pytest.approx(room.noise_power / 2, rel=0.1, abs=0)


def test_a_surveyed_room_tells_positions_that_aim_a_beam():
    room = Room("surveyed", echo_db=-40, static_db=-40)
    ends_m = (room.bench.tx_m, room.bench.rx_m)
    path_m = sum(np.linalg.norm(room.layout.element_positions_m() - end_m, axis=1) for end_m in ends_m)
    assert room.loss_db(np.cos(2 * np.pi * path_m / wavelength_m(room.frequency_hz)) > 0) < 2
    assert Room().bench is None


def test_a_channel_of_the_users_takes_the_place_of_ours():
    room = Room(channel=lambda layout, frequency_hz, rng: np.eye(16), dead_share=0)
    assert np.array_equal(room.weights != 0, np.eye(16).ravel())
    with pytest.raises(InputError, match=r"shape \(16, 16\)"):
        Room(channel=lambda layout, frequency_hz, rng: np.eye(3))


@pytest.mark.parametrize(
    "keys", [{"distance_m": (5, 1)}, {"snr_db": np.nan}, {"dead_share": 3}, {"wiring": "x"}, {"snr": 1}]
)
def test_a_bad_setting_is_named(keys):
    with pytest.raises(InputError, match=next(iter(keys))):
        room_family(**keys)


def test_the_families_differ_and_are_all_documented():
    assert FAMILIES["ordinary"] == RoomFamily() and len(set(FAMILIES.values())) == len(FAMILIES)
    assert all(name in room_family.__doc__ for name in FAMILIES)


@pytest.mark.parametrize("turn_deg", [180, -150, np.nan])
def test_a_receiver_is_not_turned_to_behind_the_panel(turn_deg):
    with pytest.raises(InputError, match="turn_deg"):
        Room(turn_deg=turn_deg)
