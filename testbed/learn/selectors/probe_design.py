"""Probe patterns that are learned by gradient descent, although an element has only a few states."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from calibration.channel_fit.states import aligned_states, state_factors
from firmware_interface.errors import InputError
from firmware_interface.layout import Pattern
from testbed.learn.selectors.scenes import responses
from testbed.surface.codebooks import Channels, Codebook, element_factors

MAX_READ_ELEMENTS = 512


class ProbeDesign:
    """Each probe is a learned mixture of the codebook's beams, rounded to states, so it lights only where they do.

    The rounding passes gradients straight through. While learning, some of a large panel's elements stand in for all.
    """

    def __init__(self, codebook: Codebook, channels: Channels, probes: int, rng: np.random.Generator) -> None:
        self.mixtures = torch.randn(probes, len(codebook), requires_grad=True)
        self._codebook, self._channels = codebook, channels
        self._beams = element_factors(codebook.patterns, codebook.layout)
        self._factors = state_factors(codebook.layout).astype(self._beams.dtype)
        self._steered = steered_elements(codebook)
        sample = some_of(self._steered, rng)
        self._sample_beams = torch.from_numpy(self._beams[:, sample])
        # `take` keeps each scene contiguous. Indexing would not, which makes picking a batch many times slower.
        sample_channels = channels.take(sample, axis=1) * (len(self._steered) / len(sample))
        self._is_one_bit = codebook.layout.states == 2
        self._sample_channels = split_iq(sample_channels) if self._is_one_bit else torch.from_numpy(sample_channels)
        held = self._beams[:1].copy()
        held[:, self._steered] = 0
        self._held_response = split_iq(responses(channels, held))
        self._final_responses: Tensor | None = None

    def responses(self, rows: NDArray[np.int64], learning: bool) -> Tensor:
        """I and Q of each probe's gain in the pool's scenes `rows`: (rows, 2, probes)."""
        picked = torch.from_numpy(rows)
        if not learning:
            if self._final_responses is None:
                factors = element_factors(self.patterns(), self._codebook.layout)
                self._final_responses = split_iq(responses(self._channels, factors))
            return self._final_responses.index_select(0, picked)
        channels = self._sample_channels.index_select(0, picked)
        if self._is_one_bit:
            steered = channels @ self._rounded_signs().T
        else:
            steered = torch.view_as_real(channels @ self._rounded_factors().T).transpose(1, 2)
        return steered + self._held_response.index_select(0, picked)

    def patterns(self) -> Pattern:
        layout = self._codebook.layout
        states = np.repeat(self._codebook.patterns[:1].reshape(1, -1), len(self.mixtures), axis=0)
        states[:, self._steered] = self._nearest_states(self.mixtures.detach().numpy() @ self._beams[:, self._steered])
        return states.reshape(-1, *layout.shape)

    def _rounded_signs(self) -> Tensor:
        mixed = self.mixtures @ self._sample_beams
        soft = (mixed * mixed.square().mean(1, keepdim=True).rsqrt()).tanh()
        return soft + (mixed.sign() - soft).detach()

    def _rounded_factors(self) -> Tensor:
        mixed = self.mixtures.to(self._sample_beams.dtype) @ self._sample_beams
        powers = mixed.real.square() + mixed.imag.square()
        soft = mixed * (powers + powers.mean(1, keepdim=True)).rsqrt()
        rounded = torch.from_numpy(self._factors[self._nearest_states(mixed.detach().numpy())])
        return soft + (rounded - soft).detach()

    def _nearest_states(self, mixed: NDArray[np.inexact]) -> NDArray[np.intp]:
        """The states that are nearest to `mixed` in phase."""
        return aligned_states(mixed.conj(), self._factors)


def steered_elements(codebook: Codebook) -> NDArray[np.int64]:
    """The elements in which two beams differ."""
    elements = np.flatnonzero((codebook.patterns != codebook.patterns[0]).any(axis=0))
    if not len(elements):
        raise InputError("the codebook's beams are all the same pattern: a selector needs two that differ")
    return elements


def some_of(elements: NDArray[np.int64], rng: np.random.Generator) -> NDArray[np.int64]:
    return np.sort(rng.permutation(elements)[:MAX_READ_ELEMENTS])


def split_iq(values: NDArray[np.complex64]) -> Tensor:
    """Complex (n, m) to float (n, 2, m)."""
    return torch.from_numpy(np.stack([values.real, values.imag], axis=1))
