"""The whole link, end to end: train the three networks, then run one experiment with them."""

from dataclasses import replace
from pathlib import Path

from testbed.beams.training import train_selector
from testbed.experiments.results import Run
from testbed.experiments.runner import run_experiment
from testbed.experiments.warm_up import compiling_in_background
from testbed.folders import check_unused, new_folder
from testbed.models import train_model
from testbed.progress import Progress, no_progress
from testbed.rig import RigSettings, open_rig


def run_demo(
    rig: str | Path | RigSettings = "sim",
    out: str | Path | None = None,
    seed: int = 0,
    progress: Progress = no_progress,
) -> Run:
    """Leaves a run folder, which must be new."""
    if out is not None:
        check_unused(out)
    with open_rig(rig) as opened:  # a rig that does not open says so before any training
        settings, layout = opened.settings, opened.panel.layout
    with compiling_in_background():
        model = train_model(bits=2, uses=1, seed=seed, progress=progress)
        selector = train_selector(layout, settings.frequency_hz, settings.bench, seed=seed, progress=progress)
        progress("Compiling the modem (first run only)", 0, 1)
    progress("Compiling the modem (first run only)", 1, 1)
    experiment = {
        "title": "A learned link through the RIS",
        "seed": seed,
        "compare": ["search"],
        "grid": {"pattern": selector, "scheme": ["qpsk", replace(model, name="learned")], "esn0_db": range(4, 14)},
        "stop": {"errors": 1000, "symbols": 4_000_000},
    }
    return run_experiment(experiment, new_folder(out, "demo"), rig=settings, workers=1, progress=progress)
