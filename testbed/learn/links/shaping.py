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
_PAIRS_PER_STEP, _MOST_STARTS = 2**17, 32
"""As many starts descend together as have this many pairs of points between them."""
_FEWEST_STEPS, _STEPS_PER_BIT = 300, 400
"""Each bit beyond the second adds these steps, since more points have more poor arrangements to leave."""
_FIRST_ERROR_FACTOR, _ANNEALING_SHARE = 100, 0.7
"""The error rate aimed at starts this many times the design's, and reaches it after this share of the steps."""
_NOISE_LOOP_GAIN = 0.03
"""Each step scales the noise by this power of the ratio between the error rate aimed at and the bound."""
_MOMENTUM = 0.9
_STRIDE, _SHAKE = 0.025, 0.12
"""The step, and the random shake that frees trapped points, in units of the noise."""
_SHAKING_SHARE = 0.85
"""The shake fades out over this share of the steps."""
_NEAREST, _FURTHEST = 1e-2, 50
"""Scaled squared distances are kept between these. Further tails would be denormal numbers, which are very slow."""
_ERFC_OFFSET = 0.8
"""With this, exp(-x²) / sqrt(pi (x² + offset)) is close to erfc(x) at the distances that cause errors."""


def shape_constellation(bits: int, uses: int, device: torch.device, progress: Progress) -> tuple[Tensor, float]:
    """Return points (2**bits, 2 * uses), and the noise sigma at which they err about once in a thousand messages."""
    order = 2**bits
    steps = max(_FEWEST_STEPS, _STEPS_PER_BIT * (bits - 2))
    coordinates = torch.randn(min(_PAIRS_PER_STEP // order**2, _MOST_STARTS), order, 2 * uses, device=device)
    coordinates = unit_power(coordinates)
    sigma = 0.5 * order ** (-0.5 / uses)  # a first guess, which the loop corrects
    velocity = torch.zeros_like(coordinates)
    for step in range(steps):
        done = step / (steps - 1)
        bounds, slope = _union_bound(coordinates, sigma)
        target = DESIGN_ERROR_RATE * _FIRST_ERROR_FACTOR ** max(1 - done / _ANNEALING_SHARE, 0)
        sigma *= (target / bounds.min().item()) ** _NOISE_LOOP_GAIN
        # The part of the slope that would only change the power is taken out.
        slope -= coordinates * 2 * (slope * coordinates).mean((1, 2), keepdim=True)
        velocity = _MOMENTUM * velocity + slope / (slope.square().mean((1, 2), keepdim=True).sqrt() + 1e-20)
        cooling = max(1 - done / _SHAKING_SHARE, 0)
        stride = sigma * _STRIDE * (1 - done) ** 2
        coordinates = unit_power(
            coordinates - stride * velocity + sigma * _SHAKE * cooling * torch.randn_like(coordinates)
        )
        progress("Shaping the constellation", step + 1, steps)
    return coordinates[_union_bound(coordinates, sigma)[0].argmin()], sigma


def _union_bound(coordinates: Tensor, sigma: float) -> tuple[Tensor, Tensor]:
    """Return the bound of each of (starts, order, width), and its gradient up to a positive factor."""
    scaled = coordinates / (math.sqrt(8) * sigma)
    energy = scaled.square().sum(2, keepdim=True)
    squared = torch.baddbmm(energy + energy.mT, scaled, scaled.mT, alpha=-2)
    squared.diagonal(dim1=1, dim2=2).fill_(math.inf)
    squared.clamp_(_NEAREST, _FURTHEST)
    density = (-squared).exp_()
    bounds = (density * (squared + _ERFC_OFFSET).rsqrt_()).sum((1, 2)) / (2 * math.sqrt(math.pi) * coordinates.shape[1])
    push = density.mul_(squared.rsqrt_())
    return bounds, push @ coordinates - push.sum(2, keepdim=True) * coordinates
