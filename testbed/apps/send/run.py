"""Carries a file across a rig's link, and keeps every round in a run folder."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from firmware_interface.errors import InputError, RisTestbedError, check_whole_number
from firmware_interface.settings import Range
from testbed.apps.send import files, record
from testbed.apps.send.modes import list_modes
from testbed.apps.send.packet_link import PacketLink
from testbed.apps.send.session import SendSession
from testbed.phy.codes import Code
from testbed.phy.models import LinkModel
from testbed.phy.modem import Waveform
from testbed.phy.modem.waveforms import waveform_name
from testbed.phy.parts import DEFAULT_WAVEFORM
from testbed.rig import Rig
from testbed.rig.live.feed import LiveFeed
from testbed.store.folders import check_unused
from testbed.store.progress import Progress, no_progress
from testbed.store.run_folder import RunFolder
from testbed.surface.named_patterns import PatternSource, pattern_source

PATIENCE_S = Range(0, 3600)


def send_file(
    rig: Rig,
    file: str | Path,
    out: str | Path,
    *,
    pattern: str | Path | ArrayLike | None = None,
    waveform: str | Waveform = DEFAULT_WAVEFORM,
    scheme: str | Path | LinkModel | None = None,
    code: str | Code | None = None,
    compare: bool = True,
    tx_gain_db: float | None = None,
    patience_s: float = 5.0,
    seed: int = 0,
    folder: str | Path | None = None,
    progress: Progress = no_progress,
) -> record.SendRun:
    """Carry `file` from `rig.tx` to `rig.rx`, and write a report. The new file `out` is intact, or is not made.

    It raises MeasurementError if the link is too weak. The panel and the gains are put back afterwards.

    Args:
        pattern: a pattern, or a name or file as in experiments. By default the panel keeps its own, or a beam is
            searched for if that is the plain reflector.
        scheme: a scheme to keep to, as for `Modem`. By default it follows the link.
        code: a code to keep to, as for `Modem`, or "none" for no code. By default it follows the link.
        compare: first try the link for about 2 s with the panel as a plain reflector.
        patience_s: how long the link may be down before the transfer is given up.
        folder: a new folder for the rounds and the report, by default under `runs`.
    """
    rig.require("send", "tx", "rx")
    file, out = Path(file).expanduser(), Path(out).expanduser()
    size = files.checked_size(file)
    files.check_place(out, size)
    _check_folder(folder, out)
    beam = _beam_source(rig, pattern)
    modes = list_modes(rig.rx.settings().sample_rate_hz, waveform, scheme, code)
    with file.open("rb") as source, files.partial_copy(out) as copy:
        settings = record.SendSettings(
            file=_text(file.absolute()),
            copy=_text(out.absolute()),
            size_bytes=size,
            waveform=waveform_name(modes[0].modem.waveform),
            tx=rig.tx_name,
            rx=rig.rx_name,
            frequency_hz=rig.settings.frequency_hz,
            sample_rate_hz=modes[0].modem.sample_rate_hz,
            patience_s=PATIENCE_S.check(patience_s, "patience_s"),
            seed=check_whole_number("seed", seed, 0, 2**32 - 1),
            sha256=files.sha256_of(source),
        )
        link, failure = PacketLink(rig, tx_gain_db, settings.seed), None
        with RunFolder.open(folder, record.COMMAND, settings) as stored:
            try:
                with LiveFeed(stored.path) as feed:
                    with link:
                        SendSession(link, modes, source, settings, stored, feed, progress).send(copy, beam, compare)
                    copy.complete(source, settings.sha256)
                stored.finish({"intact": True})
                _write_report(stored.path)
            except (RisTestbedError, OSError, KeyboardInterrupt) as error:
                error.add_note(f"{out} is intact." if copy.is_named else f"{out} was not made.")
                _keep_failure(error, stored, copy.is_named)
                failure = error  # raised outside the folder's block, which would offer to resume
    if failure:
        raise failure
    return record.load_send(stored.path)


def _beam_source(rig: Rig, pattern: str | Path | ArrayLike | None) -> PatternSource | None:
    if pattern is not None:
        rig.require("a pattern", "panel")
        return pattern_source(str(pattern)) if isinstance(pattern, str | Path) else np.asanyarray(pattern)
    if not rig.has("panel"):
        return None
    shown = rig.panel.read_pattern()
    return "search" if np.array_equal(shown, rig.panel.layout.plain_reflector()) else shown


def _check_folder(folder: str | Path | None, out: Path) -> None:
    if folder is None:
        return
    try:
        place = check_unused(folder).resolve()
    except InputError:
        raise InputError(f"{folder} already exists and is never overwritten: choose another --folder") from None
    if out.resolve().is_relative_to(place):
        raise InputError(f"{out} lies in the run folder, whose own files could replace it: choose another --folder")


def _text(value: object) -> str:
    """A file's name need not be valid UTF-8, and a record must be."""
    return str(value).encode(errors="replace").decode()


def _keep_failure(error: BaseException, stored: RunFolder, is_intact: bool) -> None:
    if stored.get("rig"):
        with suppress(OSError):  # the disk may be what failed
            stored.finish({"intact": is_intact, "failure": _text(error) or "the transfer was interrupted."})
            if isinstance(error, RisTestbedError):
                error.add_note(f"Report: {_write_report(stored.path)}")


def _write_report(path: Path) -> Path:
    from testbed.apps.send.report import write_send_report  # it brings in matplotlib

    return write_send_report(path)
