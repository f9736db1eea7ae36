"""The complex channel of each pattern, as a measurement of sweeps."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import msgspec
import numpy as np

from calibration.estimates import decibels
from calibration.measure.channel.comb import usual_tones
from calibration.measure.channel.references import ChannelReference
from firmware_interface.errors import MeasurementError
from firmware_interface.layout import Pattern
from testbed.experiments.batch_measurement import BatchMeasurement, BatchSession
from testbed.experiments.channel_sets import RadioStart, SetStart, scale_to_continue, set_start
from testbed.experiments.inputs import Inputs
from testbed.experiments.measurement import PointCost
from testbed.experiments.plan import Plan
from testbed.experiments.point_view import PointView
from testbed.experiments.settings import Experiment
from testbed.measure.channel.meter import ChannelMeter
from testbed.rig import Rig, RigSettings
from testbed.store.arrays import LabelledArray

# A pattern's time on emulated devices. It is longer in a wide band, whose samples cross USB slower than they come.
PATTERN_S = 0.011
PATTERN_S_PER_HZ = 3.6e-9
MOST_SHOWINGS_EXPECTED = 1.5
TONE_BYTES, INDEX_BYTES = 16, 120
_METER_KEYS = ("bandwidth_hz", "tones", "max_error_db")


@dataclass(frozen=True)
class _Reader:
    meter: ChannelMeter
    start: SetStart
    scale: float
    """Takes out the drift of the radios' gain since the set began."""


@dataclass
class Channel(BatchMeasurement):
    inputs: Inputs
    keys = ("receivers", *_METER_KEYS)
    set_keys = ("bandwidth_hz", "tones")
    keeps_sets = True
    batch_points = 98  # two of the meter's stretches between checks of the room
    session_s = 1.2

    @contextmanager
    def session(self, rig: Rig, point: PointView, set_number: int, kept: Any) -> Iterator[BatchSession]:
        names, readers = point.experiment.receivers, {}
        gains_db = {name: radio.settings().gain_db for name, radio in (rig.transmitters | rig.receivers).items()}
        with ExitStack() as stack:
            for name in names or [None]:
                array = f"{name}_channel" if len(names) > 1 else "channel"
                earlier = msgspec.convert(kept[array], SetStart) if kept else None
                reference = earlier.reference if isinstance(earlier, RadioStart) else None
                meter = stack.enter_context(_meter(rig, point.experiment, name, reference))
                start = set_start(meter, gains_db, point.experiment.max_error_db)
                readers[array] = _Reader(meter, start, scale_to_continue(earlier or start, start, set_number))
            starts = {array: msgspec.to_builtins(reader.start) for array, reader in readers.items()}
            yield BatchSession(partial(_measure, readers, set_number), starts)

    def check(self, rig: Rig, point: PointView, plan: Plan) -> None:
        """The meter names what the rig lacks, and a band that its radios cannot cover."""
        experiment, frequencies_hz = point.experiment, plan.axes["frequency_hz"]
        values = [plan.axes.get(key, [getattr(experiment, key)]) for key in _METER_KEYS]
        for frequency_hz in {min(frequencies_hz), max(frequencies_hz)}:
            if frequency_hz != rig.settings.frequency_hz:
                rig.set_frequency(frequency_hz)
            for name, *settings in product(experiment.receivers or [None], *values):
                _meter(rig, experiment.with_keys(dict(zip(_METER_KEYS, settings, strict=True)), "grid"), name)

    def calculated_cost(self, rig: RigSettings, point: PointView) -> PointCost:
        experiment = point.experiment
        meters = max(len(experiment.receivers), 1)
        seconds = meters * (PATTERN_S + PATTERN_S_PER_HZ * experiment.bandwidth_hz)
        disk_bytes = meters * (INDEX_BYTES + TONE_BYTES * (experiment.tones or usual_tones(experiment.bandwidth_hz)))
        return PointCost((seconds, MOST_SHOWINGS_EXPECTED * seconds), (disk_bytes, disk_bytes))


def _meter(
    rig: Rig, experiment: Experiment, receiver: str | None, reference: ChannelReference | None = None
) -> ChannelMeter:
    bandwidth_hz, tones, max_error_db = experiment.bandwidth_hz, experiment.tones, experiment.max_error_db
    return ChannelMeter(rig, bandwidth_hz, tones, reference=reference, max_error_db=max_error_db, receiver=receiver)


def _measure(
    readers: dict[str, _Reader], set_number: int, points: list[PointView], patterns: list[Pattern]
) -> list[dict[str, Any] | MeasurementError]:
    rows: list[dict[str, Any]] = [{} for _ in points]
    refusals: dict[int, MeasurementError] = {}
    for array, reader in readers.items():
        meter = reader.meter
        offsets = {"offset_hz": LabelledArray(meter.offsets_hz, ("offset_hz",), "Hz")}
        units = "FS/FS" if meter.receiver in meter.rig.receivers else "V/V"
        channels = reader.scale * meter(patterns, skip_refused=True)
        refusals |= meter.refusals
        powers, errors = np.mean(np.abs(channels) ** 2, axis=1), reader.scale**2 * meter.errors
        for row, channel, power, error in zip(rows, channels, powers, errors, strict=True):
            row[f"{array}_db"] = round(float(decibels(power)), 3)
            row[f"{array}_error_db"] = round(float(decibels(error / power)), 2)
            row[array] = LabelledArray(channel, ("offset_hz",), units, offsets)
    return [refusals.get(place) or row | {"channel_set": set_number} for place, row in enumerate(rows)]
