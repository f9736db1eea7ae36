"""The adaptive search: find the main path, then probe where the fitted channel leaves the best pattern in doubt."""

from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from calibration.channel_fit import ChannelFit
from calibration.channel_fit.aperture import Aperture
from calibration.channel_fit.coupling import CoupledGrid
from calibration.channel_fit.fit import MIN_READINGS
from calibration.channel_fit.main_path import Candidates, PathFinder
from calibration.channel_fit.posterior import Posterior
from calibration.channel_fit.prior import WEIGHTS
from calibration.channel_fit.states import Factors, aligned_states, pattern_factors
from calibration.estimates import Complex, Real
from firmware_interface.layout import Pattern
from testbed.surface.search import repeats, shortfall
from testbed.surface.search.blocks import Blocks
from testbed.surface.search.readings import SearchReading
from testbed.surface.search.search_meter import SearchMeter


class FirstProbes(NamedTuple):
    """How many probes are read before any path is ranked, and how many plausible paths each one blends."""

    readings: int
    paths: int


# Finding the main path
FIRST_PROBES = FirstProbes(readings=6, paths=6)
FIRST_PROBES_AFTER_A_MOVE = FirstProbes(readings=8, paths=1)
"""An earlier channel leaves few paths plausible, so each probe is a whole beam."""
PATH_READINGS_PER_DOUBLING = 6
"""The search for the main path gets this many readings for each doubling of the number of elements.

If they do not find it, no path stands out, and the full fit follows.
"""
PATH_SHARE, PATH_SHARE_FOR_A_NULL = 0.9, 0.5
"""The most of the budget that goes on the main path."""
PATH_TEMPERING = 0.8
"""A path's power in a probe is its probability to this power, which gives the runners-up a little more than is due."""
SURE, SURE_ROUNDS = 0.9, 2
"""The main path is found once it has had this probability in so many rankings in a row."""
READINGS_PER_PATH_PROBE = 10
"""Between two rankings there is a probe for every so many readings so far, and at least two."""
LEAST_LEFT_TO_BOUND_NOISE = 33
"""With fewer readings left, the repeats that bound the noise cost more than they save."""

# Refining the fit
BOLDNESS = 1.5
"""Around a dominant path, probes serve channels this many times further from the fit, to stand out of the noise."""
FIRST_STEPS, STEPS_PER_BATCH, LAST_STEPS = 3, 2, 4
"""The steps that the fit takes when it is new, after each batch of probes, and before the pattern is chosen."""
STEPS_AMONG_ECHOES = 3
"""The steps after each batch if the main path does not dominate, since the readings' phases then settle more slowly."""
LEAST_BATCH, READINGS_PER_PROBE = 3, 12
"""A batch has a probe for every so many readings so far, which keeps the total time in step with the last fit's."""
MANY_READINGS, READINGS_PER_PROBE_OF_MANY = 256, 5
"""From here on a fit is slow, and a reading changes it little, so batches are larger."""
DOMINANT_SHARE, OPPOSING_UNTIL_LEFT = 0.5, 0.45
"""If the main path has less of the power, each batch has an opposed probe, until this share of the budget is left."""
LEAST_INVERTED_SHARE = 0.5
"""An opposed probe is a beam of which between this share and all is inverted."""

# Leaving a fit that is stuck
REVIEW_GROWTH = 1.4
"""The fit is reviewed whenever the readings have grown by this factor."""
LEAST_MATCH, LEAST_MAIN_SHARE = 0.3, 0.3
"""A fit is suspect if it correlates less with the likeliest path, or its own main path has less of the power."""
RIVAL_STEPS, RIVAL_ALLOWANCE = 12, 1.1
"""A fresh fit wins with up to this times the misfit, since the old one has tuned its variances for longer."""

# The end
FEW_READINGS = 32
"""A fit that is tuned to so few, batch after batch, follows their accidents, so the last fit starts afresh."""
LEAST_FITTED_PROBES = 12
"""A search without a budget trusts what the fit says is left only after this many probes of the fit's own choice."""
SETTLING_READINGS, CLEARLY_HIGHER = 2, 1.25
"""The fit's optimum and the highest pattern so far are read last. The latter wins if it has this times the power."""
PREDICTED_MISFIT = 0.1
"""A fit predicts the readings if it leaves less than this share of their variance."""
NULL_SHARE, NULL_FINALS_SHARE = 2 / 3, 1 / 8
"""The share of the budget that descends to a null, and the share of that which reads the lowest patterns again."""
NULL_STEPS_PER_BATCH = 2
"""The steps that the fit takes after each batch on the way down to a null."""


def blend(waves: Complex, shares: Real, blocks: Blocks, factors: Factors, rng: np.random.Generator) -> Pattern:
    """A beam for a random sum of `waves`, (paths, elements), whose mean powers are `shares`."""
    amounts = rng.standard_normal(2 * len(shares)).view(complex) * np.sqrt(shares)
    return blocks.pattern(aligned_states(blocks.pool(amounts @ waves), factors))


class AdaptiveSearch:
    """The search of one surface from powers. `finder` ranks its paths, and may know an earlier channel."""

    def __init__(
        self,
        meter: SearchMeter,
        aperture: Aperture,
        rng: np.random.Generator,
        finder: PathFinder,
        first_probes: FirstProbes,
    ) -> None:
        self._meter, self._aperture, self._rng = meter, aperture, rng
        self._layout, self._blocks, self._factors = aperture.layout, meter.blocks, aperture.factors
        self._finder, self._first_probes = finder, first_probes
        self._taken_before = 0
        """Readings of the meter that this search does not use."""
        self._fitted_probes = 0
        """How many probes the fit has chosen."""
        self._screened = 0
        """How many of the readings have been checked for a lone peak."""
        # These three hold the pattern, its factors and the power of each usable reading.
        self._patterns: list[Pattern] = []
        self._shown = np.empty((0, self._layout.size), self._factors.dtype)
        self._powers = np.empty(0)
        self._unit_power = 0.0
        self._most_noise = np.inf
        """The most that the variance of an amplitude can be."""

    def run(self, opening: list[SearchReading]) -> tuple[Pattern, ChannelFit | None]:
        """The pattern and the channel, given the first few probes. There is no channel if the readings never differ."""
        self._taken_before = len(self._meter.powers) - len(opening)
        self._keep(opening)
        with threadpool_limits(1):
            budget = self._meter.budget - self._taken_before
            share = PATH_SHARE_FOR_A_NULL if self._meter.minimise else PATH_SHARE
            most_readings = min(share * budget, PATH_READINGS_PER_DOUBLING * np.log2(2 + self._layout.size))
            candidates = self.find_main_path(int(most_readings))
            if candidates is None:
                return self._layout.plain_reflector(), None
            # With no clear path, a fit can settle on calling everything noise. A few repeats rule that out.
            if candidates.agreement() < SURE and self._meter.left >= LEAST_LEFT_TO_BOUND_NOISE:
                self._most_noise = repeats.bound_on_noise(self._meter, self._patterns, self._powers) / self._unit_power
            if self._meter.minimise:
                posterior = self._climb(self._fit(candidates), leave=int(NULL_SHARE * budget))
                pattern = self._descend(posterior)
            else:
                posterior, pattern = self._maximise(candidates)
                self._state_what_is_left(posterior, pattern)
                changes = np.mean(np.diff(self._amplitudes) ** 2) / 2  # a variance that ignores drift
                self._meter.findings.predicts_readings = bool(posterior.misfit < PREDICTED_MISFIT * changes)
            return pattern, posterior.channel(self._unit_power)

    @property
    def unit_power(self) -> float:
        """The power that an amplitude of 1 stands for in the candidates and the fit."""
        return self._unit_power

    @property
    def _taken(self) -> int:
        """How many readings this search has taken, rejected ones and repeats included."""
        return len(self._meter.powers) - self._taken_before

    @property
    def _amplitudes(self) -> np.ndarray:
        return np.sqrt(self._powers / self._unit_power)

    def _read(self, patterns: list[Pattern], or_earlier: bool = False) -> None:
        if patterns := patterns[: self._meter.left]:
            self._keep(self._meter.read(patterns, or_earlier))

    def _keep(self, readings: list[SearchReading]) -> None:
        usable = [reading for reading in readings if not reading.fault]
        self._patterns += [reading.pattern for reading in usable]
        self._powers = np.append(self._powers, [reading.power for reading in usable])
        if fresh := self._patterns[len(self._shown) :]:
            self._shown = np.vstack([self._shown, pattern_factors(fresh, self._factors)])

    def find_main_path(self, most_readings: int) -> Candidates | None:
        """Each probe serves all paths that are still plausible: at first it is random, and in the end one beam."""
        count = min(self._first_probes.readings, max(most_readings, MIN_READINGS))
        self._probe(self._blind_probes(count - self._taken))
        while len(self._powers) < 2 or np.ptp(self._powers) == 0:
            if not self._meter.left:
                return None
            self._probe(self._blind_probes(count))
        self._unit_power = float(self._powers.mean())
        rounds_sure = 0
        while True:
            candidates = self._finder.rank(self._shown, self._amplitudes)
            rounds_sure = rounds_sure + 1 if candidates.agreement() > SURE else 0
            if rounds_sure == SURE_ROUNDS or self._taken >= most_readings or not self._meter.left:
                return candidates
            waves, shares = candidates.waves(), candidates.probability**PATH_TEMPERING
            probes = max(2, len(self._powers) // READINGS_PER_PATH_PROBE)
            self._probe([self._blend(waves, shares) for _ in range(probes)])

    def _blind_probes(self, count: int) -> list[Pattern]:
        paths = self._first_probes.paths
        return [self._blend(self._finder.draw_waves(paths, self._rng), np.ones(paths)) for _ in range(count)]

    def _probe(self, patterns: list[Pattern]) -> None:
        """Read `patterns`. Interference can pass for a beam, so read a lone peak again and keep the lower power."""
        self._read(patterns, or_earlier=True)
        first_new, self._screened = self._screened, len(self._powers)
        if len(self._powers) == first_new or not self._meter.left:
            return
        top = int(self._powers.argmax())
        if top >= first_new and repeats.is_lone_peak(self._shown, self._powers):
            self._powers[top] = np.fmin(self._powers[top], self._meter.power(self._patterns[top]))

    def _blend(self, waves: Complex, shares: Real) -> Pattern:
        return blend(waves, shares, self._blocks, self._factors, self._rng)

    def _fit(self, candidates: Candidates, steps: int = FIRST_STEPS) -> Posterior:
        posterior = Posterior(self._aperture, candidates, self._shown, self._amplitudes, self._most_noise)
        posterior.refine(self._shown, self._amplitudes, steps)
        return posterior

    def _maximise(self, candidates: Candidates) -> tuple[Posterior, Pattern]:
        if candidates.agreement() < SURE:
            posterior = self._climb(self._fit(candidates), leave=SETTLING_READINGS)
            return posterior, self._settle(posterior)
        # Around a clear path the fit is to be trusted, and the last readings are better spent on probes.
        posterior = self._climb(self._fit(candidates), leave=0)
        if self._fitted_probes and len(self._powers) <= FEW_READINGS:
            posterior = self._fit(self._finder.rank(self._shown, self._amplitudes))
        return posterior, self._strongest(posterior.grid(posterior.mean))

    def _climb(self, posterior: Posterior, leave: int) -> Posterior:
        """Thompson sampling: each probe is the optimum of one channel that the readings allow."""
        review_at = REVIEW_GROWTH * len(self._powers)
        whole_budget = self._meter.budget + self._meter.reserved
        while (count := self._probes_wanted(posterior, self._batch_size(), leave)) > 0:
            probes = self._new_probes(posterior, count)
            is_among_echoes = posterior.main_share < DOMINANT_SHARE
            if is_among_echoes and self._meter.left > OPPOSING_UNTIL_LEFT * whole_budget:
                probes[0] = self._opposed(probes[0])
            self._read(probes, or_earlier=True)
            posterior.refine(self._shown, self._amplitudes, STEPS_AMONG_ECHOES if is_among_echoes else STEPS_PER_BATCH)
            if review_at <= len(self._powers) <= self._finder.capacity:
                review_at = REVIEW_GROWTH * len(self._powers)
                posterior = self._review(posterior)
        return posterior

    def _probes_wanted(self, posterior: Posterior, batch: int, leave: int) -> int:
        """How many of a `batch` to read next: none once only `leave` readings are left, or little is left to gain."""
        count = min(batch, self._meter.left - leave)
        if self._meter.least is not None and count > 0:
            if (short := self._meter.least - leave - len(self._meter.powers)) > 0:
                count = min(count, short)
            elif self._fitted_probes >= LEAST_FITTED_PROBES:
                count = 0 if self._is_little_left(posterior) else count
        self._fitted_probes += max(count, 0)
        return count

    def _is_little_left(self, posterior: Posterior) -> bool:
        best = self._strongest(posterior.grid(posterior.mean), thorough=False)
        return shortfall.is_little(shortfall.estimate_left_db(posterior, best, self._blocks, self._rng), posterior)

    def _state_what_is_left(self, posterior: Posterior, pattern: Pattern) -> None:
        left_db = shortfall.estimate_left_db(posterior, pattern, self._blocks, self._rng)
        self._meter.findings.shortfall = pattern.copy(), left_db

    def _new_probes(self, posterior: Posterior, count: int) -> list[Pattern]:
        """Once the draws only repeat patterns, readings are better spent on other phases, which may be higher still."""
        known = {pattern.tobytes() for pattern in self._patterns}
        probes = []
        boldness = BOLDNESS if posterior.main_share > DOMINANT_SHARE else 1.0
        for draw in posterior.mean + boldness * (posterior.draw(count, self._rng) - posterior.mean):
            probe = self._strongest(posterior.grid(draw), thorough=False)
            if probe.tobytes() in known:
                probe = self._blend(draw[None, WEIGHTS], np.ones(1))
            if probe.tobytes() in known:
                probe = self._blocks.random_pattern(self._rng)
            known.add(probe.tobytes())
            probes.append(probe)
        return probes

    def _opposed(self, beam: Pattern) -> Pattern:
        """Invert most of a beam. Set against the static path, it shows the phase between them, which beams hide."""
        states, opposite = self._blocks.states(beam), aligned_states(-self._factors.conj(), self._factors)
        is_inverted = self._rng.random(self._blocks.count) < self._rng.uniform(LEAST_INVERTED_SHARE, 1)
        return self._blocks.pattern(np.where(is_inverted, opposite[states], states))

    def _review(self, posterior: Posterior) -> Posterior:
        """A fit that lacks the most probable path, or any strong one, may be stuck. Try a fresh one against it."""
        candidates = self._finder.rank(self._shown, self._amplitudes)
        wave, weights = candidates.waves()[0], posterior.weights
        match = max(abs(wave @ weights), abs(wave.conj() @ weights)) / np.linalg.norm(wave) / np.linalg.norm(weights)
        if match > LEAST_MATCH and posterior.main_share > LEAST_MAIN_SHARE:
            return posterior
        rival = self._fit(candidates, RIVAL_STEPS)
        return rival if rival.misfit < RIVAL_ALLOWANCE * posterior.misfit else posterior

    def _settle(self, posterior: Posterior) -> Pattern:
        """The fit's optimum, unless the last two readings show that a pattern read earlier clearly beats it."""
        before, highest = len(self._powers), self._patterns[self._powers.argmax()]
        self._read([self._strongest(posterior.grid(posterior.mean), thorough=False), highest])
        posterior.refine(self._shown, self._amplitudes, LAST_STEPS)
        last = self._powers[before:]
        if len(last) == SETTLING_READINGS and last[1] > CLEARLY_HIGHER * last[0]:
            return highest
        return self._strongest(posterior.grid(posterior.mean))

    def _descend(self, posterior: Posterior) -> Pattern:
        """Step from the lowest reading towards the nulls of plausible channels, then read the best few again."""
        leave = int(NULL_FINALS_SHARE * self._meter.left)
        while self._meter.left > leave:
            lowest = self._patterns[self._powers.argmin()]
            count = min(self._batch_size(), self._meter.left - leave)
            draws = posterior.draw(count, self._rng)
            self._read([self._weakest(posterior.grid(draw), lowest) for draw in draws], or_earlier=True)
            posterior.refine(self._shown, self._amplitudes, NULL_STEPS_PER_BATCH)
        return repeats.truly_lowest(self._meter, self._patterns, self._powers)

    def _batch_size(self) -> int:
        taken = len(self._powers)
        return max(LEAST_BATCH, taken // (READINGS_PER_PROBE if taken < MANY_READINGS else READINGS_PER_PROBE_OF_MANY))

    def _strongest(self, channel: CoupledGrid, thorough: bool = True) -> Pattern:
        return self._blocks.pattern(channel.in_blocks(self._blocks.shape).strongest_states(thorough))

    def _weakest(self, channel: CoupledGrid, near: Pattern) -> Pattern:
        return self._blocks.pattern(channel.in_blocks(self._blocks.shape).weakest_states(self._blocks.states(near)))
