"""Runs a selector inside the ris node, which shows the beam it picks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calibration.reading_units import linear_powers
from firmware_interface.errors import InputError
from firmware_interface.layout import BenchGeometry, Pattern
from testbed.measure import PowerMeter
from testbed.measure.pattern_gain import gain_over_plain
from testbed.measure.power_meter import default_reader
from testbed.measure.units import unit_of
from testbed.rig import Rig
from testbed.rig.nodes.deploying import ModelService, deploy
from testbed.surface.codebooks import Codebook, Floats, line_of_sight
from testbed.surface.selector import ChannelSelector, ProbeSelector, Selector


@dataclass(frozen=True)
class BeamChoice:
    index: int
    """The beam's place in the selector's codebook."""
    pattern: Pattern
    """The beam, which is now on the panel."""
    probe_powers: NDArray[np.float64]
    """Linear, whatever the unit of `measure`. Empty for a choice from channel knowledge."""


class BeamService(ModelService[Selector]):
    role = "ris"

    def choose_from_powers(self, digest: str, powers: np.ndarray) -> int:
        selector = cast(ProbeSelector, self._model_of(digest))
        return self._show(selector, selector.choose(powers))

    def choose_from_channel(self, digest: str, channel: np.ndarray, static: complex) -> int:
        selector = cast(ChannelSelector, self._model_of(digest))
        return self._show(selector, selector.choose(channel, static))

    def _decode(self, content: bytes) -> Selector:
        return Selector.from_bytes(content)

    def _show(self, selector: Selector, index: int) -> int:
        self.panel.set_pattern(selector.codebook[index])
        return index


def choose_beam(
    rig: Rig,
    selector: ProbeSelector,
    measure: Callable[[Pattern], float],
    *,
    unit: str = "power",
    check_unit: bool = True,
) -> BeamChoice:
    """Read a trained selector's probe patterns, and leave the beam that it then chooses on the panel.

    `measure`, such as a `PowerMeter`, maps a pattern (rows, columns) to a reading in `unit`: "power" (linear, at
    any scale), "amplitude", "db", "dbm" or "loss-db". With `check_unit`, readings that another unit explains far
    better raise MeasurementError.
    """
    bench = bench_of(measure) if isinstance(measure, PowerMeter) else rig.settings.bench
    _check_deployable(rig, selector, ProbeSelector, bench)
    named, beams = unit_of(measure, unit), selector.codebook
    values = np.array([_one_reading(measure(probe)) for probe in selector.probes])
    powers = linear_powers(values, named)
    if not (usable := np.isfinite(powers)).all():
        raise InputError(
            f"`measure` returned {values[~usable][0]:g}, and {named.readings} cannot be that: check the instrument, "
            'or name its unit, as in unit="db"'
        )
    if check_unit and not isinstance(measure, PowerMeter):
        from calibration.channel_fit.unit_check import check_readings_unit  # slow to import, and seldom needed

        check_readings_unit(selector.probes, values, named, beams.layout, beams.frequency_hz, _aimed_phase(beams))
    index = _node_with(rig, selector).choose_from_powers(selector.digest, powers)
    return BeamChoice(index, selector.codebook[index], powers)


def choose_beam_from_channel(
    rig: Rig, selector: ChannelSelector, channel: ArrayLike | None = None, static: complex = 0
) -> BeamChoice:
    """Leave on the panel the beam chosen for `channel`: by default the line of sight between the `[bench]` positions.

    `channel` and `static` are those of `ChannelSelector.choose`.
    """
    bench = rig.settings.bench
    _check_deployable(rig, selector, ChannelSelector, bench)
    if channel is None:
        if bench is None:
            raise InputError("this selector needs the channel: pass one, or give tx_m and rx_m in the rig's [bench]")
        channel = line_of_sight(rig.panel.layout, rig.settings.frequency_hz, bench)
    gains, static = np.asarray(channel, complex), complex(static)
    index = _node_with(rig, selector).choose_from_channel(selector.digest, gains, static)
    return BeamChoice(index, selector.codebook[index], np.empty(0))


def deploy_selector(rig: Rig, selector: Selector, receiver: str | None = None) -> tuple[BeamChoice, float]:
    """Let a trained selector set a rig's panel. Returns its choice, and the measured dB over a plain reflector.

    `receiver` names the receiver or analyser to read: by default `rx`, or else the rig's only one.
    """
    rig.require("a selector", "panel")
    meter = PowerMeter(rig, receivers=receiver or default_reader(rig, "measuring a selector's gain"))
    rig = _towards(rig, meter.receivers[0])
    _check_deployable(rig, selector, type(selector), rig.settings.bench)
    with meter as measure:
        if isinstance(selector, ProbeSelector):
            choice = choose_beam(rig, selector, measure)
        else:
            choice = choose_beam_from_channel(rig, cast(ChannelSelector, selector))
        return choice, gain_over_plain(measure, choice.pattern).db


def bench_of(meter: PowerMeter) -> BenchGeometry | None:
    """The antennas that `meter` reads between, as the rig file states them."""
    return _towards(meter.rig, meter.receivers[0]).settings.bench


def _towards(rig: Rig, reader: str) -> Rig:
    return rig.using(rx=reader) if reader in rig.receivers else rig


def _one_reading(reading: ArrayLike) -> float:
    if np.size(reading) != 1 or np.iscomplexobj(reading):
        raise InputError(
            f"`measure` returned {reading!r:.80}, and a selector serves one receiver from one real number: read one, "
            'as with PowerMeter(rig, receivers="eve")'
        )
    return np.asarray(reading, float).item()


def _node_with(rig: Rig, selector: Selector) -> BeamService:
    node = rig.service(BeamService)
    deploy(node, selector.digest, selector.to_bytes)
    return node


def _aimed_phase(codebook: Codebook) -> Floats | None:
    """The phase at each element of the line of sight that the beams are aimed around."""
    if (bench := codebook.bench) is None:
        return None
    channel = line_of_sight(codebook.layout, codebook.frequency_hz, bench)
    return np.angle(channel).reshape(codebook.layout.shape).astype(float)


def _check_deployable(rig: Rig, selector: Selector, kind: type[Selector], bench: BenchGeometry | None) -> None:
    rig.require("a selector", "panel")
    if not isinstance(selector, Selector):
        raise InputError(f"{selector!r:.80} is not a selector: read a saved one with testbed.load_selector(folder)")
    if not isinstance(selector, kind):
        raise InputError(
            f"this selector chooses from {selector.observes}, and one using {kind.observes} is needed here"
        )
    selector.check_fits(rig.panel.layout, rig.settings.frequency_hz)
    selector.codebook.check_serves(bench, "the selector")
