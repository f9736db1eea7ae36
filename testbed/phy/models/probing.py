"""Finds out what a deployed decoder has learned of its link, so that its soft bits know it too.

A decoder that was trained for soft bits gives them as it is. Any other is only asked for its decisions and scores, so
this holds for a model of any age, wherever it was trained, and on a node.
"""

import numpy as np
from numpy.typing import NDArray

from testbed.phy.models.decoders import CompiledDecoder, DecisionTable, nearest_point_decoder
from testbed.phy.models.soft_bits import Demapper, Singles

_PROBES = 2**15
_PROBE_SPREAD = 0.3
"""The probes' noise in each coordinate, as a share of the distance between neighbouring points."""
_SAME_DECISIONS = 0.98
"""A decoder that picks the nearest point for this share of the probes has learned of no distortion."""
_FITTING_STEPS = 12
_NEIGHBOURS = 6
_LEAST_SPACING = 0.05  # in case most points coincide


def demapper_of(points: NDArray[np.complex64], decoder: CompiledDecoder, bitwise_noise: float | None) -> Demapper:
    """The demapper of a model with these `points` (messages, uses). `bitwise_noise` is that of `compile_model`."""
    coordinates = points.view(np.float32)
    if bitwise_noise is not None and not isinstance(decoder, DecisionTable):
        return Demapper(coordinates, decoder, bitwise_noise)
    if isinstance(decoder, DecisionTable) and decoder.cells.size <= 2 * len(coordinates):  # the slicer of BPSK or QAM
        return Demapper(coordinates)
    distances = np.linalg.norm(coordinates[:, None] - coordinates, axis=2)
    spacing = max(float(np.median(np.sort(distances)[:, 1])), _LEAST_SPACING)
    probes = np.random.default_rng(0).standard_normal((_PROBES, coordinates.shape[1]), np.float32)
    probes *= _PROBE_SPREAD * spacing
    probes += np.tile(coordinates, (_PROBES // len(coordinates), 1))
    decided = _decisions(decoder, probes)
    if np.mean(decided == _nearest(coordinates, probes)) >= _SAME_DECISIONS:
        return Demapper(coordinates)
    if isinstance(decoder, DecisionTable):
        return Demapper(_fitted_centres(coordinates, probes, decided))

    # In noise of power N, the difference of two log-likelihoods has a slope of 2 / N times the points' distance.
    neighbours = distances.argsort(axis=1)[:, 1 : 1 + _NEIGHBOURS]
    step, messages = np.float32(spacing / 10), np.arange(len(coordinates))[:, None]
    squared_slope = 0.0
    for direction in np.eye(coordinates.shape[1], dtype=np.float32):
        rises = decoder.scores(coordinates + step * direction) - decoder.scores(coordinates - step * direction)
        slopes = rises / (2 * step)
        squared_slope += float(np.sum((slopes[messages, messages] - slopes[neighbours, messages]) ** 2))
    noise = 2 * np.sqrt(np.sum(distances[messages, neighbours] ** 2) / max(squared_slope, 1e-12))
    return Demapper(coordinates, decoder, float(noise))


def _fitted_centres(coordinates: Singles, probes: Singles, decided: NDArray[np.int32]) -> Singles:
    """Where the messages arrive: the centres whose nearest-point regions lie where the decoder's regions do."""

    def middles(regions: NDArray[np.int32]) -> NDArray[np.float64]:
        """The mean of each region's probes. Its own point counts as one, so that an empty region has a middle too."""
        sums = np.column_stack([np.bincount(regions, axis, len(coordinates)) for axis in probes.T])
        return (sums + coordinates) / (np.bincount(regions, minlength=len(coordinates))[:, None] + 1)

    wanted, centres = middles(decided), coordinates.copy()
    for _ in range(_FITTING_STEPS):
        centres += wanted - middles(_nearest(centres, probes))
    return centres


def _nearest(centres: Singles, probes: Singles) -> NDArray[np.int32]:
    return _decisions(nearest_point_decoder(centres.view(np.complex64)), probes)


def _decisions(decoder: CompiledDecoder, probes: Singles) -> NDArray[np.int32]:
    decided = np.empty(len(probes), np.int32)
    decoder.decide(probes, decided)
    return decided
