"""The autoencoder paper's encoder, selector and decoder, and their joint training."""

import copy
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from testbed.apps.reproduce.autoencoder_record import (
    DEFAULT_STEPS,
    INSERTION_LOSS_DB,
    PAPER_WIDTHS,
    RECEIVER_DEG,
    TRAINING_SNR_DB,
    Widths,
)
from testbed.learn.links.compiling import compile_model
from testbed.learn.links.networks import constellation, seeded
from testbed.learn.links.optimiser import Adam
from testbed.learn.links.tracing import trace
from testbed.learn.links.training import TrainingDiverged
from testbed.phy.models import LinkModel
from testbed.store.progress import Progress, no_progress
from testbed.surface.codebooks import PAPER_ELEMENTS, paper_channels, paper_codebook, signs
from testbed.surface.selector import ChannelSelector, channel_features

BITS = 2
ROWS_PER_STEP = 512
"""Decoder inputs in a step, shared among the codewords still in play."""
EXPLORING_SHARE = 0.25
"""For this share of the steps a fading entropy bonus keeps the selector from settling on its first guess, and the
encoder learns slowly: while beams of every phase are in play, it would be drawn to on-off keying."""
ENTROPY_BONUS = 0.2
LEAST_PROBABILITY = 1e-3
"""A codeword that the selector gives less is left out of the loss."""
_CPU = torch.device("cpu")


def dense(*sizes: int) -> nn.Sequential:
    """Linear layers with a ReLU between each two."""
    return nn.Sequential(*[layer for pair in pairwise(sizes) for layer in (nn.ReLU(), nn.Linear(*pair))][1:])


class Encoder(nn.Module):
    """The message enters as one number, scaled to -1..1."""

    def __init__(self, hidden: tuple[int, ...]) -> None:
        super().__init__()
        self.layers = dense(1, *hidden, 2)
        self._standardise()

    @torch.no_grad()
    def _standardise(self) -> None:
        """As drawn, the four messages give almost the same activations. Start every layer centred and spread."""
        values = self._as_input(torch.arange(2**BITS))
        for layer in self.layers:
            if isinstance(layer, nn.Linear):
                output = layer(values)
                if layer is self.layers[-1]:
                    scale = torch.linalg.inv(torch.linalg.cholesky(output.T.cov()))
                else:
                    scale = torch.diag(1 / output.std(0))
                # The first layer's bends fall between the messages, so that each message has features of its own.
                bends = torch.empty(layer.out_features).uniform_(-1, 1) * (layer is self.layers[0])
                layer.weight.copy_(scale @ layer.weight)
                layer.bias.copy_(scale @ (layer.bias - output.mean(0)) + bends)
            values = layer(values)

    @staticmethod
    def _as_input(messages: Tensor) -> Tensor:
        return messages[:, None] * (2 / (2**BITS - 1)) - 1

    def forward(self, messages: Tensor) -> Tensor:
        return self.layers(self._as_input(messages))


class PaperSystem(nn.Module):
    """Encoder, selector and decoder around the paper's constant channel. The softmax layers are in the loss."""

    channel: Tensor
    gains: Tensor

    def __init__(self, widths: Widths = PAPER_WIDTHS) -> None:
        super().__init__()
        channel = paper_channels(RECEIVER_DEG)[0]
        gains = signs(paper_codebook().patterns) @ channel * 10 ** (-INSERTION_LOSS_DB / 20)
        self.encoder = Encoder(widths.encoder)
        self.selector = dense(2 + 2 * PAPER_ELEMENTS, *widths.selector, len(gains))
        self.decoder = dense(2, *widths.decoder, 2**BITS)
        self.register_buffer("channel", torch.from_numpy(channel.view(np.float32)))
        # The unit of received amplitude is the best beam's, which is what the SNR is stated for.
        self.register_buffer("gains", torch.from_numpy((gains / abs(gains).max()).astype(np.complex64)))

    def loss(self, snr_db: float) -> tuple[Tensor, Tensor]:
        """Cross-entropy expected under the selector's softmax, and that softmax as logarithms (codewords,).

        A hard choice of codeword would pass no gradient. The panel holds one codeword for a batch, so the selector's
        outputs are averaged over it. Each message is sent equally often, so the power over the batch is that over the
        constellation. Codewords with a negligible probability are left out to save time.
        """
        symbols = constellation(self.encoder, BITS, _CPU)
        log_choice = (
            self.selector(torch.cat([symbols, self.channel.expand(len(symbols), -1)], 1)).mean(0).log_softmax(0)
        )
        in_play = (log_choice.detach().exp() > LEAST_PROBABILITY).nonzero()[:, 0]
        choice = log_choice[in_play].softmax(0)
        clean = torch.view_as_real(torch.view_as_complex(symbols)[:, None] * self.gains[in_play])
        repeats = max(1, ROWS_PER_STEP // (2 * 2**BITS * len(in_play)))
        # Noise that the codewords share, in pairs of opposite sign, makes comparing them far less noisy.
        noise = torch.randn(repeats, 2**BITS, 1, 2) * (10 ** (-snr_db / 10) / 2) ** 0.5
        log_decoded = self.decoder(clean + torch.cat([noise, -noise])).log_softmax(3)
        cross_entropy = -log_decoded.diagonal(dim1=1, dim2=3).mean((0, 2))
        return choice @ cross_entropy, log_choice


def train_paper_system(
    seed: int, widths: Widths = PAPER_WIDTHS, steps: int = DEFAULT_STEPS, progress: Progress = no_progress
) -> tuple[PaperSystem, np.ndarray]:
    """Train all three networks by Adam on the one loss. Also returns the selector's softmax, (steps, codewords)."""
    with seeded(seed, _CPU):
        system = PaperSystem(widths)
        networks = system.encoder, system.selector, system.decoder
        optimiser = Adam(*(network.parameters() for network in networks), beta2=0.99)
        history = []
        for step in range(steps):
            loss, log_choice = system.loss(TRAINING_SNR_DB)
            if not loss.isfinite():
                raise TrainingDiverged(f"training diverged at step {step + 1}: try another seed")
            entropy = -(log_choice.exp() * log_choice).sum()
            bonus = ENTROPY_BONUS * max(0, 1 - step / (EXPLORING_SHARE * steps)) * entropy
            optimiser.descend(loss - bonus, *_learning_rates(widths, step, steps))
            history.append(log_choice.detach().exp().numpy())
            progress("Training encoder, selector and decoder", step + 1, steps)
    return system.eval(), np.stack(history)


def deploy(system: PaperSystem, seed: int) -> tuple[LinkModel, ChannelSelector, int]:
    """The trained networks in the forms that the nodes run, and the codeword that the selector picks."""
    channel = paper_channels(RECEIVER_DEG)
    symbols = constellation(system.encoder, BITS, _CPU).detach()
    features = channel_features(channel, np.zeros(1, np.complex64), PAPER_ELEMENTS)
    graph = trace(_HeldForAllSymbols(system.selector, symbols), torch.from_numpy(features))
    record = {"seed": seed, "trained_only_for_receiver_deg": RECEIVER_DEG}
    selector = ChannelSelector(paper_codebook(), graph, np.arange(PAPER_ELEMENTS), record=record)
    codeword = selector.choose(channel[0])

    # The decoder learned the beam's gain and phase, which a modem removes. Its first layer now puts them back.
    gain = complex(system.gains[codeword])
    decoder = copy.deepcopy(system.decoder)
    first: Any = decoder[0]
    first.weight.data = first.weight.data @ torch.tensor([[gain.real, -gain.imag], [gain.imag, gain.real]])
    model = compile_model(system.encoder, decoder, BITS, name="paper", seed=seed, record={"seed": seed})
    return model, selector, codeword


class _HeldForAllSymbols(nn.Module):
    """The paper's selector on a `ChannelSelector`'s features, its logits added over the symbols as in training."""

    def __init__(self, selector: nn.Module, symbols: Tensor) -> None:
        super().__init__()
        self.selector, self.symbols = selector, symbols

    def forward(self, features: Tensor) -> Any:
        inputs = [torch.cat([symbol.expand(len(features), -1), features[:, :-1]], 1) for symbol in self.symbols]
        return sum(map(self.selector, inputs))


def _learning_rates(widths: Widths, step: int, steps: int) -> list[float]:
    """The rates of the encoder, the selector and the decoder. Each warms up, holds, and fades to nothing."""
    peaks, warm_up_steps = (4e-4, 1e-3, 0.5 / max(widths.decoder)), (EXPLORING_SHARE * steps, 5, 5)
    fade = min(1, (1 - step / steps) / (1 - EXPLORING_SHARE))
    return [peak * min((step + 1) / warm_up, fade) ** 2 for peak, warm_up in zip(peaks, warm_up_steps, strict=True)]
