"""The modem that users see: bytes to a burst, and a capture to frames."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_interface.errors import InputError, check_whole_number
from firmware_interface.plain_numbers import plain_number
from firmware_interface.samples import IQ, MAX_WAVEFORM_SAMPLES
from testbed.phy.models import LinkModel, load_model
from testbed.phy.modem import framing, pulse
from testbed.phy.modem.decisions import SoftDecider
from testbed.phy.modem.loss_risk import loss_risk
from testbed.phy.modem.receiver import BurstReceiver, Lock, Reception, find_bursts, may_be_whole

RMS_LEVEL = 0.25
MAX_SAMPLES_PER_SYMBOL = 16
_SILENCE, _HUGE = 1e-25, 1e25  # beyond these, single precision would overflow


class Frame(msgspec.Struct, frozen=True, eq=False):
    """A burst whose header was read. Its payload may be damaged: see `crc_ok`."""

    payload: bytes
    crc_ok: bool
    snr_db: float
    """Es/N0 after the equaliser, measured on the known symbols."""
    cfo_hz: float
    """How far the received carrier lies above the receiver's tuning."""
    sequence: int
    start_sample: int
    """Where the first sample of `modulate`'s burst fell in the capture. Negative if its leading tail was cut."""
    messages: NDArray[np.int32]
    """(n,): the model's decisions, to compare with `Modem.messages`."""
    symbols: IQ
    """(n, uses): what the model decided on, scaled as its points."""
    loss_risk: float
    """A bound on the chance that a frame with this one's noise and echoes is lost."""

    def __repr__(self) -> str:
        return (
            f"Frame(sequence={self.sequence}, {len(self.payload)} bytes, crc_ok={self.crc_ok}, "
            f"snr_db={self.snr_db:.2f}, cfo_hz={self.cfo_hz:.1f}, start_sample={self.start_sample})"
        )


class Modem:
    """Carries bytes between free-running radios on any link model. Threads may share it."""

    def __init__(
        self, scheme: str | Path | LinkModel, sample_rate_hz: float = 4e6, samples_per_symbol: int = 2
    ) -> None:
        """`scheme` is a name such as "qpsk", a model folder, or a model."""
        if not (isinstance(plain_number(sample_rate_hz), int | float) and 0 < sample_rate_hz < math.inf):
            raise InputError(f"sample_rate_hz must be a positive number, such as 4e6, not {sample_rate_hz!r}")
        self.sample_rate_hz: float = float(sample_rate_hz)
        self.samples_per_symbol: int = check_whole_number(
            "samples_per_symbol", samples_per_symbol, 2, MAX_SAMPLES_PER_SYMBOL
        )
        self.model: LinkModel = load_model(scheme)
        self._decider: SoftDecider = SoftDecider(self.model.points)
        worst_peak = float(np.abs(self.model.points.view(np.float32)).max()) * pulse.peak_gain(self.samples_per_symbol)
        self.rms_level: float = min(RMS_LEVEL, 1 / worst_peak)
        """Of every burst: RMS_LEVEL, or less for a model so peaky that some payload would then pass full scale."""
        self._transmit_taps = pulse.transmit_taps(self.samples_per_symbol) * np.float32(self.rms_level)

    @cached_property
    def max_payload_bytes(self) -> int:
        """What the header can state, or less where the burst would outgrow a transmitter's buffer."""
        body = MAX_WAVEFORM_SAMPLES // self.samples_per_symbol - pulse.SPAN_SYMBOLS - framing.PREFIX_SYMBOLS
        messages = body // framing.GROUP_SYMBOLS * framing.GROUP_PAYLOAD // self.model.uses
        return min(framing.MAX_PAYLOAD_BYTES, messages * self.model.bits // 8 - framing.CRC_BYTES)

    def burst_samples(self, payload_bytes: int) -> int:
        """The length of the burst that carries this many bytes."""
        messages = framing.message_count(self._check_length(payload_bytes), self.model.bits)
        return (framing.frame_symbols(messages * self.model.uses) + pulse.SPAN_SYMBOLS) * self.samples_per_symbol

    def messages(self, payload: bytes, sequence: int = 0) -> NDArray[np.int32]:
        """(n,): the messages on the air, which are the payload and its CRC, scrambled by `sequence`."""
        if not isinstance(payload, bytes | bytearray | memoryview):
            raise InputError(f"the payload must be bytes, not {type(payload).__name__}: use .encode() or .tobytes()")
        payload = bytes(payload)
        self._check_length(len(payload))
        sequence = check_whole_number("sequence", sequence, 0, framing.MAX_SEQUENCE)
        return framing.to_messages(payload, sequence, self.model.bits)

    def modulate(self, payload: bytes, sequence: int = 0, perturbation: ArrayLike | None = None) -> IQ:
        """One burst at `rms_level`, with I and Q within full scale. Bursts may follow each other without a gap.

        `perturbation`, complex (n, uses), is added to the symbols of `messages(payload, sequence)`. A burst that it
        would push past full scale is scaled down as a whole.
        """
        messages = self.messages(payload, sequence)
        symbols = self.model.points.take(messages, axis=0)
        if perturbation is not None:
            symbols += _check_perturbation(perturbation, symbols.shape)
        header = framing.Header(int(sequence), len(bytes(payload)))
        count = framing.frame_symbols(symbols.size)
        values, cover = np.empty(count, np.complex64), np.empty(count, np.complex64)
        framing.lay_out(symbols.ravel(), values)
        framing.write_cover(framing.pack_header(header, self.model.bits, self.model.uses), cover)
        values *= cover
        burst = pulse.shape(values, self._transmit_taps)
        if perturbation is not None:
            burst /= np.float32(max(1, _peak(burst) * (1 + 1e-6)))
        return burst

    def demodulate(self, iq: ArrayLike) -> list[Frame]:
        """Every whole burst in `iq`, complex (samples,) on any scale, that was sent with a model of this size."""
        samples, peak = _check_capture(iq)
        if peak < _SILENCE:
            return []
        frames = []
        for count, run in groupby(self._whole_bursts(samples, peak), key=lambda burst: burst[0]):
            _, locks, headers = zip(*run, strict=True)
            receiver = BurstReceiver(count * self.model.uses, self._decider, self.samples_per_symbol)
            symbols = np.zeros((len(locks), count, self.model.uses), np.complex64)
            receptions = [
                receiver.receive(samples, lock, row.ravel()) for lock, row in zip(locks, symbols, strict=True)
            ]
            messages = self.model.decode(symbols.ravel()).reshape(len(locks), count)
            bursts = zip(locks, receptions, headers, messages, symbols, strict=True)
            for lock, reception, header, decided, received in bursts:
                if reception:
                    frames.append(self._frame(lock, reception, header, decided, received))
        return frames

    def _whole_bursts(self, samples: IQ, peak: float) -> Iterator[tuple[int, Lock, framing.Header]]:
        """Each with its number of messages."""
        bits, uses, sps = self.model.bits, self.model.uses, self.samples_per_symbol
        for lock in find_bursts(samples, peak, sps):
            if header := framing.parse_header(lock.header_bits, bits, uses):
                count = framing.message_count(header.payload_bytes, bits)
                if may_be_whole(samples, lock, count * uses, sps):
                    yield count, lock, header

    def _frame(
        self, lock: Lock, reception: Reception, header: framing.Header, messages: NDArray[np.int32], symbols: IQ
    ) -> Frame:
        payload, crc_ok = framing.from_messages(messages, header, self.model.bits)
        return Frame(
            payload=payload,
            crc_ok=crc_ok,
            snr_db=-10 * math.log10(reception.noise),
            cfo_hz=reception.offset * self.sample_rate_hz / self.samples_per_symbol,
            sequence=header.sequence,
            start_sample=reception.start_sample,
            messages=messages,
            symbols=symbols,
            loss_risk=loss_risk(lock.noise, reception.noise, lock.header_margin),
        )

    def _check_length(self, payload_bytes: int) -> int:
        return check_whole_number("payload_bytes", payload_bytes, 0, self.max_payload_bytes)


def _peak(iq: IQ) -> float:
    """The largest I or Q, or NaN if there is one."""
    rails = iq.view(np.float32)
    return float(max(rails.max(), -rails.min()))


def _check_perturbation(perturbation: ArrayLike, shape: tuple[int, ...]) -> IQ:
    values = np.asarray(perturbation)
    if values.shape != shape or values.dtype.kind not in "fc":
        raise InputError(
            f"the perturbation must be complex with a row for each of this payload's messages, shape {shape}, "
            f"not {values.dtype} of shape {values.shape}"
        )
    if not np.abs(values).max() < 100:
        raise InputError("the perturbation holds NaN or huge values: it is added to symbols of unit power")
    return values.astype(np.complex64)


def _check_capture(iq: ArrayLike) -> tuple[IQ, float]:
    samples = np.asarray(iq)
    if samples.ndim != 1 or samples.dtype.kind not in "fc":
        raise InputError(
            f"a capture is a 1-D complex array (I + 1j * Q, or a Capture's .iq), not {samples.dtype} "
            f"of shape {samples.shape}"
        )
    if not samples.size:
        raise InputError("the capture is empty: capture at least twice burst_samples() to hold a whole burst")
    samples = np.require(samples, np.complex64, ["C", "A", "W"])  # one array type, so that the kernels compile once
    peak = _peak(samples)
    if not peak < _HUGE:
        first = np.argmin(np.abs(samples.view(np.float32)) < _HUGE) // 2
        raise InputError(f"the capture holds NaN, infinity or values over {_HUGE:g}, first at sample {first}")
    return samples, peak
