import numpy as np
import pytest
from scipy.signal import resample

from sim.amplifier import BLOCK, compress


@pytest.mark.parametrize("samples", [16, 1001, 2 * BLOCK + 5])
@pytest.mark.parametrize(("drive", "smoothness"), [(0.05, 2.0), (3.0, 0.5), (3.0, 2.0), (0.8, 20.0)])
def test_it_equals_rapps_formula_on_the_oversampled_period(samples, drive, smoothness):
    """Within the band's flat part, and across the blocks' seams and the period's."""
    rng, cycles = np.random.default_rng(samples), np.fft.fftfreq(samples)
    spectrum = (rng.normal(size=samples) + 1j * rng.normal(size=samples)) * (np.abs(cycles) < 0.3)
    waveform = np.fft.ifft(spectrum)
    waveform = (0.5 * waveform / np.std(waveform)).astype(np.complex64)
    fine = resample(waveform.astype(complex), 2 * samples)
    amplified = fine / (1 + (drive * np.abs(fine) ** 2) ** smoothness) ** (0.5 / smoothness)
    expected = resample(amplified, samples)
    error = np.fft.fft(compress(waveform, drive, smoothness) - expected)[np.abs(cycles) < 0.4]
    rounding = 2e-6 * np.linalg.norm(np.fft.fft(waveform))
    assert np.linalg.norm(error) < 2e-3 * np.linalg.norm(np.fft.fft(expected - waveform)) + rounding
