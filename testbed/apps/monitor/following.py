"""Follows whichever run writes a folder, through its start, end, death and resumption."""

import logging
import threading
import time
from contextlib import suppress
from pathlib import Path

import msgspec
import zmq

from firmware_interface.errors import InputError
from testbed.apps.monitor.folder_state import REPORT_FILE, folder_state
from testbed.apps.monitor.sweep_curves import read_results
from testbed.apps.monitor.view import STALE_S, Status, View
from testbed.rig.live.endings import ending_file
from testbed.rig.live.feed import Address, dropping_socket
from testbed.rig.live.snapshot import Snapshot
from testbed.rig.nodes.messages import decoder
from testbed.store.marker import MARKER_FILE
from testbed.store.rows import RESULTS_FILE
from testbed.store.run_folder import RunFolder

LOOK_INTERVAL_S = 0.1
RETRY_WAIT_S = 1.0
CURVES_INTERVAL_S = 0.5
CURVES_BYTES_PER_S = 2e6
"""A long table is read less often, so that reading takes a few percent of a core."""

_log = logging.getLogger(__name__)
_decode = decoder(Snapshot).decode


class Follower:
    """Reads a run's folder and the feed that it names, and changes neither. The folder need not exist yet."""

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
        self._folder_stamps: list[object] = []
        self._ending_stamp = _stamp(ending_file(self._folder))

    def run(self, view: View, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                if (address := Address.read(self._folder)) is None:
                    self._show_folder(view, has_feed=False)
                    stop.wait(LOOK_INTERVAL_S)
                else:
                    self._listen(address, view, stop)
            except (InputError, OSError) as error:
                self._folder_stamps = []
                view.update(Snapshot(), Status("fault", "The folder cannot be read", str(error)))
                stop.wait(RETRY_WAIT_S)

    def _listen(self, address: Address, view: View, stop: threading.Event) -> None:
        """Show what the feed sends, until the folder names another feed, or none."""
        topic, heard_s = address.topic.encode(), time.monotonic()
        self._forget_run(view)
        view.update(self._snapshot, Status("waiting", "Starting"))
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
                    self._folder_stamps = []
                elif time.monotonic() - heard_s > STALE_S:
                    self._show_folder(view, has_feed=True)
        self._ending_stamp, self._curves_due_s = _stamp(ending_file(self._folder)), 0.0

    def _forget_run(self, view: View) -> None:
        self._snapshot, self._folder_stamps = Snapshot(), []
        self._curves_stamp, self._curves_due_s = None, 0.0
        view.forget_run()

    def _renew_curves(self, view: View) -> None:
        stamp = _stamp(self._folder / RESULTS_FILE)
        if stamp == self._curves_stamp or time.monotonic() < self._curves_due_s:
            return
        self._curves_stamp, size_bytes = stamp, stamp[0] if stamp else 0
        try:
            view.curves, view.last_rows = read_results(self._folder)
        except InputError as error:  # the feed is still worth showing
            _log.warning("%s", error)
            view.curves, view.last_rows = (), None
        self._curves_due_s = time.monotonic() + max(CURVES_INTERVAL_S, size_bytes / CURVES_BYTES_PER_S)

    def _show_folder(self, view: View, has_feed: bool) -> None:
        ending_stamp = _stamp(ending_file(self._folder))
        files = [self._folder / name for name in (MARKER_FILE, RESULTS_FILE, REPORT_FILE)]
        stamps: list[object] = [has_feed, self._folder.exists(), ending_stamp, *map(_stamp, files)]
        if stamps != self._folder_stamps:
            snapshot, status = folder_state(self._folder, self._snapshot, has_feed)
            # The folder was emptied, or a command came and went between two looks.
            if status.kind == "waiting" or ending_stamp != self._ending_stamp:
                self._forget_run(view)
            self._folder_stamps, self._ending_stamp = stamps, ending_stamp
            self._renew_curves(view)
            has_report = RunFolder.is_one(self._folder) and (self._folder / REPORT_FILE).is_file()
            view.report_folder = self._folder if has_report else None
            view.update(snapshot, status)
        self._renew_curves(view)


def _stamp(path: Path) -> tuple[int, int] | None:
    """Return a file's size and time, or None if it is absent. A file is read again only when these change."""
    with suppress(FileNotFoundError, NotADirectoryError):
        stat = path.stat()
        return stat.st_size, stat.st_mtime_ns
    return None
