"""Reads the patterns in a file as users bring it: rows of states, hex, JSON, numpy or MATLAB."""

import json
import re
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from firmware_interface.errors import InputError
from firmware_interface.layout import MAX_ELEMENTS, MAX_STATES, Pattern
from firmware_interface.saved_text import decode_text
from testbed.store.array_files import ARRAY_SUFFIXES, read_variables

FilePattern = Pattern | str
"""Hex stays text, in lower case, since only the panel's layout can give it a shape."""

MAX_FILE_BYTES = 1 << 28
STATE_NUMBERS = "# state numbers"
"""The first line of a file for a panel of more than two states, needed only if the file holds no state above 1."""

_COMMENT = re.compile(r"#(?!(ref|n/a|div/0|value|name|num|null)\b).*")  # the others are a spreadsheet's errors
_STATE = re.compile(rf"[0-{MAX_STATES - 1}](\.0*)?(e[+-]0+)?")
_WORD = re.compile(r"0x|\b(?!true\b|false\b)[a-z]{2}")
_HEX = re.compile(r"\b0x\w+")
_HEX_WITHOUT_PREFIX = re.compile(r"(\b|x)(?=\d*[a-f])(?!\d+e[+-])[0-9a-f]{16,}\b")
"""A long run of hex digits whose 0x is missing or mistyped. The digits of a number such as 3.00…0e+01 are not one."""
_MOST_CHARACTERS_PER_STATE = 32
"""`numpy.savetxt` writes 25."""


def read_patterns(path: Path) -> list[FilePattern]:
    """The file's patterns, in its order. States are bool if they are all 0 and 1, unless the file says otherwise."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB, the limit for a file of patterns: split it")
    if path.suffix.lower() in ARRAY_SUFFIXES:
        patterns = _patterns_in(read_variables(path, MAX_FILE_BYTES), path)
    elif path.suffix.lower() == ".json":
        patterns = _patterns_in(_read_json(path), path)
    else:
        patterns = _patterns_in_text(path)
    if not patterns:
        raise _not_a_pattern(path)
    sizes = [_size_text(pattern) for pattern in patterns]
    for number, size in enumerate(sizes, 1):
        if size != sizes[0]:
            raise InputError(f"{path}: pattern {number} has {size}, and the first has {sizes[0]}: mend or remove it")
    if any(isinstance(pattern, np.ndarray) and pattern.dtype != bool for pattern in patterns):
        return [np.asarray(pattern, np.int8) for pattern in patterns]
    return patterns


def _size_text(pattern: FilePattern) -> str:
    return f"{len(pattern) - 2} hex digits" if isinstance(pattern, str) else f"the shape {pattern.shape}"


def _not_a_pattern(where: Path | str) -> InputError:
    return InputError(
        f"{where} is not a pattern: it needs equally long rows of 0 and 1, or of states up to {MAX_STATES - 1}, as "
        "seen from the front, or hex that begins with 0x"
    )


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}): mend it there") from None


def _patterns_in(value: Any, path: Path, name: str = "") -> list[FilePattern]:
    """Numbers, words and flat lists beside the patterns are notes, such as a carrier or each beam's angle."""
    where = f"{path}, {name}," if name and name != path.stem else str(path)
    if isinstance(value, str):
        return _hex_patterns(value.lower(), where)
    if isinstance(value, dict):
        found = {key: inner for key, item in value.items() if (inner := _patterns_in(item, path, key))}
        if len(found) > 1 and any(len(inner) > 1 for inner in found.values()):
            raise InputError(f"{path} has patterns in each of {', '.join(found)}: save the set that you mean alone")
        return [pattern for inner in found.values() for pattern in inner]
    if not isinstance(value, list | np.ndarray):
        return []
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        return _stack(value, where, is_matlab=path.suffix.lower() == ".mat")
    items = value if isinstance(value, list) else value.ravel(order="F").tolist()  # as MATLAB counts cells
    if _is_matrix(items):
        return [_checked_states(items, where)]
    by_item = [_patterns_in(item, path, name) for item in items]
    _refuse_gaps(items, by_item, where)
    return [pattern for patterns in by_item for pattern in patterns]


def _refuse_gaps(items: list[Any], by_item: list[list[FilePattern]], where: str) -> None:
    """A gap is an empty item, or a record without a pattern among records that have the same fields and one."""
    with_patterns = [index for index, patterns in enumerate(by_item) if patterns]
    if len(with_patterns) < 2:  # one pattern has no number, and the other items are notes
        return
    last = items[with_patterns[-1]]
    for index, item in enumerate(items[: with_patterns[-1]]):
        is_like_record = isinstance(item, dict) and isinstance(last, dict) and item.keys() == last.keys()
        if not by_item[index] and (_is_empty(item) or is_like_record):
            raise InputError(
                f"{where} has nothing at place {index + 1}, which would renumber the later patterns: remove it"
            )


def _is_empty(item: Any) -> bool:
    return item is None or (isinstance(item, list | str) and not item) or getattr(item, "size", 1) == 0


def _is_matrix(items: list[Any]) -> bool:
    """Whether the items are rows of numbers. A damaged matrix counts too, so that it is refused and not skipped."""
    cells = [cell for row in items if isinstance(row, list) for cell in row]
    has_hex = any(isinstance(cell, str) and _HEX.search(cell.lower()) for cell in cells)
    return not has_hex and any(isinstance(cell, int | float) for cell in cells)


def _stack(states: np.ndarray, where: str, is_matlab: bool) -> list[FilePattern]:
    """MATLAB's habit is to count patterns on the last axis. A wrong guess gives a shape that the panel refuses."""
    if states.ndim < 2:
        return []
    if states.ndim == 2:
        return [_checked_states(states, where)]
    if states.ndim > 3:
        raise InputError(f"{where} has the shape {states.shape}: give (patterns, rows, columns)")
    if is_matlab and len(set(states.shape)) == 1:
        raise InputError(
            f"{where} has the shape {states.shape}, so either its first or its last axis may count the patterns: "
            "save them as a cell array, one in each cell"
        )
    if is_matlab and states.shape[1] != states.shape[2]:
        states = np.moveaxis(states, 2, 0)
    has_state_numbers = states.dtype == np.int8  # as a panel of more than two states gives its patterns
    return [
        _checked_states(pattern, f"{where} pattern {number}", has_state_numbers)
        for number, pattern in enumerate(states, 1)
    ]


def _checked_states(rows: Any, where: Path | str, has_state_numbers: bool = False) -> Pattern:
    try:
        states = np.array(rows)
    except ValueError:
        raise _not_a_pattern(where) from None
    if states.ndim != 2 or not 0 < states.size <= MAX_ELEMENTS or not np.isin(states, range(MAX_STATES)).all():
        raise _not_a_pattern(where)
    states = states.real.astype(np.int8)
    return states if has_state_numbers or states.max() > 1 else states.astype(bool)


def _hex_patterns(text: str, where: str) -> list[FilePattern]:
    """The hex patterns in a lower-case text, which may have other words around them, as a panel's command has."""
    if bare := _HEX_WITHOUT_PREFIX.search(_HEX.sub("", text)):
        raise InputError(f"{where} has {bare[0][:20]!r}...: begin a pattern's hex with 0x")
    patterns = _HEX.findall(text)
    for pattern in patterns:
        if wrong := re.search("[^0-9a-f]", pattern[2:]):
            raise InputError(f"{where} has {wrong[0]!r} among the hex digits of {pattern[:20]}...: mend it")
    return patterns


def _patterns_in_text(path: Path) -> list[FilePattern]:
    text = decode_text(path.read_bytes(), str(path)).lower()
    lines = [_COMMENT.sub("", line) for line in text.splitlines()]
    if _is_hex(lines):
        return [each for number, line in enumerate(lines, 1) for each in _hex_patterns(line, f"{path}, line {number},")]
    if len(text) > _MOST_CHARACTERS_PER_STATE * MAX_ELEMENTS:
        raise InputError(f"{path} is too large to be a pattern of at most {MAX_ELEMENTS} elements")
    has_state_numbers = text.startswith(STATE_NUMBERS)
    return [_checked_states(_text_rows(lines, has_state_numbers, path), path, has_state_numbers)]


def _is_hex(lines: list[str]) -> bool:
    """Whether the lines give their patterns in hex, and not as rows of states.

    A title above such rows may hold hex too. It is told apart by having no more bits than the rows have states.
    Rows stand together, whereas the numbers in a codebook's titles are parted by its lines of hex.
    """
    hex_bits = max((4 * (len(found) - 2) for line in lines for found in _HEX.findall(line)), default=0)
    blocks = (block for has_hex, block in groupby(lines, lambda line: bool(_HEX.search(line))) if not has_hex)
    return hex_bits > max(map(_count_states, blocks), default=0)


def _count_states(lines: Iterable[str]) -> int:
    return sum(len(re.findall(r"\d|true|false", line)) for line in lines if not _WORD.search(line))


def _text_rows(lines: list[str], has_state_numbers: bool, path: Path) -> list[list[float]]:
    rows: list[list[float]] = []
    for number, line in enumerate(lines, 1):
        cells = re.findall(r"[^\s,;|\"\[\]]+", line.replace("true", "1").replace("false", "0"))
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
    """Whether `row` only numbers the columns, or states the size, of the rows of 0 and 1 below it."""
    counts_columns = row in (list(range(len(row))), list(range(1, len(row) + 1)))
    is_numbers = max(row) > 1 and (counts_columns or len(row) != len(rest[-1]))
    return is_numbers and all(max(later) <= 1 for later in rest if len(later) == len(rest[-1]))
