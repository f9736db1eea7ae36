"""The phase noise of both LOs together. Two radios can only be compared with each other."""

import math

import numpy as np
import scipy
from numpy.typing import NDArray

from calibration.estimates import NORMAL_95, Curve, Estimate, Real, Record, decibels, student_95
from calibration.measure.spectra import shifted_down
from calibration.probe import Probe, probing
from firmware_interface.devices import Devices

SAMPLES = 1 << 16
CAPTURES = 16
FIRST_BIN = 4
"""Below it, taking out the frequency offset has taken out noise as well."""
BANDS = 36
SPUR_BINS, SPUR_OVER_MEDIAN = 64, 3
"""A bin is a spur if it is this many times the median of that many bins on each side."""
SPUR_MASK_BINS = 9
"""The width of what is left out around a spur, which holds the window's main lobe."""
MOST_WEIGHT_BINS = 400
"""A wider band counts for no more in the fit, since its mean is then better known than the shape is."""
WALK_BANDS = 8
"""The lowest bands, in which the walk is the stronger. They give the fit its scale for the linewidth."""
RATE_OVER_CORNER = (2000, 40, 4)
"""The sample rate over the lowest corner frequency that is fitted, over the first one tried, and over the highest."""
FIRST_JITTER_SHARE = 0.1
"""The jitter's share of the level in the highest bands, at the start of the fit."""
SHAPE_ERROR = 0.02
"""This share of the jitter is added to its margin, for the part that lies beyond the offsets measured."""


class PhaseNoise(Record, frozen=True):
    """A stationary jitter with one corner frequency, on a random walk."""

    jitter_deg: Estimate
    """The rms of the stationary jitter."""
    corner_hz: Estimate
    linewidth_hz: Estimate
    """The walk's variance grows by 2π times this a second."""
    spectrum_dbc_hz: Curve
    """L(f) against the offset in Hz, with the receiver's noise still in it."""
    floor_dbc_hz: float
    """What the receiver's noise adds."""

    def fitted_dbc_hz(self, offsets_hz: Real, rate_hz: float) -> Real:
        """L(f) of the three figures, without the floor."""
        jitter, walk = _shapes(offsets_hz, self.corner_hz.value, rate_hz)
        return decibels(math.radians(self.jitter_deg.value) ** 2 * jitter + self.linewidth_hz.value * walk)


def measure_phase_noise(devices: Devices) -> PhaseNoise:
    """Fit the spectrum of a tone's phase. Its amplitude shows how much of that is only the receiver's noise."""
    with probing(devices) as probe:
        probe.back_off()
        spectra, burst_shares = zip(*(_spectra(probe) for _ in range(CAPTURES)), strict=True)
    phase, amplitude = np.transpose(spectra, (1, 0, 2))
    offsets_hz = np.arange(phase.shape[1]) * probe.rate_hz / SAMPLES
    # Images, leakage, DC and spurs are narrow lines. What the mask leaves of them is in the amplitude as well.
    mean_phase = phase.mean(axis=0)
    spurs = mean_phase > SPUR_OVER_MEDIAN * scipy.ndimage.median_filter(mean_phase, 2 * SPUR_BINS + 1)
    spurs[:SPUR_BINS] = False
    kept = ~scipy.ndimage.maximum_filter1d(spurs, SPUR_MASK_BINS)
    edges = np.unique(np.geomspace(FIRST_BIN, len(kept), BANDS + 1).astype(int))
    bands = np.array([kept & (np.digitize(np.arange(len(kept)), edges) == band) for band in range(1, len(edges))])
    counts = bands.sum(axis=1)
    averaging, counts = bands[counts > 0] / counts[counts > 0, None], counts[counts > 0]
    centres_hz, levels, floors = averaging @ offsets_hz, phase @ averaging.T, amplitude @ averaging.T

    def fit(captures: NDArray[np.bool_]) -> Real:
        return _fit(centres_hz, levels[captures].mean(axis=0), floors[captures].mean(axis=0), counts, probe.rate_hz)

    # The jackknife's margins do not rest on the spectrum having the fitted shape.
    left_out = np.array([fit(captures) for captures in ~np.eye(CAPTURES, dtype=bool)])
    margins = student_95(CAPTURES - 1) * math.sqrt(CAPTURES - 1) * left_out.std(axis=0)
    variance, corner_hz, linewidth_hz = fit(np.ones(CAPTURES, bool))
    jitter_deg, lowest_deg = np.degrees(np.sqrt([variance, max(variance - margins[0], 0)]))
    highest_deg = math.degrees(math.sqrt(variance + margins[0]))
    jitter_margin_deg = math.hypot(max(jitter_deg - lowest_deg, highest_deg - jitter_deg), SHAPE_ERROR * jitter_deg)
    spreads_db = NORMAL_95 * 10 / math.log(10) * np.sqrt(2 / (counts * CAPTURES))
    points = zip(centres_hz, decibels(levels.mean(axis=0)), spreads_db, strict=True)
    return PhaseNoise(
        Estimate(float(jitter_deg), jitter_margin_deg),
        Estimate(float(corner_hz), float(margins[1])),
        # The walk is not seen during a burst, so that share of it is in doubt.
        Estimate(float(linewidth_hz), math.hypot(margins[2], np.mean(burst_shares) * linewidth_hz)),
        Curve.through({offset_hz: Estimate(level, spread) for offset_hz, level, spread in points}),
        float(decibels(np.median(amplitude.mean(axis=0)))),
    )


def _spectra(probe: Probe) -> tuple[Real, float]:
    """Two-sided densities of the phase and the relative amplitude, (2, bins), up to a quarter of the sample rate.

    Also gives the share of the capture that bursts took.
    """
    blocks, index = probe.capture(SAMPLES), np.arange(SAMPLES)
    cycles_per_sample, gate = probe.tone_hz / probe.rate_hz, blocks.gate()
    # Noise enters linearly about a slow phase, whereas the angle of a noisy sample would slip cycles.
    phasors, centres = blocks.phasors(cycles_per_sample)[blocks.clean], blocks.centres()[blocks.clean]
    slow = np.unwrap(np.angle(phasors.astype(complex)))
    trend = np.polyfit(centres, slow, 1)
    wander = np.interp(index, centres, slow - np.polyval(trend, centres))
    tone = shifted_down(blocks.iq, cycles_per_sample) * np.exp(-1j * (wander + np.polyval(trend, index)))
    window = np.hanning(SAMPLES)
    tone /= np.average(tone.real, weights=window * gate)
    # Bursts are cut out of the fast part, and the rest is scaled up to make up for them. The wander bridges them.
    fast = gate * (tone - 1) * math.sqrt(window @ window / np.sum((window * gate) ** 2))
    spectra = scipy.fft.rfft(window * np.array([wander + fast.imag, fast.real]))[:, : SAMPLES // 4]
    return np.abs(spectra) ** 2 / (probe.rate_hz * (window @ window)), float(1 - gate.mean())


def _shapes(offsets_hz: Real, corner_hz: float, rate_hz: float) -> Real:
    """The densities of a jitter of 1 rad rms and of a walk of 1 Hz linewidth, both sampled."""
    decay = math.exp(-2 * math.pi * corner_hz / rate_hz)
    jitter = (1 - decay**2) / (1 + decay**2 - 2 * decay * np.cos(2 * np.pi * offsets_hz / rate_hz)) / rate_hz
    return np.array([jitter, np.pi / 2 / (rate_hz * np.sin(np.pi * offsets_hz / rate_hz)) ** 2])


def _fit(offsets_hz: Real, levels: Real, floors: Real, counts: NDArray[np.int64], rate_hz: float) -> Real:
    """The jitter's variance in rad², its corner in Hz, and the linewidth in Hz."""
    weights = np.sqrt(np.minimum(counts, MOST_WEIGHT_BINS))
    jitter_unit = levels[-len(levels) // 3 :].mean() * rate_hz  # from the highest third of the bands
    walk_unit = np.median(levels[:WALK_BANDS] * offsets_hz[:WALK_BANDS] ** 2)
    units = np.array([jitter_unit, walk_unit]) + 1e-30

    def misfit(values: Real) -> Real:
        model = (units * values[:2]) @ _shapes(offsets_hz, math.exp(values[2]), rate_hz) + floors + 1e-30
        return weights * np.log((levels + 1e-30) / model)

    lowest, first, highest = (math.log(rate_hz / ratio) for ratio in RATE_OVER_CORNER)
    start, bounds = [FIRST_JITTER_SHARE, 1, first], ([0, 0, lowest], [np.inf, np.inf, highest])
    values = scipy.optimize.least_squares(misfit, start, bounds=bounds, x_scale="jac", xtol=1e-5).x
    return np.array([units[0] * values[0], math.exp(values[2]), units[1] * values[1]])
