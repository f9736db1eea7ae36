"""The OFDM waveform that users see: its settings and its transmitter."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import fft

from firmware_interface.errors import InputError, check_whole_number
from firmware_interface.samples import IQ
from testbed.phy.modem.framing import word_code
from testbed.phy.modem.waveform import Burst, LinkFormat, Waveform
from testbed.phy.ofdm.header import write_header
from testbed.phy.ofdm.layout import USUAL_SHARE, Layout, header_copies
from testbed.phy.ofdm.receiver import OfdmReceiver

MIN_SUBCARRIERS, MAX_SUBCARRIERS = 32, 2048
MIN_USED = 24  # fewer cannot tell the carrier offset's whole subcarriers
_HIGHEST = 0.999  # of I and Q

_layout = lru_cache(maxsize=16)(Layout)
_receiver = lru_cache(maxsize=16)(OfdmReceiver)


@dataclass(frozen=True)
class Ofdm(Waveform):
    """OFDM with a cyclic prefix, scattered pilots and any link model on the subcarriers."""

    subcarriers: int = 64
    """The size of the FFT."""
    used: int | None = None
    """Half lie on each side of the empty subcarrier at the carrier. None stands for 13 in 16, which is 52 of 64."""
    prefix: int | None = None
    """In samples. None stands for a quarter of `subcarriers`."""

    def __post_init__(self) -> None:
        size = check_whole_number("subcarriers", self.subcarriers, MIN_SUBCARRIERS, MAX_SUBCARRIERS)
        used = check_whole_number(f"with {size} subcarriers, used", self._used(), max(MIN_USED, size // 4), size - 1)
        prefix = check_whole_number(f"with {size} subcarriers, prefix", self._prefix(), 0, size // 2)
        if used % 2:
            raise InputError(f"used = {used} must be even, since half lie on each side of the carrier: try {used - 1}")
        # Equal waveforms must have equal names, which the header's CRC covers.
        object.__setattr__(self, "subcarriers", size)
        object.__setattr__(self, "used", None if used == _usual_used(size) else used)
        object.__setattr__(self, "prefix", None if prefix == size // 4 else prefix)

    def oversampling(self) -> float:
        return self.subcarriers / self._used()

    def occupied_band(self) -> float:
        return (self._used() + 1) / self.subcarriers

    def burst_samples(self, payload_symbols: int, link: LinkFormat) -> int:
        layout = self._layout(link)
        return layout.burst_symbols(payload_symbols) * layout.symbol_samples

    def modulate(self, header: int, symbols: IQ, link: LinkFormat) -> IQ:
        layout = self._layout(link)
        count = layout.burst_symbols(len(symbols))
        plan = layout.plan(count)
        grid = plan.scrambling[:count].copy()
        write_header(header, word_code(), plan.header_cells, plan.scrambling, grid)
        grid.ravel()[plan.payload_cells[: len(symbols)]] *= symbols
        bodies = fft.ifft(np.roll(grid, -layout.centre, axis=1), norm="forward", overwrite_x=True)
        burst: IQ = np.hstack([bodies[:, layout.subcarriers - layout.prefix :], bodies]).ravel()
        burst *= np.float32(link.rms_level / math.sqrt(layout.used))
        # Full scale is 5.7 standard deviations away. Clipping so rare a peak keeps every burst at the same level.
        interleaved = burst.view(np.float32)
        np.clip(interleaved, -_HIGHEST, _HIGHEST, out=interleaved)
        return burst

    def demodulate(self, iq: IQ, link: LinkFormat) -> Iterator[Burst]:
        return _receiver(self._layout(link)).bursts(iq, link)

    def _used(self) -> int:
        return _usual_used(self.subcarriers) if self.used is None else self.used

    def _prefix(self) -> int:
        return self.subcarriers // 4 if self.prefix is None else self.prefix

    def _layout(self, link: LinkFormat) -> Layout:
        return _layout(self.subcarriers, self._used(), self._prefix(), header_copies(link.least_esn0_db))


def _usual_used(subcarriers: int) -> int:
    return 2 * int(subcarriers * USUAL_SHARE / 2)
