"""Patterns in files and folders, with their origins, and the copies that a run keeps."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from firmware_interface.errors import InputError
from firmware_interface.json_format import JsonFormat
from firmware_interface.layout import MAX_STATES, PanelLayout, Pattern
from testbed.phy.models.storage import DESCRIPTION_FILE
from testbed.rig.found_pattern import FoundPattern, Origin, origin_of, recorded_wiring
from testbed.store.folders import write_atomically
from testbed.store.marker import MARKER_FILE
from testbed.store.run_record import INPUTS_FOLDER, RunRecord
from testbed.store.tables import csv_text
from testbed.surface.pattern_reading import STATE_NUMBERS, FilePattern, read_patterns
from testbed.surface.selector import ProbeSelector

ORIGIN_SUFFIX = ".origin.json"
_ORIGIN_FORMAT = JsonFormat("pattern origin", 1, Origin)


def load_pattern_sources(path: Path) -> Sequence[FilePattern | ProbeSelector]:
    """A file of one pattern or a codebook, or the folder of a selector or of a search."""
    if path.is_file():
        patterns = read_patterns(path)
        is_one_matrix = len(patterns) == 1 and isinstance(patterns[0], np.ndarray)  # as a found pattern is kept
        if is_one_matrix and (origin := _origin_of_file(path)):
            return [FoundPattern.of(np.asarray(patterns[0], np.int8), origin)]
        return patterns
    if (path / DESCRIPTION_FILE).exists():
        return [ProbeSelector.load(path)]
    from testbed.surface.search import load_search

    return [load_search(path).pattern]


def load_pattern_source(path: Path) -> FilePattern | ProbeSelector:
    """As `load_pattern_sources`, where there is room for only one."""
    first, *others = load_pattern_sources(path)
    if others:
        raise InputError(
            f"{path} holds {len(others) + 1} patterns, and one is needed here: give a file with one, or sweep them all "
            "as the `pattern` of an experiment's grid"
        )
    return first


def keep_pattern_file(path: Path, pattern: Pattern) -> None:
    """Write rows of states, and beside those of a found pattern its origin. A file that exists is left as it is."""
    beside = path.with_suffix(ORIGIN_SUFFIX)
    if (origin := origin_of(pattern)) and not beside.exists():
        write_atomically(beside, _ORIGIN_FORMAT.encode(origin))
    if not path.exists():
        title = "" if pattern.dtype == bool else f"{STATE_NUMBERS}\n"
        write_atomically(path, (title + csv_text(pattern.astype(int).tolist())).encode())


def pattern_text(pattern: FilePattern) -> str:
    """Hex that tells one pattern from another before the panel is known. With one bit it is the layout's own hex."""
    if isinstance(pattern, str):
        return pattern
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
    began_on_first_release = any(start.is_of_first_release for start in record.starts[:1])
    if not began_on_first_release or source is None or not _names_a_folder(source, label=path.stem):
        return None
    return Origin(msgspec.convert(record.rig["layout"], PanelLayout), None, recorded_wiring(record.rig))


def _names_a_folder(source: str, label: str) -> bool:
    """The source may be gone. A label keeps the whole name of a folder, and drops the suffix of a file."""
    suffix = Path(source).suffix
    return not suffix or suffix in label
