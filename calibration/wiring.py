"""How the panel is wired, from the wavefront that the antennas' positions say it must see."""

import numpy as np
import scipy
from numpy.typing import NDArray

from calibration.elements import ElementResponses
from calibration.estimates import Complex, Real, Record, robust_deviation
from calibration.wiring_faults import WIRINGS, TileWiring, Wiring, as_wired, check_wiring_name, wiring_of_tiles
from firmware_interface.layout import BenchGeometry, PanelLayout, wavelength_m

TAPE_ERROR_M = 0.05
PANEL_TURN_RAD = np.radians(2)
WORST_FIT = 0.4
"""A misfit is the share of the elements' power that the stated wavefront does not explain."""
UNSEEN_MISFIT = 0.01
"""What may favour a wrong wiring without leaving a trace: a board bent by half a millimetre, or an echo in the beam."""
SCATTER_SIGMAS = 5.0
MOST_SCATTER = 0.05
"""A misfit beyond this is never put down to the elements' own scatter."""
MOST_LISTED = 4


class WiringCheck(Record, frozen=True, omit_defaults=True):
    possible: tuple[Wiring, ...]
    """The wirings that fit. Several if the geometry does not decide, and none if the positions cannot be right."""
    misfits: dict[Wiring, float]
    by_tile: tuple[tuple[str, ...], ...] = ()
    """What fits each of several tiles. `possible` then has each of these at least once, but not every combination."""

    def __post_init__(self) -> None:
        for wiring in self.possible:
            check_wiring_name(wiring)

    @property
    def decided(self) -> Wiring | None:
        return self.possible[0] if len(self.possible) == 1 else None

    def __str__(self) -> str:
        if self.decided:
            return self.decided
        if not self.possible:
            return "cannot tell: no wiring fits the [bench] positions, so measure them again"
        fitting = "every wiring fits" if len(self.possible) == len(self.misfits) else " or ".join(self.possible)
        if self.by_tile:
            fitting = "; ".join(
                f"tile {tile} is {' or '.join(fits) if len(fits) <= MOST_LISTED else f'one of {len(fits)} wirings'}"
                for tile, fits in enumerate(self.by_tile, 1)
            )
        return (
            f"cannot tell: {fitting}{'' if 'straight' in self.possible else ', but not straight'}. Put an antenna "
            "nearer, where it does not mirror the other about the panel's axis, either sideways or in height"
        )


def check_wiring(
    responses: ElementResponses, layout: PanelLayout, bench: BenchGeometry, frequency_hz: float
) -> WiringCheck:
    """Keep every wiring that fits about as well as the best, for any positions within a tape measure's error."""
    grids = _distinct_grids(layout)
    misfits = _misfits(responses, layout, bench, frequency_hz)
    each_way = [
        _assignments(one_way, fits) for one_way, fits in zip(misfits, _fitting(misfits, responses, layout), strict=True)
    ]
    if responses.is_sense_known:
        each_way[1], misfits = set(), misfits[:1]
    found = [[TileWiring(port, grids[grid]) for port, grid in tiles] for tiles in sorted({*each_way[0], *each_way[1]})]
    tiles = np.arange(misfits.shape[1])
    alike = misfits[:, tiles, tiles].mean(axis=1).min(axis=0)
    by_tile = tuple(tuple(dict.fromkeys(wirings[tile].phrase(tile) for wirings in found)) for tile in range(len(tiles)))
    return WiringCheck(
        tuple(map(wiring_of_tiles, found)),
        dict(zip(grids, alike.round(4).tolist(), strict=True)),
        by_tile if found and len(tiles) > 1 else (),
    )


def oriented(
    responses: ElementResponses, layout: PanelLayout, bench: BenchGeometry, frequency_hz: float
) -> ElementResponses:
    """Powers cannot tell states that advance the phase from states that retard it. The wavefront's curve often can."""
    if responses.is_sense_known:
        return responses
    misfits = _misfits(responses, layout, bench, frequency_hz)
    as_fitted, conjugate = (
        bool(_assignments(one_way, fits))
        for one_way, fits in zip(misfits, _fitting(misfits, responses, layout), strict=True)
    )
    return responses if as_fitted == conjugate else responses.with_known_sense(conjugate)


def _distinct_grids(layout: PanelLayout) -> list[str]:
    """A single row or column has fewer than eight different wirings."""
    places = np.arange(layout.tile_layout.size).reshape(layout.tile_shape)
    distinct = {as_wired(places, grid).tobytes(): grid for grid in reversed(WIRINGS)}.values()
    return [grid for grid in WIRINGS if grid in distinct]


def _misfits(responses: ElementResponses, layout: PanelLayout, bench: BenchGeometry, frequency_hz: float) -> Real:
    """(2, tiles, ports, grids): of the weights and of their conjugates, at each tile's place, for each wiring.

    Powers cannot tell weights from their conjugates. Only the front's curve keeps that apart from "reversed".
    """
    live, blocks, grids = (
        np.where(responses.dead(), 0, responses.weights),
        layout.tile_blocks(),
        _distinct_grids(layout),
    )
    weights = np.array([[as_wired(live[block], grid) for grid in grids] for block in blocks])
    elements_m = layout.element_positions_m().reshape(*layout.shape, 3)
    misfits = np.array(
        [
            [_misfit(either, elements_m[block], layout.tile_layout, bench, frequency_hz) for block in blocks]
            for either in (weights, weights.conj())
        ]
    )
    for port, block in enumerate(blocks):
        if not live[block].any():  # a dead tile could be anywhere, and no correction changes it
            misfits[:, :, port, 0] = 0
    return misfits


def _misfit(weights: Complex, elements_m: Real, tile: PanelLayout, bench: BenchGeometry, frequency_hz: float) -> Real:
    """Of each of `weights`, (..., rows, columns), on a tile whose elements are at `elements_m`."""
    wavenumber, antennas_m = 2 * np.pi / wavelength_m(frequency_hz), np.array([bench.tx_m, bench.rx_m])
    ranges_m = np.linalg.norm(antennas_m - elements_m.mean(axis=(0, 1)), axis=1)
    paths_m = np.linalg.norm(elements_m - antennas_m[:, None, None], axis=3).sum(axis=0)
    own_m = tile.element_positions_m()
    right_m, up_m = own_m[: tile.columns, 0], own_m[:: tile.columns, 1]
    tilts = np.linspace(-1, 1, 41) * (np.sum(TAPE_ERROR_M / ranges_m) + 2 * PANEL_TURN_RAD)
    across, down = (np.exp(1j * wavenumber * np.outer(tilts, along_m)) for along_m in (right_m, up_m))
    bowl_m = np.sum(TAPE_ERROR_M / ranges_m**2) / 2 * (right_m**2 + up_m[:, None] ** 2)
    fronts = [np.exp(1j * wavenumber * (paths_m + refocus * bowl_m)) for refocus in (-1, 0, 1)]
    coherence = np.max([np.abs(down @ (weights * front) @ across.T).max(axis=(-2, -1)) for front in fronts], axis=0)
    return np.round(1 - (coherence / (np.abs(weights).sum(axis=(-2, -1)) + 1e-300)) ** 2, 4)


def _fitting(misfits: Real, responses: ElementResponses, layout: PanelLayout) -> NDArray[np.bool_]:
    """Each port's weights are compared with the best place and wiring for them.

    Echoes may imitate another wavefront, so their part of the misfit counts in full. Elements' scatter averages out.
    """
    least, size = misfits.min(axis=(0, 1, 3), keepdims=True), layout.tile_layout.size
    live = np.where(responses.dead(), 0, responses.weights)
    scatter = np.minimum(np.array([_phase_scatter(live[block]) for block in layout.tile_blocks()])[:, None], least)
    allowance = (least - scatter) * (1 + 8 / np.sqrt(size)) + scatter * SCATTER_SIGMAS**2 / size + UNSEEN_MISFIT
    return (least < WORST_FIT) & (misfits <= least + allowance)


def _phase_scatter(weights: Complex) -> float:
    """The variance of each element's phase about its neighbours', along the smoother axis. No tilt adds to it."""
    variances = []
    for lines in (weights, weights.T):
        bends = lines[:-2] * lines[2:] * lines[1:-1].conj() ** 2
        if (bends := bends[bends != 0]).size > 1:
            spread = robust_deviation(np.angle(bends * bends.sum().conj()))
            variances.append(spread**2 / 6)  # a second difference has six times the variance
    return min(*variances, MOST_SCATTER) if variances else 0.0


def _assignments(misfits: Real, fits: NDArray[np.bool_]) -> set[tuple[tuple[int, int], ...]]:
    """Each tile's (port, grid). Every choice that fits one tile is completed by the best for the others, if any is."""
    costs, tiles = np.where(fits, misfits, np.inf), np.arange(len(misfits))
    found: set[tuple[tuple[int, int], ...]] = set()
    if fits[tiles, tiles, 0].all():
        found.add(tuple((tile, 0) for tile in tiles.tolist()))
    for tile, port in np.argwhere(fits.any(axis=2)).tolist():
        forced = costs.min(axis=2)
        forced[tile, tiles != port] = np.inf
        try:
            ports = scipy.optimize.linear_sum_assignment(forced)[1]
        except ValueError:  # another tile is left with no port that fits
            continue
        grids = costs[tiles, ports].argmin(axis=1)
        for grid in np.flatnonzero(fits[tile, port]):
            grids[tile] = grid
            found.add(tuple(zip(ports.tolist(), grids.tolist(), strict=True)))
    return found
