"""Looks for a receiver that was lost: first where it should be by now, and then ever more widely."""

import math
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
"""The slow shapes, such as those of height, mostly sway about their usual values. The share of each that strays is
this power of its speed over the fastest shape's."""
USUAL_SHIFT_S = 4.0
"""The usual values are means over this time. They also outlast a last course that an echo has spoiled."""
WIDENING_BEAMS = 300
"""After so many misses, the slow shapes too are taken to stray fully."""
TAIL_FREEDOM = 3
"""The degrees of freedom of the Student's t from which places are drawn."""
REMEMBERED_BEAMS = 256
LEAST_MEMORY, MEMORY_SHARE = 20, 0.15
"""A beam may have missed only because of the blockage, so a miss is forgotten after this many beams, plus this share
of those tried so far."""
HIT_CHANCE = 0.95
"""The chance that a beam on the receiver finds it."""


class Sweep:
    """Until it is told that the receiver was `seen`, it looks everywhere."""

    def __init__(self, moves: Moves, rng: np.random.Generator) -> None:
        self._rad_per_m, self._rng = moves.rad_per_m, rng
        self._straying = (moves.rad_per_m / moves.rad_per_m[0]) ** SWAY_POWER
        self._shift = self._rate = self._usual_shift = np.zeros(len(moves.shapes))
        self._seen_s = -math.inf
        self._missed: deque[Real] = deque(maxlen=REMEMBERED_BEAMS)
        self.beams = 0
        """How many beams were tried since the receiver was last seen."""

    def seen(self, shift: Real, rate: Real, time_s: float, for_s: float) -> None:
        """The receiver has been at `shift` for the last `for_s`, and that changes at `rate` radians a second."""
        share = for_s / USUAL_SHIFT_S if math.isfinite(self._seen_s) else 1.0
        self._usual_shift = self._usual_shift + share * (shift - self._usual_shift)
        self._shift, self._rate, self._seen_s = shift, rate, time_s
        self._missed.clear()
        self.beams = 0

    def next_shift(self, now_s: float) -> Real:
        unseen_s, count = now_s - self._seen_s, len(self._shift)
        towards = self._straying * self._rate * COURSE_S + (1 - self._straying) * (self._usual_shift - self._shift)
        expected = self._shift + towards * -math.expm1(-unseen_s / COURSE_S)
        reach_rad = self._rad_per_m * min(FIRST_REACH_M + STRAYING_M_PER_S * unseen_s, WIDEST_REACH_M)
        if math.isfinite(unseen_s):
            reach_rad *= self._straying ** max(1 - self.beams / WIDENING_BEAMS, 0)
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
