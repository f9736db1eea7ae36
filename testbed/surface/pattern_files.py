"""Patterns in files: users' own, and the copies that a run keeps."""

import re
from pathlib import Path

import msgspec
import numpy as np

from firmware_interface.errors import InputError
from firmware_interface.json_format import JsonFormat
from firmware_interface.layout import MAX_ELEMENTS, MAX_STATES, PanelLayout, Pattern
from testbed.phy.models.storage import DESCRIPTION_FILE
from testbed.rig.found_pattern import FoundPattern, Origin, origin_of, recorded_wiring
from testbed.store.folders import write_atomically
from testbed.store.marker import MARKER_FILE
from testbed.store.run_record import INPUTS_FOLDER, RunRecord
from testbed.store.tables import csv_text
from testbed.surface.selector import ProbeSelector

_COMMENT = re.compile(r"#(?!(ref|n/a|div/0|value|name|num|null)\b).*")  # the others are a spreadsheet's errors
_STATE = re.compile(rf"[0-{MAX_STATES - 1}](\.0*)?(e[+-]0+)?")
STATE_NUMBERS = "# state numbers"
"""The first line of a file for a panel of more than two states, needed only if the file holds no state above 1."""
ORIGIN_SUFFIX = ".origin.json"
_ORIGIN_FORMAT = JsonFormat("pattern origin", 1, Origin)


def load_pattern_source(path: Path) -> Pattern | ProbeSelector:
    """A pattern's file, or the folder of a selector or of a search."""
    if path.is_file():
        pattern, origin = read_pattern_file(path), _origin_of_file(path)
        return pattern if origin is None else FoundPattern.of(pattern.astype(np.int8), origin)
    if (path / DESCRIPTION_FILE).exists():
        return ProbeSelector.load(path)
    from testbed.surface.search import load_search

    return load_search(path).pattern


def keep_pattern_file(path: Path, pattern: Pattern) -> None:
    """Write rows of states, and beside those of a found pattern its origin. A file that exists is left as it is."""
    beside = path.with_suffix(ORIGIN_SUFFIX)
    if (origin := origin_of(pattern)) and not beside.exists():
        write_atomically(beside, _ORIGIN_FORMAT.encode(origin))
    if not path.exists():
        title = "" if pattern.dtype == bool else f"{STATE_NUMBERS}\n"
        write_atomically(path, (title + csv_text(pattern.astype(int).tolist())).encode())


def pattern_text(pattern: Pattern) -> str:
    """Hex that tells one pattern from another before the panel is known. With one bit it is the layout's own hex."""
    rows, columns = pattern.shape
    return PanelLayout(rows, columns, states=2 if pattern.dtype == bool else MAX_STATES).pattern_to_hex(pattern)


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
    """A `.npy` array, or text with one row of states per line, whatever separates them. Lines of words are titles.

    One that holds only 0 and 1 is a 1-bit pattern, unless it begins with `STATE_NUMBERS`.
    """
    if path.stat().st_size > 32 * MAX_ELEMENTS:
        raise InputError(f"{path} is too large to be a pattern of at most {MAX_ELEMENTS} elements")
    lines = None if path.suffix.lower() == ".npy" else _text_lines(path)
    has_state_numbers = lines is not None and any(line.startswith(STATE_NUMBERS) for line in lines[:1])
    rows = None if lines is None else _text_rows(lines, has_state_numbers, path)
    try:
        states = np.load(path) if rows is None else np.array(rows)
    except (ValueError, EOFError):
        states = np.empty(0)
    if states.ndim != 2 or not 0 < states.size <= MAX_ELEMENTS or not np.isin(states, range(MAX_STATES)).all():
        raise InputError(
            f"{path} is not a pattern: it needs equally long rows of 0 and 1, or of states up to {MAX_STATES - 1}, "
            "as seen from the front"
        )
    return states.astype(np.int8 if has_state_numbers or states.max() > 1 else bool)


def _text_lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").lower().replace("true", "1").replace("false", "0").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8, or as .npy") from None


def _text_rows(lines: list[str], has_state_numbers: bool, path: Path) -> list[list[float]]:
    rows: list[list[float]] = []
    for number, line in enumerate(lines, 1):
        cells = re.findall(r"[^\s,;|\"\[\]]+", _COMMENT.sub("", line))
        cells = list(cells[0]) if len(cells) == 1 and cells[0].isdecimal() else cells
        others = [cell for cell in cells if not _STATE.fullmatch(cell)]
        if cells and not others:
            rows.append([float(cell) for cell in cells])
        elif _is_damaged_row(cells, others, rows):
            raise InputError(f"{path}, line {number}, has {others[0][:20]!r} where a pattern has only states")
    while not has_state_numbers and len(rows) > 1 and _is_heading(rows[0], rows[1:]):
        del rows[0]
    return rows


def _is_damaged_row(cells: list[str], others: list[str], rows_above: list[list[float]]) -> bool:
    """A line that mixes states with other text is a title, unless it is mostly bits or is as long as the row above."""
    bits = sum(cell not in others and float(cell) <= 1 for cell in cells)
    if rows_above and len(cells) == len(rows_above[-1]) and len(cells) - len(others) >= max(2, len(others)):
        return True
    return bits >= max(2, len(cells) - bits)


def _is_heading(row: list[float], rest: list[list[float]]) -> bool:
    """Above rows of 0 and 1, a line of the columns' numbers or of the size is no row of a panel with more states."""
    counts_columns = row in (list(range(len(row))), list(range(1, len(row) + 1)))
    is_numbers = max(row) > 1 and (counts_columns or len(row) != len(rest[-1]))
    return is_numbers and all(max(later) <= 1 for later in rest if len(later) == len(rest[-1]))
