"""What a modem asks of an error-correcting code."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Bits = NDArray[np.uint8]
SoftBits = NDArray[np.float32]

_LONG_FRAME_BITS = 8000


class Code(ABC):
    """An error-correcting code. Subclass it and write three methods, each for a batch of frames of equal length.

    A bit is a uint8 that is 0 or 1. A soft bit is the log-likelihood ratio ln(P(0) / P(1)), so positive means 0.
    """

    @abstractmethod
    def coded_bits(self, data_bits: int) -> int:
        """How many bits `encode` makes of a frame of `data_bits`."""

    @abstractmethod
    def encode(self, bits: Bits) -> Bits:
        """(frames, data_bits) to (frames, coded_bits)."""

    @abstractmethod
    def decode(self, soft_bits: SoftBits, data_bits: int) -> Bits:
        """(frames, coded_bits) to the likeliest (frames, data_bits). The frame's CRC tells whether they are right."""

    # These two are cached properties so that a subclass may also set them as plain attributes.
    @cached_property
    def name(self) -> str:
        """What error messages call it: by default, the name of the class."""
        return type(self).__name__

    @cached_property
    def rate(self) -> float:
        """Data bits for each coded bit, in a long frame."""
        return _LONG_FRAME_BITS / self.coded_bits(_LONG_FRAME_BITS)
