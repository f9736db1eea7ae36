"""Names as a figure prints them."""

import re
from collections.abc import Sequence
from typing import Any

from testbed.experiments.columns import split_unit
from testbed.experiments.results import RunResults
from testbed.store.reports.style import literal

_WORDS = {
    "tx_gain": "Transmit gain",
    "rx_gain": "Receive gain",
    "target_esn0": "Target $E_s/N_0$",
    "esn0": "Measured $E_s/N_0$",
    "ser": "Symbol error rate",
    "ber": "Bit error rate",
    "per": "Packet error rate",
    "channel": "Channel gain",
    "predicted": "Predicted scenario",
    "sim.seed": "Simulator's seed",
    "bench.rx": "Stated receiver position",
    "bench.tx": "Stated transmitter position",
}
_RIG_TABLES = {"sim": "", "tx": "transmitter", "rx": "receiver", "transmitters": "", "receivers": "", "instruments": ""}
"""As a dotted key of the rig file is read aloud."""
_SOUNDED = {"ds": "Delay spread", "pl": "Path loss", "kf": "K-factor"}
_ABBREVIATIONS = {"aclr", "ber", "cfo", "evm", "iq", "lo", "papr", "rms", "rssi", "s11", "s21", "ser", "sinr", "snr"}
_LONGEST_LABEL = 44
_LONGEST_NAME = 24


def words(name: str) -> str:
    """ "Peak EVM" for "peak_evm_db", and "Receiver position" for "sim.rx.position_m"."""
    stem, unit = split_unit(name)
    if (stem, unit) == ("power", "dBFS"):
        return "Received power"
    if stem in _WORDS:
        return _WORDS[stem]
    if feature := re.fullmatch(r"(ds|pl|kf)(\d+)", stem):
        return f"{_SOUNDED[feature[1]]} in {feature[2]} MHz"
    *tables, key = stem.split(".")
    parts = "_".join([*(_RIG_TABLES.get(table, table) for table in tables), key]).split("_")
    if len(stem) > 1 and any(parts):
        stem = " ".join(word.upper() if word in _ABBREVIATIONS else word for word in parts if word)
        stem = stem[0].upper() + stem[1:]
    return literal(stem if len(stem) <= _LONGEST_LABEL else f"{stem[: _LONGEST_LABEL - 1]}…")


def in_sentence(label: str) -> str:
    """Without its first capital, unless it begins with an abbreviation."""
    return label[0].lower() + label[1:] if label[1:2].islower() else label


def as_text(label: str) -> str:
    """A figure's label for the text of a page."""
    return label.replace("$E_s/N_0$", "Es/N0").replace(r"\$", "$").strip()


def symbol(unit: str) -> str:
    return {"degree": "°", "us": "µs"}.get(unit, literal(unit))


def with_unit(text: str, unit: str) -> str:
    return f"{text} ({symbol(unit)})" if unit else text


def label_of(name: str) -> str:
    return with_unit(words(name), split_unit(name)[1])


def amount(number: str, unit: str) -> str:
    return f"{number}°" if unit == "degree" else f"{number} {symbol(unit)}".strip()


def short_name(cell: Any, place: int, longest: int = _LONGEST_NAME) -> str:
    """Long names are numbered from 1, so that two that start alike stay apart."""
    name = " ".join(str(cell).split())
    return literal(name if len(name) <= longest else f"#{place + 1} {name[:9]}…{name[-6:]}")


def run_label(run: RunResults, runs: Sequence[RunResults]) -> str:
    """Enough to tell it from the others; nothing if it is alone."""
    if len(runs) == 1:
        return ""
    places, depth = {other.folder.resolve().parts for other in runs}, 1
    while len({place[-depth:] for place in places}) < len(places):
        depth += 1
    return f"{'/'.join(run.folder.resolve().parts[-depth:])} ({run.record.rig['backend']})"
