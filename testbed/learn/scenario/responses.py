"""Reads the impulse responses in a table, which has a column for each tap, and gives their features."""

import re

import numpy as np

from firmware_interface.errors import InputError
from testbed.measure.sounding.features import Floats, response_features
from testbed.store.tables import TextTable

RESPONSE_FEATURES = ("cir_ds_samples", "cir_loss_db", "cir_kf_db")

_MAGNITUDES = ("cir", "mag", "magnitude", "amp", "amplitude")
_TAP = re.compile(r"([a-z]+)_?(\d+)")
_FEWEST_TAPS = 8  # a few numbered columns, such as amp1 to amp3, are features of their own
_BLOCK_ROWS = 4096


def tap_columns(table: TextTable) -> list[str]:
    """Name every column that belongs to the responses."""
    return [name for part in _parts(table).values() for name in part.values()]


def read_response_features(table: TextTable) -> Floats:
    """Compute the `RESPONSE_FEATURES` of each row's response, as (3, rows)."""
    parts = _parts(table)
    if not parts:
        raise InputError(
            f"{table.path} has no impulse responses: they go in columns i0, i1, ... and q0, q1, ..., or as "
            "magnitudes in cir0, cir1, ..."
        )
    first, count = min(map(min, filter(None, parts.values()))), max(map(len, parts.values()))
    # Reading a tap that the table lacks gives the error that names it.
    names = [part.get(tap, f"{stem}{tap}") for tap in range(first, first + count) for stem, part in parts.items()]
    responses = table.numbers(names)
    if "i" in parts:
        responses = responses.view(complex)
    elif (responses < 0).any():
        row, tap = np.argwhere(responses < 0)[0]
        raise InputError(
            f"{table.path}, row {table.row_numbers[row]}, column {names[tap]}: {responses[row, tap]:g} is no "
            "magnitude. Give linear magnitudes, not dB, or put signed values in columns i0, i1, ... and q0, q1, ..."
        )
    silent = ~responses.any(axis=1)
    if silent.any():
        raise InputError(
            f"{table.path}, row {table.row_numbers[silent.argmax()]}: the response is all zero. Remove it."
        )
    blocks = np.array_split(responses, len(responses) // _BLOCK_ROWS + 1)
    return np.hstack([np.array(response_features(block)) for block in blocks])


def _parts(table: TextTable) -> dict[str, dict[int, str]]:
    """Find the responses' columns by tap number: those of "i" and "q", or else the magnitudes', or else none."""
    numbered: dict[str, dict[int, str]] = {}
    for match in filter(None, map(_TAP.fullmatch, table.names)):
        numbered.setdefault(match[1], {})[int(match[2])] = match[0]
    in_phase = numbered.get("i", {})
    if 0 in in_phase or (len(in_phase) >= _FEWEST_TAPS and "q" in numbered):
        return {"i": in_phase, "q": numbered.get("q", {})}
    return next(({stem: numbered[stem]} for stem in _MAGNITUDES if len(numbered.get(stem, ())) >= _FEWEST_TAPS), {})
