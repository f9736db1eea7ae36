"""The three stages of tracking, and when each gives way to another."""

import math
import warnings
from collections import deque
from contextlib import suppress
from typing import NoReturn

import numpy as np

from calibration.channel_fit.unit_check import check_readings_unit
from calibration.estimates import robust_deviation
from firmware_interface.layout import BenchGeometry, PanelLayout, Pattern
from testbed.surface.search import NoEffectError, search_pattern
from testbed.surface.tracking.beam import Beam, Moves
from testbed.surface.tracking.beam_filter import BeamFilter
from testbed.surface.tracking.readings import TrackMeter
from testbed.surface.tracking.sweep import Sweep

RANDOM_READINGS = 10
"""The opening begins with this many random patterns, whose scatter shows how strong a beam should be."""
LEAST_FOUND_SHARE = 0.3
"""A search that finds less than this share of that strength was misled, as it is by a receiver that moves."""
USUAL_BENCH = BenchGeometry(tx_m=(0.0, 0.0, 2.0), rx_m=(0.0, 0.0, 3.0))
"""Gives the focus of the beams that are swept, where neither a search nor the user has given one."""

LOST_SHARE, SEEN_SHARE = 0.4, 0.7
"""Below the first share of its usual field the beam is lost, and above the second its course is trusted."""
LOST_SPREADS = 2.5
"""The beam is also lost once its field is no more than so many standard deviations of patterns that miss."""
LEVEL_READINGS = 4
"""The mean of this many last readings is the beam's present level."""
LOST_SPREAD_RAD = 1.2
"""The receiver is also lost once the aim is this uncertain, which is the beam's half width at -6 dB."""
SETTLING_READINGS = 15
"""After the receiver is found, this many readings pass before its course is trusted."""
SEEN_SPREAD_RAD = 0.5
"""The course and the field are trusted only while the aim is this certain."""
USUAL_FIELD_S = 1.5
"""The usual field follows the present one over this time."""
FADING_BEAMS = 200
"""The usual field falls by 9 dB over this many missed beams, so that a path that stays weak is followed at last."""
HIT_SHARE, HIT_SPREADS = 0.45, 3.0
"""A beam of a sweep has hit if it exceeds the others by this share of the usual field, and by this many of
their standard deviations."""
AGAIN_SHARE = 0.7
"""A hit is read again, and must then exceed a random pattern by this share of what a hit needs."""
DOUBTFUL_CONFIRMATIONS = 4
"""Until the panel has shown an effect, a hit is read again this often. Among hundreds of beams, noise alone passes a
single confirmation in about one sweep of six."""
BACKGROUND_READINGS = 24
BEAMS_BEFORE_OPENING = 400
"""If this many beams find nothing, the room may have changed, and is searched afresh."""


class Tracker:
    """Opens with a search, follows the receiver, and sweeps for it once lost. Amplitudes are roots of powers."""

    def __init__(
        self,
        meter: TrackMeter,
        layout: PanelLayout,
        frequency_hz: float,
        bench: BenchGeometry | None,
        opening_readings: int,
        seed: int,
        check_unit: bool,
    ) -> None:
        self._meter, self._layout, self._frequency_hz, self._bench = meter, layout, frequency_hz, bench
        self._search_budget = opening_readings - RANDOM_READINGS - 1
        self._doubts_unit = check_unit
        self._rng = np.random.default_rng(seed)
        self._moves = Moves.of(layout, frequency_hz)
        self._beam = Beam.between(bench or USUAL_BENCH, layout, self._moves)
        self._usual = 0.0
        """The amplitude that the panel usually adds."""
        self._background: deque[float] = deque(maxlen=BACKGROUND_READINGS)
        """Amplitudes of the last patterns that were not aimed at the receiver."""
        self._sweep = Sweep(self._moves, self._rng)
        """How to look for the receiver, should it be lost now."""
        self._panel_has_effect = False
        """Whether an opening or a sweep has shown that."""

    def run(self) -> NoReturn:
        """Track until the meter raises `Finished`."""
        while True:
            estimate = self._open()
            if self._doubts_unit:
                self._check_unit()
                self._doubts_unit = False
            self._sweep = Sweep(self._moves, self._rng)
            while estimate := estimate or self._find():
                self._follow(estimate)
                estimate = None

    def _open(self) -> BeamFilter | None:
        """Fit the channel through each element. None if that finds no beam."""
        meter, layout = self._meter, self._layout
        meter.stage = "opening"
        amplitudes = np.sqrt([meter(pattern) for pattern in layout.random_patterns(self._rng, RANDOM_READINGS)])
        self._background.extend(amplitudes[np.isfinite(amplitudes)])
        found = None
        with suppress(NoEffectError), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "some readings were left out")  # failed readings are expected here
            seed = int(self._rng.integers(2**32))
            found = search_pattern(
                meter,
                layout,
                self._frequency_hz,
                budget=self._search_budget,
                seed=seed,
                bench=self._bench,
                check_unit=False,
            )
            self._panel_has_effect = True
        # A beam's field is the root of the elements' count stronger than a random pattern's. Only half of the
        # latter's power changes the amplitude, and a beam of two states loses about as much.
        self._usual = float(np.std(self._background) * np.sqrt(layout.size))
        if found is None or found.channel is None:
            return None
        if math.sqrt(meter(found.pattern)) - np.mean(self._background) < LEAST_FOUND_SHARE * self._usual:
            return None
        self._beam = Beam(layout, self._moves, found.channel.weights, found.channel.coupling)
        self._usual = self._beam.amplitude
        return BeamFilter.standing(self._beam, self._rng, found.channel.static)

    def _check_unit(self) -> None:
        """Refuse the readings of the first opening if another unit explains them far better."""
        meter = self._meter
        is_usable = np.isfinite([reading.power for reading in meter.readings])
        patterns, levels = np.array([reading.pattern for reading in meter.readings]), np.array(meter.levels)
        check_readings_unit(patterns[is_usable], levels[is_usable], meter.unit, self._layout, self._frequency_hz)

    def _follow(self, estimate: BeamFilter) -> None:
        """Keep the beam on the receiver, and return once it is lost."""
        meter = self._meter
        meter.stage = "following"
        levels: deque[float] = deque(maxlen=LEVEL_READINGS)
        count, spread = 0, self._background_level()[1]
        while True:
            pattern = estimate.next_pattern(meter.usual_interval_s)
            amplitude = math.sqrt(meter(pattern))
            estimate.advance(meter.last_interval_s)
            if math.isnan(amplitude):
                continue
            estimate.update(pattern, amplitude)
            levels.append(amplitude)
            count += 1
            field = min(estimate.field, sum(levels) / len(levels))
            is_weak = count >= LEVEL_READINGS and field < max(LOST_SHARE * self._usual, LOST_SPREADS * spread)
            doubt_rad = math.sqrt(estimate.shift_covariance.trace())
            if is_weak or doubt_rad > LOST_SPREAD_RAD:
                return
            if count >= SETTLING_READINGS and doubt_rad < SEEN_SPREAD_RAD:
                self._usual += (field - self._usual) * meter.last_interval_s / USUAL_FIELD_S
                if min(field, amplitude) > SEEN_SHARE * self._usual:
                    self._sweep.seen(estimate.shift, estimate.rate, meter.time_s, meter.last_interval_s)

    def _background_level(self) -> tuple[float, float]:
        """The background's median and standard deviation, neither of which a few hits or bursts move."""
        return float(np.median(self._background)), robust_deviation(self._background)

    def _find(self) -> BeamFilter | None:
        """Sweep until a beam hits. None if it is time for a new opening."""
        meter = self._meter
        meter.stage = "sweeping"
        while self._sweep.beams < BEAMS_BEFORE_OPENING:
            shift = self._sweep.next_shift(meter.time_s)
            if (field := self._try_beam(self._beam.pattern(shift))) is not None:
                return BeamFilter.found(self._beam, self._rng, shift, field, self._background_level()[0])
            self._usual *= 1 - 1 / FADING_BEAMS
        return None

    def _try_beam(self, pattern: Pattern) -> float | None:
        """The field that the beam adds, or None if it misses. A failed reading neither makes a hit nor refutes one."""
        others, spread = self._background_level()
        # The background is that of the place where the receiver was last swept for, until new beams replace it.
        is_fresh = self._sweep.beams > BACKGROUND_READINGS
        least_hit = max(HIT_SHARE * self._usual, HIT_SPREADS * spread if is_fresh else 0)
        amplitude = missing = math.sqrt(self._meter(pattern))
        if amplitude - others > least_hit:
            # The echo of a passer-by raises the level of every pattern, and only a hit raises one above another.
            for _ in range(1 if self._panel_has_effect else DOUBTFUL_CONFIRMATIONS):
                missing = math.sqrt(self._meter(self._layout.random_pattern(self._rng)))
                again = math.sqrt(self._meter(pattern))
                if again - np.fmax(missing, others) <= AGAIN_SHARE * least_hit:
                    break
            else:
                self._panel_has_effect = True
                return max(self._usual, amplitude - others)
        if not math.isnan(missing):
            self._background.append(missing)
        return None
