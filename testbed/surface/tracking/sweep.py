"""Looks for a receiver that was lost: first where it should be by now, and then ever more widely."""

from collections import deque

import numpy as np

from calibration.estimates import Real
from testbed.surface.tracking.beam import Moves

CANDIDATES = 64
"""Places drawn for each beam, of which the most probable is tried."""
FIRST_REACH_M, WIDEST_REACH_M = 0.08, 2.0
STRAYING_M_PER_S = 1.3
"""How fast the receiver leaves the course on which it was last seen."""
COURSE_S = 0.4
"""How long it usually keeps to that course."""
SWAY_POWER = 0.7
"""Each shape's reach is cut by this power of how much slower it is than the fastest."""
TAIL_FREEDOM = 3
"""Of the Student's t from which places are drawn."""
REMEMBERED_BEAMS = 256
LEAST_MEMORY, MEMORY_SHARE = 20, 0.15
"""A beam may have missed only because of the blockage, so a miss is forgotten after this many beams, plus this share
of those tried so far."""
HIT_CHANCE = 0.95
"""That a beam on the receiver finds it."""


class Sweep:
    """For a receiver last seen at `seen_s` at `shift`, which was changing at `rate` radians a second.

    One that was never seen has a `seen_s` of minus infinity.
    """

    def __init__(self, moves: Moves, rng: np.random.Generator, shift: Real, rate: Real, seen_s: float) -> None:
        self._rad_per_m, self._rng = moves.rad_per_m, rng
        if np.isfinite(seen_s):
            # The slow shapes, such as those of height, sway about their values more than they stray from them.
            straying = (moves.rad_per_m / moves.rad_per_m[0]) ** SWAY_POWER
            self._rad_per_m, rate = moves.rad_per_m * straying, rate * straying
        self._shift, self._rate, self._seen_s = shift, rate, seen_s
        self._missed: deque[Real] = deque(maxlen=REMEMBERED_BEAMS)
        self.beams = 0
        """Tried so far."""

    def next_shift(self, now_s: float) -> Real:
        unseen_s, count = now_s - self._seen_s, len(self._shift)
        expected = self._shift + self._rate * COURSE_S * -np.expm1(-unseen_s / COURSE_S)
        reach_rad = self._rad_per_m * min(FIRST_REACH_M + STRAYING_M_PER_S * unseen_s, WIDEST_REACH_M)
        draws = self._rng.standard_normal((CANDIDATES, count))
        draws /= np.sqrt(self._rng.chisquare(TAIL_FREEDOM, (CANDIDATES, 1)) / TAIL_FREEDOM)
        chances = (1 + (draws**2).sum(axis=1) / TAIL_FREEDOM) ** (-(TAIL_FREEDOM + count) / 2)
        offsets = reach_rad * draws
        if self._missed:
            # The shapes are orthonormal, so a beam's power falls as exp(-distance**2).
            covered = np.exp(-((offsets[:, None] - np.array(self._missed)) ** 2).sum(axis=2))
            remembered = np.exp(-np.arange(len(self._missed)) / (LEAST_MEMORY + MEMORY_SHARE * self.beams))
            chances *= (1 - HIT_CHANCE * covered * remembered).prod(axis=1)
        self._missed.appendleft(offsets[chances.argmax()])
        self.beams += 1
        return expected + self._missed[0]
