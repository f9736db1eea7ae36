"""How fast the transmitter's crystal runs against the receiver's, and how that drifts."""

import math

import numpy as np

from calibration.estimates import Curve, Estimate, Record, Steps, no_steps, student_95
from calibration.probe import Probe, probing
from firmware_interface.devices import Devices
from firmware_interface.errors import InputError

CAPTURE_SAMPLES = 1 << 17
CAPTURES = 8
DRIFT_READINGS = 61
USUAL_DRIFT_S = 600.0
DRIFT_DURATION_S = (1.0, 86_400.0)
SYNTHESISER_STEP_HZ = 4.8


class ClockDrift(Record, frozen=True):
    ppm_per_hour: Estimate
    offsets_ppm: Curve
    """Against seconds from the first reading."""


def measure_clock_offset(devices: Devices) -> Estimate:
    """The transmitter's clock error minus the receiver's, in ppm."""
    with probing(devices) as probe:
        offset = Estimate.mean_of([_read_offset(probe) for _ in range(CAPTURES)])
        rounding_ppm = 1e6 * SYNTHESISER_STEP_HZ / 2 / probe.tx.settings().frequency_hz
    return Estimate(offset.value, math.hypot(offset.margin, rounding_ppm))


def check_drift_duration(duration_s: float) -> None:
    if not DRIFT_DURATION_S[0] <= duration_s <= DRIFT_DURATION_S[1]:
        raise InputError(f"drift is measured over 1 s to 24 hours, not {duration_s:g} s: ten minutes is usual")


def measure_clock_drift(devices: Devices, duration_s: float = USUAL_DRIFT_S, progress: Steps = no_steps) -> ClockDrift:
    """The slope of the clock offset. The tone stays on throughout, so the radio is as warm as it is in use."""
    check_drift_duration(duration_s)
    readings = []
    with probing(devices) as probe:
        start_s = devices.clock.now_s()
        for index in range(DRIFT_READINGS):
            progress(index, DRIFT_READINGS)
            devices.clock.sleep(max(start_s + duration_s * index / (DRIFT_READINGS - 1) - devices.clock.now_s(), 0))
            offset_ppm = _read_offset(probe)
            readings.append((devices.clock.now_s(), offset_ppm))
    progress(DRIFT_READINGS, DRIFT_READINGS)
    times_s, offsets_ppm = np.transpose(readings)
    times_s -= times_s[0]
    (slope, start_ppm), covariance = np.polyfit(times_s, offsets_ppm, 1, cov=True)
    residuals = offsets_ppm - start_ppm - slope * times_s
    # A crystal that wanders leaves residuals that follow one another, and so count for fewer readings.
    likeness = np.clip(residuals[1:] @ residuals[:-1] / (residuals @ residuals + 1e-30), 0, 0.9)
    factor = student_95(DRIFT_READINGS - 2)
    margin = factor * math.sqrt(covariance[0, 0] * (1 + likeness) / (1 - likeness))
    margins = (factor * float(residuals.std(ddof=2)),) * DRIFT_READINGS
    curve = Curve(tuple(times_s.tolist()), tuple(offsets_ppm.tolist()), margins)
    return ClockDrift(Estimate(3600 * float(slope), 3600 * margin), curve)


def _read_offset(probe: Probe) -> float:
    """In ppm, from the slope of the tone's phase over one capture."""
    blocks = probe.capture(CAPTURE_SAMPLES)
    radians = np.unwrap(np.angle(blocks.phasors(probe.tone_hz / probe.rate_hz)[blocks.clean]))
    times_s = blocks.centres()[blocks.clean] / probe.rate_hz
    tone_hz = probe.tone_hz + float(np.polyfit(times_s, radians, 1)[0]) / (2 * np.pi)
    # One crystal sets both the carrier and the sample rate, so the tone's whole frequency scales with it.
    sent_hz = probe.tx.settings().frequency_hz + probe.spacing_hz
    return 1e6 * (probe.rx.settings().frequency_hz + tone_hz - sent_hz) / sent_hz
