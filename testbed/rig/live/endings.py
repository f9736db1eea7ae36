"""How the last command on a folder ended, for a monitor that was not listening at that moment.

It is kept in the user's state folder, since a command that saved nothing leaves no folder to keep it in.
"""

import hashlib
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from firmware_interface.errors import DeviceError, RisTestbedError
from testbed.rig import unconfirmed
from testbed.rig.left_on import record_folder
from testbed.rig.live.snapshot import Snapshot
from testbed.rig.nodes.messages import decoder, encode
from testbed.store.folders import write_atomically
from testbed.store.marker import find_marker

VERSION = 1
MOST_KEPT = 50
MOST_SAMPLES = 16384


class Ending(msgspec.Struct, frozen=True):
    outcome: Literal["finished", "interrupted", "fault"]
    error: str
    time_s: float
    """When it ended, by `time.time`."""
    had_record: bool
    """Whether the folder was a run folder by then."""
    snapshot: Snapshot


def ending_file(folder: Path) -> Path:
    name = hashlib.sha256(bytes(folder.expanduser().resolve())).hexdigest()[:16]
    return record_folder().with_name("endings") / f"{name}.v{VERSION}"


def note_ending(folder: Path, error: BaseException | None, snapshot: Snapshot) -> None:
    """Never raises: it must not spoil the command's work, or hide its error."""
    if (reading := snapshot.reading) and reading.iq is not None:
        snapshot = snapshot.updated(reading=msgspec.structs.replace(reading, iq=reading.iq[:MOST_SAMPLES]))
    snapshot = snapshot.updated(warnings=list(unconfirmed.TRANSMITTERS.values()), prompt="")
    ending = Ending("finished", "", time.time(), find_marker(folder) is not None, snapshot)
    if isinstance(error, Exception):
        ending = msgspec.structs.replace(ending, outcome="fault", error=_explained(error))
    elif error is not None and not (isinstance(error, SystemExit) and not error.code):
        ending = msgspec.structs.replace(ending, outcome="interrupted")
    with suppress(OSError, TypeError, NotImplementedError):
        (path := ending_file(folder)).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, encode(ending))
        for old in sorted(path.parent.iterdir(), key=lambda file: file.stat().st_mtime_ns)[:-MOST_KEPT]:
            old.unlink()


def note_outer_fault(folder: Path, error: RisTestbedError, began_s: float) -> None:
    """For an error before or after the feed's block. What a feed has left since `began_s` stays on show."""
    if isinstance(error, DeviceError) or not find_marker(folder):  # a refusal is no news of the run that is there
        earlier = read_ending(ending_file(folder))
        note_ending(folder, error, earlier.snapshot if earlier and earlier.time_s >= began_s else Snapshot())


def forget_ending(folder: Path) -> None:
    with suppress(OSError):
        ending_file(folder).unlink()


def read_ending(path: Path) -> Ending | None:
    """Read an `ending_file`. Gives None if it is missing or damaged, since the folder itself still says much."""
    try:
        return decoder(Ending).decode(path.read_bytes())
    except (OSError, msgspec.DecodeError):
        return None


def _explained(error: Exception) -> str:
    kind = "" if isinstance(error, RisTestbedError) else f"{type(error).__name__}: "
    return "\n".join([f"{kind}{error}", *getattr(error, "__notes__", ())])
