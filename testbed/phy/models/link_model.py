"""An encoder and decoder pair as it is deployed, stored and sent to nodes."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_interface.errors import InputError, check_whole_number
from testbed.phy.models.decoders import CompiledDecoder, decoder_from_arrays
from testbed.phy.models.probing import demapper_of
from testbed.phy.models.soft_bits import Demapper
from testbed.phy.models.storage import Arrays, ModelFormat, digest_of, under_prefix, with_prefix

MAX_BITS = 8
MAX_USES = 8
BITWISE_NOISE = "bitwise_noise"
"""In the record of a model trained for soft bits: the noise power at which its decoder's scores give them."""
# Limits that keep the sums of soft bits inside float32. Beyond them, every bit is certain or unknown anyway.
_NOISE_RANGE = (1e-12, 1e20)
_LARGEST_COORDINATE = 1e9


class _Description(msgspec.Struct):
    name: str
    bits: int
    uses: int
    digest: str
    record: dict[str, Any]


_FORMAT = ModelFormat("link model", 1, _Description)


def check_size(bits: int, uses: int) -> None:
    check_whole_number("bits", bits, 1, MAX_BITS)
    check_whole_number("uses", uses, 1, MAX_USES)


@dataclass(frozen=True, eq=False)
class LinkModel:
    """Maps each message of `bits` bits to `uses` complex symbols, and back. A message is its own bit label."""

    name: str
    points: NDArray[np.complex64] = field(repr=False)
    """(2**bits, uses), indexed by message, with unit mean power per use."""
    decoder: CompiledDecoder = field(repr=False)
    record: dict[str, Any] = field(default_factory=dict, repr=False)
    """How it was trained and what compiling cost, as JSON values. Empty for QAM."""
    weights: Arrays = field(default_factory=dict, repr=False)
    """The torch networks' state. It is saved, but not sent to nodes."""

    def __post_init__(self) -> None:
        points = np.array(self.points, np.complex64, order="C")
        object.__setattr__(self, "points", points)
        if points.ndim != 2 or len(points) != 2 ** max(self.bits, 0):
            raise InputError(f"model {self.name}: points must have shape (2**bits, uses), not {points.shape}")
        check_size(self.bits, self.uses)
        power = np.mean(abs(points) ** 2)
        if not abs(power - 1) < 1e-3:
            raise InputError(f"model {self.name}: points must have unit mean power, not {power:.4g}")
        if not self.decoder.fits(len(points), self.uses):
            raise InputError(f"model {self.name}: its decoder is not one for {self.bits} bits in {self.uses} uses")

    @cached_property
    def bits(self) -> int:
        return len(self.points).bit_length() - 1

    @cached_property
    def uses(self) -> int:
        return self.points.shape[1]

    @cached_property
    def digest(self) -> str:
        """SHA-256, in hex, of what decides behaviour on the air: the points, the compiled decoder and its scale."""
        noise = self.record.get(BITWISE_NOISE)
        return digest_of(self._deployed_arrays() | ({} if noise is None else {BITWISE_NOISE: np.array([noise])}))

    def encode(self, messages: ArrayLike) -> NDArray[np.complex64]:
        """Integers (n,) to symbols (n, uses)."""
        messages = np.asarray(messages)
        if messages.size == 0:
            messages = messages.astype(int)
        elif messages.dtype.kind not in "iub" or messages.min() < 0 or messages.max() >= len(self.points):
            raise InputError(f"model {self.name} takes messages that are integers from 0 to {len(self.points) - 1}")
        return self.points.take(messages, axis=0)

    def decode(self, symbols: ArrayLike) -> NDArray[np.int32]:
        """Equalised symbols (n, uses), or (n * uses,), on the scale of `points`, to messages (n,)."""
        coordinates = self._coordinates(symbols)
        messages = np.empty(len(coordinates), np.int32)
        self.decoder.decide(coordinates, messages)
        return messages

    def soft_bits(self, symbols: ArrayLike, noise: ArrayLike) -> NDArray[np.float32]:
        """Symbols as for `decode`, to each bit's ln(P(0) / P(1)), (n, bits), with a message's highest bit first.

        `noise` is the noise power in one complex use, 10 ** (-esn0_db / 10): one number, one for each message, or one
        for each symbol. It is infinite for a symbol that was lost.
        """
        coordinates = self._coordinates(symbols)
        noise = np.asarray(noise)
        if noise.dtype.kind not in "fiu" or noise.size not in (1, len(coordinates), len(coordinates) * self.uses):
            raise InputError(
                f"noise must be one real power, or one for each of the {len(coordinates) * self.uses} symbols, "
                f"not {noise.dtype} of shape {noise.shape}"
            )
        if not (noise >= 0).all():
            raise InputError(f"noise is a power, so it cannot be {noise.min()}: for an SNR, give 10 ** (-esn0_db / 10)")
        precisions = np.reciprocal(np.clip(noise.astype(np.float64).ravel(), *_NOISE_RANGE), dtype=np.float32)
        by_coordinate = precisions.repeat(coordinates.size // max(precisions.size, 1)).reshape(coordinates.shape)
        return self._demapper.soft_bits(np.clip(coordinates, -_LARGEST_COORDINATE, _LARGEST_COORDINATE), by_coordinate)

    @cached_property
    def _demapper(self) -> Demapper:
        return demapper_of(self.points, self.decoder, self.record.get(BITWISE_NOISE))

    def _coordinates(self, symbols: ArrayLike) -> NDArray[np.float32]:
        symbols = np.ascontiguousarray(symbols, np.complex64)
        if symbols.shape[1:] not in ((), (self.uses,)) or symbols.size % self.uses:
            raise InputError(f"model {self.name} decodes symbols of shape (n, {self.uses}), not {symbols.shape}")
        coordinates = symbols.reshape(-1, self.uses).view(np.float32)
        if not np.isfinite(coordinates).all():
            raise InputError(f"model {self.name} cannot decode symbols that are NaN or infinite")
        return coordinates

    def save(self, folder: str | Path) -> Path:
        """Write `model.json` and `model.safetensors` into a new or empty folder."""
        return _FORMAT.save(folder, self._description(), self._deployed_arrays() | with_prefix("torch", self.weights))

    @classmethod
    def from_folder(cls, folder: str | Path) -> "LinkModel":
        return cls._assemble(*_FORMAT.load(folder))

    def to_bytes(self) -> bytes:
        """What a node needs: everything but the torch weights."""
        return _FORMAT.pack(self._description(), self._deployed_arrays())

    @classmethod
    def from_bytes(cls, content: bytes) -> "LinkModel":
        return cls._assemble(*_FORMAT.unpack(content))

    def _description(self) -> _Description:
        return _Description(self.name, self.bits, self.uses, self.digest, self.record)

    def _deployed_arrays(self) -> Arrays:
        return {"points": self.points} | with_prefix("compiled", self.decoder.arrays())

    @classmethod
    def _assemble(cls, description: _Description, arrays: Arrays) -> "LinkModel":
        decoder = decoder_from_arrays(under_prefix("compiled", arrays))
        points = arrays.get("points", np.empty(0))
        return cls(description.name, points, decoder, description.record, under_prefix("torch", arrays))
