"""What a folder, and the note of its last command's ending, say while there is no feed."""

import html
import re
from datetime import datetime
from pathlib import Path

from testbed.apps.monitor.view import Status
from testbed.rig.live.endings import Ending, ending_file, read_ending
from testbed.rig.live.snapshot import Snapshot, is_rig_description
from testbed.store.own_csv import count_rows
from testbed.store.rows import RESULTS_FILE, waiting_files
from testbed.store.run_folder import RunFolder
from testbed.store.run_record import FAULTS_FILE, RunRecord

REPORT_FILE = "report.html"

_SUMMARY = re.compile(r'<p class="summary">(.*?)</p>', re.DOTALL)
_RESUME = "The same command resumes it."
_SILENT = "It was killed, is paused, or is on another host."
_MAY_TRANSMIT = "If it was killed, it may still be transmitting: run `ris-testbed silence`."


def folder_state(path: Path, heard: Snapshot, has_feed: bool) -> tuple[Snapshot, Status]:
    """Tell what to show of a folder whose run sends nothing.

    `heard` is the last that the feed sent. `has_feed` says that the folder still names a feed, which has fallen silent.
    """
    folder = RunFolder.read(path) if RunFolder.is_one(path) else None
    ending = None if has_feed else _ending_of(path, folder)
    snapshot = (ending.snapshot if ending else heard).updated(fault="", prompt="")
    if folder:
        snapshot = _with_record(snapshot, folder)
    is_sweep = folder is not None and folder.command == "run"
    counted = f" at {snapshot.points_done:,} of {snapshot.points:,} points" if is_sweep else ""
    is_whole = folder is not None and (snapshot.points_done >= snapshot.points if is_sweep else folder.finished)
    # Fine-tuning saves what it has learned as a finished folder, even when a fault cuts it short.
    if folder and is_whole and not (ending and ending.outcome == "fault"):
        # A search ends on the pattern that it found. Any other last pattern or reading is no result.
        pattern = snapshot.pattern if folder.command == "search" else None
        snapshot = snapshot.updated(reading=None, pattern=pattern, point={}, values={})
        if not is_sweep:
            snapshot = snapshot.updated(task="", points=0)
        return snapshot, Status("ended", "Finished", _finding(folder))
    if has_feed:
        may_transmit = snapshot.rig.get("backend") != "simulated"
        return snapshot, Status("stale", f"Out of touch{counted}", f"{_SILENT} {_MAY_TRANSMIT if may_transmit else ''}")
    if ending is None:
        if folder is None:
            return Snapshot(), Status("waiting", "Waiting for a run", f"In {path}")
        return snapshot, Status("stale", f"Stopped{counted}", _RESUME)
    at = f"At {datetime.fromtimestamp(ending.time_s):%H:%M:%S on %d %B}"
    if ending.outcome == "fault":
        has_begun = folder or snapshot.reading or snapshot.values
        text = f"Stopped by a fault{counted}" if has_begun else "Could not start"
        return snapshot, Status("fault", text, f"{at}: {ending.error}")
    if ending.outcome == "interrupted":
        return snapshot, Status("stale", f"Interrupted{counted}", f"{at}. {_RESUME if folder else ''}")
    if folder is None:
        return snapshot, Status("ended", "Finished", f"{at}.")
    if snapshot.points_failed:
        text = f"Ended with {snapshot.points_failed:,} of {snapshot.points:,} points failed"
        return snapshot, Status("fault", text, "The same command tries them again.")
    return snapshot, Status("stale", f"Stopped{counted}", _RESUME)


def _ending_of(path: Path, folder: RunFolder | None) -> Ending | None:
    """Read the note of the last command's ending, unless that run has since been deleted, replaced or resumed."""
    ending = read_ending(ending_file(path))
    if ending is None or ending.had_record != (folder is not None):
        return None
    if folder:
        return ending if ending.time_s >= _started_s(folder) else None
    return ending if path.exists() or ending.outcome == "fault" else None


def _with_record(snapshot: Snapshot, folder: RunFolder) -> Snapshot:
    if folder.command != "run":
        rig = folder.get("rig") if is_rig_description(folder.get("rig")) else snapshot.rig
        return snapshot.updated(title=snapshot.title or folder.command, rig=rig)
    record, results = folder.record(RunRecord), folder.path / RESULTS_FILE
    done = len(waiting_files(results)) + (count_rows(results) if results.exists() else 0)
    failed, last_failure = _failed_points(folder) if done < record.points else (0, "")
    return snapshot.updated(
        title=record.experiment.get("title", ""),
        rig=record.rig,
        points=record.points,
        points_done=done,
        points_failed=failed,
        last_failure=last_failure,
    )


def _failed_points(folder: RunFolder) -> tuple[int, str]:
    """Count the points that were given up and still have no row, and say why the last was."""
    faults = folder.table(FAULTS_FILE, numbers=["point", "recovered"], text=["fault"])
    if faults.empty:
        return 0, ""
    lasting = faults[(faults["recovered"] == 0) & ~faults["point"].isin(folder.table(numbers=["point"])["point"])]
    return lasting["point"].nunique(), "" if lasting.empty else str(lasting["fault"].iloc[-1])


def _finding(folder: RunFolder) -> str:
    """Return the sentences that the report leads with, unless it is of an earlier start."""
    path = folder.path / REPORT_FILE
    if not path.exists() or path.stat().st_mtime < _started_s(folder):
        return ""
    found = _SUMMARY.search(path.read_text("utf-8", errors="replace"))
    return html.unescape(found[1]) if found else ""


def _started_s(folder: RunFolder) -> float:
    at = folder.starts[-1].at if folder.starts else ""
    return datetime.fromisoformat(at).timestamp() if at else 0.0
