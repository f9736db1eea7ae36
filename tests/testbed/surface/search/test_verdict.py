"""The stated gain, and each kind of bad reading."""

from itertools import count

import numpy as np
import pytest

from firmware_interface.errors import InputError, MeasurementError
from firmware_interface.layout import PanelLayout
from testbed.surface.rooms import Room
from testbed.surface.search import METHODS, NoEffectError, search_pattern
from testbed.surface.search.recording_meter import RecordingMeter
from testbed.surface.search.verdict import measure_gain, verify

SMALL = PanelLayout(8, 8, 0.025, 0.025)


@pytest.mark.parametrize("pairs", [2, 3, 8])
@pytest.mark.parametrize(
    ("found", "plain", "jitter_db", "drift_db"),
    [(300, 20, 0.05, 0), (1e4, 1e4, 0.3, 0), (30, 1, 0, 0), (0, 30, 0, 0), (1e4, 1e3, 0.02, 0.05)],
    ids=["clear", "jitter", "weak plain", "null in noise", "drift"],
)
def test_the_interval_covers_the_true_gain(pairs, found, plain, jitter_db, drift_db):
    """Amplitudes are in units of the noise. 92% is 2.7 standard errors below 95% in 400 trials."""
    rng, clock = np.random.default_rng(0), count()

    def measure(pattern):
        field = (found if pattern.any() else plain) + complex(*rng.standard_normal(2)) / np.sqrt(2)
        return abs(field) ** 2 * 10 ** (
            (jitter_db * rng.standard_normal() + drift_db * (next(clock) % (2 * pairs))) / 10
        )

    covered = 0
    for _ in range(400):
        meter = RecordingMeter(measure, 2 * pairs, 2 * pairs, np.inf, lambda reading: None)
        verify(meter, np.ones((1, 1), bool))
        gain = measure_gain(meter.readings)
        covered += abs(gain.db - 10 * np.log10((found**2 + 1) / (plain**2 + 1))) <= gain.uncertainty_db
    assert covered >= 0.92 * 400


def test_the_gain_is_free_of_the_winners_luck():
    errors_db = []
    for seed in range(100):
        room = Room(seed=seed, layout=SMALL, jitter_db=2, static_db=(10, 10))
        result = search_pattern(room, SMALL, 5.53e9, method="random", check_unit=False)
        errors_db.append(result.gain_db - room.gain_db(result.pattern))
    assert abs(np.mean(errors_db)) < 0.7  # four standard errors, where the highest reading is about 3 dB lucky


def test_an_instrument_that_rounds_does_not_claim_exactness():
    room = Room(layout=SMALL, snr_db=60, jitter_db=0)
    result = search_pattern(lambda pattern: 10 ** (round(10 * np.log10(room(pattern))) / 10), SMALL, 5.53e9)
    assert result.gain_uncertainty_db >= 0.99
    assert abs(result.gain_db - room.gain_db(result.pattern)) < result.gain_uncertainty_db
    assert room.loss_db(result.pattern) < 1


DEAD_PANELS = {
    "steady": lambda rng, n: 1 + 0.01 * rng.standard_normal(),
    "drifting": lambda rng, n: (1 + 0.002 * rng.standard_normal()) * 10 ** (n / 640),
    "rounded": lambda rng, n: 10 ** (round(0.03 * rng.standard_normal(), 1) / 10),
    "constant": lambda rng, n: 2e-9,
    "zero": lambda rng, n: 0,
    "noise alone": lambda rng, n: rng.exponential(),
}


@pytest.mark.parametrize(
    ("kind", "method"), [*((kind, "channel-fit") for kind in DEAD_PANELS), *(("steady", name) for name in METHODS[1:])]
)
def test_a_panel_with_no_effect_is_diagnosed(kind, method):
    rng, clock = np.random.default_rng(0), count()
    with pytest.raises(NoEffectError, match="no effect") as caught:
        search_pattern(lambda pattern: DEAD_PANELS[kind](rng, next(clock)), SMALL, 5.53e9, method=method)
    assert caught.value.search_result.gain is None
    with pytest.raises(MeasurementError, match="states no gain"):
        _ = caught.value.search_result.gain_db


def test_a_plain_reflector_that_is_already_best_is_not_taken_for_a_dead_panel():
    rng = np.random.default_rng(0)

    def measure(pattern):
        return abs(10 + (1 - 2.0 * pattern).sum()) ** 2 * 10 ** (0.03 * rng.standard_normal())

    assert abs(search_pattern(measure, SMALL, 5.53e9).gain_db) < 1


@pytest.mark.parametrize(
    ("bad", "fault"), [(np.nan, "not finite"), (np.inf, "not finite"), (-1, "negative"), (1e9, "clipped")]
)
@pytest.mark.parametrize("method", ["channel-fit", "greedy", "sample-mean"])
def test_bad_readings_are_reported_and_not_used(bad, fault, method):
    room = Room(layout=SMALL, static_db=(10, 10))

    def measure(pattern):
        power = room(pattern)
        return bad if room.calls % 10 == 1 else power

    with pytest.warns(RuntimeWarning, match=f"7 rejected: {fault}"):
        result = search_pattern(measure, SMALL, 5.53e9, method=method, clip_power=1e8)
    assert [reading.fault for reading in result.readings[::10]] == [fault] * 7
    assert room.calls == 64
    assert result.gain_db == pytest.approx(room.gain_db(result.pattern), abs=0.3)
    assert room.loss_db(result.pattern) < (0.5 if method == "channel-fit" else 5)


@pytest.mark.parametrize("code", [9.91e37, np.float32(9.9e37), abs(9.91e37 + 0j) ** 2, np.ma.masked])
def test_an_instruments_code_for_no_reading_is_not_a_power(code):
    room = Room(layout=SMALL, static_db=(10, 10))

    def measure(pattern):
        power = np.array([[room(pattern)]], np.float32)
        return code if room.calls == 19 else power  # one of those that give the gain

    with pytest.warns(RuntimeWarning, match="connected and triggers.*1 rejected: not finite"):
        result = search_pattern(measure, SMALL, 5.53e9, method="row-column", budget=24)
    assert result.gain_db == pytest.approx(room.gain_db(result.pattern), abs=0.5)


def test_decibels_stop_the_search_at_once():
    with pytest.raises(MeasurementError, match=r"4 of 4 readings.*10 \*\* \(x / 10\)"):
        search_pattern(lambda pattern: -43.2, SMALL, 5.53e9)


@pytest.mark.parametrize("method", ["channel-fit", "near-field"])
def test_positive_decibels_state_no_gain_and_linear_powers_of_their_size_do(method):
    room = Room(layout=SMALL, static_db=(6, 6))
    with pytest.raises(MeasurementError, match=r"as decibels do.*10 \*\* \(x / 10\)") as caught:
        search_pattern(
            lambda pattern: 40 + 10 * np.log10(room(pattern) / abs(room.static) ** 2), SMALL, 5.53e9, method=method
        )
    assert caught.value.search_result.gain is None
    room = Room(layout=SMALL, static_db=(28, 28))
    result = search_pattern(lambda pattern: 40 * room(pattern) / abs(room.static) ** 2, SMALL, 5.53e9, method=method)
    assert result.gain_db == pytest.approx(room.gain_db(result.pattern), abs=0.2)


def test_a_meter_that_saturates_silently_is_caught():
    room = Room(layout=SMALL, static_db=(0, 0))
    ceiling = 9 * abs(room.static) ** 2
    with pytest.raises(MeasurementError, match="clipped"):
        search_pattern(lambda pattern: min(room(pattern), ceiling), SMALL, 5.53e9)


@pytest.mark.parametrize("value", [None, [[1j, 1j], [1j, 1j]], "3.0", [1.0, 2.0], True, (1.0, [2.0, 3.0])])
def test_a_reading_that_is_not_a_power_is_refused(value):
    with pytest.raises(InputError, match="one real number"):
        search_pattern(lambda pattern: value, SMALL, 5.53e9)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"budget": 9}, "from 10"),
        ({"budget": 64.5}, "whole number"),
        ({"budget": 70_000}, "fewer readings"),
        ({"method": "best"}, "channel-fit, far-field"),
        ({"frequency_hz": 5.53}, "in hertz"),
        ({"frequency_hz": np.nan}, "in hertz"),
        ({"layout": (8, 8)}, "PanelLayout"),
        ({"layout": PanelLayout(128, 64)}, "at most 4096 elements"),
        ({"group": "9x1"}, "fits the 8 x 8 panel"),
        ({"group": "diagonal"}, "'column'"),
        ({"seed": -1}, "seed"),
        ({"clip_power": -30}, "linear power"),
        ({"start": "nowhere"}, "no file nowhere"),
        ({"start": np.zeros((8, 8))}, "earlier search"),
    ],
    ids=str,
)
def test_a_bad_request_is_refused_before_any_reading(change, words, tmp_path):
    room = Room(layout=SMALL)
    with pytest.raises(InputError, match=words):
        search_pattern(room, **{"layout": SMALL, "frequency_hz": 5.53e9, "out": tmp_path / "out", **change})
    assert room.calls == 0
    assert not (tmp_path / "out").exists()


def test_greedy_steps_lost_in_noise_are_not_taken_for_a_dead_panel():
    rng = np.random.default_rng(0)

    def measure(pattern):
        return abs(40 + (1 - 2.0 * pattern).sum()) ** 2 * 10 ** (0.01 * rng.standard_normal())

    assert abs(search_pattern(measure, PanelLayout(), 5.53e9, method="greedy").gain_db) < 0.5


def test_one_burst_on_a_silent_link_gives_no_gain():
    clock = count()
    with pytest.raises(NoEffectError):
        search_pattern(lambda pattern: float(next(clock) == 3), SMALL, 5.53e9)


def test_a_null_in_noise_is_not_taken_for_a_dead_panel_but_a_steady_link_is():
    for seed in range(4):
        assert search_pattern(Room(seed=seed, layout=SMALL, snr_db=12), SMALL, 5.53e9, minimise=True).gain is not None
    rng = np.random.default_rng(0)
    with pytest.raises(NoEffectError):
        search_pattern(lambda pattern: 1 + 0.01 * rng.standard_normal(), SMALL, 5.53e9, minimise=True)
