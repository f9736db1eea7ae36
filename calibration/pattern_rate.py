"""How fast patterns can be shown."""

import numpy as np

from calibration.estimates import Estimate
from firmware_interface.contract import Devices

BATCHES, BATCH = 8, 8
LEAST_MARGIN = 0.005
"""For the time that reading a clock behind a node takes, which every batch has alike."""


def measure_pattern_rate(devices: Devices) -> Estimate:
    """Patterns a second, when nothing is done between them. The pattern on show is put back."""
    panel, clock = devices.panel, devices.clock
    found, durations_s = panel.read_pattern(), []
    try:
        for patterns in np.random.default_rng(0).random((BATCHES, BATCH, *panel.layout.shape)) < 0.5:
            start_s = clock.now_s()
            for pattern in patterns:
                panel.set_pattern(pattern)
            durations_s.append(max(clock.now_s() - start_s, 1e-9) / BATCH)
    finally:
        panel.set_pattern(found)
    duration_s = Estimate.mean_of(durations_s)
    return Estimate(1 / duration_s.value, max(duration_s.margin / duration_s.value, LEAST_MARGIN) / duration_s.value)
