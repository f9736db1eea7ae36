"""What every backend must do. `pytest --rig FILE` runs this on a bench: it transmits at the rig's tx_gain_db."""

import numpy as np
import pytest

from testbed import DeviceError, InputError, Modem, open_rig
from tests.tones import read_tone, tone

SAMPLES = 16384


def send_tone(rig):
    rig.tx.set_gain(rig.settings.tx_gain_db)
    rig.tx.transmit(tone())
    while np.abs(rig.rx.capture(4096).iq).max() > 0.25 and rig.rx.settings().gain_db > rig.rx.ranges().gain_db.low:
        rig.rx.set_gain(rig.rx.ranges().gain_db.nearest(rig.rx.settings().gain_db - 6))
    reading = read_tone(rig.rx.capture(SAMPLES))
    assert reading.detected, "no tone across the link: run `ris-testbed doctor`"
    return reading


def level_db(rig, reference):
    return 10 * np.log10(read_tone(rig.rx.capture(SAMPLES), reference.frequency_hz).power / reference.power)


def test_opens_tuned_and_quiet(rig):
    for radio in (rig.tx, rig.rx):
        assert radio.settings().frequency_hz == pytest.approx(rig.settings.frequency_hz, abs=10)
        assert radio.settings().sample_rate_hz == pytest.approx(rig.settings.sample_rate_hz, abs=10)
    assert rig.tx.settings().gain_db == rig.tx.ranges().gain_db.low
    assert rig.rx.settings().gain_db == rig.settings.rx_gain_db
    assert all(device["model"] for device in rig.describe()["devices"].values())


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


def test_a_pause_keeps_the_waveform_and_its_owner_and_a_stop_keeps_neither(rig):
    reference = send_tone(rig)
    rig.tx.owner = owner = object()
    choices = rig.tx.gain_choices
    rig.tx.pause()
    assert level_db(rig, reference) < -15
    rig.tx.resume()
    assert level_db(rig, reference) == pytest.approx(0, abs=1)
    assert (rig.tx.owner, rig.tx.gain_choices, rig.tx.is_transmitting()) == (owner, choices, True)
    rig.tx.pause()
    rig.tx.stop()
    rig.tx.resume()
    assert level_db(rig, reference) < -15
    assert (rig.tx.owner, rig.tx.is_transmitting()) == (None, False)


def test_captures_have_the_length_type_and_order_asked_for(rig):
    captures = [rig.rx.capture(samples) for samples in (1, 1001, 65536, 4096)]
    assert [capture.iq.shape for capture in captures] == [(1,), (1001,), (65536,), (4096,)]
    assert all(capture.iq.dtype == np.complex64 and capture.settings == rig.rx.settings() for capture in captures)
    assert 0 < np.abs(captures[2].iq.view(np.float32)).max() <= 1
    assert np.all(np.diff([capture.time_s for capture in captures]) > 0)
    for samples in (0, -1, 2.5, 1 << 40):
        with pytest.raises(InputError, match="whole number"):
            rig.rx.capture(samples)


def test_bad_waveforms_are_refused(rig):
    causes = {
        "empty": [],
        "NaN": np.r_[tone(), np.nan],
        "full scale": 2**14 * tone(),
        "LO leakage": np.zeros(4096),
        "1-D": tone().reshape(2, -1),
    }
    for cause, waveform in causes.items():
        with pytest.raises(InputError, match=cause):
            rig.tx.transmit(waveform)


def test_the_first_capture_after_a_change_shows_it(rig):
    reference = send_tone(rig)
    tx_gain_db, rx_gain_db = rig.tx.settings().gain_db, rig.rx.settings().gain_db
    for _ in range(3):
        rig.tx.set_gain(tx_gain_db - 6)
        assert level_db(rig, reference) == pytest.approx(-6, abs=1.5)
        rig.tx.set_gain(tx_gain_db)
        assert level_db(rig, reference) == pytest.approx(0, abs=1.5)
        rig.rx.set_gain(rx_gain_db - 6)
        assert level_db(rig, reference) == pytest.approx(-6, abs=1.5)
        rig.rx.set_gain(rx_gain_db)
        rig.tx.transmit(tone() / 2)
        assert level_db(rig, reference) == pytest.approx(-6, abs=1.5)
        rig.tx.transmit(tone())


def test_each_pattern_has_its_own_power_whatever_came_before(rig):
    reference, rng = send_tone(rig), np.random.default_rng(0)
    patterns = rng.random((12, *rig.panel.layout.shape)) < 0.5

    def levels_db(order):
        levels = np.empty(len(patterns))
        for index in order:
            rig.panel.set_pattern(patterns[index])
            levels[index] = level_db(rig, reference)
        return levels

    forwards, backwards = levels_db(range(12)), levels_db(reversed(range(12)))
    assert np.std(forwards - backwards) < np.std(forwards) / 2, "stale captures, or the panel is not in the path"


def test_patterns_are_checked_and_read_back(rig):
    pattern = np.random.default_rng(1).random(rig.panel.layout.shape) < 0.5
    rig.panel.set_pattern(pattern.astype(int))
    for wrong in (np.zeros(rig.panel.layout.size + 1, bool), 2.0 * pattern - 1):
        with pytest.raises(InputError, match="pattern"):
            rig.panel.set_pattern(wrong)
    assert np.array_equal(rig.panel.read_pattern(), pattern)


def test_stop_silences_and_the_gain_returns_with_the_next_waveform(rig):
    reference = send_tone(rig)
    rig.tx.stop()
    rig.tx.stop()
    assert not read_tone(rig.rx.capture(SAMPLES), reference.frequency_hz).detected
    rig.tx.transmit(tone())
    assert level_db(rig, reference) == pytest.approx(0, abs=1.5)


def test_clipping_is_flagged_exactly_when_full_scale_is_reached(rig):
    send_tone(rig)
    assert not rig.rx.capture(SAMPLES).clipped
    rig.rx.set_gain(rig.rx.ranges().gain_db.high)
    capture = rig.rx.capture(SAMPLES)
    assert capture.clipped == (np.abs(capture.iq.view(np.float32)).max() >= 2047 / 2048)


def test_a_frame_crosses_the_link(rig):
    modem = Modem("qpsk", sample_rate_hz=rig.settings.sample_rate_hz)
    burst = modem.modulate(b"an odd length", sequence=7)
    send_tone(rig)
    rig.tx.transmit(np.r_[burst, np.zeros(101)])
    frames = modem.demodulate(rig.rx.capture(5 * len(burst)).iq)
    assert len(frames) >= 2
    assert {(frame.payload, frame.sequence, frame.crc_ok) for frame in frames} == {(b"an odd length", 7, True)}


def test_an_exception_closes_the_rig_and_leaves_the_air_silent(settings):
    with pytest.raises(ZeroDivisionError), open_rig(settings) as rig:
        reference = send_tone(rig)
        raise ZeroDivisionError
    rig.close()
    with pytest.raises(DeviceError, match="closed"):
        rig.tx.transmit(tone())
    with open_rig(settings) as rig:
        assert not read_tone(rig.rx.capture(SAMPLES), reference.frequency_hz).detected
