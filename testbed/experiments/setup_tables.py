"""The part of a run's report that says what made it: the devices, the settings and the user's own code."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from testbed.experiments.figures.labels import run_label
from testbed.experiments.results import RunResults
from testbed.experiments.settings import Experiment
from testbed.rig.released_panel import recorded_rig
from testbed.store.marker import MARKER_FILE
from testbed.store.own_code import CODE_FOLDER
from testbed.store.reports.page import Source, Table
from testbed.store.run_folder import flattened

MAX_SOURCE_CHARACTERS = 100_000
MAX_LISTED_PATTERNS = 12
CHOSEN_SETTINGS = ("backend", "experiment.", "rig.", "code.", "digests.")
"""The other keys, such as serial numbers, mostly follow from these."""

_KINDS = {"tx": "transmitter", "rx": "receiver", "panel": "panel"}
_NAMED_KINDS = {"transmitters": "transmitter", "receivers": "receiver", "instruments": "instrument"}


def devices_table(run: RunResults, runs: Sequence[RunResults]) -> Table:
    rig, rows = run.record.rig, []
    stated = {name: (kind, rig["settings"].get(name) or {}) for name, kind in _KINDS.items()}
    for table, kind in _NAMED_KINDS.items():
        stated |= {name: (kind, keys) for name, keys in rig["settings"].get(table, {}).items()}
    for name, info in rig["devices"].items():
        kind, keys = stated.get(name, ("", {}))
        details = _panel_details(rig["layout"]) if kind == "panel" else _radio_details(keys)
        rows.append((name, kind, info["model"], info["serial"], info["backend"], ", ".join(details)))
    return Table(("Device", "Kind", "Model", "Serial", "Backend", "Details"), rows, run_label(run, runs))


def _panel_details(layout: dict[str, Any]) -> Iterator[str]:
    yield f"{layout['rows']} × {layout['columns']} elements of {layout.get('states', 2)} states"
    if tiles := layout.get("tiles"):
        yield f"{len(tiles)} tiles"


def _radio_details(keys: dict[str, Any]) -> Iterator[str]:
    if position_m := keys.get("position_m"):
        yield f"at ({', '.join(f'{each:g}' for each in position_m)}) m"
    if isinstance(converter := keys.get("converter"), dict):
        yield f"converter with its LO at {converter['lo_hz'] / 1e9:.10g} GHz"
        yield f"{converter.get('sideband', 'upper')} sideband"


def setup_table(runs: Sequence[RunResults], is_shown: Callable[[str], bool]) -> Table:
    setups = [dict(flattened(_setup(run))) for run in runs]
    keys = [key for key in dict.fromkeys(key for setup in setups for key in setup) if is_shown(key)]
    rows = [[key, *(str(setup.get(key, "")) for setup in setups)] for key in keys]
    return Table(["Setting", *(run_label(run, runs) or "Value" for run in runs)], rows)


def differences_table(runs: Sequence[RunResults]) -> Table:
    """Every setting in which the runs differ. Their times, titles and sources change no result."""
    table = setup_table(runs, lambda key: not key.startswith(("started", "resumed", "sources.", "experiment.title")))
    rows = [[key, *(value or "not set" for value in values)] for key, *values in table.rows if len(set(values)) > 1]
    rows.sort(key=lambda row: not str(row[0]).startswith(CHOSEN_SETTINGS))
    return Table(table.header, rows)


def _setup(run: RunResults) -> dict[str, Any]:
    record, rig = run.record, dict(run.record.rig)
    starts = {
        ("started" if not number else f"resumed {number}"): start.at for number, start in enumerate(record.starts)
    }
    packages = dict.fromkeys(name for start in record.starts for name in start.versions)
    versions = {
        name: ", then ".join(dict.fromkeys(s.versions.get(name, "none") for s in record.starts)) for name in packages
    }
    labels = dict.fromkeys(label for start in record.starts for label in start.code)
    code = {
        label: ", then ".join(dict.fromkeys(s.code[label].digest for s in record.starts if label in s.code))
        for label in labels
    }
    settings, experiment = rig.pop("settings"), record.experiment
    if record.starts and record.starts[-1].is_of_first_release:
        # Otherwise every key that is newer than the run would count as a difference from a run of today.
        settings = recorded_rig(settings).to_table()
        experiment = Experiment.from_table(experiment, MARKER_FILE).to_table()
        settings, experiment = msgspec.json.decode(msgspec.json.encode([settings, experiment]))
    return {
        **rig,
        "rig": settings,
        # --rig may have replaced the rig that the experiment names.
        "experiment": {key: value for key, value in experiment.items() if key != "rig"},
        "versions": versions,
        **starts,
        "digests": record.input_digests,
        "sources": record.input_sources,
        "code": code,
        "patterns": _patterns_used(run),
    }


def _patterns_used(run: RunResults) -> dict[str, str]:
    """In hex, as first used. One name, such as `search`, may stand for another pattern in each run."""
    if not {"pattern", "pattern_hex"} <= set(run.results):
        return {}
    used = run.results.dropna(subset="pattern_hex").drop_duplicates("pattern").head(MAX_LISTED_PATTERNS)
    return dict(zip(used["pattern"], used["pattern_hex"], strict=True))


def source_blocks(run: RunResults, runs: Sequence[RunResults]) -> Iterator[Source | str]:
    """Each version of each file of the user's that the folder keeps, as text."""
    uses: dict[tuple[str, str], dict[str, None]] = {}
    kept = {folder.name: sorted(folder.rglob("*.py")) for folder in (run.folder / CODE_FOLDER).glob("*")}
    seen: set[tuple[str, str]] = set()
    for start in run.record.starts:
        for label, code in start.code.items():
            if (label, code.digest) in seen:
                continue
            is_changed = any(label == other for other, _ in seen)
            seen.add((label, code.digest))
            use = f"{label}, after the first {start.finished_points} points" if is_changed else label
            if not kept.get(code.version):
                yield f"The folder no longer holds the source of {use}."
            for path in kept.get(code.version, ()):
                uses.setdefault((path.name, path.read_text("utf-8", errors="replace")), {})[use] = None
    for (name, text), labels in uses.items():
        cut = f" It is cut short here, and whole in {CODE_FOLDER}/." if len(text) > MAX_SOURCE_CHARACTERS else ""
        yield Source(text[:MAX_SOURCE_CHARACTERS], f"{name}, for {'; '.join(labels)}.{cut} {run_label(run, runs)}")
