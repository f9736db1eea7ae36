"""The methods that papers compare against. Each spends its budget and returns its choice."""

from collections.abc import Iterable, Iterator
from itertools import chain, cycle, islice

import numpy as np

from calibration.estimates import Real
from firmware_interface.layout import BenchGeometry, PanelLayout, Pattern
from testbed.surface import codebooks
from testbed.surface.search.readings import Measure
from testbed.surface.search.search_meter import SearchMeter

SWEEP_SHARE = 0.6
"""The share of the budget that the first, coarse sweep of beams may take."""
SWEEPS = (((2, 2), 0.5), ((2, 0.7), 0.5), ((2, 0.7), 0.7), ((2, 0.5), 1.0), ((2, 0.3), 1.0))
"""The `reach` and `step` of `codebooks.slope_grid`, from the finest sweep down. The first that fits is used."""
VERTICAL_SLOPE_COST = 3
"""A sweep that is cut short keeps the smallest slopes. Benches are mostly level, so a vertical slope counts more."""
REFINING_STEPS = (0.5, 0.25, 0.125)
"""The distances, in beamwidths, at which the best beam's neighbours are tried in turn."""
PHASES = 4
"""Each neighbour is tried at this many phases against the static path."""
FOCUS_DISTANCES_IN_WIDTHS = (12.0, 6.0, 3.5, 2.2)
"""Without a bench, the near-field sweep focuses at these multiples of the panel's width."""
FAR_M, MOST_SINE = 1e4, 0.99
"""A beam over tiles needs antennas. A plane wave's stand this far away, and none is further off the normal."""
LAST_RANDOM_READINGS, LEAST_POWER_RATIO = 2, 1.5
"""A greedy search ends with so many random patterns if its highest power is within this ratio of its lowest."""


class _Best:
    """Reads each new pattern offered while the budget lasts, and remembers the best."""

    def __init__(self, meter: SearchMeter) -> None:
        self._meter = meter
        self._scores: dict[bytes, float] = {}
        self.pattern, self.score = meter.blocks.layout.plain_reflector(), -np.inf
        if meter.start is not None:
            self.offer([np.array(meter.start.pattern)])

    def offer(self, patterns: Iterable[Pattern]) -> float:
        """Read those of `patterns` that are new, and return the best score among them all."""
        top = -np.inf
        for pattern in map(self._meter.blocks.allowed, patterns):
            if (key := pattern.tobytes()) not in self._scores:
                if not self._meter.left:
                    break
                self._scores[key] = _signed_power(self._meter, pattern)
            top = max(top, self._scores[key])
            if top > self.score:
                self.pattern, self.score = pattern, top
        return top


def _signed_power(meter: SearchMeter, pattern: Pattern) -> float:
    """Takes a reading. Higher is better, and a rejected one is worst."""
    if meter.objective:
        return meter(pattern)
    power = meter.power(pattern)
    return -np.inf if np.isnan(power) else -power if meter.minimise else power


def best_of_random(
    measure: Measure, layout: PanelLayout, frequency_hz: float, budget: int, rng: np.random.Generator
) -> Pattern:
    meter = SearchMeter.within(measure, layout, budget)
    best = _Best(meter)
    best.offer(meter.blocks.random_pattern(rng) for _ in range(meter.left))
    return best.pattern


def conditional_sample_mean(
    measure: Measure, layout: PanelLayout, frequency_hz: float, budget: int, rng: np.random.Generator
) -> Pattern:
    """Give each block the state under which random patterns were best on average."""
    meter = SearchMeter.within(measure, layout, budget)
    states = np.array([meter.blocks.states(meter.blocks.random_pattern(rng)) for _ in range(meter.left)], np.int8)
    scores = np.array([_signed_power(meter, meter.blocks.pattern(row)) for row in states])
    usable = np.isfinite(scores)
    excess, states = scores[usable] - scores[usable].mean(), states[usable]
    shown = (states == state for state in range(layout.states))
    return meter.blocks.pattern(np.argmax([excess @ each / np.maximum(each.sum(axis=0), 1) for each in shown], axis=0))


def element_greedy(
    measure: Measure, layout: PanelLayout, frequency_hz: float, budget: int, rng: np.random.Generator
) -> Pattern:
    meter = SearchMeter.within(measure, layout, budget)
    return _greedy(meter, np.ndindex(meter.blocks.grid), rng)


def row_column_greedy(
    measure: Measure, layout: PanelLayout, frequency_hz: float, budget: int, rng: np.random.Generator
) -> Pattern:
    meter = SearchMeter.within(measure, layout, budget)
    rows, columns = meter.blocks.grid
    return _greedy(meter, chain((np.s_[:, n] for n in range(columns)), (np.s_[n, :] for n in range(rows))), rng)


def _greedy(meter: SearchMeter, parts: Iterable[tuple], rng: np.random.Generator) -> Pattern:
    """Step each part in turn through its other states, and keep a change if its reading is the best so far."""
    blocks, count = meter.blocks, meter.blocks.layout.states
    start = blocks.layout.plain_reflector() if meter.start is None else np.array(meter.start.pattern)
    kept = trial = blocks.states(start).reshape(blocks.grid)
    best = _signed_power(meter, blocks.pattern(kept))
    for part, step in islice(cycle((part, step) for part in parts for step in range(1, count)), meter.left):
        if meter.left == LAST_RANDOM_READINGS and _hardly_changed(meter):
            # Small steps can all drown in noise. Large ones tell that from a panel with no effect.
            for _ in range(LAST_RANDOM_READINGS):
                meter.power(blocks.random_pattern(rng))
            break
        trial = (kept if step == 1 else trial).copy()
        trial[part] = (trial[part] + 1) % count
        if (score := _signed_power(meter, blocks.pattern(trial))) > best:
            kept, best = trial, score
    return blocks.pattern(kept)


def _hardly_changed(meter: SearchMeter) -> bool:
    powers = [power for power in meter.powers if np.isfinite(power)]
    return max(powers, default=0) <= LEAST_POWER_RATIO * min(powers, default=0)


def far_field_sweep(
    measure: Measure, layout: PanelLayout, frequency_hz: float, budget: int, rng: np.random.Generator
) -> Pattern:
    """Sweep plane-wave beams, then the winner's phases and its finer neighbours."""
    sweep = _BeamSweep(SearchMeter.within(measure, layout, budget), frequency_hz)
    sweep.refine(sweep.coarse(), None, REFINING_STEPS)
    return sweep.pattern


def near_field_sweep(
    measure: Measure, layout: PanelLayout, frequency_hz: float, budget: int, rng: np.random.Generator
) -> Pattern:
    """Sweep focused beams around the bench's positions or, with no bench, a far-field winner's focus distances."""
    meter = SearchMeter.within(measure, layout, budget)
    sweep = _BeamSweep(meter, frequency_hz)
    if meter.bench is not None:
        sweep.offer(codebooks.near_field_codebook(layout, frequency_hz, meter.bench).patterns)
        return sweep.pattern
    slope = sweep.coarse()
    width_m = float(np.ptp(layout.element_positions_m(), axis=0).max()) or layout.pitch_x_m
    focuses = [BenchGeometry((0, 0, n * width_m), (0, 0, n * width_m)) for n in FOCUS_DISTANCES_IN_WIDTHS]
    # A plane-wave beam of two states also serves the opposite slope, but a focused one does not.
    trials = [(side * slope, focus) for focus in focuses for side in ((1, -1) if layout.states == 2 else (1,))]
    for steps in (REFINING_STEPS[:1], REFINING_STEPS):
        slope, focus = max(trials, key=lambda trial: sweep.offer(sweep.beams(trial[0], trial[1], phases=2)))
        slope = sweep.refine(slope, focus, steps)
        trials = [(slope, focus) for focus in focuses]
    return sweep.pattern


class _BeamSweep(_Best):
    def __init__(self, meter: SearchMeter, frequency_hz: float) -> None:
        super().__init__(meter)
        self._layout, self._frequency_hz = meter.blocks.layout, frequency_hz

    def coarse(self) -> Real:
        """The slope of the best plane-wave beam."""
        share = max(1, int(SWEEP_SHARE * self._meter.left))
        for reach, step in SWEEPS:
            slopes = codebooks.slope_grid(self._layout, self._frequency_hz, reach, step)
            if self._layout.states == 2:  # each beam has a mirror lobe
                slopes = slopes[len(slopes) // 2 :]
            if len(slopes) <= share:
                break
        nearest_first = sorted(slopes, key=lambda slope: np.hypot(slope[0], VERTICAL_SLOPE_COST * slope[1]))
        return max(nearest_first[:share], key=lambda slope: self.offer(self.beams(slope, None, phases=1)))

    def refine(self, slope: Real, focus: BenchGeometry | None, steps: tuple[float, ...]) -> Real:
        """Move to the best neighbouring slope at each step, and return the last."""
        beamwidths = codebooks.beamwidths(self._layout, self._frequency_hz)
        for step in steps:
            around = [slope + step * beamwidths * move for move in ((0, 0), (1, 0), (-1, 0), (0, 1), (0, -1))]
            slope = max(around, key=lambda trial: self.offer(self.beams(trial, focus, PHASES)))
        self.offer(self.beams(slope, focus, len(steps) * PHASES))
        return slope

    def beams(self, slope: Real, focus: BenchGeometry | None, phases: int) -> Iterator[Pattern]:
        if self._layout.tiles:
            # A slope leaves open what a tile's depth adds to its phase, so both antennas are put where they give it.
            distance_m = FAR_M if focus is None else focus.tx_m[2]
            across = slope / 2 / max(np.hypot(*slope) / 2 / MOST_SINE, 1)
            antenna_m = tuple(distance_m * np.append(across, np.sqrt(1 - across @ across)))
            slope, focus = np.zeros(2), BenchGeometry(antenna_m, antenna_m)
        beams = codebooks.steered_codebook(self._layout, self._frequency_hz, slope[None], focus=focus, phases=phases)
        return iter(beams.patterns)
