import numpy as np
import pytest

from sim.resampling import design_filter
from tests.sim.benches import db, power


@pytest.mark.parametrize("step", [1, 1 + 2e-6, 1 + 21e-6, 1 - 50e-6, 1 + 400e-6, 0.37, 1.2, 7.68])
@pytest.mark.parametrize("length", [16, 1001])
def test_paths_and_resampling_match_the_fourier_series(step, length):
    rng = np.random.default_rng(length)
    edge = 0.5 / max(step, 1)
    cycles = np.unique(np.trunc(rng.uniform(-0.85, 0.85, 12) * edge * length)) / length
    lines = rng.standard_normal((cycles.size, 2)) @ [1, 1j]
    delays, gains = rng.uniform(3, 40, 5), rng.standard_normal((5, 2)) @ [1, 1j]

    def series(times, amplitudes):
        return np.exp(2j * np.pi * np.outer(times, cycles)) @ amplitudes

    out, position = np.empty(3001, np.complex64), rng.uniform(-1e6, 1e6)
    waveform = series(np.arange(length), lines).astype(np.complex64)
    design_filter(delays, gains, (-edge, edge), step).read(waveform, position, step, out)
    expected = series(
        position + step * np.arange(out.size), lines * (np.exp(-2j * np.pi * np.outer(cycles, delays)) @ gains)
    )
    assert db(power(out - expected) / power(expected)) < -55


def test_a_slower_reader_does_not_alias():
    waveform = np.exp(2j * np.pi * 0.15 * np.arange(100)).astype(np.complex64)
    out = np.empty(500, np.complex64)
    design_filter(np.zeros(1), np.ones(1, complex), (-0.125, 0.125), 4).read(waveform, 0, 4, out)
    assert db(power(out)) < -65
