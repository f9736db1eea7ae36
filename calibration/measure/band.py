"""From scans of the band: which line is the rig's own, where there is room for it, and what else is on the air."""

from dataclasses import replace

import numpy as np
import scipy.fft

from calibration.estimates import decibels
from calibration.measure.listener import Scan, ToneListener
from calibration.measure.spectra import BLOCK
from calibration.measure.tone import PERIOD, ROOM, TONE_CYCLES

FLAT_BAND = 1 / 3
"""A real radio's filters droop beyond this share of the sample rate, on either side of the carrier."""
HEARD_BAND = 0.42
"""Beyond this, a line may be the alias of one outside the band."""
CLEAR_OF_DC = 1 / 16
"""The tone stays this share of the sample rate away from the receiver's DC notch and the transmitter's LO leakage."""
ROOM_BINS = round(ROOM * BLOCK)
NEW_LINE_RATIO = 2.0
"""A bin that rises by this ratio holds a new line. Between two scans of the same noise, the largest is about 1.6."""
FAINT_LINE_RATIO, FOREIGN_LINE_RATIO = 10.0, 14.0
"""Ratios of a line's power to the noise under it. The strongest peak of noise alone has about 7."""
CROWDED_RATIO = 10.0
NOTABLE_BURST_SHARE = 0.003
SURVEY_SCANS = 24
"""A tenth of a second at 4 MS/s, in which even an idle Wi-Fi network sends a beacon."""

_FREQUENCIES = scipy.fft.fftfreq(BLOCK)
_PLACES = np.array(sorted(range(TONE_CYCLES % 64 - PERIOD // 2, PERIOD // 2, 64), key=lambda n: abs(n - TONE_CYCLES)))


def new_line(sending: Scan, quiet: Scan) -> tuple[float, float] | None:
    """The frequency in cycles a sample, and the power, of the strongest line that was not there in silence."""
    before = np.maximum(quiet.powers, sending.floor)
    strengths = np.where(sending.powers > NEW_LINE_RATIO * before, sending.powers - before, 0)
    if not strengths.any():
        # A line too faint to lift its bin still stands out at full resolution, where nothing else was.
        was_empty = (quiet.powers < NEW_LINE_RATIO * quiet.floor) & (quiet.line_powers < sending.line_powers / 3)
        stands_out = sending.line_powers > FAINT_LINE_RATIO * sending.line_floor
        strengths = np.where(was_empty & stands_out, sending.line_powers, 0)
    index = int(np.argmax(strengths))
    if not strengths[index] or abs(_FREQUENCIES[index]) > HEARD_BAND:
        return None
    return float(sending.lines[index]), float(strengths[index])


def usable_places(carrier_offset: float) -> np.ndarray:
    """The tones, in cycles a period, that both radios pass unharmed, starting with the usual one.

    `carrier_offset` is where the receiver hears the transmitter's carrier, in cycles a sample.
    """
    frequencies = np.abs([_PLACES / PERIOD, _PLACES / PERIOD + carrier_offset])
    return _PLACES[((frequencies >= CLEAR_OF_DC) & (frequencies <= FLAT_BAND)).all(axis=0)]


def quiet_place(places: np.ndarray, carrier_offset: float, quiet: Scan) -> int | None:
    """The first of `places` that is about as quiet as any. None if other signals crowd them all."""
    bins = np.rint((places / PERIOD + carrier_offset) * BLOCK).astype(int)
    loudest = quiet.powers[(bins[:, None] + np.arange(-ROOM_BINS, ROOM_BINS + 1)) % BLOCK].max(axis=1)
    if loudest.min() > CROWDED_RATIO * quiet.floor:
        return None
    return int(places[np.argmax(loudest <= NEW_LINE_RATIO * loudest.min())])


def foreign_lines(quiet: Scan) -> list[tuple[float, float]]:
    """Steady lines other than DC, as (cycles a sample, power), the strongest first."""
    powers = quiet.line_powers
    is_peak = (powers >= np.roll(powers, 1)) & (powers > np.roll(powers, -1))
    # A strong line's skirts are noise, and so have peaks of their own.
    stands_out = powers > FOREIGN_LINE_RATIO * np.maximum(quiet.line_floor, _lowest_nearby(quiet))
    is_line = is_peak & stands_out & (abs(quiet.lines) > 1 / PERIOD)
    return sorted(zip(quiet.lines[is_line].tolist(), powers[is_line].tolist(), strict=True), key=lambda line: -line[1])


def _lowest_nearby(scan: Scan) -> np.ndarray:
    """The noise under each bin's line, from the quieter of the bins just beyond the line's reach."""
    return np.minimum(np.roll(scan.powers, 3), np.roll(scan.powers, -3)) * scan.line_floor / scan.floor


def survey(listener: ToneListener) -> Scan:
    """A scan in silence that listens long enough to meet rare bursts."""
    scans = [listener.scan() for _ in range(SURVEY_SCANS)]
    quietest = min(scans, key=lambda scan: scan.floor)
    # A burst that fills a scan shows only against the other scans.
    shares = [1.0 if scan.floor > NEW_LINE_RATIO * quietest.floor else scan.burst_share for scan in scans]
    return replace(quietest, burst_share=float(np.mean(shares)))


def describe_others(quiet: Scan) -> str:
    """What a scan in silence shows besides noise, for a message. Empty if nothing."""
    found = []
    if lines := foreign_lines(quiet):
        frequency, power = lines[0]
        offset_hz = frequency * quiet.settings.sample_rate_hz
        found.append(f"a carrier of {decibels(power):z.0f} dBFS at {offset_hz / 1e3:+z.0f} kHz")
    if quiet.burst_share > NOTABLE_BURST_SHARE:
        found.append(f"bursts, such as Wi-Fi's, that spoil {100 * quiet.burst_share:.2g}% of the samples")
    return " and ".join(found)


def others_remark(quiet: Scan) -> str:
    """A sentence to end an error with, or nothing."""
    if others := describe_others(quiet):
        return f" With the transmitter off, the receiver hears {others}: switch that off, or change frequency_hz."
    return ""
