"""Patterns in files: users' own, and the copies that a run keeps."""

import re
from pathlib import Path

import msgspec
import numpy as np

from firmware_interface.errors import InputError
from firmware_interface.json_format import JsonFormat
from firmware_interface.layout import MAX_ELEMENTS, PanelLayout, Pattern
from testbed.phy.models.storage import DESCRIPTION_FILE
from testbed.rig.found_pattern import FoundPattern, Origin, origin_of, recorded_wiring
from testbed.store.folders import write_atomically
from testbed.store.marker import MARKER_FILE
from testbed.store.run_record import INPUTS_FOLDER, RunRecord
from testbed.store.tables import csv_text
from testbed.surface.selector import ProbeSelector

_COMMENT = re.compile(r"#(?!(ref|n/a|div/0|value|name|num|null)\b).*")  # the others are a spreadsheet's errors
_STATE = re.compile(r"[01](\.0*)?(e[+-]0+)?")
ORIGIN_SUFFIX = ".origin.json"
_ORIGIN_FORMAT = JsonFormat("pattern origin", 1, Origin)


def load_pattern_source(path: Path) -> Pattern | ProbeSelector:
    """A pattern's file, or the folder of a selector or of a search."""
    if path.is_file():
        pattern, origin = read_pattern_file(path), _origin_of_file(path)
        return pattern if origin is None else FoundPattern.of(pattern, origin)
    if (path / DESCRIPTION_FILE).exists():
        return ProbeSelector.load(path)
    from testbed.surface.search import load_search

    return load_search(path).pattern


def keep_pattern_file(path: Path, pattern: Pattern) -> None:
    """Write rows of 0 and 1, and beside those of a found pattern its origin. A file that exists is left as it is."""
    beside = path.with_suffix(ORIGIN_SUFFIX)
    if (origin := origin_of(pattern)) and not beside.exists():
        write_atomically(beside, _ORIGIN_FORMAT.encode(origin))
    if not path.exists():
        write_atomically(path, csv_text(pattern.astype(int).tolist()).encode())


def _origin_of_file(path: Path) -> Origin | None:
    """None for a drawn pattern."""
    if (beside := path.with_suffix(ORIGIN_SUFFIX)).exists():
        return _ORIGIN_FORMAT.read(beside)
    run_folder = path.parent.parent
    if path.parent.name != INPUTS_FOLDER or not (run_folder / MARKER_FILE).exists():
        return None
    # The first release wrote no origins, but its run says that a copy came from a folder, and so from a search.
    record = RunRecord.read(run_folder)
    source = record.input_sources.get(path.stem)
    if source is None or not _names_a_folder(source, label=path.stem):
        return None
    return Origin(msgspec.convert(record.rig["layout"], PanelLayout), None, recorded_wiring(record.rig))


def _names_a_folder(source: str, label: str) -> bool:
    """The source may be gone. A label keeps the whole name of a folder, and drops the suffix of a file."""
    suffix = Path(source).suffix
    return not suffix or suffix in label


def read_pattern_file(path: Path) -> Pattern:
    """A `.npy` array, or text with one row of 0 and 1 per line, whatever separates them. Lines of words are titles."""
    if path.stat().st_size > 32 * MAX_ELEMENTS:
        raise InputError(f"{path} is too large to be a pattern of at most {MAX_ELEMENTS} elements")
    rows = None if path.suffix.lower() == ".npy" else _text_rows(path)
    try:
        states = np.load(path) if rows is None else np.array(rows)
    except (ValueError, EOFError):
        states = np.empty(0)
    if states.ndim != 2 or not np.isin(states, (0, 1)).all():
        raise InputError(f"{path} is not a pattern: it needs equally long rows of 0 and 1, as seen from the front")
    return states.astype(bool)


def _text_rows(path: Path) -> list[list[float]]:
    try:
        lines = path.read_text(encoding="utf-8-sig").lower().replace("true", "1").replace("false", "0").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8, or as .npy") from None
    rows = []
    for number, line in enumerate(lines, 1):
        cells = re.findall(r"[^\s,;|\"\[\]]+", _COMMENT.sub("", line))
        cells = list(cells[0]) if len(cells) == 1 and re.fullmatch("[01]+", cells[0]) else cells
        others = [cell for cell in cells if not _STATE.fullmatch(cell)]
        if others and len(cells) - len(others) >= max(2, len(others)):
            raise InputError(f"{path}, line {number}, has {others[0][:20]!r} where a pattern has only 0 and 1")
        if cells and not others:
            rows.append([float(cell) for cell in cells])
    return rows
