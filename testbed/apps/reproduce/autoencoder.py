"""Reproduces "Autoencoder-based Communications with Reconfigurable Intelligent Surfaces"."""

from pathlib import Path

import msgspec
import numpy as np

from testbed.apps.reproduce.autoencoder_curves import count_curves
from testbed.apps.reproduce.autoencoder_networks import deploy, train_paper_system
from testbed.apps.reproduce.autoencoder_record import (
    DEFAULT_STEPS,
    HISTORY_FILE,
    LINK_FOLDER,
    PAPER_WIDTHS,
    SELECTOR_FOLDER,
    AutoencoderRecord,
    ReproductionSettings,
    Widths,
)
from testbed.apps.reproduce.autoencoder_report import write_autoencoder_report
from testbed.learn.links.curves import curve_rows
from testbed.phy.models.error_rate import check_seed
from testbed.phy.models.link_model import LinkModel
from testbed.phy.models.storage import array_bytes
from testbed.rig.live.publishing import publishing
from testbed.store.progress import Progress, no_progress
from testbed.store.rows import RESULTS_FILE
from testbed.store.run_folder import RunFolder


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
    settings = ReproductionSettings(widths, steps, lowest_ser)
    request = {"seed": seed, **msgspec.structs.asdict(settings)}
    with (
        RunFolder.open(out, "reproduce autoencoder", request, name="autoencoder") as folder,
        publishing(folder, "Reproducing the autoencoder paper", progress) as progress,
    ):
        if folder.get("digests") is None:
            _train_into(folder, seed, settings, progress)
        model, levels_db = LinkModel.from_folder(folder.path / LINK_FOLDER), np.array(folder.get("beam_levels_db"))
        curves = count_curves(model, levels_db, folder.get("codeword"), lowest_ser, seed, progress)
        folder.write_table(RESULTS_FILE, curve_rows(curves.all(), snr_column="best_beam_esn0_db"))
        folder.finish({"curves": curves})
    return folder.record(AutoencoderRecord), write_autoencoder_report(folder.path)


def _train_into(folder: RunFolder, seed: int, settings: ReproductionSettings, progress: Progress) -> None:
    """Save all of the record but its curves, so that a start that is stopped while counting need not train again."""
    system, history = train_paper_system(seed, settings.widths, settings.steps, progress)
    progress("Compiling the decoder", 0, 1)
    model, selector, codeword = deploy(system, seed)
    progress("Compiling the decoder", 1, 1)
    folder.keep(model.save, LINK_FOLDER)
    folder.keep(selector.save, SELECTOR_FOLDER)
    folder.write(HISTORY_FILE, array_bytes({"choices": history}))
    levels_db = 20 * np.log10(system.gains.abs().double().numpy())
    digests = {"link": model.digest, "selector": selector.digest}
    folder.save({"seed": seed, "digests": digests, "codeword": codeword, "beam_levels_db": levels_db})
