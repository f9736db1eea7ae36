"""Each of the radios' impairments alone, measured from captures."""

import numpy as np
import pytest

from sim.truth import hidden_truth
from tests.sim.benches import CABLE, CARRIER_HZ, RATE_HZ, amplitude_db, db, line, open_bench, power, settings_with, tone

TONE = 1 / 16  # cycles a sample


def cabled(*impairments, waveform=None, **tables):
    devices = open_bench(settings_with(*impairments, channel=CABLE, **tables))
    devices.tx.transmit(tone() if waveform is None else waveform)
    return devices


def phase_of(capture):
    return np.unwrap(np.angle(capture.iq * np.exp(-2j * np.pi * TONE * np.arange(capture.iq.size))))


def test_the_level_follows_the_link_budget():
    devices = cabled(tx={"external_gain_db": 7, "full_scale_dbm": 1}, rx={"external_gain_db": -11})
    assert hidden_truth(devices).level_reference_db() == 1 + 7 - 11 + 10
    assert db(power(devices.rx.capture(4096).iq) / 0.25) == pytest.approx(-20 + 37 + 7 - 30, abs=0.01)


@pytest.mark.parametrize(("rate_hz", "gain_db"), [(4e6, 60), (20e6, 50), (1e6, 62)])
def test_the_noise_floor_is_ktb_times_the_noise_figure(rate_hz, gain_db):
    devices = open_bench(settings_with("noise", "quantization"), rate_hz=rate_hz, rx_gain_db=gain_db)
    floor_dbm = db(power(devices.rx.capture(100_000).iq)) - gain_db - 10
    assert floor_dbm == pytest.approx(-173.98 + db(rate_hz) + 6, abs=0.05)


@pytest.mark.parametrize(("gain_db", "external_db"), [(-10, 0), (25, 0), (40, -20), (20, 30)])
def test_the_truth_knows_the_noise_at_any_gain(gain_db, external_db):
    settings = settings_with("noise", "quantization", "gain_error", rx={"external_gain_db": external_db})
    devices = open_bench(settings, rx_gain_db=gain_db)
    assert db(power(devices.rx.capture(100_000).iq) / hidden_truth(devices).noise_power()) == pytest.approx(0, abs=0.05)


def test_one_clock_error_shifts_the_carrier_and_the_sample_rate():
    both = tone(1024, amplitude=0.4) + tone(-1024, amplitude=0.4)
    iq = cabled("clock_offset", waveform=both, tx={"clock_ppm": 25}, rx={"clock_ppm": -25}).rx.capture(1 << 16).iq
    ratio = (1 + 25e-6) / (1 - 25e-6)
    for offset_hz in (-1e6, 1e6):
        # The 50 Hz by which the sample clock moves each tone is most of a bin, so a wrong rate would show.
        assert abs(line(iq, ((CARRIER_HZ + offset_hz) * ratio - CARRIER_HZ) / RATE_HZ)) == pytest.approx(0.4, rel=0.002)


def test_drift_grows_with_the_clock_but_not_without_bound():
    devices = cabled("clock_drift", tx={"drift_ppm_per_hour": 0.3}, rx={"drift_ppm_per_hour": 0.1})
    devices.clock.sleep(1800)
    slope = np.polyfit(np.arange(8192) / RATE_HZ, phase_of(devices.rx.capture(8192)), 1)[0]
    assert slope / (2 * np.pi) == pytest.approx(0.1e-6 * CARRIER_HZ, rel=0.005)
    assert hidden_truth(devices).clock_offset_ppm() == pytest.approx(0.1, rel=0.005)
    devices.clock.sleep(1e6)
    assert abs(hidden_truth(devices).clock_offset_ppm()) < 0.8


def test_phase_jitter_has_its_size_and_bandwidth():
    radio = {"linewidth_hz": 0, "phase_noise_bandwidth_hz": 50e3}
    devices = cabled("phase_noise", tx=radio | {"phase_noise_deg": 3}, rx=radio | {"phase_noise_deg": 4})
    phase = phase_of(devices.rx.capture(200_000))
    assert np.degrees(phase.std()) == pytest.approx(5, rel=0.03)
    assert np.corrcoef(phase[10:], phase[:-10])[0, 1] == pytest.approx(
        np.exp(-2 * np.pi * 50e3 * 10 / RATE_HZ), abs=0.03
    )


def test_the_phase_walks_at_the_linewidth_within_and_between_captures():
    radio = {"phase_noise_deg": 0, "linewidth_hz": 2}
    devices = cabled("phase_noise", waveform=np.full(16, 0.5), tx=radio, rx=radio)
    steps = np.diff(np.unwrap(np.angle(devices.rx.capture(400_000).iq))[::200])
    assert steps.var() == pytest.approx(2 * np.pi * 4 * 200 / RATE_HZ, rel=0.1)
    captures = [devices.rx.capture(1) for _ in range(400)]
    steps = np.diff(np.unwrap(np.angle([capture.iq[0] for capture in captures])))
    assert np.mean(steps**2 / np.diff([capture.time_s for capture in captures])) == pytest.approx(
        2 * np.pi * 4, rel=0.25
    )


def test_retuning_gives_a_new_phase_and_a_gain_change_does_not():
    devices = cabled("random_phase", waveform=np.full(16, 0.5))
    first = devices.rx.capture(1).iq[0]
    devices.tx.set_gain(-21)
    assert np.angle(devices.rx.capture(1).iq[0] / first) == pytest.approx(0, abs=1e-3)
    phasors = []
    for _ in range(50):
        devices.rx.set_frequency(CARRIER_HZ)
        phasors.append(np.sign(devices.rx.capture(1).iq[0]))
    assert abs(np.mean(phasors)) < 0.4


@pytest.mark.parametrize(("radio", "image_hz"), [("tx", 125e3 - 250e3), ("rx", -125e3 - 250e3)])
def test_each_radio_mirrors_about_its_own_lo(radio, image_hz):
    even = {"iq_gain_db": 0, "iq_phase_deg": 0}
    devices = cabled("iq_imbalance", **{"tx": even, "rx": even, radio: {"iq_gain_db": 1, "iq_phase_deg": 5}})
    devices.tx.set_frequency(CARRIER_HZ + 125e3)
    iq, gain, cosine = devices.rx.capture(4096).iq, 10 ** (1 / 20), np.cos(np.radians(5))
    rejection = (1 + gain**2 - 2 * gain * cosine) / (1 + gain**2 + 2 * gain * cosine)
    assert amplitude_db(line(iq, image_hz / RATE_HZ) / line(iq, 375e3 / RATE_HZ)) == pytest.approx(
        db(rejection), abs=0.02
    )


def test_leakage_follows_the_gain_but_not_the_waveform_and_dc_follows_neither():
    tables = {"tx": {"lo_leakage": [0.006, 0.008]}, "rx": {"dc_offset": [0.02, -0.01]}}
    for amplitude, gain_db, leakage in ((0.5, -20, 0.01), (0.05, -20, 0.01), (0.5, -40, 0.001)):
        devices = cabled("lo_leakage", "dc_offset", waveform=tone(amplitude=amplitude), **tables)
        devices.tx.set_frequency(CARRIER_HZ + 125e3)
        devices.tx.set_gain(gain_db)
        iq = devices.rx.capture(4096).iq
        assert abs(line(iq, 125e3 / RATE_HZ)) == pytest.approx(leakage, rel=0.002)
        assert line(iq, 0) == pytest.approx(0.02 - 0.01j, abs=1e-5)


@pytest.mark.parametrize("smoothness", [0.5, 2, 20])
@pytest.mark.parametrize("overdrive_db", [-30, -6, 0, 25])
def test_a_tone_compresses_as_rapp_says(smoothness, overdrive_db):
    tx = {"saturation_dbm": float(3 - 20 + db(0.25) - overdrive_db), "smoothness": smoothness}
    expected_db = -db(1 + 10 ** (overdrive_db * smoothness / 10)) / smoothness
    assert db(power(cabled("compression", tx=tx).rx.capture(1024).iq) / 0.25) == pytest.approx(expected_db, abs=0.05)


def test_intermodulation_appears_in_the_band_and_does_not_fold_into_it():
    def captured(low, high):
        waveform = tone(low, 100, 0.4) + tone(high, 100, 0.4)
        return cabled("compression", waveform=waveform, tx={"saturation_dbm": -20}).rx.capture(1000).iq

    assert amplitude_db(line(captured(10, 20), 0.3) / 0.4) > -30
    assert amplitude_db(line(captured(-10, 30), 0.7) / 0.4) < -70


def test_the_converter_has_twelve_bits_and_reports_clipping():
    devices = cabled("quantization")
    capture = devices.rx.capture(4096)
    codes = capture.iq.view(np.float32) * 2048
    assert np.array_equal(codes, np.rint(codes))
    assert not capture.clipped
    devices.rx.set_gain(44)
    capture = devices.rx.capture(4096)
    codes = capture.iq.view(np.float32) * 2048
    assert (capture.clipped, codes.min(), codes.max()) == (True, -2048, 2047)


def test_gain_steps_have_fixed_errors():
    devices = cabled("gain_error", tx={"gain_step_error_db": 0.3}, rx={"gain_step_error_db": 0})

    def errors_db():
        return [
            -devices.tx.set_gain(gain) + db(power(devices.rx.capture(64).iq) / 0.25) - 20 for gain in range(-80, -20)
        ]

    assert np.std(errors_db()) == pytest.approx(0.3, rel=0.25)
    assert errors_db() == pytest.approx(errors_db(), abs=0.005)


def test_stated_gain_errors_are_interpolated():
    rx = {"gain_step_error_db": 0, "gain_errors_db": [[47, -3], [27, 1]]}
    devices = cabled("gain_error", tx={"gain_step_error_db": 0}, rx=rx)
    assert db(power(devices.rx.capture(64).iq) / 0.25) == pytest.approx(-1, abs=0.01)


def test_gain_drifts_slowly():
    devices = cabled("gain_drift", tx={"gain_drift_db": 1, "gain_drift_period_s": 100}, rx={"gain_drift_db": 0})
    for time_s, expected_db in ((0, 0), (25, 1), (75, -1)):
        devices.clock.begin_point(0, time_s)
        assert db(power(devices.rx.capture(64).iq) / 0.25) == pytest.approx(expected_db, abs=0.01)
