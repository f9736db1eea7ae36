"""Rebuilds a report from whichever kind of folder holds its data."""

from pathlib import Path
from pkgutil import resolve_name

from firmware_interface.errors import InputError

# By name, so that a rebuild imports only what its own kind of folder needs.
REPORT_WRITERS = {
    "run.json": "testbed.experiments.report:write_run_report",
    "overlay.json": "testbed.experiments.overlay:write_overlay_report",
    "search.json": "testbed.surface.search.report:write_search_report",
    "comparison.json": "testbed.surface.search.report:write_search_report",
    "calibration.json": "testbed.apps.calibrate.report:write_calibration_report",
    "twin.json": "testbed.apps.calibrate.report:write_twin_report",
    "training.json": "testbed.learn.links.report:write_training_report",
    "finetune.json": "testbed.learn.finetune.report:write_finetune_report",
    "scenario-training.json": "testbed.learn.scenario.training_report:write_classifier_report",
    "sounding.json": "testbed.learn.scenario.sound_report:write_sound_report",
    "autoencoder.json": "testbed.apps.reproduce.autoencoder_report:write_autoencoder_report",
    "scenario-paper.json": "testbed.apps.reproduce.scenario_report:write_scenario_paper_report",
}


def rebuild_report(folder: Path) -> Path:
    """Returns the page's path."""
    for record_file, writer in REPORT_WRITERS.items():
        if (folder / record_file).exists():
            return resolve_name(writer)(folder)
    cause = f"it has none of {', '.join(REPORT_WRITERS)}" if folder.is_dir() else "it is not a folder"
    raise InputError(f"{folder} has no report to rebuild: {cause}. Give a folder that once held a report.html")
