"""Opens each stored example, and gives all that was read from it as plain values.

The release ran these readers once, into `expected/`. When a reader moves or a field is renamed, follow it here, so that
the same values come out under the same names.
"""

import dataclasses
import hashlib
import math
from datetime import datetime
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

import testbed
from calibration.profile import load_profile
from testbed.apps.calibrate.record import CalibrationRecord, TwinRecord
from testbed.apps.reproduce import autoencoder_record, scenario_record
from testbed.experiments.job import load_job
from testbed.experiments.symbols import read_symbols
from testbed.learn.finetune.storage import load_finetuning
from testbed.learn.links.report import LinkTrainingRecord
from testbed.learn.scenario import training_record
from testbed.learn.scenario.sound_folder import SoundingRecord, load_sounding
from testbed.phy.models.storage import read_arrays
from testbed.rig.live.feed import Address
from testbed.store.run_folder import RunFolder
from testbed.store.tables import read_table
from testbed.surface.search.compare import load_comparison

LONGEST_SPELT_OUT = 600
"""A part whose JSON would be longer than this, and which holds only numbers, is given by its hash."""


def plain(value):
    if isinstance(value, msgspec.Struct):
        return plain(msgspec.structs.asdict(value))
    if dataclasses.is_dataclass(value):
        return plain({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    if isinstance(value, pd.DataFrame):
        return plain(value.to_dict("list"))
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return _summarised(value)
    if isinstance(value, list | tuple):
        items = [plain(item) for item in value]
        is_long = len(msgspec.json.encode(items)) > LONGEST_SPELT_OUT
        return _summarised(np.array(items, float)) if is_long and _holds_only_numbers(items) else items
    if isinstance(value, np.generic):
        return plain(value.item())
    if isinstance(value, complex | datetime) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    return value


def _holds_only_numbers(items):
    rows = items if all(isinstance(item, list) for item in items) else [items]
    return len(set(map(len, rows))) == 1 and all(isinstance(cell, int | float) for row in rows for cell in row)


def _summarised(array):
    return f"{array.dtype} {array.shape} {hashlib.sha256(np.ascontiguousarray(array).tobytes()).hexdigest()[:16]}"


def stored_record(folder, record_type):
    """The release kept the versions in each record."""
    read = RunFolder.read(folder)
    return plain(read.record(record_type)) | {"versions": read.starts[0].versions}


def rig_file(path):
    table = testbed.load_rig(path).to_table()
    if "profile" in table:
        table["profile"] = Path(table["profile"]).relative_to(path.parent).as_posix()
    return table


def experiment_file(path):
    job, plan = load_job(path)
    return {"experiment": job.experiment, "axes": plan.axes, "points": len(plan), "inputs": sorted(job.inputs.items)}


def table(path):
    read = read_table(path)
    return {name: read.numbers([name]) if read.holds_numbers(name) else read.texts(name) for name in read.names}


def link_model(folder):
    """Its answers over the I/Q plane show that the compiled decoder still means the same."""
    model = testbed.load_model(folder)
    symbols = np.exp(1j * np.arange(300 * model.uses) ** 2) * np.linspace(0.2, 1.6, 300 * model.uses)
    return {"model": model, "digest": model.digest, "decoded": model.decode(symbols)}


def trained_model(folder):
    training = stored_record(folder, LinkTrainingRecord)
    return link_model(folder) | {"training": training | {"settings": RunFolder.read(folder).settings}}


def finetuned_model(folder):
    finetuning = plain(load_finetuning(folder))
    for link in finetuning["contenders"].values():
        link["drive_search"] = link.pop("shortfall_by_gain")  # its name in release 0.1.0
    return link_model(folder) | {"finetuning": finetuning}


def probe_selector(folder):
    selector = testbed.load_selector(folder)
    powers = 1.1 + np.sin(np.arange(20 * len(selector.probes)) ** 2).reshape(20, -1)
    return {"selector": selector, "digest": selector.digest, "chosen": [selector.choose(row) for row in powers]}


def autoencoder_paper(folder):
    selector = testbed.load_selector(folder / "selector")
    return {
        "record": stored_record(folder, autoencoder_record.AutoencoderRecord),
        "history": read_arrays(folder / "training.safetensors"),
        "link": link_model(folder / "link"),
        "selector": selector,
        "chosen": selector.choose(np.exp(1j * np.arange(32))),
    }


def scenario_paper(folder):
    record = stored_record(folder, scenario_record.PaperRecord)
    return {"record": record, "rows": read_arrays(folder / "rows.safetensors")}


def classifier(folder):
    model = testbed.load_classifier(folder)
    rows = read_table(folder.parent / "scenes.csv").numbers(model.features)
    predictions = model.predict_rows(rows)
    return {
        "model": model,
        "training": stored_record(folder, training_record.TrainingRecord),
        "labels": predictions.labels.tolist(),
        "probabilities": predictions.probabilities.round(4),
    }


def sounding(folder):
    return plain(load_sounding(folder)) | {"record": stored_record(folder, SoundingRecord)}


def search(folder):
    return _search(testbed.load_search(folder))


def _search(result):
    fields = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    readings = {
        "patterns": np.array([reading.pattern for reading in result.readings]),
        "powers": np.array([reading.power for reading in result.readings]),
        "stages": " ".join(reading.stage for reading in result.readings),
        "faults": ",".join(reading.fault for reading in result.readings),
    }
    return fields | {"readings": readings}


def comparison(folder):
    return [_search(result) for result in load_comparison(folder).results]


def calibration(folder):
    profile = load_profile(folder / "profile.json")
    record = stored_record(folder, CalibrationRecord)
    return {"profile": profile, "corrections": profile.corrections(), "record": record}


def twin(folder):
    rigs = {name: rig_file(folder / name) for name in ("twin.toml", "twin-corrected.toml")}
    return {"record": stored_record(folder, TwinRecord), **rigs}


def run(folder):
    read = testbed.load_run(folder)
    return {
        "record": read.record,
        "results": read.results,
        "faults": read.faults,
        "choices": read.choices,
        "missing_points": read.missing_points,
        "symbols": {scheme: read_symbols(folder, scheme) for scheme in read.record.axes.get("scheme", ())},
        "experiment.toml": experiment_file(folder / "experiment.toml"),
        "rig.toml": rig_file(folder / "rig.toml"),
        "live": Address.read(folder),
    }


def recordings(folder):
    read = {}
    for path in sorted(folder.glob("*.sigmf-meta")):
        with testbed.ReplayReceiver(path) as receiver:
            read[path.name] = {
                "fields": receiver.fields,
                "segments": receiver.segments,
                "settings": receiver.settings(),
                "info": receiver.info(),
                "iq": receiver.capture(receiver.samples).iq,
            }
    return read


def overlaid_runs(folder):
    return RunFolder.read(folder, "report").settings


READERS = {
    "poor-radios.toml": rig_file,
    "poor-radios-corrected.toml": rig_file,
    "small-panel.toml": rig_file,
    "hardware.toml": rig_file,
    "nodes.toml": rig_file,
    "errors.toml": experiment_file,
    "power.toml": experiment_file,
    "scenario.toml": experiment_file,
    "recorded.toml": experiment_file,
    "scenes.csv": table,
    "links.csv": table,
    "trained-model": trained_model,
    "traced-model": link_model,
    "finetuned-model": finetuned_model,
    "selector": probe_selector,
    "classifier": classifier,
    "sounding": sounding,
    "killed-sounding": sounding,
    "search": search,
    "corrected-search": search,
    "killed-search": search,
    "comparison": comparison,
    "calibration": calibration,
    "cable-calibration": calibration,
    "twin": twin,
    "killed-errors-run": run,
    "killed-power-run": run,
    "killed-scenario-run": run,
    "recorded-run": run,
    "recorded-run/recordings": recordings,
    "overlay": overlaid_runs,
    "autoencoder-paper": autoencoder_paper,
    "scenario-paper": scenario_paper,
}


def read_back(root, name):
    return plain(READERS[name](root / name))


def expected_file(root, name):
    return root / "expected" / f"{name.replace('/', '-')}.json"
