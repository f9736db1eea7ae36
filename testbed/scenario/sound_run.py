"""`scenario sound`: a series of snapshots, kept in a run folder and, with a label, in a table to train on."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from firmware_interface.errors import InputError, MeasurementError
from testbed.folders import check_unused, new_folder, write_atomically
from testbed.progress import Progress, no_progress
from testbed.rig import Rig
from testbed.scenario.classifier import UNKNOWN, Prediction
from testbed.scenario.live import Model, Sounder
from testbed.scenario.node import Snapshot
from testbed.scenario.sound_report import write_sound_report
from testbed.tables import csv_text

MAX_SNAPSHOTS = 100_000
MAX_INTERVAL_S = 86_400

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
    on_change: Callable[[float, Prediction], None] = lambda time_s, fused: None,
) -> dict[str, Any]:
    """Sound every `interval_s`. Each snapshot reaches the disk at once, so an interrupted run keeps what it took."""
    if not (1 <= snapshots <= MAX_SNAPSHOTS and 0 <= interval_s <= MAX_INTERVAL_S):
        raise InputError(
            f"cannot take {snapshots} snapshots {interval_s:g} s apart: "
            f"give 1 to {MAX_SNAPSHOTS}, and 0 to {MAX_INTERVAL_S} s"
        )
    if (record is not None or label is not None) and (label or "").strip().casefold() in ("", UNKNOWN):
        raise InputError(f'recording needs a class name other than "{UNKNOWN}": give one with --label')
    if out is not None:
        check_unused(out)
    progress("Preparing the model", 0, 1)
    sounder = Sounder(rig, model, bandwidth_hz, window)
    progress("Preparing the model", 1, 1)
    recorded = [*sounder.features, "snr_db", "label", "site"]
    if record is not None:
        _check_record(record, recorded)
    # One run is one site, so that training never has its near copies on both sides of a split.
    labelled = {} if label is None else {"label": label.strip(), "site": f"site {datetime.now().isoformat()}"}

    rows: list[Row] = []
    changes: list[Row] = []
    with sounder:
        folder = new_folder(out, "sound")
        settings = {"snapshots": snapshots, "interval_s": interval_s, "window": window, "seed": seed}
        _write_settings(folder, rig, sounder, settings)
        probabilities = [f"p_{name}" for name in sounder.classifier.classes]
        columns = ["snapshot", "time_s", "predicted", "fused", *sounder.features, *_LINK, *probabilities, *labelled]
        started_s = rig.clock.now_s()
        for index in range(snapshots):
            progress("Sounding", index, snapshots)
            rig.clock.sleep(max(started_s + index * interval_s - rig.clock.now_s(), 0))
            rig.begin_point(seed * MAX_SNAPSHOTS + index, rig.clock.now_s())
            row: Row = {"snapshot": index, "time_s": round(rig.clock.now_s() - started_s, 6), **labelled}
            try:
                snapshot, fused = sounder.snapshot(), sounder.fused()
            except MeasurementError:  # a fade costs one snapshot; only a link that was never there ends the run
                if not rows and index + 1 == min(snapshots, _OPENING_ATTEMPTS):
                    raise
            else:
                row |= _measurements(snapshot, fused)
                rows.append(row)
                if record is not None:
                    _append(record, recorded, row)
                if not changes or changes[-1]["scenario"] != fused.label:
                    changes.append({"time_s": row["time_s"], "scenario": fused.label})
                    on_change(row["time_s"], fused)
            _append(folder / "results.csv", columns, row)
        progress("Sounding", snapshots, snapshots)

    summary = {
        "folder": folder,
        "backend": rig.backend,
        "snapshots": snapshots,
        "lost": snapshots - len(rows),
        "bandwidth_hz": sounder.bandwidth_hz,
        "predicted": fused.label,
        "probabilities": fused.probabilities,
        "counts": dict(Counter(row["predicted"] for row in rows)),
        "changes": changes,
        "features": {name: float(np.median([row[name] for row in rows])) for name in sounder.features},
        "snr_db": float(np.median([row["snr_db"] for row in rows])),
        "notes": sounder.notes,
    }
    write_sound_report(folder, describe_sounding(summary), rows, snapshot, sounder.bandwidth_hz)
    return summary


def describe_sounding(summary: Mapping[str, Any]) -> list[str]:
    """The summary of `sound_rig`, in sentences."""
    answer = summary["predicted"]
    probability = "" if answer == UNKNOWN else f" (probability {summary['probabilities'][answer]:.2f})"
    medians = {**summary["features"], "snr_db": summary["snr_db"]}
    return [
        f"The channel is {answer}{probability}. Devices: {summary['backend']}.",
        f"Snapshots over {summary['bandwidth_hz'] / 1e6:.4g} MHz: "
        + ", ".join(f"{name} {count}" for name, count in summary["counts"].items())
        + (f"; {summary['lost']} lost to a weak or unsteady signal." if summary["lost"] else "."),
        "Medians: " + ", ".join(f"{name} {value:.1f}" for name, value in medians.items()) + ".",
        *summary["notes"],
    ]


def _measurements(snapshot: Snapshot, fused: Prediction) -> Row:
    probabilities = {f"p_{name}": value for name, value in snapshot.probabilities.items()}
    numbers = snapshot.features | {name: getattr(snapshot, name) for name in _LINK} | probabilities
    return {"predicted": snapshot.label, "fused": fused.label} | {
        name: round(value, 6) for name, value in numbers.items()
    }


def _check_record(path: Path, columns: Sequence[str]) -> None:
    """Rows are added only under the very header that they would have started."""
    content = path.read_bytes().decode("utf-8-sig", "replace") if path.exists() else ""
    if content and content.splitlines()[0] != ",".join(columns):
        raise InputError(
            f"{path} does not start with this rig's header, {','.join(columns)}: record to another file, or sound "
            "with the bandwidth and the level reference that it was made with"
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:  # also finds a read-only file before anything is sent
        file.write("\n" if content and not content.endswith("\n") else "")


def _append(path: Path, columns: Sequence[str], row: Row) -> None:
    cells = [row.get(name, "") for name in columns]
    with path.open("ab") as file:
        file.write(csv_text([cells] if file.tell() else [columns, cells]).encode())


def _write_settings(folder: Path, rig: Rig, sounder: Sounder, settings: Row) -> None:
    record = {
        "version": 1,
        "ris_testbed": version("ris-testbed"),
        **settings,
        "bandwidth_hz": sounder.bandwidth_hz,
        "model_sha256": sounder.classifier.digest,
        "rig": rig.describe(),
    }
    write_atomically(folder / "settings.json", msgspec.json.format(msgspec.json.encode(record)))
