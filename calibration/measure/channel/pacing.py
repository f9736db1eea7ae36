"""How long a switched capture must be, and how many patterns it holds, learnt from the captures before it."""

from collections import deque

import numpy as np

from calibration.measure.channel.showings import REFERENCE_S, Pace, Showing, Showings
from firmware_interface.errors import InputError
from firmware_interface.samples import MAX_CAPTURE_SAMPLES
from firmware_interface.switching import Switching

USUAL_SAMPLES = 4_190_000
"""Just within what a Pluto's memory surely holds as a queue, whose first blocks cross USB while the last ones fill."""
LONGEST_USUAL_S = 0.3
MOST_PATTERNS = 24
SHORTEST_STAY_BLOCKS = 128
LONGEST_STAY_S = 0.025
STAY_SHARE = 0.8
"""A pattern is taken to stay for at least this share of the panel's quickest confirmation."""
REMEMBERED_SWITCHES = 64
SPARE_S = 2e-3
"""The time added at the end of a capture, for requests that take longer than usual."""
TAIL_DECAY = 0.8


class Pacing:
    def __init__(self, rate_hz: float, block_samples: int, request_s: float, same_level_share: float) -> None:
        """`request_s` is how long the panel took for a pattern."""
        self._rate_hz, self._same_level_share = rate_hz, same_level_share
        self._least_stay_s = max(REFERENCE_S, SHORTEST_STAY_BLOCKS * block_samples / rate_hz)
        self._quickest_s = self._usual_s = request_s
        self._switches_s: deque[float] = deque(maxlen=REMEMBERED_SWITCHES)
        self.lead_s, self._tail_s = self._least_stay_s, self._least_stay_s + SPARE_S

    @property
    def pace(self) -> Pace:
        stay_s = max(self._least_stay_s, STAY_SHARE * self._quickest_s)
        return Pace(stay_s, float(np.median(self._switches_s)) if self._switches_s else 0.0, self._same_level_share)

    @property
    def step_s(self) -> float:
        """The least time from one request to the next."""
        return self._least_stay_s

    @property
    def capacity(self) -> int:
        """Patterns in a capture."""
        room_s = min(USUAL_SAMPLES / self._rate_hz, LONGEST_USUAL_S) - self.lead_s - self._tail_s
        return int(np.clip(room_s // self._pair_s, 1, MOST_PATTERNS))

    def samples_for(self, patterns: int) -> int:
        needed_s = self.lead_s + patterns * self._pair_s
        if needed_s + self._least_stay_s > MAX_CAPTURE_SAMPLES / self._rate_hz:
            raise InputError(
                f"a pattern and the return to the reference take {1e3 * needed_s:.0f} ms on this rig, and a capture at "
                f"{self._rate_hz / 1e6:g} MS/s holds {1e3 * MAX_CAPTURE_SAMPLES / self._rate_hz:.0f} ms: lower "
                "bandwidth_hz"
            )
        return min(round((needed_s + self._tail_s) * self._rate_hz), MAX_CAPTURE_SAMPLES)

    def learn(self, switching: Switching, showings: Showings) -> None:
        took_s = np.diff(switching.requests_s).ravel()
        self._quickest_s = min(self._quickest_s, float(took_s.min()))
        self._usual_s += (float(took_s.mean()) - self._usual_s) * min(len(took_s) / 16, 1)
        outcomes = showings.outcomes
        self._switches_s.extend(time_s for one in outcomes if isinstance(one, Showing) for time_s in one.switches_s)
        if "started late" in outcomes:
            self.lead_s += self._least_stay_s - showings.lead_s
        if all(outcome == "cut short" for outcome in outcomes):
            self._tail_s = 2 * self._tail_s + self._usual_s
        else:
            self._tail_s = max(self._tail_s * TAIL_DECAY, self._least_stay_s + SPARE_S)
        if len(outcomes) > 1 and all(outcome == "unsteady" for outcome in outcomes):  # the panel may need longer
            self._least_stay_s = max(min(2 * self.pace.stay_s, LONGEST_STAY_S), self._least_stay_s)

    @property
    def _pair_s(self) -> float:
        return 2 * max(self._usual_s, self._least_stay_s)
