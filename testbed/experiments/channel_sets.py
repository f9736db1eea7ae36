"""What a run keeps of the start of a set of channels, and whether a later meter can continue that set."""

from collections.abc import Mapping

import msgspec
import numpy as np

from calibration.estimates import decibels
from calibration.measure.channel import refusals
from calibration.measure.channel.alignment import power_of
from calibration.measure.channel.link import CHECK_SIGMAS
from calibration.measure.channel.references import ChannelReference, Pairs, as_pairs, from_pairs
from firmware_interface.errors import MeasurementError
from testbed.measure.channel.meter import ChannelMeter

LARGEST_DRIFT_DB = 1.0
"""How far the radios' gain may drift. A larger change of level is taken to mean that the bench has changed."""


class RadioStart(msgspec.Struct, tag="radios"):
    reference: ChannelReference
    tx_gain_db: float
    rx_gain_db: float


class AnalyserStart(msgspec.Struct, tag="analyser"):
    """An analyser needs no reference, so one pattern's channel is kept only to recognise the room."""

    response: Pairs
    tolerance: float
    """The power by which it may differ at a tone."""


SetStart = RadioStart | AnalyserStart


def set_start(meter: ChannelMeter, gains_db: Mapping[str, float], max_error_db: float) -> SetStart:
    """What to keep of a meter that has just been entered, with the radios at these gains."""
    if meter.reference is not None:
        return RadioStart(meter.reference, gains_db[meter.rig.tx_name], gains_db[meter.receiver])
    response = meter(meter.rig.panel.layout.random_pattern(np.random.default_rng(0)))
    allowed = 10 ** (max_error_db / 10) * max(meter.typical_power, power_of(response))
    return AnalyserStart(as_pairs(response), float(max(allowed, CHECK_SIGMAS**2 * meter.errors[0])))


def scale_to_continue(earlier: SetStart, now: SetStart, set_number: int) -> float:
    """The factor that brings the present channels to the set's level. Raises MeasurementError if the room has changed.

    The meter has compared the shapes of radios' references, but it does not know at which gains a set began.
    """
    if isinstance(earlier, AnalyserStart) and isinstance(now, AnalyserStart):
        if power_of(from_pairs(now.response) - from_pairs(earlier.response)) > earlier.tolerance:
            raise MeasurementError(f"{refusals.CHANGED}.")
        return 1.0
    assert isinstance(earlier, RadioStart) and isinstance(now, RadioStart)
    if (earlier.tx_gain_db, earlier.rx_gain_db) != (now.tx_gain_db, now.rx_gain_db):
        return 1.0
    change = power_of(from_pairs(now.reference.response)) / power_of(from_pairs(earlier.reference.response))
    if abs(decibels(change)) > LARGEST_DRIFT_DB:
        raise MeasurementError(
            f"the level has changed by {decibels(change):+.1f} dB since set {set_number} began, at the same gains, so "
            "the bench or the room has changed: put it back, or measure into a new folder"
        )
    return float(change**-0.5)
