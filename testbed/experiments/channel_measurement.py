"""The complex channel of each pattern, as a measurement of sweeps."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from calibration.estimates import decibels
from firmware_interface.errors import MeasurementError
from firmware_interface.layout import Pattern
from testbed.experiments.batch_measurement import BatchMeasurement, Session
from testbed.experiments.inputs import Inputs
from testbed.experiments.measurement import Cost
from testbed.experiments.plan import Plan
from testbed.experiments.point_view import PointView
from testbed.experiments.settings import Experiment
from testbed.rig import Rig, RigSettings
from testbed.store.arrays import LabelledArray

if TYPE_CHECKING:
    from testbed.measure.channel.meter import ChannelMeter

LARGEST_LEVEL_CHANGE_DB = 1.0
"""Of a set's reference pattern at equal gains. Radios drift by less than this as they warm up."""
# Of a pattern on emulated devices. It takes longer in a wide band, whose samples cross USB slower than they come.
PATTERN_S, PATTERN_S_PER_HZ = 0.014, 3e-9
MOST_SHOWINGS_EXPECTED = 1.5
TONE_BYTES, INDEX_BYTES = 16, 120
_METER_KEYS = ("bandwidth_hz", "tones", "max_error_db")


@dataclass
class Channel(BatchMeasurement):
    inputs: Inputs
    keys = ("receivers", *_METER_KEYS)
    set_keys = ("bandwidth_hz", "tones")
    keeps_sets = True
    batch_points = 98  # two of the meter's stretches between checks of the room
    session_s = 1.2

    @contextmanager
    def session(self, rig: Rig, point: PointView, set_number: int, kept: Any) -> Iterator[Session]:
        names, meters, references = point.experiment.receivers, {}, {}
        with ExitStack() as stack:
            gains_db = {name: radio.settings().gain_db for name, radio in (rig.transmitters | rig.receivers).items()}
            for name in names or [None]:
                prefix = f"{name}_" if len(names) > 1 else ""
                earlier = (kept or {}).get(f"{prefix}channel")
                meter = meters[prefix] = _meter(rig, point.experiment, name, earlier and earlier["reference"])
                stack.enter_context(meter)
                if meter.reference is not None:
                    now = references[f"{prefix}channel"] = {
                        "gains_db": [gains_db[rig.tx_name], gains_db[meter.receiver]],
                        "reference": msgspec.to_builtins(meter.reference),
                    }
                    _check_level(earlier or now, now, set_number)
            yield Session(partial(_measure, meters, set_number), references or None)

    def check(self, rig: Rig, point: PointView, plan: Plan) -> None:
        """The meter names what the rig lacks, and a band that its radios cannot cover."""
        experiment, frequencies_hz = point.experiment, plan.axes["frequency_hz"]
        values = [plan.axes.get(key, [getattr(experiment, key)]) for key in _METER_KEYS]
        for frequency_hz in {min(frequencies_hz), max(frequencies_hz)}:
            if frequency_hz != rig.settings.frequency_hz:
                rig.set_frequency(frequency_hz)
            for name, *settings in product(experiment.receivers or [None], *values):
                _meter(rig, experiment.with_keys(dict(zip(_METER_KEYS, settings, strict=True)), "grid"), name)

    def calculated_cost(self, rig: RigSettings, point: PointView) -> Cost:
        from calibration.measure.channel.comb import usual_tones

        experiment = point.experiment
        meters = max(len(experiment.receivers), 1)
        seconds = meters * (PATTERN_S + PATTERN_S_PER_HZ * experiment.bandwidth_hz)
        disk_bytes = meters * (INDEX_BYTES + TONE_BYTES * (experiment.tones or usual_tones(experiment.bandwidth_hz)))
        return Cost((seconds, MOST_SHOWINGS_EXPECTED * seconds), (disk_bytes, disk_bytes))


def _meter(rig: Rig, experiment: Experiment, receiver: str | None, reference: Any = None) -> "ChannelMeter":
    """Its modules are imported only now, since other runs start faster without them."""
    from calibration.measure.channel.references import ChannelReference
    from testbed.measure.channel.meter import ChannelMeter

    return ChannelMeter(
        rig,
        experiment.bandwidth_hz,
        experiment.tones,
        reference=reference and msgspec.convert(reference, ChannelReference),
        max_error_db=experiment.max_error_db,
        receiver=receiver,
    )


def _check_level(earlier: dict[str, Any], now: dict[str, Any], set_number: int) -> None:
    """The meter compares only the references' shapes, since it does not know at which gains a set began."""
    before, after = (np.sum(np.square(each["reference"]["response"])) for each in (earlier, now))
    change_db = float(decibels(after / before))
    if earlier["gains_db"] == now["gains_db"] and abs(change_db) > LARGEST_LEVEL_CHANGE_DB:
        raise MeasurementError(
            f"the level has changed by {change_db:+.1f} dB since set {set_number} began, at the same gains, so the "
            "bench or the room has changed: put it back, or measure into a new folder"
        )


def _measure(
    meters: dict[str, "ChannelMeter"], set_number: int, points: list[PointView], patterns: list[Pattern]
) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [{} for _ in points]
    for prefix, meter in meters.items():
        offsets = {"offset_hz": LabelledArray(meter.offsets_hz, ("offset_hz",), "Hz")}
        units = "FS/FS" if meter.receiver in meter.rig.receivers else "V/V"
        channels = meter(patterns)
        powers = np.mean(np.abs(channels) ** 2, axis=1)
        for row, channel, power, error in zip(rows, channels, powers, meter.errors, strict=True):
            row[f"{prefix}channel_db"] = round(float(decibels(power)), 3)
            row[f"{prefix}channel_error_db"] = round(float(decibels(error / power)), 2)
            row[f"{prefix}channel"] = LabelledArray(channel, ("offset_hz",), units, offsets)
    return [row | {"channel_set": set_number} for row in rows]
