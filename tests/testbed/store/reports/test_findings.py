"""The pages of searches, benchmarks and soundings state the right finding."""

import re

import numpy as np
import pandas as pd
import pytest

from firmware_interface.layout import PanelLayout
from testbed import compare_methods, search_pattern
from testbed.apps.benchmark import report as benchmark_report
from testbed.apps.benchmark.record import Benchmark, BenchmarkSettings
from testbed.learn.scenario import sound_report
from testbed.learn.scenario.sound_folder import PROFILE_FILE
from testbed.store.run_folder import RunFolder
from testbed.surface.search import report as search_report

LAYOUT = PanelLayout(rows=4, columns=4, pitch_x_m=0.02, pitch_y_m=0.02)


def count_on(pattern):
    return 1.0 + pattern.sum()


def test_a_searchs_page_hands_over_its_pattern(tmp_path):
    found = search_pattern(count_on, LAYOUT, 5e9, method="greedy", budget=32, out=tmp_path)
    page = search_report.write_search_report(tmp_path).read_text("utf-8")
    (text,) = re.findall(r"<code>(0x\w+)</code>", page)
    np.testing.assert_array_equal(LAYOUT.pattern_from_hex(text), found.pattern)
    assert f"The pattern found gives {found.gain}" in page and "--pattern" in page


def test_a_search_without_a_budget_shows_the_readings_that_it_took(tmp_path):
    found = search_pattern(lambda pattern: count_on(pattern) ** 2, LAYOUT, 5e9, out=tmp_path)
    page = search_report.write_search_report(tmp_path).read_text("utf-8")
    assert f"it took {len(found.readings)} of at most {found.settings.budget} readings" in page


@pytest.mark.parametrize("minimise", [False, True])
def test_a_comparison_names_the_method_that_did_best(minimise):
    def measure(pattern):
        return 1.0 + (pattern != np.eye(4, dtype=bool)).sum()

    compared = compare_methods(measure, LAYOUT, 5e9, methods=["far-field", "greedy"], budget=32, minimise=minimise)
    last = {result.settings.method: result.gain_db for result in compared.results if result.settings.budget == 32}
    best = (min if minimise else max)(last, key=last.get)
    assert len(set(last.values())) == 2
    assert search_report._comparison_finding(compared).startswith(f"With a budget of 32 readings, {best} did best")


@pytest.mark.parametrize(("excess_db", "is_clear"), [([1] * 8, True), ([3, -2] * 4, False)])
def test_a_benchmark_says_whether_its_rooms_show_a_lead(excess_db, is_clear):
    losses_db = {"mine": np.add(2, excess_db), "ours": [2] * 8}
    rows = [("hall", name, 16, room, loss) for name, each in losses_db.items() for room, loss in enumerate(each)]
    results = pd.DataFrame(rows, columns=["family", "method", "budget", "room", "loss_db"])
    benchmark = Benchmark(BenchmarkSettings(list(losses_db), [16], 8, 0, {"hall": {}}), results)
    finding = benchmark_report._finding(benchmark, "hall")
    assert "ours comes closest to the best pattern, and loses a median of 2.00 dB" in finding
    assert ("do not show" not in finding) == is_clear


def test_the_strongest_tap_is_drawn_at_no_delay(tmp_path):
    with RunFolder.open(tmp_path, "scenario sound", {}) as folder:
        folder.write_table(PROFILE_FILE, [{"delay_ns": 50 * tap, "power_db": -abs(tap - 4)} for tap in range(-9, 9)])
    delays_ns, powers_db = sound_report._profile(tmp_path).axes[0].lines[0].get_data()
    assert delays_ns[powers_db.argmax()] == 0


def test_a_users_method_has_its_place_stated_when_it_is_not_among_the_first_two():
    def mine(measure, layout, frequency_hz, budget, rng):
        return np.eye(4, dtype=bool)

    compared = compare_methods(count_on, LAYOUT, 5e9, methods=[mine, "greedy", "row-column"], budget=16)
    assert "Your mine is number 3 of 3, at +6.99" in search_report._comparison_finding(compared)
    losses_db = {"mine": 3, "best": 1, "worst": 4, "next": 2}
    rows = [("hall", name, 16, 0, loss_db) for name, loss_db in losses_db.items()]
    results = pd.DataFrame(rows, columns=["family", "method", "budget", "room", "loss_db"])
    benchmark = Benchmark(BenchmarkSettings(list(losses_db), [16], 1, 0, {"hall": {}}), results)
    assert benchmark_report._finding(benchmark, "hall", ["mine"]).endswith("Your mine is number 3 of 4, with 3.00 dB.")
