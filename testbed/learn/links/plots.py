"""Draws a link model and its error rates, on axes that the caller supplies."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from numpy.typing import ArrayLike, NDArray

from testbed.phy.models.decoders import DecisionTable
from testbed.phy.models.link_model import LinkModel
from testbed.store.reports.bounds import BOUND
from testbed.store.reports.style import COLOURS, MARKERS, MOST_VECTOR_MARKERS

if TYPE_CHECKING:
    from testbed.learn.links.coded_assessment import PacketCurve
    from testbed.learn.links.curves import ErrorCurve

_PIXELS = 700
_MOST_SLICER_LEVELS = 16
"""Those of 256-QAM. A trained decoder has a far finer table, which is drawn as an image."""
_MOST_RECEIVED = 6000
_REGION_COLOURS = ("#dcebf5", "#fbe6d6", "#daf0e6", "#f5e3ee", "#fcf3d4", "#e6e3f6", "#ececec")
_BORDER_COLOUR = "#8a929c"


def draw_curve(axes: Axes, curve: "ErrorCurve | PacketCurve", label: str, style: int) -> Any:
    """The error rate with its 95% intervals or bounds, in the `style`th colour and marker. Returns the handle."""
    rates = np.array([count.rate or np.nan for count in curve.counts])  # a log axis has no place for zero
    intervals, is_clean = np.transpose([count.interval for count in curve.counts]), np.isnan(rates)
    axes.plot(np.array(curve.esn0_db)[is_clean], intervals[1, is_clean], color=COLOURS[style], **BOUND)
    bars = abs(intervals - rates)
    return axes.errorbar(curve.esn0_db, rates, bars, color=COLOURS[style], marker=MARKERS[style], ms=3, label=label)


def draw_constellation(axes: Axes, model: LinkModel, received: ArrayLike | None = None, use: int = 0) -> None:
    """The points over the deployed decoder's decision regions, with `received` equalised symbols if given.

    A code of several uses has no regions in a plane: its points are drawn as they appear in channel use `use`.
    """
    points = model.points[:, use]
    reach = 1.15 * max(abs(model.points.real).max(), abs(model.points.imag).max()) + 0.9 / np.sqrt(len(points))
    axes.grid(model.uses > 1)
    if model.uses == 1:
        _draw_regions(axes, model, reach)
    if received is not None:
        cloud = np.asarray(received).reshape(-1, model.uses)[:_MOST_RECEIVED, use]
        dots = axes.scatter(cloud.real, cloud.imag, s=1.5, color=COLOURS[0], alpha=0.35, linewidths=0)
        dots.set_rasterized(len(cloud) > MOST_VECTOR_MARKERS)
    axes.scatter(points.real, points.imag, s=16 if model.bits <= 4 else 6, color="black", linewidths=0, zorder=3)
    if model.uses == 1 and model.bits <= 4:
        for message, point in enumerate(points):
            label = f"{message:0{model.bits}b}"
            axes.annotate(label, (point.real, point.imag), (0, 4), textcoords="offset points", ha="center", size=6.5)
    which = f", use {use + 1} of {model.uses}" if model.uses > 1 else ""
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal", xlabel=f"In-phase{which}", ylabel="Quadrature")


def _draw_regions(axes: Axes, model: LinkModel, reach: float) -> None:
    if isinstance(model.decoder, DecisionTable) and len(model.decoder.cells) <= _MOST_SLICER_LEVELS:
        _draw_cells(axes, model.decoder, len(model.points), reach)
    else:
        _draw_pixels(axes, model, reach)


def _draw_cells(axes: Axes, table: DecisionTable, order: int, reach: float) -> None:
    """The rectangular regions of BPSK or QAM, which stay sharp at any size in the PDF."""
    regions = table.cells.T.astype(np.int32)
    edges = np.linspace(-table.span, table.span, len(regions) + 1)
    edges[[0, -1]] = -reach, reach
    shades = _shade_neighbours_apart(regions, order)[regions]
    axes.pcolormesh(edges, edges, ListedColormap(_REGION_COLOURS)(shades))
    border: dict[str, Any] = {"color": _BORDER_COLOUR, "linewidth": 0.4, "zorder": 1}
    axes.vlines(edges[1:-1][np.diff(regions, axis=1).any(axis=0)], -reach, reach, **border)
    axes.hlines(edges[1:-1][np.diff(regions, axis=0).any(axis=1)], -reach, reach, **border)


def _draw_pixels(axes: Axes, model: LinkModel, reach: float) -> None:
    axis = ((np.arange(_PIXELS) + 0.5) * 2 / _PIXELS - 1) * reach
    regions = model.decode((axis + 1j * axis[:, None]).ravel()).reshape(_PIXELS, _PIXELS)
    shades = _shade_neighbours_apart(regions, len(model.points))[regions]
    padded = np.pad(regions, 1, mode="edge")
    shades[(padded[2:, 1:-1] != padded[:-2, 1:-1]) | (padded[1:-1, 2:] != padded[1:-1, :-2])] = len(_REGION_COLOURS)
    colours = ListedColormap([*_REGION_COLOURS, _BORDER_COLOUR])
    axes.imshow(
        colours(shades, bytes=True), origin="lower", interpolation="none", extent=(-reach, reach, -reach, reach)
    )


def _shade_neighbours_apart(regions: NDArray[np.int32], order: int) -> NDArray[np.int64]:
    touching = np.zeros((order, order), bool)
    touching[regions[1:], regions[:-1]] = touching[regions[:, 1:], regions[:, :-1]] = True
    touching |= touching.T
    shades = np.full(order, -1)
    for region in range(order):
        taken = shades[touching[region] & (shades >= 0)]
        shades[region] = np.bincount(taken, minlength=len(_REGION_COLOURS)).argmin()
    return shades
