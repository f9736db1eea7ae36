"""Follows a rig's receiver while frames flow, and keeps every reading in a run folder."""

import math
from pathlib import Path

from firmware_interface.errors import InputError, check_whole_number
from firmware_interface.settings import Range
from testbed.apps.track import record
from testbed.apps.track.running_link import RunningLink
from testbed.apps.track.session import TrackingSession
from testbed.phy.parts import DEFAULT_WAVEFORM
from testbed.rig import Rig
from testbed.rig.live.publishing import publishing, show
from testbed.rig.same_rig import check_same_rig
from testbed.store.progress import Progress, no_progress
from testbed.store.run_folder import RunFolder
from testbed.surface.tracking.run import checked_opening, most_readings, track_pattern

DURATION_S = Range(0.1, 3600)


def track_receiver(
    rig: Rig,
    duration_s: float = 12.0,
    *,
    scheme: str | Path = "qpsk",
    waveform: str = DEFAULT_WAVEFORM,
    code: str | None = None,
    payload_bytes: int = 256,
    held_every: int = 8,
    tx_gain_db: float | None = None,
    opening_readings: int | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    progress: Progress = no_progress,
) -> record.TrackRun:
    """Keep the panel's beam on `rig.rx` while frames flow, and write a report. The last pattern stays on the panel.

    Each reading is the power of the link's own frames, which are decoded and counted too.

    Args:
        duration_s: on the rig's clock, the opening search included. The receiver should stand still during that.
        scheme: a standard scheme or a model folder.
        waveform: the name of a waveform, as for `Modem`.
        code: the name of an error-correcting code, as for `Modem`.
        held_every: every so many readings show the opening's pattern again, for comparison. 0 shows none.
        opening_readings: as for `track_pattern`.
        out: a new folder, by default under `runs`. An unfinished one is tracked on for the time that it lacks.
    """
    rig.require("track", "tx", "rx", "panel")
    if check_whole_number("held_every", held_every, 0, 10**6) == 1:
        raise InputError("held_every = 1 leaves the tracker no reading: give 2 or more, or 0 for no held pattern")
    layout = rig.panel.layout
    link = RunningLink(rig, scheme, payload_bytes, seed, tx_gain_db, waveform=waveform, code=code)
    settings = record.TrackSettings(
        duration_s=DURATION_S.check(duration_s, "duration_s"),
        scheme=str(scheme),
        waveform=waveform,
        code=code,
        payload_bytes=payload_bytes,
        held_every=held_every,
        tx=rig.tx_name,
        rx=rig.rx_name,
        tx_gain_db=tx_gain_db,
        frequency_hz=rig.settings.frequency_hz,
        opening_readings=checked_opening(layout, opening_readings),
        seed=check_whole_number("seed", seed, 0, 2**32 - 1),
    )
    with RunFolder.open(out, record.COMMAND, settings) as folder:
        description = rig.describe()
        check_same_rig(folder, description)
        first_s = max(record.stored_rows(folder)["time_s"], default=0.0)
        with publishing(folder, "Tracking", progress) as progress, link:
            folder.save({"rig": description, "layout": layout})
            show(rig, sample_rate_hz=link.modem.sample_rate_hz)
            session = TrackingSession(link, held_every, first_s, folder.rows(sync=False).append)

            def is_over() -> bool:
                progress("Tracking (seconds)", min(int(session.time_s), math.ceil(duration_s)), math.ceil(duration_s))
                return session.time_s >= duration_s

            track_pattern(
                session.measure,
                layout,
                settings.frequency_hz,
                readings=most_readings(layout),
                seed=seed,
                check_unit=False,
                clock=lambda: session.time_s,
                bench=rig.settings.bench,
                opening_readings=settings.opening_readings,
                on_reading=session.note,
                until=is_over,
            )
        folder.finish()
    from testbed.apps.track.report import write_track_report  # it brings in matplotlib

    write_track_report(folder.path)
    return record.load_track(folder.path)
