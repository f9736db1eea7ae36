import pytest
from msgspec.structs import replace

from calibration.estimates import Estimate
from testbed import calibrate_rig, load_rig
from testbed.apps.calibrate.findings import findings, verdicts
from testbed.apps.calibrate.record import Cost, Costs
from testbed.apps.calibrate.verdicts import actions, headline
from tests.testbed.store.reports.layout import check_layout, needs_browser


def test_a_faulty_bench_is_told_what_is_wrong_what_is_corrected_and_what_to_do(profile):
    judged = verdicts(profile)
    assert all(
        fault in headline(judged) for fault in ("9 dead elements", "miswired panel (transposed)", "IQ imbalance")
    )
    words = {row.quantity: row.verdict.word for row in findings(profile) if row.verdict}
    assert (words["Dead elements"], words["Wiring"], words["Tx image"]) == ("bad", "bad, corrected", "bad, corrected")
    assert words["Clock offset, tx minus rx"] == "good"
    assert any("connector" in action for action in actions(judged))


@pytest.mark.parametrize(
    ("possible", "word"), [(("straight", "reversed"), "check"), (("transposed", "reversed"), "bad")]
)
def test_a_dead_cell_has_no_place_on_the_board_while_the_wiring_is_open(profile, possible, word):
    undecided = replace(profile, wiring=replace(profile.wiring, possible=possible))
    words = {row.quantity: row.verdict.word for row in findings(undecided) if row.verdict}
    assert words["Wiring"] == word and "Dead elements, as addressed" in words


def test_a_figure_that_rounds_to_zero_is_shown_without_a_minus_sign(profile):
    gains = replace(profile.gains, advice=replace(profile.gains.advice, snr_db=-0.2))
    nearly_zero = replace(profile, gains=gains, clock=Estimate(-0.001, 0.5))
    texts = {row.quantity: row.text for row in findings(nearly_zero)}
    assert texts["Gains to use"].endswith(", 0 dB over noise")
    assert texts["Clock offset, tx minus rx"] == "0.00 ± 0.50 ppm; +0.0 kHz"


@needs_browser
def test_a_healthy_bench_is_called_healthy_on_a_page_that_fits(tmp_path):
    rig = load_rig("sim").with_keys({"panel.rows": 4, "panel.columns": 4, "sim.tx.external_gain_db": 10})
    page = calibrate_rig(
        rig, tmp_path / "out", only=["clock", "iq", "phase-noise", "elements"], bandwidth_hz=2e6
    ).report
    check_layout(page)
    text = page.read_text(encoding="utf-8")
    assert "Nothing that was measured is faulty" in text and "It corrects the clock offset" in text
    assert "mark bad" not in text and "seen from the front" not in text


def test_the_costs_that_are_shown_add_up_and_none_is_below_zero_or_above_all_by_chance():
    together = [Cost("All", 0.31), Cost("All, with the profile", 0.2)]
    costs = Costs("64qam", 1e-3, 24.0, [Cost("Clock offset", -0.08), Cost("Phase noise", 0.38)], together).reconciled()
    assert [cost.cost_db for cost in costs.alone] == [0, 0.31]
    costs = replace(costs, together=[Cost("All", 0.84), together[1]])
    *parts, whole, _ = (float(str(cost).split()[0]) for cost in costs.adding_up)
    assert sum(parts) == pytest.approx(whole)
