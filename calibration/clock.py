"""How fast the transmitter's crystal runs against the receiver's, and how that drifts.

One crystal sets a Pluto's carrier and its sample rate. A converter's LO has an error of its own, so behind one the
carrier's offset says nothing of the sample clocks.
"""

import math

import numpy as np

from calibration.estimates import Curve, Estimate, Record, Steps, no_steps, student_95
from calibration.measure.tone import MARK_PERIOD
from calibration.probe import Probe, probing
from firmware_interface.devices import Devices
from firmware_interface.errors import InputError
from firmware_interface.samples import IQ

CAPTURE_SAMPLES = 1 << 17
CAPTURES = 8
SPACING_SAMPLES = 1 << 16
"""At 100 ppm, two lines a sixteenth of the rate apart slip by 0.4 of a cycle in this many samples."""
DRIFT_READINGS = 61
USUAL_DRIFT_S = 600.0
DRIFT_DURATION_S = (1.0, 86_400.0)
LEAST_SYNTHESISER_STEP_HZ = 4.8
"""A Pluto's true tuning step, though it states 1 Hz. Any other radio is taken to be no finer."""
MODULATION_DEPTH = 0.9


class ClockDrift(Record, frozen=True):
    ppm_per_hour: Estimate
    offsets_ppm: Curve
    """The clock offset, against seconds from the first reading."""


def measure_clock_offset(devices: Devices) -> Estimate:
    """The transmitter's clock error minus the receiver's, in ppm, as the carrier on the air shows it."""
    with probing(devices) as probe:
        offset = Estimate.mean_of([_read_offset(probe) for _ in range(CAPTURES)])
        step_hz = max(LEAST_SYNTHESISER_STEP_HZ, *(radio.ranges().frequency_hz.step for radio in (probe.tx, probe.rx)))
        rounding_ppm = 1e6 * step_hz / 2 / probe.tx.settings().frequency_hz
    return Estimate(offset.value, math.hypot(offset.margin, rounding_ppm))


def measure_sample_clock_offset(devices: Devices) -> Estimate:
    """The same for the sample clocks, from the spacing of two lines, which no LO can change."""
    with probing(devices) as probe:
        probe.send(distort=_modulated)
        return Estimate.mean_of([_read_spacing_offset(probe) for _ in range(4 * CAPTURES)])


def _modulated(tone: IQ) -> IQ:
    """The tone, amplitude-modulated so that it has a line on each side, inside the room that it was given."""
    envelope = 1 + MODULATION_DEPTH * np.cos(2 * np.pi * np.arange(len(tone)) / MARK_PERIOD)
    return (tone * envelope / (1 + MODULATION_DEPTH)).astype(np.complex64)


def _read_spacing_offset(probe: Probe) -> float:
    blocks = probe.capture(SPACING_SAMPLES)
    side = probe.tx.settings().sample_rate_hz / probe.rate_hz / MARK_PERIOD  # in cycles a received sample
    above, below = (blocks.phasors(probe.tone_hz / probe.rate_hz + sign * side)[blocks.clean] for sign in (1, -1))
    beat = above.astype(complex) * below.conj()
    # It turns by well under a cycle in the capture, so its angle from the mean needs no unwrapping.
    radians_per_sample = np.polyfit(blocks.centres()[blocks.clean], np.angle(beat * beat.mean().conjugate()), 1)[0]
    return float(1e6 * radians_per_sample / (2 * np.pi * 2 * side))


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
    correlation = np.clip(residuals[1:] @ residuals[:-1] / (residuals @ residuals + 1e-30), 0, 0.9)
    factor = student_95(DRIFT_READINGS - 2)
    margin = factor * math.sqrt(covariance[0, 0] * (1 + correlation) / (1 - correlation))
    margins = (factor * float(residuals.std(ddof=2)),) * DRIFT_READINGS
    curve = Curve(tuple(times_s.tolist()), tuple(offsets_ppm.tolist()), margins)
    return ClockDrift(Estimate(3600 * float(slope), 3600 * margin), curve)


def _read_offset(probe: Probe) -> float:
    """The clock offset in ppm, from the slope of the tone's phase over one capture."""
    blocks = probe.capture(CAPTURE_SAMPLES)
    radians = np.unwrap(np.angle(blocks.phasors(probe.tone_hz / probe.rate_hz)[blocks.clean]))
    times_s = blocks.centres()[blocks.clean] / probe.rate_hz
    tone_hz = probe.tone_hz + float(np.polyfit(times_s, radians, 1)[0]) / (2 * np.pi)
    # Where one crystal sets both the carrier and the sample rate, the tone's whole frequency scales with it.
    sent_hz = probe.tx.settings().frequency_hz + probe.spacing_hz
    return 1e6 * (probe.rx.settings().frequency_hz + tone_hz - sent_hz) / sent_hz
