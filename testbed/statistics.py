"""Counted errors with their confidence interval, and the closed forms they are compared with."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv, erfc

CONFIDENCE = 0.95


@dataclass(frozen=True)
class ErrorCount:
    errors: int
    trials: int

    @property
    def rate(self) -> float:
        return self.errors / self.trials if self.trials else float("nan")

    @property
    def interval(self) -> tuple[float, float]:
        """Exact (Clopper-Pearson) 95% interval of the rate, for independent trials."""
        tail, correct = (1 - CONFIDENCE) / 2, self.trials - self.errors
        low = betaincinv(self.errors, correct + 1, tail) if self.errors else 0.0
        high = betaincinv(self.errors + 1, correct, 1 - tail) if correct else 1.0
        return float(low), float(high)


def qam_symbol_error_rate(esn0_db: ArrayLike, bits: int) -> NDArray[np.float64]:
    """Exact SER in white noise of BPSK (`bits` = 1) or square QAM (even `bits`)."""
    esn0 = 10 ** (np.asarray(esn0_db, float) / 10)
    if bits == 1:
        return erfc(np.sqrt(esn0)) / 2
    order = 2**bits
    per_rail = (1 - order**-0.5) * erfc(np.sqrt(1.5 * esn0 / (order - 1)))
    return per_rail * (2 - per_rail)
