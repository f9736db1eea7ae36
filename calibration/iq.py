"""DC, LO leakage, and the IQ imbalance of each radio apart from the other's.

An imbalance turns `x` into `a * x + b * conj(x)`. The transmitter's image is b / a, and its leakage the constant that,
taken off the waveform, cancels the carrier. The receiver's image is b / conj(a), and its DC is relative to full scale.
"""

import cmath
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import scipy
from numpy.typing import NDArray

from calibration.corrections import predistort, undistort
from calibration.estimates import CIRCLE_95, Phasor, Real, Record, decibels, rounded
from calibration.measure.gain import fit_gain, headroom
from calibration.measure.listener import unclipped_capture
from calibration.measure.spectra import CaptureBlocks, hann, power_spectrum
from calibration.measure.tone import LOBE, PERIOD
from calibration.probe import DITHERED_DB, LEVEL_DBFS, Probe, probing
from firmware_interface.devices import Devices
from firmware_interface.errors import MeasurementError

SAMPLES = 16 * PERIOD
MOST_SAMPLES = 128 * PERIOD
WANTED_MARGIN = 3e-4  # -70 dBc
LARGEST_FAULT = 0.4
PROBING_RADII = (0.1, 0.04)
SHOWN_BINS = 512
IMAGE_ITERATIONS = 20
LEAST_CLEAN_SHARE, LEAST_PERIODS = 0.4, 6
"""A period that bursts leave less of is not used, unless too few others remain."""
_DIRECTIONS = np.array([0, 1, 1j, -1, -1j])


class Spectrum(Record, frozen=True):
    """A tone as received, in dBc. Each line's figure includes the noise under it, so it is an upper bound."""

    tx_image_dbc: float
    rx_image_dbc: float
    leakage_dbc: float
    dc_dbc: float
    levels_dbc: tuple[float, ...]
    """The highest bin in each of equal parts of the band, from its lower edge."""


class IqFaults(Record, frozen=True):
    tx_image: Phasor
    tx_leakage: Phasor
    rx_image: Phasor
    rx_dc: Phasor
    before: Spectrum
    after: Spectrum
    """A fresh capture, with all four corrected."""
    carrier_hz: float
    tone_hz: float
    """Where the transmitter's carrier and the tone lie in both spectra."""


def measure_iq(devices: Devices) -> IqFaults:
    """With the receiver tuned off the carrier, the two images, the leakage and DC fall on four different lines."""
    found_gain_db = devices.rx.settings().gain_db
    with probing(devices) as probe:
        probe.back_off()
        samples = SAMPLES
        if (margin := _rx_image(probe, samples).margin) > WANTED_MARGIN:
            samples = min(PERIOD * math.ceil(16 * (margin / WANTED_MARGIN) ** 2), MOST_SAMPLES)
        rx_image = _rx_image(probe, samples)
        tx_image = tx_leakage = Phasor(0.0, 0.0, 0.0)
        for radius in PROBING_RADII:
            # The first round only has to bring the second near, where the lines are linear in the correction.
            round_samples = samples if radius == PROBING_RADII[-1] else SAMPLES
            tx_image, tx_leakage = _null_lines(probe, tx_image.value, tx_leakage.value, radius, round_samples)
            _refuse_gross("transmitter", tx_image, tx_leakage)
        probe.send()
        before = _spectrum(probe, probe.capture(4 * SAMPLES))
        probe.send(distort=partial(predistort, image=tx_image.if_clear, leakage=tx_leakage.if_clear))
        corrected = probe.capture(4 * SAMPLES)
        rx_dc = _rx_dc(probe, found_gain_db, corrected)
        _refuse_gross("receiver", rx_image, rx_dc)
        after = _spectrum(probe, replace(corrected, iq=undistort(corrected.iq, rx_image.if_clear, rx_dc.if_clear)))
    return IqFaults(
        tx_image, tx_leakage, rx_image, rx_dc, before, after, probe.tone_hz - probe.spacing_hz, probe.tone_hz
    )


def gain_and_phase(image: complex, transmitter: bool) -> tuple[float, float]:
    """The gain of I over Q in dB, and the quadrature error in degrees, that give this image."""
    # With z = half the log gain ratio + j half the error, a is cosh(conj(z)) and b is sinh(z).
    z = cmath.atanh(image)
    if transmitter:  # its image has no closed inverse, so the receiver's is refined
        for _ in range(IMAGE_ITERATIONS):
            z = cmath.asinh(image * cmath.cosh(z.conjugate()))
    return 40 / math.log(10) * z.real, 2 * math.degrees(z.imag)


def _refuse_gross(radio: str, *faults: Phasor) -> None:
    if max(abs(fault.value) for fault in faults) > LARGEST_FAULT:
        raise MeasurementError(
            f"the {radio}'s image or carrier is nearly as strong as the signal, which is a broken radio and not an "
            "imbalance: power it off and on, and run `ris-testbed doctor`"
        )


def _lines(probe: Probe, blocks: CaptureBlocks, frequencies_hz: list[float]) -> NDArray[np.complex64]:
    """Complex amplitudes, (frequencies, periods), between bursts. Each period counts time from its own start."""
    windows = blocks.gate().reshape(-1, PERIOD) * hann(PERIOD)
    weights = windows.sum(axis=1)
    kept = weights >= min(LEAST_CLEAN_SHARE * PERIOD / 2, np.sort(weights)[-LEAST_PERIODS])
    turns = np.outer(frequencies_hz, np.arange(PERIOD)) / probe.rate_hz
    windowed = (blocks.iq.reshape(-1, PERIOD) * windows)[kept] / np.maximum(weights[kept, None], 1)
    return np.exp(-2j * np.pi * turns).astype(np.complex64) @ windowed.T


def _mean_phasor(samples: NDArray[np.complexfloating]) -> Phasor:
    return Phasor.of(complex(samples.mean()), CIRCLE_95 * samples.std(ddof=1) / math.sqrt(samples.size - 2))


def _rx_image(probe: Probe, samples: int) -> Phasor:
    """The image is the tone's own conjugate, so their product holds still whatever the LOs' phases do."""
    tone, image = _lines(probe, probe.capture(samples), [probe.tone_hz, -probe.tone_hz])
    return _mean_phasor(tone * image / np.mean(np.abs(tone) ** 2))


def _rx_dc(probe: Probe, gain_db: float, with_tone: CaptureBlocks) -> Phasor:
    """DC may change with the gain, so it is read at the one in use. Ends silent.

    Where noise is too weak to dither the last bit, a silence would give DC rounded to it, so the tone has to dither it.
    """
    probe.hold.fall_silent()
    probe.hold.set_rx_gain(gain_db)
    fit_gain(probe.hold, probe.hear_level, headroom(-LEVEL_DBFS))
    blocks = CaptureBlocks.of(unclipped_capture(probe.rx, 4 * SAMPLES).iq)
    if decibels(np.var(blocks.iq)) < decibels(probe.link.rounding_power) + DITHERED_DB:
        blocks = with_tone
    return _mean_phasor(_lines(probe, blocks, [0.0])[0].astype(complex))


def _null_lines(probe: Probe, image: complex, leakage: complex, radius: float, samples: int) -> tuple[Phasor, Phasor]:
    """Send corrections around (`image`, `leakage`), and find where each line's power is least.

    Powers need no phase reference, and a channel that is not flat cannot move the minimum.
    """

    def through_mixer(shift: complex) -> complex:
        """The change of the waveform that moves the carrier by `shift`, once the imbalance has acted on it."""
        return shift - image * shift.conjugate()

    powers = []
    for step in radius * _DIRECTIONS:
        probe.send(distort=partial(predistort, image=image + step, leakage=leakage + through_mixer(step / 2)))
        blocks = probe.capture(samples)
        lines_hz = [probe.tone_hz - spacings * probe.spacing_hz for spacings in (0, 2, 1)]
        tone, *others = np.abs(_lines(probe, blocks, lines_hz)).astype(float) ** 2
        # A trial correction changes the tone's own level a little, which would tilt the paraboloids.
        tone_change = abs(1 - image * np.conj(image + step)) ** 2 / np.array([[1], [1 - abs(image + step) ** 2]]) ** 2
        powers.append(np.array(others) * tone_change / tone.mean())
    at_image, at_carrier = zip(*powers, strict=True)
    image_step, carrier_step = _lowest(at_image, radius), _lowest(at_carrier, radius / 2)
    return (
        Phasor.of(image + image_step.value, image_step.margin),
        Phasor.of(leakage + through_mixer(carrier_step.value), carrier_step.margin),
    )


def _lowest(powers: Sequence[Real], radius: float) -> Phasor:
    """The vertex of a paraboloid through `powers`, which holds each direction's readings."""
    means = np.array([readings.mean() for readings in powers])
    variances = np.array([readings.var(ddof=1) / len(readings) for readings in powers])
    curvature = means[1:].mean() - means[0]
    if curvature <= 3 * math.sqrt(variances[0] + variances[1:].mean() / 4):
        raise MeasurementError(
            "the transmitter's image and leakage cannot be told from noise: shorten the path, or raise max_tx_gain_db"
        )
    vertex = -(_DIRECTIONS @ means) / (4 * curvature)
    variance = (variances[1:].sum() / 16 + abs(vertex) ** 2 * (variances[0] + variances[1:].mean() / 4)) / curvature**2
    # The converter's rounding and the last of the compression put a little on each line that is not noise.
    return Phasor.of(radius * vertex, CIRCLE_95 * math.sqrt(radius**2 * variance + 6e-5**2))


def _spectrum(probe: Probe, blocks: CaptureBlocks) -> Spectrum:
    parts = zip(blocks.iq.reshape(-1, SAMPLES), blocks.gate().reshape(-1, SAMPLES), strict=True)
    averaged = np.mean([power_spectrum(iq, hann(SAMPLES) * gate) for iq, gate in parts if gate.any()], axis=0)
    # Summing each bin with its neighbours makes a line's height the same wherever it falls among them.
    spectrum = scipy.ndimage.convolve1d(averaged.astype(float), np.ones(len(LOBE)), mode="wrap")

    def power(frequency_hz: float) -> float:
        return float(spectrum[round(frequency_hz / probe.rate_hz * SAMPLES) + np.arange(-8, 9)].max())

    lines_hz = (probe.tone_hz - 2 * probe.spacing_hz, -probe.tone_hz, probe.tone_hz - probe.spacing_hz, 0)
    tx_image, rx_image, leakage, dc = rounded(decibels([power(hz) / power(probe.tone_hz) for hz in lines_hz]), 1)
    shown = np.fft.fftshift(spectrum).reshape(SHOWN_BINS, -1).max(axis=1) / power(probe.tone_hz)
    return Spectrum(tx_image, rx_image, leakage, dc, rounded(decibels(shown), 1))
