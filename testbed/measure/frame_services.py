"""The encoder in the tx node and the decoder in the rx node. Only descriptions and counts cross the network."""

from dataclasses import dataclass

import numpy as np

from calibration.measure.gain import Level
from calibration.measure.listener import gapless_capture
from firmware_interface.contract import Radio
from firmware_interface.samples import IQ, Capture
from testbed.measure.trains import Tally, Train
from testbed.phy.models import LinkModel
from testbed.phy.modem import Frame, Modem
from testbed.rig.nodes.deploying import ModelService

LEVEL_SAMPLES = 4096
SHOWN_SYMBOLS = 1000
SHOWN_SAMPLES = 16384


@dataclass(frozen=True)
class FrameMark:
    """Where a counted frame lies in the capture."""

    sequence: int
    start_sample: int
    snr_db: float
    crc_ok: bool


@dataclass(frozen=True)
class Reception:
    tally: Tally
    symbols: IQ
    """Some equalised symbols, (n, uses), for showing."""
    snippet: IQ
    """The start of the capture, for showing."""
    frames: list[FrameMark]
    capture: Capture | None
    """Only on request, since it is large."""


class ModemService(ModelService[LinkModel]):
    _last_modem: tuple[tuple[str, float], Modem] | None = None

    def _decode(self, content: bytes) -> LinkModel:
        return LinkModel.from_bytes(content)

    def _modem(self, digest: str, radio: Radio) -> Modem:
        key = digest, radio.settings().sample_rate_hz
        if self._last_modem is None or self._last_modem[0] != key:
            self._last_modem = key, Modem(self._model_of(digest), sample_rate_hz=key[1])
        return self._last_modem[1]


class FrameSender(ModemService):
    role = "tx"

    def send(self, digest: str, train: Train) -> None:
        self.tx.transmit(train.waveform(self._modem(digest, self.tx)))


class FrameReceiver(ModemService):
    role = "rx"
    repeatable = True

    def level(self) -> Level:
        capture = self.rx.capture(LEVEL_SAMPLES)
        return Level.of(capture.iq, capture.clipped)

    def receive(self, digest: str, train: Train, with_capture: bool) -> Reception:
        modem = self._modem(digest, self.rx)
        capture, frames = self._hear(modem, train)
        found = [frame for frame in frames if frame is not None]
        return Reception(
            train.tally(modem, frames, capture.clipped),
            found[0].symbols[:SHOWN_SYMBOLS] if found else np.empty((0, modem.model.uses), np.complex64),
            capture.iq[:SHOWN_SAMPLES],
            [FrameMark(frame.sequence, frame.start_sample, frame.snr_db, frame.crc_ok) for frame in found],
            capture if with_capture else None,
        )

    def _hear(self, modem: Modem, train: Train) -> tuple[Capture, list[Frame | None]]:
        capture = gapless_capture(self.rx, train.capture_samples(modem))
        return capture, train.collect(modem, modem.demodulate(capture.iq))
