"""Rebuilds a report from the folder of whichever command made it."""

from pathlib import Path
from pkgutil import resolve_name

import loky

from firmware_interface.errors import InputError
from testbed.store.garbage import import_uncollected
from testbed.store.processes import shared_map, worker_processes
from testbed.store.run_folder import RunFolder

MOST_DRAWING_CORES = 4  # a sweep's report has about eight figures

# By name, so that a rebuild imports only what its own kind of folder needs.
REPORT_WRITERS = {
    "run": "testbed.experiments.report:write_run_report",
    "report": "testbed.experiments.overlay:write_overlay_report",
    "search": "testbed.surface.search.report:write_search_report",
    "search --compare": "testbed.surface.search.report:write_search_report",
    "benchmark": "testbed.apps.benchmark.report:write_benchmark_report",
    "locate": "testbed.surface.direction.report:write_location_report",
    "track": "testbed.apps.track.report:write_track_report",
    "send": "testbed.apps.send.report:write_send_report",
    "calibrate": "testbed.apps.calibrate.report:write_calibration_report",
    "twin": "testbed.apps.calibrate.report:write_twin_report",
    "train": "testbed.learn.links.report:write_training_report",
    "finetune": "testbed.learn.finetune.report:write_finetune_report",
    "scenario train": "testbed.learn.scenario.training_report:write_classifier_report",
    "scenario sound": "testbed.learn.scenario.sound_report:write_sound_report",
    "reproduce autoencoder": "testbed.apps.reproduce.autoencoder_report:write_autoencoder_report",
    "reproduce scenario": "testbed.apps.reproduce.scenario_report:write_scenario_paper_report",
}


def rebuild_report(path: Path) -> Path:
    """Returns the page's path."""
    folder = RunFolder.read(path)
    if folder.command not in REPORT_WRITERS:
        raise InputError(f"{path} has no report to rebuild: `{folder.command}`, which made it, draws none")
    writer = REPORT_WRITERS[folder.command]
    module, _, _ = writer.partition(":")
    if folder.command != "run":  # the others have too few figures to repay a worker's start
        import_uncollected(module)
        return resolve_name(writer)(folder.path)
    with worker_processes(min(loky.cpu_count(), MOST_DRAWING_CORES) - 1) as processes:
        spread = shared_map(processes, module)  # first, so that all import at the same time
        import_uncollected(module)
        return resolve_name(writer)(folder.path, spread)
