import json

import numpy as np
import pytest

import testbed
from firmware_interface.errors import InputError, MeasurementError
from firmware_interface.layout import PanelLayout
from sim.truth import hidden_truth
from testbed.rig import open_rig
from testbed.surface.rooms import Room
from testbed.surface.search import NoEffectError, load_search, search_pattern
from testbed.surface.search.on_rig import search_rig
from tests.most_rooms import assert_holds_in_most_rooms

TONES = np.linspace(-0.5, 0.5, 8)


def search(room, measure=None, **options):
    return search_pattern(measure or room, room.layout, room.frequency_hz, **{"budget": 16} | options)


def wideband(room, delay=3.0, phase_rad=0.0, stop_after=None):
    """Behind a cable whose delay makes the tones sum to nearly nothing."""

    def measure(pattern):
        if room.calls == stop_after:
            raise KeyboardInterrupt
        return room(pattern) * np.exp(1j * (phase_rad - 2 * np.pi * delay * TONES))

    return measure


def test_sixteen_patterns_come_within_half_a_decibel_under_coupling():
    def is_close(seed):
        room = Room("complex", seed, coupling=0.3, echo_db=-15)
        found = search(room)
        assert room.calls == 16
        return room.loss_db(found.pattern) < 0.5

    assert_holds_in_most_rooms(is_close)


def test_the_fit_has_the_true_phases_and_not_their_mirror_image():
    for seed in range(3):
        room = Room("complex", seed, static_db=10, echo_db=-20)
        weights, truth = search(room, budget=24).channel.weights.ravel(), room.weights / room.static * abs(room.static)
        assert np.linalg.norm(weights - truth) < 0.5 * np.linalg.norm(truth)


def test_tones_give_the_most_mean_power_when_the_static_path_has_another_delay():
    room = Room("complex", 1, static_db=20, echo_db=-20)
    through, past = (np.exp(-2j * np.pi * delay * TONES) for delay in (3.0, 1.7))

    def power(pattern):
        return np.mean(np.abs((room.field(pattern) - room.static) * through + room.static * past) ** 2)

    found = search(room, lambda pattern: (room(pattern) - room.static) * through + room.static * past, budget=24)
    beams = [(room.weights * np.exp(1j * turn)).real > 0 for turn in np.linspace(0, 2 * np.pi, 90)]
    assert found.tones == 8
    assert power(found.pattern) > 0.93 * max(map(power, beams))


@pytest.mark.parametrize("states", [3, 4, 8])
def test_more_states(states):
    def is_close(seed):
        room = Room("complex", seed, layout=PanelLayout(8, 8, states=states), echo_db=-15)
        return room.loss_db(search(room, budget=20).pattern) < 0.5

    assert_holds_in_most_rooms(is_close)


def test_a_null_in_blocks():
    def nulls(seed):
        room = Room("complex", seed, layout=PanelLayout(8, 8), coupling=0.3, static_db=5)
        null = search(room, budget=64, minimise=True, group="2x1")
        return abs(room.field(null.pattern)) ** 2 < 10 * room.noise_power

    assert_holds_in_most_rooms(nulls)


def test_a_start_from_an_earlier_search():
    def follows(seed):
        earlier, moved = search(Room("complex", seed), budget=24), Room("complex", seed, turn_deg=8)
        return moved.loss_db(search(moved, budget=12, start=earlier).pattern) < 0.7

    assert_holds_in_most_rooms(follows)


def test_a_method_of_the_users_gets_powers_or_batches_of_channels():
    def mine(measure, layout, frequency_hz, budget, rng):
        readings = measure.read(layout.random_patterns(rng, budget - 1))
        assert all(each.power == pytest.approx(np.mean(np.abs(each.channel) ** 2), abs=0) for each in readings)
        with pytest.raises(InputError, match="budget"):
            measure.read([readings[0].pattern] * 2)
        best = max(readings, key=lambda each: each.power)
        assert measure(best.pattern) == pytest.approx(best.power, rel=0.2, abs=0)
        return best.pattern

    room = Room("complex")
    assert len(search(room, wideband(room), method=mine).readings) == 16


def test_a_stopped_search_resumes_on_an_instrument_with_a_new_phase_and_delay(tmp_path):
    room = Room("complex", 3, echo_db=-15)
    with pytest.raises(KeyboardInterrupt) as stop:
        search(room, wideband(room, stop_after=9), budget=20, out=tmp_path)
    found = search(room, wideband(room, delay=1.2, phase_rad=2.0), budget=20, out=tmp_path)
    assert "resumed with 9 of 9" in found.summary()
    assert room.loss_db(found.pattern) < 0.5

    saved = load_search(tmp_path)
    assert np.array_equal([each.channel for each in saved.readings], [each.channel for each in found.readings])
    assert np.array_equal(saved.readings[8].channel, stop.value.search_result.readings[8].channel)
    assert saved.channel.power(found.pattern) == found.channel.power(found.pattern)


def test_powers_do_not_continue_complex_readings(tmp_path):
    room = Room("complex", 3)
    with pytest.raises(KeyboardInterrupt):
        search(room, wideband(room, stop_after=9), out=tmp_path)
    with pytest.warns(RuntimeWarning, match="0 of its 9"):
        search(room, lambda pattern: abs(room(pattern)) ** 2, out=tmp_path)
    assert load_search(tmp_path).tones == 0


def test_failed_readings_are_left_out_and_kept(tmp_path):
    failures = {1: np.nan, 3: complex(np.nan, 0), 7: complex(9.91e37, 0)}

    def is_close(seed):
        room, out = Room("complex", seed, echo_db=-15), tmp_path / str(seed)

        def measure(pattern):
            channel = room(pattern)
            return failures.get(room.calls, channel)

        with pytest.warns(RuntimeWarning, match="3 rejected"):
            found = search(room, measure, budget=24, out=out)
        assert [each.fault for each in load_search(out).readings] == [each.fault for each in found.readings]
        return room.loss_db(found.pattern) < 0.5

    assert_holds_in_most_rooms(is_close)


def test_bad_instruments_are_named():
    with pytest.raises(MeasurementError, match="phase does not hold"):
        search(Room("complex", phase_jitter_deg=180))
    room, rng = Room("complex"), np.random.default_rng(0)
    for noise in (0, 0.01):
        with pytest.raises(NoEffectError):
            search(room, lambda pattern, noise=noise: 1j + noise * complex(*rng.standard_normal(2)))
    with pytest.raises(InputError, match="leave out unit"):
        search(room, unit="db")
    with pytest.raises(InputError, match="the same every time"):
        search(room, lambda pattern: np.full(1 + room.calls % 2, room(pattern)))


def test_the_benchmark_has_rooms_with_complex_readings():
    table = testbed.benchmark_methods(["channel-fit", "random"], rooms=3, budgets=[16], families="complex", workers=1)
    ours, random = table.table()["median_db"]
    assert ours < 1 < random


def test_a_search_through_the_channel_meter_counts_all_that_the_panel_showed(monkeypatch):
    with open_rig("sim") as rig:
        shown, show = [], rig.panel._set_pattern
        monkeypatch.setattr(rig.panel, "_set_pattern", lambda pattern: (shown.append(pattern), show(pattern)))
        found, truth = search_rig(rig, readings="complex", budget=16), hidden_truth(rig)
        assert found.patterns_shown == len(shown) - 1 > len(found.readings) == 16  # less the one left on show
        best, power, plain = (abs(truth.channel(p)) ** 2 for p in (truth.best_pattern(), found.pattern, 0 * shown[0]))
        assert 10 * np.log10(best / power) < 0.5
        assert found.gain_db == pytest.approx(10 * np.log10(power / plain), abs=0.2)
        with pytest.raises(InputError, match='"power" or "complex"'):
            search_rig(rig, readings="phase")


def test_the_command_takes_complex_readings(cli, tmp_path):
    printed = json.loads(cli("search", "--readings", "complex", "--budget", 16, "--out", "found", "--json").stdout)
    assert printed["patterns_shown"] == load_search(tmp_path / "found").patterns_shown
    report = (tmp_path / printed["report"]).read_text()
    assert all(words in report for words in ("16 complex readings", f"showed {printed['patterns_shown']} patterns"))
