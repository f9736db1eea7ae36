"""What a run found, in a few sentences."""

import numpy as np
import pandas as pd

from testbed.experiments.drift import describe_drift
from testbed.experiments.results import RunResults
from testbed.phy.models.standard import STANDARD_BITS
from testbed.phy.statistics import qam_symbol_error_rate

TELLING_ERRORS = 100
_RIGS = {"simulated": "a simulated rig", "emulated": "emulated devices", "hardware": "hardware"}


def qam_bits(run: RunResults, scheme: str) -> int | None:
    """The size of the BPSK or square QAM that the scheme compares with, if there is one."""
    model = run.model(scheme)
    return model.bits if model.uses == 1 and model.bits in STANDARD_BITS.values() else None


def loss_against_theory_db(run: RunResults) -> pd.Series:
    """Per row, how much less Es/N0 ideal QAM needs for the same SER. NaN where the count cannot tell."""
    rows = run.results
    loss_db = pd.Series(np.nan, rows.index)
    grid_db = np.arange(45, -10, -0.01)
    for scheme, group in rows[(rows.symbol_errors >= TELLING_ERRORS) & (rows.frames_lost == 0)].groupby("scheme"):
        if bits := qam_bits(run, scheme):
            log_rates = np.log(np.maximum(qam_symbol_error_rate(grid_db, bits), 1e-300))
            loss_db[group.index] = group.esn0_db - np.interp(np.log(group.ser), log_rates, grid_db, right=np.nan)
    return loss_db


def summarise(run: RunResults) -> list[str]:
    rows = run.results
    sentences = [f"{len(rows)} of {run.record.points} points, measured on {_RIGS[run.record.rig['backend']]}."]
    if run.missing_points:
        sentences.append(f"{run.missing_points} are missing: run the experiment again to measure them.")
    if heard := [start.other_signals for start in run.record.starts if start.other_signals]:
        effect = "These add to the errors counted." if run.measure == "errors" else "The readings avoid them."
        sentences.append(f"With the transmitter off, the receiver heard {heard[-1]}. {effect}")
    sentences += describe_drift(run)
    if len(rows) and run.measure == "errors":
        sentences.append(f"{rows.frames_lost.sum()} of {rows.frames_sent.sum()} frames were lost.")
        if clipped := np.count_nonzero(rows.clipped_captures):
            sentences.append(f"The receiver clipped at {clipped} points: lower rx_gain_db.")
        if "target_esn0_db" in rows and (missed := np.count_nonzero(abs(rows.esn0_db - rows.target_esn0_db) > 1.5)):
            sentences.append(f"At {missed} of the points, the rig did not come within 1.5 dB of the target Es/N0.")
        losses = loss_against_theory_db(run).groupby(rows.scheme, sort=False).median().dropna()
        if len(losses):
            stated = ", ".join(f"{scheme} {loss_db:.2f} dB" for scheme, loss_db in losses.head(6).items())
            sentences.append(f"Median loss against QAM theory: {stated}.")
    if len(run.choices) <= 3:
        sentences += [
            f"Pattern '{choice.label[:24]}' ({choice.readings} readings) gains {choice.over_plain.db:.1f} dB over a "
            f"plain reflector and {choice.over_random.db:.1f} dB over a random pattern."
            for choice in run.choices
        ]
    return sentences
