"""What the simulated, emulated and remote Plutos share beyond the contract, which holds for any radio."""

import numpy as np
import pytest

from testbed import InputError, open_rig
from tests.tones import tone


@pytest.fixture
def rig(settings):
    with open_rig(settings) as rig:
        yield rig


def test_gains_are_rounded_checked_and_read_back(rig):
    assert rig.tx.set_gain(np.float32(-60.3)) == rig.tx.settings().gain_db == -60.25
    assert rig.rx.set_gain(20.4) == rig.rx.settings().gain_db == 20
    for radio, gain_db in [(rig.tx, -200), (rig.tx, np.nan), (rig.rx, 200), (rig.rx, -200), (rig.rx, np.nan)]:
        with pytest.raises(InputError, match=r"gain_db.*outside"):
            radio.set_gain(gain_db)
    with pytest.raises(InputError, match=r"max_tx_gain_db|outside"):
        rig.tx.set_gain(rig.settings.max_tx_gain_db + 0.25)
    assert (rig.tx.settings().gain_db, rig.rx.settings().gain_db) == (-60.25, 20)


def test_retunes_only_within_the_allowed_band(rig):
    low_hz, high_hz = rig.settings.limits.allowed_band_hz
    middle_hz = round((low_hz + high_hz) / 2)
    assert rig.set_frequency(middle_hz) == pytest.approx(middle_hz, abs=10)
    rate_hz = rig.settings.sample_rate_hz * 0.75
    assert rig.set_sample_rate(rate_hz) == pytest.approx(rate_hz, abs=10)
    for outside_hz in (low_hz - 1e6, high_hz):
        with pytest.raises(InputError, match="allowed_band_hz"):
            rig.set_frequency(outside_hz)
    with pytest.raises(InputError, match="sample_rate_hz"):
        rig.set_sample_rate(1e9)
    for radio in (rig.tx, rig.rx):
        assert radio.settings().frequency_hz == pytest.approx(middle_hz, abs=10)


def test_the_rigs_settings_follow_the_tuning_but_its_limits_do_not(rig, settings):
    frequency_hz, rate_hz = sum(settings.limits.allowed_band_hz) // 2 + 1, 2_345_679
    rig.set_frequency(frequency_hz)
    rig.set_sample_rate(rate_hz)
    rig.rx.set_frequency(frequency_hz + 1e5)
    described = rig.describe()["settings"]
    assert (rig.settings.frequency_hz, rig.settings.sample_rate_hz) == (frequency_hz, rate_hz)
    assert (described["frequency_hz"], described["sample_rate_hz"]) == (frequency_hz, rate_hz)
    assert rig.settings.limits == settings.limits

    read_back = rig.tx.settings()
    rig.tx.tune(frequency_hz + 1e6, 1e6)
    assert (rig.settings.frequency_hz, rig.settings.sample_rate_hz) == (frequency_hz + 1e6, 1e6)
    rig.tx.tune(read_back.frequency_hz, read_back.sample_rate_hz)
    assert (rig.settings.frequency_hz, rig.settings.sample_rate_hz) == (frequency_hz, rate_hz)


def test_clipping_is_flagged_exactly_when_the_top_code_is_reached(rig):
    rig.tx.set_gain(rig.tx.highest_gain_db())
    rig.tx.transmit(tone())
    flags = []
    for gain_db in range(30, 63, 4):
        rig.rx.set_gain(gain_db)
        capture = rig.rx.capture(4096)
        flags.append(capture.clipped)
        assert capture.clipped == (np.abs(capture.iq.view(np.float32)).max() >= 2047 / 2048)
    assert set(flags) == {False, True}
