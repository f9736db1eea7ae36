"""Reproduces "Autoencoder-based Communications with Reconfigurable Intelligent Surfaces"."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from testbed.folders import check_unused, new_folder, write_atomically
from testbed.models.error_rate import check_seed
from testbed.progress import Progress, no_progress
from testbed.reproduce.autoencoder_curves import Curves, count_curves
from testbed.reproduce.autoencoder_networks import DEFAULT_STEPS, PAPER_WIDTHS, Widths, deploy, train_paper_system
from testbed.reproduce.autoencoder_report import PAPER_GAINS_DB, gain_table_text, write_autoencoder_report
from testbed.tables import csv_text
from testbed.versions import versions


def reproduce_autoencoder(
    out: str | Path | None = None,
    seed: int = 0,
    progress: Progress = no_progress,
    *,
    widths: Widths = PAPER_WIDTHS,
    steps: int = DEFAULT_STEPS,
    lowest_ser: float = 1e-5,
) -> dict[str, Any]:
    """Train the three networks, count errors, and write the report, `results.csv` and the deployable networks.

    Returns what `summary.json` holds, with "folder" and a "summary" text. The defaults are the paper's sizes.
    """
    check_seed(seed)
    if out is not None:
        check_unused(out)
    system, history = train_paper_system(seed, widths, steps, progress)
    progress("Compiling the decoder", 0, 1)
    model, selector, codeword = deploy(system, seed)
    progress("Compiling the decoder", 1, 1)
    folder = new_folder(out, "autoencoder")
    model.save(folder / "link")
    selector.save(folder / "selector")

    levels_db = 20 * np.log10(system.gains.abs().double().numpy())
    curves = count_curves(model, levels_db, codeword, lowest_ser, seed, progress)
    _write_counts(folder / "results.csv", curves)
    rows = [_gain_row(curves, ser) for ser in PAPER_GAINS_DB if ser >= lowest_ser]
    result: dict[str, Any] = {
        "format_version": 1,
        "seed": seed,
        "steps": steps,
        "widths": widths,
        "codeword": codeword,
        "best_codeword": int(levels_db.argmax()),
        "loss_against_qpsk_db": float(np.max([row["learned_snr_db"] - row["qpsk_snr_db"] for row in rows])),
        "compile_loss_db": model.record["compile_loss_db"],
        "gains": rows,
        "top_k_snr_db_at_ser_1e-2": {str(k): curve.snr_needed_db(1e-2) for k, curve in curves.top.items()},
        "digests": {"link": model.digest, "selector": selector.digest},
        "versions": versions(),
    }
    headline = (
        f"The selector learned codeword {codeword}; the best is {result['best_codeword']}. Down to SER {lowest_ser:g}, "
        f"the learned link needs at most {result['loss_against_qpsk_db']:.2f} dB more than QPSK on the best beam."
    )
    write_atomically(folder / "summary.json", msgspec.json.format(msgspec.json.encode(result)) + b"\n")
    report = write_autoencoder_report(folder, headline, result, curves, model, levels_db, history)
    return result | {"folder": folder, "summary": f"{headline}\n\n{gain_table_text(rows)}\n\nReport: {report}"}


def _gain_row(curves: Curves, ser: float) -> dict[str, Any]:
    learned_db = curves.learned.snr_needed_db(ser)
    return {
        "ser": ser,
        "learned_snr_db": learned_db,
        "qpsk_snr_db": curves.best_beam_qpsk.snr_needed_db(ser),
        "obstruction_db": list(curves.direct),
        "gain_db": [curve.snr_needed_db(ser) - learned_db for curve in curves.direct.values()],
        "paper_gain_db": PAPER_GAINS_DB[ser],
    }


def _write_counts(path: Path, curves: Curves) -> None:
    header = ("scheme", "best_beam_esn0_db", "symbols", "symbol_errors", "ser", "ser_low", "ser_high")
    rows = [
        (curve.scheme, snr_db, count.trials, count.errors, count.rate, *count.interval)
        for curve in curves.all()
        for snr_db, count in zip(curve.snr_db, curve.counts, strict=True)
    ]
    write_atomically(path, csv_text([header, *rows]).encode())
