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
_SMALL_NETWORK_WEIGHTS = 100_000
_BISECTIONS = 12


class RaySet:
    """One set of rays, with the network's error rates on it, to which compiled decoders are held."""

    def __init__(self, coordinates: Tensor, network: nn.Module, channel: Channel | None) -> None:
        self.coordinates, self.network, self._channel = coordinates, network, channel
        self.spacing = typical_spacing(coordinates)
        self.is_small = sum(parameter.numel() for parameter in network.parameters()) < _SMALL_NETWORK_WEIGHTS
        order, width = coordinates.shape
        self._longest = longest_noise(0.3 * self.spacing, width)
        sent = torch.randperm(16384 if self.is_small else 8192, device=coordinates.device) % order
        directions = nn.functional.normalize(torch.randn(len(sent), width), dim=1)
        self._sent, self._origins = sent.cpu().numpy(), self._heard(sent).cpu()
        self._strides = directions * (self._longest / 2**_BISECTIONS)
        self._sigmas = self.spacing * np.geomspace(0.05, 0.5, 48)
        lengths = (np.arange(2**_BISECTIONS) + 0.5) * (self._longest / 2**_BISECTIONS)
        self._chance_beyond = gammaincc(width / 2, (lengths / self._sigmas[:, None]) ** 2 / 2)
        self._chance_beyond[:, -1] = 0  # these rays never went wrong
        self._network_curve = self._error_curve(self.decisions)

    def draw(self, count: int) -> Tensor:
        """Received coordinates that cover the borders well."""
        order, width = self.coordinates.shape
        noise, _ = spread_noise(count, width, self._longest, self.coordinates.device)
        return self._heard(torch.randint(order, (count,), device=self.coordinates.device)) + noise

    def logits(self, received: Tensor) -> Iterator[Tensor]:
        for batch in received.to(self.coordinates.device).split(2048):
            logits = self.network(batch)
            if logits.isnan().any():
                raise InputError("the decoder's outputs include NaN: train it again, at a lower learning rate")
            yield logits

    def decisions(self, received: Tensor) -> NDArray[np.int64]:
        return np.concatenate([logits.cpu().numpy().argmax(1) for logits in self.logits(received)])

    def losses_db(self, compiled: CompiledDecoder) -> NDArray[np.float64]:
        """The extra SNR that `compiled` needs to match the network, at SER 1e-1, 1e-2, 1e-3 and 1e-4."""

        def decisions(received: Tensor) -> NDArray[np.int32]:
            decided = np.empty(len(received), np.int32)
            compiled.decide(received.numpy(), decided)
            return decided

        # Well above any error floor: close to one the curve is flat, and a loss in dB means nothing.
        floor = self._network_curve[0]
        targets = np.log(np.minimum(_COMPARED_ERROR_RATES + 10 * floor, max(0.3, 1.2 * floor)))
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
