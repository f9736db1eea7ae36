"""Each element's response, from power readings, and which elements have none."""

from functools import partial
from typing import Self

import numpy as np
import scipy
from msgspec.structs import replace
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from calibration.channel_fit import ChannelFit, fit_channel
from calibration.channel_fit.optimum import pattern_power, strongest_pattern
from calibration.channel_fit.states import SIGNS, Factors, aligned_states, state_factors
from calibration.element_fit import ElementFit, fit_elements
from calibration.estimates import CIRCLE_95, NORMAL_95, Complex, Phasor, Real, Record, Steps, no_steps
from calibration.measure.panel_effect import PanelEffect, measure_panel_effect
from calibration.panel_readers import Analyser, Levels, PanelReader, reading_panel
from firmware_interface.devices import Devices
from firmware_interface.errors import InputError, MeasurementError
from firmware_interface.layout import PanelLayout, Pattern

MAX_ELEMENTS = 1024
ROUNDS = (5, 8, 12)
"""Readings per element after which the fit is tried."""
FIRST_FIT_READINGS = 192
LONGEST_READING = 8
"""In shortest readings."""
WANTED_RATIO = 200.0
"""Of the variance between patterns to that between repeats, at which the first round is enough."""
WANTED_ERROR, DECISIVE_ERROR, DEAD_SHARE = 0.1, 0.16, 0.15
"""As shares of the response of an element's neighbours."""
LEAST_R_SQUARED = 0.5

Grid = tuple[tuple[float, ...], ...]


class ElementResponses(Record, frozen=True, omit_defaults=True):
    """The tone's amplitude is `abs(static + sum(weights * factors[pattern]))`. Two states have -1 and +1.

    Arrays are (rows, columns) in the order of commands. Amplitudes are of full scale, for a tone at `sent_dbfs` and
    at the two gains given. Powers cannot show a phase common to all terms, nor tell the weights from their conjugates.
    """

    static: float
    real: Grid
    imag: Grid
    real_margins: Grid
    imag_margins: Grid
    r_squared: float
    """Of the power of random patterns, each predicted by a fit to the other readings."""
    readings: int
    sent_dbfs: float
    tx_gain_db: float
    rx_gain_db: float
    state_factors: tuple[Phasor, ...] = ()
    """Of more than two states, with a mean of 0 and an rms of 1."""
    is_sense_known: bool = False
    """Whether the antennas' positions have told these weights and factors from their conjugates."""

    def __post_init__(self) -> None:
        if np.array([self.real, self.imag, self.real_margins, self.imag_margins]).ndim != 3:
            raise ValueError("real, imag and their margins must each hold one value an element")

    @classmethod
    def of(cls, fit: ElementFit, layout: PanelLayout, r_squared: float, levels: Levels) -> Self:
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
        """It predicts the same powers."""
        factors = tuple(replace(factor, imag=-factor.imag) for factor in self.state_factors)
        return replace(self, imag=tuple(tuple(-x for x in row) for row in self.imag), state_factors=factors)

    def with_known_sense(self, conjugate: bool) -> Self:
        return replace(self.conjugate() if conjugate else self, is_sense_known=True)

    def power(self, patterns: ArrayLike) -> Real:
        """Predicted for patterns of shape (..., rows, columns)."""
        return pattern_power(self.static, self.weights, patterns, self.factors)

    def best_pattern(self) -> Pattern:
        return strongest_pattern(self.static, self.weights, self.factors)

    def dead(self) -> Pattern:
        """Elements that do not switch. Power cannot tell in which state one is stuck."""
        return self._silent() & (self.error_shares() < DECISIVE_ERROR)

    def undecided(self) -> Pattern:
        """Elements that show no response, in readings too noisy to be sure that there is none."""
        return self._silent() & ~self.dead()

    def error_shares(self) -> Real:
        """Each weight's rms error, as a share of what its neighbours' responses are."""
        return np.hypot(self.real_margins, self.imag_margins) / NORMAL_95 / self._expected()

    def _silent(self) -> Pattern:
        """Each part is judged alone, since under a strong static path the real one is far better known."""
        limits = np.maximum(DEAD_SHARE * self._expected(), 1.5 * np.array([self.real_margins, self.imag_margins]))
        return (np.abs([self.real, self.imag]) < limits).all(axis=0)

    def _expected(self) -> Real:
        """Local, since a near antenna lights the panel unevenly, but with a floor, since whole blocks can die."""
        sizes = np.abs(self.weights)
        nearby = scipy.ndimage.percentile_filter(sizes, 70, size=5, mode="mirror")
        return np.maximum(nearby, 0.5 * np.quantile(sizes, 0.9)) + 1e-30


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
    devices: Devices, seed: int = 0, progress: Steps = no_steps, analyser: Analyser | None = None
) -> ElementResponses:
    """Read five patterns an element, or up to twelve if that is too few to tell a dead one from a live one."""
    devices.require("measuring the elements", "panel")
    layout, rng = devices.panel.layout, np.random.default_rng(seed)
    check_panel_size(layout)
    totals = [per_element * max(layout.size, 32) for per_element in ROUNDS]
    progress(0, totals[0])
    with reading_panel(devices, analyser) as reader, threadpool_limits(1):
        # A beam of N elements is at most N times as strong as random patterns.
        reader.leave_room(layout.random_patterns(rng, 8), -6 - 10 * np.log10(layout.size + 4))
        length = _reading_length(reader, layout, seed)
        patterns, amplitudes = np.empty((0, *layout.shape), layout.dtype), np.empty(0)

        def read(more: Pattern, total: int) -> None:
            nonlocal patterns, amplitudes
            for batch in np.array_split(more, -(-len(more) // 32)):
                amplitudes = np.append(amplitudes, reader.amplitudes(batch, length))
                progress(len(amplitudes), total)
            patterns = np.concatenate([patterns, more])

        # Tiles may be on each other's ports, so the start takes them as they lie in the pattern, with a wave each.
        mosaic = replace(layout, tiles=())
        first_readings = FIRST_FIT_READINGS * min(len(layout.tile_blocks()), 4)
        read(layout.random_patterns(rng, random := min(first_readings, totals[0] // 2)), totals[0])
        for total in totals:
            # A later round starts afresh from more readings, in case it was the start that misled the last.
            first = slice(min(len(amplitudes), first_readings + 3 * FIRST_FIT_READINGS))
            start = fit_channel(patterns[first], amplitudes[first] ** 2, mosaic, reader.frequency_hz, check_unit=False)
            read(_partly_focused(start, layout, total - len(amplitudes), rng), total)
            states = patterns.reshape(total, -1)
            fit = fit_elements(states, amplitudes, np.append(start.static, start.weights), start.factors)
            responses = ElementResponses.of(fit, layout, _r_squared(amplitudes[:random], fit), reader.levels())
            if np.quantile(responses.error_shares(), 0.95) < WANTED_ERROR:
                break
    if responses.r_squared < LEAST_R_SQUARED or np.median(responses.error_shares()) > 0.5:
        raise MeasurementError(
            "the power does not follow the patterns closely enough to tell the elements apart: keep people and "
            "things still, block the direct path, and bring the antennas nearer to the panel"
        )
    stated, measured = state_factors(layout), responses.factors
    is_nearer_as_conjugate = abs(np.vdot(stated, measured.conj())) > abs(np.vdot(stated, measured))
    return responses.conjugate() if is_nearer_as_conjugate else responses


def _reading_length(reader: PanelReader, layout: PanelLayout, seed: int) -> int:
    """In shortest readings. Raises if the panel does nothing."""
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


def _partly_focused(start: ChannelFit, layout: PanelLayout, count: int, rng: np.random.Generator) -> Pattern:
    """Random patterns in which some elements join a beam.

    A reading sees only the part of each weight that lies along the total field. Beams turn that field, which a strong
    static path would otherwise hold still.
    """
    phases, shares = rng.uniform(0, 2 * np.pi, count), rng.uniform(0, 0.7, count)
    if start.static > 0.7 * np.abs(start.weights).sum():
        # No beam outweighs it, so each is aimed across it, with the share q at which q² (1 - q²) tells the most.
        phases, shares = np.pi * (np.arange(count) + rng.uniform(0.35, 0.65, count)), np.full(count, 0.7)
    beams = focusing_patterns(start.weights, phases, start.factors)
    joined = rng.random(beams.shape) < shares[:, None, None]
    return np.where(joined, beams, layout.random_patterns(rng, count))


def _r_squared(amplitudes: Real, fit: ElementFit) -> float:
    predicted = amplitudes - fit.unseen_residuals[: len(amplitudes)]
    return round(float(1 - np.mean((predicted**2 - amplitudes**2) ** 2) / np.var(amplitudes**2)), 5)
