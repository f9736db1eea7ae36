"""How strongly the panel switches at each carrier, and so which carrier to use."""

import math

import numpy as np
import scipy

from calibration.channel_fit import strongest_states
from calibration.channel_fit.aperture import STEP_DEGREE, Aperture
from calibration.elements import ElementResponses, focusing_patterns
from calibration.estimates import Complex, Curve, Estimate, Real, Record, Steps, decibels, no_steps, rounded, student_95
from calibration.panel_readers import AnalyserAtCarrier, reading_panel
from calibration.wiring_faults import Wiring, command_of_element
from firmware_interface.devices import Devices
from firmware_interface.errors import MeasurementError
from firmware_interface.layout import PanelLayout

STEP, REACH = 0.008, 0.07
"""The step between carriers and the furthest one tried, as shares of the present carrier."""
SAME_CARRIER_HZ = 1e3
"""A carrier this near to the present one is not tried again."""
READINGS = 24
"""The readings at each carrier, for each two shapes of phase that are fitted."""
SPREAD_RAD = 0.6
"""How far the beams are aimed askew, as the rms phase that each of two shapes adds across the panel."""
BEAM_PEAK_DBFS = -20.0
"""Where the best pattern's peak is put, which leaves room for a stronger one at another carrier."""
LEAST_START_POWER = 0.01
"""The lowest power of the static path and of the beam at the start of a fit, as a share of the mean power."""
MOST_MARGIN_DB = 1.0
"""A carrier whose strength is less certain than this is left out."""
NOT_WORTH_MOVING_DB = 0.15
"""The present carrier is kept unless another is stronger by more than this."""
ECHO_ERROR_DB = 0.01
"""The margin added for each step, since echoes by the panel turn against the main path and change the beams' shape."""


class Contrast(Record, frozen=True):
    switched_db: Curve
    """The power of the field that the panel controls, against the carrier in Hz, relative to the present carrier."""
    strongest_db: tuple[float, ...]
    """At the same carriers, the power of the best pattern, to which the room adds, relative likewise."""
    carrier_hz: float
    """The carrier to use."""


def measure_contrast(
    devices: Devices,
    responses: ElementResponses,
    wiring: Wiring = "straight",
    seed: int = 0,
    progress: Steps = no_steps,
    analyser: AnalyserAtCarrier | None = None,
) -> Contrast:
    """Step the carrier across the allowed band, within 7% of the present one, at which `responses` were measured.

    At each carrier, beams of many phases are played against the static path. Their shape is known but for a tilt, which
    grows from step to step, so a few readings give their strength. It includes the radios' and antennas' own response.
    """
    layout, rng = devices.panel.layout, np.random.default_rng(seed)
    weights, factors = responses.weights.ravel() / np.abs(responses.weights).sum(), responses.factors
    switched_db: dict[float, Estimate] = {}
    strongest_db: dict[float, float] = {}
    with reading_panel(devices, analyser) as reader:
        present_hz = reader.frequency_hz
        ramps, sides = _ramps(layout, wiring, present_hz), _carriers_hz(present_hz, reader.band_hz)
        pairs = max(len(ramps) / 2, 1)  # the usual two ramps set the readings for each, and the spread of all together
        readings, spread_rad = round(READINGS * pairs), SPREAD_RAD / math.sqrt(pairs)
        reader.leave_room(responses.best_pattern()[None], BEAM_PEAK_DBFS)
        for side, carriers_hz in enumerate(sides):
            tilt = np.zeros(len(ramps))
            for step, carrier_hz in enumerate(carriers_hz):
                progress(side * len(sides[0]) + step, sum(map(len, sides)))
                if not reader.retune(carrier_hz):
                    break
                # Aiming some beams askew shows the tilt, and tells the panel's field from a static one as strong.
                aims = weights * np.exp(1j * (tilt + spread_rad * rng.standard_normal((readings, len(ramps)))) @ ramps)
                phases = 2 * np.pi * rng.permutation(readings) / readings
                patterns = focusing_patterns(aims.reshape(-1, *layout.shape), phases, factors)
                signed = responses.coupled_factors(patterns) * weights
                static, strength, fitted_tilt, margin_db = _fit(signed, ramps, tilt, reader.amplitudes(patterns))
                if margin_db <= MOST_MARGIN_DB:
                    tilt, fitted = fitted_tilt, strength * weights * np.exp(1j * fitted_tilt @ ramps)
                    margin_db = math.hypot(margin_db, ECHO_ERROR_DB * step)
                    switched_db[carrier_hz] = Estimate(float(decibels(abs(strength) ** 2)), margin_db)
                    strongest = static + factors[strongest_states(static, fitted, factors)] @ fitted
                    strongest_db[carrier_hz] = float(decibels(abs(strongest) ** 2))
    progress(sum(map(len, sides)), sum(map(len, sides)))
    if present_hz not in switched_db:
        raise MeasurementError(
            "the panel no longer responds as it did when its elements were measured: calibrate again"
        )
    best_hz = max(switched_db, key=lambda carrier_hz: switched_db[carrier_hz].value)
    here = switched_db[present_hz]
    relative = {
        hz: Estimate(db.value - here.value, math.hypot(db.margin, here.margin)) for hz, db in switched_db.items()
    }
    return Contrast(
        Curve.through(relative | {present_hz: Estimate(0.0, 0.0)}),
        rounded([strongest_db[carrier_hz] - strongest_db[present_hz] for carrier_hz in sorted(strongest_db)]),
        float(round(best_hz if relative[best_hz].value > NOT_WORTH_MOVING_DB else present_hz, -2)),
    )


def _ramps(layout: PanelLayout, wiring: Wiring, frequency_hz: float) -> Real:
    """The shapes of phase, (shapes, commands), that a change of carrier adds. Tiles add a curve, and steps."""
    aperture = Aperture(layout, frequency_hz)
    by_command = np.argsort(command_of_element(layout, wiring), axis=None)
    degrees, highest = aperture.shape_degrees, STEP_DEGREE if layout.tiles else 1
    return math.sqrt(layout.size) * aperture.shapes[(degrees >= 1) & (degrees <= highest)][:, by_command]


def _carriers_hz(present_hz: float, band_hz: tuple[float, float]) -> tuple[list[float], list[float]]:
    """From the present carrier upwards, and from below it downwards. The others are whole megahertz."""
    low_hz, high_hz = 1e6 * math.ceil(band_hz[0] / 1e6), 1e6 * math.floor(band_hz[1] / 1e6)
    shares = np.arange(STEP, REACH + STEP / 2, STEP)
    above = np.unique(np.minimum(np.round(present_hz * (1 + shares), -6), high_hz))
    below = np.unique(np.maximum(np.round(present_hz * (1 - shares), -6), low_hz))[::-1]
    return (
        [present_hz, *above[above > present_hz + SAME_CARRIER_HZ].tolist()],
        below[below < present_hz - SAME_CARRIER_HZ].tolist(),
    )


def _fit(signed: Complex, ramps: Real, tilt: Real, amplitudes: Real) -> tuple[float, complex, Real, float]:
    """Fit `abs(static + strength * signed @ exp(1j * tilt @ ramps))`. Also gives the strength's margin in dB."""
    unit = np.sqrt(np.mean(amplitudes**2)) + 1e-30
    amplitudes = amplitudes / unit

    def misfit(values: Real) -> Real:
        beams = signed @ np.exp(1j * values[3:] @ ramps)
        return np.abs(values[0] + values[1] * np.exp(1j * values[2]) * beams) - amplitudes

    # With the tilt held, the power is linear in four unknowns. They give a start for a strong and a weak static path.
    beams = signed @ np.exp(1j * tilt @ ramps)
    columns = np.column_stack([np.ones(len(beams)), np.abs(beams) ** 2, 2 * beams.real, -2 * beams.imag])
    constant, square, *cross = np.linalg.lstsq(columns, amplitudes**2)[0]
    product = complex(*cross)
    static, strength = math.sqrt(max(constant, LEAST_START_POWER)), math.sqrt(max(square, LEAST_START_POWER))
    starts = (static, abs(product) / static), (abs(product) / strength, strength)
    fit = min(
        (scipy.optimize.least_squares(misfit, [*start, np.angle(product), *tilt]) for start in starts),
        key=lambda fit: fit.cost,
    )
    freedom = len(amplitudes) - len(fit.x)
    error = math.sqrt(np.linalg.pinv(fit.jac.T @ fit.jac)[1, 1] * 2 * fit.cost / freedom) / (abs(fit.x[1]) + 1e-30)
    margin_db = 20 / math.log(10) * student_95(freedom) * error
    return unit * float(fit.x[0]), unit * complex(fit.x[1] * np.exp(1j * fit.x[2])), fit.x[3:], margin_db
