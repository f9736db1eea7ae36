"""Reproduces "Autoencoder-based Communications with Reconfigurable Intelligent Surfaces"."""

from pathlib import Path

import numpy as np

from testbed.apps.reproduce.autoencoder_curves import count_curves
from testbed.apps.reproduce.autoencoder_networks import deploy, train_paper_system
from testbed.apps.reproduce.autoencoder_record import (
    AUTOENCODER_FORMAT,
    COUNTS_FILE,
    DEFAULT_STEPS,
    HISTORY_FILE,
    LINK_FOLDER,
    PAPER_WIDTHS,
    RECORD_FILE,
    SELECTOR_FOLDER,
    AutoencoderRecord,
    Settings,
    Widths,
)
from testbed.apps.reproduce.autoencoder_report import write_autoencoder_report
from testbed.learn.links.curves import write_curves
from testbed.phy.models.error_rate import check_seed
from testbed.phy.models.storage import write_arrays
from testbed.store.folders import output_folder, write_atomically
from testbed.store.progress import Progress, no_progress
from testbed.store.versions import versions


def reproduce_autoencoder(
    out: str | Path | None = None,
    seed: int = 0,
    progress: Progress = no_progress,
    *,
    widths: Widths = PAPER_WIDTHS,
    steps: int = DEFAULT_STEPS,
    lowest_ser: float = 1e-5,
) -> tuple[AutoencoderRecord, Path]:
    """Train the three networks, count errors down to `lowest_ser`, and save both. The defaults are the paper's sizes.

    Returns the record and its report's path.
    """
    check_seed(seed)
    with output_folder(out, "autoencoder") as folder:
        system, history = train_paper_system(seed, widths, steps, progress)
        progress("Compiling the decoder", 0, 1)
        model, selector, codeword = deploy(system, seed)
        progress("Compiling the decoder", 1, 1)
        model.save(folder / LINK_FOLDER)
    selector.save(folder / SELECTOR_FOLDER)
    write_arrays(folder / HISTORY_FILE, {"choices": history})

    levels_db = 20 * np.log10(system.gains.abs().double().numpy())
    curves = count_curves(model, levels_db, codeword, lowest_ser, seed, progress)
    settings, digests = Settings(widths, steps, lowest_ser), {"link": model.digest, "selector": selector.digest}
    record = AutoencoderRecord(seed, settings, versions(), digests, codeword, levels_db.tolist(), curves)
    write_atomically(folder / RECORD_FILE, AUTOENCODER_FORMAT.encode(record))
    write_curves(folder / COUNTS_FILE, curves.all(), snr_column="best_beam_esn0_db")
    return record, write_autoencoder_report(folder)
