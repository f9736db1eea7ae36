"""From showings to responses on the reference's scale, each with its error."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from calibration.measure.channel.alignment import Alignment, power_of
from calibration.measure.channel.comb import Response
from calibration.measure.channel.showings import Miss, Showing
from firmware_interface.layout import Pattern

CHANGED_SHAPE = 10 ** (-27 / 10)
"""A change of the reference's shape by more than this share of its power is the room's, and not the radios'."""
CHANGED_LEVEL_DB = 1.0
NOISE_MARGIN = 2.0
"""A difference counts only beyond so many times the power that noise gives it."""
UNSEEN_MOVEMENT = 2.0
"""The radios' own phase hides half of what a moving object adds to the reference."""
CLOSURE_OUTLIER = 20.0
CLOSURE_MEMORY = 64
CLOSURE_PRIOR_COUNT = 4
LOST_PHASE_VARIANCE = 0.3
"""Beyond this, as in a null, a closure may wrap and says nothing."""

Fault = Miss | Literal["changed", "moving", "phase jump"]


@dataclass
class Anchor:
    """A pattern whose response is known, so that others can be measured against it."""

    pattern: Pattern
    response: Response
    error: float
    """The power of its error at each tone."""
    phase_variance: float = 0.0
    """Against the set's own phase. Every pattern that is measured against it inherits this."""


@dataclass(frozen=True)
class ChannelReading:
    response: Response
    noise: float
    phase_error: float
    movement: float
    """These three are powers at each tone."""

    @property
    def error(self) -> float:
        return self.noise + self.phase_error + self.movement


@dataclass
class Repeats:
    """What one pattern's showings have given so far."""

    readings: list[ChannelReading] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)

    def mean(self) -> ChannelReading:
        weights = np.array([1 / (reading.error + 1e-300) for reading in self.readings])
        weights /= weights.sum()
        errors = np.array([(reading.noise, reading.phase_error, reading.movement) for reading in self.readings])
        response = weights @ np.array([reading.response for reading in self.readings])
        # What moves in the room does not average out as noise does.
        return ChannelReading(response, weights**2 @ errors[:, 0], weights**2 @ errors[:, 1], weights @ errors[:, 2])


class Referrer:
    """Refers showings to their anchor, and checks the stated errors of phase against repeats.

    The switch to a pattern and the switch back each give its phase. They differ by their closure.
    """

    def __init__(self) -> None:
        self.closure_ratio = 1.0
        """The closures' mean square, over what the wander and the noise had predicted."""
        self._closures = CLOSURE_PRIOR_COUNT
        self._scale: float | None = None
        self._last_scale: float | None = None

    def forget_closures(self) -> None:
        """After they were found to be another signal's doing."""
        self.closure_ratio, self._closures = 1.0, CLOSURE_PRIOR_COUNT

    def forget_level(self) -> None:
        """After a change of the receiver's gain, whose steps are inexact."""
        self._scale = self._last_scale = None

    def has_moved(self, anchor: Anchor, amplitude: float, share: float) -> bool:
        """Whether the anchor was heard at an amplitude that is off by `share` from the last good capture's."""
        return (
            self._last_scale is not None
            and abs(self._last_scale * amplitude / math.sqrt(power_of(anchor.response)) - 1) > share
        )

    def refer(self, showings: list[Showing], anchor: Anchor, is_read: np.ndarray) -> list[ChannelReading | Fault]:
        """`showings` are of one capture. `is_read` marks the tones that no other signal jams."""
        if not showings:
            return []
        target = anchor.response * is_read
        alignments = [[Alignment.between(one, target) for one in showing.references] for showing in showings]
        references = np.array(
            [
                [turn.apply(one) for turn, one in zip(pair, showing.references, strict=True)]
                for pair, showing in zip(alignments, showings, strict=True)
            ]
        )
        usual = references.mean(axis=(0, 1))
        scale = power_of(target) / float(np.mean(usual * target.conj()).real + 1e-300)
        noises = scale**2 * np.array([showing.reference_noise for showing in showings])
        noise = noises.mean() / (2 * len(showings)) + anchor.error
        has_changed = power_of(scale * usual - target) > CHANGED_SHAPE * power_of(target) + NOISE_MARGIN * noise
        self._scale = self._scale or scale
        if has_changed or abs(20 * math.log10(abs(scale / self._scale))) > CHANGED_LEVEL_DB:
            return ["changed"] * len(showings)
        self._last_scale = scale
        movements = [
            UNSEEN_MOVEMENT * max(power_of(scale * (pair - usual)) - NOISE_MARGIN * noise, 0)
            for pair, noise in zip(references, noises, strict=True)
        ]
        return [
            self._reading(showing, pair, scale, anchor, movement)
            for showing, pair, movement in zip(showings, alignments, movements, strict=True)
        ]

    def _reading(
        self, showing: Showing, alignments: list[Alignment], scale: float, anchor: Anchor, movement: float
    ) -> ChannelReading | Fault:
        first, second = (scale * alignment.apply(showing.response) for alignment in alignments)
        closure, variances = float(np.angle(np.vdot(first, second))), showing.phase_variances
        if variances.sum() < LOST_PHASE_VARIANCE and not self._accepts(closure**2 / variances.sum()):
            return "phase jump"
        share = variances[0] / variances.sum()
        response = (first + second * np.exp(-1j * closure)) / 2 * np.exp(1j * share * closure)
        variance = max(self.closure_ratio, 1) * share * variances[1] + anchor.phase_variance
        phase_error = 2 * (1 - math.exp(-variance / 2)) * power_of(response)
        return ChannelReading(response, scale**2 * showing.noise, phase_error, movement)

    def _accepts(self, ratio: float) -> bool:
        limit = CLOSURE_OUTLIER * max(self.closure_ratio, 1)
        self._closures = min(self._closures + 1, CLOSURE_MEMORY)
        self.closure_ratio += (min(ratio, limit) - self.closure_ratio) / self._closures
        return ratio <= limit
