"""Trains a model into a folder, with its counted error rates and their report."""

from pathlib import Path
from typing import Any

from testbed.learn.links.assessment import Assessment, assess
from testbed.learn.links.curves import write_curves
from testbed.learn.links.impairments import Impairments
from testbed.learn.links.report import RECORD_FILE, TRAINING_FORMAT, TrainingRecord, write_training_report
from testbed.learn.links.training import train_model
from testbed.phy.models.link_model import LinkModel
from testbed.store.folders import output_folder, write_atomically
from testbed.store.progress import Progress, no_progress
from testbed.store.versions import versions

CURVE_FILE = "error_rates.csv"


def train_into_folder(
    out: str | Path | None,
    bits: int,
    uses: int = 1,
    seed: int = 0,
    *,
    channel: Impairments | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> tuple[LinkModel, Assessment, Path]:
    """`train_model`, which takes the `options`. Also returns the model's assessment and its report's path."""
    with output_folder(out, f"learned-{bits}x{uses}", parent="models") as folder:
        model = train_model(bits, uses, seed, channel=channel, progress=progress, **options)
        model.save(folder)
    assessment = assess(model, seed, channel.distort if channel else None, progress)
    record = TrainingRecord(seed, model.record, versions(), model.digest, assessment)
    write_atomically(folder / RECORD_FILE, TRAINING_FORMAT.encode(record))
    write_curves(folder / CURVE_FILE, [assessment.curve])
    return model, assessment, write_training_report(folder)
