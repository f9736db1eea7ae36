"""Each element's response, from complex or power readings, and which elements have none."""

import math
from functools import partial
from typing import Self

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from calibration.channel_fit import ChannelFit, fit_channel
from calibration.channel_fit.optimum import strongest_pattern
from calibration.channel_fit.states import SIGNS, Factors, aligned_states, state_factors
from calibration.coupling import Coupling, coupled_factors, find_neighbours
from calibration.echoes import Echoes, Taps, fit_taps, taps_at
from calibration.element_fit import ElementFit, fit_elements
from calibration.element_maps import FEWEST_ELEMENTS, MAX_ELEMENTS, MapFit, is_switching, usual_sizes
from calibration.estimates import CIRCLE_95, NORMAL_95, Complex, Phasor, Real, Record, Steps, no_steps
from calibration.measure.panel_effect import PanelEffect, measure_panel_effect
from calibration.panel_readers import AnalyserAtCarrier, PanelReader, ReadingGains, reading_panel
from firmware_interface.devices import Devices
from firmware_interface.errors import InputError, MeasurementError
from firmware_interface.layout import PanelLayout, Pattern

ROUNDS = (5, 8, 12)
"""Readings per element after which the fit is tried."""
FIRST_FIT_READINGS, MOST_FIRST_FIT_TILES = 192, 4
"""The random patterns that the first fit gets for each tile, and the most tiles that count."""
RESTART_READINGS = 3 * FIRST_FIT_READINGS
"""How many more readings a later round's first fit may use."""
BATCH_PATTERNS = 32
"""The patterns that are read between two reports of progress."""
LEVELLING_PATTERNS, BEAM_PEAK_DBFS = 8, -6
"""The random patterns from which the receiver's gain is set, and the peak that a full beam may then reach."""
LONGEST_READING = 8
"""The longest reading, as a multiple of the shortest."""
WANTED_RATIO = 200.0
"""The ratio of the variance between patterns to that between repeats at which the first round is enough."""
WANTED_ERROR, DECISIVE_ERROR, DEAD_SHARE = 0.1, 0.16, 0.15
"""All three are shares of the response of an element's neighbours."""
EXACT_QUANTILE = 0.95
"""The share of the elements whose error must be within the wanted one."""
SILENT_MARGINS = 1.5
"""A part of a weight that is within this many of its margins of zero shows no response."""
MOST_MEDIAN_ERROR = 0.5
"""With a larger share of error than this in half of the elements, they cannot be told apart."""
LEAST_R_SQUARED, WANTED_R_SQUARED = 0.5, 0.9
"""Responses that predict unseen powers worse than the first are refused. Maps that reach the second are enough."""
CHECK_READINGS = 48
"""Powers of unseen patterns, which test the maps and give them the tone's scale."""
MOST_FITS = 3
MOST_FOCUSED_SHARE = 0.7
"""The largest share q of the elements that join a beam. It is where q² (1 - q²), which a reading tells, peaks."""
STRONG_STATIC_SHARE = 0.7
"""No such beam outweighs a static path that has more than this share of the full beam's amplitude."""
ACROSS_HALF_TURNS = (0.35, 0.65)
"""The range of phases that count as across the static path."""

Grid = tuple[tuple[float, ...], ...]


class ElementResponses(Record, frozen=True, omit_defaults=True):
    """The tone's amplitude is `abs(static + sum(weights * factors[pattern]))`, with `coupling` added to the sum.

    Arrays are (rows, columns) in the order of commands. Amplitudes are of full scale, for a tone at `sent_dbfs` and
    at the two gains given. The phase common to all terms is unknown. Powers cannot tell the weights from conjugates.
    """

    static: float
    real: Grid
    imag: Grid
    real_margins: Grid
    imag_margins: Grid
    r_squared: float
    """R² of the power of random patterns, each predicted by a fit to the other readings."""
    readings: int
    """How many powers were fitted."""
    sent_dbfs: float
    tx_gain_db: float
    rx_gain_db: float
    state_factors: tuple[Phasor, ...] = ()
    """Each state's factor if there are more than two, with a mean of 0 and an rms of 1."""
    is_sense_known: bool = False
    """Whether complex readings or the antennas' positions have told weights and factors from their conjugates."""
    coupling: Coupling | None = None
    complex_readings: int = 0
    echoes: Echoes | None = None
    """Only complex readings give them."""

    def __post_init__(self) -> None:
        if np.array([self.real, self.imag, self.real_margins, self.imag_margins]).ndim != 3:
            raise ValueError("real, imag and their margins must each hold one value an element")
        if self.echoes and len(self.echoes.elements[0].real) != np.size(self.real):
            raise ValueError("the elements' echoes must each hold one value an element")
        if self.coupling and any(
            not tile or size % tile for size, tile in zip(np.shape(self.real), self.coupling.tile_shape, strict=True)
        ):
            raise ValueError("the coupling's tiles must fill the panel")

    @classmethod
    def of(cls, fit: ElementFit, layout: PanelLayout, r_squared: float, levels: ReadingGains) -> Self:
        parts = np.reshape([fit.terms.real, fit.terms.imag, *NORMAL_95 * fit.errors], (4, -1))[:, 1:]
        grids = [tuple(tuple(float(f"{x:.5g}") for x in row) for row in part.reshape(layout.shape)) for part in parts]
        real, imag, real_margins, imag_margins = grids
        static, readings = float(fit.terms[0].real), len(fit.unseen_residuals)
        factors = tuple(map(Phasor.of, fit.factors, CIRCLE_95 * fit.factor_errors)) if layout.states > 2 else ()
        return cls(static, real, imag, real_margins, imag_margins, r_squared, readings, *levels, factors)

    @property
    def weights(self) -> Complex:
        return np.array(self.real) + 1j * np.array(self.imag)

    @property
    def factors(self) -> Factors:
        return np.array([factor.value for factor in self.state_factors]) if self.state_factors else SIGNS

    def conjugate(self) -> Self:
        """The responses with every term conjugated, which predict the same powers."""
        factors = tuple(replace(factor, imag=-factor.imag) for factor in self.state_factors)
        imag, coupling = tuple(tuple(-x for x in row) for row in self.imag), self.coupling and self.coupling.conjugate()
        return replace(self, imag=imag, state_factors=factors, coupling=coupling)

    def with_known_sense(self, conjugate: bool) -> Self:
        return replace(self.conjugate() if conjugate else self, is_sense_known=True)

    def power(self, patterns: ArrayLike) -> Real:
        """Predicted for patterns of shape (..., rows, columns)."""
        return np.abs(self.static + self.coupled_factors(patterns) @ self.weights.ravel()) ** 2

    def coupled_factors(self, patterns: ArrayLike) -> Complex:
        """What each weight is multiplied by, (..., elements), in patterns of shape (..., rows, columns)."""
        states, weights = np.asarray(patterns, np.intp), self.weights
        pairs = self.coupling.pairs(is_switching(weights)) if self.coupling else []
        coefficients = self.coupling.coefficients if self.coupling else np.zeros(0, complex)
        coupled = coupled_factors(states.reshape(-1, weights.size), self.factors, coefficients, pairs)
        return coupled.reshape(*states.shape[:-2], weights.size)

    def best_pattern(self) -> Pattern:
        return strongest_pattern(self.static, self.weights, self.factors)

    def dead(self) -> Pattern:
        """Elements that do not switch. Power cannot tell in which state one is stuck."""
        return self._silent() & (self.error_shares() < DECISIVE_ERROR)

    def undecided(self) -> Pattern:
        """Elements that show no response, in readings too noisy to be sure that there is none."""
        return self._silent() & ~self.dead()

    def is_exact(self) -> bool:
        """Whether nearly every weight is known well enough to tell a dead element from a live one."""
        return bool(np.quantile(self.error_shares(), EXACT_QUANTILE) < WANTED_ERROR)

    def error_shares(self) -> Real:
        """Each weight's rms error, as a share of what its neighbours' responses are."""
        return np.hypot(self.real_margins, self.imag_margins) / NORMAL_95 / usual_sizes(self.weights)

    def _silent(self) -> Pattern:
        """Each part is judged alone, since under a strong static path the real one is far better known."""
        limits = np.maximum(
            DEAD_SHARE * usual_sizes(self.weights), SILENT_MARGINS * np.array([self.real_margins, self.imag_margins])
        )
        return (np.abs([self.real, self.imag]) < limits).all(axis=0)


def check_panel_size(layout: PanelLayout) -> None:
    if layout.size > MAX_ELEMENTS:
        raise InputError(
            f"elements are measured one by one on panels of up to {MAX_ELEMENTS}, and this has {layout.size}: "
            "calibrate with `--skip elements`"
        )


def focusing_patterns(weights: Complex, phases: Real, factors: Factors) -> Pattern:
    """For each of `phases`, the pattern whose elements add up in that direction. `weights` may have one set each."""
    turned = weights * np.exp(-1j * phases)[:, None, None]
    if len(factors) == 2:
        return turned.real > 0
    return np.array([aligned_states(each, factors) for each in turned], np.int8)


def measure_elements(
    devices: Devices,
    seed: int = 0,
    progress: Steps = no_steps,
    analyser: AnalyserAtCarrier | None = None,
    maps: MapFit | None = None,
) -> ElementResponses:
    """From `maps`, if they are given and predict the powers of unseen patterns exactly enough. Otherwise from powers.

    Those take five patterns an element, or up to twelve if that is too few to tell a dead one from a live one. They are
    the better readings under a strong static path, whose error of phase hides what the elements add across it.
    """
    devices.require("measuring the elements", "panel")
    layout, rng = devices.panel.layout, np.random.default_rng(seed)
    check_panel_size(layout)
    progress(0, 1)
    with reading_panel(devices, analyser) as reader, threadpool_limits(1):
        # A beam of N elements is at most N times as strong as random patterns.
        beam_gain_db = 10 * np.log10(layout.size + 4)
        reader.leave_room(layout.random_patterns(rng, LEVELLING_PATTERNS), BEAM_PEAK_DBFS - beam_gain_db)
        readings = _PatternAmplitudes(reader, layout, _reading_length(reader, layout, seed), progress)
        mapped = None
        if maps is not None:
            readings.add(layout.random_patterns(rng, CHECK_READINGS), ROUNDS[0] * max(layout.size, FEWEST_ELEMENTS))
            mapped = _from_maps(maps, readings)
            if mapped.is_exact() and mapped.r_squared > WANTED_R_SQUARED:
                return mapped
        responses = _from_powers(readings, rng, mapped if mapped and mapped.r_squared > LEAST_R_SQUARED else None)
    if responses.r_squared < LEAST_R_SQUARED or np.median(responses.error_shares()) > MOST_MEDIAN_ERROR:
        raise MeasurementError(
            "the power does not follow the patterns closely enough to tell the elements apart: keep people and "
            "things still, block the direct path, and bring the antennas nearer to the panel"
        )
    stated, measured = state_factors(layout), responses.factors
    is_nearer_as_conjugate = abs(np.vdot(stated, measured.conj())) > abs(np.vdot(stated, measured))
    return responses.conjugate() if is_nearer_as_conjugate and not responses.is_sense_known else responses


class _PatternAmplitudes:
    """The patterns shown so far, and their amplitudes."""

    def __init__(self, reader: PanelReader, layout: PanelLayout, length: int, progress: Steps) -> None:
        self.reader, self.layout, self._length, self._progress = reader, layout, length, progress
        self.patterns, self.amplitudes = np.empty((0, *layout.shape), layout.dtype), np.empty(0)

    def add(self, more: Pattern, total: int) -> None:
        for batch in np.array_split(more, math.ceil(len(more) / BATCH_PATTERNS)):
            self.amplitudes = np.append(self.amplitudes, self.reader.amplitudes(batch, self._length))
            self._progress(len(self.amplitudes), total)
        self.patterns = np.concatenate([self.patterns, more])


def _from_maps(maps: MapFit, readings: _PatternAmplitudes) -> ElementResponses:
    """At the tone of `readings` and on their scale. They are of random patterns, which the maps have not seen."""
    layout, offsets_hz, tone_hz = maps.layout, maps.offsets_hz, readings.reader.offset_hz()
    static, elements = (
        fit_taps(maps.static[None], offsets_hz),
        fit_taps(maps.responses.reshape(layout.size, -1), offsets_hz),
    )
    terms, states = np.append(static.at(tone_hz), elements.at(tone_hz)), readings.patterns.reshape(-1, layout.size)
    pairs = maps.coupling.pairs(maps.is_coupled)
    coupled = coupled_factors(states.astype(np.intp), maps.factors, maps.coupling.coefficients, pairs)
    predicted = np.abs(terms[0] + coupled @ terms[1:])
    scale = predicted @ readings.amplitudes / (predicted @ predicted) * np.exp(-1j * np.angle(terms[0]))
    residuals = taps_at(elements.delays_s, maps.residuals, offsets_hz).at(tone_hz) * scale
    # Errors of phase lie across the static path. More than two states turn them every way.
    by_part = np.mean([residuals.real**2, residuals.imag**2], axis=1)
    by_part = by_part if layout.states == 2 else np.full(2, by_part.mean())
    shares = maps.errors.sum(axis=-1).ravel() / (np.mean(np.abs(maps.residuals) ** 2, axis=0).sum() + 1e-300)
    errors = np.sqrt(np.outer(by_part, np.append(0, shares)))
    unseen = readings.amplitudes - abs(scale) * predicted
    fit = ElementFit(scale * terms, errors, unseen, maps.factors, maps.factor_errors, np.zeros(0, complex), np.zeros(0))
    static, elements = (Taps(taps.delays_s, scale * taps.gains) for taps in (static, elements))
    return replace(
        ElementResponses.of(fit, layout, _r_squared(readings.amplitudes, fit), readings.reader.levels()),
        readings=0,
        complex_readings=len(maps.residuals),
        is_sense_known=True,
        coupling=maps.coupling,
        echoes=Echoes.of(round(len(offsets_hz) * (offsets_hz[1] - offsets_hz[0])), tone_hz, static, elements),
    )


def _from_powers(
    readings: _PatternAmplitudes, rng: np.random.Generator, mapped: ElementResponses | None
) -> ElementResponses:
    """A fit that starts from `mapped` keeps its sense and its echoes."""
    layout, reader = readings.layout, readings.reader
    totals = [per_element * max(layout.size, FEWEST_ELEMENTS) for per_element in ROUNDS]
    first_readings = FIRST_FIT_READINGS * min(len(layout.tile_blocks()), MOST_FIRST_FIT_TILES)
    random = min(first_readings, totals[0] // 2)
    readings.add(layout.random_patterns(rng, random - len(readings.patterns)), totals[0])
    for total in totals:
        # A later round starts afresh from more readings, in case it was the start that misled the last.
        start = mapped or _first_fit(readings, first_readings + RESTART_READINGS)
        readings.add(_partly_focused(start, layout, total - len(readings.patterns), rng), total)
        fit, coupling = _coupled_fit(readings, start)
        responses = ElementResponses.of(fit, layout, _r_squared(readings.amplitudes[:random], fit), reader.levels())
        if (responses := replace(responses, coupling=coupling)).is_exact():
            break
    if mapped is None:
        return responses
    return replace(responses, is_sense_known=True, echoes=mapped.echoes, complex_readings=mapped.complex_readings)


def _first_fit(readings: _PatternAmplitudes, most: int) -> ChannelFit:
    """Tiles may be on each other's ports, so it takes them as they lie in the pattern, with a wave each."""
    mosaic, powers = replace(readings.layout, tiles=()), readings.amplitudes[:most] ** 2
    return fit_channel(readings.patterns[:most], powers, mosaic, readings.reader.frequency_hz, check_unit=False)


def _coupled_fit(readings: _PatternAmplitudes, start: ChannelFit | ElementResponses) -> tuple[ElementFit, Coupling]:
    """Each fit shows more surely which elements switch and which are neighbours, and the next one builds on that."""
    layout, amplitudes = readings.layout, readings.amplitudes
    states = readings.patterns.reshape(len(amplitudes), -1).astype(np.intp)
    terms, factors, pairs = np.append(start.static, start.weights), start.factors, None
    for _ in range(MOST_FITS):
        fields = terms[0] + factors[states] @ terms[1:]
        is_live, along = is_switching(terms[1:].reshape(layout.shape)), np.exp(1j * np.angle(fields))
        found = find_neighbours(layout, states, terms[1:], factors, is_live, amplitudes - np.abs(fields), along)
        if pairs is not None and all(map(np.array_equal, pairs, found.pairs(is_live))):
            break
        coupling, pairs = found, found.pairs(is_live)
        fit = fit_elements(states, amplitudes, terms, factors, pairs)
        terms, factors = fit.terms, fit.factors
    return fit, coupling.with_coefficients(fit.coupling, fit.coupling_errors)


def _reading_length(reader: PanelReader, layout: PanelLayout, seed: int) -> int:
    """How long to read each pattern, as a multiple of the shortest reading. Raises if the panel does nothing."""
    short = measure_panel_effect(reader.power_of, layout, seed)
    if short.ratio >= WANTED_RATIO:
        return 1
    long = measure_panel_effect(partial(reader.power_of, length=LONGEST_READING), layout, seed)
    _require_panel(long)
    if long.between_repeats.value > short.between_repeats.value / 2:
        return 1  # it is not noise that the readings differ by
    return min(int(np.ceil(WANTED_RATIO / short.ratio)), LONGEST_READING)


def _require_panel(effect: PanelEffect) -> None:
    if not effect.is_clear():
        raise MeasurementError(
            "the panel is not in the path: patterns change the power no more than repeats do. "
            "Check the panel's power supply, aim both antennas at it and block the direct path. To measure the "
            "radios alone, calibrate with `--only radios`."
        )


def _partly_focused(
    start: ChannelFit | ElementResponses, layout: PanelLayout, count: int, rng: np.random.Generator
) -> Pattern:
    """Random patterns in which some elements join a beam.

    A reading sees only the part of each weight that lies along the total field. Beams turn that field, which a strong
    static path would otherwise hold still.
    """
    phases, shares = rng.uniform(0, 2 * np.pi, count), rng.uniform(0, MOST_FOCUSED_SHARE, count)
    if start.static > STRONG_STATIC_SHARE * np.abs(start.weights).sum():
        # No beam outweighs it, so each is aimed across it, on alternate sides.
        phases = np.pi * (np.arange(count) + rng.uniform(*ACROSS_HALF_TURNS, count))
        shares = np.full(count, MOST_FOCUSED_SHARE)
    beams = focusing_patterns(start.weights, phases, start.factors)
    joined = rng.random(beams.shape) < shares[:, None, None]
    return np.where(joined, beams, layout.random_patterns(rng, count))


def _r_squared(amplitudes: Real, fit: ElementFit) -> float:
    predicted = amplitudes - fit.unseen_residuals[: len(amplitudes)]
    return round(float(1 - np.mean((predicted**2 - amplitudes**2) ** 2) / np.var(amplitudes**2)), 5)
