"""Trains selectors in torch. A probe selector's patterns are learned along with its network."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from firmware_interface.errors import InputError, check_whole_number
from firmware_interface.layout import BenchGeometry, PanelLayout
from testbed.learn.links.networks import MAX_STEPS, one_thread, seeded
from testbed.learn.links.optimiser import Adam
from testbed.learn.links.tracing import trace
from testbed.learn.links.training import TrainingDiverged
from testbed.learn.selectors.probe_design import ProbeDesign, some_of, split_iq, steered_elements
from testbed.learn.selectors.scenes import Scenes, rig_scenes
from testbed.learn.selectors.scoring import sweep_losses_db
from testbed.phy.models.error_rate import check_seed
from testbed.phy.models.graph import Graph
from testbed.store.progress import Progress, no_progress
from testbed.store.versions import versions
from testbed.surface.codebooks import Codebook
from testbed.surface.selector import ChannelSelector, ProbeSelector, channel_features, power_features

DEFAULT_STEPS = 800
MAX_PROBES = 256
MAX_BEAMS = 4096
BATCH = 256
LEARNING_RATE = 8e-3
PROBE_LEARNING_RATE = 0.05
PROBE_SHARE = 0.6
"""Probes learn for this share of the steps. The network then settles on their final form."""

_DEFAULT_PROBES, _DEFAULT_PROBES_WITHOUT_BENCH = 16, 48
_HIDDEN_WIDTHS = (128, 128, 128)
_ADAM_BETA2 = 0.98
_FIRST_RATE_SHARE, _WARM_UP_SHARE, _DECAY_SHARE = 0.02, 0.05, 0.6
"""The learning rate starts at the first share of its value, then rises and falls over these shares of the steps."""
_TARGET_SHARPNESS = 10
"""At first, a beam's target probability grows as the exponential of this many times its power relative to the best."""
_GOOD_POWER, _GOOD_SHARPNESS = 0.8, 20
"""Later, a beam counts as good by a sigmoid of this slope about this relative power, which is 1 dB below the best."""
_LEAST_CHANCE = 0.02
"""This is added to the chance of a good beam, so that hopeless scenes do not dominate the loss."""
_POOL_VALUES, _FEWEST_SCENES, _MOST_SCENES = 2**23, 512, 8192
"""The pool of training scenes holds this many element gains, within these numbers of scenes."""
_SCENES_PER_HELD_OUT = 8
_TRIAL_TRACE_ROWS, _TRACE_ROWS = 4, 64

MakeNetwork = Callable[[int, int], nn.Module]
"""Called with (inputs, beams). The module maps floats (n, inputs) to a logit for each beam, (n, beams)."""

Trained = TypeVar("Trained", ProbeSelector, ChannelSelector)


def default_network(inputs: int, beams: int) -> nn.Module:
    hidden = [layer for sizes in pairwise((inputs, *_HIDDEN_WIDTHS)) for layer in (nn.Linear(*sizes), nn.SiLU())]
    return nn.Sequential(*hidden, nn.Linear(_HIDDEN_WIDTHS[-1], beams))


def train_selector(
    layout: PanelLayout,
    frequency_hz: float,
    bench: BenchGeometry | None,
    *,
    probes: int | None = None,
    codebook: Codebook | None = None,
    network: MakeNetwork = default_network,
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    progress: Progress = no_progress,
) -> ProbeSelector:
    """Learn a few probe patterns, and a network that names a beam from their powers. Nothing is transmitted.

    `bench` holds the antennas' positions in metres, as in `rig.settings.bench`. There are 16 `probes` by default, or
    48 without a bench to say where to look. `network(inputs, beams)` makes a torch module that maps floats
    (n, inputs) to logits (n, beams). The result's `.record` has its score on scenes held out of training.
    """
    if probes is None:
        probes = _DEFAULT_PROBES_WITHOUT_BENCH if bench is None else _DEFAULT_PROBES
    scenes = rig_scenes(layout, frequency_hz, bench, codebook)
    return fit_probe_selector(scenes, probes, network=network, steps=steps, seed=seed, progress=progress)


def fit_probe_selector(
    scenes: Scenes,
    probes: int,
    *,
    network: MakeNetwork = default_network,
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    progress: Progress = no_progress,
) -> ProbeSelector:
    """Learn `probes` patterns, and the network that turns their powers into a beam, for any family of scenes."""
    check_whole_number("probes", probes, 2, MAX_PROBES)
    with _training(scenes, steps, seed) as rng:
        channels, gains = _draw_pool(scenes, rng)
        design = ProbeDesign(scenes.codebook, channels, probes, rng)

        def draw_batch(share_done: float) -> tuple[Tensor, Tensor]:
            rows, static = rng.integers(len(channels), size=BATCH), scenes.draw_static(rng, BATCH)[:, None]
            rest = split_iq(static + scenes.draw_noise(rng, BATCH, probes))
            received = design.responses(rows, learning=share_done < PROBE_SHARE) + rest
            return power_features(received.square().sum(1)), _relative_powers(gains[rows] + static)

        graph = _fit(network(probes, len(scenes.codebook)), draw_batch, steps, progress, design.mixtures)
        return _scored(ProbeSelector(scenes.codebook, graph, design.patterns()), scenes, rng, steps, seed)


def fit_channel_selector(
    scenes: Scenes,
    *,
    network: MakeNetwork = default_network,
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    progress: Progress = no_progress,
) -> ChannelSelector:
    """Learn to name the best beam from the elements' complex gains and the static path."""
    with _training(scenes, steps, seed) as rng:
        channels, gains = _draw_pool(scenes, rng)
        elements = some_of(steered_elements(scenes.codebook), rng)
        read = channels.take(elements, axis=1)

        def draw_batch(share_done: float) -> tuple[Tensor, Tensor]:
            rows, static = rng.integers(len(channels), size=BATCH), scenes.draw_static(rng, BATCH)
            features = channel_features(read[rows], static, scenes.codebook.layout.size)
            return torch.from_numpy(features), _relative_powers(gains[rows] + static[:, None])

        graph = _fit(network(2 * len(elements) + 1, len(scenes.codebook)), draw_batch, steps, progress)
        return _scored(ChannelSelector(scenes.codebook, graph, elements), scenes, rng, steps, seed)


@contextmanager
def _training(scenes: Scenes, steps: int, seed: int) -> Iterator[np.random.Generator]:
    check_whole_number("steps", steps, 1, MAX_STEPS)
    check_seed(seed)
    check_whole_number("the number of beams in the codebook", len(scenes.codebook), 2, MAX_BEAMS)
    with one_thread(), seeded(seed, torch.device("cpu")):
        yield np.random.default_rng(seed)


def _fit(
    network: nn.Module,
    draw_batch: Callable[[float], tuple[Tensor, Tensor]],
    steps: int,
    progress: Progress,
    *probe_parameters: Tensor,
) -> Graph:
    """`draw_batch(share of training done)` gives features, and each beam's power relative to the best."""
    features, powers = draw_batch(0)
    if (shape := tuple(network(features).shape)) != powers.shape:
        raise InputError(f"the selector's network must give a logit for each beam, {tuple(powers.shape)}, not {shape}")
    trace(network, features[:_TRIAL_TRACE_ROWS].detach())  # so that a network that cannot be deployed is refused now
    network.train()
    optimiser = Adam(network.parameters(), probe_parameters, beta2=_ADAM_BETA2)
    for step in range(steps):
        done = step / steps
        features, powers = draw_batch(done)
        loss = _loss(network(features), powers, done)
        if not loss.isfinite():
            raise TrainingDiverged(
                f"training the selector diverged at step {step + 1}: check its network and its scenes"
            )
        rate_share = min(1, _FIRST_RATE_SHARE + done / _WARM_UP_SHARE, (1 - done) / _DECAY_SHARE)
        optimiser.descend(loss, LEARNING_RATE * rate_share, PROBE_LEARNING_RATE)
        progress("Training the selector", step + 1, steps)
    return trace(network, features[:_TRACE_ROWS].detach())


def _loss(logits: Tensor, powers: Tensor, share_done: float) -> Tensor:
    """First learn which beams are strong. Then raise the chance of picking any one within 1 dB of the best."""
    if share_done < PROBE_SHARE:
        return nn.functional.cross_entropy(logits, (_TARGET_SHARPNESS * powers).softmax(1))
    good = (_GOOD_SHARPNESS * (powers - _GOOD_POWER)).sigmoid()
    return -((logits.softmax(1) * good).sum(1) + _LEAST_CHANCE).log().mean()


def _scored(selector: Trained, scenes: Scenes, rng: np.random.Generator, steps: int, seed: int) -> Trained:
    losses_db = sweep_losses_db(selector, scenes, _pool_size(scenes) // _SCENES_PER_HELD_OUT, rng)
    record = {
        "seed": int(seed),
        "steps": int(steps),
        "held_out_scenes": len(losses_db),
        "within_1_db": float(np.mean(losses_db <= 1)),
        "mean_loss_db": float(losses_db.mean()),
        "versions": versions(),
    }
    return replace(selector, record=record)


def _pool_size(scenes: Scenes) -> int:
    return int(np.clip(_POOL_VALUES // scenes.codebook.layout.size, _FEWEST_SCENES, _MOST_SCENES))


def _draw_pool(scenes: Scenes, rng: np.random.Generator) -> tuple[NDArray[np.complex64], NDArray[np.complex64]]:
    """Geometry is the costly part, so it is drawn once. Static paths and noise are fresh in every batch."""
    return scenes.draw(rng, _pool_size(scenes))


def _relative_powers(gains: NDArray[np.complex64]) -> Tensor:
    powers = np.square(abs(gains))
    return torch.from_numpy(powers / powers.max(axis=1, keepdims=True))
