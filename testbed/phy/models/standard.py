"""Gray-labelled BPSK and square QAM as link models, and loading any model by name."""

from pathlib import Path

import numpy as np

from firmware_interface.errors import InputError
from testbed.phy.models.decoders import DecisionTable
from testbed.phy.models.link_model import LinkModel

STANDARD_BITS = {"bpsk": 1, "qpsk": 2, "16qam": 4, "64qam": 6, "256qam": 8}


def load_model(source: str | Path | LinkModel) -> LinkModel:
    """A saved model's folder, or "bpsk", "qpsk", "16qam", "64qam" or "256qam". A model is returned as it is."""
    if isinstance(source, LinkModel):
        return source
    if isinstance(source, str) and (name := source.lower().replace("-", "")) in STANDARD_BITS:
        return _standard_model(name)
    if not isinstance(source, str | Path) or not Path(source).expanduser().exists():
        raise InputError(f"no model {str(source)!r}: give a saved model's folder, or one of {', '.join(STANDARD_BITS)}")
    return LinkModel.from_folder(Path(source).expanduser())


def standard_of_same_rate(model: LinkModel) -> str | None:
    """The name of the standard scheme with as many bits per use, if there is one."""
    return next((name for name, bits in STANDARD_BITS.items() if bits * model.uses == model.bits), None)


def _standard_model(name: str) -> LinkModel:
    """The high bits of a message choose I and the low bits Q. One table cell per point is an exact slicer."""
    if name == "bpsk":
        return LinkModel(name, np.array([[-1], [1]]), DecisionTable(np.array([[0, 0], [1, 1]], np.uint8), 2.0))
    side = 2 ** (STANDARD_BITS[name] // 2)
    steps = np.arange(side)
    gray = steps ^ (steps >> 1)
    labels = gray[:, None] * side + gray
    half_spacing = np.sqrt(1.5 / (side**2 - 1))
    levels = (2 * steps - side + 1) * half_spacing
    points = np.empty((side**2, 1), np.complex64)
    points[labels, 0] = levels[:, None] + 1j * levels
    return LinkModel(name, points, DecisionTable(labels.astype(np.uint8), float(side * half_spacing)))
