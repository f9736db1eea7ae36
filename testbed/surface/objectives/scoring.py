"""An objective together with its noise powers: the one function of powers that a search makes the most of."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calibration.estimates import Real
from calibration.reading_units import Unit, linear_powers
from firmware_interface.errors import InputError
from testbed.surface.objectives.named import Objective

LEVEL_STEPS_DB = np.geomspace(0.03, 30, 31)
"""The changes of level between which `worth_db` interpolates. It gives no more than the last."""
FAR_FACTOR = 100.0
"""A power is raised and lowered by this factor to see which the objective favours, even while another one rules it."""


def stated_noise(noise_power: ArrayLike | None, unit: Unit, objective: Objective | None) -> tuple[float, ...] | None:
    """As linear powers: one for all receivers or tones, or one for each."""
    if noise_power is None:
        return None
    if objective is None or objective.code:
        raise InputError(
            "noise_power serves only the named objectives, and a function of your own gets the powers as they are "
            "read: leave it out, and divide by the noise in the function"
        )
    try:
        powers = linear_powers(np.atleast_1d(np.asarray(noise_power, float)), unit)
    except (TypeError, ValueError):
        powers = np.zeros(1)
    if powers.ndim != 1 or not powers.size or not np.all(np.isfinite(powers) & (powers > 0)):
        raise InputError(
            f"noise_power = {noise_power!r:.60} is not valid: give one power above zero, or one for each receiver or "
            f"tone, as `measure` would return it ({unit.readings})"
        )
    return tuple(powers.tolist())


class Scoring:
    """Call it with linear powers, (..., receivers or tones), for their scores, (...), once `score_reading` has run.

    `noise` gives the noise powers, or None if they are not known. It is asked at the first reading, since a rig's
    meter measures them as it starts. `noise_doubt_db` is half the 95% interval of each.
    """

    def __init__(
        self, objective: Objective, noise: Callable[[], ArrayLike | None], is_band: bool, noise_doubt_db: float = 0.0
    ) -> None:
        self.objective, self._noise, self._noise_doubt_db = objective, noise, noise_doubt_db
        self.is_band = is_band
        """Whether the powers are those of evenly spaced tones, with the carrier in their middle."""
        self._takes_batches: bool | None = None

    @cached_property
    def noise_powers(self) -> Real | None:
        noise = self._noise()
        return None if noise is None else np.atleast_1d(np.asarray(noise, float))

    def __call__(self, powers: ArrayLike) -> Real:
        """Where the function gives NaN, as it may for powers that were never read, the score is minus infinity."""
        levels = np.array(powers, float)  # a copy, which the function may change
        if self.noise_powers is not None and not self.objective.code:
            levels /= self.noise_powers
        rows = levels.reshape(-1, levels.shape[-1])
        with np.errstate(all="ignore"):
            scores = self.objective.function(rows) if self._takes_batches else [self._score_one(row) for row in rows]
        scores = np.asarray(scores, float).reshape(levels.shape[:-1])
        return np.where(np.isnan(scores), -np.inf, scores)

    def score_reading(self, powers: Real) -> float:
        if self._takes_batches is None:
            self._check_count(len(powers))
            self._takes_batches = self._scores_batches_alike(powers)
        if not np.isfinite(score := float(self(powers))):
            raise InputError(
                f"the objective {self.objective.name} gives no finite score for the powers "
                f"{np.array2string(powers, precision=3, threshold=8)}: return a number for any powers, and state a "
                "constraint as a penalty that grows with the excess"
            )
        return score

    def doubt_from_noise(self, powers: Real) -> float:
        """How far the score of one set of powers may be off, since the noise powers were measured."""
        if self.objective.code or self.noise_powers is None:
            return 0.0
        factors = 10 ** (self._noise_doubt_db / 10 * np.eye(len(self.noise_powers)))
        return float(np.linalg.norm(self(powers * factors) - self(powers)))

    def worth_db(self, score_change: float, powers: Real) -> float:
        """By how many dB all `powers` must move, each in the objective's favour, to change the score by so much.

        That puts objectives of any unit and scale on one footing.
        """
        far = FAR_FACTOR ** np.eye(len(powers))
        signs = np.where(self(powers * far) >= self(powers / far), 1, -1)
        factors = 10 ** (np.outer(LEVEL_STEPS_DB, signs) / 10)
        # Both ways, since an objective that aims at one level only falls from there.
        changes = np.abs(self([powers * factors, powers / factors]) - self(powers)).max(axis=0)
        reach = np.maximum.accumulate(changes)
        return float(np.interp(score_change, [0, *reach], [0, *LEVEL_STEPS_DB])) if score_change > 0 else 0.0

    def _check_count(self, count: int) -> None:
        name, noise = self.objective.name, self.noise_powers
        if self.objective.over and count < 2:
            raise InputError(
                f"the objective {name} needs the powers of two or more {self.objective.over}, and `measure` returned "
                "one number: return the powers themselves, and not a rate or a ratio of them"
            )
        if noise is not None and len(noise) not in (1, count):
            raise InputError(
                f"noise_power has {len(noise)} values and a reading has {count}: give one, or one for each"
            )

    def _scores_batches_alike(self, powers: Real) -> bool:
        """A function written for one reading, such as `p[0] / p[1]`, fails on a batch or mixes its rows up."""
        count = len(powers)
        batch = powers * np.random.default_rng(0).uniform(0.5, 2, (count + 2, count))
        with np.errstate(all="ignore"):
            try:
                together = np.asarray(self.objective.function(batch.copy()), float)
            except Exception:  # a fault of any other kind shows again with one reading, and is raised then
                return False
            if together.shape != batch.shape[:1]:
                return False
            try:
                apart = [self._score_one(row) for row in batch]
            except IndexError:  # `p[:, 0]` takes only batches
                return True
        return bool(np.allclose(together, apart, rtol=1e-5, atol=0, equal_nan=True))

    def _score_one(self, levels: Real) -> float:
        returned: Any = self.objective.function(levels)
        if np.size(returned) != 1 or np.asarray(returned).dtype.kind not in "fiub":
            raise InputError(
                f"the objective {self.objective.name} must return one real number for {len(levels)} powers, and "
                f"returned {returned!r:.60}: reduce over the last axis, as in powers.min(axis=-1)"
            )
        return float(np.ravel(returned)[0])
