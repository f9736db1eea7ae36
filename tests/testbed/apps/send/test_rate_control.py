"""The choice of mode against the codes' own error rates, and the backlog against a plain count."""

import numpy as np
import pytest

import testbed
from testbed.apps.send.modes import list_modes
from testbed.apps.send.rate_control import RateControl
from testbed.apps.send.transfer import Backlog


@pytest.fixture(scope="module")
def modes():
    return list_modes(4e6, "single-carrier", None, None)


def test_each_mode_knows_where_its_code_begins_to_work(modes):
    for mode in modes:
        below, above = (
            testbed.packet_error_rate(mode.modem.model, mode.modem.code, mode.needed_snr_db + by_db, packets=12).rate
            for by_db in (-0.8, 0.7)
        )
        assert below > 0.5 and above < 0.1, mode.name


def test_a_notch_counts_for_more_than_the_mean_power_shows(modes):
    notched_db = np.repeat([28.0, -10.0], [39, 13]) - modes[-1].level_db
    assert RateControl(modes, np.array([26.0 - modes[-1].level_db])).plan().mode is modes[-1]
    assert RateControl(modes, notched_db).plan().mode.code_rate < 3 / 4


def test_a_loss_that_the_snr_hides_is_learned_and_forgotten(modes):
    snr_db = np.array([60.0])
    control, rates, samples = RateControl(modes, snr_db), [], []
    for number in range(130):
        plan = control.plan()
        is_lost = plan.mode.bits_per_use > 4 and number < 100
        control.note(plan.mode, float(is_lost), snr_db)
        rates.append(0 if is_lost else plan.mode.bits_per_use)
        samples.append(plan.samples)
    assert np.average(rates[:100], weights=samples[:100]) > 0.95 * 4 and rates[-1] == modes[-1].bits_per_use


@pytest.mark.parametrize("seed", range(5))
def test_every_byte_leaves_the_backlog_once(seed):
    rng, backlog, counts = np.random.default_rng(seed), Backlog(5000), np.zeros(5000, int)
    while backlog:
        size = int(rng.integers(1, 300))
        for spans in [backlog.take(size) for _ in range(4)]:
            assert sum(map(len, spans)) <= size
            if rng.random() < 0.5:
                backlog.put_back(spans)
            else:
                counts[[place for span in spans for place in span]] += 1
    assert (counts == 1).all()
