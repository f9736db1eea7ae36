"""A stretch of a capture in which the channel stood still: its reach, its response, and its phase at each end."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibration.measure.channel.blocks import CombBlocks
from calibration.measure.channel.clocks import Wander
from calibration.measure.channel.comb import Floats, Response

LONGEST_WINDOW_S = 320e-6
"""Changes are sought between windows of 1, 2, 4... blocks, up to this. A longer one finds a smaller step."""
CHANGE_THRESHOLD = 32.0
"""The threshold for a chi-square with two degrees of freedom, which chance passes once in ten million."""
STEADY_LEVEL_SHARE = 2e-3
"""A radio's own gain may move by this much."""
WALK_LOSS_SHARE = 1 / 6
"""A window's amplitude varies by this share of the phase's walk within it."""
FREQUENCY_DOUBT_HZ = 10.0
SHAPE_S = 500e-6
"""Either side of a stretch's seed, the blocks that give the shape on which all others are projected."""
FEWEST_BLOCKS = 16
NOISE_PARTS = 8
"""A response's noise is the scatter of so many parts, so it counts whatever disturbed them."""
_LEAST_PAST_BLOCKS = 4
_TIME_CONSTANTS = 4


@dataclass(frozen=True)
class EndPhase:
    radians: float
    variance: float
    time_s: float


@dataclass(frozen=True)
class Stretch:
    blocks: CombBlocks
    wander: Wander
    indices: NDArray[np.int_]
    """The indices of its clean blocks."""
    amplitudes: NDArray[np.complex128]
    """Each block's gains projected on one shape. Their phase is the radios'."""

    @classmethod
    def over(cls, blocks: CombBlocks, wander: Wander, indices: NDArray[np.int_]) -> "Stretch":
        """All of these blocks, with the shape of those in their middle."""
        gains, middle, reach = blocks.gains[indices], len(indices) // 2, blocks.count_in(SHAPE_S)
        shape = gains[max(middle - reach, 0) : middle + reach + 1].mean(axis=0)
        shape /= np.sqrt(len(shape)) * np.linalg.norm(shape) + np.float32(1e-30)
        return cls(blocks, wander, indices, np.vecdot(shape, gains).astype(complex))

    @property
    def times_s(self) -> Floats:
        return (self.indices + 0.5) * self.blocks.block_s

    @property
    def noises(self) -> Floats:
        """In each of `amplitudes`. A faint burst raises some, and a block that reads low was only lucky."""
        noises = self.blocks.noise[self.indices] / self.blocks.gains.shape[1]
        return np.maximum(noises, np.median(noises))

    def steady_part(self) -> "Stretch":
        """From its middle outwards, up to the first change on each side."""
        middle, count = len(self.indices) // 2, len(self.indices)
        amplitudes, noises, times_s = self.amplitudes, self.noises, self.times_s
        stop = self._steady_count(amplitudes, noises, times_s, middle)
        first = count - self._steady_count(amplitudes[::-1], noises[::-1], -times_s[::-1], count - 1 - middle)
        return self._part(slice(first, stop))

    def between(self, start_s: float, end_s: float) -> "Stretch":
        return self._part(slice(*np.searchsorted(self.times_s, [start_s, end_s])))

    def response(self) -> tuple[Response, float]:
        """The gains with the radios' phase taken out, and the noise power in each."""
        reach = min(math.ceil(_TIME_CONSTANTS * self._memory_blocks), (len(self.indices) - 1) // 2)
        kernel = np.exp(-np.abs(np.arange(-reach, reach + 1)) / self._memory_blocks)
        kernel[reach] = 0  # following a block's own noise would add that noise to the magnitude
        turned_back = np.exp(-1j * np.angle(np.convolve(self.amplitudes, kernel, "same"))).astype(np.complex64)
        gains = self.blocks.gains[self.indices]
        gains *= turned_back[:, None]  # a matrix product would wait for the threads of BLAS on a busy host
        starts = np.arange(NOISE_PARTS + 1) * len(gains) // NOISE_PARTS
        parts = np.array([gains[first:stop].sum(axis=0) / (stop - first) for first, stop in pairwise(starts)])
        return parts.mean(axis=0, dtype=complex), float(parts.var(axis=0, ddof=1).mean() / NOISE_PARTS)

    def phase_at_start(self) -> EndPhase:
        return self._phase_at(self.amplitudes, self.times_s)

    def phase_at_end(self) -> EndPhase:
        return self._phase_at(self.amplitudes[::-1], self.times_s[::-1])

    @cached_property
    def _phase_noise(self) -> float:
        """The variance of one block's phase."""
        noise = float(self.blocks.noise[self.indices].mean()) / self.blocks.gains.shape[1]
        power = float(np.mean(np.abs(self.amplitudes) ** 2)) - noise
        return noise / (2 * max(power, noise / len(self.amplitudes))) + self.wander.jitter

    @property
    def _memory_blocks(self) -> float:
        """Averaging for this long balances the noise against the walk, as a Kalman filter does."""
        return max(math.sqrt(self._phase_noise / (self.wander.walk_per_s * self.blocks.block_s)), 0.5)

    def _phase_at(self, amplitudes: NDArray[np.complex128], times_s: Floats) -> EndPhase:
        """At the first of these blocks."""
        ages_s = np.abs(times_s - times_s[0])
        weights = np.exp(-ages_s / (self._memory_blocks * self.blocks.block_s))
        weights /= weights.sum()
        walk = self.wander.walk_per_s * np.diff(ages_s) @ (1 - np.cumsum(weights)[:-1]) ** 2
        variance = float(self._phase_noise * weights @ weights + walk)
        return EndPhase(float(np.angle(weights @ amplitudes)), variance, float(times_s[0]))

    def _part(self, kept: slice) -> "Stretch":
        return replace(self, indices=self.indices[kept], amplitudes=self.amplitudes[kept])

    def _steady_count(self, amplitudes: NDArray[np.complex128], noises: Floats, times_s: Floats, seed: int) -> int:
        """How many of these blocks precede the first change after `seed`.

        The window that ends at each block is compared with the one before it. The first that differs holds the change.
        """
        longest = max(min(self.blocks.count_in(LONGEST_WINDOW_S), seed // 2), 1)
        lengths = 2 ** np.arange(longest.bit_length())[:, None]
        stops = np.arange(seed + 2, len(amplitudes) + 1)
        splits = stops - lengths
        starts = np.maximum(splits - np.maximum(lengths, _LEAST_PAST_BLOCKS), 0)

        def window_means(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
            sums = np.concatenate([[0], np.cumsum(values)])
            at_splits = sums[splits]
            return (at_splits - sums[starts]) / (splits - starts), (sums[stops] - at_splits) / lengths

        (before, after), (before_s, after_s) = window_means(amplitudes), window_means(times_s)
        size_before, size_after, apart_s = np.abs(before), np.abs(after), after_s - before_s
        power, averaging = size_before * size_after, 1 / lengths + 1 / (splits - starts)
        along = (size_after - size_before) ** 2
        across = np.abs(after - before) ** 2 - along
        level_share = STEADY_LEVEL_SHARE + WALK_LOSS_SHARE * self.wander.walk_per_s * apart_s
        noise_before, noise_after = window_means(noises)
        along_variance = (noise_before / (splits - starts) + noise_after / lengths) / 2 + level_share**2 * power
        wander = self.wander.walk_per_s * apart_s + self.wander.jitter * averaging
        across_variance = along_variance + power * (wander + (2 * np.pi * FREQUENCY_DOUBT_HZ * apart_s) ** 2)
        scores = along / along_variance + across / across_variance
        alarms = np.flatnonzero(scores.max(axis=0, initial=0) > CHANGE_THRESHOLD)
        return int(splits[scores[:, alarms[0]].argmax(), alarms[0]]) if len(alarms) else len(amplitudes)
