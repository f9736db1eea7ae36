"""Finds out what a deployed decoder has learned of its link, so that its soft bits know it too.

A decoder that was trained for soft bits gives them as it is. Any other is only asked for its decisions and scores, so
this holds for a model of any age, wherever it was trained, and on a node.
"""

import numpy as np
from numpy.typing import NDArray

from testbed.phy.models.decoders import CompiledDecoder, DecisionTable, nearest_point_decoder
from testbed.phy.models.scoring import Singles
from testbed.phy.models.soft_bits import Demapper

_PROBES = 2**15
_PROBE_SPREAD = 0.3
"""The probes' noise on each rail, as a share of the distance between neighbouring points."""
_SAME_DECISIONS = 0.98
"""A decoder that picks the nearest point for this share of the probes has learned of no distortion."""
_FITTING_STEPS = 12
_NEIGHBOURS = 6
_LEAST_SPACING = 0.05  # in case most points coincide


def demapper_of(points: NDArray[np.complex64], decoder: CompiledDecoder, bitwise_noise: float | None) -> Demapper:
    """For the model with these `points` (messages, uses). `bitwise_noise` is that of `compile_model`."""
    rails = points.view(np.float32)
    if bitwise_noise is not None and not isinstance(decoder, DecisionTable):
        return Demapper(rails, decoder, bitwise_noise)
    if isinstance(decoder, DecisionTable) and decoder.cells.size <= 2 * len(rails):  # the slicer of BPSK or QAM
        return Demapper(rails)
    distances = np.linalg.norm(rails[:, None] - rails, axis=2)
    spacing = max(float(np.median(np.sort(distances)[:, 1])), _LEAST_SPACING)
    probes = np.random.default_rng(0).standard_normal((_PROBES, rails.shape[1]), np.float32) * (_PROBE_SPREAD * spacing)
    probes += np.tile(rails, (_PROBES // len(rails), 1))
    decided = _decisions(decoder, probes)
    if np.mean(decided == _nearest(rails, probes)) >= _SAME_DECISIONS:
        return Demapper(rails)
    if isinstance(decoder, DecisionTable):
        return Demapper(_fitted_centres(rails, probes, decided))

    # In noise of power N, the difference of two log-likelihoods has a slope of 2 / N times the points' distance.
    neighbours = distances.argsort(axis=1)[:, 1 : 1 + _NEIGHBOURS]
    step, messages = np.float32(spacing / 10), np.arange(len(rails))[:, None]
    squared_slope = 0.0
    for direction in np.eye(rails.shape[1], dtype=np.float32):
        slopes = (decoder.scores(rails + step * direction) - decoder.scores(rails - step * direction)) / (2 * step)
        squared_slope += float(np.sum((slopes[messages, messages] - slopes[neighbours, messages]) ** 2))
    noise = 2 * np.sqrt(np.sum(distances[messages, neighbours] ** 2) / max(squared_slope, 1e-12))
    return Demapper(rails, decoder, float(noise))


def _fitted_centres(rails: Singles, probes: Singles, decided: NDArray[np.int32]) -> Singles:
    """Where the messages arrive: the centres whose nearest-point regions lie where the decoder's regions do."""

    def middles(regions: NDArray[np.int32]) -> NDArray[np.float64]:
        """Each counts its own point as one probe, so that an empty region has a middle too."""
        sums = np.column_stack([np.bincount(regions, rail, len(rails)) for rail in probes.T])
        return (sums + rails) / (np.bincount(regions, minlength=len(rails))[:, None] + 1)

    wanted, centres = middles(decided), rails.copy()
    for _ in range(_FITTING_STEPS):
        centres += wanted - middles(_nearest(centres, probes))
    return centres


def _nearest(centres: Singles, probes: Singles) -> NDArray[np.int32]:
    return _decisions(nearest_point_decoder(centres.view(np.complex64)), probes)


def _decisions(decoder: CompiledDecoder, probes: Singles) -> NDArray[np.int32]:
    decided = np.empty(len(probes), np.int32)
    decoder.decide(probes, decided)
    return decided
