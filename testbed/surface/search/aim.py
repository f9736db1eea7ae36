"""What a search with an objective is for: the function, whose powers it gets, and where their noise comes from."""

from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from calibration.estimates import decibels
from calibration.reading_units import Unit
from firmware_interface.errors import InputError
from firmware_interface.layout import BenchGeometry
from testbed.measure import PowerMeter
from testbed.measure.channel.meter import ChannelMeter
from testbed.store.own_code import CodeRecord
from testbed.surface.objectives.named import GivenObjective, Objective, objective_named
from testbed.surface.objectives.scoring import Scoring, stated_noise
from testbed.surface.search.metered_channels import MeteredChannels, MeteredPowers
from testbed.surface.search.readings import SearchReading

MEASURED_NOISE_DOUBT_DB = 0.25
"""Half the 95% interval of a noise floor from a meter's shortest scan of the band."""
LEAST_PLAUSIBLE_SNR_DB = -30.0
"""Where no reading has more, a stated noise power is most likely on another scale than the readings."""


class Aim(msgspec.Struct, frozen=True):
    """What a search's settings say of its objective. Nothing has to run to read it."""

    name: str
    unit: str
    is_band: bool
    receivers: tuple[str, ...] = ()
    """The receivers' names, if a rig's meter reads them."""
    offsets_hz: tuple[float, ...] = ()
    """The tones' offsets from the carrier, if a `ChannelMeter` reads a band."""
    noise_power: tuple[float, ...] | None = None
    """The linear noise power, if it was stated."""
    code: CodeRecord | None = None
    """The record of the source, if the objective is the user's."""

    def axis_label(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    def doubt_about_noise(self, readings: Sequence[SearchReading]) -> str:
        """A warning if the stated noise power is far above every reading, or else empty."""
        if self.noise_power is None:
            return ""
        highest_db = float(decibels(max(reading.power for reading in readings if not reading.fault)))
        if highest_db - (noise_db := float(decibels(min(self.noise_power)))) > LEAST_PLAUSIBLE_SNR_DB:
            return ""
        return (
            f"the noise power was stated as {noise_db:.0f} dB, and no reading is above {highest_db:.0f} dB: state it "
            "on the scale of the readings, which is dBFS for a rig's powers"
        )

    def labels(self, count: int) -> list[str]:
        if self.is_band:
            return [f"tone {number}" for number in range(1, count + 1)]
        return list(self.receivers) or [f"receiver {number}" for number in range(1, count + 1)]


def take_aim(
    measure: object, given: GivenObjective | None, noise_power: ArrayLike | None, unit: Unit, minimise: bool
) -> tuple[Aim, Scoring] | tuple[None, None]:
    """The objective's record and its scoring function, once it is known to suit `measure`. Or None for both."""
    objective = None if given is None else objective_named(given)
    stated, meters = stated_noise(noise_power, unit, objective), _meters_of(measure)
    if objective is None:
        return None, None
    if minimise:
        raise InputError("a search makes the most of its objective, so leave out `minimise` and negate the function")
    receivers = tuple(name for meter in meters for name in _receivers_of(meter))
    band = meters[0] if len(meters) == 1 and isinstance(meters[0], ChannelMeter) else None
    if meters:
        _check_meter_suits(objective, receivers, reads_band=band is not None)
    can_measure_noise = bool(meters) and all(name in meters[0].rig.receivers for name in receivers)
    if objective.needs_noise and stated is None and not can_measure_noise:
        raise InputError(
            f"the objective {objective.name} needs the noise power, which only a rig's own meter measures, and only on "
            "radios: give noise_power in the unit of the readings, or --noise-db on the command line"
        )

    # Receivers have the noise of the rig's whole sample rate, also where a narrow band is read for their phase.
    widths = [
        meter.rig.settings.sample_rate_hz / meter.bandwidth_hz if isinstance(meter, ChannelMeter) and not band else 1
        for meter in meters
    ]

    def noise() -> ArrayLike | None:
        if stated or not can_measure_noise:
            return stated
        return np.hstack([width * meter.band_noise_power for width, meter in zip(widths, meters, strict=True)])

    is_band = band is not None or objective.over == "tones"
    offsets_hz = tuple(band.offsets_hz.tolist()) if band else ()
    code = objective.code.record if objective.code else None
    aim = Aim(objective.name, objective.unit, is_band, receivers, offsets_hz, stated, code)
    return aim, Scoring(objective, noise, is_band, 0.0 if stated else MEASURED_NOISE_DOUBT_DB)


def benches_of(measure: object) -> tuple[BenchGeometry | None, ...]:
    """For each receiver of a rig's meter, the antennas' positions as the rig file states them."""
    pairs = ((meter.rig, name) for meter in _meters_of(measure) for name in _receivers_of(meter))
    return tuple(rig.using(rx=name).settings.bench if name in rig.receivers else None for rig, name in pairs)


def _meters_of(measure: object) -> list[PowerMeter | ChannelMeter]:
    if isinstance(measure, MeteredChannels | MeteredPowers):
        return list(measure.meters)
    return [measure] if isinstance(measure, PowerMeter | ChannelMeter) else []


def _receivers_of(meter: PowerMeter | ChannelMeter) -> list[str]:
    return meter.receivers if isinstance(meter, PowerMeter) else [meter.receiver]


def _check_meter_suits(objective: Objective, receivers: tuple[str, ...], reads_band: bool) -> None:
    if objective.over == "tones" and not reads_band:
        raise InputError(
            f"the objective {objective.name} is over the tones of one receiver, and this search reads a power at "
            f"{' and '.join(receivers)}: name one receiver, and read it with a ChannelMeter"
        )
    if objective.over == "receivers" and len(receivers) < 2:
        raise InputError(
            f"the objective {objective.name} needs two or more receivers, and this search reads only {receivers[0]}: "
            "name them all, and add a [receivers.NAME] table to the rig file if it has no other (see docs/rigs.md)"
        )
