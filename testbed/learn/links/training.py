"""Trains an encoder and a decoder together, end to end, and compiles them."""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor, nn

from firmware_interface.errors import InputError, RisTestbedError, check_whole_number
from testbed.learn.links.bitwise import BitwiseLoss, bearable_loss, draw_towards, scatter_of, shape_for_code
from testbed.learn.links.compiling import compile_model
from testbed.learn.links.networks import (
    HIDDEN_UNITS,
    MAX_STEPS,
    Channel,
    PointDecoder,
    PointEncoder,
    check_networks,
    checked_device,
    constellation,
    cross_entropies,
    one_thread,
    seeded,
)
from testbed.learn.links.optimiser import Adam
from testbed.learn.links.rare_errors import esn0_db_at, longest_noise, noise_weights, sigma_at, spread_noise
from testbed.learn.links.shaping import shape_constellation
from testbed.phy.codes import Code
from testbed.phy.models.error_rate import check_esn0_db, check_seed
from testbed.phy.models.link_model import LinkModel, check_size
from testbed.phy.modem.coding import code_name, load_optional_code
from testbed.store.progress import Progress, no_progress

_BATCH = 1024
_WARM_UP_STEPS = 20
_FINAL_STEPS = 20
"""The final loss is the mean over so many steps."""
_GUESSING_SHARE = 0.99
"""Training has failed if its final loss is above this share of the loss of guessing."""
_OWN_NETWORK_STEPS, _OWN_NETWORK_RATE = 1500, 3e-3
_CHANNEL_STEPS = 1500
"""The compact networks take so many steps through a channel. A message of several uses takes fewer."""
_RETUNING_STEPS, _POLISHING_STEPS = 500, 200
"""In white noise the shaped start is moved to a stated SNR, or else is all but optimal and only polished."""
_RATE_PER_SIGMA, _HIGHEST_RATE, _RATE_TIMES_POINTS = 0.1, 0.02, 0.5
"""The compact networks' learning rate keeps to all three limits. Many points share a batch, so theirs is noisy."""
_ANNEALING_DB = 6.0
"""A user's networks start this far below the final SNR, where the noise moves points out of poor arrangements."""
_ANNEALING_SHARE = 0.7
"""The final SNR is reached after this share of the steps."""


class TrainingDiverged(RisTestbedError, RuntimeError):
    """Training blew up, or ended no better than guessing."""


def train_model(
    bits: int,
    uses: int = 1,
    seed: int = 0,
    *,
    code: str | Code | None = None,
    esn0_db: float | None = None,
    channel: Channel | None = None,
    encoder: nn.Module | None = None,
    decoder: nn.Module | None = None,
    steps: int | None = None,
    learning_rate: float | None = None,
    device: str = "cpu",
    name: str | None = None,
    progress: Progress = no_progress,
) -> LinkModel:
    """Learn to send `bits` bits (1 to 8) in `uses` complex channel uses (1 to 8).

    With `code`, such as "ldpc-1/2", the points and their labels are trained for the soft bits that the code decodes.
    `esn0_db` is the SNR per use to train for: by default, where white noise costs one message in a thousand, or where
    the code loses one packet in ten.
    `channel` is a differentiable distortion ahead of that noise, such as `testbed.learn.links.impairments.Impairments`.
    `encoder` and `decoder` replace the compact defaults and are trained in place: the first maps int64 messages (n,)
    to floats (n, 2 * uses), the second those floats to logits (n, 2**bits).
    """
    check_size(bits, uses)
    check_seed(seed)
    if esn0_db is not None:
        check_esn0_db(esn0_db)
    own_networks = encoder is not None or decoder is not None
    if steps is not None:
        steps = check_whole_number("steps", steps, 1, MAX_STEPS)
    if learning_rate is not None and not 0 < learning_rate < math.inf:
        raise InputError(f"learning_rate must be above 0, not {learning_rate!r}")
    bits, uses, seed, target = int(bits), int(uses), int(seed), checked_device(device)
    code = load_optional_code(code)
    given_sigma = None if esn0_db is None else sigma_at(esn0_db)

    with seeded(seed, target), nullcontext() if own_networks else one_thread():
        with one_thread():
            if code is None:
                coordinates, sigma = shape_constellation(bits, uses, target, progress)
            else:
                wanted_loss = bits * bearable_loss(code)
                coordinates, sigma = shape_for_code(bits, uses, wanted_loss, given_sigma, target, progress)
        sigma = given_sigma or sigma
        hidden = 0 if channel is None else HIDDEN_UNITS
        networks = (
            (PointEncoder(coordinates) if encoder is None else encoder).to(target),
            (PointDecoder(coordinates, sigma, hidden) if decoder is None else decoder).to(target),
        )
        check_networks(*networks, bits, uses, target)
        compact_rate = min(_RATE_PER_SIGMA * sigma, _HIGHEST_RATE, _RATE_TIMES_POINTS / 2**bits)
        if own_networks:
            default_steps, default_rate = _OWN_NETWORK_STEPS, _OWN_NETWORK_RATE
        elif channel is not None:
            default_steps, default_rate = round(_CHANNEL_STEPS / math.sqrt(uses)), compact_rate
        elif code is not None:  # shaping was on the very loss, and the decoder starts as the best there is
            default_steps, default_rate = 0, compact_rate / 10
        elif esn0_db is not None:
            default_steps, default_rate = _RETUNING_STEPS, compact_rate / 10
        else:
            default_steps, default_rate = _POLISHING_STEPS, compact_rate / 100
        steps, rate = steps or default_steps, learning_rate or default_rate
        objective: _MessageLoss | BitwiseLoss
        if code is None:
            objective = _MessageLoss(sigma, _ANNEALING_DB if own_networks else 0)
        else:
            follows_code = channel is not None and esn0_db is None
            objective = BitwiseLoss(sigma, wanted_loss if follows_code else None)
            if encoder is not None:
                draw_towards(encoder, coordinates, rate)
        loss = _descend(*networks, bits, channel, objective, steps, rate, target, progress) if steps else None
        record = {
            "seed": seed,
            "esn0_db": round(esn0_db_at(objective.sigma), 2),
            "channel": "white noise" if channel is None else getattr(channel, "__name__", repr(channel)),
            "steps": steps,
            "learning_rate": float(f"{rate:.4g}"),
            "cross_entropy_nats": loss,
            "device": device,
            "torch": str(torch.__version__),
        }
        noise = None
        if code is not None:
            record = {"code": code_name(code)} | {key: value for key, value in record.items() if value is not None}
            noise = 2 * objective.sigma**2 + scatter_of(channel, constellation(networks[0].eval(), bits, target))
        name = name or f"learned-{bits}x{uses}"
        return compile_model(
            *networks, bits, uses, name=name, seed=seed, channel=channel, record=record, bitwise_noise=noise
        )


@dataclass
class _MessageLoss:
    """The cross-entropy of whole messages, while the SNR rises by `annealing_db` to that of `sigma`."""

    sigma: float
    annealing_db: float

    def __call__(self, decoder: nn.Module, arriving: Tensor, messages: Tensor, done: float) -> Tensor:
        sigma = self.sigma * 10 ** (self.annealing_db * max(1 - done / _ANNEALING_SHARE, 0) / 20)
        count, width = arriving.shape
        noise, lengths = spread_noise(count, width, longest_noise(sigma, width), arriving.device)
        return noise_weights(lengths, width, sigma) @ cross_entropies(decoder(arriving + noise), messages)


def _descend(
    encoder: nn.Module,
    decoder: nn.Module,
    bits: int,
    channel: Channel | None,
    objective: _MessageLoss | BitwiseLoss,
    steps: int,
    learning_rate: float,
    device: torch.device,
    progress: Progress,
) -> float:
    """Minimise the `objective` with Adam, and return the loss over the last steps."""
    optimiser = Adam(nn.ModuleList([encoder, decoder]).train().parameters())
    losses = []
    for step in range(steps):
        done = step / steps
        messages = torch.randperm(_BATCH, device=device) % 2**bits
        sent = constellation(encoder, bits, device).index_select(0, messages)
        loss = objective(decoder, sent if channel is None else channel(sent), messages, done)
        losses.append(loss.item())
        if not math.isfinite(losses[-1]):
            raise TrainingDiverged(
                f"training diverged at step {step + 1} of {steps}: the loss is {losses[-1]}. "
                f"Try a learning rate below {learning_rate:.2g}"
            )
        optimiser.descend(loss, learning_rate * min((step + 1) / _WARM_UP_STEPS, 1) * (1 - done))
        progress("Training encoder and decoder", step + 1, steps)
    final = fmean(losses[-_FINAL_STEPS:])
    if final > _GUESSING_SHARE * bits * math.log(2):
        raise TrainingDiverged(
            f"training diverged: after {steps} steps the loss is {final:.3g}, and guessing scores "
            f"{bits * math.log(2):.3g}. Try a learning rate below {learning_rate:.2g}, more steps or a higher SNR"
        )
    return final
