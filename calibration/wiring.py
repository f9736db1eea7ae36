"""How the panel is wired, from the wavefront that the antennas' positions say it must see."""

import numpy as np

from calibration.elements import ElementResponses
from calibration.estimates import Complex, Record
from calibration.wiring_faults import WIRINGS, Wiring, command_of_element
from firmware_interface.layout import BenchGeometry, PanelLayout, wavelength_m

TAPE_ERROR_M = 0.05
PANEL_TURN_RAD = np.radians(2)
WORST_FIT = 0.4
"""A misfit is the share of the elements' power that the stated wavefront does not explain."""


class WiringCheck(Record, frozen=True):
    possible: tuple[Wiring, ...]
    """The wirings that fit. Several if the geometry does not decide, and none if the positions cannot be right."""
    misfits: dict[Wiring, float]

    @property
    def decided(self) -> Wiring | None:
        return self.possible[0] if len(self.possible) == 1 else None

    def __str__(self) -> str:
        if self.decided:
            return self.decided
        if not self.possible:
            return "cannot tell: no wiring fits the [bench] positions, so measure them again"
        fitting = "every wiring fits" if len(self.possible) == len(self.misfits) else " or ".join(self.possible)
        return (
            f"cannot tell: {fitting}{'' if 'straight' in self.possible else ', but not straight'}. Put an antenna "
            "nearer, where it does not mirror the other about the panel's axis, either sideways or in height"
        )


def check_wiring(
    responses: ElementResponses, layout: PanelLayout, bench: BenchGeometry, frequency_hz: float
) -> WiringCheck:
    """Keep every wiring that fits about as well as the best, for any positions within a tape measure's error."""
    live = np.where(responses.dead(), 0, responses.weights).ravel()
    # A single row or column has fewer than eight different wirings.
    distinct = {command_of_element(layout, wiring).tobytes(): wiring for wiring in reversed(WIRINGS)}.values()
    misfits = {
        wiring: _misfit(live[command_of_element(layout, wiring)], layout, bench, frequency_hz)
        for wiring in WIRINGS
        if wiring in distinct
    }
    least = min(misfits.values())
    limit = least * (2 + 8 / np.sqrt(layout.size)) + 0.03 if least < WORST_FIT else -1
    return WiringCheck(tuple(wiring for wiring in misfits if misfits[wiring] <= limit), misfits)


def _misfit(weights: Complex, layout: PanelLayout, bench: BenchGeometry, frequency_hz: float) -> float:
    wavenumber = 2 * np.pi / wavelength_m(frequency_hz)
    elements_m, antennas_m = layout.element_positions_m(), np.array([bench.tx_m, bench.rx_m])
    ranges_m = np.linalg.norm(antennas_m, axis=1)
    paths_m = np.linalg.norm(elements_m - antennas_m[:, None], axis=2).sum(axis=0).reshape(layout.shape)
    right_m, up_m = elements_m[: layout.columns, 0], elements_m[:: layout.columns, 1]
    tilts = np.linspace(-1, 1, 41) * (np.sum(TAPE_ERROR_M / ranges_m) + 2 * PANEL_TURN_RAD)
    across, down = (np.exp(1j * wavenumber * np.outer(tilts, along_m)) for along_m in (right_m, up_m))
    bowl_m = np.sum(TAPE_ERROR_M / ranges_m**2) / 2 * (right_m**2 + up_m[:, None] ** 2)
    # Powers cannot tell weights from their conjugates. Only the front's curve keeps that apart from "reversed".
    coherence = max(
        np.abs(down @ (either * np.exp(1j * wavenumber * (paths_m + refocus * bowl_m))) @ across.T).max()
        for either in (weights, weights.conj())
        for refocus in (-1, 0, 1)
    )
    return round(float(1 - (coherence / np.abs(weights).sum()) ** 2), 4)
