"""The coordinator's part in training over the air: it paces the two nodes and carries the losses back."""

import numpy as np
import torch

from firmware_interface.errors import MeasurementError
from testbed.learn.finetune.result import Round
from testbed.learn.finetune.services import DecoderTrainer, EncoderTrainer
from testbed.learn.links.compiling import compile_model
from testbed.learn.links.networks import HIDDEN_UNITS, PointDecoder, PointEncoder, as_rails, one_thread, typical_spacing
from testbed.learn.links.training import TrainingDiverged
from testbed.measure.trains import Train
from testbed.phy.models import LinkModel
from testbed.phy.modem import Modem
from testbed.rig import Rig
from testbed.rig.shutdown import uninterrupted

_FRAMES_PER_ROUND = 32
_NUDGE, _ENCODER_RATE, _DECODER_RATE = 0.5, 0.15, 0.03
"""In units of the noise per rail."""
_SILENT_ROUNDS = 20


class Learner:
    """Starts from `model`'s points and a fresh decoder. The nodes hold one learner's state at a time."""

    def __init__(self, rig: Rig, model: LinkModel, seed: int) -> None:
        self._rig, self._seed, self._rng = rig, seed, np.random.default_rng(seed)
        self._model, self._points = model, model.points
        self._sender, self._receiver = rig.service(EncoderTrainer), rig.service(DecoderTrainer)
        self._frames = min(Train.longest(Modem(model), 0).frames, _FRAMES_PER_ROUND)
        self._widest_sigma = typical_spacing(as_rails(model.points)) / 4
        self._sigma = self._widest_sigma * 0.8
        self._silent_rounds = 0
        self.history: list[Round] = []
        with uninterrupted():
            self._sender.start(model.points)
            self._receiver.start(model.points, self._sigma, seed)

    def round(self, pace: float, with_encoder: bool) -> Round:
        """One train over the air, and one update. `pace`, from 0 to 1, scales the learning rates.

        Ctrl-C waits for the round to end, so that encoder and decoder always belong together.
        """
        train = Train(int(self._rng.integers(2**53)), self._frames)
        with uninterrupted():
            self._sender.send(train, _NUDGE * self._sigma * with_encoder)
            feedback = self._receiver.learn(self._points, train, _DECODER_RATE * self._sigma * pace)
            if not np.isfinite(feedback.sigma):
                raise TrainingDiverged("fine-tuning diverged: the decoder's weights are no longer finite")
            self._sigma = min(feedback.sigma, self._widest_sigma)
            if with_encoder:
                self._points = self._sender.learn(feedback.losses, _ENCODER_RATE * self._sigma * pace)
            gain_db = self._rig.tx.settings().gain_db
            self.history.append(Round(gain_db, feedback.losses.size, feedback.symbol_errors, with_encoder))
        self._silent_rounds = self._silent_rounds + 1 if np.isnan(feedback.losses).all() else 0
        if self._silent_rounds == _SILENT_ROUNDS:
            raise MeasurementError(
                f"no frame came through in {_SILENT_ROUNDS} rounds of fine-tuning at tx gain {gain_db:g} dB: "
                "check the antennas and the pattern. `ris-testbed doctor` tests each part."
            )
        return self.history[-1]

    def error_rate(self) -> float:
        """The SER at the present gain, once the decoder has had a few rounds to adapt to it."""
        rounds = [self.round(pace, with_encoder=False) for pace in (1, 1, 1, 0.5, 0.3, 0.2, 0.1, 0.1, 0.1)][4:]
        return sum(one.symbol_errors for one in rounds) / sum(one.symbols for one in rounds)

    def compile(self, name: str, record: dict[str, object]) -> LinkModel:
        """What has been learned so far, ready to deploy."""
        rails = as_rails(self._points)
        decoder = PointDecoder(rails, self._sigma, HIDDEN_UNITS)
        decoder.load_state_dict({key: torch.tensor(value) for key, value in self._receiver.weights().items()})

        def as_heard(sent: torch.Tensor) -> torch.Tensor:
            return decoder.centres[torch.cdist(sent, rails).argmin(1)]

        size = self._model.bits, self._model.uses
        with one_thread():
            return compile_model(
                PointEncoder(rails), decoder, *size, name=name, seed=self._seed, channel=as_heard, record=record
            )
