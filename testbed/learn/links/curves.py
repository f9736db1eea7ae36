"""Counted error rates against SNR: where they cross a rate, and their table."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise

import msgspec
import numpy as np
from scipy.special import erfcinv

from testbed.phy.models.error_rate import SymbolErrors


class ErrorCurve(msgspec.Struct, frozen=True):
    scheme: str
    esn0_db: list[float]
    """In rising order."""
    counts: list[SymbolErrors]

    @property
    def rates(self) -> list[float]:
        return [count.rate for count in self.counts]

    def needed_db(self, ser: float) -> float:
        return crossing_db(self.esn0_db, self.rates, ser)


def crossing_db(esn0_db: Sequence[float], rates: Sequence[float], ser: float) -> float:
    """Where `rates` first fall to `ser`, or NaN. Interpolated on a scale where QAM's curves are nearly straight."""
    for (before_db, before), (after_db, after) in pairwise(zip(esn0_db, rates, strict=True)):
        if before > ser >= after > 0:
            start, wanted, end = np.log(erfcinv([before, ser, after]))
            return float(np.interp(wanted, [start, end], [before_db, after_db]))
    return math.nan


def curve_rows(curves: Iterable[ErrorCurve], snr_column: str = "esn0_db") -> list[dict[str, object]]:
    """A row for each point, with the 95% interval of its SER."""
    return [
        {"scheme": curve.scheme, snr_column: esn0_db, **_columns(count)}
        for curve in curves
        for esn0_db, count in zip(curve.esn0_db, curve.counts, strict=True)
    ]


def _columns(count: SymbolErrors) -> dict[str, float]:
    rates = zip(("ser", "ser_low", "ser_high", "ber"), (count.rate, *count.interval, count.bit_error_rate), strict=True)
    counts = {"symbols": count.trials, "symbol_errors": count.errors, "bit_errors": count.bit_errors}
    return counts | {name: float(f"{rate:.6g}") for name, rate in rates}
