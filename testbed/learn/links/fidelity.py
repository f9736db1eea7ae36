"""Measures, in dB, how far a compiled decoder is from the network that it stands for.

Counting errors cannot resolve 0.01 dB at an error rate of 1e-4 with a network that decides 20,000 symbols a second.
So rays leave the sent points in random directions, and bisection finds where each decoder first goes wrong on each.
The chance that Gaussian noise reaches that far is known exactly, which gives the error rate at every SNR at once.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import gammaincc
from torch import Tensor, nn

from firmware_interface.errors import InputError
from testbed.learn.links.networks import Channel, typical_spacing
from testbed.learn.links.rare_errors import longest_noise, spread_noise
from testbed.phy.models.decoders import CompiledDecoder

_COMPARED_ERROR_RATES = np.array([1e-1, 1e-2, 1e-3, 1e-4])
_FLOOR_CLEARANCE = 10
"""This many times any error floor is added to each rate. Near a floor the curve is flat, and dB mean nothing."""
_HIGHEST_COMPARED_RATE, _LEAST_FLOOR_CLEARANCE = 0.3, 1.2
"""The sum is kept under this rate, unless that would be less than this many times the floor."""
_SMALL_NETWORK_WEIGHTS = 100_000
_RAYS, _LARGE_NETWORK_RAYS = 16384, 8192
_BISECTIONS = 12
_SIGMAS_IN_SPACINGS = np.geomspace(0.05, 0.5, 48)
"""The error rate is found at these standard deviations of the noise, relative to the points' spacing."""
_REACH_SIGMA_IN_SPACINGS = 0.3
"""The rays are as long as noise of this size gets."""
_NETWORK_BATCH = 2048


class RaySet:
    """One set of rays, with the network's error rates on it, to which compiled decoders are held."""

    def __init__(self, coordinates: Tensor, network: nn.Module, channel: Channel | None) -> None:
        self.coordinates, self.network, self._channel = coordinates, network, channel
        self.spacing = typical_spacing(coordinates)
        self.is_small = sum(parameter.numel() for parameter in network.parameters()) < _SMALL_NETWORK_WEIGHTS
        order, width = coordinates.shape
        self._longest = longest_noise(_REACH_SIGMA_IN_SPACINGS * self.spacing, width)
        sent = torch.randperm(_RAYS if self.is_small else _LARGE_NETWORK_RAYS, device=coordinates.device) % order
        directions = nn.functional.normalize(torch.randn(len(sent), width), dim=1)
        self._sent, self._origins = sent.cpu().numpy(), self._heard(sent).cpu()
        self._strides = directions * (self._longest / 2**_BISECTIONS)
        self._sigmas = self.spacing * _SIGMAS_IN_SPACINGS
        lengths = (np.arange(2**_BISECTIONS) + 0.5) * (self._longest / 2**_BISECTIONS)
        self._chance_beyond = gammaincc(width / 2, (lengths / self._sigmas[:, None]) ** 2 / 2)
        self._chance_beyond[:, -1] = 0  # these rays never went wrong
        self._network_curve = self._error_curve(self.decisions)

    def draw(self, count: int) -> Tensor:
        """Draw received coordinates that cover the borders well."""
        order, width = self.coordinates.shape
        noise, _ = spread_noise(count, width, self._longest, self.coordinates.device)
        return self._heard(torch.randint(order, (count,), device=self.coordinates.device)) + noise

    def logits(self, received: Tensor) -> Iterator[Tensor]:
        for batch in received.to(self.coordinates.device).split(_NETWORK_BATCH):
            logits = self.network(batch)
            if logits.isnan().any():
                raise InputError("the decoder's outputs include NaN: train it again, at a lower learning rate")
            yield logits

    def decisions(self, received: Tensor) -> NDArray[np.int64]:
        return np.concatenate([logits.cpu().numpy().argmax(1) for logits in self.logits(received)])

    def losses_db(self, compiled: CompiledDecoder) -> NDArray[np.float64]:
        """Return the extra SNR that `compiled` needs to match the network, at SER 1e-1, 1e-2, 1e-3 and 1e-4."""

        def decisions(received: Tensor) -> NDArray[np.int32]:
            decided = np.empty(len(received), np.int32)
            compiled.decide(received.numpy(), decided)
            return decided

        floor = self._network_curve[0]
        highest = max(_HIGHEST_COMPARED_RATE, _LEAST_FLOOR_CLEARANCE * floor)
        targets = np.log(np.minimum(_COMPARED_ERROR_RATES + _FLOOR_CLEARANCE * floor, highest))
        curves = self._network_curve, self._error_curve(decisions)
        noise_db = [np.interp(targets, np.log(curve), 20 * np.log10(self._sigmas)) for curve in curves]
        return noise_db[0] - noise_db[1]

    def _heard(self, sent: Tensor) -> Tensor:
        return self.coordinates[sent] if self._channel is None else self._channel(self.coordinates[sent])

    def _error_curve(self, decisions: Callable[[Tensor], NDArray[np.integer]]) -> NDArray[np.float64]:
        reach = torch.zeros(len(self._sent), dtype=torch.int64)
        for power in reversed(range(_BISECTIONS)):
            further = self._origins + self._strides * (reach + 2**power)[:, None]
            reach += 2**power * torch.from_numpy(decisions(further) == self._sent)
        return self._chance_beyond @ np.bincount(reach.numpy(), minlength=2**_BISECTIONS) / len(reach) + 1e-300
