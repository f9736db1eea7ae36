"""Runs that counted errors, whichever measurement did so, and how they compare with theory."""

import numpy as np
import pandas as pd

from testbed.experiments.results import RunResults
from testbed.phy.models.standard import STANDARD_BITS
from testbed.phy.parts import DEFAULT_WAVEFORM, NO_CODE
from testbed.phy.statistics import qam_symbol_error_rate

TELLING_ERRORS = 100
"""A count of this many errors is within about 20% of its mean, which is close enough to compare with theory."""
TALLY_COLUMNS = (
    "esn0_db",
    "ser",
    "ser_low",
    "ser_high",
    "ber",
    "ber_low",
    "ber_high",
    "symbols",
    "symbol_errors",
    "bits",
    "bit_errors",
    "frames_sent",
    "frames_lost",
    "frames_bad_crc",
    "clipped_captures",
    "cfo_hz",
)
"""Those of `Tally.as_row` that every run has."""


def counts_errors(run: RunResults) -> bool:
    return set(TALLY_COLUMNS) <= set(run.results.columns)


def is_coded(rows: pd.DataFrame) -> pd.Series:
    return rows.get("code", pd.Series(NO_CODE, rows.index)).fillna(NO_CODE) != NO_CODE


def main_rate(rows: pd.DataFrame) -> str:
    """The column that a link is judged by. Symbols are counted before the decoder, so they show no coding gain."""
    return "per" if is_coded(rows).any() and "per" in rows else "ser"


def has_theory(rows: pd.DataFrame) -> pd.Series:
    """Whether uncoded QAM in white noise is a row's ideal. It is not under a code, nor where subcarriers fade."""
    waveforms = rows.get("waveform", pd.Series(DEFAULT_WAVEFORM, rows.index)).fillna(DEFAULT_WAVEFORM)
    return waveforms.astype(str).str.startswith(DEFAULT_WAVEFORM) & ~is_coded(rows)


def schemes(run: RunResults) -> list[str]:
    """Those whose models the folder holds or that are built in. A user's own axis may have other values."""
    known = [*STANDARD_BITS, *run.record.input_digests]
    return [scheme for scheme in run.record.axes.get("scheme", ()) if scheme in known]


def qam_bits(run: RunResults, scheme: str) -> int | None:
    """The size of the BPSK or square QAM that the scheme compares with, if there is one."""
    model = run.model(scheme)
    return model.bits if model.uses == 1 and model.bits in STANDARD_BITS.values() else None


def loss_against_theory_db(run: RunResults) -> pd.Series:
    """Per row, how much less Es/N0 ideal QAM needs for the same SER. NaN where the count cannot tell."""
    rows = run.results
    loss_db = pd.Series(np.nan, rows.index)
    grid_db = np.arange(45, -10, -0.01)
    telling = rows[(rows.symbol_errors >= TELLING_ERRORS) & (rows.frames_lost == 0) & has_theory(rows)]
    for scheme in schemes(run):
        if len(group := telling[telling.scheme == scheme]) and (bits := qam_bits(run, scheme)):
            log_rates = np.log(np.maximum(qam_symbol_error_rate(grid_db, bits), 1e-300))
            loss_db[group.index] = group.esn0_db - np.interp(np.log(group.ser), log_rates, grid_db, right=np.nan)
    return loss_db
