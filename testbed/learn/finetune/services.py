"""The two ends of training over the air, after Ait Aoudia and Hoydis (arXiv 1812.05929).

The receiver knows the training messages, so it can cycle its decoder directly. The air has no gradient, so the
transmitter nudges every symbol at random, hears each symbol's loss, and moves its points the way that lowered it.
A node imports this module, and with it torch, only when a coordinator starts to fine-tune.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import convolve1d

from firmware_interface.contract import Radio
from firmware_interface.samples import IQ
from sim.noise import complex_noise
from testbed.learn.links.bitwise import bit_cross_entropies
from testbed.learn.links.networks import (
    HIDDEN_UNITS,
    PointDecoder,
    PointEncoder,
    as_coordinates,
    as_symbols,
    cross_entropies,
    one_thread,
    seeded,
    state_arrays,
    unit_power,
)
from testbed.learn.links.optimiser import Adam
from testbed.measure.frame_cycle import FrameCycle
from testbed.measure.frame_services import FrameReceiver
from testbed.measure.modem_parts import ModemParts
from testbed.phy.codes import Code
from testbed.phy.models.decoders import nearest_point_decoder
from testbed.phy.models.link_model import LinkModel
from testbed.phy.models.storage import Arrays
from testbed.phy.modem import Frame, Modem, Waveform
from testbed.rig.nodes.service import WholeNodeService

_WORST_LOSS_NATS = 12.0
"""A symbol that is further off than this was hit by something else, such as a phase slip, and teaches nothing."""
_EASY_SHARE = 0.02
"""The chance that a symbol with no loss at all is among those that the decoder learns from."""
_DECODER_STEPS = 4  # in each round
_BATCH = 2048
_MOST_SCALE = 1e4  # keeps the scores finite on a simulated link without noise


@dataclass(frozen=True)
class Feedback:
    losses: NDArray[np.float32]
    """Each symbol's cross-entropy in nats, (frames, messages per frame). NaN throughout a lost frame.

    Under a code, it is that of the symbol's soft bits.
    """
    symbol_errors: int
    """The errors that the decoder made before it learned from this capture. Lost frames count in full."""
    sigma: float
    """The decoder's estimate of the standard deviation of noise and distortion, in each of I and Q."""


class EncoderTrainer(WholeNodeService):
    role = "tx"

    def start(self, points: IQ, parts: ModemParts) -> None:
        self._waveform, self._code = parts.made(self.node.own_class)
        self._encoder = PointEncoder(as_coordinates(points))
        self._optimiser = Adam(self._encoder.parameters(), beta2=0.99)
        self._points = points

    def send(self, cycle: FrameCycle, nudge_sigma: float) -> None:
        """Transmit `cycle`, with Gaussian nudges of `nudge_sigma` in each of I and Q."""
        modem = _modem_for(self._points, self.tx, self._waveform, self._code)
        self._messages = cycle.messages(modem)
        shape = (*self._messages.shape, modem.model.uses)
        rng = np.random.default_rng([cycle.seed, 1])
        self._nudges = complex_noise(rng, int(np.prod(shape)), 2 * nudge_sigma**2).reshape(shape)
        self.tx.transmit(cycle.waveform(modem, self._nudges))

    def learn(self, losses: NDArray[np.float32], learning_rate: float) -> IQ:
        """Take one step on the losses of the frames last sent, and return the new points."""
        heard = ~np.isnan(losses[:, 0])
        if not heard.any():
            return self._points
        order, messages = len(self._points), self._messages[heard].ravel()
        # Pulses overlap in the amplifier, so a symbol is also to blame for its neighbours' losses.
        blame = convolve1d(losses[heard], np.ones(3), axis=1, mode="constant").ravel()
        blame -= (np.bincount(messages, blame, order) / np.bincount(messages, minlength=order).clip(1))[messages]
        nudges = self._nudges[heard].reshape(len(messages), -1).view(np.float32)
        slope = np.column_stack([np.bincount(messages, blame * nudge, order) for nudge in nudges.T])
        uphill = torch.from_numpy(slope / (np.std(slope) + 1e-12)).float()
        self._optimiser.descend((uphill * unit_power(self._encoder.rails)).sum(), learning_rate)
        self._points = as_symbols(unit_power(self._encoder.rails))
        return self._points


class DecoderTrainer(FrameReceiver):
    repeatable = False  # `learn` changes the weights

    def start(self, points: IQ, parts: ModemParts, sigma: float, seed: int) -> None:
        """Under a code, the decoder learns scores that hold at this `sigma`, which each symbol's noise then scales."""
        self._waveform, self._code = parts.made(self.node.own_class)
        self._bitwise_noise = 2 * sigma**2
        with seeded(seed, torch.device("cpu")):
            self._decoder = PointDecoder(as_coordinates(points), sigma, HIDDEN_UNITS)
        self._optimiser = Adam(self._decoder.parameters())
        self._points = points

    def learn(self, points: IQ, cycle: FrameCycle, learning_rate: float) -> Feedback:
        """Capture `cycle`, which is on the air with `points`, score each symbol, and then learn from them."""
        with torch.no_grad():
            # Following the encoder at once keeps the decoder from holding the points where they were.
            self._decoder.centres.add_(as_coordinates(points - self._points))
        self._points = points
        modem = _modem_for(points, self.rx, self._waveform, self._code)
        _, frames = self._hear(modem, cycle)
        sent = cycle.messages(modem)
        heard = np.array([frame is not None for frame in frames])
        losses, errors = np.full(sent.shape, np.nan, np.float32), sent[~heard].size
        if found := [frame for frame in frames if frame is not None]:
            received = as_coordinates(np.concatenate([frame.symbols for frame in found]))
            messages = torch.from_numpy(sent[heard].ravel()).long()
            rng = np.random.default_rng([cycle.seed, 2])
            with one_thread():
                if self._code is None:
                    scored, wrong = self._score(received, messages)
                    self._descend(received, messages, scored, learning_rate, rng)
                else:
                    scored, wrong = self._learn_soft_bits(received, messages, found, learning_rate, rng)
            losses[heard], errors = scored.reshape(-1, sent.shape[1]), errors + wrong
        return Feedback(losses, errors, self._decoder.log_sigma.exp().item())

    def weights(self) -> Arrays:
        return state_arrays(self._decoder)

    @torch.no_grad()
    def _score(self, received: torch.Tensor, messages: torch.Tensor) -> tuple[NDArray[np.float32], int]:
        batches = zip(received.split(_BATCH), messages.split(_BATCH), strict=True)
        losses = torch.cat([cross_entropies(self._decoder(heard), sent) for heard, sent in batches])
        doubtful = losses > 0.69  # below ln 2, the sent message outweighs all its rivals together
        errors = (self._decoder(received[doubtful]).argmax(1) != messages[doubtful]).sum()
        return losses.clamp_max(_WORST_LOSS_NATS).numpy(), int(errors)

    def _descend(
        self,
        received: torch.Tensor,
        messages: torch.Tensor,
        losses: NDArray[np.float32],
        learning_rate: float,
        rng: np.random.Generator,
    ) -> None:
        """Most symbols are far from any border. A weighted sample of them gives the same gradient much sooner."""
        chances = np.minimum(_EASY_SHARE + 10 * losses, 1)
        chosen = rng.permutation(np.flatnonzero(rng.random(len(losses)) < chances))
        for batch in np.array_split(chosen, _DECODER_STEPS):
            weights = torch.from_numpy(_DECODER_STEPS / (chances[batch] * len(losses)))
            batch_losses = cross_entropies(self._decoder(received[batch]), messages[batch])
            # Beyond the worst loss, only the logarithm grows: outliers pull little, but a poor start still recovers.
            self._optimiser.descend(weights @ (batch_losses / _WORST_LOSS_NATS).asinh(), learning_rate)

    def _learn_soft_bits(
        self,
        received: torch.Tensor,
        messages: torch.Tensor,
        frames: list[Frame],
        learning_rate: float,
        rng: np.random.Generator,
    ) -> tuple[NDArray[np.float32], int]:
        """`_score` and `_descend` under a code, where no symbol is far from a border.

        The decoder descends the loss of whole messages, whose best scores are the best for the bits too.
        """
        noise = np.concatenate([np.broadcast_to(frame.noise, frame.symbols.shape) for frame in frames]).mean(axis=1)
        scales = torch.from_numpy(self._bitwise_noise / noise[:, None].clip(self._bitwise_noise / _MOST_SCALE)).float()

        def logits(rows: torch.Tensor) -> torch.Tensor:
            return self._decoder(received[rows]) * scales[rows]

        losses, errors = [], 0
        with torch.no_grad():
            for rows in torch.arange(len(messages)).split(_BATCH):
                scores = logits(rows)
                losses.append(bit_cross_entropies(scores, messages[rows]))
                errors += int((scores.argmax(1) != messages[rows]).sum())
        for rows in torch.from_numpy(rng.integers(len(messages), size=(_DECODER_STEPS, _BATCH))):
            batch_losses = cross_entropies(logits(rows), messages[rows])
            self._optimiser.descend(batch_losses.clamp_max(_WORST_LOSS_NATS).mean(), learning_rate)
        return torch.cat(losses).clamp_max(_WORST_LOSS_NATS).numpy(), errors


def _modem_for(points: IQ, radio: Radio, waveform: Waveform, code: Code | None) -> Modem:
    model = LinkModel("in training", points, nearest_point_decoder(points))
    return Modem(model, radio.settings().sample_rate_hz, waveform=waveform, code=code)
