"""Checks over the air, with a tone. They see only what the receiver captures."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from calibration.estimates import decibels
from calibration.measure.band import describe_others, new_line, survey
from calibration.measure.gain import ClippingError, fit_gain, headroom
from calibration.measure.listener import SCAN_SAMPLES, DirectListener
from firmware_interface.errors import MeasurementError
from testbed.apps.doctor.bench_check import check_bench
from testbed.apps.doctor.findings import Diagnosis
from testbed.apps.doctor.panel_checks import check_panel_effect
from testbed.apps.gain_keys import rx_gain_key, tx_gain_key
from testbed.measure.tone_meter import ToneMeter
from testbed.rig import Rig

_TRIED_PATTERNS = 8
_HEADROOM_DB = 12.0
_CRYSTALS_PPM = 50.0  # two at ±25
_FRAME_BAND = 1.35 / 2  # of the sample rate, at two samples a symbol
_GAIN_STEP_DB = 6.0
_GAIN_TOLERANCE_DB = 1.5
_WEAK_TONE_DB = 25.0
_UNSCALED_DBFS = 6.0  # a profile's corrections may lift a peak a little above full scale
_SCALE_FIX = "in the receiver's `_capture`, scale I and Q so that the converter's full scale is 1.0"


def check_link(rig: Rig) -> Iterator[Diagnosis]:
    """Between the rig's `tx` and `rx`. Without a transmitter, only what the receiver hears."""
    quiet = _check_quiet(rig)
    yield quiet
    if quiet.status == "failed" or not rig.has("tx"):
        return
    try:
        with ToneMeter(rig, rig.settings.tx_gain_db, SCAN_SAMPLES) as meter:
            if rig.has("panel"):
                _show_strongest(rig, meter)
            yield _check_clipping(rig, meter)
            yield _check_tone(rig, meter)
            yield _check_gain_step(rig, meter)
            effects = list(check_panel_effect(meter, rig.panel.layout)) if rig.has("panel") else []
            yield from effects
    except ClippingError:
        fix = (
            f"lower {tx_gain_key(rig)}, and on a cable put in a 30 dB attenuator: over +2.5 dBm may damage the receiver"
        )
        yield Diagnosis("clipping", "failed", f"the receiver clips at tx gain {rig.settings.tx_gain_db:g} dB", fix)
    except MeasurementError as error:
        if left_on := _check_left_on(rig):
            yield left_on
            return
        fix = (
            "check that the antennas are on the transmitter's Tx and the receiver's Rx socket, face the panel and "
            "are made for this band, and that tx and rx are not swapped in the rig file"
        )
        yield Diagnosis("tone", "failed", str(error), fix)
    else:
        if effects and effects[0].status == "ok":
            yield from check_bench(rig, rig.rx_name)


def _check_left_on(rig: Rig) -> Diagnosis | None:
    """A tone is found by switching it off, so one that stays on passes for another's. But it follows the gain."""
    tx, listener = rig.tx, DirectListener(rig.rx)
    resting_db, resting = tx.settings().gain_db, survey(listener)
    tx.set_gain(tx.ranges().gain_db.nearest(min(rig.settings.tx_gain_db, tx.highest_gain_db())))
    try:
        line = new_line(survey(listener), resting)
    finally:
        tx.set_gain(resting_db)
    if line is None:
        return None
    seen = f"a line of {decibels(line[1]):z.0f} dBFS follows the gain after `stop`: {tx.key} may still be transmitting"
    return Diagnosis(
        "tone", "failed", seen, f"unplug {tx.key}. If it is a class of your own, its `_stop` must silence it"
    )


def _check_quiet(rig: Rig) -> Diagnosis:
    scan = survey(DirectListener(rig.rx))
    seen = f"{decibels(scan.powers.sum()):z.1f} dBFS with the transmitter off, at rx gain {scan.settings.gain_db:g} dB"
    if scan.level.peak_dbfs > _UNSCALED_DBFS:
        return Diagnosis("noise", "failed", f"{seen}, with peaks beyond full scale", _SCALE_FIX)
    if scan.level.clipped:
        fix = (
            f"lower {rx_gain_key(rig)}, or find what else transmits here (Wi-Fi shares this band) and move frequency_hz"
        )
        return Diagnosis("noise", "failed", f"{seen}, and it clips", fix)
    if others := describe_others(scan):
        fix = (
            "power readings avoid other signals, but frames suffer from them. Run `ris-testbed silence --uri URI` on "
            "any other Pluto nearby, or move frequency_hz"
        )
        return Diagnosis("noise", "warning", f"{seen}, with {others}", fix)
    return Diagnosis("noise", "ok", seen)


def _show_strongest(rig: Rig, meter: ToneMeter) -> None:
    layout = rig.panel.layout
    random = layout.random_patterns(np.random.default_rng(1), _TRIED_PATTERNS - 1)
    rig.panel.set_pattern(max([layout.plain_reflector(), *random], key=meter))


def _check_clipping(rig: Rig, meter: ToneMeter) -> Diagnosis:
    hold, hear = meter.hold, partial(DirectListener(rig.rx).level, SCAN_SAMPLES)
    gains = f"at tx gain {hold.tx_gain_db:g} dB and rx gain {hold.set_rx_gain(rig.settings.rx_gain_db):g} dB"
    if (level := hear()).peak_dbfs > _UNSCALED_DBFS:
        return Diagnosis("clipping", "failed", f"the peak is {level.peak_dbfs:+z.1f} dBFS {gains}", _SCALE_FIX)
    if not level.clipped:
        return Diagnosis("clipping", "ok", f"none: the peak is {level.peak_dbfs:z.1f} dBFS {gains}")
    fix = f"set {rx_gain_key(rig)} = {fit_gain(hold, hear, headroom(_HEADROOM_DB)):g}, or lower {tx_gain_key(rig)}"
    return Diagnosis("clipping", "failed", f"the receiver clips {gains}", fix)


def _check_tone(rig: Rig, meter: ToneMeter) -> Diagnosis:
    power, tuned = meter.read(), rig.rx.settings()
    offset_hz = meter.link.tone_hz - meter.link.sent_hz
    offset_ppm, margin_db = 1e6 * offset_hz / tuned.frequency_hz, _margin_db(power, meter)
    seen = (
        f"{decibels(power):z.1f} dBFS, {margin_db:z.0f} dB above the noise at its frequency; "
        f"the clocks differ by {offset_ppm:+z.1f} ppm ({offset_hz / 1e3:+z.1f} kHz)"
    )
    if (needed_hz := 2 * abs(offset_hz) / (1 - _FRAME_BAND)) > tuned.sample_rate_hz:
        fix = (
            f"that moves part of each frame out of the receiver's band. Set sample_rate_hz to "
            f"{needed_hz / 1e6 + 0.05:.1f}e6 or more, or use the profile from `ris-testbed calibrate --only clock`"
        )
        return Diagnosis("tone", "failed", seen, fix)
    if abs(offset_ppm) > _CRYSTALS_PPM:
        fix = (
            "two healthy crystals differ by 50 ppm at most: check each Pluto's xo_correction, normally near 40000000, "
            "and the reference of any converter"
        )
        return Diagnosis("tone", "warning", seen, fix)
    if margin_db < _WEAK_TONE_DB:
        return Diagnosis(
            "tone", "warning", seen, f"frames need more: raise {tx_gain_key(rig)}, or move the antennas closer"
        )
    return Diagnosis("tone", "ok", seen)


def _check_gain_step(rig: Rig, meter: ToneMeter) -> Diagnosis:
    """A level that does not follow the gain means compression or AGC."""
    hold, high = meter.hold, meter.read()
    if _margin_db(high, meter) < _WEAK_TONE_DB:
        return Diagnosis("linearity", "warning", "the tone is too weak to judge", f"raise {tx_gain_key(rig)}")
    high_db = hold.tx_gain_db
    step_db = high_db - hold.set_tx_gain(rig.tx.ranges().gain_db.nearest(high_db - _GAIN_STEP_DB))
    if not step_db:
        return Diagnosis("linearity", "warning", "the transmitter is at its lowest gain", f"raise {tx_gain_key(rig)}")
    fell_db = decibels(high) - decibels(meter.read())
    hold.set_tx_gain(high_db)
    seen = f"{step_db:g} dB less tx gain lowered the tone by {fell_db:z.1f} dB"
    if abs(fell_db - step_db) <= _GAIN_TOLERANCE_DB:
        return Diagnosis("linearity", "ok", seen)
    fix = f"an amplifier is compressing, or something moved: lower {tx_gain_key(rig)} or attenuate, and keep still"
    return Diagnosis("linearity", "failed", seen, fix)


def _margin_db(power: float, meter: ToneMeter) -> float:
    return float(decibels(power) - decibels(meter.noise_power))
