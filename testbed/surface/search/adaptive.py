"""The adaptive search: find the main path, then probe where the fitted channel leaves the best pattern in doubt."""

import numpy as np
from threadpoolctl import threadpool_limits

from calibration.channel_fit import ChannelFit
from calibration.channel_fit.aperture import Aperture
from calibration.channel_fit.coupling import CoupledGrid
from calibration.channel_fit.main_path import Candidates, PathFinder
from calibration.channel_fit.posterior import Posterior
from calibration.channel_fit.prior import WEIGHTS
from calibration.channel_fit.states import Factors, aligned_states, pattern_factors
from calibration.estimates import Complex, Real
from firmware_interface.layout import Pattern
from testbed.surface.search.blocks import Blocks
from testbed.surface.search.readings import Reading
from testbed.surface.search.search_meter import SearchMeter

FIRST_PROBES = (12, 32)
"""How many, and how many plausible paths each one blends."""
FIRST_PROBES_AFTER_A_MOVE = (8, 1)
PATH_READINGS_PER_DOUBLING = 6
"""Of the elements. A main path that these have not found does not stand out, and the full fit does better."""
SURE = 0.9
MISSED_PATH = 0.3
CLEARLY_HIGHER = 1.25
BURST_SIGMAS = 4.0


def blend(waves: Complex, shares: Real, blocks: Blocks, factors: Factors, rng: np.random.Generator) -> Pattern:
    """A beam for a random sum of `waves`, (paths, elements), whose mean powers are `shares`."""
    amounts = rng.standard_normal(2 * len(shares)).view(complex) * np.sqrt(shares)
    return blocks.pattern(aligned_states(blocks.pool(amounts @ waves), factors))


class AdaptiveSearch:
    """`first_probes` is `FIRST_PROBES`, or the like for a `finder` that knows an earlier channel."""

    def __init__(
        self,
        meter: SearchMeter,
        aperture: Aperture,
        rng: np.random.Generator,
        finder: PathFinder,
        first_probes: tuple[int, int],
    ) -> None:
        self._meter, self._aperture, self._rng = meter, aperture, rng
        self._layout, self._blocks, self._factors = aperture.layout, meter.blocks, aperture.factors
        self._finder, self._first_probes = finder, first_probes
        self._screened = 0
        """How many of the readings have been checked for a lone peak."""
        # Of each usable reading:
        self._patterns: list[Pattern] = []
        self._shown = np.empty((0, self._layout.size), self._factors.dtype)
        self._powers = np.empty(0)
        self._unit_power = 0.0
        self._most_noise = np.inf

    def run(self, opening: list[Reading]) -> tuple[Pattern, ChannelFit | None]:
        """The pattern and the channel, given the first few probes. There is no channel if the readings never differ."""
        self._keep(opening)
        with threadpool_limits(1):
            readings = self._meter.budget
            most = PATH_READINGS_PER_DOUBLING * np.log2(2 + self._layout.size)
            candidates = self._find_main_path(int(min((0.5 if self._meter.minimise else 0.9) * readings, most)))
            if candidates is None:
                return self._layout.plain_reflector(), None
            if candidates.agreement() < SURE and self._meter.left > 32:
                self._bound_noise()
            if self._meter.minimise:
                posterior = self._climb(self._fit(candidates), leave=2 * readings // 3)
                pattern = self._descend(posterior)
            else:
                posterior = self._climb(self._fit(candidates), leave=2)
                pattern = self._settle(posterior)
            return pattern, posterior.channel(self._unit_power)

    @property
    def _amplitudes(self) -> np.ndarray:
        return np.sqrt(self._powers / self._unit_power)

    def _read(self, patterns: list[Pattern], or_earlier: bool = False) -> None:
        if patterns := patterns[: self._meter.left]:
            self._keep(self._meter.read(patterns, or_earlier))

    def _keep(self, readings: list[Reading]) -> None:
        usable = [reading for reading in readings if not reading.fault]
        self._patterns += [reading.pattern for reading in usable]
        self._powers = np.append(self._powers, [reading.power for reading in usable])
        if fresh := self._patterns[len(self._shown) :]:
            self._shown = np.vstack([self._shown, pattern_factors(fresh, self._factors)])

    def _find_main_path(self, most_readings: int) -> Candidates | None:
        """Each probe serves all paths that are still plausible: at first it is random, and in the end one beam."""
        count = min(self._first_probes[0], max(most_readings, 4))
        self._probe(self._blind_probes(count - len(self._meter.powers)))
        while len(self._powers) < 2 or np.ptp(self._powers) == 0:
            if not self._meter.left:
                return None
            self._probe(self._blind_probes(count))
        self._unit_power = float(self._powers.mean())
        rounds_sure = 0
        while True:
            candidates = self._finder.rank(self._shown, self._amplitudes)
            rounds_sure = rounds_sure + 1 if candidates.agreement() > SURE else 0
            if rounds_sure == 2 or len(self._meter.powers) >= most_readings:
                return candidates
            waves, shares = candidates.waves(), candidates.probability**0.5
            self._probe([self._blend(waves, shares) for _ in range(max(2, len(self._powers) // 10))])

    def _blind_probes(self, count: int) -> list[Pattern]:
        paths = self._first_probes[1]
        return [self._blend(self._finder.draw_waves(paths, self._rng), np.ones(paths)) for _ in range(count)]

    def _probe(self, patterns: list[Pattern]) -> None:
        """Read `patterns`. Interference can pass for a beam, so read a lone peak again and keep the lower power."""
        self._read(patterns)
        first, self._screened = self._screened, len(self._powers)
        if len(self._powers) == first:
            return
        amplitudes, top = np.sqrt(self._powers), int(self._powers.argmax())
        usual = np.median(amplitudes)
        threshold = usual + BURST_SIGMAS * 1.48 * np.median(np.abs(amplitudes - usual))
        alike = np.abs(self._shown @ self._shown[top].conj()) > 0.4 * self._shown.shape[1]
        supported = np.sum(alike & (amplitudes > (usual + amplitudes[top]) / 2)) > 1
        if top >= first and amplitudes[top] > threshold and not supported and self._meter.left:
            again = self._meter.power(self._patterns[top])
            self._powers[top] = np.fmin(self._powers[top], again)

    def _bound_noise(self) -> None:
        """With no clear path, a fit can settle on calling everything noise. A few repeats rule that out."""
        highest = np.argsort(self._powers)[-3:]
        again = np.array([self._meter.power(self._patterns[index]) for index in highest])
        if np.isfinite(again).all():
            self._most_noise = 4 * np.mean((np.sqrt(again / self._unit_power) - self._amplitudes[highest]) ** 2)

    def _blend(self, waves: Complex, shares: Real) -> Pattern:
        return blend(waves, shares, self._blocks, self._factors, self._rng)

    def _fit(self, candidates: Candidates, steps: int = 4) -> Posterior:
        posterior = Posterior(self._aperture, candidates, self._shown, self._amplitudes, self._most_noise)
        posterior.refine(self._shown, self._amplitudes, steps)
        return posterior

    def _climb(self, posterior: Posterior, leave: int) -> Posterior:
        """Thompson sampling: each probe is the optimum of one channel that the readings allow."""
        review_at = 1.4 * len(self._powers)
        while self._meter.left > leave:
            count = min(self._batch_size(), self._meter.left - leave)
            probes = self._new_probes(posterior, count)
            if posterior.main_share < 0.5 and self._meter.left > 0.45 * (self._meter.budget + self._meter.reserved):
                probes[0] = self._opposed(probes[0])
            self._read(probes, or_earlier=True)
            posterior.refine(self._shown, self._amplitudes, steps=3)
            if review_at <= len(self._powers) <= self._finder.capacity:
                review_at = 1.4 * len(self._powers)
                posterior = self._review(posterior)
        return posterior

    def _new_probes(self, posterior: Posterior, count: int) -> list[Pattern]:
        """Once the draws only repeat patterns, readings are better spent on other phases, which may be higher still."""
        known = {pattern.tobytes() for pattern in self._patterns}
        probes = []
        for draw in posterior.draw(count, self._rng):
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
        is_inverted = self._rng.random(self._blocks.count) < self._rng.uniform(0.5, 1)
        return self._blocks.pattern(np.where(is_inverted, opposite[states], states))

    def _review(self, posterior: Posterior) -> Posterior:
        """A fit that lacks the most probable path, or any strong one, may be stuck. Try a fresh one against it."""
        candidates = self._finder.rank(self._shown, self._amplitudes)
        wave, weights = candidates.waves()[0], posterior.weights
        share = max(abs(wave @ weights), abs(wave.conj() @ weights)) / np.linalg.norm(wave) / np.linalg.norm(weights)
        if share > MISSED_PATH and posterior.main_share > 0.3:
            return posterior
        rival = self._fit(candidates, steps=12)
        # The older fit has tuned its variances to these readings for longer, which flatters it.
        return rival if rival.misfit < 1.1 * posterior.misfit else posterior

    def _settle(self, posterior: Posterior) -> Pattern:
        """The fit's optimum, unless the last two readings show that a pattern read earlier clearly beats it."""
        before, highest = len(self._powers), self._patterns[self._powers.argmax()]
        self._read([self._strongest(posterior.grid(posterior.mean), thorough=False), highest])
        posterior.refine(self._shown, self._amplitudes, steps=4)
        last = self._powers[before:]
        if len(last) == 2 and last[1] > CLEARLY_HIGHER * last[0]:
            return highest
        return self._strongest(posterior.grid(posterior.mean))

    def _descend(self, posterior: Posterior) -> Pattern:
        """Step from the lowest reading towards the nulls of plausible channels, then read the best few again."""
        leave = self._meter.left // 8
        while self._meter.left > leave:
            lowest = self._patterns[self._powers.argmin()]
            count = min(self._batch_size(), self._meter.left - leave)
            draws = posterior.draw(count, self._rng)
            self._read([self._weakest(posterior.grid(draw), lowest) for draw in draws], or_earlier=True)
            posterior.refine(self._shown, self._amplitudes, steps=2)
        # The lowest of many noisy readings is partly luck, so halve the field of finalists on fresh ones.
        finalists = {self._patterns[index].tobytes(): index for index in np.argsort(self._powers)[: max(1, leave // 2)]}
        seen = {index: [self._powers[index]] for index in finalists.values()}
        ranking = list(seen)
        while self._meter.left and len(ranking) > 1:
            for index in ranking[: self._meter.left]:
                seen[index].append(self._meter.power(self._patterns[index]))
            ranking = sorted(ranking, key=lambda index: float(np.nanmean(seen[index])))[: (len(ranking) + 1) // 2]
        return self._patterns[ranking[0]]

    def _batch_size(self) -> int:
        """Batches grow with the readings, which keeps the total time in step with the last fit's."""
        return max(3, len(self._powers) // (12 if len(self._powers) < 256 else 5))

    def _strongest(self, channel: CoupledGrid, thorough: bool = True) -> Pattern:
        return self._blocks.pattern(channel.in_blocks(self._blocks.shape).strongest_states(thorough))

    def _weakest(self, channel: CoupledGrid, near: Pattern) -> Pattern:
        return self._blocks.pattern(channel.in_blocks(self._blocks.shape).weakest_states(self._blocks.states(near)))
