"""Log-likelihood ratios of a message's bits, from scores that are the log-likelihoods of all messages."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from testbed.phy.models.decoders import DenseDecoder, TracedDecoder, nearest_point_decoder
from testbed.phy.models.scoring import Singles

MOST_NATS = 60.0
"""A message counts as at most this far behind the likeliest, which keeps every sum clear of zero."""

_SCORES_AT_ONCE = 2**16  # which stay in the cache


@dataclass(frozen=True, eq=False)
class Demapper:
    """A decoder whose scores are log-likelihoods at one noise power. At any other, they are scaled in proportion."""

    network: DenseDecoder | TracedDecoder
    noise: float
    parts: int = 1
    """2 where I and Q each carry half the bits in the same way. The network then scores one rail at a time."""

    def soft_bits(self, rails: Singles, noise: Singles, bits: int) -> Singles:
        """(n, bits) from finite `rails` (n, 2 * uses) and their `noise` (n,)."""
        part_bits = bits // self.parts
        rails = rails.reshape(-1, rails.shape[1] // self.parts)
        scales = np.repeat(np.float32(self.noise) / noise, self.parts)
        ratios = np.empty((len(rails), part_bits), np.float32)
        step = _SCORES_AT_ONCE >> part_bits
        for start in range(0, len(rails), step):
            rows = slice(start, start + step)
            scores = self.network.scores(rails[rows])
            scores -= scores.max(axis=0)
            scores *= scales[rows]
            sums = _members(part_bits) @ np.exp(np.maximum(scores, -MOST_NATS, out=scores), out=scores)
            ratios[rows] = np.log(sums[:part_bits] / sums[part_bits:]).T
        return ratios.reshape(-1, bits)


@cache
def _members(bits: int) -> Singles:
    """(2 * bits, messages): which messages have a 0 in each place, the highest first, and then which have a 1."""
    ones = np.arange(2**bits) >> np.arange(bits)[::-1, None] & 1
    return np.concatenate([1 - ones, ones]).astype(np.float32)


def white_noise_demapper(centres: NDArray[np.complex64]) -> Demapper:
    """Exact where message m arrives at `centres[m]` (uses,) in white noise."""
    side = round(len(centres) ** 0.5)
    levels = centres[:side, 0].imag
    if np.array_equal(centres, (levels[:, None] + 1j * levels).reshape(-1, 1)):
        return Demapper(DenseDecoder((np.column_stack([levels, -(levels**2) / 2]),)), noise=2.0, parts=2)
    return Demapper(nearest_point_decoder(centres), noise=2.0)
