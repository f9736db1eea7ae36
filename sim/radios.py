"""The radios' levels and fixed faults. Amplitudes are in root milliwatts, or relative to a converter's full scale."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from firmware_interface.pluto_ranges import FULL_SCALE_CODES
from firmware_interface.samples import IQ
from sim.amplifier import compress
from sim.kernels import Floats, f32, inner, kernel
from sim.settings import SimRadio, SimReceiver, SimTransmitter
from sim.streams import random_stream

CRYSTAL_HZ = 40e6
DAY_S = 86_400
TOP = f32(1 - 1 / FULL_SCALE_CODES)
"""The largest I or Q that a converter gives."""
ROUNDING_NOISE = 1 / (6 * FULL_SCALE_CODES**2)
"""The power that rounding I and Q to whole codes adds to a sample."""
THERMAL_NOISE_MW_PER_HZ = 1.380649e-23 * 290 * 1e3
GAIN_STEPS_DB = np.arange(-90, 130, 0.25)


@dataclass(frozen=True)
class RadioState:
    """What a radio has been told."""

    frequency_hz: float
    sample_rate_hz: float
    gain_db: float
    lo_on: bool = True
    xo_correction_hz: float = CRYSTAL_HZ
    """The frequency that the radio believes its crystal has."""


def _at_each_step(pairs: tuple[tuple[float, float], ...]) -> NDArray[np.float64]:
    """`[gain setting, value]` pairs, interpolated. Zero if there are none."""
    gains_db, values = np.transpose(sorted(pairs) or [(0.0, 0.0)])
    return np.interp(GAIN_STEPS_DB, gains_db, values)


def _lookup(at_each_step: NDArray[np.float64]) -> Callable[[float], float]:
    return lru_cache(lambda gain_db: float(np.interp(gain_db, GAIN_STEPS_DB, at_each_step)))


class Frontend:
    """What the two directions have in common."""

    def __init__(self, settings: SimRadio, name: str, seed: int) -> None:
        self._radio = settings
        self._peak_drift = 1e-6 * settings.drift_ppm_per_hour / 3600 * DAY_S / (2 * math.pi)
        draws = random_stream(f"{name} gain steps", seed).standard_normal(GAIN_STEPS_DB.size)
        self._gain_error_db = _lookup(settings.gain_step_error_db * draws + _at_each_step(settings.gain_errors_db))
        scale, skew = 10 ** (settings.iq_gain_db / 40), math.radians(settings.iq_phase_deg) / 2
        self.iq_matrix = np.array(
            [[scale * math.cos(skew), scale * math.sin(skew)], [math.sin(skew) / scale, math.cos(skew) / scale]]
        )

    def true_gain_db(self, gain_db: float) -> float:
        """The gain that a setting really gives, before drift."""
        return gain_db + self._gain_error_db(gain_db)

    def gain_drift_db(self, time_s: float) -> float:
        return self._radio.gain_drift_db * math.sin(2 * math.pi * time_s / self._radio.gain_drift_period_s)

    def clock_error(self, state: RadioState) -> float:
        """The fraction by which the LO and the sample clock run fast, before drift."""
        # Kept apart from 1, since the rounding of a ratio would grow to a whole turn of carrier in a few days.
        return (
            CRYSTAL_HZ * 1e-6 * self._radio.clock_ppm + (CRYSTAL_HZ - state.xo_correction_hz)
        ) / state.xo_correction_hz

    def clock_drift(self, start_s: float, end_s: float) -> float:
        """What drift adds to `clock_error`, averaged over the interval. It follows the day's temperature."""
        if not (peak := self._peak_drift):
            return 0.0
        half_turn = math.pi * (end_s - start_s) / DAY_S
        return (
            peak * math.sin(math.pi * (start_s + end_s) / DAY_S) * (math.sin(half_turn) / half_turn if half_turn else 1)
        )

    def mixer(self, offset: tuple[float, float]) -> Floats:
        """For compiled loops: `iq_matrix` row by row, then what is added to I and to Q."""
        return np.array([*self.iq_matrix.ravel(), *offset], f32)

    def iq_terms(self) -> tuple[complex, complex]:
        """The IQ imbalance as (a, b) in `a * x + b * conj(x)`."""
        (ii, iq), (qi, qq) = self.iq_matrix
        return complex(ii + qq, qi - iq) / 2, complex(ii - qq, qi + iq) / 2


@inner
def on_code(value: np.float32) -> np.float32:
    return np.rint(value * f32(FULL_SCALE_CODES)) * f32(1 / FULL_SCALE_CODES)


@inner
def within_full_scale(value: np.float32) -> np.float32:
    return f32(-1) if value < f32(-1) else value if value < TOP else TOP


@kernel
def _convert_and_mix(waveform: Floats, quantize: bool, mixer: Floats, mixed: Floats) -> None:
    """On interleaved I and Q."""
    ii, iq, qi, qq, leakage_i, leakage_q = mixer[0], mixer[1], mixer[2], mixer[3], mixer[4], mixer[5]
    for n in range(waveform.size // 2):
        i, q = waveform[2 * n], waveform[2 * n + 1]
        if quantize:
            i, q = within_full_scale(on_code(i)), within_full_scale(on_code(q))
        mixed[2 * n], mixed[2 * n + 1] = ii * i + iq * q + leakage_i, qi * i + qq * q + leakage_q


class TransmitFrontend(Frontend):
    def __init__(self, settings: SimTransmitter, seed: int, name: str = "tx") -> None:
        super().__init__(settings, name, seed)
        self.settings = settings

    def amplitude(self, gain_db: float, time_s: float) -> float:
        """At the antenna's port, for a full-scale tone that is not compressed."""
        level_dbm = self.settings.full_scale_dbm + self.true_gain_db(gain_db) + self.settings.external_gain_db
        return 10 ** ((level_dbm + self.gain_drift_db(time_s)) / 20)

    def modulate(self, waveform: IQ) -> IQ:
        """The waveform after the converter and the mixer, relative to full scale."""
        mixed = np.empty(len(waveform), np.complex64)
        samples = np.require(waveform, np.complex64, ["C", "W"]).view(f32)
        _convert_and_mix(samples, self.settings.quantize, self.mixer(self.settings.lo_leakage), mixed.view(f32))
        return mixed

    def compress(self, waveform: IQ, gain_db: float) -> IQ:
        """One period through the amplifier, still relative to the linear full scale."""
        drive_db = self.settings.full_scale_dbm + self.true_gain_db(gain_db) - self.settings.saturation_dbm
        return compress(waveform, 10 ** (drive_db / 10), float(self.settings.smoothness))


class ReceiveFrontend(Frontend):
    def __init__(self, settings: SimReceiver, seed: int, name: str = "rx") -> None:
        super().__init__(settings, name, seed)
        self.settings = settings
        self._noise_error_db = _lookup(_at_each_step(settings.noise_errors_db))
        external = 10 ** (settings.external_gain_db / 10)
        # An amplifier raises the antenna's thermal noise. An attenuator replaces what it absorbs with its own.
        self._noise_factor = (max(external, 1) + 10 ** (settings.noise_figure_db / 10) - 1) / external
        self._converter_noise = 10 ** (settings.converter_noise_dbfs / 10)

    def amplitude(self, gain_db: float, time_s: float) -> float:
        """The converter's reading for one root milliwatt at the antenna's port."""
        gain_db = self.true_gain_db(gain_db) + self.gain_drift_db(time_s) + self.settings.external_gain_db
        return 10 ** ((gain_db - self.settings.full_scale_dbm) / 20)

    def noise_power(self, state: RadioState, time_s: float) -> float:
        """At the converter's input, relative to full scale. Its fixed part worsens the noise figure at low gain."""
        if not self.settings.noise:
            return 0.0
        at_antenna_mw = THERMAL_NOISE_MW_PER_HZ * state.sample_rate_hz * self._noise_factor
        error = 10 ** (self._noise_error_db(state.gain_db) / 10)
        return (at_antenna_mw * self.amplitude(state.gain_db, time_s) ** 2 + self._converter_noise) * error
