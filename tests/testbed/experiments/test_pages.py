"""A run's page says what was found, and its figures neither mislead nor hide anything."""

import html
import re

import numpy as np
import pytest

from testbed import load_rig, overlay_runs, run_experiment
from testbed.experiments import report
from testbed.experiments.figures.axes import describe_axis
from testbed.experiments.findings import describe_differences
from testbed.experiments.summary import next_steps, summarise
from testbed.experiments.tallies import TALLY_COLUMNS
from tests.testbed.experiments.stored_runs import store_run
from tests.testbed.store.reports.layout import check_layout, needs_browser
from tests.testbed.store.reports.legibility import faults_of

RATES = {0: 0.1, 10: 1e-4, 20: 0, 30: 0, 40: 0.05}
BOUND = 3e-5


@pytest.fixture
def run(tmp_path):
    return lambda grid, measure, name="run": store_run(tmp_path / name, grid, measure, order="random")


@pytest.fixture
def clipping(run):
    """Errors vanish as the gain rises, and return where the receiver clips and Es/N0 falls again."""

    def measure(point):
        rate, esn0_db = RATES[point["rx_gain_db"]], point["rx_gain_db"] % 25
        row = dict.fromkeys(TALLY_COLUMNS, 0) | {"esn0_db": esn0_db, "frames_sent": 10}
        for name in ("ser", "ber", "per"):
            row |= {name: rate, f"{name}_low": rate / 2, f"{name}_high": 2 * rate or BOUND}
        return row

    return run({"rx_gain_db": list(RATES)}, measure)


def texts_of(*runs):
    blocks = [block for section in report._sections(runs) for block in section.blocks]
    return " ".join(block if isinstance(block, str) else block.caption for block in blocks)


def test_no_line_crosses_a_point_without_errors(clipping):
    figures = clipping.figures()
    for name in ("ser", "ber", "per", "ser-swept"):
        (axes,) = figures[name].axes
        (joined,) = (line for line in axes.lines if line.get_linestyle() == "-")
        np.testing.assert_array_equal(joined.get_xydata()[:, 1], [0.1, 1e-4, np.nan, np.nan, 0.05])
        assert [BOUND, BOUND] in [list(line.get_ydata()) for line in axes.lines]
        assert not faults_of(figures[name])


def test_an_error_run_leads_with_where_the_link_works(clipping):
    assert summarise(clipping)[0] == "The symbol error rate is below 0.001 at receive gain 10 dB to 30 dB."
    assert "raise `symbols`" in next_steps([clipping])[0]


def test_other_runs_lead_with_their_first_quantity(run):
    def measure(point):
        return {"power_dbfs": {"plain": -30, "mine": -18}[point["pattern"]] - 2 * point["distance_m"]}

    assert summarise(run({"pattern": ["plain", "mine"], "distance_m": [1, 2, 3]}, measure))[:2] == [
        "Received power reaches −20.0 dBFS (with pattern mine, distance 1 m), and falls to −36.0 dBFS (with pattern "
        "plain, distance 3 m).",
        "'mine' gives the most at 3 of the 3 settings, where it is ahead of the next pattern by a median of 12.00 dB.",
    ]
    flat = run({"n": [1, 2]}, lambda point: {"x_db": point["n"], "x_low_db": 0, "x_high_db": 3}, "flat")
    assert "does not change by more than its 95% intervals" in summarise(flat)[0]
    seeds = run({"seed": [1, 2, 9]}, lambda point: {"predicted": "los", "delay_ns": point["seed"]}, "seeds")
    assert summarise(seeds)[:2] == [
        "Predicted scenario is 'los' at 3 of the 3 points.",
        "Delay has a median of 2 ns, and ranges from 1 ns to 9 ns over 3 points.",
    ]


@pytest.mark.parametrize("points", [3, 200])
def test_in_an_overlay_colour_tells_the_curve_and_dashes_and_markers_tell_the_run(run, points):
    first = run({"antenna": ["horn", "_patch"], "n": range(points)}, lambda point: {"evm_db": point["n"]}, "a")
    second = run({"antenna": ["_patch"], "n": range(points)}, lambda point: {"evm_db": point["n"] - 0.25}, "b")
    figure = report.figures_of([first, second])["evm_db"]
    horn, patch, again = figure.axes[0].lines
    assert horn.get_color() != patch.get_color() == again.get_color()
    assert horn.get_marker() == patch.get_marker() != again.get_marker()
    assert horn.get_linestyle() == patch.get_linestyle() != again.get_linestyle()
    assert again.get_markerfacecolor() == "none" and again.get_markersize() < patch.get_markersize() / 2
    assert [text.get_text().strip() for text in figure.legends[0].get_texts()][2] == "_patch, b (simulated)"
    assert list(describe_differences([first, second])) == [
        f"In b (simulated), against a (simulated), the EVM is 0.25 dB lower (median of {points} shared points)."
    ]


@needs_browser
def test_an_overlay_names_every_difference_of_its_set_ups(tmp_path):
    for pattern, loss_db in (("plain", 1), ("bench", 3)):
        rig = load_rig("sim").with_keys({"sim.panel.insertion_loss_db": loss_db})
        experiment = {"measure": "power", "grid": {"pattern": pattern}}
        run_experiment(experiment, tmp_path / pattern, rig=rig, workers=1, report=False)
    page = overlay_runs([tmp_path / "plain", tmp_path / "bench"], tmp_path / "both")
    text = html.unescape(re.sub("<.*?>", "", page.read_text().replace("</td>", "|")))
    assert "The set-ups differ in sim.panel.insertion_loss_db, grid.pattern." in text
    assert "insertion_loss_db|1.0|3.0|" in text and "grid.pattern|['plain']|['bench']|" in text
    check_layout(page)


def test_axes_are_named_in_words_and_by_what_changed():
    walk = describe_axis("sim.rx.position_m", [[0.2, 0, out_m] for out_m in range(1, 7)])
    assert (walk.label, walk.positions.tolist()) == ("Receiver position: out from the panel (m)", [1, 2, 3, 4, 5, 6])
    assert describe_axis("sim.panel.insertion_loss_db", [1, 2]).label == "Panel insertion loss (dB)"


@pytest.mark.parametrize(
    "grid",
    [
        {"antenna": [f"a rather long antenna name {number}" for number in range(9)], "side": ["_a", "b"]},
        {"antenna": [f"patch-antenna-{number}" for number in range(20)], "n": range(14), "side": list("abc")},
        {"lo_hz": 5.53e9 + np.arange(9) * 1e3},
        {"seed": range(5), "side": ["a", "b"]},
    ],
)
def test_labels_stay_apart_and_legends_stay_off_the_data(run, grid):
    stored = run(grid, lambda point: {"a_very_long_name_of_the_measured_quantity_hz": 5.53e9 + point["number"]})
    assert [fault for figure in stored.figures().values() for fault in faults_of(figure)] == []


def test_what_has_no_figure_is_named(run, tmp_path):
    def measure(point):
        return {f"q{n}": point["n"] for n in range(9)} | {f"h{n}": np.arange(9) for n in range(5)} | {"fixed": 1}

    texts = texts_of(run({"n": [1, 2]}, measure))
    assert "in results.csv: q8, fixed." in texts and "in the data set: h4." in texts
    experiment = {"measure": "power", "grid": {"pattern": [f"random:{number}" for number in range(14)]}}
    many = run_experiment(experiment, tmp_path / "many", rig="sim", workers=1, report=False)
    assert "These are the first 12 of 14" in texts_of(many)


def test_an_overlay_does_not_call_a_mirrored_beam_the_same(run):
    grid = {"angle_deg": [-20, 0, 20]}
    left, right, again = (
        run(grid, lambda point, slope=slope: {"level_db": slope * point["angle_deg"]}, name)
        for name, slope in (("left", -0.5), ("right", 0.5), ("again", -0.5))
    )
    mirrored, repeated = describe_differences([left, right, again])
    assert mirrored.endswith("(median of 3 shared points, which differ by up to 20.00 dB).")
    assert repeated.endswith("is the same at every shared point.")
