"""Measures the field that arrives at a rig's panel, with the receiver as the panel's feed."""

from functools import lru_cache

import numpy as np

from calibration.estimates import decibels
from calibration.measure.borrowed_panel import borrowed_panel
from calibration.measure.channel.comb import BANDWIDTH_HZ
from firmware_interface.errors import InputError, MeasurementError
from testbed.measure.channel.meter import ChannelMeter
from testbed.measure.sounding.aperture import FedAperture
from testbed.measure.sounding.field import Field
from testbed.rig import Rig

ANGLES_BANDWIDTH_HZ = 10e6
"""In the same time it measures twice the patterns of 20 MHz, which tell more than finer delays do."""

_CHANNEL_ERROR_DB = -15.0  # the fit copes with this, and repeating a pattern would take time
_FIELD_ERROR_DB = -10.0

_aperture = lru_cache(maxsize=4)(FedAperture)


def aperture_of(rig: Rig, bandwidth_hz: float) -> FedAperture:
    """At the rig's present carrier."""
    rig.require("measuring angles", "panel")
    BANDWIDTH_HZ.check(bandwidth_hz, "bandwidth_hz", "That is the range in which angles are measured.")
    if (feed_m := rig.settings.position_of(rig.rx_name)) is None:
        where = "rx_m in [bench]" if rig.rx_name == "rx" else f"position_m in [receivers.{rig.rx_name}]"
        raise InputError(
            f"measuring angles needs the place of the receiver's antenna, which is the panel's feed: give {where} of "
            "the rig file, to a centimetre (see docs/angles.md)"
        )
    return _aperture(rig.panel.layout, rig.settings.frequency_hz, feed_m, bandwidth_hz)


def measure_field(rig: Rig, bandwidth_hz: float, tx_gain_db: float) -> Field:
    """The panel's pattern is put back. Without a level reference, the field's level means nothing.

    Each call is a set of its own, so the bench may move between two.
    """
    aperture = aperture_of(rig, bandwidth_hz)
    patterns = aperture.patterns()
    meter = ChannelMeter(
        rig, bandwidth_hz, aperture.tones, tx_gain_db, max_error_db=_CHANNEL_ERROR_DB, receiver=rig.rx_name
    )
    with borrowed_panel(rig.panel) as show, meter:
        show(patterns[0])
        channels = meter(patterns)
        gain = 10 ** (((rig.settings.level_reference_db or 0) + tx_gain_db + meter.rx_gain_db) / 20)
    field = Field.from_channels(aperture, channels / gain, meter.errors / gain**2)
    error_db = decibels(field.error / np.mean(np.abs(field.readings) ** 2))
    if error_db > _FIELD_ERROR_DB:
        raise MeasurementError(
            f"too little arrives by the panel to measure angles: the field's error is {error_db:.0f} dB, and may be "
            f"{_FIELD_ERROR_DB:g}. Turn the panel to the transmitter, move the receiver's antenna nearer to the panel, "
            "or raise tx_gain_db."
        )
    return field
