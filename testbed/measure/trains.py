"""A train of numbered frames that repeats on the air, and the count of what came through."""

from collections.abc import Sequence
from typing import Annotated, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from firmware_interface.samples import IQ, MAX_WAVEFORM_SAMPLES
from testbed.measure.outcomes import Outcomes, frame_outcomes
from testbed.phy.modem import MAX_PAYLOAD_BYTES, Frame, Modem
from testbed.phy.modem.loss_risk import risk_in_white_noise
from testbed.phy.statistics import clustered_interval, clustering, rate_interval, serial_clustering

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
    summed_loss_risk: float = 0.0
    """Over the frames found: a bound on the chance that one with the same noise is lost."""
    frames_struck: int = 0
    """Found, but with errors from a burst of noise."""
    summed_struck_ser: float = 0.0
    """Over those frames: the symbol error rate within the burst."""
    frames_hit_in_a_row: int = 0
    """Lost or struck, as the frame before was."""

    @classmethod
    def of(cls, outcomes: Outcomes, clipped: bool = False) -> Self:
        """`outcomes` are of the frames of one capture, in order."""
        symbol_errors, bit_errors = outcomes["symbol_errors"], outcomes["bit_errors"]
        hit = outcomes["lost"] | outcomes["struck"]
        return cls(
            frames_sent=len(outcomes),
            frames_lost=int(outcomes["lost"].sum()),
            frames_bad_crc=int(outcomes["bad_crc"].sum()),
            symbols=int(outcomes["symbols"].sum()),
            symbol_errors=int(symbol_errors.sum()),
            squared_symbol_errors=int(symbol_errors @ symbol_errors),
            bits=int(outcomes["bits"].sum()),
            bit_errors=int(bit_errors.sum()),
            squared_bit_errors=int(bit_errors @ bit_errors),
            clipped_captures=int(clipped),
            summed_noise_to_signal=float(outcomes["noise_to_signal"].sum()),
            summed_cfo_hz=float(outcomes["cfo_hz"].sum()),
            summed_loss_risk=float(outcomes["loss_risk"].sum()),
            frames_struck=int(outcomes["struck"].sum()),
            summed_struck_ser=float(outcomes["struck_ser"].sum()),
            frames_hit_in_a_row=int(np.count_nonzero(hit[1:] & hit[:-1])),
        )

    def __add__(self, other: Self) -> Self:
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return type(self)(*(mine + theirs for mine, theirs in pairs))

    @property
    def frames_found(self) -> int:
        return self.frames_sent - self.frames_lost

    @property
    def esn0_db(self) -> float:
        """Of the frames found, between any bursts of interference; NaN if none was.

        Noise is averaged, since a mean of ratios to it reads high.
        """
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
        """What the symbol errors are worth as evidence, given how they bunch and what may have gone unseen."""
        if not self.symbol_errors:
            return 0.0
        factor = clustering(self.symbol_errors, self.squared_symbol_errors, self.frames_sent, self.symbols)
        errors = self.symbol_errors / factor
        seen_margin = rate_interval(errors, self.symbols / factor)[1] - self.ser
        margin = self.ser_interval[1] - self.ser
        return errors * (seen_margin / margin) ** 2 if margin > seen_margin > 0 else errors

    @property
    def ser_interval(self) -> tuple[float, float]:
        return self._interval(self.symbol_errors, self.squared_symbol_errors, self.symbols)

    @property
    def ber_interval(self) -> tuple[float, float]:
        return self._interval(self.bit_errors, self.squared_bit_errors, self.bits)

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

    def _interval(self, errors: int, squared_errors: int, trials: int) -> tuple[float, float]:
        """The rate is the share of frames lost, plus the rate within the others. Each has an interval of its own."""
        if not self.frames_sent:
            return 0.0, 1.0
        lost, found, size = self.frames_lost, self.frames_found, trials // self.frames_sent
        run_length = serial_clustering(lost + self.frames_struck, self.frames_hit_in_a_row, self.frames_sent)
        lost_low, lost_high = rate_interval(lost / run_length, self.frames_sent / run_length)
        if not found:
            return lost_low, 1.0
        if not lost:  # the count alone would allow 13% after 27 frames, however clean they were
            lost_high = min(lost_high, self._loss_risk())
        errors, squared_errors = errors - lost * size, squared_errors - lost * size**2
        low, high = clustered_interval(
            errors, squared_errors, found, found * size, run_length if self.frames_struck else 1.0
        )
        if self.frames_struck:
            # Few bursts say little of how long the next will last, so allow for frames that lie wholly within one.
            found_ser = (self.symbol_errors - lost * self.symbols // self.frames_sent) / self.symbols
            struck_rate = self.summed_struck_ser / self.frames_struck * (errors / trials) / found_ser
            high += rate_interval(0, found / run_length)[1] * max(struck_rate - high, 0.0)
        return lost_low + (1 - lost_low) * low, lost_high + (1 - lost_high) * high

    def _loss_risk(self) -> float:
        """A stored record may state only the noise."""
        by_esn0 = risk_in_white_noise(self.summed_noise_to_signal / self.frames_found)
        return max(self.summed_loss_risk / self.frames_found, by_esn0)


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
        return Tally.of(frame_outcomes(modem.model, self.messages(modem), frames), clipped)

    def _margin_samples(self, modem: Modem) -> int:
        return GAP_SAMPLES + round(MAX_CLOCK_ERROR * (self.frames + 1) * self.slot_samples(modem))
