"""The encoder in the tx node and the decoder in the rx node. Only descriptions and counts cross the network."""

from dataclasses import dataclass

import numpy as np

from calibration.measure.gain import PeakLevel
from calibration.measure.listener import gapless_capture
from firmware_interface.contract import Radio
from firmware_interface.samples import IQ, Capture
from testbed.measure.frame_cycle import FrameCycle
from testbed.measure.modem_parts import ModemParts
from testbed.measure.tally import Tally
from testbed.phy.models import LinkModel
from testbed.phy.modem import Frame, Modem
from testbed.rig.nodes.deploying import ModelService
from testbed.rig.nodes.messages import encode
from testbed.rig.nodes.service import WholeNodeService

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
    subcarrier_offsets_hz: np.ndarray | None = None
    subcarrier_snr_db: np.ndarray | None = None
    """Of the first frame found, for showing."""


class ModemService(WholeNodeService, ModelService[LinkModel]):
    _last_modem: tuple[object, Modem] | None = None

    def _decode(self, content: bytes) -> LinkModel:
        return LinkModel.from_bytes(content)

    def _modem(self, digest: str, parts: ModemParts, radio: Radio) -> Modem:
        rate_hz = radio.settings().sample_rate_hz
        key = digest, encode(parts), rate_hz
        if self._last_modem is None or self._last_modem[0] != key:
            waveform, code = parts.made(self.node.own_class)
            self._last_modem = key, Modem(self._model_of(digest), rate_hz, waveform=waveform, code=code)
        return self._last_modem[1]


class FrameSender(ModemService):
    role = "tx"

    def send(self, digest: str, parts: ModemParts, cycle: FrameCycle) -> None:
        self.tx.transmit(cycle.waveform(self._modem(digest, parts, self.tx)))


class FrameReceiver(ModemService):
    role = "rx"
    repeatable = True

    def level(self) -> PeakLevel:
        capture = self.rx.capture(LEVEL_SAMPLES)
        return PeakLevel.of(capture.iq, capture.clipped)

    def receive(self, digest: str, parts: ModemParts, cycle: FrameCycle, with_capture: bool) -> Reception:
        modem = self._modem(digest, parts, self.rx)
        capture, frames = self._hear(modem, cycle)
        found = [frame for frame in frames if frame is not None]
        return Reception(
            cycle.tally(modem, frames, capture.clipped),
            found[0].symbols[:SHOWN_SYMBOLS] if found else np.empty((0, modem.model.uses), np.complex64),
            capture.iq[:SHOWN_SAMPLES],
            [FrameMark(frame.sequence, frame.start_sample, frame.snr_db, frame.crc_ok) for frame in found],
            capture if with_capture else None,
            found[0].subcarrier_offsets_hz if found else None,
            found[0].subcarrier_snr_db if found else None,
        )

    def _hear(self, modem: Modem, cycle: FrameCycle) -> tuple[Capture, list[Frame | None]]:
        capture = gapless_capture(self.rx, cycle.capture_samples(modem))
        return capture, cycle.collect(modem, modem.demodulate(capture.iq))
