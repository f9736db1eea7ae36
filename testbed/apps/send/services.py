"""The two nodes' part in a transfer. Each computes in the background, so that the radios need not wait for it."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calibration.measure.gain import PeakLevel, is_near_full_scale
from calibration.measure.listener import gapless_capture
from calibration.measure.spectra import BLOCK, CaptureBlocks
from firmware_interface.errors import DeviceError
from firmware_interface.samples import IQ
from testbed.measure.frame_services import SHOWN_SAMPLES, SHOWN_SYMBOLS, ModemService
from testbed.measure.modem_parts import ModemParts
from testbed.measure.trains import Train
from testbed.phy.modem import Frame, Modem

PLANNED_QUANTILE = 0.25
"""Of the frames' SNRs. A link that changes within a round is judged by its worse part."""
STRUCK_DB = 10.0
"""Frames so far below the best were struck by bursts, against which short packets help and a slower mode does not."""


@dataclass(frozen=True)
class ReceivedRound:
    """What the receiver made of one round."""

    payloads: list[bytes | None]
    """In the order sent. None stands for a frame that was not found, or had a bad CRC."""
    frames_found: int
    snr_db: np.ndarray | None
    """To choose a mode by: one number, or one for each subcarrier. None if no frame was found."""
    median_snr_db: float
    """Of all the frames found, or NaN."""
    subcarrier_offsets_hz: np.ndarray | None
    symbols: IQ
    snippet: IQ
    """This and the symbols are for showing."""
    clipped: bool


class _BackgroundService(ModemService):
    @cached_property
    def _worker(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1, type(self).__name__)


class PacketSender(_BackgroundService):
    role = "tx"
    _waveform: Future[IQ] | None = None

    def prepare(self, digest: str, parts: ModemParts, train: Train, payloads: list[bytes]) -> None:
        self._waveform = self._worker.submit(train.waveform, self._modem(digest, parts, self.tx), payloads=payloads)

    def play(self) -> None:
        if self._waveform is None:
            raise DeviceError("it holds no packets to play: send the file again", "tx")
        self.tx.transmit(self._waveform.result())


class PacketReceiver(_BackgroundService):
    role = "rx"
    repeatable = True
    _arrival: Future[ReceivedRound] | None = None

    def listen(self, digest: str, parts: ModemParts, train: Train) -> PeakLevel:
        """Capture one pass of the train. Of its packets, the receiver is told only their number and length."""
        modem = self._modem(digest, parts, self.rx)
        capture = gapless_capture(self.rx, max(train.capture_samples(modem), SHOWN_SAMPLES))
        self._arrival = self._worker.submit(_decode, modem, train, capture.iq, bool(capture.clipped))
        start = capture.iq[: SHOWN_SAMPLES // BLOCK * BLOCK]
        return PeakLevel.between_bursts(CaptureBlocks.of(start), bool(capture.clipped) and is_near_full_scale(start))

    def collect(self) -> ReceivedRound:
        if self._arrival is None:
            raise DeviceError("it holds no capture to decode: send the file again", "rx")
        return self._arrival.result()


def _decode(modem: Modem, train: Train, iq: IQ, clipped: bool) -> ReceivedRound:
    frames = train.collect(modem, modem.demodulate(iq))
    found = [frame for frame in frames if frame is not None]
    return ReceivedRound(
        payloads=[frame.payload if frame and frame.crc_ok else None for frame in frames],
        frames_found=len(found),
        snr_db=_round_snr_db(found) if found else None,
        median_snr_db=float(np.median([_snr_db(frame).mean() for frame in found])) if found else np.nan,
        subcarrier_offsets_hz=found[0].subcarrier_offsets_hz if found else None,
        symbols=found[0].symbols[:SHOWN_SYMBOLS] if found else np.empty((0, modem.model.uses), np.complex64),
        snippet=iq[:SHOWN_SAMPLES].copy(),
        clipped=clipped,
    )


def _round_snr_db(found: list[Frame]) -> np.ndarray:
    snr_db = np.array([_snr_db(frame) for frame in found])
    means_db = snr_db.mean(axis=1)
    return np.quantile(snr_db[means_db >= means_db.max() - STRUCK_DB], PLANNED_QUANTILE, axis=0)


def _snr_db(frame: Frame) -> np.ndarray:
    return np.array([frame.snr_db]) if frame.subcarrier_snr_db is None else frame.subcarrier_snr_db
