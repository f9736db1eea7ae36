"""Rebuilds a report from whichever kind of folder holds its data."""

from pathlib import Path

from firmware_interface.errors import InputError
from testbed.calibrate.record import CALIBRATION_FILE
from testbed.calibrate.report import write_calibration_report
from testbed.experiments.record import RECORD_FILE
from testbed.experiments.results import load_run
from testbed.search.compare import SEARCHES_FOLDER
from testbed.search.report import write_search_report
from testbed.search.result import SUMMARY_FILE


def rebuild_report(folder: Path) -> Path:
    """Returns the page's path."""
    if (folder / RECORD_FILE).exists():
        return load_run(folder).write_report()
    if (folder / SUMMARY_FILE).exists() or (folder / SEARCHES_FOLDER).is_dir():
        return write_search_report(folder)
    if (folder / CALIBRATION_FILE).exists():
        return write_calibration_report(folder)
    raise InputError(
        f"{folder} is not the folder of a run, demo, search or calibration, so it has no report to rebuild"
    )
