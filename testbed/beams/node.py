"""Runs a selector inside the ris node, which shows the beam it picks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_interface.errors import InputError
from firmware_interface.layout import Pattern
from testbed.beams.codebooks import spherical_waves
from testbed.beams.selector import ChannelSelector, ProbeSelector, Selector
from testbed.measure import PowerMeter
from testbed.nodes.service import Service
from testbed.rig import Rig


@dataclass(frozen=True)
class BeamChoice:
    index: int
    """Into the selector's codebook."""
    pattern: Pattern
    """Now on the panel."""
    probe_powers: NDArray[np.float64]
    """Linear, in the unit of `measure`. Empty for a choice from channel knowledge."""


class BeamService(Service):
    role = "ris"

    def choose_from_powers(self, selector: bytes, powers: np.ndarray) -> int:
        deployed = ProbeSelector.from_bytes(selector)
        return self._show(deployed, deployed.choose(powers))

    def choose_from_channel(self, selector: bytes, channel: np.ndarray, static: complex) -> int:
        deployed = ChannelSelector.from_bytes(selector)
        return self._show(deployed, deployed.choose(channel, static))

    def _show(self, selector: Selector, index: int) -> int:
        self.panel.set_pattern(selector.codebook[index])
        return index


def choose_beam(rig: Rig, selector: ProbeSelector, measure: Callable[[Pattern], float]) -> BeamChoice:
    """Measure each probe, and leave the chosen beam on the panel.

    `measure`, such as a `PowerMeter`, maps a bool pattern (rows, columns) to its linear power, in any unit.
    """
    _check_deployable(rig, selector, ProbeSelector)
    powers = np.array([measure(probe) for probe in selector.probes], float)
    index = rig.service(BeamService).choose_from_powers(selector.to_bytes(), powers)
    return BeamChoice(index, selector.codebook[index], powers)


def choose_beam_from_channel(
    rig: Rig, selector: ChannelSelector, channel: ArrayLike | None = None, static: complex = 0
) -> BeamChoice:
    """Leave on the panel the beam chosen for `channel`: by default the line of sight between the `[bench]` positions.

    `channel` and `static` are those of `ChannelSelector.choose`.
    """
    _check_deployable(rig, selector, ChannelSelector)
    if channel is None:
        bench = rig.settings.bench
        if bench is None:
            raise InputError("this selector needs the channel: pass one, or give tx_m and rx_m in the rig's [bench]")
        elements_m = rig.panel.layout.element_positions_m()
        channel = spherical_waves(elements_m, rig.tx.settings().frequency_hz, bench.tx_m, bench.rx_m)[0]
    gains, static = np.asarray(channel, complex), complex(static)
    index = rig.service(BeamService).choose_from_channel(selector.to_bytes(), gains, static)
    return BeamChoice(index, selector.codebook[index], np.empty(0))


def deploy_selector(rig: Rig, selector: Selector) -> tuple[BeamChoice, float]:
    """Let either kind of selector set the panel. Also returns its measured gain over a plain reflector, in dB."""
    _check_deployable(rig, selector, type(selector))
    with PowerMeter(rig) as measure:
        plain = max(measure(rig.panel.layout.plain_reflector()), measure.noise_power)
        if isinstance(selector, ProbeSelector):
            choice = choose_beam(rig, selector, measure)
        else:
            choice = choose_beam_from_channel(rig, cast(ChannelSelector, selector))
        return choice, float(10 * np.log10(max(measure.read(), measure.noise_power) / plain))


def _check_deployable(rig: Rig, selector: Selector, kind: type[Selector]) -> None:
    if not isinstance(selector, kind):
        raise InputError(
            f"this selector chooses from {selector.observes}, and one using {kind.observes} is needed here"
        )
    selector.check_fits(rig.panel.layout, rig.tx.settings().frequency_hz)
    selector.codebook.check_serves(rig.settings.bench, "the selector")
