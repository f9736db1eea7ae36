"""Tracks each OFDM symbol's carrier phase, which wanders, and its delay, which the sample clock moves steadily."""

import math

import numpy as np
from numpy.typing import NDArray

from firmware_interface.samples import IQ
from testbed.phy.modem.kernels import (
    TINY,
    TURN,
    Reals,
    Singles,
    angle_turns,
    called_once,
    clear,
    kernel,
    phasor,
    power,
)
from testbed.phy.modem.smoothing import (
    MEASURED,
    SMOOTHED,
    TIME,
    TRACK_ROWS,
    VARIANCE,
    filter_angle,
    likeliest_wander,
    smooth_angle,
)
from testbed.phy.ofdm.channel import SubcarrierFit
from testbed.phy.ofdm.layout import Cells, Layout
from testbed.phy.ofdm.windows import OfdmLock, turn_back

MAX_CLOCK_ERROR = 250e-6
_CLOCK_SPREAD = 50e-6  # the clock error's standard deviation before any is measured
_RATE_VARIANCE = 0.02**2  # of the offset that the training leaves, in turns a symbol
_RATE_WANDER = 1e-18  # of that offset, in turns a sample, in each sample
# The phase wanders that are tried, in turns² a sample. At 4 MS/s they are linewidths from 0.003 Hz to 3 kHz.
_LEAST_WANDER = 1e-10
_WANDER_STEPS = 11
_USUAL_MISFIT = 2.5  # times the noise, which four pilots pass by chance once in 200 symbols
_MAX_PASSES = 6
_SETTLED = 0.01  # the passes end once the error that is left is this share of the noise
# That test assumes at least this SNR. The fit treats angles as small, so a large move falls short in any noise.
_LEAST_SETTLING_SNR = 10.0


class PhaseTracker:
    """Takes each symbol's phase and delay off one grid, in place. `late` is each FFT window's delay, in samples."""

    def __init__(self, grid: IQ, late: Reals, lock: OfdmLock, layout: Layout) -> None:
        self._grid, self._lock, self._layout, self._wander = grid, lock, layout, 0.0
        self.phases, self.late = np.zeros(len(grid)), late
        """All that has been taken off each symbol, as `turn_back` takes it."""
        self.phase_variance = 0.0
        """What is left in each symbol, in radians²."""
        turn_back(grid, self.phases, late, layout.centre)

    def follow(self, expected: IQ, fit: SubcarrierFit, decided: bool = False) -> None:
        """Line the grid up with the channel times `expected`, which is zero where nothing is known.

        Decisions follow the noise, so with `decided` the phase noise stays as the pilots showed it.
        """
        lock, layout, wander = self._lock, self._layout, self._wander if decided else 0.0
        sooner, lock.clock_error, self._wander, self.phase_variance = _follow(
            self._grid, expected, *fit, layout.centre, layout.symbol_samples, lock.clock_error, wander,
            self.phases, self.late,
        )  # fmt: skip
        lock.start -= sooner

    def offset_left(self) -> float:
        """The carrier offset that the phases show, in turns a sample."""
        return (self.phases.item(-1) - self.phases.item(0)) / ((len(self.phases) - 1) * self._layout.symbol_samples)


@kernel
def with_decisions(known: IQ, scrambling: IQ, cells: Cells, decided: IQ, factors: Singles) -> IQ:
    """A copy of `known` that also has what was `decided` in `cells`. A symbol whose factor is above 1 stays empty."""
    expected = known.copy()
    flat, flat_scrambling = expected.reshape(-1), scrambling.reshape(-1)
    for index in range(len(cells)):
        flat[cells[index]] = decided[index] * flat_scrambling[cells[index]]
    for symbol in range(len(expected)):
        if factors[symbol] > 1:
            clear(expected[symbol])
    return expected


@kernel
def _follow(
    grid: IQ, expected: IQ, channel: IQ, noise: Singles, snr: float, centre: int, length: int, clock_error: float,
    given_wander: float, all_phases: Reals, all_late: Reals,
) -> tuple[float, float, float, float]:  # fmt: skip
    """Measure each symbol's phase and delay, take them off `grid`, and add them to `all_phases` and `all_late`.

    Returns how many samples sooner the burst began, the clock error, the phase wander and the phases' variance.
    """
    phases, late = np.empty(len(grid), np.float64), np.empty(len(grid), np.float64)
    sooner = wander = phase_variance = 0.0
    for _ in range(_MAX_PASSES):
        sums = _measure(grid, expected, channel, noise, centre)
        wander, phase_variance = _smooth_phases(sums, all_phases, given_wander, length, phases)
        first, stretch = _fit_delays(sums, phases, len(channel), length, clock_error, late)
        sooner, clock_error = sooner + first, clock_error - stretch
        turn_back(grid, phases, late, centre)
        for symbol in range(len(grid)):
            all_phases[symbol] += phases[symbol]
            all_late[symbol] += late[symbol]
        # A slope across the band disturbs the phases that were measured with it, by about a tenth of its size.
        disturbance = 0.1 * TURN * stretch * length * len(grid) * centre / len(channel)
        if disturbance * disturbance * max(snr, _LEAST_SETTLING_SNR) < _SETTLED:
            break
    return sooner, clock_error, wander, phase_variance


# What `_measure` sums over each symbol, by row. A cell's match is what arrived times the conjugate of what was
# expected, over the noise. Its weight is its expected SNR. Its lever is its subcarrier less the weighted mean.
_MATCH, _WEIGHT, _LEVERED_MATCH, _INERTIA = range(4)
Sums = NDArray[np.complex128]


@called_once
def _measure(grid: IQ, expected: IQ, channel: IQ, noise: Singles, centre: int) -> Sums:
    size = len(channel)
    matched, snrs, precisions = np.empty(size, np.complex64), np.empty(size, np.float32), np.empty(size, np.float32)
    for column in range(size):
        precisions[column] = 1 / noise[column]
        matched[column] = channel[column].conjugate() * precisions[column]
        snrs[column] = power(channel[column]) * precisions[column]
    sums = np.empty((4, len(grid)), np.complex128)
    for symbol in range(len(grid)):
        row, sent = grid[symbol], expected[symbol]
        real = imaginary = levered_real = levered_imaginary = weight = moment = inertia = np.float32(0)
        energy = count = np.float32(0)
        for column in range(size):
            match = row[column] * sent[column].conjugate() * matched[column]
            subcarrier, snr = np.float32(np.int32(column - centre)), power(sent[column]) * snrs[column]
            real, imaginary = real + match.real, imaginary + match.imag
            levered_real += subcarrier * match.real
            levered_imaginary += subcarrier * match.imag
            weight, moment, inertia = weight + snr, moment + subcarrier * snr, inertia + subcarrier * subcarrier * snr
            counts = np.float32(snr > 0)
            energy, count = energy + counts * power(row[column]) * precisions[column], count + counts
        total, mean = complex(float(real), float(imaginary)), moment / (weight + TINY)
        # A symbol that no phase makes fit, as under interference, is trusted only as far as it does.
        misfit = float(energy) + weight - 2 * math.sqrt(power(total))
        trust = _USUAL_MISFIT * count / max(misfit, _USUAL_MISFIT * count + TINY)
        sums[_MATCH, symbol], sums[_WEIGHT, symbol] = trust * total, trust * weight
        sums[_LEVERED_MATCH, symbol] = trust * (complex(levered_real, levered_imaginary) - mean * total)
        sums[_INERTIA, symbol] = trust * max(float(inertia - mean * moment), 0.0)
    return sums


@called_once
def _smooth_phases(sums: Sums, taken: Reals, wander: float, length: int, phases: Reals) -> tuple[float, float]:
    """Fill `phases` with the smoothed phases, less those that have been `taken` off already.

    Returns the wander in each symbol and the phases' variance. A `wander` of zero asks for the likeliest.
    """
    track, rate_wander = np.empty((TRACK_ROWS, len(phases)), np.float64), _RATE_WANDER * length * length * length
    for symbol in range(len(phases)):
        match = sums[_MATCH, symbol]
        weight = math.sqrt(power(match))  # a match that noise has made small says little about the phase
        track[TIME, symbol], track[MEASURED, symbol] = symbol, taken[symbol] + angle_turns(match)
        track[VARIANCE, symbol] = 1 / (2 * TURN * TURN * weight + 1e-9)
    if not wander:
        wander = likeliest_wander(track, _LEAST_WANDER * length, _WANDER_STEPS, _RATE_VARIANCE, rate_wander)
    filter_angle(track, wander, _RATE_VARIANCE, rate_wander)
    smooth_angle(track)
    for symbol in range(len(phases)):
        phases[symbol] = track[SMOOTHED, symbol] - taken[symbol]
    weight = 0.0  # of a symbol that has only its pilots
    for symbol in range(len(phases) // 2, len(phases)):
        weight += sums[_WEIGHT, symbol].real / (len(phases) - len(phases) // 2)
    variance = 1 / (2 * TURN * TURN * weight + 1e-9)
    return wander, TURN * TURN * variance / math.sqrt(1 + 4 * variance / (wander + TINY))


@called_once
def _fit_delays(
    sums: Sums, phases: Reals, size: int, length: int, clock_error: float, late: Reals
) -> tuple[float, float]:
    """Fill `late` with the line that fits the symbols' slopes. Returns its start, and its rise in a sample."""
    radians = TURN / size  # at each subcarrier, for a window one sample late
    weight = moment = inertia = error = levered_error = 0.0
    for symbol in range(len(phases)):
        time, turn = float(symbol * length), phasor(np.float32(phases[symbol] - np.rint(phases[symbol])))
        precision = 2 * radians * radians * sums[_INERTIA, symbol].real
        pull = 2 * radians * (sums[_LEVERED_MATCH, symbol] * turn.conjugate()).imag
        weight, moment, inertia = weight + precision, moment + precision * time, inertia + precision * time * time
        error, levered_error = error + pull, levered_error + pull * time
    mean_time, prior = moment / (weight + TINY), 1 / _CLOCK_SPREAD**2
    stretch = (levered_error - mean_time * error + prior * clock_error) / (inertia - mean_time * moment + prior)
    stretch = min(max(stretch, clock_error - MAX_CLOCK_ERROR), clock_error + MAX_CLOCK_ERROR)
    first = min(max(error / (weight + TINY) - stretch * mean_time, -1.0), 1.0)
    for symbol in range(len(phases)):
        late[symbol] = first + stretch * symbol * length
    return first, stretch
