"""The methods that papers compare against. Each spends the meter's readings and returns its choice."""

from collections.abc import Iterable, Iterator
from itertools import chain, cycle, islice

import numpy as np

from calibration.estimates import Real
from firmware_interface.layout import BenchGeometry, Pattern
from testbed.surface import codebooks
from testbed.surface.search.problem import Problem
from testbed.surface.search.readings import Meter

SWEEP_SHARE = 0.6
# (reach, step) of a first sweep, from the finest to the coarsest: the first that the budget covers is used.
SWEEPS = (((2, 2), 0.5), ((2, 0.7), 0.5), ((2, 0.7), 0.7), ((2, 0.5), 1.0), ((2, 0.3), 1.0))
FOCUS_DISTANCES_IN_WIDTHS = (12.0, 6.0, 3.5, 2.2)
PHASES = 4
STEPS = (0.5, 0.25, 0.125)  # in beamwidths


class _Best:
    """Reads each new pattern offered while the budget lasts, and remembers the best."""

    def __init__(self, problem: Problem, meter: Meter) -> None:
        self._problem, self._meter = problem, meter
        self._scores: dict[bytes, float] = {}
        self.pattern, self.score = problem.layout.plain_reflector(), -np.inf
        if problem.start_pattern is not None:
            self.offer([problem.start_pattern])

    def offer(self, patterns: Iterable[Pattern]) -> float:
        """Returns the best score among `patterns`."""
        top = -np.inf
        for pattern in map(self._problem.allowed, patterns):
            if (key := np.packbits(pattern).tobytes()) not in self._scores:
                if not self._meter.left:
                    break
                self._scores[key] = self._problem.score(self._meter.read(pattern))
            top = max(top, self._scores[key])
            if top > self.score:
                self.pattern, self.score = pattern, top
        return top


def best_of_random(problem: Problem, meter: Meter) -> Pattern:
    best = _Best(problem, meter)
    best.offer(problem.random_pattern() for _ in range(meter.left))
    return best.pattern


def conditional_sample_mean(problem: Problem, meter: Meter) -> Pattern:
    """Give each block the state under which random patterns were better on average."""
    patterns = [problem.random_pattern() for _ in range(meter.left)]
    scores = np.array([problem.score(meter.read(pattern)) for pattern in patterns])
    usable = np.isfinite(scores)
    # The two conditional means lie on either side of the overall mean, so one covariance compares them.
    return problem.pattern((scores[usable] - scores[usable].mean()) @ np.array([*map(problem.signs, patterns)])[usable])


def element_greedy(problem: Problem, meter: Meter) -> Pattern:
    return _greedy(problem, meter, np.ndindex(problem.grid))


def row_column_greedy(problem: Problem, meter: Meter) -> Pattern:
    rows, columns = problem.grid
    return _greedy(problem, meter, chain((np.s_[:, n] for n in range(columns)), (np.s_[n, :] for n in range(rows))))


def _greedy(problem: Problem, meter: Meter, moves: Iterable[tuple]) -> Pattern:
    """Invert each part in turn, and keep the change if the reading is the best so far."""
    start = problem.layout.plain_reflector() if problem.start_pattern is None else problem.start_pattern
    signs = problem.signs(start).reshape(problem.grid)
    best = problem.score(meter.read(problem.pattern(signs)))
    for move in islice(cycle(moves), meter.left):
        if meter.left == 2 and _hardly_changed(meter):
            # Small steps can all drown in noise. Two large ones tell that from a panel with no effect.
            for _ in range(2):
                meter.read(problem.random_pattern())
            break
        signs[move] *= -1
        if (score := problem.score(meter.read(problem.pattern(signs)))) > best:
            best = score
        else:
            signs[move] *= -1
    return problem.pattern(signs)


def _hardly_changed(meter: Meter) -> bool:
    powers = [reading.power for reading in meter.readings if not reading.fault]
    return max(powers, default=0) <= 1.5 * min(powers, default=0)


def far_field_sweep(problem: Problem, meter: Meter) -> Pattern:
    """Sweep plane-wave beams, then the winner's phases and its finer neighbours."""
    best = _Best(problem, meter)
    _refine(problem, best, _coarse_sweep(problem, meter, best), None, STEPS)
    return best.pattern


def near_field_sweep(problem: Problem, meter: Meter) -> Pattern:
    """Sweep focused beams around the bench's positions or, with no bench, a far-field winner's focus distances."""
    best = _Best(problem, meter)
    if problem.bench is not None:
        best.offer(codebooks.near_field_codebook(problem.layout, problem.frequency_hz, problem.bench).patterns)
        return best.pattern
    slope = _coarse_sweep(problem, meter, best)
    width_m = float(np.ptp(problem.layout.element_positions_m(), axis=0).max()) or problem.layout.pitch_x_m
    focuses = [BenchGeometry((0, 0, n * width_m), (0, 0, n * width_m)) for n in FOCUS_DISTANCES_IN_WIDTHS]
    # A plane-wave beam also serves the opposite slope, but a focused one does not.
    trials = [(side * slope, focus) for focus in focuses for side in (1, -1)]
    for steps in (STEPS[:1], STEPS):
        slope, focus = max(trials, key=lambda trial: best.offer(_beams(problem, trial[0], trial[1], phases=2)))
        slope = _refine(problem, best, slope, focus, steps)
        trials = [(slope, focus) for focus in focuses]
    return best.pattern


def _coarse_sweep(problem: Problem, meter: Meter, best: _Best) -> Real:
    """The slope of the best plane-wave beam."""
    share = max(1, int(SWEEP_SHARE * meter.left))
    for reach, step in SWEEPS:
        slopes = codebooks.slope_grid(problem.layout, problem.frequency_hz, reach, step)
        slopes = slopes[len(slopes) // 2 :]
        if len(slopes) <= share:
            break
    nearest_first = sorted(slopes, key=lambda slope: np.hypot(slope[0], 3 * slope[1]))
    return max(nearest_first[:share], key=lambda slope: best.offer(_beams(problem, slope, None, phases=1)))


def _refine(problem: Problem, best: _Best, slope: Real, focus: BenchGeometry | None, steps: tuple[float, ...]) -> Real:
    """Move to the best neighbouring slope at each step, and return the last."""
    beamwidths = codebooks.beamwidths(problem.layout, problem.frequency_hz)
    for step in steps:
        around = [slope + step * beamwidths * move for move in ((0, 0), (1, 0), (-1, 0), (0, 1), (0, -1))]
        slope = max(around, key=lambda trial: best.offer(_beams(problem, trial, focus, PHASES)))
    best.offer(_beams(problem, slope, focus, len(steps) * PHASES))
    return slope


def _beams(problem: Problem, slope: Real, focus: BenchGeometry | None, phases: int) -> Iterator[Pattern]:
    layout, frequency_hz = problem.layout, problem.frequency_hz
    return iter(codebooks.steered_codebook(layout, frequency_hz, slope[None], focus=focus, phases=phases).patterns)
