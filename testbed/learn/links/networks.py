"""The compact default networks, and what training expects of any encoder or decoder.

An encoder maps messages, int64 (n,), to floats (n, 2 * uses): I and Q of each use in turn. These are its coordinates.
A decoder maps coordinates to logits (n, 2**bits). A `sigma` is the noise's standard deviation in each coordinate.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from firmware_interface.errors import InputError
from testbed.phy.models.storage import Arrays

Channel = Callable[[Tensor], Tensor]
"""Distorts a stream of coordinates (n, 2 * uses) without adding the receiver's white noise."""

MAX_STEPS = 10**6
HIDDEN_UNITS = 32
"""The width of the compact decoder's hidden layer, wherever the channel is more than white noise."""


class PointEncoder(nn.Module):
    """A one-hot message through one linear layer, which can express every encoder there is."""

    def __init__(self, coordinates: Tensor) -> None:
        super().__init__()
        self.rails = nn.Parameter(coordinates.detach().clone())  # saved models hold the points under this name

    def forward(self, messages: Tensor) -> Tensor:
        return self.rails[messages]


class PointDecoder(nn.Module):
    """Logits from the distance to learned centres, plus a hidden ReLU layer that bends the borders if `hidden` > 0.

    `sigma` is the noise at which the logits start out as log-likelihoods.
    """

    def __init__(self, centres: Tensor, sigma: float, hidden: int = 0) -> None:
        super().__init__()
        order, width = centres.shape
        self.centres = nn.Parameter(centres.detach().clone())
        self.bias = nn.Parameter(torch.zeros(order))
        self.log_sigma = nn.Parameter(torch.tensor(math.log(sigma)))
        # Each hidden unit starts as a fold through one of the centres, where the received symbols are.
        directions = normalize(torch.randn(hidden, width), dim=1)
        anchors = centres.detach().cpu()[torch.randint(order, (hidden,))]
        self.folds = nn.Parameter(torch.cat([directions, -(directions * anchors).sum(1, keepdim=True)], 1))
        self.bends = nn.Parameter(torch.zeros(order, hidden))

    def forward(self, coordinates: Tensor) -> Tensor:
        features = torch.cat([coordinates, linear(coordinates, self.folds[:, :-1], self.folds[:, -1]).relu()], 1)
        return linear(features, *self._output_layer())

    def dense_layers(self) -> list[Tensor]:
        """The same function as a plain ReLU chain, using x = relu(x) - relu(-x) to carry the input past the folds."""
        weight, bias = self._output_layer()
        if not len(self.folds):
            return [torch.column_stack([weight, bias])]
        width = self.centres.shape[1]
        identity = torch.eye(width, width + 1, device=weight.device)
        return [torch.cat([-identity, identity, self.folds]), torch.column_stack([-weight[:, :width], weight, bias])]

    def _output_layer(self) -> tuple[Tensor, Tensor]:
        sigma = self.log_sigma.exp()
        weight = torch.cat([self.centres / sigma**2, self.bends / sigma], 1)
        return weight, self.bias / sigma - self.centres.square().sum(1) / (2 * sigma**2)


def unit_power(coordinates: Tensor) -> Tensor:
    """Scale each constellation (..., order, 2 * uses) to unit mean power per use."""
    return coordinates * (2 * coordinates.square().mean((-2, -1), keepdim=True)).rsqrt()


def constellation(encoder: nn.Module, bits: int, device: torch.device) -> Tensor:
    """Every message's coordinates, (2**bits, 2 * uses), at unit mean power."""
    return unit_power(encoder(torch.arange(2**bits, device=device)))


def typical_spacing(coordinates: Tensor) -> float:
    """The median distance from a point to its nearest neighbour."""
    distances = torch.cdist(coordinates, coordinates).fill_diagonal_(math.inf)
    return max(distances.amin(1).median().item(), 1e-3)


def cross_entropies(logits: Tensor, messages: Tensor) -> Tensor:
    """The loss of each symbol, (n,), in nats."""
    # Rivals this far behind add nothing but denormal numbers, which slow the CPU down many times over.
    rivals = logits - logits.detach().amax(1, keepdim=True)
    return rivals.clamp_min(-30).exp_().sum(1).log() - rivals.gather(1, messages[:, None])[:, 0]


def check_networks(encoder: nn.Module, decoder: nn.Module, bits: int, uses: int, device: torch.device) -> None:
    order, width = 2**bits, 2 * uses
    trials = (
        ("encoder", encoder, torch.arange(order, device=device), (order, width)),
        ("decoder", decoder, torch.ones(order, width, device=device), (order, order)),
    )
    for role, network, inputs, shape in trials:
        contract = (
            f"for {bits} bits in {uses} uses, the {role} must map {inputs.dtype} of shape {tuple(inputs.shape)} "
            f"to torch.float32 of shape {shape}"
        )
        try:
            with torch.no_grad():
                outputs = network(inputs)
        except (RuntimeError, IndexError) as error:
            raise InputError(f"{contract}, but it failed: {error}") from error
        if outputs.shape != shape or outputs.dtype != torch.float32:
            raise InputError(f"{contract}, but it gave {outputs.dtype} of shape {tuple(outputs.shape)}")


def as_coordinates(symbols: NDArray[np.complex64]) -> Tensor:
    """Complex (n, uses) to float (n, 2 * uses)."""
    return torch.from_numpy(np.array(symbols, np.complex64, order="C").view(np.float32))


def as_symbols(coordinates: Tensor) -> NDArray[np.complex64]:
    return np.array(coordinates.detach().cpu().numpy(), np.float32, order="C").view(np.complex64)


def state_arrays(network: nn.Module) -> Arrays:
    return {name: value.cpu().numpy().copy() for name, value in network.state_dict().items()}


def checked_device(name: str) -> torch.device:
    kind = name.partition(":")[0]
    if kind not in ("cpu", "cuda") or not (name == kind or name[len(kind) + 1 :].isdecimal()):
        raise InputError(f"device must be cpu, cuda or cuda:N, not {name!r}")
    device = torch.device(name)
    if kind == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"device {name} is not available: torch {torch.__version__} sees {torch.cuda.device_count()} CUDA devices. "
            "Install a CUDA build of torch and its driver, or train on the cpu"
        )
    return device


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch for a block, and leave the caller's random streams as they were."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count()) if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


@contextmanager
def one_thread() -> Iterator[None]:
    """Small networks run faster on one thread, and give the same result on any number of cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
