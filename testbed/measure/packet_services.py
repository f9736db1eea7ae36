"""Carries payloads of the caller's own from the tx node to the rx node.

Each node modulates or decodes in the background, so that a caller can keep the radios busy with another cycle.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calibration.measure.gain import PeakLevel, is_near_full_scale
from calibration.measure.listener import gapless_capture
from calibration.measure.spectra import BLOCK, CaptureBlocks
from firmware_interface.errors import DeviceError
from firmware_interface.samples import IQ
from testbed.measure.frame_cycle import FrameCycle
from testbed.measure.frame_services import SHOWN_SAMPLES, SHOWN_SYMBOLS, ModemService
from testbed.measure.modem_parts import ModemParts
from testbed.phy.modem import Frame, Modem

PLANNED_QUANTILE = 0.25
"""A cycle's SNR is this quantile of its frames' SNRs, so a link that changes within it is judged by its worse part."""
STRUCK_DB = 10.0
"""Frames so far below the best were struck by bursts, against which short packets help and a slower mode does not."""


@dataclass(frozen=True)
class ReceivedPackets:
    """What the receiver made of one cycle of packets."""

    payloads: list[bytes | None]
    """The payloads in the order sent. None stands for a frame that was not found, or had a bad CRC."""
    frame_snr_db: list[float]
    """Each frame's Es/N0, or NaN if it was not found."""
    snr_db: np.ndarray | None
    """The SNR to choose a scheme by, as one number or one for each subcarrier. It is None if no frame was found."""
    median_snr_db: float
    """The median over the frames found of their subcarriers' mean SNR in dB, or NaN."""
    subcarrier_offsets_hz: np.ndarray | None
    symbols: IQ
    """Some equalised symbols, (n, uses), for showing."""
    snippet: IQ
    """The start of the capture, for showing."""
    clipped: bool

    @property
    def frames_found(self) -> int:
        return int(np.count_nonzero(~np.isnan(self.frame_snr_db)))


@dataclass(frozen=True)
class Delivery:
    """What became of payloads of the caller's own."""

    payloads: list[bytes | None]
    """The payloads in the order sent. None stands for one that was not found, or had a bad CRC."""
    snr_db: list[float]
    """Each frame's Es/N0, or NaN if it was not found."""
    air_time_s: float
    """The duration of the bursts, each counted once."""
    clipped: bool


class _BackgroundService(ModemService):
    @cached_property
    def _worker(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1, type(self).__name__)


class PacketSender(_BackgroundService):
    role = "tx"
    _waveform: Future[IQ] | None = None

    def prepare(self, digest: str, parts: ModemParts, cycle: FrameCycle, payloads: list[bytes]) -> None:
        """Begin to modulate the cycle that `play` will put on the air."""
        self._waveform = self._worker.submit(cycle.waveform, self._modem(digest, parts, self.tx), payloads=payloads)

    def play(self) -> None:
        if self._waveform is None:
            raise DeviceError("it holds no packets to play: send them again", "tx")
        self.tx.transmit(self._waveform.result())


class PacketReceiver(_BackgroundService):
    role = "rx"
    repeatable = True
    _received: Future[ReceivedPackets] | None = None

    def listen(self, digest: str, parts: ModemParts, cycle: FrameCycle, lengths: list[int]) -> PeakLevel:
        """Capture one pass of the cycle, and begin to decode it for `collect`. Only the payloads' lengths are known."""
        modem = self._modem(digest, parts, self.rx)
        capture = gapless_capture(self.rx, max(cycle.capture_samples(modem), SHOWN_SAMPLES))
        self._received = self._worker.submit(_decode, modem, cycle, lengths, capture.iq, bool(capture.clipped))
        start = capture.iq[: SHOWN_SAMPLES // BLOCK * BLOCK]
        return PeakLevel.between_bursts(CaptureBlocks.of(start), bool(capture.clipped) and is_near_full_scale(start))

    def collect(self) -> ReceivedPackets:
        if self._received is None:
            raise DeviceError("it holds no capture to decode: send the packets again", "rx")
        return self._received.result()


def _decode(modem: Modem, cycle: FrameCycle, lengths: list[int], iq: IQ, clipped: bool) -> ReceivedPackets:
    frames = cycle.collect(modem, modem.demodulate(iq), lengths)
    found = [frame for frame in frames if frame is not None]
    return ReceivedPackets(
        payloads=[frame.payload if frame and frame.crc_ok else None for frame in frames],
        frame_snr_db=[frame.snr_db if frame else np.nan for frame in frames],
        snr_db=_planning_snr_db(found) if found else None,
        median_snr_db=float(np.median([_snr_db(frame).mean() for frame in found])) if found else np.nan,
        subcarrier_offsets_hz=found[0].subcarrier_offsets_hz if found else None,
        symbols=found[0].symbols[:SHOWN_SYMBOLS] if found else np.empty((0, modem.model.uses), np.complex64),
        snippet=iq[:SHOWN_SAMPLES].copy(),
        clipped=clipped,
    )


def _planning_snr_db(found: list[Frame]) -> np.ndarray:
    snr_db = np.array([_snr_db(frame) for frame in found])
    means_db = snr_db.mean(axis=1)
    return np.quantile(snr_db[means_db >= means_db.max() - STRUCK_DB], PLANNED_QUANTILE, axis=0)


def _snr_db(frame: Frame) -> np.ndarray:
    return np.array([frame.snr_db]) if frame.subcarrier_snr_db is None else frame.subcarrier_snr_db
