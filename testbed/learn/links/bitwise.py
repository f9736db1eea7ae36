"""Training for a binary code, which sees a link only through the soft bit of each place in a message.

The loss is the cross-entropy of those soft bits. A message's bits less that loss is the generalised mutual information,
which predicts a code's error rate where the symbol error rate does not.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from firmware_interface.errors import InputError
from testbed.learn.links.coded_assessment import HIGHEST_ESN0_DB, rough_threshold_db
from testbed.learn.links.networks import Channel, as_coordinates, as_symbols, constellation, cross_entropies, unit_power
from testbed.learn.links.optimiser import Adam
from testbed.phy.codes import Code
from testbed.phy.models.soft_bits import bit_members, scatter_power
from testbed.store.progress import Progress

_BATCH = 2048
_TRIAL_STEPS, _FINAL_STEPS = 80, 500
"""Every start descends for the first number of steps, and the best of them goes on for the second."""
_STRIDE = 0.06
"""Adam's step, in units of the noise."""
_NOISE_PACE = 0.03
"""How fast the noise follows the loss: slowly enough to average the loss over some tens of batches."""
_LEAST_SIGMA, _MOST_SIGMA = 1e-3, 30.0
_MOST_DRAWING_STEPS = 3000
_OPENING = 0.3
"""The share of end-to-end training that passes before the noise may move."""
_JITTER = 0.01
"""The noise added to each start, since a symmetry of the start would otherwise hold for ever."""


def bit_cross_entropies(logits: Tensor, messages: Tensor) -> Tensor:
    """The loss of each symbol, (n,), in nats, summed over the bits of its message."""
    members = torch.from_numpy(bit_members(logits.shape[1].bit_length() - 1)).to(logits.device)
    # Rivals this far behind add nothing but denormal numbers, which slow the CPU down many times over.
    sums = (logits - logits.detach().amax(1, keepdim=True)).clamp_min(-30).exp_() @ members.T
    zeros, ones = sums.chunk(2, dim=1)
    sent_one = members.T[messages].chunk(2, dim=1)[1].bool()
    return ((zeros + ones) / torch.where(sent_one, ones, zeros)).log().sum(1)


def bearable_loss(code: Code) -> float:
    """The loss for each coded bit, in nats, at which `code` loses a tenth of its packets. It is found with BPSK."""
    threshold_db = rough_threshold_db("bpsk", code)
    if threshold_db == HIGHEST_ESN0_DB:
        raise InputError(f"code {code.name} loses packets even with BPSK at {threshold_db:g} dB: check its decoder")
    # BPSK's soft bits are Gaussian, with a variance of twice their mean.
    mean = 4 * 10 ** (threshold_db / 10)
    offsets, weights = np.polynomial.hermite_e.hermegauss(101)
    return float(np.average(np.logaddexp(0, -mean - math.sqrt(2 * mean) * offsets), weights=weights))


def scatter_of(channel: Channel | None, points: Tensor) -> float:
    """What `channel` adds to the noise power that a receiver measures."""
    if channel is None:
        return 0.0
    messages = torch.randperm(8 * _BATCH, device=points.device) % len(points)
    return scatter_power(as_symbols(channel(points[messages])), messages.cpu().numpy())


def _nearer_to_loss(sigma: float, loss: float, wanted: float) -> float:
    """The noise, moved a little towards where the loss is the `wanted` one."""
    return max(sigma * float(np.clip(wanted / max(loss, 1e-9), 0.5, 2)) ** _NOISE_PACE, _LEAST_SIGMA)


@dataclass
class BitwiseLoss:
    """The objective of end-to-end training for a code."""

    sigma: float
    wanted_loss: float | None
    """If given, the noise moves to where the loss is this. A channel moves the threshold of the code."""

    def __call__(self, decoder: nn.Module, arriving: Tensor, messages: Tensor, done: float) -> Tensor:
        received = arriving + self.sigma * torch.randn_like(arriving)
        loss = bit_cross_entropies(decoder(received), messages).mean()
        # The bits' loss fixes only sums of scores, and would let the decoder drop whole messages. So the decoder alone
        # also gets the gradient of the messages' loss, whose best scores are the best for the bits too.
        of_messages = cross_entropies(decoder(received.detach()), messages).mean()
        loss = loss + (of_messages - of_messages.detach())
        if self.wanted_loss is not None and done >= _OPENING:
            self.sigma = _nearer_to_loss(self.sigma, loss.item(), self.wanted_loss)
        return loss


def draw_towards(encoder: nn.Module, coordinates: Tensor, learning_rate: float) -> None:
    """Bring a user's encoder near the shaped points. From a random start, its labels would stay tangled."""
    optimiser, bits = Adam(encoder.train().parameters()), len(coordinates).bit_length() - 1
    for _ in range(_MOST_DRAWING_STEPS):
        distance = (constellation(encoder, bits, coordinates.device) - coordinates).square().mean()
        if not (distance.requires_grad and distance > _JITTER**2):
            break
        optimiser.descend(distance, learning_rate)


def shape_for_code(
    bits: int, uses: int, wanted_loss: float, fixed_sigma: float | None, device: torch.device, progress: Progress
) -> tuple[Tensor, float]:
    """Points (2**bits, 2 * uses) in the order of their labels, and the noise sigma that costs them `wanted_loss`.

    Descent moves points but seldom swaps their labels, so several Gray-labelled starts are tried. With `fixed_sigma`,
    the points are shaped for that noise.
    """
    starts = [unit_power(start + _JITTER * torch.randn_like(start)).to(device) for start in _starts(bits, uses)]
    total, done = _TRIAL_STEPS * len(starts) + _FINAL_STEPS, 0

    def descend(coordinates: Tensor, sigma: float, steps: int, adapt: bool) -> tuple[Tensor, float]:
        nonlocal done
        coordinates = coordinates.clone().requires_grad_()
        optimiser = Adam([coordinates], beta2=0.99)
        for step in range(steps):
            loss = _white_noise_loss(unit_power(coordinates), sigma, _noise(bits, uses, device))
            optimiser.descend(loss, _STRIDE * min(sigma, 0.3) * (1 - step / steps))
            sigma = _nearer_to_loss(sigma, loss.item(), wanted_loss) if adapt else sigma
            done += 1
            progress("Shaping the constellation", done, total)
        return unit_power(coordinates.detach()), sigma

    # The same noise for every start, which makes small differences between them show.
    noises = [_noise(bits, uses, device) for _ in range(8)]
    sigma = fixed_sigma or _sigma_of_loss(starts[0], wanted_loss, noises[0])
    tried = [descend(start, sigma, _TRIAL_STEPS, adapt=False)[0] for start in starts]
    best = min(
        tried, key=lambda coordinates: sum(_white_noise_loss(coordinates, sigma, noise).item() for noise in noises)
    )
    return descend(best, sigma, _FINAL_STEPS, adapt=fixed_sigma is None)


def _noise(bits: int, uses: int, device: torch.device) -> Tensor:
    """Noise (draws, messages, 2 * uses) in opposite pairs, which takes much of the scatter out of the gradient."""
    half = torch.randn(_BATCH // 2 ** (bits + 1), 2**bits, 2 * uses, device=device)
    return torch.cat([half, -half])


def _white_noise_loss(coordinates: Tensor, sigma: float, noise: Tensor) -> Tensor:
    """The mean loss of the bits, in nats a message, under the maximum-likelihood decoder."""
    received = (coordinates + sigma * noise).flatten(0, 1)
    logits = torch.addmm(coordinates.square().sum(1) / (-2 * sigma**2), received, coordinates.T / sigma**2)
    return bit_cross_entropies(logits, torch.arange(len(received), device=coordinates.device) % len(coordinates)).mean()


def _sigma_of_loss(coordinates: Tensor, wanted_loss: float, noise: Tensor) -> float:
    low, high = _LEAST_SIGMA, _MOST_SIGMA
    for _ in range(12):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if _white_noise_loss(coordinates, middle, noise) < wanted_loss else (low, middle)
    return low


def _starts(bits: int, uses: int) -> list[Tensor]:
    """QAM in every use, and then rings of equally many points, with a growing share of the bits choosing the ring."""
    shares = [len(share) for share in np.array_split(range(bits), uses)]
    planes = [[_grid(share) for share in shares]]
    for ring_bits in range(max(shares) // 2 + 1):
        planes.append([_rings(share, min(ring_bits, share // 2)) for share in shares])
    every_combination = [np.stack(np.meshgrid(*by_use, indexing="ij"), axis=-1) for by_use in planes]
    return [as_coordinates(points.reshape(2**bits, uses).astype(np.complex64)) for points in every_combination]


def _gray_places(bits: int) -> NDArray[np.float64]:
    """Where each label stands, from 0 to 1, in an order in which neighbours differ in one bit."""
    steps = np.arange(2**bits)
    return (np.argsort(steps ^ (steps >> 1)) + 0.5) / 2**bits


def _grid(bits: int) -> NDArray[np.complex128]:
    return 3 * (_gray_places(bits - bits // 2)[:, None] - 0.5 + 1j * (_gray_places(bits // 2) - 0.5)).ravel()


def _rings(bits: int, ring_bits: int) -> NDArray[np.complex128]:
    """The radii are spread as those of Gaussian noise, which is the best input to a Gaussian channel."""
    radii = np.sqrt(-np.log(1 - _gray_places(ring_bits)))
    return (radii[:, None] * np.exp(2j * np.pi * _gray_places(bits - ring_bits))).ravel()
