"""What a waveform is: the way in which a header and a payload's symbols become samples, and are found again."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_interface.samples import IQ
from testbed.phy.models import LinkModel
from testbed.phy.modem.decisions import SoftDecider

RMS_LEVEL = 0.25


@dataclass(frozen=True, eq=False)
class LinkFormat:
    """What a modem tells its waveform. Under a block code, the shortest payloads have a second one, of a lower rate."""

    model: LinkModel
    coded: bool
    """Whether a code protects the payload. Bursts must then be found, and headers read, down to `least_esn0_db`."""
    sample_rate_hz: float
    rms_level: float
    payload_symbols: Callable[[int], int | None]
    """How many symbols follow a header, or None if it is damaged or another modem's."""
    code_rate: float = 1.0

    @cached_property
    def least_esn0_db(self) -> float:
        """Shannon's limit for the bits that a symbol carries. No payload arrives below it."""
        return 10 * math.log10(2 ** (self.code_rate * self.model.bits / self.model.uses) - 1)

    @cached_property
    def decider(self) -> SoftDecider:
        """Gives the mean of what was sent, for a receiver that refits its estimates on the payload."""
        return SoftDecider(self.model.points)


class Burst(msgspec.Struct, frozen=True, eq=False):
    """What a waveform's receiver makes of one whole burst."""

    header: int
    symbols: IQ
    """The payload's, flat and in the order sent, unbiased and scaled as the model's points. The frame keeps them."""
    noise: float | NDArray[np.float32]
    """The variance of the error in `symbols`: one number, or one for each."""
    start_sample: int
    """Where the first sample of `modulate`'s burst fell in the capture."""
    cfo_hz: float = 0.0
    snr_db: float | None = None
    """Es/N0. By default it follows from the mean of `noise`."""
    loss_risk: float = 1.0
    """A bound on the chance that a burst like this is lost. The default claims nothing."""
    subcarrier_offsets_hz: NDArray[np.float64] | None = None
    channel: IQ | None = None
    subcarrier_snr_db: NDArray[np.float32] | None = None


class Waveform(ABC):
    """The base class of a waveform, which turns symbols into a burst of samples and finds such bursts in a capture.

    Subclass it with `modulate` and `demodulate`. Threads share an instance, so it keeps nothing between calls.

    Make a waveform with settings a dataclass. Its fields then go into its name, to nodes and into recordings.
    """

    @abstractmethod
    def modulate(self, header: int, symbols: IQ, link: LinkFormat) -> ArrayLike:
        """One burst at `link.rms_level`, which carries a header of 60 bits and `symbols` of unit power."""

    @abstractmethod
    def demodulate(self, iq: IQ, link: LinkFormat) -> Iterable[Burst]:
        """Each burst of the capture that is whole and whose header `link.payload_symbols` accepts, in order.

        `iq` is finite, contiguous, not silent and on any scale. It must stay unchanged.
        """

    def burst_samples(self, payload_symbols: int, link: LinkFormat) -> int:
        """The length of a burst, which does not depend on what it carries. The default makes one and counts."""
        return np.size(self.modulate(0, np.ones(payload_symbols, np.complex64), link))

    def rms_level(self, model: LinkModel) -> float:
        """The level at which this model's bursts are sent."""
        return RMS_LEVEL

    def oversampling(self) -> float:
        """The sample rate over the signal's noise bandwidth: Es/N0 is the SNR of the samples times this."""
        return 1.0

    def occupied_band(self) -> float:
        """The signal's width as a share of the sample rate, for a warning of carrier offsets. 0 gives no warning."""
        return 0.0
