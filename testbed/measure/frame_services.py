"""The encoder in the tx node and the decoder in the rx node. Only descriptions and counts cross the network."""

from dataclasses import dataclass

import numpy as np

from calibration.measure.gain import Level
from calibration.measure.listener import gapless_capture
from firmware_interface.contract import Clock, Device, Radio
from firmware_interface.errors import DeviceError
from firmware_interface.samples import IQ, Capture
from testbed.measure.trains import Tally, Train
from testbed.models import LinkModel
from testbed.modem import Frame, Modem
from testbed.nodes.service import Service

MAX_MODELS = 32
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


class ModemService(Service):
    """Holds models by their digest."""

    def __init__(self, device: Device, clock: Clock) -> None:
        super().__init__(device, clock)
        self._models: dict[str, LinkModel] = {}
        self._last_modem: tuple[tuple[str, float], Modem] | None = None

    def holds(self, digest: str) -> bool:
        return digest in self._models

    def load(self, model: bytes) -> None:
        loaded = LinkModel.from_bytes(model)
        self._models[loaded.digest] = loaded
        if len(self._models) > MAX_MODELS:
            del self._models[next(iter(self._models))]

    def _modem(self, digest: str, radio: Radio) -> Modem:
        if digest not in self._models:
            raise DeviceError(f"it does not hold model {digest[:12]}: load the model first")
        key = digest, radio.settings().sample_rate_hz
        if self._last_modem is None or self._last_modem[0] != key:
            self._last_modem = key, Modem(self._models[digest], sample_rate_hz=key[1])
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
