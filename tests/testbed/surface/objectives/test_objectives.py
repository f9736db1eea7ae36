"""Objectives of several receivers or tones: their formulas, the solver, and whole searches."""

import itertools
import warnings

import numpy as np
import pytest

import testbed
from calibration.channel_fit.coupling import CoupledGrid
from calibration.channel_fit.states import state_factors
from firmware_interface.errors import InputError, MeasurementError
from testbed.surface.objectives.components import components_for
from testbed.surface.objectives.named import objective_named
from testbed.surface.objectives.scoring import Scoring
from testbed.surface.objectives.solver import Climber, best_blends
from testbed.surface.rooms import Room
from testbed.surface.search.report import write_search_report
from tests.most_rooms import assert_holds_in_most_rooms

FREQUENCY_HZ = 5.53e9
PANEL = testbed.PanelLayout(6, 8, 0.025, 0.025)


class Receivers:
    """Plane waves towards each receiver, scaled so that a random pattern reflects unit power."""

    def __init__(self, tilts=(0.5, -0.2), layout=PANEL, noise=0.02):
        phases = 2 * np.pi / 0.0542 * np.outer(tilts, layout.element_positions_m()[:, 0])
        self.weights, self.layout = np.exp(1j * phases) / np.sqrt(layout.size), layout
        self.rng, self.noise, self.gains, self.calls = np.random.default_rng(0), noise, np.ones(len(tilts)), 0

    def fields(self, pattern):
        return 1.5 + self.weights @ state_factors(self.layout)[np.ravel(pattern).astype(int)]

    def __call__(self, pattern):
        self.calls += 1
        noise = self.rng.normal(0, self.noise, 2 * len(self.gains)).view(complex)
        return self.gains * abs(self.fields(pattern) + noise) ** 2


def search(measure, objective="weakest", layout=PANEL, **options):
    return testbed.search_pattern(measure, layout, FREQUENCY_HZ, objective=objective, **{"budget": 32, **options})


def scoring(objective, noise=None):
    return Scoring(objective_named(objective), lambda: noise, is_band=False)


def bob_over_eve(powers):
    return powers[..., 0] / (powers[..., 1] + 0.1)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("weakest", 0), ("worst-tone", 0), ("sum-rate", 2 + 4 + 1), ("capacity", 7 / 3), ("secrecy-rate", 2 - 4)],
)
def test_the_named_objectives_follow_their_formulas(name, expected):
    assert scoring(name, [2, 1, 4]).score_reading(np.array([6.0, 15, 4])) == pytest.approx(expected)


@pytest.mark.parametrize(
    "function",
    [lambda p: p[0] - p[1], lambda p: p[:, 0] - p[:, 1], lambda p: p[..., 0] - p[..., 1], lambda p: 2 * p[0] - sum(p)],
)
def test_a_function_of_one_reading_or_of_a_batch_scores_alike(function):
    powers, scores = np.random.default_rng().random((3, 2, 2)), scoring(function)
    scores.score_reading(powers[0, 0])
    assert scores(powers) == pytest.approx(powers[..., 0] - powers[..., 1])


@pytest.mark.parametrize("states", [2, 3])
def test_the_solver_reaches_the_optimum_of_a_small_coupled_panel(states):
    rng, layout = np.random.default_rng(states), testbed.PanelLayout(2, 4, states=states)
    factors, coupling = state_factors(layout), np.array([0.2j, 0.05])
    grids = [CoupledGrid.of(1, rng.normal(size=(2, 8)).view(complex), factors, coupling, (2, 4)) for _ in range(3)]
    every = np.reshape(list(itertools.product(range(states), repeat=8)), (-1, 2, 4))

    def weakest(fields):
        return abs(fields).min(axis=-1)

    climber = Climber(grids, weakest)
    found = climber.best_from(np.vstack([best_blends(grids, weakest, rng) for _ in range(4)]))
    assert climber.value(found) == pytest.approx(weakest(np.transpose([each.fields(every) for each in grids])).max())


@pytest.mark.parametrize("has_phase", [True, False])
def test_a_few_components_give_every_tones_power_for_patterns_not_yet_read(has_phase):
    rng = np.random.default_rng(0)
    shapes = np.exp(2j * np.pi * np.outer([0, 1.3, 2.9], np.linspace(0, 1, 64)))
    fields = shapes[0] + rng.normal(size=(80, 4)).view(complex) @ shapes[1:]
    values = fields if has_phase else abs(fields) ** 2
    components = components_for(values[:60])
    assert components.of(values).shape[1] <= 12
    assert components.powers(components.of(values[60:])) == pytest.approx(abs(fields[60:]) ** 2, abs=1e-6)


@pytest.mark.parametrize("states", [2, 4])
def test_two_receivers_share_the_panel(states):
    layout = testbed.PanelLayout(6, 8, 0.025, 0.025, states=states)
    room = Receivers(layout=layout)
    found = search(room, layout=layout, budget=48)
    true = abs(room.fields(found.pattern)) ** 2
    # Two beams at once each have 0.41 of the gain of one, and a 1-bit beam has 0.41 of the gain of an ideal one.
    assert room.calls == 48 and true.min() > 0.8 * (1.5 + 0.64 * {2: 0.64, 4: 0.9}[states] * 48**0.5) ** 2
    assert found.powers == pytest.approx(true, rel=0.02)
    assert found.score == pytest.approx(10 * np.log10(true.min()), abs=0.1)


def test_a_secrecy_rate_may_start_negative_and_its_search_is_saved_and_reported(tmp_path):
    room = Receivers(tilts=(0.5, 0.05))
    options = {"unit": "dbm", "noise_power": -10, "budget": 48, "out": tmp_path}
    found = search(lambda pattern: 10 * np.log10(room(pattern)), "secrecy-rate", **options)
    bob, eve = abs(room.fields(found.pattern)) ** 2
    assert found.scores["plain"].value < 0 and eve < 0.05 and bob > 20
    assert found.score == pytest.approx(np.log2((0.1 + bob) / (0.1 + eve)), abs=0.1)
    assert found.summary().startswith("secrecy-rate of receiver 1 against receiver 2: ")
    loaded = testbed.load_search(tmp_path)
    assert loaded.summary() == found.summary() and loaded.record() == found.record()
    assert [each.score for each in loaded.readings] == [each.score for each in found.readings]
    page = write_search_report(tmp_path).read_text()
    assert all(str(gain) in page for gain in found.outcomes["found"].gains) and "was stated as -10.0" in page


def test_the_interval_of_a_score_holds_the_truth():
    """Receivers that tie are the hardest case, with a coverage of 93%. The limit is three standard errors below."""
    held = 0
    for seed in range(160):
        room = Receivers(tilts=(0.4, 0.4, 0.4), noise=0.05)
        room.rng = np.random.default_rng(seed)
        score = search(room, method="random", budget=10, check_unit=False).scores["plain"]
        held += abs(score.value - 20 * np.log10(abs(room.fields(PANEL.plain_reflector())[0]))) <= score.uncertainty
    assert held >= 0.865 * 160


def test_a_users_method_gets_the_score_and_each_power():
    room = Receivers()

    def method(measure, layout, frequency_hz, budget, rng):
        pattern = layout.random_pattern(rng)
        (reading,) = measure.read([pattern])
        assert reading.powers == pytest.approx(abs(room.fields(pattern)) ** 2, abs=0.3)
        assert measure.objective(reading.powers) == reading.score == reading.powers[1] - 100
        assert measure(pattern) == pytest.approx(reading.score, abs=0.3)
        room.gains[0] = np.nan
        assert measure(pattern) == -np.inf
        room.gains[0] = 1
        return testbed.search_method("greedy")(measure, layout, frequency_hz, measure.left, rng)

    with pytest.warns(RuntimeWarning, match="left out"):
        found = search(room, lambda powers: powers[..., 1] - 100, method=method, check_unit=False)
    assert found.score > found.scores["plain"].value + 3


@pytest.mark.parametrize(("change", "is_kept"), [(1, True), (2, False)])
def test_a_stopped_search_resumes_unless_one_receiver_has_changed(tmp_path, recwarn, change, is_kept):
    room = Receivers()
    room.gains[1] = 1e-4

    def stopping(pattern):
        if room.calls == 20:
            raise KeyboardInterrupt
        return room(pattern)

    with pytest.raises(KeyboardInterrupt) as caught:
        search(stopping, bob_over_eve, out=tmp_path)
    stopped = caught.value.search_result
    assert np.array_equal(stopped.pattern, max(stopped.readings, key=lambda reading: reading.score).pattern)
    with pytest.raises(InputError, match="objective"):
        search(room, "weakest", out=tmp_path)
    room.gains[1] *= change
    found = search(room, bob_over_eve, out=tmp_path)
    assert f"resumed with {20 * is_kept} of 20" in found.resumption
    assert "0.1" in "".join(testbed.load_search(tmp_path).objective_sources.values())


def test_a_comparison_is_by_the_score():
    options = {"methods": ["channel-fit", "random"], "budget": 16, "objective": "weakest"}
    comparison = testbed.compare_methods(Receivers(), PANEL, FREQUENCY_HZ, **options)
    assert comparison.table()[1][1] == str(comparison.results[0].scores["found"])


@pytest.mark.filterwarnings("error")
def test_a_receiver_that_reads_exactly_zero_does_not_hinder_the_other():
    room = Receivers()
    room.gains[1] = 0
    assert search(room, "sum-rate", noise_power=1).powers[0] > 25


@pytest.mark.parametrize("budget", [10, 12])
@pytest.mark.parametrize("seed", range(3))
def test_too_few_readings_for_the_channels_are_named(seed, budget):
    rooms = [Room("echoes", seed), Room("echoes", seed + 100)]
    options = {"layout": rooms[0].layout, "budget": budget, "seed": seed, "check_unit": False}
    found = search(lambda pattern: [room(pattern) for room in rooms], **options)
    assert not found.converged and "raise the budget" in found.summary().lower()


@pytest.mark.parametrize(
    ("objective", "change", "expected_db"),
    [
        ("weakest", 2.0, 2.0),
        ("capacity", 1.0, 3.01),
        ("sum-rate", 3.0, 3.01),
        ("secrecy-rate", 2.0, 3.01),  # Bob's level doubles, and each other's is halved
        (lambda powers: 1e-9 * powers[..., 0], 1e-3, 3.01),
        ("weakest", 0.0, 0.0),
    ],
)
def test_a_change_of_any_score_is_stated_as_one_of_the_levels(objective, change, expected_db):
    scores, powers = scoring(objective, 1.0), np.array([1e6, 1.2e6, 1.1e6])
    scores.score_reading(powers)
    assert scores.worth_db(change, powers) == pytest.approx(expected_db, rel=0.02)


def test_without_a_budget_a_search_goes_on_only_while_much_is_left(monkeypatch):
    monkeypatch.setattr("testbed.surface.search.budgets.USUAL_BUDGET", 6)
    monkeypatch.setattr("testbed.surface.search.budgets.THOROUGH_BUDGET", 6)
    room = Receivers()
    found = search(room, budget=None)
    assert found.converged and found.settings.least_readings == 12 < room.calls < found.settings.budget / 2
    assert min(abs(room.fields(found.pattern)) ** 2) > 0.7 * (1.5 + 0.64 * 0.64 * 48**0.5) ** 2


def test_a_noise_power_on_another_scale_is_named():
    found = search(Receivers(), "sum-rate", noise_power=1e6, method="random", budget=16)
    assert "noise power was stated as 60 dB" in found.summary()


@pytest.mark.parametrize(
    ("measure", "options", "message"),
    [
        (Receivers(), {"objective": None}, 'objective="weakest"'),
        (Receivers(), {"objective": "fastest"}, "not one of weakest"),
        (Receivers(), {"objective": "sum-rate"}, "needs the noise power"),
        (Receivers(), {"noise_power": 0}, "above zero"),
        (Receivers(), {"noise_power": [1, 1, 1]}, "has 3 values"),
        (Receivers(), {"objective": bob_over_eve, "noise_power": 1}, "divide by the noise"),
        (Receivers(), {"minimise": True}, "negate"),
        (Receivers(), {"objective": lambda powers: powers}, "one real number for 2 powers"),
        (Receivers(), {"objective": lambda powers: np.log(-powers.sum())}, "no finite score"),
        (lambda pattern: 3.0, {"objective": "capacity", "noise_power": 1}, "return the powers themselves"),
        (lambda pattern: np.ones((2, 3)), {}, "flatten it"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(measure, options, message):
    with pytest.raises(InputError, match=message):
        search(measure, **options)


def test_a_score_passed_as_the_reading_is_noticed():
    room = Room(seed=101)
    usual = np.mean([room(pattern) for pattern in room.layout.random_patterns(np.random.default_rng(0), 20)])
    with pytest.raises(MeasurementError, match="`objective`"):
        search(lambda pattern: np.log2(room(pattern) / usual) - 3, None, room.layout)


def test_a_capacity_passed_as_the_reading_is_noticed_in_most_rooms():
    def is_noticed(seed):
        room = Room(seed=seed)
        usual = np.mean([room(pattern) for pattern in room.layout.random_patterns(np.random.default_rng(0), 20)])
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                found = search(lambda each: 20e6 * np.log2(1 + 100 * room(each) / usual), None, room.layout, budget=64)
            except MeasurementError as refusal:
                return "`objective`" in str(refusal)
        is_warned = any("`objective`" in str(warning.message) for warning in caught)
        assert not is_warned or ("capacity" in found.summary() and found.left_db is None)
        return is_warned

    assert_holds_in_most_rooms(is_noticed)


def test_a_doubt_about_the_noise_does_not_replace_the_methods_own_warning():
    def mine(measure, layout, frequency_hz, budget, rng):
        measure.keep(warning="the turntable stuck")
        return max(layout.random_patterns(rng, budget), key=measure)

    layout = testbed.PanelLayout(4, 4)
    room = Room(layout=layout)
    options = {"objective": "sum-rate", "noise_power": 1e6 * room.best_power, "method": mine, "budget": 24}
    found = testbed.search_pattern(lambda pattern: [room(pattern), room(pattern)], layout, 5.53e9, **options)
    assert "the turntable stuck" in found.summary() and "the noise power was stated as" in found.summary()
