"""The receiver's own noise at each gain, read between other signals."""

import numpy as np
import scipy

from calibration.estimates import Curve, Estimate, Steps, decibels, no_steps
from calibration.measure.band import others_remark
from calibration.measure.gain import Level
from calibration.measure.hold import Hold
from calibration.measure.listener import DirectListener, gapless_capture
from calibration.measure.spectra import BLOCK, Blocks, Floats, Mask
from firmware_interface.contract import Devices, Receiver
from firmware_interface.errors import MeasurementError

SAMPLES, CAPTURES, PARTS = 16384, 3, 16
LINE_RATIO = 1.6
"""A bin this far above the others holds a line, and so do its neighbours."""
LINE_BINS = 9
SKIRTED_RATIO = 1e4
"""A line this far above the noise has phase noise that shows across the band."""
SKIRT_ALLOWANCE = 2.0
"""For two lines, whose skirts fill in each other's quiet side."""
MOST_SKIRTS_DB = 2.0
FAINT_BURST_DB = 0.5

_FREQUENCIES = scipy.fft.fftfreq(BLOCK)
_FLAT = np.abs(np.abs(_FREQUENCIES) - 0.185) < 0.165
"""Clear of DC and of the edges, where a real receiver's filter lowers the noise."""


def measure_noise_floor(devices: Devices, progress: Steps = no_steps) -> Curve:
    """Noise in dBFS over the sample rate, against the rx gain, up to the highest gain at which it does not clip."""
    rx, points = devices.rx, {}
    gains_db = np.arange(rx.ranges().gain_db.low, rx.ranges().gain_db.high + 0.5).tolist()
    with Hold(devices, "calibration") as hold:
        for done, gain_db in enumerate(gains_db):
            progress(done, len(gains_db))
            gain_db = hold.set_rx_gain(gain_db)
            if (noise_dbfs := _read_noise(rx)) is None:
                break
            points[gain_db] = noise_dbfs
    progress(len(gains_db), len(gains_db))
    if not points:
        raise MeasurementError(
            f"{rx.name} clips at its lowest gain with the transmitter off: switch off whatever else is on the air, "
            "or put an attenuator before the receiver"
        )
    return Curve.through(points)


def _read_noise(rx: Receiver) -> Estimate | None:
    """None if the receiver clips."""
    captures = [gapless_capture(rx, SAMPLES) for _ in range(CAPTURES)]
    each = [Blocks.of(capture.iq) for capture in captures]
    if all(
        Level.between_bursts(blocks, capture.clipped).clipped for blocks, capture in zip(each, captures, strict=True)
    ):
        return None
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
    return Estimate(noise.value, noise.margin + skirts_db)


def _noise_bins(spectrum: Floats) -> tuple[Mask, float]:
    """The bins that hold no line, and by how many dB a strong line's skirts may still raise them."""
    typical = np.median(spectrum[_FLAT])
    kept = _FLAT & ~scipy.ndimage.maximum_filter1d(_FLAT & (spectrum > LINE_RATIO * typical), LINE_BINS, mode="wrap")
    kept = kept if kept.sum() > LINE_BINS else _FLAT
    if spectrum[2:-1].max() < SKIRTED_RATIO * typical:
        return kept, 0.0
    smooth = scipy.ndimage.median_filter(spectrum, 2 * LINE_BINS + 1, mode="wrap")
    quietest = kept & (smooth <= np.quantile(smooth[kept], 0.25))
    # A skirt falls with the square of the distance, so what is left of it far away is less than what it has lost.
    return quietest, float(abs(decibels(spectrum[kept].mean()) - decibels(spectrum[quietest].mean()))) * SKIRT_ALLOWANCE
