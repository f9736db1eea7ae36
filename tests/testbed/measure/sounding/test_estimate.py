"""The estimator against an exact model of two free-running radios."""

import numpy as np
import pytest
from scipy import fft

from sim.tr38901 import draw_taps
from testbed.measure.sounding.estimate import PERIOD_SAMPLES, estimate_channel, sounding_waveform
from testbed.measure.sounding.tones import frequency_response, sounded_features

RATE_HZ, BANDWIDTH_HZ = 30e6, 20e6


def receive(delays_s, gains, cfo_hz, clock_ppm, snr_db, rng, periods=64, waveform=None):
    """Each tone of the cyclic waveform, evaluated at the receiver's own sample times."""
    waveform = sounding_waveform() if waveform is None else waveform
    amplitudes, cycles = fft.fft(waveform, norm="forward"), fft.fftfreq(waveform.size)
    cycles, amplitudes = cycles[abs(amplitudes) > 1e-6], amplitudes[abs(amplitudes) > 1e-6]
    amplitudes = amplitudes * (np.exp(-2j * np.pi * np.outer(cycles * RATE_HZ, delays_s)) @ gains)
    turn = 2j * np.pi * (cycles * (1 + clock_ppm * 1e-6) + cfo_hz / RATE_HZ)
    starts = rng.uniform(0, waveform.size) + PERIOD_SAMPLES * np.arange(periods)
    iq = ((amplitudes * np.exp(np.outer(starts, turn))) @ np.exp(np.outer(turn, np.arange(PERIOD_SAMPLES)))).ravel()
    noise_rms = np.sqrt(np.mean(abs(iq) ** 2) * 10 ** (-snr_db / 10) * RATE_HZ / BANDWIDTH_HZ / 2)
    return (iq + noise_rms * rng.standard_normal(2 * iq.size).view(complex)).astype(np.complex64)


def measure(iq):
    estimate = estimate_channel(iq)
    return estimate, sounded_features(estimate.tones, BANDWIDTH_HZ, estimate.noise_power)


def test_the_waveform_is_nearly_constant_in_envelope_and_leaves_the_band_edges_empty():
    waveform = sounding_waveform()
    assert np.max(abs(waveform)) ** 2 / np.mean(abs(waveform) ** 2) < 10**0.35
    assert np.max(abs(waveform)) < 0.75
    assert abs(fft.fft(waveform, norm="forward"))[abs(fft.fftfreq(waveform.size)) > 1 / 3].max() < 1e-6


@pytest.mark.parametrize("clock_ppm", [-400, -50, -3.5, 0, 10.6, 21, 50])
@pytest.mark.parametrize("scenario", ["rma_los", "uma_nlos"])
def test_features_survive_carrier_and_clock_offset(scenario, clock_ppm):
    rng = np.random.default_rng(int(clock_ppm + 400))
    delays_s, gains = draw_taps(scenario, 5.53e9, None, rng)
    gains /= np.linalg.norm(gains)
    estimate, measured = measure(receive(delays_s, gains, clock_ppm * 5530, clock_ppm, 25, rng))
    expected = sounded_features(frequency_response(delays_s, gains, BANDWIDTH_HZ), BANDWIDTH_HZ)
    assert estimate.fills_band
    # The offset is that of the band's centre of power, which fading moves by a megahertz or two.
    assert estimate.carrier_offset * RATE_HZ == pytest.approx(clock_ppm * 5530, abs=50 + 3 * abs(clock_ppm))
    assert estimate.clock_offset_ppm == pytest.approx(clock_ppm, abs=1)
    assert measured["ds20_ns"] == pytest.approx(expected["ds20_ns"], rel=0.05)
    assert measured["pl20_db"] == pytest.approx(expected["pl20_db"], abs=0.05)
    assert measured["kf20_db"] == pytest.approx(expected["kf20_db"], abs=0.3)


@pytest.mark.parametrize(("snr_db", "periods"), [(-9, 4096), (0, 512), (10, 64), (30, 64), (50, 64)])
def test_the_snr_is_measured_and_does_not_move_the_features(snr_db, periods):
    estimate, measured = measure(receive([0, 250e-9], [1, 0.1], 116e3, 21, snr_db, np.random.default_rng(1), periods))
    assert min(estimate.snr_db, 35) == pytest.approx(min(snr_db, 35), abs=0.7)
    assert measured["kf20_db"] == pytest.approx(-10 * np.log10(0.01 + 1.01e-3), abs=0.4)
    assert measured["pl20_db"] == pytest.approx(-10 * np.log10(1.01), abs=0.1)


@pytest.mark.parametrize("cfo_hz", [0, -19_531.25, 58_593.75, 116e3])
def test_leakage_images_and_dc_do_not_pass_for_echoes(cfo_hz):
    sent = sounding_waveform()
    iq = receive([0], [1], cfo_hz, 0, 40, np.random.default_rng(2), waveform=sent + 0.05 * sent.conj() + 0.02)
    _, measured = measure(iq + 0.1)
    assert measured["kf20_db"] == pytest.approx(30, abs=0.5)
    assert measured["ds20_ns"] == pytest.approx(50 / np.sqrt(3), abs=0.1)


@pytest.mark.parametrize(("periods", "noise", "tone"), [(64, 1, 0), (4096, 1, 0), (64, 0, 0), (64, 1e-3, 1)])
def test_noise_silence_or_a_strangers_tone_is_no_sounding(periods, noise, tone):
    samples = periods * PERIOD_SAMPLES
    iq = noise * np.random.default_rng(0).standard_normal(2 * samples).view(complex)
    estimate = estimate_channel((iq + tone * np.exp(0.4j * np.arange(samples))).astype(np.complex64))
    assert not estimate.fills_band if tone else estimate.averaged_snr_db < 15
