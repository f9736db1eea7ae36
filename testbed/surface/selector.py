"""Trained selectors as they are deployed, stored and sent to the ris node. Nothing here imports torch."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_interface.errors import InputError, MeasurementError
from firmware_interface.layout import BenchGeometry, PanelLayout, Pattern
from testbed.phy.models.graph import Graph, Step
from testbed.phy.models.storage import Arrays, ModelFormat, digest_of, under_prefix, with_prefix
from testbed.surface.codebooks import Channels, Codebook, check_patterns

Rows = TypeVar("Rows")

# Saved selectors were trained with these two values, so neither can change.
_POWER_FLOOR = 1e-6
"""Keeps the square root's gradient finite at a power of zero."""
_FEATURE_SCALE = 2.5
"""Brings the spread of the amplitudes near 1."""


class _SelectorDescription(msgspec.Struct):
    observes: str
    layout: PanelLayout
    frequency_hz: float
    bench: BenchGeometry | None
    steps: list[Step]
    record: dict[str, Any]


_FORMAT = ModelFormat("selector", 2, _SelectorDescription, migrations={1: dict})
"""Version 2 added states and tiles to the layout, so a description of version 1 needs no change."""


def power_features(powers: Rows) -> Rows:
    """What a probe selector's network sees: amplitudes, free of their unit and centred. For numpy or torch rows."""
    rows: Any = powers
    amplitudes = (rows / rows.mean(-1, keepdims=True) + _POWER_FLOOR) ** 0.5
    return _FEATURE_SCALE * (amplitudes - amplitudes.mean(-1, keepdims=True))


def channel_features(gains: Channels, static: NDArray[np.complex64], panel_size: int) -> NDArray[np.float32]:
    """What a channel selector's network sees, from the `gains` (scenes, n) of the elements it reads: (scenes, 2n + 1).

    I and Q of each gain, at unit mean power and with the static path's phase taken as zero (without one, the first
    gain's). Last comes the static path's amplitude over that of a perfect beam.
    """
    rms = np.sqrt(np.mean(abs(gains) ** 2, axis=1, keepdims=True))
    reference = np.where(static == 0, gains[:, 0], static)[:, None]
    turned = np.ascontiguousarray(gains * (np.exp(-1j * np.angle(reference)) / rms), np.complex64)
    return np.hstack([turned.view(np.float32), abs(static)[:, None] / (rms * panel_size)], dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Selector(ABC):
    """A network that names one beam of its codebook."""

    observes: ClassVar[str]
    codebook: Codebook = field(repr=False)
    network: Graph = field(repr=False)
    record: dict[str, Any] = field(default_factory=dict, kw_only=True, repr=False)
    """How it was trained, and its score on scenes held out of training, as JSON values."""

    @cached_property
    def digest(self) -> str:
        """SHA-256, in hex, of all that decides its choice."""
        steps = msgspec.json.encode(self.network.steps)
        return hashlib.sha256(steps + digest_of(self._arrays()).encode()).hexdigest()

    def check_fits(self, layout: PanelLayout, frequency_hz: float, codebook: Codebook | None = None) -> None:
        """Refuse a panel, carrier or codebook other than those it was trained for."""
        own = self.codebook
        own.check_fits(layout, frequency_hz, "the selector")
        if codebook is not None and codebook.digest != own.digest:
            raise InputError(
                f"the selector was made for another codebook, of {len(own)} beams (digest {own.digest[:8]}), not "
                f"this one of {len(codebook)} beams (digest {codebook.digest[:8]}): train one with this codebook"
            )

    def save(self, folder: str | Path) -> Path:
        """Write `model.json` and `model.safetensors` into a new or empty folder."""
        return _FORMAT.save(folder, self._description(), self._arrays())

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """`Selector.load` takes either kind; a subclass refuses the other kind."""
        return cls._assemble(*_FORMAT.load(folder), source=str(folder))

    def to_bytes(self) -> bytes:
        return _FORMAT.pack(self._description(), self._arrays())

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls._assemble(*_FORMAT.unpack(content), source="the received selector")

    def _best_beam(self, features: NDArray[Any]) -> int:
        scores = self.network(features)
        if len(scores) != len(self.codebook) or np.isnan(scores).any():
            raise InputError(
                f"the selector's network did not give a number for each of its {len(self.codebook)} beams: "
                "train it again"
            )
        return int(scores.argmax())

    @abstractmethod
    def _observed(self) -> NDArray[Any]:
        """The subclass's own field."""

    def _description(self) -> _SelectorDescription:
        beams = self.codebook
        return _SelectorDescription(
            self.observes, beams.layout, beams.frequency_hz, beams.bench, self.network.steps, self.record
        )

    def _arrays(self) -> Arrays:
        own = {"codebook": self.codebook.patterns, "observed": self._observed()}
        return own | with_prefix("network", self.network.constants)

    @classmethod
    def _assemble(cls, description: _SelectorDescription, arrays: Arrays, source: str) -> Self:
        kind: Any = {kind.observes: kind for kind in (ProbeSelector, ChannelSelector)}.get(description.observes)
        if kind is None or not {"codebook", "observed"} <= arrays.keys():
            raise InputError(f"{source} is damaged: it is not a complete selector. Copy it again, or train it again")
        if not issubclass(kind, cls):
            raise InputError(f"{source} chooses from {kind.observes}, and one using {cls.observes} is needed here")
        codebook = Codebook(description.layout, description.frequency_hz, arrays["codebook"], description.bench)
        network = Graph(description.steps, under_prefix("network", arrays))
        return kind(codebook, network, arrays["observed"], record=description.record)


@dataclass(frozen=True, eq=False)
class ProbeSelector(Selector):
    """Chooses from the received powers of a few probe patterns, which is all that a passive panel allows."""

    observes = "probe powers"
    probes: Pattern = field(repr=False)
    """The patterns to measure, (probes, rows, columns)."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "probes", check_patterns(self.probes, self.codebook.layout, "a probe selector"))

    def choose(self, powers: ArrayLike) -> int:
        """The codebook index for the linear power of each probe, in order and in any one unit."""
        readings = np.asarray(powers)
        if readings.shape != (len(self.probes),) or readings.dtype.kind not in "fiu":
            raise InputError(
                f"the selector needs {len(self.probes)} real powers, one for each probe, "
                f"not {readings.dtype} of shape {readings.shape}"
            )
        if not (np.isfinite(readings).all() and readings.min() >= 0):
            raise InputError("probe powers must be finite and not negative: give linear powers, not decibels")
        if readings.min() == readings.max():
            raise MeasurementError(
                "every probe gave the same power, so the signal does not come through the panel: "
                "check that the transmitter is on and that both antennas face the panel"
            )
        return self._best_beam(power_features(readings / readings.max()))

    def _observed(self) -> Pattern:
        return self.probes


@dataclass(frozen=True, eq=False)
class ChannelSelector(Selector):
    """Chooses from each element's complex gain, as in the autoencoder paper."""

    observes = "channel knowledge"
    elements: NDArray[np.int64] = field(repr=False)
    """Which elements' gains the network reads, as indices into `pattern.ravel()`."""

    def choose(self, channel: ArrayLike, static: complex = 0) -> int:
        """The codebook index if the receiver gets `static + sum(channel * factors[pattern])`.

        The factors are a channel fit's: -1 for OFF and +1 for ON, or with more states the layout's reflections less
        their mean, at an rms of 1. `channel` is complex, (rows, columns) or flat, in any unit that `static` shares.
        """
        layout, gains = self.codebook.layout, np.asarray(channel)
        if gains.shape not in (layout.shape, (layout.size,)) or gains.dtype.kind not in "cfiu":
            raise InputError(
                f"the selector needs a complex gain for each element, of shape {layout.shape}, "
                f"not {gains.dtype} of shape {gains.shape}"
            )
        read = gains.reshape(1, -1)[:, self.elements]
        if not (np.isfinite(gains).all() and np.isfinite(static) and read.any()):
            raise InputError("the channel's gains must be finite, and not all zero")
        peak = abs(read).max()
        return self._best_beam(channel_features(read / peak, np.array([static / peak]), layout.size)[0])

    def _observed(self) -> NDArray[np.int64]:
        return self.elements


def load_selector(folder: str | Path) -> Selector:
    """The `ProbeSelector` or `ChannelSelector` that `save` or `ris-testbed selector` left in `folder`."""
    return Selector.load(folder)
