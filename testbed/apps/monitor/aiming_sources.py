"""Where the level comes from while aiming: our own frames, a receiver by itself, or an analyser."""

import sys
from collections import deque
from collections.abc import Generator
from typing import Any

from calibration.estimates import decibels
from calibration.measure.gain import PeakLevel, PeakWindow, step_gain
from firmware_interface.errors import DeviceError, InputError, MeasurementError
from testbed.apps.monitor.view import FLOOR_DBFS, power_dbfs
from testbed.measure import FrameLink, Tally
from testbed.measure.live_fields import reception_fields
from testbed.measure.power_meter import AnalyserMeter, power_readers
from testbed.phy.modem import Modem
from testbed.rig import Rig

FRAME_SYMBOLS = 1024
FRAMES_PER_READING = 4
COUNTED_READINGS = 20
"""The error counts on show are those of so many of the latest readings."""
CAPTURE_SAMPLES = 16384
PEAK_WINDOW = PeakWindow(aim_dbfs=-10.0, low_dbfs=-24.0)

Readings = Generator[dict[str, Any], None, None]
"""An endless series of fields for the live feed. Each `point` holds the conditions that its source adds."""


def choose_reader(rig: Rig, name: str | None) -> str:
    """Return the receiver or analyser `name`, or else the first: receivers come before analysers."""
    readers = list(dict.fromkeys([*rig.receivers, *power_readers(rig)]))
    if not readers:
        raise InputError(
            f"aiming needs a receiver, or an instrument with `s21` such as an analyser, and this rig has "
            f"{', '.join(rig.devices)}: add one to the rig file (see docs/rigs.md), or give a run's folder to follow"
        )
    if name is not None and name not in readers:
        raise InputError(f"--rx {name} is no receiver or analyser of this rig: use {' or '.join(readers)}")
    return name or readers[0]


def frame_readings(rig: Rig, modem: Modem, seed: int, holds_gain: bool) -> Readings:
    """Read frames of our own, which are on the air until it is closed. Levels are referred to the first rx gain."""
    level_gain_db = rig.rx.set_gain(rig.settings.rx_gain_db)
    tx_gain_db = rig.tx.set_gain(rig.settings.tx_gain_db)
    recent: deque[Tally] = deque(maxlen=COUNTED_READINGS)
    payload_bytes = max(int(FRAME_SYMBOLS * modem.model.bits * (modem.code.rate if modem.code else 1)) // 8, 1)
    with FrameLink(rig, modem.model, payload_bytes, seed, waveform=modem.waveform, code=modem.code) as link:
        while True:
            _, reception = next(link.receptions(sys.maxsize, FRAMES_PER_READING * FRAME_SYMBOLS))
            recent.append(reception.tally)
            gain_db = link.hold.rx_gain_db
            yield {
                **reception_fields(reception, sum(recent, Tally()), link.modem.model),
                "point": {"tx_gain_db": f"{tx_gain_db:g}", "rx_gain_db": f"{gain_db:g}"},
                "level_gain_db": level_gain_db,
                "rx_gain_db": gain_db,
                "values": _other_levels(rig),
            }
            if not holds_gain:
                level = PeakLevel.of(reception.snippet, bool(reception.tally.clipped_captures))
                step_gain(link.hold, level, PEAK_WINDOW, highest_rx_db=level_gain_db)


def listening_readings(rig: Rig) -> Readings:
    """Read the level of whatever else is on the air, at a fixed gain."""
    gain_db = rig.rx.set_gain(rig.settings.rx_gain_db)
    while True:
        capture = rig.rx.capture(CAPTURE_SAMPLES)
        yield {
            "iq": capture.iq,
            "clipped": capture.clipped,
            "point": {"transmitter": "none", "rx_gain_db": f"{gain_db:g}"},
            "values": _other_levels(rig),
        }


def analyser_readings(rig: Rig, name: str) -> Readings:
    """Read |S21|² at the carrier from the analyser `name`."""
    meter = AnalyserMeter(rig, name)
    while True:
        try:
            power = meter.read()
        except MeasurementError as error:  # someone who is aiming may well have a cable off
            raise DeviceError(str(error), name) from error
        yield {"power_dbfs": max(float(decibels(power)), FLOOR_DBFS), "point": {}}


def _other_levels(rig: Rig) -> dict[str, float]:
    """Read the level at each other receiver, which stays at the rig file's gain."""
    captures = {name: rx.capture(CAPTURE_SAMPLES) for name, rx in rig.receivers.items() if name != rig.rx_name}
    return {
        f"{name}_level_dbfs{' (clips)' if capture.clipped else ''}": power_dbfs(capture.iq)
        for name, capture in captures.items()
    }
