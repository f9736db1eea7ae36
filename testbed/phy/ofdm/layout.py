"""What an OFDM burst holds: training symbols, header symbols, then payload symbols.

A grid has a row for each OFDM symbol and a column for each subcarrier. Column 0 is the lowest subcarrier in use, and
the empty one at the carrier is column `centre`. As on the single carrier, every cell is multiplied by its
*scrambling*, a pseudo-random quarter turn. Training cells and pilots are the scrambling alone.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import msgspec
import numpy as np
from numpy.typing import NDArray

from firmware_interface.samples import IQ
from testbed.phy.modem.framing import HEADER_WORDS, WORD_SYMBOLS
from testbed.phy.modem.kernels import Singles
from testbed.phy.modem.packets import pseudo_random_bytes

Cells = NDArray[np.uint32]  # flat indices into a grid

FORMAT_VERSION = 1  # it keys the scrambling, so a burst of another version is not found
USUAL_SHARE = 13 / 16  # of the subcarriers that are in use
PILOT_SPACING = 13
PILOT_STEP = 5  # from one symbol to the next, so that every subcarrier has a pilot in 13 symbols
HEADER_CELLS = HEADER_WORDS * WORD_SYMBOLS

_TRAINING_SAMPLES = 320  # for each copy of the header: detection then outlasts the header by about 2 dB
_ONE_COPY_ESN0_DB = 2.0  # where one copy of the header is lost less than once in a thousand
_MAX_COPIES = 64


def header_copies(least_esn0_db: float) -> int:
    """How many copies let the header be read at this Es/N0, as a power of two."""
    return min(_next_power_of_two(10 ** ((_ONE_COPY_ESN0_DB - least_esn0_db) / 10)), _MAX_COPIES)


def _next_power_of_two(value: float) -> int:
    return 1 << (math.ceil(value) - 1).bit_length()


class BurstPlan(msgspec.Struct, frozen=True):
    """What each cell is for, in every burst up to some length. Its arrays are shared: do not change them."""

    scrambling: IQ
    known: IQ
    """The scrambling on training cells and pilots, and zero elsewhere."""
    header_cells: Cells
    payload_cells: Cells


@dataclass(frozen=True)
class Layout:
    """The sizes that both ends of an OFDM link agree on beforehand. `prefix` is the cyclic prefix, in samples."""

    subcarriers: int
    used: int
    prefix: int
    header_copies: int

    @cached_property
    def centre(self) -> int:
        return self.used // 2

    @cached_property
    def symbol_samples(self) -> int:
        return self.subcarriers + self.prefix

    @cached_property
    def columns(self) -> NDArray[np.int64]:
        """The columns of the subcarriers in use."""
        return np.delete(np.arange(self.used + 1), self.centre)

    @cached_property
    def training_signs(self) -> Singles:
        """The training symbols differ only in sign. The steps from each to the next are the Thue-Morse sequence."""
        # Detection goes with the square of the samples' SNR, which falls with the share in use.
        samples = _TRAINING_SAMPLES * self.header_copies * max(USUAL_SHARE * self.subcarriers / self.used, 1) ** 2
        steps = [(-1) ** step.bit_count() for step in range(_next_power_of_two(max(samples / self.symbol_samples, 2)))]
        return np.cumprod([1, *steps]).astype(np.float32)

    @cached_property
    def training_symbols(self) -> int:
        return len(self.training_signs)

    @cached_property
    def opening_symbols(self) -> int:
        """How many symbols the training and the header take together."""
        return self.training_symbols + self._symbols_holding(HEADER_CELLS * self.header_copies, 0)

    def burst_symbols(self, payload_cells: int) -> int:
        return self.opening_symbols + self._symbols_holding(payload_cells, self.opening_symbols - self.training_symbols)

    def plan(self, symbols: int) -> BurstPlan:
        """The plan of at least this many symbols."""
        return _plan(self, _next_power_of_two(symbols))

    def _symbols_holding(self, cells: int, first: int) -> int:
        """How many symbols hold this many cells beside their pilots, starting `first` after the training."""
        periods, left = divmod(cells, (PILOT_SPACING - 1) * self.used)
        symbols = periods * PILOT_SPACING
        while left > 0:
            left -= self._free_cells[(first + symbols) % PILOT_SPACING]
            symbols += 1
        return symbols

    @cached_property
    def _free_cells(self) -> list[int]:
        return [int(count) for count in np.sum(~_pilots(self.used, PILOT_SPACING), axis=1)]


def _pilots(used: int, symbols: int) -> NDArray[np.bool_]:
    """(symbols after the training, used)."""
    return np.arange(used) % PILOT_SPACING == PILOT_STEP * np.arange(symbols)[:, None] % PILOT_SPACING


@lru_cache(maxsize=16)
def _plan(layout: Layout, symbols: int) -> BurstPlan:
    training = layout.training_symbols
    turns = pseudo_random_bytes(f"ofdm {FORMAT_VERSION}", symbols * layout.used) % 4
    scrambling = np.zeros((symbols, layout.subcarriers), np.complex64)
    scrambling[:, layout.columns] = np.array([1, 1j, -1, -1j], np.complex64)[turns].reshape(symbols, layout.used)
    scrambling[:training] = np.outer(layout.training_signs, scrambling[0])
    free = np.zeros(scrambling.shape, bool)
    free[training:, layout.columns] = ~_pilots(layout.used, symbols - training)
    header_cells, payload_cells = np.split(
        np.flatnonzero(free).astype(np.uint32), [np.count_nonzero(free[: layout.opening_symbols])]
    )
    return BurstPlan(scrambling, np.where(free, np.complex64(0), scrambling), header_cells, payload_cells)
