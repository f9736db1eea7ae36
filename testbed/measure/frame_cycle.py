"""A cycle of numbered frames that repeats on the air, and the count of what came through."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from firmware_interface.samples import IQ, MAX_WAVEFORM_SAMPLES
from testbed.measure.outcomes import Outcomes, frame_outcomes
from testbed.measure.tally import Tally
from testbed.phy.modem import MAX_PAYLOAD_BYTES, Frame, Modem

GAP_SAMPLES = 64
MAX_FRAMES = 256
CYCLE_SAMPLES = 1 << 18
"""Long enough to hide the cost of a request, and short enough for one radio buffer."""
MAX_CLOCK_ERROR = 500e-6


def longest_on_air(modem: Modem, payloads: Sequence[bytes]) -> int:
    """The `payload_bytes` of a cycle whose slots hold each of these. The shortest may have the longest header."""
    return max({max(len(payload), 1) for payload in payloads}, key=modem.burst_samples, default=1)


class FrameCycle(msgspec.Struct, frozen=True):
    """Both ends derive the payloads from `seed`, so only this description crosses the network.

    A recording stores no more, so a change to `sequences` or `payloads` needs a new version of its extension.
    """

    seed: Annotated[int, msgspec.Meta(ge=0)]
    frames: Annotated[int, msgspec.Meta(ge=1, le=MAX_FRAMES)]
    payload_bytes: Annotated[int, msgspec.Meta(ge=1, le=MAX_PAYLOAD_BYTES)] = 1024

    @classmethod
    def longest(cls, modem: Modem, seed: int, payload_bytes: int = 1024, samples: int = CYCLE_SAMPLES) -> Self:
        frames = samples // cls(seed, 1, payload_bytes).slot_samples(modem)
        return cls(seed, min(max(frames, 1), MAX_FRAMES), payload_bytes)

    @property
    def sequences(self) -> range:
        """They differ from cycle to cycle, so that a stale frame is not taken for a new one."""
        first = self.seed % 251 * MAX_FRAMES
        return range(first, first + self.frames)

    def payloads(self) -> list[bytes]:
        size, stride = self.payload_bytes, -(-self.payload_bytes // 4) * 4
        content = np.random.PCG64(self.seed).random_raw(self.frames * stride // 8 + 1).astype("<u8").tobytes()
        return [content[first : first + size] for first in range(0, self.frames * stride, stride)]

    def messages(self, modem: Modem) -> NDArray[np.int32]:
        """What is on the air, (frames, messages per frame)."""
        return modem.messages_of_each(self.payloads(), self.sequences.start)

    def slot_samples(self, modem: Modem) -> int:
        return min((modem.burst_samples(self.payload_bytes) + GAP_SAMPLES + 1) // 2 * 2, MAX_WAVEFORM_SAMPLES)

    def waveform(
        self, modem: Modem, perturbations: NDArray[np.complex64] | None = None, payloads: Sequence[bytes] = ()
    ) -> IQ:
        """`perturbations`, (frames, messages per frame, uses), are added to the symbols.

        `payloads`, whose bursts fit the slots, replace the cycle's own.
        """
        slots = np.zeros((self.frames, self.slot_samples(modem)), np.complex64)
        if payloads:
            bursts: Iterator[IQ] = map(modem.modulate, payloads, self.sequences)
        else:
            bursts = modem.modulate_each(self.payloads(), self.sequences.start, perturbations)
        for slot, burst in zip(slots, bursts, strict=True):
            slot[: len(burst)] = burst
        return slots.ravel()

    def capture_samples(self, modem: Modem) -> int:
        """Enough to hold every frame whole, wherever in the cycle the capture starts."""
        return (self.frames + 1) * self.slot_samples(modem) + 3 * self._margin_samples(modem)

    def collect(self, modem: Modem, found: Sequence[Frame], lengths: Sequence[int] | None = None) -> list[Frame | None]:
        """Each frame of the cycle, or None if lost, from all those `found` in one capture.

        Only one pass of the cycle counts: a frame that the capture holds twice must not get two chances.
        `lengths` are those of any payloads that replaced the cycle's own.
        """
        sequences = self.sequences
        length_of = dict(zip(sequences, lengths or [self.payload_bytes] * self.frames, strict=True))
        ours = [frame for frame in found if length_of.get(frame.sequence) == len(frame.payload)]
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
        return Tally.of(self.outcomes(modem, frames), clipped)

    def outcomes(self, modem: Modem, frames: Sequence[Frame | None]) -> Outcomes:
        outcomes, bits = frame_outcomes(modem.model, self.messages(modem), frames), 8 * self.payload_bytes
        outcomes["payload_bits"] = bits
        outcomes["air_time_s"] = modem.burst_samples(self.payload_bytes) / modem.sample_rate_hz
        if modem.code is not None:
            outcomes["coded"], outcomes["bits"] = True, bits
            outcomes["bit_errors"] = [
                bits if frame is None else (int.from_bytes(sent) ^ int.from_bytes(frame.payload)).bit_count()
                for sent, frame in zip(self.payloads(), frames, strict=True)
            ]
        return outcomes

    def _margin_samples(self, modem: Modem) -> int:
        return GAP_SAMPLES + round(MAX_CLOCK_ERROR * (self.frames + 1) * self.slot_samples(modem))
