"""How the radios' clocks run against each other in one capture, from the blocks in which the channel stood still."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from calibration.measure.channel.blocks import CombBlocks, mean_power
from calibration.measure.channel.comb import Floats

OFFSET_LAGS_S = (0.0, 80e-6, 640e-6)
"""Each lag refines the estimate of the one before, which gives its whole turns. The first is one block."""
WANDER_LAG_S = 160e-6
"""About as long as a switch, so that the wander is known best where it counts."""
LEAST_WALK_PER_S = 1e-2
_FEWEST_PAIRS = 16
_BLOCKS_AT_ONCE = 128
_OUTLIER_MEDIANS = 50.0
"""A squared step of phase beyond this many medians, or 4.8 standard deviations, is left out."""


@dataclass(frozen=True)
class Wander:
    """The phase noise between the radios, in square radians."""

    walk_per_s: float
    jitter: float
    """What differs from each block to the next, without adding up."""


def remove_clock_offset(blocks: CombBlocks, is_still: NDArray[np.bool_]) -> float:
    """Stop the turning of every tone of `blocks`, in place. Returns the offset of the carriers in hertz.

    The sample clocks' offset is fitted apart from the carriers', since a converter's LO moves only the latter.
    """
    still = np.where(is_still[:, None], blocks.gains, 0)
    conjugates = still.conj()
    basis = np.stack([np.ones_like(blocks.offsets_hz), blocks.offsets_hz / blocks.offsets_hz.max()], axis=1)
    fitted_hz = np.zeros(2)
    for lag in map(blocks.count_in, OFFSET_LAGS_S):
        if np.count_nonzero(is_still[lag:] & is_still[:-lag]) < max(_FEWEST_PAIRS, lag):
            break
        turn_per_hz = 2 * np.pi * lag * blocks.block_s
        products = np.einsum("bt,bt->t", still[lag:], conjugates[:-lag]) * np.exp(-1j * turn_per_hz * basis @ fitted_hz)
        common = np.angle(products.sum())
        weights, angles = np.sqrt(np.abs(products)), common + np.angle(products * np.exp(-1j * common))
        fitted_hz += np.linalg.lstsq(basis * weights[:, None], angles * weights)[0] / turn_per_hz
    _turn_back(blocks.gains, blocks.block_s * basis @ fitted_hz)
    return float(fitted_hz[0])


def measure_wander(blocks: CombBlocks, is_still: NDArray[np.bool_]) -> Wander:
    """The phase noise of the still blocks. Call `remove_clock_offset` first."""
    lag = max(blocks.count_in(WANDER_LAG_S), 3)
    near, far = (_phase_step_variance(blocks, is_still, one) for one in (1, lag))
    walk_per_s = max((far - near) / ((lag - 1) * blocks.block_s), LEAST_WALK_PER_S)
    noise_share = float(np.median(blocks.noise[is_still] / (mean_power(blocks.gains)[is_still] + 1e-30)))
    from_noise = (noise_share + noise_share**2 / 2) / blocks.gains.shape[1]
    # Each block's phase is a mean over the block, so neighbours differ by two thirds of a block's walk.
    return Wander(walk_per_s, max(near - from_noise - 2 / 3 * walk_per_s * blocks.block_s, 0) / 2)


def _phase_step_variance(blocks: CombBlocks, is_still: NDArray[np.bool_], lag: int) -> float:
    products = np.vecdot(blocks.gains[:-lag], blocks.gains[lag:])[is_still[lag:] & is_still[:-lag]]
    if not len(products):
        return np.pi**2 / 3
    squares = np.angle(products).astype(float) ** 2
    return float(squares[squares <= _OUTLIER_MEDIANS * np.median(squares)].mean())


def _turn_back(gains: NDArray[np.complex64], turns_per_block: Floats) -> None:
    """Each piece's phasors are the first piece's, turned on, which spares most of the exponentials."""
    in_first_piece = np.exp(-2j * np.pi * np.arange(_BLOCKS_AT_ONCE)[:, None] * turns_per_block).astype(np.complex64)
    for first in range(0, len(gains), _BLOCKS_AT_ONCE):
        piece = gains[first : first + _BLOCKS_AT_ONCE]
        piece *= in_first_piece[: len(piece)] * np.exp(-2j * np.pi * first * turns_per_block).astype(np.complex64)
