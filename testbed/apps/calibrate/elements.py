"""The routine `elements`: complex readings wherever the rig gives them, and powers where it does not."""

import logging

from calibration.elements import ElementResponses, measure_elements
from calibration.estimates import Steps
from calibration.measure.channel.comb import BANDWIDTH_HZ, RATE_PER_BANDWIDTH
from calibration.panel_readers import AnalyserAtCarrier
from firmware_interface.errors import InputError, MeasurementError
from testbed.measure import ChannelMeter, ElementMaps, map_elements
from testbed.rig import Rig

USUAL_BANDWIDTH_HZ = 20e6
MAX_ERROR_DB = -18.0
"""The error allowed in one reading. Each response is a mean over hundreds, so repeats would only cost time."""
MAPS_PERCENT = 60
"""The part of the progress bar that the complex readings take."""

_log = logging.getLogger(__name__)


def calibrate_elements(
    rig: Rig, analyser: AnalyserAtCarrier | None, bandwidth_hz: float | None, seed: int, steps: Steps
) -> ElementResponses:
    """Powers need no coherence and less signal, so they may succeed where the meter refuses, or else say why not."""

    def later_steps(done: int, total: int) -> None:
        steps(MAPS_PERCENT + (100 - MAPS_PERCENT) * done // total, 100)

    try:
        maps, refusal = _maps(rig, analyser, bandwidth_hz or _usual_bandwidth_hz(rig, analyser), seed, steps), ""
    except (InputError, MeasurementError) as error:
        maps, refusal = None, str(error)
    responses = measure_elements(rig, seed, later_steps, analyser, maps)
    if responses.echoes is None:
        _log.warning(
            "the elements were measured by power alone, which gives no echoes and decides fewer wirings, because %s",
            refusal or "the complex readings did not predict the powers of other patterns",
        )
    return responses


def _maps(rig: Rig, analyser: AnalyserAtCarrier | None, bandwidth_hz: float, seed: int, steps: Steps) -> ElementMaps:
    receiver, gain_db = (analyser.name, None) if analyser else (None, rig.tx.highest_gain_db())
    with ChannelMeter(rig, bandwidth_hz, tx_gain_db=gain_db, max_error_db=MAX_ERROR_DB, receiver=receiver) as meter:
        return map_elements(meter, seed, lambda task, done, total: steps(MAPS_PERCENT * done // total, 100))


def _usual_bandwidth_hz(rig: Rig, analyser: AnalyserAtCarrier | None) -> float:
    """The usual band, or the rig's own if that is wider, as far as the radios can sample it and may send in it."""
    if analyser:
        return USUAL_BANDWIDTH_HZ
    room_hz = 2 * min(abs(edge_hz - rig.settings.frequency_hz) for edge_hz in rig.tx.limits.allowed_band_hz)
    rate_hz = min(room_hz, *(radio.ranges().sample_rate_hz.high for radio in (rig.tx, rig.rx)))
    wanted_hz = max(USUAL_BANDWIDTH_HZ, rig.settings.sample_rate_hz / RATE_PER_BANDWIDTH)
    return BANDWIDTH_HZ.nearest(min(rate_hz / RATE_PER_BANDWIDTH, wanted_hz))
