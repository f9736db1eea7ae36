"""`constellations/`: for each scheme, some received symbols from its cleanest point."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from firmware_interface.errors import InputError
from firmware_interface.samples import IQ
from testbed.store.folders import open_atomically


@dataclass(frozen=True)
class ReceivedSymbols:
    iq: IQ
    """(n,) equalised, at unit mean power. A block code's uses follow one another."""
    esn0_db: float


def write_symbols(folder: Path, scheme: str, symbols: ReceivedSymbols) -> None:
    path = _path(folder, scheme)
    path.parent.mkdir(exist_ok=True)
    columns = np.c_[symbols.iq.real, symbols.iq.imag, np.full(len(symbols.iq), symbols.esn0_db)]
    with open_atomically(path) as file:
        np.savetxt(file, columns, "%.3f", ",", header="i,q,esn0_db", comments="")


def read_symbols(folder: Path, scheme: str) -> ReceivedSymbols | None:
    """None if no frame of the scheme has been found."""
    if not (path := _path(folder, scheme)).exists():
        return None
    try:
        i, q, esn0_db = np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2, unpack=True)
    except ValueError:
        raise InputError(f"{path} is not as the run wrote it: restore it, or delete it") from None
    return ReceivedSymbols((i + 1j * q).astype(np.complex64), float(esn0_db[0]))


def _path(folder: Path, scheme: str) -> Path:
    return folder / "constellations" / f"{scheme}.csv"
