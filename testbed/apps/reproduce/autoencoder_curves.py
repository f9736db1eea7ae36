"""The autoencoder paper's error-rate curves, from counted errors. Every SNR is Es/N0 on the best beam."""

from collections.abc import Sequence

import msgspec
import numpy as np

from testbed.learn.links.curves import ErrorCurve
from testbed.phy.models import LinkModel, SymbolErrors, load_model, symbol_error_rate
from testbed.store.progress import Progress
from testbed.surface.codebooks import Floats

OBSTRUCTIONS_DB = (6, 7, 10)
TOP_K = (1, 3, 5, 10, 16, 32)
HIGHEST_SNR_DB = 45
LEAST_ERRORS = 2000
BATCH_SYMBOLS = 2_000_000


class Curves(msgspec.Struct, frozen=True):
    learned: ErrorCurve
    best_beam_qpsk: ErrorCurve
    direct: list[ErrorCurve]
    """One for each of `OBSTRUCTIONS_DB`."""
    top: list[ErrorCurve]
    """One for each of `TOP_K`."""

    def all(self) -> list[ErrorCurve]:
        return [self.learned, self.best_beam_qpsk, *self.direct, *self.top]


def count_curves(
    model: LinkModel, beam_levels_db: Floats, codeword: int, lowest_ser: float, seed: int, progress: Progress
) -> Curves:
    """`beam_levels_db` holds each codeword's power relative to the best one's. Each curve has its own noise."""
    rng, qpsk, ranked_db = np.random.default_rng(seed), load_model("qpsk"), np.sort(beam_levels_db)[::-1]
    plan: list[tuple[str, LinkModel, Sequence[float], float, float]] = [
        ("learned", model, [beam_levels_db[codeword]], 0.5, lowest_ser),
        ("qpsk best beam", qpsk, [0], 0.5, lowest_ser),
        *((f"qpsk direct {loss_db} dB", qpsk, [-float(loss_db)], 0.5, lowest_ser) for loss_db in OBSTRUCTIONS_DB),
        *((f"learned top {k}", model, list(ranked_db[:k]), 1, min(100 * lowest_ser, 5e-3)) for k in TOP_K),
    ]
    curves = []
    for scheme, link, levels_db, step_db, last_ser in plan:
        curves.append(_count_curve(scheme, link, levels_db, step_db, last_ser, rng))
        progress("Counting errors", len(curves), len(plan))
    learned, best_beam_qpsk, *rest = curves
    return Curves(learned, best_beam_qpsk, rest[: len(OBSTRUCTIONS_DB)], rest[len(OBSTRUCTIONS_DB) :])


def _count_curve(
    scheme: str, model: LinkModel, levels_db: Sequence[float], step_db: float, last_ser: float, rng: np.random.Generator
) -> ErrorCurve:
    """Raise the SNR until the rate is under `last_ser`. Symbols are shared evenly among channels of `levels_db`."""
    curve = ErrorCurve(scheme, [], [])
    batch = min(BATCH_SYMBOLS, round(100 / last_ser)) // len(levels_db)
    for snr_db in np.arange(0, HIGHEST_SNR_DB, step_db).tolist():
        errors = trials = bit_errors = 0
        while errors < LEAST_ERRORS and trials < 2 * LEAST_ERRORS / last_ser:
            for level_db in levels_db:
                count = symbol_error_rate(model, snr_db + float(level_db), batch, int(rng.integers(2**63)))
                errors, trials, bit_errors = errors + count.errors, trials + count.trials, bit_errors + count.bit_errors
        curve.esn0_db.append(snr_db)
        curve.counts.append(SymbolErrors(errors, trials, bit_errors, model.bits))
        if errors < last_ser * trials:
            break
    return curve
