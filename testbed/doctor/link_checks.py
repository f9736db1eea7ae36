"""Checks over the air, with a tone. They see only what the receiver captures."""

from collections.abc import Iterator

import numpy as np

from calibration.estimates import decibels
from calibration.power import TONE_CYCLES_PER_SAMPLE, ToneReading, fit_gain, peak_dbfs, read_tone, tone
from firmware_interface.errors import MeasurementError
from firmware_interface.layout import Pattern
from testbed.doctor.bench_check import CHECKED_ELEMENTS, check_bench
from testbed.doctor.findings import Finding
from testbed.rig import Rig

SAMPLES = 16384
_PATTERNS = 8
_HEADROOM_DB = 12.0
_CRYSTALS_PPM = 50.0  # two at ±25
_GAIN_STEP_DB = 6.0
_GAIN_TOLERANCE_DB = 1.5
_WEAK_TONE_DB = 25.0


def check_link(rig: Rig) -> Iterator[Finding]:
    quiet = _check_quiet(rig)
    yield quiet
    if quiet.status == "failed":
        return
    layout = rig.panel.layout
    patterns = [layout.plain_reflector(), *(np.random.default_rng(1).random((_PATTERNS - 1, *layout.shape)) < 0.5)]
    rig.tx.set_gain(rig.settings.tx_gain_db)
    rig.tx.transmit(tone())
    yield _check_clipping(rig, patterns)
    try:
        fit_gain(rig.rx, _HEADROOM_DB)
    except MeasurementError:  # it clips at every gain, which has just been reported
        return
    readings = _read_each(rig, patterns)
    strongest = int(np.argmax([reading.power for reading in readings]))
    rig.panel.set_pattern(patterns[strongest])
    heard = _check_tone(rig, readings[strongest])
    yield heard
    if heard.status != "failed":
        yield _check_gain_step(rig, readings[strongest].frequency_hz)
        yield (effect := _check_panel_effect(rig, patterns, readings[strongest].frequency_hz))
        if effect.status == "ok" and rig.settings.bench and layout.size in CHECKED_ELEMENTS:
            yield check_bench(rig, rig.settings.bench)
    rig.tx.stop()


def _read_each(rig: Rig, patterns: list[Pattern], near_hz: float | None = None) -> list[ToneReading]:
    readings = []
    for pattern in patterns:
        rig.panel.set_pattern(pattern)
        readings.append(read_tone(rig.rx.capture(SAMPLES), near_hz))
    return readings


def _check_quiet(rig: Rig) -> Finding:
    capture = rig.rx.capture(SAMPLES)
    level_dbfs = decibels(float(np.mean(np.abs(capture.iq) ** 2)))
    seen = f"{level_dbfs:.1f} dBFS with the transmitter off, at rx gain {capture.settings.gain_db:g} dB"
    if capture.clipped:
        fix = "lower rx_gain_db, or find what else transmits here (Wi-Fi shares this band) and move frequency_hz"
        return Finding("noise", "failed", f"{seen}, and it clips", fix)
    if (stranger := read_tone(capture)).detected:
        return Finding(
            "noise",
            "warning",
            f"{seen}, with a carrier at {stranger.frequency_hz / 1e3:+.0f} kHz",
            "run `ris-testbed silence --uri URI` on any other Pluto nearby, or move frequency_hz",
        )
    return Finding("noise", "ok", seen)


def _check_clipping(rig: Rig, patterns: list[Pattern]) -> Finding:
    """Leaves the panel on its loudest pattern."""
    captures = []
    for pattern in patterns:
        rig.panel.set_pattern(pattern)
        captures.append(rig.rx.capture(SAMPLES))
    loudest = int(np.argmax([np.mean(np.abs(capture.iq) ** 2) for capture in captures]))
    rig.panel.set_pattern(patterns[loudest])
    gains = f"at tx gain {rig.tx.settings().gain_db:g} dB and rx gain {rig.rx.settings().gain_db:g} dB"
    if not any(capture.clipped for capture in captures):
        return Finding("clipping", "ok", f"none: the peak is {max(map(peak_dbfs, captures)):.1f} dBFS {gains}")
    try:
        fix = f"set rx_gain_db = {fit_gain(rig.rx, _HEADROOM_DB):g}, or lower tx_gain_db"
    except MeasurementError:
        fix = "lower tx_gain_db, and on a cable put in a 30 dB attenuator: over +2.5 dBm may damage the receiver"
    return Finding("clipping", "failed", f"the receiver clips {gains}", fix)


def _check_tone(rig: Rig, reading: ToneReading) -> Finding:
    """The tone must be there, and go when the transmitter stops."""
    tuned = rig.rx.settings()
    rig.tx.stop()
    without = read_tone(rig.rx.capture(SAMPLES), reading.frequency_hz)
    rig.tx.transmit(tone())
    if not reading.detected or without.power > reading.power / 2:
        return Finding(
            "tone",
            "failed",
            f"not heard with any of {_PATTERNS} patterns, at tx gain {rig.tx.settings().gain_db:g} dB",
            "check that the antennas are on the transmitter's Tx and the receiver's Rx socket, face the panel and "
            "are made for this band, and that tx and rx are not swapped in the rig file; then raise tx_gain_db",
        )
    offset_hz = reading.frequency_hz - TONE_CYCLES_PER_SAMPLE * tuned.sample_rate_hz
    offset_ppm = 1e6 * offset_hz / tuned.frequency_hz
    margin_db = decibels(reading.power / max(reading.noise_power, 1e-30))
    seen = (
        f"{decibels(reading.power):.1f} dBFS, {margin_db:.0f} dB above the noise at its frequency; "
        f"the clocks differ by {offset_ppm:+.1f} ppm ({offset_hz / 1e3:+.1f} kHz)"
    )
    if abs(offset_ppm) > _CRYSTALS_PPM:
        fix = "two healthy crystals differ by 50 ppm at most: check each radio's xo_correction, normally near 40000000"
        return Finding("tone", "warning", seen, fix)
    if margin_db < _WEAK_TONE_DB:
        return Finding("tone", "warning", seen, "frames need more: raise tx_gain_db, or move the antennas closer")
    return Finding("tone", "ok", seen)


def _check_gain_step(rig: Rig, tone_hz: float) -> Finding:
    """A level that does not follow the gain means compression, AGC, or a signal that is not ours."""
    high_db = rig.tx.settings().gain_db
    high = read_tone(rig.rx.capture(SAMPLES), tone_hz)
    step_db = high_db - rig.tx.set_gain(rig.tx.ranges().gain_db.nearest(high_db - _GAIN_STEP_DB))
    low = read_tone(rig.rx.capture(SAMPLES), tone_hz)
    rig.tx.set_gain(high_db)
    fell_db = decibels(high.power / max(low.power, 1e-30))
    seen = f"{step_db:g} dB less tx gain lowered the tone by {fell_db:.1f} dB"
    if abs(fell_db - step_db) <= _GAIN_TOLERANCE_DB:
        return Finding("linearity", "ok", seen)
    if decibels(high.power / max(high.noise_power, 1e-30)) < _WEAK_TONE_DB:
        return Finding("linearity", "warning", f"{seen}, but it is too weak to judge", "raise tx_gain_db")
    fix = "an amplifier is compressing, or something moved: lower tx_gain_db or add an attenuator, and keep still"
    return Finding("linearity", "failed", seen, fix)


def _check_panel_effect(rig: Rig, patterns: list[Pattern], tone_hz: float) -> Finding:
    """Patterns must differ from each other by more than each differs from its own repeat."""
    first, second = ([decibels(reading.power) for reading in _read_each(rig, patterns, tone_hz)] for _ in range(2))
    levels_db = np.add(first, second) / 2
    repeat_db = float(np.sqrt(np.mean(np.subtract(first, second) ** 2)))
    seen = f"{_PATTERNS} patterns span {np.ptp(levels_db):.2f} dB, and repeat within {repeat_db:.2f} dB"
    if np.std(levels_db) > max(2 * repeat_db, 0.02):
        return Finding("panel effect", "ok", seen)
    fix = (
        "on a cable this is as it should be. Over the air, aim both antennas at the panel, match their polarisation "
        "to it, screen the direct path, and check its supply"
    )
    return Finding("panel effect", "warning", f"{seen}: the panel does not change the signal", fix)
