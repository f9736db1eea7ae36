"""Log-likelihood ratios of a message's bits, summed over the likelihoods of all messages."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from testbed.phy.models.decoders import DenseDecoder, TracedDecoder

Singles = NDArray[np.float32]

MOST_NATS = 60.0
"""A message counts as at most this far behind the likeliest, which keeps every sum clear of zero."""

_SCORES_AT_ONCE = 2**16  # which stay in the cache


@dataclass(frozen=True, eq=False)
class Demapper:
    """Gives soft bits. Message m is taken to arrive at `centres[m]` in Gaussian noise, unless a `network` scores it."""

    centres: Singles
    """(messages, 2 * uses)."""
    network: DenseDecoder | TracedDecoder | None = None
    network_noise: float = 1.0
    """The noise power at which the network's scores are log-likelihoods. At any other, they are scaled."""

    def soft_bits(self, coordinates: Singles, precisions: Singles) -> Singles:
        """(n, bits) from `coordinates` (n, 2 * uses) and, in that shape, the inverse of each one's noise power."""
        bits = len(self.centres).bit_length() - 1
        if self._one_axis is not None:
            return self._one_axis.soft_bits(coordinates.reshape(-1, 1), precisions.reshape(-1, 1)).reshape(-1, bits)
        if bits == 1 and self.network is None:  # two points need no sum: their ratio is linear in I and Q
            slopes, offsets = (self._weights[0] - self._weights[1]).reshape(2, -1)
            used = np.flatnonzero(slopes)
            linear = sum((coordinates[:, axis] * slopes[axis] + offsets[axis]) * precisions[:, axis] for axis in used)
            return np.clip(linear, -MOST_NATS, MOST_NATS, out=np.empty(len(coordinates), np.float32))[:, None]
        ratios = np.empty((len(coordinates), bits), np.float32)
        step = _SCORES_AT_ONCE >> bits
        for start in range(0, len(coordinates), step):
            rows = slice(start, start + step)
            scores = self._log_likelihoods(coordinates[rows], precisions[rows])
            scores -= scores.max(axis=0)
            sums = bit_members(bits) @ np.exp(np.maximum(scores, -MOST_NATS, out=scores), out=scores)
            ratios[rows] = np.log(sums[:bits] / sums[bits:]).T
        return ratios

    def _log_likelihoods(self, coordinates: Singles, precisions: Singles) -> Singles:
        if self.network is None:
            return self._gaussian(coordinates, precisions)
        # A network takes all uses to be equally noisy. What the better uses know beyond the worst is added to it.
        worst = precisions.min(axis=1, keepdims=True)
        scores = self.network.scores(coordinates) * (worst.T * np.float32(self.network_noise))
        return scores + self._gaussian(coordinates, precisions - worst) if (precisions > worst).any() else scores

    def _gaussian(self, coordinates: Singles, precisions: Singles) -> Singles:
        """(messages, n): minus the squared distance over the noise, less the part that all messages share."""
        return self._weights @ np.concatenate([(coordinates * precisions).T, precisions.T])

    @cached_property
    def _weights(self) -> Singles:
        return np.hstack([2 * self.centres, -(self.centres**2)])

    @cached_property
    def _one_axis(self) -> "Demapper | None":
        """Square QAM sends half its bits on I and half on Q in the same way, which needs far fewer sums."""
        levels = self.centres[: round(len(self.centres) ** 0.5), -1]
        square = np.column_stack([np.repeat(levels, len(levels)), np.tile(levels, len(levels))])
        return Demapper(levels[:, None]) if self.network is None and np.array_equal(self.centres, square) else None


@cache
def bit_members(bits: int) -> NDArray[np.float32]:
    """(2 * bits, messages): which messages have a 0 in each place, the highest first, and then which have a 1."""
    ones = np.arange(2**bits) >> np.arange(bits)[::-1, None] & 1
    return np.concatenate([1 - ones, ones]).astype(np.float32)


def scatter_power(arriving: NDArray[np.complex64], messages: NDArray[np.integer]) -> float:
    """The power per use by which symbols (n, uses) stray from where their message arrives on average.

    A receiver cannot tell this part of a distortion from noise, and so measures their sum.
    """
    counts = np.bincount(messages)
    means = np.column_stack([np.bincount(messages, axis) / counts.clip(1) for axis in arriving.view(np.float32).T])
    freedom = max(len(messages) - np.count_nonzero(counts), 1)
    return float(np.sum((arriving.view(np.float32) - means[messages]) ** 2)) / (freedom * arriving.shape[1])


def bitwise_losses(soft_bits: Singles, messages: NDArray[np.integer]) -> Singles:
    """Each message's cross-entropy, (n,), in bits, summed over its bits.

    A message's bits less the mean of this is the generalised mutual information: what a binary code can carry.
    """
    bits = soft_bits.shape[1]
    signs = (2 * bit_members(bits)[bits:] - 1).T.take(messages, axis=0)
    return np.logaddexp(0, signs * soft_bits).sum(axis=1) / np.float32(np.log(2))
