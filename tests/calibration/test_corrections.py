"""The corrected devices, on simulated ones whose faults are known exactly."""

import numpy as np
import pytest

from calibration.corrections import Corrections, corrected, predistort
from calibration.measure.spectra import power_spectrum
from firmware_interface.samples import check_waveform
from sim.truth import hidden_truth
from testbed import DeviceError, InputError, open_rig
from testbed.rig import load_rig
from tests.benchmarks.calibration_rigs import true_iq
from tests.tones import read_tone, tone

POOR = {
    "sim.tx": {"clock_ppm": 25, "iq_gain_db": 1, "iq_phase_deg": 6, "lo_leakage": [0.04, -0.03]},
    "sim.rx": {"clock_ppm": -25, "iq_gain_db": -1, "iq_phase_deg": 5, "dc_offset": [0.02, 0.01]},
    "sim.panel.wiring": ["transposed", "flipped_up_down"],
    "sim.switched_off": ["phase_noise"],
    "sim.channel.cable_loss_db": 40,
    "panel.rows": 3,
    "panel.columns": 5,
}


@pytest.fixture
def rig():
    with open_rig(load_rig("sim").with_keys(POOR)) as rig:
        rig.tx.set_gain(-20)
        yield rig


def wrap(rig):
    faults = {name: (value.real, value.imag) for name, value in true_iq(rig).items()}
    clock_ppm = hidden_truth(rig).clock_offset_ppm()
    corrections = Corrections(5.53e9, clock_ppm, wiring="transposed+flipped_up_down", **faults)
    return [corrected(device, corrections) for device in (rig.tx, rig.rx, rig.panel)]


def worst_line_dbc(rx):
    spectrum = power_spectrum(rx.capture(16384).iq)
    return 10 * np.log10(spectrum[np.abs(np.arange(16384) - spectrum.argmax()) > 60].max() / spectrum.max())


def test_only_the_tone_is_left_at_the_frequency_and_level_sent(rig):
    rig.tx.transmit(tone())
    before = read_tone(rig.rx.capture(16384))
    assert worst_line_dbc(rig.rx) > -25
    tx, rx, _ = wrap(rig)
    tx.transmit(tone())
    capture = rx.capture(16384)
    assert worst_line_dbc(rx) < -65
    assert read_tone(capture).frequency_hz == pytest.approx(500e3, abs=50)
    assert read_tone(capture).power == pytest.approx(before.power, rel=0.01)
    assert capture.settings == rx.settings() == type(capture.settings)(5.53e9, 4e6, 40)
    assert capture.iq.dtype == np.complex64


def test_far_from_the_measured_carrier_only_the_clock_is_corrected(rig, caplog):
    tx, rx, _ = wrap(rig)
    tx.transmit(tone())
    for frequency_hz, is_corrected in ((5.873e9, False), (5.55e9, True), (5.152e9, False)):
        assert (tx.set_frequency(frequency_hz), rx.set_frequency(frequency_hz)) == pytest.approx([frequency_hz] * 2)
        assert rig.tx.settings().frequency_hz == frequency_hz  # at the band's edges, where a trim would leave it
        assert (worst_line_dbc(rx) < -65) == is_corrected
        assert read_tone(rx.capture(16384)).frequency_hz == pytest.approx(500e3, abs=50)
    assert caplog.text.count("stay uncorrected at 5873 MHz") == 2 == len(caplog.records)


def test_a_stopped_transmitter_stays_off_and_within_its_limits(rig):
    tx, *_ = wrap(rig)
    tx.transmit(tone())
    tx.stop()
    tx.set_frequency(5.7e9)
    assert not hidden_truth(rig).air.tx.lo_on
    for refused in (lambda: tx.set_gain(-9), lambda: tx.set_frequency(5.9e9), lambda: tx.transmit(2.1 * tone())):
        with pytest.raises(InputError):
            refused()
    tx.transmit(tone())
    tx.close()
    assert not hidden_truth(rig).air.tx.lo_on
    with pytest.raises(DeviceError, match="closed"):
        rig.tx.transmit(tone())


def test_no_legal_waveform_is_pushed_over_full_scale_nor_scaled_without_need():
    rng = np.random.default_rng(0)
    for _ in range(200):
        image, leakage = rng.uniform(-0.3, 0.3, (2, 2)) @ [1, 1j]
        corners = (rng.choice([-1, 1], (16, 2)) @ [1, 1j]).astype(np.complex64)
        assert np.abs(check_waveform(predistort(corners, image, leakage)).view(np.float32)).max() > 0.999
        sent = predistort(0.2 * corners, image, leakage) + leakage
        assert sent + image * sent.conj() == pytest.approx(0.2 * corners, abs=1e-6)


def test_a_miswired_panel_shows_the_pattern_as_drawn(rig):
    *_, panel = wrap(rig)
    pattern = np.random.default_rng(0).random((3, 5)) < 0.5
    panel.set_pattern(pattern)
    truth = hidden_truth(rig)
    assert (truth.scene.surface.shown(truth.air.pattern) == pattern).all()
    assert (panel.read_pattern() == pattern).all() and (truth.air.pattern != pattern).any()
