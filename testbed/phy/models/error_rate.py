"""Monte Carlo error rates of a deployed model in white noise."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from firmware_interface.compiling import LoopCompiler
from firmware_interface.errors import InputError, check_whole_number
from sim.noise import fill_noise, noise_key
from testbed.phy.models.link_model import LinkModel
from testbed.phy.models.standard import load_model
from testbed.phy.statistics import ErrorCount

MAX_SYMBOLS = 10**12
_USES_PER_BLOCK = 2**15
_LOWEST_ESN0_DB, _HIGHEST_ESN0_DB = -50, 100

Distortion = Callable[[NDArray[np.complex64], np.random.Generator], NDArray[np.complex64]]


@dataclass(frozen=True)
class SymbolErrors(ErrorCount):
    """Wrong messages among `trials`, with `.rate` and its 95% `.interval`, and the wrong bits within them."""

    bit_errors: int
    bits_per_symbol: int

    @property
    def bit_error_rate(self) -> float:
        return self.bit_errors / (self.trials * self.bits_per_symbol)


def check_esn0_db(esn0_db: float) -> None:
    if not isinstance(esn0_db, int | float | np.number) or not _LOWEST_ESN0_DB <= esn0_db <= _HIGHEST_ESN0_DB:
        raise InputError(f"esn0_db must be one number from {_LOWEST_ESN0_DB} to {_HIGHEST_ESN0_DB}, not {esn0_db!r}")


def check_seed(seed: int) -> None:
    check_whole_number("seed", seed, 0, 2**63 - 1)


def symbol_error_rate(
    model: LinkModel | str | Path,
    esn0_db: float,
    symbols: int = 10**6,
    seed: int = 0,
    *,
    stop_at_errors: int | None = None,
    distort: Distortion | None = None,
) -> SymbolErrors:
    """Send `symbols` messages, each equally often, through white noise and the compiled decoder.

    `esn0_db` is per complex use, and a symbol is one message however many uses it takes. With `stop_at_errors`, the
    run ends early, at the end of the block in which that count is reached.
    `distort`, such as `Impairments(...).distort`, changes each block of symbols (n, uses) ahead of the noise.
    """
    model = load_model(model)
    check_esn0_db(esn0_db)
    check_seed(seed)
    if isinstance(symbols, float) and symbols % 1 == 0:  # such as 1e7
        symbols = int(symbols)
    symbols = check_whole_number("symbols", symbols, 1, MAX_SYMBOLS)
    if stop_at_errors is not None and not stop_at_errors >= 1:
        raise InputError(f"stop_at_errors must be 1 or more, not {stop_at_errors!r}")
    rng = np.random.default_rng(seed)
    order = len(model.points)
    # White noise has no memory, so every block can carry the same messages in fresh noise.
    repeats = min(_USES_PER_BLOCK // model.uses, symbols + order - 1) // order
    sent = rng.permutation(repeats * order).astype(np.int32) % order
    clean = model.encode(sent).view(np.float32)
    received, decided, key = np.empty_like(clean), np.empty_like(sent), noise_key(rng)
    trials = errors = bit_errors = 0
    while trials < symbols and (stop_at_errors is None or errors < stop_at_errors):
        count = min(len(sent), symbols - trials)
        if distort is not None:
            rng.shuffle(sent)
            clean = np.ascontiguousarray(distort(model.encode(sent), rng), np.complex64).view(np.float32)
        block = received[:count]
        fill_noise(block.reshape(-1), key, trials * model.uses, 10 ** (-esn0_db / 20))
        block += clean[:count]
        model.decoder.decide(block, decided[:count])
        wrong_symbols, wrong_bits = count_errors(sent[:count], decided[:count])
        trials, errors, bit_errors = trials + count, errors + wrong_symbols, bit_errors + wrong_bits
    return SymbolErrors(errors, trials, bit_errors, model.bits)


@LoopCompiler(fastmath=False).kernel
def count_errors(sent: NDArray[np.int32], decided: NDArray[np.int32]) -> tuple[int, int]:
    """The wrong messages and the wrong bits in `decided`, which is as long as `sent`."""
    symbols = bits = 0
    for k in range(len(sent)):
        flipped = sent[k] ^ decided[k]
        symbols += flipped != 0
        pairs = flipped - ((flipped >> 1) & 0x55)
        nibbles = (pairs & 0x33) + ((pairs >> 2) & 0x33)
        bits += (nibbles + (nibbles >> 4)) & 0x0F
    return symbols, bits
