"""The coordinator's part in training over the air: it paces the two nodes and carries the losses back."""

import numpy as np
import torch

from firmware_interface.errors import MeasurementError
from testbed.learn.finetune.result import Round
from testbed.learn.finetune.services import DecoderTrainer, EncoderTrainer, Feedback
from testbed.learn.links.coded_assessment import rough_threshold_db
from testbed.learn.links.compiling import compile_model
from testbed.learn.links.networks import (
    HIDDEN_UNITS,
    PointDecoder,
    PointEncoder,
    as_coordinates,
    one_thread,
    typical_spacing,
)
from testbed.learn.links.rare_errors import sigma_at
from testbed.learn.links.training import TrainingDiverged
from testbed.measure.frame_cycle import FrameCycle
from testbed.measure.modem_parts import ModemParts
from testbed.phy.codes import Code
from testbed.phy.models import LinkModel
from testbed.phy.modem import Modem, Waveform
from testbed.phy.parts import DEFAULT_WAVEFORM
from testbed.rig import Rig
from testbed.rig.live.publishing import show
from testbed.rig.shutdown import uninterrupted

_FRAMES_PER_ROUND = 32
_NUDGE = 0.5
"""The standard deviation of the random moves that the encoder learns from, in units of that of the noise."""
_RATES, _CODED_RATES = (0.15, 0.03), (0.05, 0.01)
"""The learning rates of the encoder and the decoder, in the same units. A coded link works in much more noise."""
_SILENT_ROUNDS = 20
"""After this many rounds in a row without a frame, the link counts as dead."""
_ADAPTING_PACES, _MEASURING_PACES = (1, 1, 1, 0.5), (0.3, 0.2, 0.1, 0.1, 0.1)
"""The rounds in which the decoder adapts to a new gain, and the calmer ones in which its errors are then counted."""


class Learner:
    """Starts from `model`'s points and a fresh decoder. The nodes hold one learner's state at a time."""

    def __init__(
        self,
        rig: Rig,
        model: LinkModel,
        seed: int,
        waveform: str | Waveform = DEFAULT_WAVEFORM,
        code: Code | None = None,
    ) -> None:
        self._modem = modem = Modem(model, rig.rx.settings().sample_rate_hz, waveform=waveform, code=code)
        self._rig, self._seed, self._rng = rig, seed, np.random.default_rng(seed)
        self._model, self._points = model, model.points
        self._sender, self._receiver = rig.service(EncoderTrainer), rig.service(DecoderTrainer)
        self._frames = min(FrameCycle.longest(modem, 0).frames, _FRAMES_PER_ROUND)
        if code is None:
            self._widest_sigma = typical_spacing(as_coordinates(model.points)) / 4
            self._sigma = self._widest_sigma * 0.8
        else:
            self._widest_sigma = self._sigma = sigma_at(rough_threshold_db(model, code))
        self._bitwise_noise = None if code is None else 2 * self._sigma**2
        self._encoder_rate, self._decoder_rate = _RATES if code is None else _CODED_RATES
        self._silent_rounds = 0
        self.history: list[Round] = []
        with uninterrupted():
            self._sender.start(model.points, ModemParts.of(modem, rig, "tx"))
            self._receiver.start(model.points, ModemParts.of(modem, rig, "rx"), self._sigma, seed)

    def round(self, pace: float, with_encoder: bool) -> Round:
        """Send one batch of frames, and update once. `pace`, from 0 to 1, scales the learning rates.

        Ctrl-C waits for the round to end, so that encoder and decoder always belong together.
        """
        cycle = FrameCycle(int(self._rng.integers(2**53)), self._frames)
        with uninterrupted():
            self._sender.send(cycle, _NUDGE * self._sigma if with_encoder else 0.0)
            feedback = self._receiver.learn(self._points, cycle, self._decoder_rate * self._sigma * pace)
            if not np.isfinite(feedback.sigma):
                raise TrainingDiverged("fine-tuning diverged: the decoder's weights are no longer finite")
            self._sigma = min(feedback.sigma, self._widest_sigma)
            if with_encoder:
                self._points = self._sender.learn(feedback.losses, self._encoder_rate * self._sigma * pace)
            gain_db = self._rig.tx.settings().gain_db
            information = None if self._modem.code is None else self._information(feedback)
            self.history.append(Round(gain_db, feedback.losses.size, feedback.symbol_errors, with_encoder, information))
        symbols = feedback.losses.size
        show(ser=feedback.symbol_errors / symbols, symbols_sent=symbols, point={"tx_gain_db": f"{gain_db:g}"})
        self._silent_rounds = self._silent_rounds + 1 if np.isnan(feedback.losses).all() else 0
        if self._silent_rounds == _SILENT_ROUNDS:
            raise MeasurementError(
                f"no frame came through in {_SILENT_ROUNDS} rounds of fine-tuning at tx gain {gain_db:g} dB: "
                "check the antennas and the pattern. `ris-testbed doctor` tests each part."
            )
        return self.history[-1]

    def error_rate(self) -> float:
        """The SER at the present gain, once the decoder has had a few rounds to adapt to it.

        Under a code, it is the share of the bits that the soft bits do not carry.
        """
        for pace in _ADAPTING_PACES:
            self.round(pace, with_encoder=False)
        rounds = [self.round(pace, with_encoder=False) for pace in _MEASURING_PACES]
        return float(np.mean([one.shortfall(self._model.bits) for one in rounds]))

    def compile(self, name: str, record: dict[str, object]) -> LinkModel:
        """Compile what has been learned so far into a model."""
        coordinates = as_coordinates(self._points)
        decoder = PointDecoder(coordinates, self._sigma, HIDDEN_UNITS)
        decoder.load_state_dict({key: torch.tensor(value) for key, value in self._receiver.weights().items()})

        def as_heard(sent: torch.Tensor) -> torch.Tensor:
            return decoder.centres[torch.cdist(sent, coordinates).argmin(1)]

        with one_thread():
            return compile_model(
                PointEncoder(coordinates),
                decoder,
                self._model.bits,
                self._model.uses,
                name=name,
                seed=self._seed,
                channel=as_heard,
                record=record,
                bitwise_noise=self._bitwise_noise,
            )

    def _information(self, feedback: Feedback) -> float:
        by_frame = self._model.bits - feedback.losses.mean(axis=1) / np.log(2)
        return float(np.nan_to_num(by_frame).clip(0).mean())
