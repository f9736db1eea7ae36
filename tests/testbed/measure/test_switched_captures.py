"""Captures during which the panel changes, and the batches of powers that are read from them."""

import numpy as np
import pytest

import testbed
from calibration.measure.tone import TONE_AMPLITUDE, tone
from testbed import InputError, MeasurementError, PowerMeter
from tests.channels import rig_with, some_patterns
from tests.shapes import CONVERTERS, CROWDED, PANEL_AND_ANALYSER, emulated


def true_powers(settings, patterns, rx="rx"):
    with testbed.open_rig(settings) as rig:
        rig.tx.set_gain(rig.settings.tx_gain_db)
        truth = testbed.hidden_truth(rig.using(rx=rx))
        return TONE_AMPLITUDE**2 * np.array([truth.power_gain(pattern) for pattern in patterns])


def assert_near(powers, true):
    """The tone lies beside the carrier, where a null is not quite as deep."""
    assert np.abs(np.sqrt(powers) - np.sqrt(true)).max() < 0.04 * np.sqrt(true.max())


@pytest.mark.parametrize("keys", [{}, CONVERTERS], ids=["plain", "converters"])
def test_each_pattern_is_steady_between_its_windows(keys):
    with testbed.open_rig(rig_with(keys)) as rig:
        rig.tx.set_gain(-10)
        rig.tx.transmit(tone())
        patterns = some_patterns(rig, 5)
        switched = testbed.capture_switching(rig, patterns, 240_000, lead_s=2e-3, step_s=0.01)
    settled, next_asked = 4e6 * switched.changes_s[:-1, 1], 4e6 * switched.changes_s[1:, 0]
    assert (next_asked - settled > 8000).all()
    parts = [switched.capture.iq[int(first) : int(stop)] for first, stop in zip(settled, next_asked, strict=True)]
    assert_near([np.var(part) for part in parts], true_powers(rig_with(keys), patterns[:-1]))


def test_another_call_discards_an_unfinished_capture():
    with testbed.open_rig("sim") as rig:
        rig.rx.start_capture(4096)
        rig.rx.set_gain(20)
        with pytest.raises(InputError, match="no capture to finish"):
            rig.rx.finish_capture()
        with pytest.raises(InputError, match="whole number"):
            rig.rx.start_capture(0)
        assert not rig.clock.unrendered_s


def test_a_batch_of_powers_takes_hardly_longer_than_the_panel():
    with testbed.open_rig(rig_with()) as rig, PowerMeter(rig) as meter:
        patterns, before_s = some_patterns(rig, 150), rig.clock.now_s()
        powers = meter(patterns)
        assert rig.clock.now_s() - before_s < 1.1 * 150 * rig.settings.sim.panel.update_s
        assert np.array_equal(rig.panel.read_pattern(), patterns[-1]) and meter(patterns[:0]).shape == (0,)
        rig.tx.stop()
        with pytest.raises(MeasurementError, match="no longer on the air"):
            meter(patterns)
    assert_near(powers, true_powers(rig_with(), patterns))


@pytest.mark.parametrize(
    "keys",
    [
        {"sim.panel.update_s": 0},
        {"sim.panel.update_s": 1e-3, "sim.panel.row_delay_s": 2e-4},
        {"rx_gain_db": 62},
        {"sample_rate_hz": 20e6},
        {"sim.interference.bursts": [{"power_dbm": -45, "duty": 0.2}]},
        {"sim.interference.carriers": [{"offset_hz": 615e3, "power_dbm": -55, "start_s": 0.2}]},
    ],
    ids=str,
)
def test_a_batch_reads_the_rigs_own_tone_under_each_pattern(keys):
    with testbed.open_rig(rig_with(keys)) as rig, PowerMeter(rig) as meter:
        powers = meter(list(patterns := some_patterns(rig, 50)))
    assert_near(powers, true_powers(rig_with(keys), patterns))


def test_a_batch_for_several_receivers_or_an_analyser():
    with testbed.open_rig(rig_with(CROWDED)) as rig, PowerMeter(rig, receivers=["rx", "eve"]) as meter:
        powers = meter(patterns := some_patterns(rig, 30))
    for column, name in zip(powers.T, ("rx", "eve"), strict=True):
        assert_near(column, true_powers(rig_with(CROWDED), patterns, name))
    with testbed.open_rig(rig_with(PANEL_AND_ANALYSER)) as rig, PowerMeter(rig) as meter:
        patterns = some_patterns(rig, 8)
        assert_near(meter(patterns), np.abs(testbed.hidden_truth(rig).channels(patterns, [0.0])[:, 0]) ** 2)


def test_a_batch_on_the_emulated_rig(libiio):
    with emulated(rig_with()) as (_, settings), testbed.open_rig(settings) as rig, PowerMeter(rig) as meter:
        powers = meter(patterns := some_patterns(rig, 60))
    assert_near(powers, true_powers(rig_with(), patterns))
