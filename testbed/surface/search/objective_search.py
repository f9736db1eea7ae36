"""The adaptive search for an objective of several receivers or tones. Every reading informs the fit of each."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from calibration.channel_fit import fit_channel
from calibration.channel_fit.aperture import Aperture
from calibration.channel_fit.coupling import CoupledGrid, States
from calibration.channel_fit.fit import MIN_READINGS
from calibration.channel_fit.main_path import PathFinder
from calibration.channel_fit.states import Factors, pattern_factors
from calibration.channel_fit.wavefront import bench_channel
from calibration.estimates import Complex, Real
from firmware_interface.layout import BenchGeometry, Pattern
from testbed.surface.objectives.components import MOST_COMPLEX_APART
from testbed.surface.objectives.fits import ChannelFits
from testbed.surface.objectives.scoring import Scoring
from testbed.surface.objectives.solver import Climber, Doubt, FieldScore, best_blends
from testbed.surface.search import shortfall
from testbed.surface.search.adaptive import (
    FIRST_PROBES,
    FIRST_PROBES_AFTER_A_MOVE,
    REVIEW_GROWTH,
    SURE,
    SURE_ROUNDS,
    blend,
)
from testbed.surface.search.outcomes import NARROWBAND_READINGS
from testbed.surface.search.readings import SearchReading, each_power
from testbed.surface.search.result import CONVERGED_DB, SearchResult
from testbed.surface.search.search_meter import SearchMeter

MAIN_PATHS_SHARE = 0.5
"""The most of the budget that goes on finding the main paths."""
PATH_BATCH = 3
"""Probes between two rankings of the paths."""
CAREFUL_SHARE = 0.25
"""In this last share of the budget, probes are the best under the fit's doubt. Earlier ones are Thompson samples."""
LEAST_BATCH, READINGS_PER_PROBE = 2, 20
"""A batch has a probe for every so many readings so far, which keeps the total time in step with the last fit's."""
DOUBT_DRAWS = 32
"""The fit's doubt about a pattern is estimated from this many draws of each channel."""
READINGS_CLIMBED_FROM = 3
"""The climbs to the best pattern also start from this many of the best readings."""
START_READINGS = 256
"""This many of an earlier search's last readings are fitted."""
LAST_ROUNDS = 4
"""The last climbs start from the best blends of this many independent searches."""
LEAST_BUDGET_FOR_NARROWBAND = 24
"""A smaller budget cannot spare readings for the narrowband choice."""
LEAST_READINGS_TO_CONVERGE = 12
"""A fit to fewer readings often says that little is left to gain when its pattern is 10 dB short or more."""
GOAL_GROWTH = 1.3
"""Without a budget, the readings grow by this factor for as long as more than a little is left to gain."""


class ObjectiveSearch:
    def __init__(self, meter: SearchMeter, scoring: Scoring, aperture: Aperture, rng: np.random.Generator) -> None:
        self._meter, self._scoring, self._aperture, self._rng = meter, scoring, aperture, rng
        self._blocks = meter.blocks
        self._finders, self._first_probes = self._finders_near_stated_places(), FIRST_PROBES
        self._goal = meter.budget if meter.least is None else min(meter.least, meter.budget)
        """The readings that are planned so far."""
        self._readings: list[SearchReading] = []
        """The usable readings."""

    def run(self) -> Pattern:
        meter = self._meter
        leave = NARROWBAND_READINGS if self._scoring.is_band and meter.budget >= LEAST_BUDGET_FOR_NARROWBAND else 0
        with threadpool_limits(1):
            if meter.start is not None:
                self._go_on_from(meter.start)
            if not self._read_until_patterns_differ():
                return self._blocks.layout.plain_reflector()
            fits = self._find_main_paths()
            fits.fit_afresh()
            while True:
                fits = self._probe(fits, leave)
                starts = np.vstack([self._blends(fits, fits.means(self._blocks.shape)) for _ in range(LAST_ROUNDS)])
                states = self._careful_choice(fits, starts)
                left_db = self._estimate_left_db(fits, states)
                if self._goal == meter.budget or left_db <= shortfall.little_db(len(self._readings)):
                    break
                self._goal = min(round(GOAL_GROWTH * self._goal), meter.budget)
            self._state_what_is_left(self._blocks.pattern(states), left_db)
            if leave:
                meter.keep(narrowband=self._best_at_carrier(fits))
            return self._blocks.pattern(states)

    @property
    def _left(self) -> int:
        """How many of the planned readings are left."""
        return self._goal - len(self._meter.powers)

    @property
    def _shown(self) -> Factors:
        return pattern_factors([reading.pattern for reading in self._readings], self._aperture.factors)

    @property
    def _values(self) -> NDArray:
        return np.array([each_power(each) if each.channel is None else each.channel for each in self._readings])

    def _read(self, patterns: list[Pattern], or_earlier: bool = False) -> None:
        readings = self._meter.read(patterns[: self._meter.left], or_earlier)
        self._readings += [reading for reading in readings if not reading.fault]

    def _blend(self, waves: Complex, shares: Real) -> Pattern:
        return blend(waves, shares, self._blocks, self._aperture.factors, self._rng)

    def _finders_near_stated_places(self) -> list[PathFinder]:
        """A path finder for each receiver, for `ChannelFits`. The tones of a band share one receiver's place."""
        benches = [self._meter.bench]
        if not self._scoring.is_band:
            others = self._meter.other_benches
            benches += others if 0 < len(others) < MOST_COMPLEX_APART else [None]
        finders = {bench: self._finder_near(bench) for bench in set(benches)}
        return [finders[bench] for bench in benches]

    def _finder_near(self, bench: BenchGeometry | None) -> PathFinder:
        aperture = self._aperture
        expected = bench_channel(aperture.layout, aperture.frequency_hz, bench) if bench else None
        return PathFinder(aperture, expected=expected)

    def _go_on_from(self, start: SearchResult) -> None:
        """Read the earlier search's pattern first. If it had the same few receivers, look near their old paths."""
        self._read([np.array(start.pattern)])
        earlier = [reading for reading in start.readings if not reading.fault][-START_READINGS:]
        if not self._readings or len(earlier) < MIN_READINGS:
            return
        patterns, powers = [each.pattern for each in earlier], np.array([each_power(each) for each in earlier])
        is_alike = powers.shape[1] == self._values.shape[1] <= MOST_COMPLEX_APART
        if is_alike and np.ptp(powers, axis=0).all():
            layout, frequency_hz = start.settings.layout, start.settings.frequency_hz
            fits = (fit_channel(patterns, each, layout, frequency_hz, check_unit=False) for each in powers.T)
            self._finders = [PathFinder(self._aperture, fit) for fit in fits]
            self._first_probes = FIRST_PROBES_AFTER_A_MOVE

    def _read_until_patterns_differ(self) -> bool:
        count, paths = self._first_probes
        while len(self._readings) < 2 or np.all(self._values == self._values[0]):
            if not self._meter.left:
                return False
            waves = (np.vstack([each.draw_waves(paths, self._rng) for each in self._finders]) for _ in range(count))
            self._read([self._blend(each, np.ones(len(each))) for each in waves])
        return True

    def _find_main_paths(self) -> ChannelFits:
        """Each probe blends the plausible paths of the channels whose main path is still in doubt."""
        rounds_sure = 0
        while True:
            fits = ChannelFits(self._aperture, self._finders, self._shown, self._values)
            # The later components of a band are weak echoes, which the probes for the objective find as needed.
            ranked = fits.main_paths()[: 1 if fits.has_mixed_components else None]
            unsure = [candidates for candidates in ranked if candidates.agreement() < SURE]
            rounds_sure = 0 if unsure else rounds_sure + 1
            if rounds_sure == SURE_ROUNDS or self._left <= (1 - MAIN_PATHS_SHARE) * self._goal:
                return fits
            waves = np.vstack([candidates.waves() for candidates in unsure or ranked])
            roots = [np.sqrt(candidates.probability) for candidates in unsure or ranked]
            shares = np.concatenate([each / each.sum() for each in roots])
            self._read([self._blend(waves, shares) for _ in range(PATH_BATCH)])

    def _probe(self, fits: ChannelFits, leave: int) -> ChannelFits:
        review_at = REVIEW_GROWTH * len(self._readings)
        while (left := self._left - leave) > 0:
            count = min(max(LEAST_BATCH, len(self._readings) // READINGS_PER_PROBE), left)
            is_careful = left <= CAREFUL_SHARE * self._goal
            probes = self._careful_probes(fits, count) if is_careful else self._sampled_probes(fits, count)
            self._read([self._blocks.pattern(states) for states in probes], or_earlier=True)
            fits.refine(self._shown, self._values)
            if review_at <= len(self._readings) <= self._finders[0].capacity:
                review_at = REVIEW_GROWTH * len(self._readings)
                if fits.has_mixed_components:
                    fits = ChannelFits(self._aperture, self._finders, self._shown, self._values)
                fits.fit_afresh()
        return fits

    def _sampled_probes(self, fits: ChannelFits, count: int) -> list[States]:
        """Thompson sampling: each probe is the optimum of one set of channels that the readings allow."""
        sets = zip(*fits.draws(count, self._blocks.shape, self._rng), strict=True)
        return [Climber(grids, self._score(fits)).climb(self._blends(fits, grids)[0])[0] for grids in sets]

    def _careful_probes(self, fits: ChannelFits, count: int) -> list[States]:
        """The best under the fit's doubt, and Thompson samples near it."""
        best = self._careful_choice(fits, self._blends(fits, fits.means(self._blocks.shape))[:1])
        sets = zip(*fits.draws(count - 1, self._blocks.shape, self._rng), strict=True) if count > 1 else ()
        return [best, *(Climber(grids, self._score(fits)).climb(best)[0] for grids in sets)]

    def _careful_choice(self, fits: ChannelFits, starts: States) -> States:
        """The best under the fit's doubt, by climbs from `starts` and from the best readings."""
        top = sorted(self._readings, key=lambda reading: -reading.score)[:READINGS_CLIMBED_FROM]
        known = [self._blocks.states(reading.pattern) for reading in top]
        means, draws = fits.means(self._blocks.shape), fits.draws(DOUBT_DRAWS, self._blocks.shape, self._rng)
        climber = Climber(means, self._score(fits), Doubt.of(means, draws, known[0]))
        return climber.best_from([*known, *starts])

    def _estimate_left_db(self, fits: ChannelFits, states: States) -> float:
        """What the best pattern of a plausible set of channels scores above `states`, as a change of every level."""
        score, gains, powers = self._score(fits), [], []
        for grids in zip(*fits.draws(shortfall.DRAWS, self._blocks.shape, self._rng), strict=True):
            climber = Climber(grids, score)
            best = max(climber.climb(start)[1] for start in (states, self._blends(fits, grids)[0]))
            fields = np.array([grid.fields(states.reshape(grid.weights.shape)) for grid in grids])
            gains.append(best - climber.value(states))
            powers.append(fits.powers(fields))
        left_db = np.mean(list(map(self._scoring.worth_db, gains, powers)))
        return float(shortfall.optimism(len(self._readings)) * left_db)

    def _state_what_is_left(self, pattern: Pattern, left_db: float) -> None:
        if left_db > CONVERGED_DB or len(self._readings) >= LEAST_READINGS_TO_CONVERGE:
            self._meter.findings.shortfall = pattern, left_db
        else:
            self._meter.findings.warn(
                f"the fit had only {len(self._readings)} readings, which cannot tell how much is left to gain, "
                "and that may be a lot: raise the budget"
            )

    def _best_at_carrier(self, fits: ChannelFits) -> Pattern:
        def power_at_carrier(fields: Complex) -> Real:
            powers = fits.powers(fields)
            return powers[..., powers.shape[-1] // 2]

        means = fits.means(self._blocks.shape)
        starts = best_blends(means, power_at_carrier, self._rng)
        return self._blocks.pattern(Climber(means, power_at_carrier).best_from(starts))

    def _blends(self, fits: ChannelFits, grids: Sequence[CoupledGrid]) -> States:
        return best_blends(grids, self._score(fits), self._rng)

    def _score(self, fits: ChannelFits) -> FieldScore:
        return lambda fields: self._scoring(fits.powers(fields))
