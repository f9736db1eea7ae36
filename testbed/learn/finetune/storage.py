"""The folder that fine-tuning leaves: the model to use, with the evidence for it."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from firmware_interface.json_format import JsonFormat
from testbed.learn.finetune.result import Contender, Finetuning, Role, Round, Settings
from testbed.measure.trains import Tally
from testbed.phy.models import LinkModel
from testbed.phy.models.storage import read_arrays, write_arrays
from testbed.store.folders import write_atomically
from testbed.store.tables import write_rows
from testbed.store.versions import versions

RECORD_FILE, COUNTS_FILE, RECEIVED_FILE = "finetune.json", "results.csv", "received.safetensors"
LINKS_FOLDER = "links"


class _Link(msgspec.Struct):
    label: str
    tx_gain_db: float
    rx_gain_db: float
    drive_search: list[tuple[float, float]]
    tally: Tally


class _Record(msgspec.Struct):
    verdict: str
    settings: Settings
    versions: dict[str, str]
    rig: dict[str, Any]
    interrupted: bool
    links: dict[Role, _Link]
    history: list[Round]


_FORMAT = JsonFormat("fine-tuning record", 1, _Record)


def save_finetuning(result: Finetuning, folder: str | Path) -> Path:
    """Make `folder`, which must be new or empty, the kept model's. Every link's model goes in `links/`."""
    folder = result.model.save(folder)
    links = {}
    for role, entry in result.contenders.items():
        entry.model.save(folder / LINKS_FOLDER / role)
        links[role] = _Link(entry.label, entry.tx_gain_db, entry.rx_gain_db, [*entry.drive_search.items()], entry.tally)
    write_arrays(
        folder / RECEIVED_FILE, {role: entry.received.view(np.float32) for role, entry in result.contenders.items()}
    )
    if rows := [{"link": role, **row} for role, row in result.rows().items()]:
        write_rows(folder / COUNTS_FILE, rows)
    record = _Record(result.verdict, result.settings, versions(), result.rig, result.interrupted, links, result.history)
    write_atomically(folder / RECORD_FILE, _FORMAT.encode(record))
    return folder


def load_finetuning(folder: str | Path) -> Finetuning:
    """What `save_finetuning` saved."""
    folder = Path(folder)
    record, received = _FORMAT.read(folder / RECORD_FILE), read_arrays(folder / RECEIVED_FILE)
    contenders = {}
    for role, link in record.links.items():
        model, symbols = LinkModel.from_folder(folder / LINKS_FOLDER / role), received[role].view(np.complex64)
        contenders[role] = Contender(
            link.label, model, link.tx_gain_db, link.rx_gain_db, dict(link.drive_search), link.tally, symbols
        )
    kept_digest = LinkModel.from_folder(folder).digest
    kept = next((role for role, entry in contenders.items() if entry.model.digest == kept_digest), None)
    return Finetuning(contenders, record.rig, record.settings, record.history, record.interrupted, kept)
