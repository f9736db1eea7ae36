"""Turns a trained torch encoder and decoder into a `LinkModel`, and measures what that costs."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from firmware_interface.errors import InputError
from firmware_interface.plain_numbers import plain_values
from testbed.learn.links.fidelity import RaySet
from testbed.learn.links.labels import choose_labels
from testbed.learn.links.networks import (
    Channel,
    PointDecoder,
    as_symbols,
    check_networks,
    constellation,
    seeded,
    state_arrays,
)
from testbed.learn.links.optimiser import Adam
from testbed.learn.links.tracing import trace
from testbed.phy.models.decoders import TRACED_ROWS, CompiledDecoder, DecisionTable, DenseDecoder, TracedDecoder
from testbed.phy.models.link_model import BITWISE_NOISE, LinkModel, check_size
from testbed.phy.models.storage import with_prefix

MAX_LOSS_DB = 0.02
_SAFE_LOSS_DB = 0.7 * MAX_LOSS_DB
"""A form within this is taken at once. The rest of the limit is room for the measurement's own scatter."""
_SPACING_IN_SIGMAS = 6
"""The points' spacing is taken to be this many standard deviations of the noise, as at an SER of a few in 1,000."""
_TABLE_SIZES = (512, 1024, 2048, 4096)
_MOST_POINTS_IN_SMALLEST_TABLE = 4
_COARSE_TABLE_SIZE = 128
_TABLE_MARGIN_SPACINGS, _LEAST_TABLE_SPACING = 1.5, 0.2
"""A table reaches this many spacings beyond the outermost point. A dense constellation counts as spaced by 0.2."""
_STUDENT_WIDTHS = (0, 64, 256)
"""The hidden units of the compact decoders that are trained to imitate a large network."""
_STUDENT_EXAMPLES, _STUDENT_BATCH = 200_000, 512
_STUDENT_STEPS, _LINEAR_STUDENT_STEPS, _STUDENT_WARM_UP_STEPS = 3000, 1000, 100
_STUDENT_RATE = 0.02
_LOWEST_LOG_PROBABILITY = -30
"""Lower probabilities would lead to denormal numbers, which are very slow."""


def compile_model(
    encoder: nn.Module,
    decoder: nn.Module,
    bits: int,
    uses: int = 1,
    *,
    name: str = "learned",
    seed: int = 0,
    channel: Channel | None = None,
    record: Mapping[str, Any] | None = None,
    bitwise_noise: float | None = None,
) -> LinkModel:
    """Turn a torch encoder and decoder, trained by any loop, into a model that a `Modem` or an experiment can use.

    The encoder maps int64 messages (n,) to floats (n, 2 * uses), the I and Q of each use in turn. The decoder maps
    those to logits (n, 2**bits). Both are left in eval mode.

    Messages are renumbered to keep bit errors low: the networks' message `m` is the model's `weights["labels"][m]`.
    The compiled decoder is compared with the network behind `channel`, and refused if it loses 0.02 dB or more.
    For networks that were trained on the loss of each bit, give the noise power per use of that training as
    `bitwise_noise`. They keep their labels, and the decoder is copied exactly, since a code needs its scores.
    """
    check_size(bits, uses)
    record = plain_values(dict(record or {}))
    if bitwise_noise is not None:
        if not 0 < bitwise_noise < math.inf:
            raise InputError(f"bitwise_noise is a power above 0, such as 10 ** (-esn0_db / 10), not {bitwise_noise!r}")
        record[BITWISE_NOISE] = float(f"{bitwise_noise:.6g}")
    device = next(decoder.parameters(), torch.empty(0)).device
    check_networks(encoder.eval(), decoder.eval(), bits, uses, device)
    with seeded(seed, device), torch.no_grad():
        coordinates = constellation(encoder, bits, device).float()
        if not coordinates.isfinite().all():
            raise InputError("the encoder's outputs are all zero or not finite: train it first")
        trial = RaySet(coordinates, decoder, channel)
        if bitwise_noise is not None:
            labels, compiled, loss_db = np.arange(len(coordinates)), _exact_copy(trial), 0.0
        else:
            labels = choose_labels(
                coordinates.cpu().numpy(), trial.spacing / _SPACING_IN_SIGMAS, np.random.default_rng(seed)
            )
            compiled, loss_db = _first_faithful(trial)
    by_label = np.argsort(labels)
    weights = with_prefix("encoder", state_arrays(encoder)) | with_prefix("decoder", state_arrays(decoder))
    record |= {
        "compiled_as": compiled.describe(),
        "compile_loss_db": round(loss_db, 4),
    }
    return LinkModel(
        name, as_symbols(coordinates)[by_label], compiled.relabelled(labels), record, weights | {"labels": labels}
    )


def _first_faithful(trial: RaySet) -> tuple[CompiledDecoder, float]:
    """Return the fastest form that behaves as the network does, or else the closest that is no worse, and its loss."""
    tried = []
    for compiled in _candidates(trial):
        losses_db = trial.losses_db(compiled)
        if abs(losses_db).max() < _SAFE_LOSS_DB:
            return compiled, float(max(losses_db, key=abs))
        tried.append((compiled, losses_db))
    compiled, losses_db = min(tried, key=lambda entry: (entry[1].max() >= MAX_LOSS_DB, abs(entry[1]).max()))
    if losses_db.max() >= MAX_LOSS_DB:
        raise InputError(
            f"the decoder cannot be compiled: its closest compiled form loses {losses_db.max():.3f} dB, and the limit "
            f"is {MAX_LOSS_DB}. Linear layers, normalisation and the usual activations compile exactly"
        )
    return compiled, float(max(losses_db, key=abs))


def _candidates(trial: RaySet) -> Iterator[CompiledDecoder]:
    """Yield the forms that the decoder could be compiled to, from the fastest to the slowest."""
    order, width = trial.coordinates.shape
    if width == 2:
        span = trial.coordinates.abs().max().item() + _TABLE_MARGIN_SPACINGS * max(trial.spacing, _LEAST_TABLE_SPACING)
        sizes = _TABLE_SIZES if order <= _MOST_POINTS_IN_SMALLEST_TABLE else _TABLE_SIZES[1:]
        yield from (_tabulate(trial.decisions, size, span) for size in sizes)
    try:
        exact = _exact_copy(trial)
    except InputError:
        exact = None
    if width > 2 and not (exact and trial.is_small):
        yield from _distilled(trial)
    if exact:
        yield exact


def _tabulate(decisions: Callable[[Tensor], NDArray[np.int64]], size: int, span: float) -> DecisionTable:
    """Decide a coarse grid, then halve its step again and again, asking the network only next to borders."""
    side = _COARSE_TABLE_SIZE
    cells = np.zeros((side, side), np.uint8)
    doubtful = np.ones(cells.shape, bool)
    while True:
        centres = (np.argwhere(doubtful) + 0.5) * (2 * span / side) - span
        if len(centres):
            cells[doubtful] = decisions(torch.from_numpy(centres.astype(np.float32)))
        if side == size:
            return DecisionTable(cells, span)
        padded = np.pad(cells, 1, mode="edge")
        shifts = [padded[i : i + side, q : q + side] != cells for i in range(3) for q in range(3)]
        cells, doubtful = (grid.repeat(2, 0).repeat(2, 1) for grid in (cells, np.logical_or.reduce(shifts)))
        side *= 2


def _exact_copy(trial: RaySet) -> CompiledDecoder:
    """Copy the network to numpy, or raise InputError if it uses an operation that cannot be traced."""
    if isinstance(trial.network, PointDecoder):
        return _dense(trial.network.dense_layers())
    examples = trial.draw(2 * TRACED_ROWS).reshape(2, -1).cpu()
    return TracedDecoder(
        trace(_OnRows(copy.deepcopy(trial.network).cpu()), examples), np.arange(len(trial.coordinates))
    )


class _OnRows(nn.Module):
    """Tracing takes one example at a time, so each example is a whole block of symbols."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, blocks: Tensor) -> Tensor:
        return self.network(blocks.reshape(len(blocks) * TRACED_ROWS, -1)).reshape(len(blocks), -1)


def _dense(layers: list[Tensor]) -> DenseDecoder:
    return DenseDecoder(tuple(np.array(layer.detach().cpu().numpy(), np.float32, order="C") for layer in layers))


def _distilled(trial: RaySet) -> Iterator[DenseDecoder]:
    """Yield ever wider compact decoders, each trained to give the network's probabilities."""
    received = trial.draw(_STUDENT_EXAMPLES)
    teacher = torch.cat(
        [logits.log_softmax(1).clamp_min(_LOWEST_LOG_PROBABILITY).exp() for logits in trial.logits(received)]
    )
    for hidden in _STUDENT_WIDTHS:
        student = PointDecoder(trial.coordinates, trial.spacing / _SPACING_IN_SIGMAS, hidden).to(received.device)
        optimiser = Adam(student.parameters())
        steps = _STUDENT_STEPS if hidden else _LINEAR_STUDENT_STEPS
        for step in range(steps):
            batch = torch.randint(len(received), (_STUDENT_BATCH,), device=received.device)
            with torch.enable_grad():
                loss = nn.functional.cross_entropy(student(received[batch]), teacher[batch])
                optimiser.descend(loss, _STUDENT_RATE * min(step / _STUDENT_WARM_UP_STEPS, 1 - step / steps))
        yield _dense(student.dense_layers())
