"""`scenario sound`: a series of snapshots, kept in a folder and, with a label, in a table to train on."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import asdict

from firmware_interface.errors import InputError, MeasurementError, check_whole_number
from firmware_interface.settings import Range
from testbed.learn.scenario.classifier import UNKNOWN, Prediction
from testbed.learn.scenario.columns import CARRIER_COLUMN, FEED_COLUMNS, PATTERN_COLUMN, label_key
from testbed.learn.scenario.live import Model, Sounder
from testbed.learn.scenario.node import ClassifiedSounding
from testbed.learn.scenario.panel_pattern import drawn_pattern
from testbed.learn.scenario.recording import prepare_table, site_name
from testbed.learn.scenario.sound_folder import ARRIVING_FILE, PROFILE_FILE
from testbed.measure.sounding.field import ArrivingPower
from testbed.measure.sounding.tones import TONE_INDICES
from testbed.rig import Rig
from testbed.rig.live.publishing import publishing, show
from testbed.rig.same_rig import check_same_rig
from testbed.store.progress import Progress, no_progress
from testbed.store.rows import Row
from testbed.store.run_folder import RunFolder
from testbed.store.tables import append_rows

MAX_SNAPSHOTS = 100_000
INTERVAL_S = Range(0, 86_400)

_OPENING_ATTEMPTS = 5
_LINK = ("snr_db", "cfo_hz", "clock_offset_ppm", "rx_gain_db")
_DIRECTION = ("azimuth_deg", "elevation_deg")


def sound_rig(
    rig: Rig,
    model: Model = None,
    snapshots: int = 10,
    interval_s: float = 0.1,
    window: int = 5,
    bandwidth_hz: float | None = None,
    label: str | None = None,
    record: Path | None = None,
    out: Path | None = None,
    seed: int = 0,
    progress: Progress = no_progress,
    on_change: Callable[[float, str], None] = lambda time_s, answer: None,
    angles: bool = False,
    independent: bool = False,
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
    # Stored only when set, so that a sounding of release 0.1.0 resumes.
    settings |= {key: True for key, is_set in (("angles", sounder.angles), ("independent", independent)) if is_set}
    with (
        RunFolder.open(out, "scenario sound", settings | {"label": label}, name="sound") as folder,
        publishing(folder, "Sounding", progress) as progress,
    ):
        setup = {CARRIER_COLUMN: rig.rx.settings().frequency_hz}
        if sounder.feed_m:
            setup |= dict(zip(FEED_COLUMNS, sounder.feed_m, strict=True))
        recorded = [*sounder.features, *setup, "label", "site", PATTERN_COLUMN]
        if record is not None:
            _keep_to_table(rig, sounder, record, prepare_table(record, recorded))
        answers = ["predicted", "fused", "fused_probability"]
        probabilities = [f"p_{name}" for name in sounder.classifier.classes]
        direction = _DIRECTION if sounder.angles else ()
        empty_row = dict.fromkeys(
            ["snapshot", "time_s", *answers, *sounder.features, *direction, *_LINK, *probabilities]
        )
        rows = folder.rows(sync=False)

        with sounder:
            described = _describe(sounder)
            if folder.get("rig"):
                check_same_rig(folder, described["rig"])
                folder.refuse_changes({"pattern_hex": folder.get("pattern_hex")}, _pattern_shown(sounder))
            numbers = range(len(rows), snapshots)
            started_s = _series_start_s(rig, folder, interval_s)
            series = _series(sounder, numbers, interval_s, started_s, seed, independent, progress)
            opening, last = [], None
            for row, last in series:  # nothing is saved of a link that was never there
                opening.append((row, last))
                if last:
                    break
            labelled = {}
            if label is not None and last:
                labelled = {"label": label, "site": site_name(record, label, last.features)}
                labelled[PATTERN_COLUMN] = sounder.sent_pattern_hex()
            folder.save(settings | described)
            answer = None
            try:
                for row, snapshot in chain(opening, series):
                    rows.append(empty_row | row | labelled)
                    if snapshot is None:
                        continue
                    last = snapshot
                    if record is not None:
                        append_rows(record, recorded, [[(row | setup | labelled)[name] for name in recorded]])
                    if row["fused"] != answer:
                        on_change(row["time_s"], answer := row["fused"])
            except KeyboardInterrupt as interrupt:
                interrupt.add_note(f"For a report of the snapshots so far: ris-testbed report {folder.path}")
                raise
            finally:
                if last:
                    folder.write_table(PROFILE_FILE, _profile_rows(last, sounder.bandwidth_hz))
                if last and last.arriving:
                    folder.write_table(ARRIVING_FILE, _arriving_rows(last.arriving))
        folder.finish()
    from testbed.learn.scenario.sound_report import write_sound_report  # matplotlib would delay the first answer

    write_sound_report(folder.path)
    return folder.path


def _check_request(snapshots: int, interval_s: float, label: str | None, record: Path | None) -> None:
    check_whole_number("snapshots", snapshots, 1, MAX_SNAPSHOTS)
    INTERVAL_S.check(interval_s, "interval_s")
    if (record is not None or label is not None) and label_key((label or "").strip()) in ("", UNKNOWN):
        raise InputError(f'recording needs a class name other than "{UNKNOWN}": give one with --label')


def _keep_to_table(rig: Rig, sounder: Sounder, table: Path, sent_hex: str | None) -> None:
    """All rows of a table share one pattern. A new table takes the model's, or else the one on the panel."""
    if sent_hex is None:
        sounder.pattern = sounder.sounded_pattern()
    elif sent_hex == sounder.sent_pattern_hex() or sounder.pattern is None:
        sounder.pattern = drawn_pattern(rig, sent_hex, str(table))
    else:
        raise InputError(
            f"{table} was recorded with another pattern on the panel than the model was: leave out --model, or "
            "record to another file"
        )


def _series_start_s(rig: Rig, folder: RunFolder, interval_s: float) -> float:
    """When the series began, on the rig's clock. The time for which it was stopped counts, unless it is simulated."""
    now_s = rig.clock.now_s()
    if not len(folder.rows()):
        return now_s
    next_s = folder.table(numbers=["time_s"])["time_s"].max() + interval_s
    if rig.backend == "simulated":
        rig.clock.sleep(next_s)
        return now_s
    began_at = folder.starts[0].at
    return now_s - max(
        next_s, (datetime.now(UTC) - datetime.fromisoformat(began_at)).total_seconds() if began_at else 0
    )


def _series(
    sounder: Sounder,
    numbers: range,
    interval_s: float,
    started_s: float,
    seed: int,
    independent: bool,
    progress: Progress,
) -> Iterator[tuple[Row, ClassifiedSounding | None]]:
    """A fade costs one snapshot, which comes as None. Only a link that was never there ends the series."""
    rig, snapshots = sounder.rig, numbers.stop
    first_s, heard = rig.clock.now_s(), False
    for taken, index in enumerate(numbers):
        progress("Sounding", index, snapshots)
        rig.clock.sleep(max(first_s + taken * interval_s - rig.clock.now_s(), 0))
        rig.begin_point(seed * MAX_SNAPSHOTS + index, rig.clock.now_s())
        row = {"snapshot": index, "time_s": round(rig.clock.now_s() - started_s, 6)}
        try:
            snapshot, heard = sounder.snapshot(), True
        except MeasurementError:
            if not heard and taken + 1 == min(len(numbers), _OPENING_ATTEMPTS):
                raise
            show(rig, reading=None, values={}, scenario_note="The last snapshot was lost.")
            yield row, None
        else:
            answer = {"scenario": snapshot.probabilities, "scenario_label": snapshot.label}
            values = {"snr_db": snapshot.snr_db} | snapshot.features
            show(rig, **answer, scenario_note=" ".join(sounder.notes), values=values)
            yield row | _measurements(snapshot, sounder.fused(independent)), snapshot
    progress("Sounding", snapshots, snapshots)


def _measurements(snapshot: ClassifiedSounding, fused: Prediction) -> Row:
    numbers = snapshot.features | {name: getattr(snapshot, name) for name in _LINK}
    numbers |= {f"p_{name}": value for name, value in snapshot.probabilities.items()}
    if snapshot.arriving:
        numbers |= {name: float(getattr(snapshot.arriving, name)[0]) for name in _DIRECTION}
    if fused.label != UNKNOWN:
        numbers["fused_probability"] = fused.probabilities[fused.label]
    rounded = {name: round(value, 6) for name, value in numbers.items()}
    return {"predicted": snapshot.label, "fused": fused.label, **rounded}


def _profile_rows(snapshot: ClassifiedSounding, bandwidth_hz: float) -> list[Row]:
    taps = zip((TONE_INDICES * 1e9 / bandwidth_hz).round(6), snapshot.delay_profile_db.round(6), strict=True)
    return [{"delay_ns": delay_ns, "power_db": power_db} for delay_ns, power_db in taps]


def _arriving_rows(arriving: ArrivingPower) -> list[Row]:
    columns = asdict(arriving)
    return [dict(zip(columns, wave, strict=True)) for wave in np.column_stack(list(columns.values())).round(2).tolist()]


def _describe(sounder: Sounder) -> dict[str, Any]:
    """With the settings, this makes a `SoundingRecord`."""
    answers = {"features": sounder.features, "classes": sounder.classifier.classes, "notes": sounder.notes}
    return {**answers, **_pattern_shown(sounder), "rig": sounder.rig.describe()}


def _pattern_shown(sounder: Sounder) -> dict[str, str]:
    pattern = sounder.sounded_pattern()
    return {"pattern_hex": "" if pattern is None else sounder.rig.panel.layout.pattern_to_hex(pattern)}
