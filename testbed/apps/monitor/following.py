"""Follows whichever run writes a folder, through its start, end, death and resumption."""

import logging
import threading
import time
from functools import lru_cache
from pathlib import Path

import msgspec
import zmq

from firmware_interface.errors import InputError
from testbed.apps.monitor.sweep_curves import read_curves
from testbed.apps.monitor.view import STALE_S, Status, View
from testbed.experiments.live_feed import Address, Snapshot, dropping_socket
from testbed.rig.nodes.messages import decoder
from testbed.store.marker import MARKER_FILE
from testbed.store.own_csv import count_rows
from testbed.store.rows import RESULTS_FILE, waiting_files
from testbed.store.run_folder import RunFolder
from testbed.store.run_record import RunRecord

LOOK_INTERVAL_S = 0.1
RETRY_WAIT_S = 1.0
CURVES_INTERVAL_S = 0.5
CURVES_BYTES_PER_S = 2e6
"""A long table is read less often, so that reading takes a few percent of a core."""

_log = logging.getLogger(__name__)
_decode = decoder(Snapshot).decode


class Follower:
    """Only reads: the folder, and the feed that the folder names. The folder need not exist yet."""

    def __init__(self, folder: str | Path) -> None:
        self._folder = Path(folder).expanduser().absolute()
        if any(path.is_file() for path in (self._folder, *self._folder.parents)):
            raise InputError(
                f"{folder} is not a folder: give the run's folder (by default runs/<experiment's name>), "
                "or a rig file after --rig"
            )
        self._snapshot = Snapshot()
        self._curves_stamp: tuple[int, int] | None = None
        self._curves_due_s = 0.0

    def run(self, view: View, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                if (address := Address.read(self._folder)) is None:
                    self._renew_curves(view)
                    self._show_folder(view, "Stopped", "The same command resumes it.")
                    stop.wait(LOOK_INTERVAL_S)
                else:
                    self._listen(address, view, stop)
            except (InputError, OSError) as error:
                view.update(Snapshot(), Status("fault", str(error)))
                stop.wait(RETRY_WAIT_S)

    def _listen(self, address: Address, view: View, stop: threading.Event) -> None:
        """Until the folder names another feed, or none."""
        topic, heard_s = address.topic.encode(), time.monotonic()
        self._snapshot = Snapshot()
        with dropping_socket(zmq.SUB) as socket:
            socket.subscribe(topic)
            socket.connect(f"tcp://127.0.0.1:{address.port}")
            while not stop.is_set() and Address.read(self._folder) == address:
                self._renew_curves(view)
                if socket.poll(round(1000 * LOOK_INTERVAL_S)):
                    try:
                        self._snapshot, heard_s = _decode(socket.recv()[len(topic) :]), time.monotonic()
                    except msgspec.DecodeError as error:
                        raise InputError(f"the run's feed is unreadable ({error}): use the run's ris-testbed") from None
                    view.update(self._snapshot)
                elif time.monotonic() - heard_s > STALE_S:
                    self._show_folder(view, "Out of touch", "The run was killed, is paused, or is on another host.")

    def _renew_curves(self, view: View) -> None:
        path = self._folder / RESULTS_FILE
        stamp = _stamp(path) if path.exists() else None
        if stamp == self._curves_stamp or time.monotonic() < self._curves_due_s:
            return
        self._curves_stamp, size_bytes = stamp, stamp[0] if stamp else 0
        try:
            view.curves = read_curves(self._folder)
        except InputError as error:  # the feed is still worth showing
            _log.warning("%s", error)
            view.curves = ()
        self._curves_due_s = time.monotonic() + max(CURVES_INTERVAL_S, size_bytes / CURVES_BYTES_PER_S)

    def _show_folder(self, view: View, state: str, advice: str) -> None:
        """With no feed, the folder says how far the run got."""
        if not (self._folder / MARKER_FILE).exists():
            has_shown = self._snapshot.reading or self._snapshot.values
            text = "The command has ended" if has_shown else f"Waiting for a run in {self._folder}"
            view.update(self._snapshot, Status("waiting", text))
            return
        folder, record = _read_folder(self._folder, _stamp(self._folder / MARKER_FILE))
        if record is None:  # any other command than a sweep, which has no points to count
            status = Status("ended", "Finished") if folder.finished else Status("stale", f"{state}. {advice}")
            view.update(self._snapshot.updated(fault=""), status)
            return
        done = self._finished_points()
        title = record.experiment.get("title", "")
        snapshot = self._snapshot.updated(title=title, rig=record.rig, points=record.points, points_done=done, fault="")
        if done >= record.points:
            view.update(snapshot, Status("ended", "Finished"))
        else:
            view.update(snapshot, Status("stale", f"{state} at {done:,} of {record.points:,} points. {advice}"))

    def _finished_points(self) -> int:
        path = self._folder / RESULTS_FILE
        waiting = len(waiting_files(path))
        return waiting + (_count_rows(path, _stamp(path)) if path.exists() else 0)


def _stamp(path: Path) -> tuple[int, int]:
    """A large file is read again only when this changes."""
    return (stat := path.stat()).st_size, stat.st_mtime_ns


@lru_cache(1)
def _read_folder(path: Path, stamp: tuple[int, int]) -> tuple[RunFolder, RunRecord | None]:
    """With its record, if it is a sweep's."""
    folder = RunFolder.read(path)
    return folder, folder.record(RunRecord) if folder.command == "run" else None


@lru_cache(1)
def _count_rows(path: Path, stamp: tuple[int, int]) -> int:
    return count_rows(path)
