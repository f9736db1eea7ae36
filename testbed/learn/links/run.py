"""Trains a model into a folder, with its counted error rates and their report."""

from pathlib import Path
from typing import Any

from testbed.learn.links.assessment import Assessment, assess
from testbed.learn.links.curves import curve_rows
from testbed.learn.links.impairments import Impairments
from testbed.learn.links.report import LinkTrainingRecord, write_training_report
from testbed.learn.links.training import train_model
from testbed.phy.codes import Code
from testbed.phy.models.link_model import LinkModel
from testbed.phy.modem.coding import code_name, load_optional_code
from testbed.rig.live.publishing import publishing
from testbed.store.progress import Progress, no_progress
from testbed.store.run_folder import RunFolder

CURVE_FILE = "error_rates.csv"
PACKET_CURVES_FILE = "packet_error_rates.csv"


def train_into_folder(
    out: str | Path | None,
    bits: int,
    uses: int = 1,
    seed: int = 0,
    *,
    channel: Impairments | None = None,
    code: str | Code | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> tuple[LinkModel, Assessment, Path]:
    """`train_model`, which takes the `options`. Also returns the model's assessment and its report's path."""
    settings = {"bits": bits, "uses": uses, "seed": seed, "channel": channel, **options}
    code = load_optional_code(code)
    if code is not None:
        settings["code"] = code_name(code)
    with (
        RunFolder.open(out, "train", settings, name=f"learned-{bits}x{uses}", parent="models") as folder,
        publishing(folder, "Training a link", progress) as progress,
    ):
        if folder.get("digest"):  # an earlier start was stopped while it counted errors
            model = LinkModel.from_folder(folder.path)
        else:
            model = train_model(bits, uses, seed, channel=channel, code=code, progress=progress, **options)
            folder.keep(model.save)
            folder.save({"digest": model.digest})
        assessment = assess(model, seed, channel.distort if channel else None, progress, code)
        folder.write_table(CURVE_FILE, curve_rows([assessment.curve]))
        if assessment.coded:
            folder.write_table(PACKET_CURVES_FILE, assessment.coded.rows())
        folder.finish(LinkTrainingRecord(seed, model.digest, assessment))
    return model, assessment, write_training_report(folder.path)
