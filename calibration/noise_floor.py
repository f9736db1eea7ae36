"""The receiver's own noise at each gain, read between other signals."""

import numpy as np
import scipy

from calibration.estimates import Curve, Estimate, Steps, decibels, no_steps
from calibration.measure.band import others_remark
from calibration.measure.gain import PeakLevel, gain_settings
from calibration.measure.hold import Hold
from calibration.measure.listener import DirectListener, gapless_capture
from calibration.measure.spectra import BLOCK, CaptureBlocks, Floats, Mask
from firmware_interface.contract import Receiver
from firmware_interface.devices import Devices
from firmware_interface.errors import MeasurementError

SAMPLES, CAPTURES, PARTS = 16384, 3, 16
LINE_RATIO = 1.6
"""A bin this far above the others holds a line, and so do its neighbours."""
LINE_BINS = 9
SKIRTED_RATIO = 1e4
"""A line this far above the noise has phase noise that shows across the band."""
NEAR_SQUARED = (0.02, 0.1)
"""The squared sine of π times the distance from a line, in cycles a sample, at which its skirt is read."""
MOST_SKIRTS_DB = 1.0
RETAKES = 6
LEAST_CHANGING_SHARE = 0.1
FAINT_BURST_DB = 0.5

_FREQUENCIES = scipy.fft.fftfreq(BLOCK)
_FLAT = np.abs(np.abs(_FREQUENCIES) - 0.185) < 0.165
"""Clear of DC and of the edges, where a real receiver's filter lowers the noise."""


def measure_noise_floor(devices: Devices, progress: Steps = no_steps) -> Curve:
    """Noise in dBFS over the sample rate, against the rx gain, from where it moves the last bit until it clips."""
    rx, last_db, is_below_last_bit = devices.rx, None, False
    points: dict[float, Estimate] = {}
    range_db = rx.ranges().gain_db
    gains_db = gain_settings(range_db, range_db.low, range_db.high)
    with Hold(devices, "calibration") as hold:
        for done, gain_db in enumerate(gains_db):
            progress(done, len(gains_db))
            if (gain_db := hold.set_rx_gain(gain_db)) in points:  # a radio with a table of gains has fewer
                continue
            expected_dbfs = np.inf if last_db is None else points[last_db].value + gain_db - last_db
            readings = []
            for _ in range(RETAKES):  # noise rises no faster than the gain, so more is a burst that filled the captures
                if noise_dbfs := _read_noise(rx):
                    readings.append(noise_dbfs)
                    if noise_dbfs.value < expected_dbfs + FAINT_BURST_DB:
                        break
            if not readings:
                break
            if min(reading.value for reading in readings) == -np.inf:
                is_below_last_bit = True
                continue
            points[gain_db] = min(readings, key=lambda reading: reading.value)
            last_db = gain_db
    progress(len(gains_db), len(gains_db))
    if not points and is_below_last_bit:
        raise MeasurementError(
            f"{rx.name}'s noise stays below its last bit at every gain, so it cannot be measured: put an amplifier "
            "before it, or calibrate with `--skip gains`"
        )
    if not points:
        raise MeasurementError(
            f"{rx.name} clips at its lowest gain with the transmitter off: switch off whatever else is on the air, "
            "or put an attenuator before the receiver"
        )
    return Curve.through(points)


def _read_noise(rx: Receiver) -> Estimate | None:
    """None if the receiver clips, and minus infinity if its samples hardly change."""
    captures = [gapless_capture(rx, SAMPLES) for _ in range(CAPTURES)]
    each = [CaptureBlocks.of(capture.iq) for capture in captures]
    if all(
        PeakLevel.between_bursts(blocks, capture.clipped).clipped
        for blocks, capture in zip(each, captures, strict=True)
    ):
        return None
    if all(np.mean(np.diff(capture.iq) != 0) < LEAST_CHANGING_SHARE for capture in captures):
        return Estimate(-np.inf, 0.0)
    spectra = np.concatenate([blocks.spectra[blocks.clean] for blocks in each])
    parts = np.array([part.mean(axis=0) for part in np.array_split(spectra, PARTS)])
    kept, skirts_db = _noise_bins(np.median(parts, axis=0))
    if skirts_db > MOST_SKIRTS_DB:
        raise MeasurementError(
            "the receiver's own noise is hidden under the phase noise of a strong signal that is not the rig's."
            f"{others_remark(DirectListener(rx).scan())}"
        )
    parts_dbfs = decibels(BLOCK * parts[:, kept].mean(axis=1))
    # Some bursts are too faint to show in one block, or so long that they fill a capture.
    noise = Estimate.mean_of(parts_dbfs[parts_dbfs <= np.quantile(parts_dbfs, 0.25) + FAINT_BURST_DB])
    return Estimate(noise.value, noise.margin + 1.5 * skirts_db)


def _noise_bins(spectrum: Floats) -> tuple[Mask, float]:
    """The bins that hold no line, and by how many dB the skirts of strong lines raise them."""
    typical = np.median(spectrum[_FLAT])
    kept = _FLAT & ~scipy.ndimage.maximum_filter1d(_FLAT & (spectrum > LINE_RATIO * typical), LINE_BINS, mode="wrap")
    kept = kept if kept.sum() > LINE_BINS else _FLAT
    is_peak = spectrum == scipy.ndimage.maximum_filter1d(spectrum, LINE_BINS, mode="wrap")
    skirts = np.zeros(BLOCK)
    for line in _FREQUENCIES[is_peak & (spectrum > SKIRTED_RATIO * typical)]:
        # Phase noise falls with the square of the distance, so its rise near the line tells what is left far away.
        squared = np.sin(np.pi * (_FREQUENCIES - line)) ** 2 + 1e-9
        near = (squared > NEAR_SQUARED[0]) & (squared < NEAR_SQUARED[1])
        skirts += max(np.median((spectrum[near] - typical) * squared[near]), 0) / squared
    kept &= skirts <= np.quantile(skirts[kept], 0.5)
    return kept, float(-decibels(1 - skirts[kept].mean() / spectrum[kept].mean()))
