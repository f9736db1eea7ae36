"""A train of numbered frames that repeats on the air, and the count of what came through."""

from collections.abc import Sequence
from typing import Annotated, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from firmware_interface.samples import IQ, MAX_WAVEFORM_SAMPLES
from testbed.models.error_rate import count_errors
from testbed.modem import MAX_PAYLOAD_BYTES, Frame, Modem
from testbed.statistics import clustering, rate_interval

GAP_SAMPLES = 64
MAX_FRAMES = 256
TRAIN_SAMPLES = 1 << 18
"""Long enough to hide the cost of a request, and short enough for one radio buffer."""
MAX_CLOCK_ERROR = 500e-6


class Tally(msgspec.Struct, frozen=True):
    """Counts over whole frames. Every symbol and bit of a lost frame counts as sent, and as wrong."""

    frames_sent: int = 0
    frames_lost: int = 0
    """No valid header was found."""
    frames_bad_crc: int = 0
    symbols: int = 0
    symbol_errors: int = 0
    squared_symbol_errors: int = 0
    bits: int = 0
    bit_errors: int = 0
    squared_bit_errors: int = 0
    clipped_captures: int = 0
    summed_noise_to_signal: float = 0.0
    summed_cfo_hz: float = 0.0

    def __add__(self, other: Self) -> Self:
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return type(self)(*(mine + theirs for mine, theirs in pairs))

    @property
    def frames_found(self) -> int:
        return self.frames_sent - self.frames_lost

    @property
    def esn0_db(self) -> float:
        """Of the frames found; NaN if none was. Noise is averaged, since a mean of ratios to it reads high."""
        return -10 * np.log10(self.summed_noise_to_signal / self.frames_found) if self.frames_found else np.nan

    @property
    def cfo_hz(self) -> float:
        return self.summed_cfo_hz / self.frames_found if self.frames_found else np.nan

    @property
    def ser(self) -> float:
        return self.symbol_errors / self.symbols

    @property
    def ber(self) -> float:
        return self.bit_errors / self.bits

    @property
    def independent_errors(self) -> float:
        """What the symbol errors are worth as evidence, given how they bunch within frames."""
        return self.symbol_errors / self._symbol_clustering

    @property
    def ser_interval(self) -> tuple[float, float]:
        return rate_interval(self.independent_errors, self.symbols / self._symbol_clustering)

    @property
    def ber_interval(self) -> tuple[float, float]:
        factor = clustering(self.bit_errors, self.squared_bit_errors, self.frames_sent, self.bits)
        return rate_interval(self.bit_errors / factor, self.bits / factor)

    def as_row(self) -> dict[str, float]:
        """The columns of a results table."""
        rates = (self.ser, *self.ser_interval, self.ber, *self.ber_interval)
        names = ("ser", "ser_low", "ser_high", "ber", "ber_low", "ber_high")
        counts = ("symbols", "symbol_errors", "bits", "bit_errors", "frames_sent", "frames_lost", "frames_bad_crc")
        return {
            "esn0_db": round(float(self.esn0_db), 3),
            **{name: float(f"{rate:.6g}") for name, rate in zip(names, rates, strict=True)},
            **{name: getattr(self, name) for name in (*counts, "clipped_captures")},
            "cfo_hz": round(self.cfo_hz, 1),
        }

    @property
    def _symbol_clustering(self) -> float:
        return clustering(self.symbol_errors, self.squared_symbol_errors, self.frames_sent, self.symbols)


class Train(msgspec.Struct, frozen=True):
    """Both ends derive the payloads from `seed`, so only this description crosses the network.

    A recording stores no more, so a change to `sequences` or `payloads` needs a new version of its extension.
    """

    seed: Annotated[int, msgspec.Meta(ge=0)]
    frames: Annotated[int, msgspec.Meta(ge=1, le=MAX_FRAMES)]
    payload_bytes: Annotated[int, msgspec.Meta(ge=1, le=MAX_PAYLOAD_BYTES)] = 1024

    @classmethod
    def longest(cls, modem: Modem, seed: int, payload_bytes: int = 1024) -> Self:
        frames = TRAIN_SAMPLES // cls(seed, 1, payload_bytes).slot_samples(modem)
        return cls(seed, min(max(frames, 1), MAX_FRAMES), payload_bytes)

    @property
    def sequences(self) -> range:
        """They differ from train to train, so that a stale frame is not taken for a new one."""
        first = self.seed % 251 * MAX_FRAMES
        return range(first, first + self.frames)

    def payloads(self) -> list[bytes]:
        size, stride = self.payload_bytes, -(-self.payload_bytes // 4) * 4
        content = np.random.default_rng(self.seed).bytes(self.frames * stride)
        return [content[first : first + size] for first in range(0, len(content), stride)]

    def messages(self, modem: Modem) -> NDArray[np.int32]:
        """What is on the air, (frames, messages per frame)."""
        return np.array([modem.messages(*sent) for sent in zip(self.payloads(), self.sequences, strict=True)])

    def slot_samples(self, modem: Modem) -> int:
        return min((modem.burst_samples(self.payload_bytes) + GAP_SAMPLES + 1) // 2 * 2, MAX_WAVEFORM_SAMPLES)

    def waveform(self, modem: Modem, perturbations: NDArray[np.complex64] | None = None) -> IQ:
        """`perturbations`, (frames, messages per frame, uses), are added to the symbols."""
        slots = np.zeros((self.frames, self.slot_samples(modem)), np.complex64)
        for index, (payload, sequence) in enumerate(zip(self.payloads(), self.sequences, strict=True)):
            perturbation = None if perturbations is None else perturbations[index]
            burst = modem.modulate(payload, sequence, perturbation=perturbation)
            slots[index, : len(burst)] = burst
        return slots.ravel()

    def capture_samples(self, modem: Modem) -> int:
        """Enough to hold every frame whole, wherever in the train the capture starts."""
        return (self.frames + 1) * self.slot_samples(modem) + 3 * self._margin_samples(modem)

    def collect(self, modem: Modem, found: Sequence[Frame]) -> list[Frame | None]:
        """Each frame of the train, or None if lost, from all those `found` in one capture.

        Only one pass of the train counts: a frame that the capture holds twice must not get two chances.
        """
        sequences = self.sequences
        ours = [f for f in found if f.sequence in sequences and len(f.payload) == self.payload_bytes]
        frames: list[Frame | None] = [None] * self.frames
        if ours:
            slot, margin = self.slot_samples(modem), self._margin_samples(modem)
            first_start = (ours[0].start_sample - margin) % slot + margin
            for frame in ours:
                if 0 <= round((frame.start_sample - first_start) / slot) < self.frames:
                    frames[frame.sequence - sequences.start] = frame
        return frames

    def tally(self, modem: Modem, frames: Sequence[Frame | None], clipped: bool = False) -> Tally:
        """Count the errors in `collect`'s frames."""
        sent, bits = self.messages(modem), modem.model.bits
        lost = sent.shape[1], sent.shape[1] * bits
        counts = [count_errors(row, frame.messages) if frame else lost for row, frame in zip(sent, frames, strict=True)]
        symbol_errors, bit_errors = np.array(counts, np.int64).T
        found = [frame for frame in frames if frame is not None]
        return Tally(
            frames_sent=self.frames,
            frames_lost=self.frames - len(found),
            frames_bad_crc=sum(not frame.crc_ok for frame in found),
            symbols=sent.size,
            symbol_errors=int(symbol_errors.sum()),
            squared_symbol_errors=int(symbol_errors @ symbol_errors),
            bits=sent.size * bits,
            bit_errors=int(bit_errors.sum()),
            squared_bit_errors=int(bit_errors @ bit_errors),
            clipped_captures=int(clipped),
            summed_noise_to_signal=float(sum(10 ** (-frame.snr_db / 10) for frame in found)),
            summed_cfo_hz=float(sum(frame.cfo_hz for frame in found)),
        )

    def _margin_samples(self, modem: Modem) -> int:
        return GAP_SAMPLES + round(MAX_CLOCK_ERROR * (self.frames + 1) * self.slot_samples(modem))
