"""What a receiver reports of a burst."""

import math

import msgspec
import numpy as np
from numpy.typing import NDArray

from firmware_interface.samples import IQ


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
    """(n,): the model's decisions before any code, to compare with `Modem.messages`."""
    symbols: IQ
    """(n, uses): what the model decided on, scaled as its points."""
    loss_risk: float
    """A bound on the chance that a frame with this one's noise and echoes is lost."""
    noise: float | NDArray[np.float32] = math.nan
    """The variance of the error in `symbols`: one number, or an array of their shape."""
    subcarrier_offsets_hz: NDArray[np.float64] | None = None
    """Each subcarrier's offset from the carrier. This and the next two are None on a single carrier."""
    channel: IQ | None = None
    """The complex gain of each subcarrier."""
    subcarrier_snr_db: NDArray[np.float32] | None = None

    def __repr__(self) -> str:
        return (
            f"Frame(sequence={self.sequence}, {len(self.payload)} bytes, crc_ok={self.crc_ok}, "
            f"snr_db={self.snr_db:.2f}, cfo_hz={self.cfo_hz:.1f}, start_sample={self.start_sample})"
        )
