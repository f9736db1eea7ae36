"""`scenario sound`: a series of snapshots, kept in a folder and, with a label, in a table to train on."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import asdict

from firmware_interface.errors import InputError, check_whole_number
from firmware_interface.settings import Range
from testbed.learn.scenario.classifier import UNKNOWN
from testbed.learn.scenario.columns import CARRIER_COLUMN, FEED_COLUMNS, PATTERN_COLUMN, label_key, stands_for_missing
from testbed.learn.scenario.live import Model, Sounder
from testbed.learn.scenario.node import ClassifiedSounding
from testbed.learn.scenario.panel_pattern import drawn_pattern
from testbed.learn.scenario.recording import prepare_table, site_name
from testbed.learn.scenario.sound_folder import ARRIVING_FILE, PROFILE_FILE
from testbed.learn.scenario.sound_series import MAX_SNAPSHOTS, SoundingSeries, Taken
from testbed.measure.sounding.field import ArrivingPower
from testbed.measure.sounding.tones import TONE_INDICES
from testbed.rig import Rig
from testbed.rig.live.publishing import publishing
from testbed.rig.same_rig import check_same_rig
from testbed.store.progress import Progress, no_progress
from testbed.store.rows import Row
from testbed.store.run_folder import RunFolder
from testbed.store.tables import append_rows

INTERVAL_S = Range(0, 86_400)


def sound_rig(
    rig: Rig,
    model: Model = None,
    *,
    snapshots: int = 10,
    interval_s: float = 0.1,
    window: int = 5,
    bandwidth_hz: float | None = None,
    angles: bool = False,
    independent: bool = False,
    label: str | None = None,
    record: Path | None = None,
    out: Path | None = None,
    seed: int = 0,
    progress: Progress = no_progress,
    on_change: Callable[[float, str], None] = lambda time_s, answer: None,
) -> Path:
    """Sound every `interval_s`, and return the folder. Each snapshot is saved at once, and the same call resumes."""
    _check_request(snapshots, interval_s, label, record)
    progress("Preparing the model", 0, 1)
    sounder = Sounder(rig, model, bandwidth_hz, window, angles=angles)
    progress("Preparing the model", 1, 1)
    label = label and label.strip()
    settings = {
        "snapshots": snapshots,
        "interval_s": interval_s,
        "window": window,
        "bandwidth_hz": sounder.bandwidth_hz,
        "seed": seed,
        "model_sha256": sounder.classifier.digest,
    }
    # These are stored only when set, so that a sounding of release 0.1.0 resumes.
    settings |= {key: True for key, is_set in (("angles", sounder.angles), ("independent", independent)) if is_set}
    with (
        RunFolder.open(out, "scenario sound", settings | {"label": label}, name="sound") as folder,
        publishing(folder, "Sounding", progress) as progress,
    ):
        keeper = _Keeper(sounder, folder, label, record)
        with sounder:
            described = _describe(sounder)
            if folder.get("rig"):
                check_same_rig(folder, described["rig"])
                folder.refuse_changes({"pattern_hex": folder.get("pattern_hex")}, _pattern_shown(sounder))
            series = SoundingSeries(sounder, snapshots, interval_s, seed, independent).rest_of(folder, progress)
            opening = _until_first_heard(series)  # nothing is saved of a link that was never there
            if opening and (first := opening[-1][1]):
                keeper.name_site(first)
            folder.save(settings | described)
            keeper.keep(chain(opening, series), on_change)
        folder.finish()
    from testbed.learn.scenario.sound_report import write_sound_report  # matplotlib would delay the first answer

    write_sound_report(folder.path)
    return folder.path


class _Keeper:
    """Writes each snapshot to the folder and, if there is one, to the user's `table`."""

    def __init__(self, sounder: Sounder, folder: RunFolder, label: str | None, table: Path | None) -> None:
        self._sounder, self._folder, self._label, self._table = sounder, folder, label, table
        self._rows = folder.rows(sync=False)
        self._scene: Row = {}
        self._setup = {CARRIER_COLUMN: sounder.rig.rx.settings().frequency_hz}
        if sounder.feed_m:
            self._setup |= dict(zip(FEED_COLUMNS, sounder.feed_m, strict=True))
        self._table_columns = [*sounder.features, *self._setup, "label", "site", PATTERN_COLUMN]
        if table is not None:
            _keep_to_table(sounder, table, prepare_table(table, self._table_columns))

    def name_site(self, first: ClassifiedSounding) -> None:
        """A resumed series keeps its site, or training would take its two halves for independent places."""
        if self._label is None:
            return
        if len(self._rows):
            site = self._folder.table(text=["site"], needed=["site"])["site"].iloc[0]
        else:
            site = site_name(self._table, self._label, first.features)
        self._scene = {"label": self._label, "site": site, PATTERN_COLUMN: self._sounder.sent_pattern_hex()}

    def keep(self, series: Iterable[Taken], on_change: Callable[[float, str], None]) -> None:
        """Write every row, and however the series ends, the responses of the last snapshot that was heard."""
        last, answer = None, None
        try:
            for row, snapshot in series:
                self._rows.append(row | self._scene)
                if snapshot is None:
                    continue
                last = snapshot
                if self._table is not None:
                    cells = row | self._setup | self._scene
                    append_rows(self._table, self._table_columns, [[cells[name] for name in self._table_columns]])
                if row["fused"] != answer:
                    answer = row["fused"]
                    on_change(row["time_s"], answer)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(f"For a report of the snapshots so far: ris-testbed report {self._folder.path}")
            raise
        finally:
            if last:
                self._folder.write_table(PROFILE_FILE, _profile_rows(last, self._sounder.bandwidth_hz))
            if last and last.arriving:
                self._folder.write_table(ARRIVING_FILE, _arriving_rows(last.arriving))


def _until_first_heard(series: Iterator[Taken]) -> list[Taken]:
    opening = []
    for row, snapshot in series:
        opening.append((row, snapshot))
        if snapshot:
            break
    return opening


def _check_request(snapshots: int, interval_s: float, label: str | None, record: Path | None) -> None:
    check_whole_number("snapshots", snapshots, 1, MAX_SNAPSHOTS)
    INTERVAL_S.check(interval_s, "interval_s")
    if (record is not None or label is not None) and label_key((label or "").strip()) in ("", UNKNOWN):
        raise InputError(f'recording needs a class name other than "{UNKNOWN}": give one with --label')
    if label is not None and stands_for_missing(label.strip()):
        raise InputError(f"in a table, {label.strip()!r} stands for a missing value: give another name with --label")


def _keep_to_table(sounder: Sounder, table: Path, sent_hex: str | None) -> None:
    """All rows of a table share one pattern. A new table takes the model's, or else the one on the panel."""
    if sent_hex is None:
        sounder.pattern = sounder.sounded_pattern()
    elif sent_hex == sounder.sent_pattern_hex() or sounder.pattern is None:
        sounder.pattern = drawn_pattern(sounder.rig, sent_hex, str(table))
    else:
        raise InputError(
            f"{table} was recorded with another pattern on the panel than the model was: leave out --model, or "
            "record to another file"
        )


def _profile_rows(snapshot: ClassifiedSounding, bandwidth_hz: float) -> list[Row]:
    taps = zip((TONE_INDICES * 1e9 / bandwidth_hz).round(6), snapshot.delay_profile_db.round(6), strict=True)
    return [{"delay_ns": delay_ns, "power_db": power_db} for delay_ns, power_db in taps]


def _arriving_rows(arriving: ArrivingPower) -> list[Row]:
    columns = asdict(arriving)
    return [dict(zip(columns, wave, strict=True)) for wave in np.column_stack(list(columns.values())).round(2).tolist()]


def _describe(sounder: Sounder) -> dict[str, Any]:
    """Return the fields of a `SoundingRecord` that are not settings."""
    answers = {"features": sounder.features, "classes": sounder.classifier.classes, "notes": sounder.notes}
    return {**answers, **_pattern_shown(sounder), "rig": sounder.rig.describe()}


def _pattern_shown(sounder: Sounder) -> dict[str, str]:
    pattern = sounder.sounded_pattern()
    return {"pattern_hex": "" if pattern is None else sounder.rig.panel.layout.pattern_to_hex(pattern)}
