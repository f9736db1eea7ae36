"""The folder that fine-tuning leaves: the model to use, with the evidence for it."""

from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from testbed.learn.finetune.result import Contender, FinetuneSettings, Finetuning, Role, Round
from testbed.measure.tally import Tally
from testbed.phy.models import LinkModel
from testbed.phy.models.storage import Arrays, array_bytes, read_arrays
from testbed.store.rows import RESULTS_FILE
from testbed.store.run_folder import RunFolder

RECEIVED_FILE = "received.safetensors"
LINKS_FOLDER = "links"


class _Link(msgspec.Struct):
    label: str
    tx_gain_db: float
    rx_gain_db: float
    shortfall_by_gain: list[tuple[float, float]] = msgspec.field(name="drive_search")
    """Its stored name is that of release 0.1.0."""
    tally: Tally
    frame_information: list[float] = []


class _FinetuningRecord(msgspec.Struct):
    verdict: str
    settings: FinetuneSettings
    rig: dict[str, Any]
    interrupted: bool
    links: dict[Role, _Link]
    history: list[Round]


def save_finetuning(result: Finetuning, folder: str | Path) -> Path:
    """Make `folder`, which must be new or empty, the kept model's. Every link's model goes in `links/`."""
    with open_finetuning(folder, result.settings, start=result.contenders["start"].model.digest) as opened:
        finish_finetuning(result, opened)
    return opened.path


def open_finetuning(
    out: str | Path | None, settings: FinetuneSettings, **choices: Any
) -> AbstractContextManager[RunFolder]:
    """`choices` are what else decides the result, such as the starting model."""
    return RunFolder.open(out, "finetune", asdict(settings) | choices, name="finetuned", parent="models")


def finish_finetuning(result: Finetuning, folder: RunFolder) -> None:
    """An interrupted fine-tuning is finished too: it cannot go on, and its models must not be overwritten."""
    folder.keep(result.model.save)
    links = {}
    for role, entry in result.contenders.items():
        folder.keep(entry.model.save, f"{LINKS_FOLDER}/{role}")
        links[role] = _Link(
            entry.label,
            entry.tx_gain_db,
            entry.rx_gain_db,
            [*entry.shortfall_by_gain.items()],
            entry.tally,
            entry.frame_information,
        )
    received: Arrays = {role: entry.received.view(np.float32) for role, entry in result.contenders.items()}
    folder.write(RECEIVED_FILE, array_bytes(received))
    if rows := [{"link": role, **row} for role, row in result.rows().items()]:
        folder.write_table(RESULTS_FILE, rows)
    folder.finish(
        _FinetuningRecord(result.verdict, result.settings, result.rig, result.interrupted, links, result.history)
    )


def load_finetuning(folder: str | Path) -> Finetuning:
    """What `save_finetuning` saved."""
    folder = Path(folder)
    record, received = RunFolder.read(folder, "finetune").record(_FinetuningRecord), read_arrays(folder / RECEIVED_FILE)
    contenders = {}
    for role, link in record.links.items():
        model, symbols = LinkModel.from_folder(folder / LINKS_FOLDER / role), received[role].view(np.complex64)
        contenders[role] = Contender(
            link.label,
            model,
            link.tx_gain_db,
            link.rx_gain_db,
            dict(link.shortfall_by_gain),
            link.tally,
            symbols,
            link.frame_information,
        )
    kept_digest = LinkModel.from_folder(folder).digest
    kept = next((role for role, entry in contenders.items() if entry.model.digest == kept_digest), None)
    return Finetuning(contenders, record.rig, record.settings, record.history, record.interrupted, kept)
