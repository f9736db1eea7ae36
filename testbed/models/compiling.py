"""Turns a trained torch encoder and decoder into a `LinkModel`, and measures what that costs."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from firmware_interface.errors import InputError
from testbed.models.decoders import TRACED_ROWS, CompiledDecoder, DecisionTable, DenseDecoder, TracedDecoder
from testbed.models.labels import choose_labels
from testbed.models.link_model import LinkModel, check_size
from testbed.models.networks import (
    PointDecoder,
    as_symbols,
    check_networks,
    constellation,
    seeded,
    state_arrays,
    typical_spacing,
)
from testbed.models.rare_errors import longest_noise, noise_weights, spread_noise
from testbed.models.storage import with_prefix
from testbed.models.tracing import trace

MAX_LOSS_DB = 0.02
_COMPARED_ERROR_RATES = np.array([1e-1, 1e-2, 1e-3, 1e-4])
_TABLE_SIZES = (512, 1024, 2048)
_STUDENT_WIDTHS = (0, 64, 256)
_SMALL_NETWORK_WEIGHTS = 100_000

Channel = Callable[[Tensor], Tensor]
"""Distorts a stream of rails (n, 2 * uses) without adding the receiver's white noise."""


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
) -> LinkModel:
    """Deploy networks trained by any loop; see `testbed.models.networks` for their shapes. Leaves them in eval mode.

    Messages are renumbered to keep bit errors low: the networks' message `m` is the model's `weights["labels"][m]`.
    The compiled decoder is compared with the network behind `channel`, and refused if it loses 0.02 dB or more.
    """
    check_size(bits, uses)
    device = next(decoder.parameters(), torch.empty(0)).device
    check_networks(encoder.eval(), decoder.eval(), bits, uses, device)
    with seeded(seed, device), torch.no_grad():
        rails = constellation(encoder, bits, device).float()
        if not rails.isfinite().all():
            raise InputError("the encoder's outputs are all zero or not finite: train it first")
        trial = _Trial(rails, decoder, channel)
        labels = choose_labels(rails.cpu().numpy(), trial.spacing / 6, np.random.default_rng(seed))
        compiled, loss_db = _first_faithful(trial)
    by_label = np.argsort(labels)
    weights = with_prefix("encoder", state_arrays(encoder)) | with_prefix("decoder", state_arrays(decoder))
    record = {**(record or {}), "compiled_as": compiled.describe(), "compile_loss_db": round(loss_db, 4)}
    return LinkModel(
        name, as_symbols(rails)[by_label], compiled.relabelled(labels), record, weights | {"labels": labels}
    )


class _Trial:
    """One set of noisy symbols, with the network's errors on it, to which compiled decoders are held."""

    def __init__(self, rails: Tensor, network: nn.Module, channel: Channel | None) -> None:
        self.rails, self.network, self._channel = rails, network, channel
        self.spacing = typical_spacing(rails)
        self.is_small = sum(parameter.numel() for parameter in network.parameters()) < _SMALL_NETWORK_WEIGHTS
        self._sigmas = self.spacing * np.geomspace(0.04, 0.45, 48)
        self._sent, self._received, lengths = self.draw(150_000 if self.is_small else 60_000)
        self._weights = torch.stack([noise_weights(lengths, rails.shape[1], sigma) for sigma in self._sigmas]).cpu()
        self._network_curve = self._error_curve(self.decisions(self._received))

    def draw(self, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Messages, received rails and noise lengths."""
        order, width = self.rails.shape
        sent = torch.randint(order, (count,), device=self.rails.device)
        noise, lengths = spread_noise(count, width, longest_noise(0.3 * self.spacing, width), self.rails.device)
        return sent, (self._channel(self.rails[sent]) if self._channel else self.rails[sent]) + noise, lengths

    def logits(self, received: Tensor) -> Iterator[Tensor]:
        for batch in received.to(self.rails.device).split(2048):
            logits = self.network(batch)
            if logits.isnan().any():
                raise InputError("the decoder's outputs include NaN: train it again, at a lower learning rate")
            yield logits

    def decisions(self, received: Tensor) -> NDArray[np.int64]:
        return np.concatenate([logits.cpu().numpy().argmax(1) for logits in self.logits(received)])

    def losses_db(self, compiled: CompiledDecoder) -> NDArray[np.float64]:
        """The extra SNR that `compiled` needs to match the network, at each compared error rate."""
        decided = np.empty(len(self._sent), np.int32)
        compiled.decide(self._received.cpu().numpy(), decided)
        curves = self._network_curve, self._error_curve(decided)
        # Above an error floor, since no SNR reaches a rate below it.
        targets = np.log(_COMPARED_ERROR_RATES + 1.5 * self._network_curve[0])
        noise_db = [np.interp(targets, np.log(curve), 20 * np.log10(self._sigmas)) for curve in curves]
        return noise_db[0] - noise_db[1]

    def _error_curve(self, decided: NDArray[np.integer]) -> NDArray[np.float64]:
        wrong = (decided != self._sent.cpu().numpy()).astype(np.float32)
        return np.maximum.accumulate(self._weights.numpy() @ wrong).astype(float) + 1e-12


def _first_faithful(trial: _Trial) -> tuple[CompiledDecoder, float]:
    """The fastest form that behaves as the network does; failing that, the closest that is no worse than it."""
    tried = []
    for compiled in _candidates(trial):
        losses_db = trial.losses_db(compiled)
        # Half the limit, to leave room for the measurement's own scatter.
        if abs(losses_db).max() < MAX_LOSS_DB / 2:
            return compiled, float(max(losses_db, key=abs))
        tried.append((compiled, losses_db))
    compiled, losses_db = min(tried, key=lambda entry: (entry[1].max() >= MAX_LOSS_DB, abs(entry[1]).max()))
    if losses_db.max() >= MAX_LOSS_DB:
        raise InputError(
            f"the decoder cannot be compiled: its closest compiled form loses {losses_db.max():.3f} dB, and the limit "
            f"is {MAX_LOSS_DB}. Linear layers, normalisation and the usual activations compile exactly"
        )
    return compiled, float(max(losses_db, key=abs))


def _candidates(trial: _Trial) -> Iterator[CompiledDecoder]:
    """From the fastest to the slowest."""
    order, width = trial.rails.shape
    if width == 2:
        span = trial.rails.abs().max().item() + 2 * max(trial.spacing, 0.15)
        yield from (_tabulate(trial.decisions, size, span) for size in _TABLE_SIZES[order > 4 :])
    exact = _exact_copy(trial)
    if width > 2 and not (exact and trial.is_small):
        yield from _distilled(trial)
    if exact:
        yield exact


def _tabulate(decisions: Callable[[Tensor], NDArray[np.int64]], size: int, span: float) -> DecisionTable:
    """Decide a coarse grid, then halve its step again and again, asking the network only next to borders."""
    side = 128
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


def _exact_copy(trial: _Trial) -> CompiledDecoder | None:
    """None if the network uses an operation that numpy does not have here."""
    if isinstance(trial.network, PointDecoder):
        return _dense(trial.network.dense_layers())
    examples = trial.draw(2 * TRACED_ROWS)[1].reshape(2, -1).cpu()
    try:
        return TracedDecoder(trace(_OnRows(copy.deepcopy(trial.network).cpu()), examples), np.arange(len(trial.rails)))
    except InputError:
        return None


class _OnRows(nn.Module):
    """Tracing takes one example at a time, so each example is a whole block of symbols."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, blocks: Tensor) -> Tensor:
        return self.network(blocks.reshape(len(blocks) * TRACED_ROWS, -1)).reshape(len(blocks), -1)


def _dense(layers: list[Tensor]) -> DenseDecoder:
    return DenseDecoder(tuple(np.array(layer.detach().cpu().numpy(), np.float32, order="C") for layer in layers))


def _distilled(trial: _Trial) -> Iterator[DenseDecoder]:
    """Ever wider compact decoders, trained to give the network's probabilities."""
    _, received, _ = trial.draw(200_000)
    teacher = torch.cat([logits.log_softmax(1).clamp_min(-30).exp() for logits in trial.logits(received)])
    for hidden in _STUDENT_WIDTHS:
        student = PointDecoder(trial.rails, trial.spacing / 6, hidden).to(received.device)
        optimiser = torch.optim.Adam(student.parameters(), fused=True)
        steps = 3000 if hidden else 1000
        for step in range(steps):
            optimiser.param_groups[0]["lr"] = 0.02 * min(step / 100, 1 - step / steps)
            batch = torch.randint(len(received), (512,), device=received.device)
            with torch.enable_grad():
                optimiser.zero_grad()
                nn.functional.cross_entropy(student(received[batch]), teacher[batch]).backward()
            optimiser.step()
        yield _dense(student.dense_layers())
