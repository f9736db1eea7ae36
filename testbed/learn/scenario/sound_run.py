"""`scenario sound`: a series of snapshots, kept in a folder and, with a label, in a table to train on."""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from firmware_interface.errors import InputError, MeasurementError, check_whole_number
from firmware_interface.layout import pattern_to_hex
from firmware_interface.settings import Range
from testbed.learn.scenario.classifier import UNKNOWN, Prediction
from testbed.learn.scenario.columns import PATTERN_COLUMN, label_key
from testbed.learn.scenario.live import Model, Sounder
from testbed.learn.scenario.node import Snapshot
from testbed.learn.scenario.panel_pattern import drawn_pattern
from testbed.learn.scenario.recording import prepare_table, site_name
from testbed.learn.scenario.sound_folder import PROFILE_FILE, RECORD_FILE, RECORD_FORMAT, RESULTS_FILE, SoundingRecord
from testbed.measure.sounding.tones import TONE_INDICES
from testbed.rig import Rig
from testbed.store.folders import output_folder, write_atomically
from testbed.store.progress import Progress, no_progress
from testbed.store.tables import append_rows, write_table
from testbed.store.versions import versions

MAX_SNAPSHOTS = 100_000
INTERVAL_S = Range(0, 86_400)

_OPENING_ATTEMPTS = 5
_LINK = ("snr_db", "cfo_hz", "clock_offset_ppm", "rx_gain_db")

Row = dict[str, Any]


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
) -> Path:
    """Sound every `interval_s`, and return the folder. Snapshots are saved at once: an interruption loses none."""
    _check_request(snapshots, interval_s, label, record)
    with output_folder(out, "sound") as folder:
        progress("Preparing the model", 0, 1)
        sounder = Sounder(rig, model, bandwidth_hz, window)
        progress("Preparing the model", 1, 1)
        recorded = [*sounder.features, "frequency_hz", "label", "site", PATTERN_COLUMN]
        if record is not None:
            _keep_to_table(rig, sounder, record, prepare_table(record, recorded))
        carrier = {"frequency_hz": rig.rx.settings().frequency_hz}
        answers = ["predicted", "fused", "fused_probability"]
        probabilities = [f"p_{name}" for name in sounder.classifier.classes]
        columns = ["snapshot", "time_s", *answers, *sounder.features, *_LINK, *probabilities]

        with sounder:
            series = _series(rig, sounder, snapshots, interval_s, seed, progress)
            opening = []
            for row, last in series:  # nothing is saved of a link that was never there
                opening.append((row, last))
                if last:
                    break
            labelled = {}
            if label is not None and last:
                labelled = {"label": label.strip(), "site": site_name(record, label.strip(), last.features)}
                labelled[PATTERN_COLUMN] = sounder.sent_pattern_hex()
            _save_record(folder, rig, sounder, snapshots, interval_s, window, seed)
            answer = None
            try:
                for row, snapshot in chain(opening, series):
                    _append(folder / RESULTS_FILE, [*columns, *labelled], row | labelled)
                    if snapshot is None:
                        continue
                    last = snapshot
                    if record is not None:
                        _append(record, recorded, row | carrier | labelled)
                    if row["fused"] != answer:
                        on_change(row["time_s"], answer := row["fused"])
            except KeyboardInterrupt as interrupt:
                interrupt.add_note(f"The snapshots so far are kept. For their report: ris-testbed report {folder}")
                raise
            finally:
                if last:
                    delays_ns = TONE_INDICES * 1e9 / sounder.bandwidth_hz
                    write_table(folder / PROFILE_FILE, {"delay_ns": delays_ns, "power_db": last.delay_profile_db})
    from testbed.learn.scenario.sound_report import write_sound_report  # matplotlib would delay the first answer

    write_sound_report(folder)
    return folder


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


def _series(
    rig: Rig, sounder: Sounder, snapshots: int, interval_s: float, seed: int, progress: Progress
) -> Iterator[tuple[Row, Snapshot | None]]:
    """A fade costs one snapshot, which comes as None. Only a link that was never there ends the series."""
    started_s, heard = rig.clock.now_s(), False
    for index in range(snapshots):
        progress("Sounding", index, snapshots)
        rig.clock.sleep(max(started_s + index * interval_s - rig.clock.now_s(), 0))
        rig.begin_point(seed * MAX_SNAPSHOTS + index, rig.clock.now_s())
        row = {"snapshot": index, "time_s": round(rig.clock.now_s() - started_s, 6)}
        try:
            snapshot, heard = sounder.snapshot(), True
        except MeasurementError:
            if not heard and index + 1 == min(snapshots, _OPENING_ATTEMPTS):
                raise
            yield row, None
        else:
            yield row | _measurements(snapshot, sounder.fused()), snapshot
    progress("Sounding", snapshots, snapshots)


def _append(path: Path, columns: list[str], row: Row) -> None:
    append_rows(path, columns, [[row.get(name, "") for name in columns]])


def _measurements(snapshot: Snapshot, fused: Prediction) -> Row:
    numbers = snapshot.features | {name: getattr(snapshot, name) for name in _LINK}
    numbers |= {f"p_{name}": value for name, value in snapshot.probabilities.items()}
    if fused.label != UNKNOWN:
        numbers["fused_probability"] = fused.probabilities[fused.label]
    rounded = {name: round(value, 6) for name, value in numbers.items()}
    return {"predicted": snapshot.label, "fused": fused.label, **rounded}


def _save_record(
    folder: Path, rig: Rig, sounder: Sounder, snapshots: int, interval_s: float, window: int, seed: int
) -> None:
    record = SoundingRecord(
        snapshots=snapshots,
        interval_s=interval_s,
        window=window,
        bandwidth_hz=sounder.bandwidth_hz,
        seed=seed,
        features=sounder.features,
        classes=sounder.classifier.classes,
        model_sha256=sounder.classifier.digest,
        notes=sounder.notes,
        pattern_hex=pattern_to_hex(sounder.sounded_pattern()),
        rig=rig.describe(),
        versions=versions(),
    )
    write_atomically(folder / RECORD_FILE, RECORD_FORMAT.encode(record))
