"""The modem that users see: bytes to a burst, and a capture to frames."""

import hashlib
import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_interface.errors import InputError, check_whole_number
from firmware_interface.plain_numbers import plain_number
from firmware_interface.samples import IQ, MAX_WAVEFORM_SAMPLES
from testbed.phy.codes import Code
from testbed.phy.models import LinkModel, load_model
from testbed.phy.modem import packets
from testbed.phy.modem.coding import coded_messages, decoded_contents, fingerprint, load_optional_code
from testbed.phy.modem.frame import Frame
from testbed.phy.modem.frame_formats import SILENCE, FrameFormats
from testbed.phy.modem.interference import noise_with_bursts
from testbed.phy.modem.kernels import peak
from testbed.phy.modem.packets import CRC_BYTES, Header
from testbed.phy.modem.single_carrier import SingleCarrier
from testbed.phy.modem.waveform import Burst, Waveform
from testbed.phy.modem.waveforms import load_waveform, name_on_the_air, waveform_name
from testbed.phy.parts import DEFAULT_WAVEFORM

_HUGE = 1e25  # beyond this, single precision would overflow
_BATCH_SYMBOLS = 1 << 17  # decoded in one call: enough for a vectorised decoder, and few enough to stay in cache


class Modem:
    """Carries bytes between free-running radios on any link model, waveform and code. Threads may share it."""

    def __init__(
        self,
        scheme: str | Path | LinkModel,
        sample_rate_hz: float = 4e6,
        samples_per_symbol: int = 2,
        *,
        waveform: str | Waveform = DEFAULT_WAVEFORM,
        code: str | Code | None = None,
    ) -> None:
        """`scheme` is a name such as "qpsk", a model folder, or a model. `samples_per_symbol` is the single carrier's.

        `waveform` and `code` are each a name such as "ofdm" or "ldpc-1/2", an instance, or "file.py:Name".
        """
        if not (isinstance(plain_number(sample_rate_hz), int | float) and 0 < sample_rate_hz < math.inf):
            raise InputError(f"sample_rate_hz must be a positive number, such as 4e6, not {sample_rate_hz!r}")
        self.sample_rate_hz: float = float(sample_rate_hz)
        self.waveform: Waveform = _with_oversampling(load_waveform(waveform), samples_per_symbol)
        self.code: Code | None = load_optional_code(code)
        self.model: LinkModel = load_model(scheme)
        self.rms_level: float = self.waveform.rms_level(self.model)
        """The rms level of every burst, where full scale is 1."""
        name = name_on_the_air(self.waveform)
        others = b"" if name.startswith(DEFAULT_WAVEFORM) else name.encode()
        if self.code:
            others += fingerprint(self.code)
        self._identity = packets.identity_of(self.model.bits, self.model.uses, others)
        self._formats = FrameFormats(self.waveform, self.model, self.code, self.sample_rate_hz, self._identity)

    @cached_property
    def samples_per_symbol(self) -> float:
        """The sample rate over the signal's noise bandwidth: Es/N0 is the SNR of the samples times this."""
        return self.waveform.oversampling()

    @cached_property
    def max_payload_bytes(self) -> int:
        """What the header can state, or less where the burst would outgrow a transmitter's buffer."""
        if self._formats.burst_samples(packets.MAX_PAYLOAD_BYTES) <= MAX_WAVEFORM_SAMPLES:
            return packets.MAX_PAYLOAD_BYTES
        return bisect_right(range(packets.MAX_PAYLOAD_BYTES), MAX_WAVEFORM_SAMPLES, key=self._formats.burst_samples) - 1

    @cached_property
    def air_format(self) -> str:
        """Equal for two modems that accept each other's bursts, as they do if only their receivers differ."""
        return hashlib.sha256(self._identity + name_on_the_air(self.waveform).encode()).hexdigest()[:16]

    def burst_samples(self, payload_bytes: int) -> int:
        """The length of the burst that carries this many bytes."""
        return self._formats.burst_samples(self._check_length(payload_bytes))

    def messages(self, payload: bytes, sequence: int = 0) -> NDArray[np.int32]:
        """(n,): the messages on the air, which are the payload and its CRC, scrambled by `sequence` and coded."""
        return self.messages_of_each([payload], sequence)[0]

    def messages_of_each(self, payloads: Sequence[bytes], first_sequence: int = 0) -> NDArray[np.int32]:
        """(frames, n): the `messages` of payloads of one length, which are numbered from `first_sequence`."""
        payloads = [_check_payload(payload) for payload in payloads]
        if len(lengths := set(map(len, payloads))) != 1:
            raise InputError(f"give one or more payloads of the same length, not of {sorted(lengths)} bytes")
        length = self._check_length(lengths.pop())
        first_sequence = check_whole_number("sequence", first_sequence, 0, packets.MAX_SEQUENCE + 1 - len(payloads))
        contents = packets.to_contents(payloads, first_sequence)
        if self.code:
            return coded_messages(self.code, contents[:, : length + CRC_BYTES], self.model.bits)
        return packets.to_messages(contents, self._formats.message_count(length), self.model.bits)

    def modulate(self, payload: bytes, sequence: int = 0, perturbation: ArrayLike | None = None) -> IQ:
        """One burst at `rms_level`, with I and Q within full scale. Bursts may follow each other without a gap.

        `perturbation`, complex (n, uses), is added to the symbols of `messages(payload, sequence)`. A burst that it
        would push past full scale is scaled down as a whole.
        """
        return next(self.modulate_each([payload], sequence, [perturbation]))

    def modulate_each(
        self,
        payloads: Sequence[bytes],
        first_sequence: int = 0,
        perturbations: Iterable[ArrayLike | None] | None = None,
    ) -> Iterator[IQ]:
        """The bursts of payloads of one length, numbered from `first_sequence`. It is quicker than one at a time."""
        rows = self.messages_of_each(payloads, first_sequence)
        payload_bytes = len(bytes(payloads[0]))
        link = self._formats.format_for(payload_bytes)
        additions = [None] * len(rows) if perturbations is None else perturbations
        for sequence, (messages, perturbation) in enumerate(zip(rows, additions, strict=True), int(first_sequence)):
            symbols = self.model.points.take(messages, axis=0)
            if perturbation is not None:
                symbols += _check_perturbation(perturbation, symbols.shape)
            header = packets.pack_header(Header(sequence, payload_bytes), self._identity)
            burst = np.ascontiguousarray(self.waveform.modulate(header, symbols.ravel(), link), np.complex64)
            if burst.ndim != 1 or not burst.size or not (highest := peak(burst) * (1 + 1e-6)) < _HUGE:
                raise InputError(f"{waveform_name(self.waveform)}.modulate must return a 1-D array of finite samples")
            yield burst / np.float32(highest) if highest > 1 else burst

    def demodulate(self, iq: ArrayLike) -> list[Frame]:
        """Every whole burst in `iq`, complex (samples,) on any scale, with this waveform, code and size of model."""
        samples, highest = _check_capture(iq)
        if highest < SILENCE:
            return []
        frames: list[Frame] = []
        for batch in self._batches(samples):
            symbols = np.concatenate([burst.symbols for _, burst in batch], dtype=np.complex64)
            messages = self.model.decode(symbols).reshape(len(batch), -1)
            headers, bursts = zip(*batch, strict=True)
            if self.code:
                payloads = self._decoded(self.code, headers, bursts)
            else:
                contents = packets.from_messages(messages, headers[0].payload_bytes + CRC_BYTES, self.model.bits)
                payloads = packets.from_contents(contents, [header.sequence for header in headers])
            frames += map(self._frame, headers, bursts, messages, payloads)
        return frames

    def _decoded(self, code: Code, headers: Sequence[Header], bursts: Sequence[Burst]) -> list[tuple[bytes, bool]]:
        """Each payload, and whether its CRC holds. One that fails is decoded again if interference has struck it."""

        def decode(noises: dict[int, ArrayLike]) -> dict[int, tuple[bytes, bool]]:
            soft_bits = [self.model.soft_bits(bursts[place].symbols, noise).ravel() for place, noise in noises.items()]
            contents = decoded_contents(code, np.array(soft_bits), headers[0].payload_bytes + CRC_BYTES)
            checked = packets.from_contents(contents, [headers[place].sequence for place in noises])
            return dict(zip(noises, checked, strict=True))

        payloads = decode({place: burst.noise for place, burst in enumerate(bursts)})
        struck: dict[int, ArrayLike] = {}
        for place in [place for place, (_, crc_ok) in payloads.items() if not crc_ok]:
            if (noise := noise_with_bursts(bursts[place].symbols, bursts[place].noise, self.model.points)) is not None:
                struck[place] = noise
        return list((payloads | decode(struck) if struck else payloads).values())

    def _batches(self, samples: IQ) -> Iterator[list[tuple[Header, Burst]]]:
        """The bursts in order, in runs of one length."""
        batch: list[tuple[Header, Burst]] = []
        for header, burst in self._formats.bursts(samples):
            count = self._formats.payload_symbols(header.payload_bytes)
            symbols_shape, noise_shape = getattr(burst.symbols, "shape", ()), getattr(burst.noise, "shape", ())
            if symbols_shape != (count,) or noise_shape not in ((), (count,)):
                raise InputError(
                    f"{waveform_name(self.waveform)}.demodulate gave symbols of shape {symbols_shape} and noise of "
                    f"shape {noise_shape}: give all {count} symbols as a flat array, with one noise or one for each, "
                    "and leave out a burst that the capture cuts"
                )
            if batch and (header.payload_bytes != batch[0][0].payload_bytes or len(batch) * count >= _BATCH_SYMBOLS):
                yield batch
                batch = []
            batch.append((header, burst))
        if batch:
            yield batch

    def _frame(self, header: Header, burst: Burst, messages: NDArray[np.int32], checked: tuple[bytes, bool]) -> Frame:
        payload, crc_ok = checked
        shape, noise = (len(messages), self.model.uses), burst.noise
        return Frame(
            payload=payload,
            crc_ok=crc_ok,
            snr_db=_snr_db(noise) if burst.snr_db is None else float(burst.snr_db),
            cfo_hz=float(burst.cfo_hz),
            sequence=header.sequence,
            start_sample=int(burst.start_sample),
            messages=messages,
            symbols=np.ascontiguousarray(burst.symbols, np.complex64).reshape(shape),
            loss_risk=float(burst.loss_risk),
            noise=noise.reshape(shape) if isinstance(noise, np.ndarray) and noise.ndim else float(noise),
            subcarrier_offsets_hz=burst.subcarrier_offsets_hz,
            channel=burst.channel,
            subcarrier_snr_db=burst.subcarrier_snr_db,
        )

    def _check_length(self, payload_bytes: int) -> int:
        return check_whole_number("payload_bytes", payload_bytes, 0, self.max_payload_bytes)


def _snr_db(noise: float | NDArray[np.float32]) -> float:
    return -10 * math.log10(max(noise.mean() if isinstance(noise, np.ndarray) else noise, SILENCE))


def _with_oversampling(waveform: Waveform, samples_per_symbol: int) -> Waveform:
    chosen, default = SingleCarrier(samples_per_symbol), SingleCarrier()
    if chosen == default:
        return waveform
    if waveform not in (default, chosen):
        raise InputError(
            f"samples_per_symbol = {samples_per_symbol} is a setting of the single carrier, and does not fit "
            f"waveform {waveform_name(waveform)}: leave it out"
        )
    return chosen


def _check_payload(payload: bytes) -> bytes:
    if not isinstance(payload, (bytes, bytearray, memoryview)):
        raise InputError(f"the payload must be bytes, not {type(payload).__name__}: use .encode() or .tobytes()")
    return bytes(payload)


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
    highest = peak(samples)
    if not highest < _HUGE:
        first = np.argmin(np.abs(samples.view(np.float32)) < _HUGE) // 2
        raise InputError(f"the capture holds NaN, infinity or values over {_HUGE:g}, first at sample {first}")
    return samples, highest
