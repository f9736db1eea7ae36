"""A change during a capture must show inside the window that the host gives for it."""

from collections.abc import Callable

import numpy as np

from calibration.measure.spectra import shifted_down
from calibration.measure.tone_batches import noise_sigma
from firmware_interface.samples import MAX_CAPTURE_SAMPLES, Capture
from firmware_interface.switching import Switching
from testbed.apps.contract.probe_tone import ProbeTone
from testbed.apps.contract.trial import CannotCheckError, expect
from testbed.rig.rig import Rig

MARGINS_S = (0.02, 0.06, 0.18)
"""The time captured before and after the change. A longer one is tried when the host or the receiver was too slow."""
BLOCK_S = 2e-4
FEWEST_BLOCKS = 10
LEAST_STEP_SIGMAS = 8.0
LEAST_STEP_SHARE = 0.1


def expect_timed_change(
    rig: Rig, tone: ProbeTone, make_strong: Callable[[], object], make_weak: Callable[[], object], remedy: str
) -> None:
    clock, rate_hz = rig.clock, rig.rx.settings().sample_rate_hz
    for margin_s in MARGINS_S:
        asked_s = clock.now_s()
        make_strong()
        called_s = clock.now_s()
        rig.rx.start_capture(min(round((3 * margin_s + 2 * (called_s - asked_s)) * rate_hz), MAX_CAPTURE_SAMPLES))
        started_s = clock.now_s()
        clock.sleep(margin_s)
        asked_s = clock.now_s()
        make_weak()
        switching = Switching(np.array([[asked_s, clock.now_s()]]) - started_s, started_s - called_s)
        capture = rig.rx.finish_capture()
        [(earliest_s, latest_s)] = switching.windows_s(capture)
        spare_s = min(earliest_s, len(capture.iq) / rate_hz - latest_s)
        if spare_s > FEWEST_BLOCKS * BLOCK_S and not capture.overflowed:
            _expect_step(capture, tone.frequency_hz, earliest_s, latest_s, remedy)
            return
    raise CannotCheckError("the change never fell surely inside a whole capture: free the host, or lower the rate")


def _expect_step(capture: Capture, tone_hz: float, earliest_s: float, latest_s: float, remedy: str) -> None:
    rate_hz = capture.settings.sample_rate_hz
    length = round(BLOCK_S * rate_hz)
    at_dc = shifted_down(capture.iq[: len(capture.iq) // length * length], tone_hz / rate_hz)
    amplitudes, block_s = np.abs(at_dc.reshape(-1, length).mean(axis=1)).astype(float), length / rate_hz
    before, after = np.median(amplitudes[:FEWEST_BLOCKS]), np.median(amplitudes[-FEWEST_BLOCKS:])
    sigma = noise_sigma(amplitudes)
    if max(before, after) * LEAST_STEP_SHARE < sigma:
        raise CannotCheckError("the tone is too faint to time a change: raise tx_gain_db")
    is_step = before - after > max(LEAST_STEP_SHARE * before, LEAST_STEP_SIGMAS / FEWEST_BLOCKS * sigma)
    expect(is_step, f"a change that was made during a capture does not show in it. {remedy}")
    # The split that fits two levels best, which a burst of another signal cannot move.
    changed_s = block_s * (1 + np.argmax(np.cumsum(np.clip(amplitudes, after, before) - (before + after) / 2)))
    expect(
        earliest_s - 2 * block_s <= changed_s <= latest_s + 2 * block_s,
        f"a change shows {1e3 * changed_s:.1f} ms into a capture, and was made between {1e3 * earliest_s:.1f} and "
        f"{1e3 * latest_s:.1f} ms. {remedy}",
    )
