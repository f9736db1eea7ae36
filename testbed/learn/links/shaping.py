"""A starting constellation, by gradient descent on the union bound of its error rate in white noise.

The bound has an exact gradient and is tight at low error rates, where sampled noise rarely causes an error to learn
from. Many random starts descend at once while the SNR rises, and the best is kept.
"""

import math

import torch
from torch import Tensor

from testbed.learn.links.networks import unit_power
from testbed.store.progress import Progress

DESIGN_ERROR_RATE = 1e-3
_PAIRS_PER_STEP = 2**17
_MOST_STARTS = 32
_STRIDE, _SHAKE = 0.025, 0.12
"""The step, and the random shake that frees trapped points, in units of the noise."""


def shape_constellation(bits: int, uses: int, device: torch.device, progress: Progress) -> tuple[Tensor, float]:
    """Points (2**bits, 2 * uses), and the noise sigma at which they err about once in a thousand messages."""
    order = 2**bits
    steps = max(300, 400 * (bits - 2))
    coordinates = torch.randn(min(_PAIRS_PER_STEP // order**2, _MOST_STARTS), order, 2 * uses, device=device)
    coordinates = unit_power(coordinates)
    sigma = 0.5 * order ** (-0.5 / uses)
    velocity = torch.zeros_like(coordinates)
    for step in range(steps):
        done = step / (steps - 1)
        bounds, slope = _union_bound(coordinates, sigma)
        target = DESIGN_ERROR_RATE * 100 ** max(1 - done / 0.7, 0)
        sigma *= (target / bounds.min().item()) ** 0.03
        slope -= coordinates * 2 * (slope * coordinates).mean((1, 2), keepdim=True)
        velocity = 0.9 * velocity + slope / (slope.square().mean((1, 2), keepdim=True).sqrt() + 1e-20)
        cooling = max(1 - done / 0.85, 0)
        stride = sigma * _STRIDE * (1 - done) ** 2
        coordinates = unit_power(
            coordinates - stride * velocity + sigma * _SHAKE * cooling * torch.randn_like(coordinates)
        )
        progress("Shaping the constellation", step + 1, steps)
    return coordinates[_union_bound(coordinates, sigma)[0].argmin()], sigma


def _union_bound(coordinates: Tensor, sigma: float) -> tuple[Tensor, Tensor]:
    """For each start (starts, order, width): the bound, and its gradient up to a positive factor."""
    scaled = coordinates / (math.sqrt(8) * sigma)
    energy = scaled.square().sum(2, keepdim=True)
    squared = torch.baddbmm(energy + energy.mT, scaled, scaled.mT, alpha=-2)
    squared.diagonal(dim1=1, dim2=2).fill_(math.inf)
    # The upper limit keeps the tails clear of denormal numbers, which are very slow.
    squared.clamp_(1e-2, 50)
    density = (-squared).exp_()
    bounds = (density * (squared + 0.8).rsqrt_()).sum((1, 2)) / (2 * math.sqrt(math.pi) * coordinates.shape[1])
    push = density.mul_(squared.rsqrt_())
    return bounds, push @ coordinates - push.sum(2, keepdim=True) * coordinates
