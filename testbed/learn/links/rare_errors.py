"""Importance sampling of white noise, for training at error rates so low that plain noise rarely teaches anything.

Noise vectors are drawn with evenly spread lengths and then weighted by how likely each length is. Long ones, which
cause the errors, then appear in every batch.
"""

import math

import torch
from torch import Tensor


def longest_noise(sigma: float, width: int) -> float:
    """A length that Gaussian noise of `sigma` in each of `width` dimensions exceeds less than once in 10**7 draws."""
    return sigma * (math.sqrt(width) + 4.5)


def spread_noise(count: int, width: int, longest: float, device: torch.device) -> tuple[Tensor, Tensor]:
    """Noise (count, width) in uniform directions, and its lengths (count,), spread evenly up to `longest`."""
    lengths = (torch.arange(count, device=device) + 0.5) * (longest / count)
    lengths = lengths[torch.randperm(count, device=device)]
    directions = torch.nn.functional.normalize(torch.randn(count, width, device=device), dim=1)
    return directions * lengths[:, None], lengths


def noise_weights(lengths: Tensor, width: int, sigma: float) -> Tensor:
    """Weights, summing to one, that turn a mean over spread noise into one over Gaussian noise of `sigma`."""
    log_density = (width - 1) * lengths.log() - (lengths / sigma).square() / 2
    # The floor keeps denormal numbers, which are very slow, out of the gradients.
    return (log_density - log_density.max()).clamp_min(-30).softmax(0)


def sigma_at(esn0_db: float) -> float:
    """The standard deviation of the noise in each of I and Q, for points of unit power."""
    return 10 ** (-esn0_db / 20) / math.sqrt(2)


def esn0_db_at(sigma: float) -> float:
    return -10 * math.log10(2 * sigma**2)
