"""The whole link, end to end: train the three networks, then run one experiment with them."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from testbed.experiments.run import Run
from testbed.experiments.runner import run_experiment
from testbed.experiments.warm_up import compiling_in_background
from testbed.rig import RigSettings, open_rig
from testbed.store.folders import output_folder
from testbed.store.progress import Progress, no_progress
from testbed.store.run_folder import RunFolder


def run_demo(
    rig: str | Path | RigSettings = "sim",
    out: str | Path | None = None,
    seed: int = 0,
    progress: Progress = no_progress,
) -> Run:
    """Leaves a run folder, which must be new or an unfinished demo's. The seed trains the same networks again."""
    is_resumed = (
        out is not None and RunFolder.is_one(Path(out).expanduser()) and not RunFolder.read(out, "run").finished
    )
    with nullcontext(out) if is_resumed else output_folder(out, "demo") as folder:
        with compiling_in_background():
            with open_rig(rig) as opened:  # a rig that does not open says so before any training
                opened.require("the demo", "tx", "rx", "panel")
                settings, layout = opened.settings, opened.panel.layout
            progress("Loading torch", 0, 1)
            from testbed.learn.links.training import train_model
            from testbed.learn.selectors.training import train_selector

            progress("Loading torch", 1, 1)
            model = train_model(bits=2, uses=1, seed=seed, progress=progress)
            selector = train_selector(layout, settings.frequency_hz, settings.bench, seed=seed, progress=progress)
            progress("Compiling the modem (first run only)", 0, 1)
        progress("Compiling the modem (first run only)", 1, 1)
        schemes = ["qpsk", replace(model, name="learned")]
        experiment = {
            "title": "A learned link through the RIS",
            "seed": seed,
            "compare": ["search"],
            "grid": {"pattern": selector, "scheme": schemes, "esn0_db": range(4, 14)},
            "stop": {"errors": 1000, "symbols": 4_000_000},
        }
        return run_experiment(experiment, folder, rig=settings, progress=progress)
