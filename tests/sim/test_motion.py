"""Antennas that are carried through the room, against the theory of the Doppler shift."""

import numpy as np
import pytest

from firmware_interface.errors import InputError
from sim.motion import antenna_walk
from sim.settings import SimRadio
from tests.sim.benches import (
    PANEL,
    RATE_HZ,
    WAVELENGTH_M,
    db,
    line,
    line_hz,
    open_bench,
    open_named,
    power,
    settings_with,
)

TX = {"position_m": [-2, 0, 3], "antenna_gain_dbi": 0}
START_M = np.array([1.0, 0, 4])


def heard_at_one_second(devices, receiver=None, samples=40_000):
    devices.tx.transmit(np.full(16, 0.5))
    devices.clock.sleep(1 - devices.clock.now_s())
    capture = (receiver or devices.rx).capture(samples)
    return capture.iq, capture.time_s + samples / RATE_HZ / 2


def walker(velocity_m_per_s):
    return {
        "position_m": START_M.tolist(),
        "antenna_gain_dbi": 0,
        "waypoints_m": [(START_M + 2 * velocity_m_per_s).tolist()],
        "speed_m_per_s": float(np.linalg.norm(velocity_m_per_s)),
        "turn_s": 0,
    }


def doppler_hz(source_m, velocity_m_per_s, time_s):
    away_m = START_M + velocity_m_per_s * time_s - source_m
    return -velocity_m_per_s @ away_m / np.linalg.norm(away_m) / WAVELENGTH_M


@pytest.mark.parametrize("seed", range(3))
def test_a_path_is_a_clean_line_at_its_doppler_shift(seed):
    velocity = np.random.default_rng(seed).uniform(-1.5, 1.5, 3)
    iq, time_s = heard_at_one_second(open_bench(settings_with("direct_path", tx=TX, rx=walker(velocity)), None))
    shift_hz = doppler_hz(TX["position_m"], velocity, time_s)
    assert line_hz(iq) == pytest.approx(shift_hz, abs=0.05)
    assert db(1 - abs(line(iq.astype(complex), shift_hz / RATE_HZ)) ** 2 / power(iq)) < -50


def test_the_path_by_the_panel_has_the_shift_of_the_panels_direction():
    velocity, mirrored = START_M / 3, {"position_m": [-1, 0, 4]}
    iq, time_s = heard_at_one_second(open_bench(settings_with(tx=mirrored, rx=walker(velocity)), PANEL))
    assert line_hz(iq) == pytest.approx(doppler_hz(np.zeros(3), velocity, time_s), rel=0.005)


def test_a_named_receiver_walks_while_the_other_stands():
    velocity = np.array([1.0, 0, 0])
    settings = settings_with("direct_path", tx=TX, receivers={"eve": walker(velocity)})
    devices = open_named(settings, {"tx": {}}, {"rx": {}, "eve": {}}, None)
    iq, time_s = heard_at_one_second(devices, devices.receivers["eve"])
    assert line_hz(iq) == pytest.approx(doppler_hz(TX["position_m"], velocity, time_s), abs=0.05)
    assert line_hz(devices.rx.capture(40_000).iq) == pytest.approx(0, abs=1e-3)


def test_an_antenna_that_the_stage_moves_leaves_its_walk():
    devices = open_bench(settings_with("direct_path", tx=TX, rx=walker(np.array([1.0, 0, 0]))), None)
    devices.stage.move_antenna("rx", (0, 0, 2))
    assert line_hz(heard_at_one_second(devices)[0]) == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("repeats", [False, True])
def test_a_walk_starts_turns_and_ends_smoothly(repeats):
    radio = SimRadio(waypoints_m=((2, 0, 1), (2, 0, 1)), speed_m_per_s=2, walk_start_s=3, walk_repeats=repeats)
    walk = antenna_walk("rx", (0, 0, 1), radio)
    right_m = np.array([walk.at(time_s)[0] for time_s in np.arange(0, 9, 0.125)])
    assert not right_m[:25].any()
    assert abs(np.diff(right_m)).max() / 0.125 == pytest.approx(2)
    assert abs(np.diff(right_m, 2)).max() / 0.125**2 == pytest.approx((4 if repeats else 2) / radio.turn_s)
    assert walk.at(103.75)[0] == pytest.approx(1 if repeats else 2)


def test_a_walk_must_lead_somewhere_inside_the_room():
    with pytest.raises(InputError, match="waypoints_m of rx lead nowhere"):
        open_bench(settings_with(rx={"position_m": [0, 0, 2], "waypoints_m": [[0, 0, 2]]}))
    with pytest.raises(InputError, match=r"rx .*\[9.0, 0.0, 2.0\]"):
        open_bench(settings_with("walls", rx={"waypoints_m": [[9, 0, 2]]}, room={"walls_m": [[-3, 3]] * 3}))
